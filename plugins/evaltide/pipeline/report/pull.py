"""The check on a pull request or a branch: a commit status, and on a pull request one comment."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from evaltide.adapters.github.client import MAX_DESCRIPTION, StatusState
from evaltide.adapters.github.markdown import plain, shorten
from evaltide.adapters.store.models import Job, Run, RunKind
from evaltide.adapters.store.outbox import PostRow
from evaltide.adapters.store.results import run_results
from evaltide.core.verdicts import Result, Verdict, exit_code, worst_first
from evaltide.pipeline.report.evidence import airflow_link, gather, reproduce_command
from evaltide.pipeline.report.issue import headline, hide
from evaltide.pipeline.report.posts import Post, PullPost, StatusPost, save_post
from evaltide.pipeline.report.render import count, render
from evaltide.pipeline.workspace import Workspace

_STARTED: tuple[StatusState, str] = ("pending", "Evaluating")


def gets_status(run: Run) -> bool:
    return bool(run.revision and run.spec.subject.git and (run.kind == RunKind.PR or run.request.get("merge_base")))


def compose_check(ws: Workspace, run: Run, token: str | None, *, started: bool = False) -> list[str]:
    """Put the run's posts in the outbox, unless a newer run has spoken. Returns the keys of those that wait."""
    if not gets_status(run):
        return []
    posts: dict[str, Post] = {}
    with ws.store.read() as db:
        results = run_results(db, run.id)
        state, summary = _STARTED if started else _outcome(db, run, results)
        if run.pr and not started:
            posts[f"pull-{run.pr}"] = PullPost(run.pr, _comment(ws, db, run, results, state, summary, token))
    description = shorten(plain(summary), MAX_DESCRIPTION)
    posts[f"status-{run.revision}"] = StatusPost(run.revision, state, description, airflow_link(run))
    keys = []
    with ws.store.write() as db:
        for key, post in posts.items():
            if (earlier := db.get(PostRow, (run.project, key))) is None or earlier.version <= run.id:
                row = save_post(db, run.project, key, post, ws.store.now())
                row.version, row.held = run.id, True
                keys += [key] if row.pending else []
    return keys


def _outcome(db: Session, run: Run, results: Sequence[Result]) -> tuple[StatusState, str]:
    if failures := worst_first(result for result in results if result.verdict.fails):
        return "failure", headline(failures)
    interrupted = select(Job.reason).where(Job.run_id == run.id, Job.error_code.is_not(None))
    if trouble := run.error or next(iter(run.problems), None) or db.scalar(interrupted.limit(1)):
        return "error", f"Not fully evaluated: {trouble}"
    if run.untouched:
        return "success", "Nothing to evaluate: no task watches a changed path"
    if exit_code(results):
        return "error", "Nothing could run"
    tally = Counter(result.verdict for result in results)
    judged = sum(1 for result in results if result.kpi and result.verdict is not Verdict.NOT_RUN)
    notable = (Verdict.IMPROVED, Verdict.FLAKY, Verdict.NOT_RUN)
    rest = "".join(f", {tally[verdict]} {verdict.replace('_', ' ')}" for verdict in notable if tally[verdict])
    return "success", f"No regression in {count(judged, 'KPI')}{rest}"


def _comment(
    ws: Workspace, db: Session, run: Run, results: Sequence[Result], state: str, summary: str, token: str | None
) -> str:
    evidence = gather(ws.store, db, run, (result for result in results if result.verdict.fails), token)
    command = reproduce_command(evidence.failures, run.base, run.revision)
    context = {"state": state, "summary": summary, "command": command, "airflow": airflow_link(run)}
    return hide(render("pull", run=run, evidence=evidence, **context), evidence)
