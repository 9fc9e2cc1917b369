"""Finds the names of people, places and organisations with a bidirectional LSTM."""

import paddle
from _harness import scores, texts
from _harness.data import PADDING
from _harness.options import parse
from _harness.paddle_trainer import PaddleTrainer, start
from _harness.training import fit
from paddle import Tensor, nn

WIDTH, SHAPES = 32, 8


class Tagger(nn.Layer):
    def __init__(self, vocabulary: int, tags: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, WIDTH, padding_idx=PADDING)
        self.shapes = nn.Embedding(SHAPES, SHAPES, padding_idx=PADDING)
        self.lstm = nn.LSTM(WIDTH + SHAPES, WIDTH, direction="bidirectional")
        self.output = nn.Linear(2 * WIDTH, tags)

    def forward(self, sentences: Tensor) -> Tensor:
        words, shapes = sentences.unbind(axis=2)
        vectors = paddle.concat([self.words(words), self.shapes(shapes)], axis=2)
        states, _ = self.lstm(vectors, sequence_length=(words != PADDING).sum(axis=1))
        return self.output(states)


def main() -> None:
    options = parse(__doc__, ["bilstm"], ["ner"], batch_size=32, learning_rate=0.02, passes=3)
    start(options)
    data = texts.ner(options)
    fit(PaddleTrainer(Tagger(data.features, data.classes), options), data, scores.whole_entities, options)


if __name__ == "__main__":
    main()
