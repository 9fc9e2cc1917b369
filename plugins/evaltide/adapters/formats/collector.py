"""Gathers values by name, within limits."""

from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from evaltide.core.measurements import Failure, Reading
from evaltide.core.quantities import conversion

TEST_FAILED = "test_failed"

MAX_KPIS = 100_000
MAX_VALUES = 2_000_000  # of the declared KPIs together, and as many again of the others
MAX_NAME = 500
MAX_PROBLEMS = 20


@dataclass(frozen=True)
class Parsed:
    readings: dict[str, Reading] = field(default_factory=dict)
    failure: Failure | None = None  # a test that failed
    problems: list[str] = field(default_factory=list)  # what could not be read, and belongs to no one KPI


def failed_tests(lines: Sequence[str]) -> Failure | None:
    """The failure that these tests come to, one line for each."""
    if not lines:
        return None
    more = [f"and {len(lines) - MAX_PROBLEMS} more"] if len(lines) > MAX_PROBLEMS else []
    return Failure(TEST_FAILED, "\n".join([*lines[:MAX_PROBLEMS], *more]), "Run these tests by hand at this revision.")


@dataclass(slots=True)
class _Series:
    values: "array[float]"
    unit: str | None = None
    problem: str | None = None


class Collector:
    """Names in `wanted` are kept however many others come."""

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self._wanted = wanted
        self._series: dict[str, _Series] = {}
        self._room = {True: MAX_VALUES, False: MAX_VALUES}
        self.problems: list[str] = []
        self.failure: Failure | None = None

    def add(self, name: str, value: float, unit: str | None = None) -> None:
        series = self._series.get(name) or self._open(name)
        if series is None:
            return
        wanted = name in self._wanted
        if not self._room[wanted]:
            series.problem = series.problem or f"there are more than the limit of {MAX_VALUES:,} values"
            return
        if not series.values:
            series.unit = unit
        elif unit != series.unit:
            factor = conversion(unit, series.unit) if unit and series.unit else None
            if factor is None:
                self.doubt(name, f"it is given both in {series.unit or 'no unit'} and in {unit or 'no unit'}")
                return
            value *= factor
        self._room[wanted] -= 1
        series.values.append(value)

    def doubt(self, name: str, problem: str) -> None:
        """Mark a KPI as not to be trusted. Its first problem is the one shown."""
        if series := self._series.get(name) or self._open(name):
            series.problem = series.problem or problem

    def report(self, problem: str) -> None:
        if len(self.problems) < MAX_PROBLEMS and problem not in self.problems:
            self.problems.append(problem)

    def _open(self, name: str) -> _Series | None:
        if name not in self._wanted:
            if len(name) > MAX_NAME:
                self.report(f"the name {name[:40]!r}... is longer than the limit of {MAX_NAME} characters")
                return None
            if len(self._series) >= MAX_KPIS:
                self.report(f"there are more than the limit of {MAX_KPIS:,} KPIs")
                return None
        series = self._series[name] = _Series(array("d"))
        return series

    def parsed(self) -> Parsed:
        readings = {name: Reading(tuple(s.values), s.unit, s.problem) for name, s in self._series.items()}
        return Parsed(readings, self.failure, self.problems)
