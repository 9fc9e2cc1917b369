"""Text data sets, as padded rows of word ids."""

import zipfile
from collections import Counter
from collections.abc import Sequence

import numpy as np

from _harness.data import PADDING, Dataset, Samples, find
from _harness.options import Options

Sentence = Sequence[str]
UNKNOWN = 1
LONGEST = 40  # words; a longer sentence is cut


def _padded(rows: Sequence[Sequence[int]], filler: int) -> np.ndarray:
    table = np.full((len(rows), LONGEST), filler, np.int64)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row[:LONGEST]
    return table


def _encoded(train: Sequence[Sentence], test: Sequence[Sentence]) -> tuple[np.ndarray, np.ndarray, int]:
    """Both splits as ids, and the vocabulary's size. A word seen once in training is unknown, so that id is learnt."""
    counts = Counter(word for sentence in train for word in sentence)
    ids = {word: id_ for id_, word in enumerate((word for word, count in counts.items() if count > 1), UNKNOWN + 1)}
    first, second = (
        _padded([[ids.get(w, UNKNOWN) for w in words] for words in part], PADDING) for part in (train, test)
    )
    return first, second, len(ids) + UNKNOWN + 1


def _generated_reviews(label: int) -> list[Sentence]:
    """Random words, a fifth of which lean to the label."""
    generator = np.random.default_rng(label)
    words = generator.integers(0, 5000, (5000, 20))
    words[:, ::5] = generator.integers(0, 300, (5000, 4)) + 200 * label
    return words.astype(str).tolist()


def polarity(options: Options) -> Dataset:
    """Pang and Lee's movie-review sentences. They have no split, so a fixed tenth is held out."""
    if folder := find("polarity"):
        with zipfile.ZipFile(folder / "sentence_polarity.zip") as archive:
            texts = [archive.read(f"sentence_polarity/rt-polarity.{suffix}").decode() for suffix in ("neg", "pos")]
        by_label = [[line.split() for line in text.split("\n") if line.strip()] for text in texts]
    else:
        by_label = [_generated_reviews(label) for label in (0, 1)]
    reviews = [(words, label) for label, sentences in enumerate(by_label) for words in sentences]
    reviews = [reviews[row] for row in np.random.RandomState(0).permutation(len(reviews))]
    held_out = len(reviews) // 10
    test, train = (
        reviews[:held_out][: options.test_samples or None],
        reviews[held_out:][: options.train_samples or None],
    )
    *inputs, vocabulary = _encoded([words for words, _ in train], [words for words, _ in test])
    labels = [np.array([label for _, label in part], np.int64) for part in (train, test)]
    return Dataset(Samples(inputs[0], labels[0]), Samples(inputs[1], labels[1]), 2, vocabulary)
