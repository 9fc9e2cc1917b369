"""Makes Airflow's own database ready. Whoever runs this has the database to itself."""

from airflow.models import DagRun, TaskInstance
from airflow.utils import db
from airflow.utils.session import create_session
from airflow.utils.state import DagRunState, State, TaskInstanceState
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import select


def prepare() -> None:
    db.upgradedb()
    _fail_abandoned_runs()


def _fail_abandoned_runs() -> None:
    """A scheduler would otherwise take up where an interrupted `evaltide run` left off."""
    unfinished = DagRun.state.in_([DagRunState.RUNNING, DagRunState.QUEUED])
    with create_session() as session:
        for run in session.scalars(select(DagRun).where(unfinished, DagRun.triggered_by == DagRunTriggeredByType.TEST)):
            run.set_state(DagRunState.FAILED)
            for task in session.scalars(select(TaskInstance).filter_by(dag_id=run.dag_id, run_id=run.run_id)):
                if task.state not in State.finished:
                    task.state = TaskInstanceState.FAILED


if __name__ == "__main__":
    prepare()
