"""Image data sets, as bytes in the order (sample, channel, height, width)."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from _harness.data import Dataset, Samples, find
from _harness.options import Options


def _idx(path: Path, limit: int) -> np.ndarray:
    """The first rows of an IDX file; the rest is never unpacked."""
    with gzip.open(path) as file:
        dimensions = file.read(4)[3]
        count, *shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        count = min(count, limit or count)
        return np.frombuffer(file.read(count * math.prod(shape)), np.uint8).reshape(count, *shape)


def _generated(shape: tuple[int, int, int], classes: int, options: Options) -> Dataset:
    """Each class is one random picture under heavy noise."""
    generator = np.random.default_rng(0)
    pictures = generator.integers(0, 64, (classes, *shape), np.uint8)

    def samples(count: int) -> Samples:
        labels = generator.integers(0, classes, count)
        return Samples(pictures[labels] + generator.integers(0, 192, (count, *shape), np.uint8), labels)

    return Dataset(samples(options.train_samples or 2048), samples(options.test_samples or 512), classes, shape[0])


def fashion_mnist(options: Options) -> Dataset:
    folder = find("fashion_mnist")
    if folder is None:
        return _generated((1, 28, 28), 10, options)

    def samples(split: str, limit: int) -> Samples:
        images = _idx(folder / f"{split}-images-idx3-ubyte.gz", limit)
        return Samples(images[:, None], _idx(folder / f"{split}-labels-idx1-ubyte.gz", limit).astype(np.int64))

    return Dataset(samples("train", options.train_samples), samples("t10k", options.test_samples), 10, 1)


DATASETS = {"fashion_mnist": fashion_mnist}
