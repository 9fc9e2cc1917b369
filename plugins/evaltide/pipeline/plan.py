"""The first step: pin the revisions and each task's content, and decide what runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select as query

from evaltide.adapters.config import Project
from evaltide.adapters.store.models import Job, JobState, Run, RunKind
from evaltide.adapters.subjects.base import Subject
from evaltide.core.errors import EvaltideError, UsageError
from evaltide.core.revisions import short
from evaltide.core.variants import Variant
from evaltide.pipeline.packing import Packer
from evaltide.pipeline.request import Request, changed_under, select, watching
from evaltide.pipeline.workspace import Workspace

Capacity = Callable[[Variant], str | None]  # why no worker can serve a variant, or None when one can


@dataclass
class _Plan:
    branch: str
    revision: str
    base: str | None = None
    fork: bool = False
    untouched: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)


def plan(
    ws: Workspace, project: Project, key: str, request: Request, capacity: Capacity, token: str | None = None
) -> int:
    """Returns the run's id. Planning a run again changes nothing. A failure is recorded on the run, then raised."""
    with ws.store.write() as db:
        run = db.scalar(query(Run).filter_by(key=key)) or Run(key=key, created_at=ws.store.now())
        if run.revision:
            return run.id
        run.project, run.config = project.spec.name, project.spec.model_dump(mode="json")
        run.request, run.pr, run.post = request.model_dump(mode="json"), request.pr, request.post
        run.kind = RunKind.PR if request.pr is not None else RunKind.REF if request.ref else RunKind.NIGHTLY
        db.add(run)
    try:
        made = _make(ws, project, request, capacity, token)
    except EvaltideError as error:
        with ws.store.write() as db:
            failed = db.get_one(Run, run.id)
            failed.error, failed.error_code = str(error), error.exit_code
        raise
    with ws.store.write() as db:
        run = db.get_one(Run, run.id)
        if not run.revision:
            for name, value in vars(made).items():
                setattr(run, name, value)
            run.error = run.error_code = None
    against = f" against {short(made.base)}" if made.base else ""
    count = sum(job.state == JobState.PLANNED for job in made.jobs)
    ws.add_progress(run.id, None, f"Evaluating {short(made.revision)}{against}: {count} variant{'s' * (count != 1)}")
    return run.id


def runnable(ws: Workspace, run_id: int) -> list[str]:
    """The names of the variants that a worker should measure."""
    with ws.store.read() as db:
        return list(db.scalars(query(Job.variant).where(Job.run_id == run_id, Job.files.is_not(None)).order_by(Job.id)))


def _make(ws: Workspace, project: Project, request: Request, capacity: Capacity, token: str | None) -> _Plan:
    variants, broken = select(project, request)
    subject = ws.subject(project.spec, token)
    made = _pin(subject, project, request, token)
    made.notes += subject.warnings()
    made.problems += [str(problem) for task in broken for problem in task.errors]
    if request.against_merge_base and made.base:
        changed = subject.changed_paths(made.base, made.revision) or []
        folders = _folders_in_subject(project)
        made.notes += [
            f"The change to {folder}/ was not evaluated: tasks come from the project, not from the change."
            for folder in sorted(set(folders.values()))
            if changed_under(folder, changed)
        ]
        if not (request.all_tasks or request.tasks):
            variants = watching(variants, changed, folders)
            made.untouched = not variants
    packer = Packer(project, ws.store.blobs)
    made.jobs = [_job(packer, variant, capacity, made.problems) for variant in variants]
    return made


def _pin(subject: Subject, project: Project, request: Request, token: str | None) -> _Plan:
    target, fork = None, False
    if request.pr is None:
        revision = subject.resolve(request.ref)
        fork = (request.ref or "").removeprefix("refs/").startswith("pull/")  # nothing tells whose code that is
    else:
        from evaltide.pipeline.pulls import pull_request

        pull = pull_request(project.spec, request.pr, token)
        revision, target, fork = subject.resolve(f"refs/pull/{request.pr}/head"), pull.base_branch, pull.fork
    if fork and (request.runtime or project.spec.runtime) == "process":
        raise UsageError("code from a fork runs only in a container, and never in the process runtime")
    base = subject.resolve(request.base) if request.base else None
    if request.against_merge_base and not base:
        base = subject.merge_base(revision, subject.resolve(target))
        if base is None:
            raise UsageError(f"{short(revision)} shares no history with {target or subject.branch()}; give --base")
    return _Plan(subject.branch(), revision, base, fork)


def _folders_in_subject(project: Project) -> dict[str, str]:
    """Each task's folder as a path in the subject, supposing that the project is kept there."""
    top = next((folder for folder in (project.root, *project.root.parents) if (folder / ".git").exists()), project.root)
    source = Path(project.spec.subject.git or "")
    if source.is_absolute() and source.resolve() != top.resolve():
        top = project.root
    return {
        task.name: task.folder.relative_to(top).as_posix() for task in project.tasks if task.folder.is_relative_to(top)
    }


def _job(packer: Packer, variant: Variant, capacity: Capacity, problems: list[str]) -> Job:
    reason = capacity(variant) if variant.spec.enabled else f"disabled: {variant.spec.reason}"
    if reason is None:
        try:
            job = packer.job(variant)
            job.state = JobState.PLANNED
            return job
        except (UsageError, OSError) as error:
            reason = f"its files cannot be read: {error}"
            problems.append(f"{variant.name}: {reason}")
    definition = variant.model_dump(mode="json")
    return Job(
        variant=variant.name,
        task=variant.task,
        device=variant.spec.device,
        definition=definition,
        state=JobState.NOT_RUN,
        reason=reason,
    )
