"""How long variants took lately, so that the long ones start first."""

from sqlalchemy import func, select

from evaltide.adapters.home import Home
from evaltide.adapters.store import Store
from evaltide.adapters.store.models import Job, Run, RunKind, TrialRow
from evaltide.core.errors import EvaltideError

_NIGHTS = 5


def usual_seconds(home: Home, project: str) -> dict[str, float]:
    """Empty when the store is out of reach, which must not take the DAGs away."""
    if not home.root.exists() and home.database_url.startswith("sqlite"):  # parsing a DAG file should create nothing
        return {}
    nights = select(Run.id).filter_by(project=project, kind=RunKind.NIGHTLY).order_by(Run.id.desc()).limit(_NIGHTS)
    query = select(Job.variant, func.avg(TrialRow.seconds)).join(TrialRow).where(Job.run_id.in_(nights))
    try:
        store = Store(home.database_url)
        try:
            with store.read() as db:
                return {variant: float(seconds) for variant, seconds in db.execute(query.group_by(Job.variant))}
        finally:
            store.close()
    except (EvaltideError, OSError):
        return {}
