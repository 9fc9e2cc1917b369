"""The nights of each KPI, and the KPIs that are often flaky."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from evaltide.adapters.store.models import ResultRow, Run, Series
from evaltide.adapters.store.results import to_result
from evaltide.adapters.store.series import find_series
from evaltide.core.quantities import conversion
from evaltide.core.spread import Spread, spread_of
from evaltide.core.verdicts import Result, Verdict
from evaltide.pipeline.workspace import Workspace

OFTEN = 2  # flaky nights, and at least one in ten


@dataclass(frozen=True)
class Night:
    run: int
    at: datetime
    revision: str
    result: Result


@dataclass(frozen=True)
class History:
    series: Series
    nights: list[Night]  # oldest first, and at least one

    @property
    def latest(self) -> Result:
        return self.nights[-1].result

    @property
    def values(self) -> list[float | None]:
        """In the latest night's unit."""
        pairs = ((night.result.value, conversion(night.result.unit, self.latest.unit)) for night in self.nights)
        return [None if value is None or factor is None else value * factor for value, factor in pairs]

    @property
    def flaky_nights(self) -> int:
        return sum(night.result.verdict is Verdict.FLAKY for night in self.nights)

    @property
    def flaky_spread(self) -> Spread | None:
        """For a KPI that is often flaky, the spread of the nights that stood against its present baseline."""
        if self.flaky_nights < max(OFTEN, len(self.nights) / 10):
            return None
        sound = [
            (value, night.result.baseline)
            for value, night in zip(self.values, self.nights, strict=True)
            if value is not None and not night.result.verdict.fails
        ]
        alike = [value for value, baseline in sound if baseline in (None, self.latest.baseline)]
        return spread_of(alike) if len(alike) > 1 else None


def histories(ws: Workspace, project: str, task: str | None, kpi: str | None, nights: int) -> list[History]:
    found = []
    with ws.store.read() as db:
        query = select(ResultRow.__table__, Run.created_at, Run.revision).join(Run).order_by(ResultRow.run_id.desc())
        for series in find_series(db, project, task, kpi):
            if rows := db.execute(query.where(ResultRow.series_id == series.id).limit(nights)).all():
                latest_last = [Night(row.run_id, row.created_at, row.revision, to_result(row)) for row in rows[::-1]]
                found.append(History(series, latest_last))
    return found
