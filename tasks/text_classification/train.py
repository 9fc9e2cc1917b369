"""Sentiment of movie-review sentences, with four models of growing depth."""

from _harness import scores, texts
from _harness.data import PADDING
from _harness.options import parse
from _harness.paddle_trainer import PaddleTrainer, start
from _harness.training import fit
from paddle import Tensor, nn

WIDTH = 32


def mean_over_words(vectors: Tensor, words: Tensor) -> Tensor:
    present = (words != PADDING).astype(vectors.dtype).unsqueeze(2)
    return (vectors * present).sum(axis=1) / present.sum(axis=1)


def embedding(vocabulary: int) -> nn.Embedding:
    return nn.Embedding(vocabulary, WIDTH, padding_idx=PADDING)


class LogisticRegression(nn.Layer):
    """On word counts: each word has one weight for each class."""

    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.weights = nn.Embedding(vocabulary, classes, padding_idx=PADDING)
        self.bias = self.create_parameter([classes], is_bias=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.weights(words).sum(axis=1) + self.bias


class EmbeddingRegression(nn.Layer):
    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.embedding = embedding(vocabulary)
        self.output = nn.Linear(WIDTH, classes)

    def forward(self, words: Tensor) -> Tensor:
        return self.output(mean_over_words(self.embedding(words), words))


class Cnn(nn.Layer):
    """A convolution over three words, then max pooling over time."""

    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.embedding = embedding(vocabulary)
        self.convolution = nn.Conv1D(WIDTH, WIDTH, kernel_size=3, padding=1, data_format="NLC")
        self.output = nn.Linear(WIDTH, classes)

    def forward(self, words: Tensor) -> Tensor:
        features = nn.functional.relu(self.convolution(self.embedding(words)))
        return self.output(features.max(axis=1))


class Lstm(nn.Layer):
    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.embedding = embedding(vocabulary)
        self.lstm = nn.LSTM(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, classes)

    def forward(self, words: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(words))
        return self.output(mean_over_words(states, words))


MODELS = {"lr": LogisticRegression, "emb_lr": EmbeddingRegression, "cnn": Cnn, "lstm": Lstm}


def main() -> None:
    options = parse(__doc__, MODELS, ["polarity"], learning_rate=0.005)
    start(options)
    data = texts.polarity(options)
    model = MODELS[options.model](data.features, data.classes)
    fit(PaddleTrainer(model, options), data, scores.accuracy, options)


if __name__ == "__main__":
    main()
