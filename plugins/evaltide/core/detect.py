"""Judges the latest night of a series against the nights before it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from evaltide.core.specs import Better
from evaltide.core.verdicts import worsening

MIN_HISTORY = 8


@dataclass(frozen=True, slots=True)
class Signal:
    level: float  # what tonight was expected to be
    noise: float  # standard deviation from night to night; 0 for an exact KPI
    alarm: bool  # the history alone shows a change for the worse
    large: bool  # tonight alone is far enough out to be worth confirming at once
    onset: int  # index of the first bad night; tonight's when there is no alarm


def detect(values: Sequence[float], better: Better, start: int = 0) -> Signal | None:
    """The last value is tonight's, and the present regime begins at `start`. None with too little history."""
    past, tonight = values[start:-1], len(values) - 1
    exact = len(past) >= 2 and len(set(past)) == 1
    if not past or (tonight < MIN_HISTORY and not exact):
        return None
    level = statistics.median(past)
    noise = 0.0 if exact else statistics.median(abs(b - a) for a, b in pairwise(values[:-1])) / 0.954
    large = worsening(values[-1], level, better) > 4 * noise
    return Signal(level, noise, large and exact, large, tonight)
