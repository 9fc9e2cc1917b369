"""Samples in memory, and the order in which cards see them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PADDING = 0  # the word id after a sentence's end
IGNORED = -100  # the label there


@dataclass(frozen=True)
class Samples:
    inputs: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Samples":
        return Samples(self.inputs[rows], self.labels[rows])

    def first(self, count: int) -> "Samples":
        """With 0, all of them."""
        return self[: count or None]


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples
    classes: int
    features: int  # the channels of an image, or the words of a vocabulary


def find(name: str) -> Path | None:
    """The folder of a data set, or None where the script must generate one."""
    root = os.environ.get("EVALTIDE_DATA")
    if root and (Path(root) / name).is_dir():
        return Path(root) / name
    print(f"$EVALTIDE_DATA holds no folder {name}: training on seeded GENERATED data instead", flush=True)
    return None


def shuffled_rows(count: int, batch_size: int, passes: int, seed: int) -> Iterator[np.ndarray]:
    """The rows of each full batch. They do not depend on the number of cards, which each take a share."""
    generator = np.random.default_rng(seed)
    for _ in range(passes):
        yield from generator.permutation(count)[: count - count % batch_size].reshape(-1, batch_size)
