"""Decides from interleaved trials whether a suspect is real, and whose it is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from evaltide.core.specs import Better
from evaltide.core.verdicts import Attribution, worsening


@dataclass(frozen=True)
class Question:
    better: Better
    margin: float  # the smallest worsening worth reporting, in the KPI's unit
    effect: float  # the worsening that is suspected
    expected: float | None  # the level of earlier nights; None when the only reference is the other revision
    noise: float | None  # from night to night, where the history tells
    timing: bool


@dataclass(frozen=True)
class Answer:
    attribution: Attribution | None  # None: neither revision is bad
    interval: tuple[float, float] | None = None  # 95%, of the worsening, in the KPI's unit


def confirm(question: Question, new: Sequence[float], old: Sequence[float] | None, *, spent: bool) -> Answer | None:
    """None asks for another trial of each, and is never returned once the budget is `spent`.

    `new` begins with the trial that raised the suspicion. `old` is None where no good revision can be run.
    """
    if len(new) < 2 or (old is not None and len(old) < 2):
        return Answer(Attribution.UNDECIDED) if spent else None
    from scipy.special import stdtrit

    level = statistics.mean(old) if old else question.expected
    assert level is not None
    worse = worsening(statistics.mean(new), level, question.better)
    error = math.sqrt(sum(statistics.variance(side) / len(side) for side in (new, old) if side))
    freedom = len(new) - 1 + (len(old) - 1 if old else 0)
    half = float(stdtrit(freedom, 0.975)) * error
    interval = (worse - half, worse + half)
    if error and len(new) < 3 and not spent:
        return None
    off = worsening(statistics.mean(new), level if question.expected is None else question.expected, question.better)
    if off <= question.margin:
        return Answer(None, interval)
    if worse > float(stdtrit(freedom, 0.998)) * error:
        return Answer(Attribution.CODE if old else Attribution.UNDECIDED, interval)
    if old and question.expected is not None and off - worse > question.margin + half:
        return Answer(Attribution.ENVIRONMENT, interval)
    return Answer(Attribution.UNDECIDED if worse > half else None, interval) if spent else None
