"""`evaltide run`: starts the manual DAG, here or on a deployment, and follows it through the store."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from evaltide.adapters.config import Project
from evaltide.adapters.home import Home, environment_token
from evaltide.adapters.runtimes.base import Say
from evaltide.airflow import deployment, local, names, remote
from evaltide.airflow.site import Site
from evaltide.core.errors import SurroundingsError
from evaltide.pipeline.request import Request, select

if TYPE_CHECKING:
    from evaltide.pipeline.summary import Summary
    from evaltide.pipeline.workspace import Workspace


def evaluate(project: Project, request: Request, say: Say) -> "Summary":
    select(project, request)
    site, conf = Site(project.root, Home.beside(project.root)), request.model_dump(mode="json")
    if api := deployment.find(site, say):
        ws = _open(site.home)
        with remote.start(api, project, conf, say) as there:
            return _follow(ws, there, say)
    with local.start(site, names.manual_dag(project.spec.name), conf) as here:
        ws = _open(site.home)
        _check_revisions(ws, project, request)
        say("Starting Airflow")
        return _follow(ws, here, say)


def _open(home: Home) -> "Workspace":
    """Imported this late so that it loads while Airflow does."""
    from evaltide.pipeline.workspace import Workspace

    return Workspace.open(home)


def _check_revisions(ws: "Workspace", project: Project, request: Request) -> None:
    """Tells of a wrong ref before Airflow has loaded. All else is for plan, which may know of a token."""
    spec, token = project.spec, environment_token()
    may_be_private = spec.github and spec.subject.git and not Path(spec.subject.git).is_absolute()
    if token or not may_be_private:
        with suppress(SurroundingsError):
            for ref in filter(None, (request.ref, request.base)):
                ws.subject(spec, token).resolve(ref)


def _follow(ws: "Workspace", run: local.LocalRun | remote.RemoteRun, say: Say) -> "Summary":
    from evaltide.pipeline.summary import summarize

    run_id, seen, state = None, 0, None
    while state is None:
        state = run.final_state(within=0.25)
        with suppress(SurroundingsError):  # the run may well outlast an outage of the store
            run_id = run_id or ws.find_run(run.key)
            for line in ws.progress(run_id, after=seen) if run_id else ():
                say(f"{line.variant}: {line.text}" if line.variant else line.text)
                seen = line.id
    if not (run_id := run_id or ws.find_run(run.key)):
        hint = "; set EVALTIDE_DATABASE_URL to the deployment's store" if os.environ.get("EVALTIDE_URL") else ""
        raise SurroundingsError(f"the run ended as {state} ({run.where()}) and is not in {ws.store.name}{hint}")
    summary = summarize(ws, run_id)
    if state != "success" and summary.exit_code == 0:
        errors = [f"the run failed in Airflow; see {run.where()}"]
        return replace(summary, exit_code=SurroundingsError.exit_code, errors=errors)
    return summary
