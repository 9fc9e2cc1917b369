"""Scores of a model's logits, in NumPy so that they do not depend on the framework under test."""

from collections.abc import Callable

import numpy as np

from _harness.data import IGNORED

Scorer = Callable[[np.ndarray, np.ndarray], dict[str, float]]


def cost(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean cross-entropy."""
    kept = labels != IGNORED
    shifted = logits[kept].astype(np.float64) - logits[kept].max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(shifted)), labels[kept]]))


def _among_best(logits: np.ndarray, labels: np.ndarray, count: int) -> float:
    best = np.argsort(-logits, axis=1, kind="stable")[:, :count]
    return float((best == labels[:, None]).any(axis=1).mean())


def accuracy(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {"acc": _among_best(logits, labels, 1), "cost": cost(logits, labels)}


def top1_and_top5(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "top1": _among_best(logits, labels, 1),
        "top5": _among_best(logits, labels, 5),
        "cost": cost(logits, labels),
    }
