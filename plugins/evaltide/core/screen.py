"""Which values deserve a second look, and which improvements have lasted."""

import statistics
from dataclasses import dataclass

from evaltide.core.detect import Signal, detect
from evaltide.core.past import KpiPast
from evaltide.core.quantities import Threshold
from evaltide.core.specs import KpiSpec
from evaltide.core.verdicts import worsening

# For a KPI with no threshold and too little history to tell its noise.
DEFAULT_TIMING, DEFAULT_OTHER = Threshold(0.10), Threshold(0.05)
SUSTAINED, SUSTAINED_EXACT = 5, 3  # nights that an improvement must last
_ROUNDING = 1e-12  # relative; a change of exactly the threshold must not fail by the last bit


@dataclass(frozen=True, slots=True)
class Screening:
    margin: float  # the smallest change worth reporting, in the KPI's unit
    limit: str
    suspect: bool
    improved: bool
    expected: float
    noise: float | None
    onset: int  # index among the past's nights; their count means tonight
    note: str | None


def screen(name: str, spec: KpiSpec, value: float, baseline: float, past: KpiPast, *, alone: bool) -> Screening:
    """`alone` compares with `baseline` only, as with `--base`; the history then tells just the noise."""
    signal, offset = _signal(spec, value, past)
    threshold, note = spec.threshold, None
    if threshold is None and signal is None:
        threshold = DEFAULT_TIMING if spec.is_timing(name) else DEFAULT_OTHER
        note = f"too little history, so the default of {threshold} applies"
    margin = (threshold.margin(baseline, spec.unit) if threshold else 0.0) + _ROUNDING * abs(baseline)
    limit = str(spec.threshold) if spec.threshold else f"{threshold} (default)" if threshold else "history"
    worse, tonight = worsening(value, baseline, spec.better), len(past.values)
    noise = signal.noise if signal else None
    spread = 3 * (noise or 0.0)
    improved = -worse > max(margin, spread)
    if signal is None or alone:
        suspect = worse > (margin if threshold else max(margin, spread))
        return Screening(margin, limit, suspect, improved, baseline, noise, tonight, note)

    unusual = signal.alarm or signal.large
    expected, onset = signal.level, signal.onset - offset if signal.alarm else tonight
    if threshold and not unusual:
        unusual = worsening(value, signal.level, spec.better) > spread
        # A drift slower than the detector's window would otherwise become the normal level.
        if not unusual and worsening(signal.level, baseline, spec.better) > margin + spread:
            unusual, expected, onset = True, baseline, past.start
    # Small steps add up: what counts is the distance from the baseline, so measure the margin from there.
    drifted = max(worsening(expected, baseline, spec.better), 0.0)
    return Screening(
        max(margin - drifted, 0.0), limit, unusual and worse > margin, improved, expected, noise, onset, note
    )


def _signal(spec: KpiSpec, value: float, past: KpiPast) -> tuple[Signal | None, int]:
    """The present regime begins with the baseline. Also returns how far that shifts the nights' indices."""
    values, start = list(past.values), past.start
    if past.baseline is None:
        return None, 0
    if start and values[start - 1] == past.baseline.value:
        return detect([*values, value], spec.better, start - 1), 0
    return detect([*values[:start], past.baseline.value, *values[start:], value], spec.better, start), 1


def sustained(spec: KpiSpec, value: float, baseline: float, past: KpiPast, screening: Screening) -> float | None:
    """The new level, once every one of the last few nights has been clearly better than the baseline."""
    recent = [*past.values[max(past.start, len(past.values) - SUSTAINED + 1) :], value]
    if len(recent) >= SUSTAINED_EXACT and len(set(recent[-SUSTAINED_EXACT:])) == 1:
        recent = recent[-SUSTAINED_EXACT:]
    elif len(recent) < SUSTAINED:
        return None
    bar = max(screening.margin, 2 * (screening.noise or 0.0))
    if all(-worsening(night, baseline, spec.better) > bar for night in recent):
        return statistics.median(recent)
    return None
