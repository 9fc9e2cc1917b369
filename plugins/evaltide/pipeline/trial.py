"""Runs one variant at any revision: the part that a nightly, a bisection and `vet` share."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select

from evaltide.adapters import cache, snapshots
from evaltide.adapters.data import provide
from evaltide.adapters.formats import LogScanner, files_within, read_results
from evaltide.adapters.logs import KeptLog, Masker
from evaltide.adapters.paddle import task as paddle
from evaltide.adapters.paddle.factors import read_factors
from evaltide.adapters.runtimes import open_runtime
from evaltide.adapters.runtimes.base import Execution, Exit, Input, Runtime, Say, Sink
from evaltide.adapters.store.models import Job, Role, TrialRow
from evaltide.adapters.store.trials import add_trial
from evaltide.adapters.subjects import install
from evaltide.adapters.subjects.base import Installation
from evaltide.core.errors import BuildError, SurroundingsError, UnavailableError
from evaltide.core.machine import Machine
from evaltide.core.measurements import BUILD_FAILED, PEAK_MEMORY, WALL_TIME, Failure, Reading, Trial
from evaltide.core.specs import KpiSpec, ProjectSpec
from evaltide.core.triage import triage
from evaltide.pipeline.packing import IMAGE, TASK, requirements_in
from evaltide.pipeline.workspace import Workspace

MAX_ARTIFACT_BYTES = 1024**3  # of one trial
_TRIAGED_BYTES = 256 * 1024
_FULL_DISK_BYTES = 1024**2


@dataclass(frozen=True)
class Setting:
    """The circumstances of a variant's trials."""

    project: ProjectSpec
    runtime: str  # auto, docker or process
    say: Say
    sink: Sink = lambda _chunk: None  # takes the trials' output as it comes
    token: str | None = None  # for fetching the subject; it reaches no trial
    fork: str | None = None  # the revision that comes from a fork, if any


@dataclass
class _Outcome:
    log: bytes
    failure: Failure | None
    exit_code: int | None
    seconds: float = 0.0
    readings: dict[str, Reading] = field(default_factory=dict)
    artifacts: str | None = None


@contextmanager
def open_bench(ws: Workspace, job: Job, setting: Setting) -> Iterator["Bench"]:
    """Holds the same cores and cards for all the trials. The job needs no run: see `Packer.job`."""
    with ExitStack() as held:
        yield Bench(ws, job, setting, held)


class Bench:
    def __init__(self, ws: Workspace, job: Job, setting: Setting, held: ExitStack) -> None:
        assert job.files is not None
        self._ws, self._job, self._setting = ws, job, setting
        self._spec = spec = job.planned.spec
        self.notes: list[str] = []
        self._runtime = runtime = self._open_runtime()
        self._secrets = self._read_secrets()
        self._files = snapshots.unpacked(job.files, ws.store.blobs, ws.home)
        data = {name: provide(name, wanted, ws.home, setting.say) for name, wanted in sorted(spec.data.items())}
        self._data = tuple(provided.input for provided in data.values() if provided.input)
        self.notes += [
            f"It trained on generated data, since the data set {name} could not be had."
            for name, provided in data.items()
            if provided.generated
        ]
        source = job.image_files and snapshots.unpacked(job.image_files, ws.store.blobs, ws.home) / IMAGE
        self._image = runtime.image(source or spec.image or spec.device, setting.say)
        self._lease = held.enter_context(runtime.lease(spec.cpus, spec.cards, setting.say))  # last: it blocks others
        self._machine = runtime.describe(self._lease, self._image)
        self._installed: dict[str, Installation] = {}
        self._declared = False

        self.runtime, self.hardware = runtime.name, self._machine.hardware
        self.data_version = ",".join(f"{name}={provided.version}" for name, provided in data.items())
        self.crowded = spec.device == "cpu" and spec.ranks > len(self._lease.cores)

    def trial(
        self, revision: str, role: Role, *, job_id: int | None = None, attempt: int = 0, number: int = 0
    ) -> Trial:
        """Run the variant once, and store all that came of it in one transaction."""
        store, machine = self._ws.store, self._machine
        started = store.now()
        try:
            installation = self._install(revision)
        except BuildError as error:
            evidence = "\n".join(error.log.strip().splitlines()[-15:])
            outcome = _Outcome(error.log.encode(), Failure(BUILD_FAILED, evidence, str(error)), error.exit_status)
            self._setting.sink(outcome.log)
        else:
            started, machine = store.now(), machine.model_copy(update={"packages": dict(installation.packages)})
            with self._scratch() as workspace:
                outcome = self._execute(revision, installation, workspace)
        columns = dict(
            job_id=job_id,
            attempt=attempt,
            number=number,
            role=role,
            project=self._setting.project.name,
            variant=self._job.variant,
            revision=revision,
            digest=self._job.digest,
            runtime=self.runtime,
            data_version=self.data_version,
            hardware=self.hardware,
            started_at=started,
            seconds=outcome.seconds,
            exit_code=outcome.exit_code,
            artifacts=outcome.artifacts,
            **(vars(outcome.failure) if outcome.failure else {}),
        )
        trial_id = store.patiently(partial(self._save, columns, machine, outcome))
        return Trial(revision, outcome.readings, outcome.failure, trial_id)

    def _save(self, columns: dict[str, Any], machine: Machine, outcome: _Outcome) -> int:
        """Safe to repeat after a commit whose answer was lost."""
        log = self._ws.store.blobs.put(outcome.log)
        with self._ws.store.write() as db:
            place = (
                ("job_id", "attempt", "number")
                if columns["job_id"]
                else ("variant", "revision", "role", "started_at", "seconds")
            )
            if saved := db.scalar(select(TrialRow.id).filter_by(**{name: columns[name] for name in place})):
                return saved
            add_trial(db, row := TrialRow(log=log, **columns), machine, outcome.readings)
        return row.id

    def _open_runtime(self) -> Runtime:
        runtime = open_runtime(self._setting.runtime, self._ws.home, self.notes.append)
        for note in self.notes:
            self._setting.say(note)
        if self._setting.fork and runtime.name != "docker":
            raise UnavailableError("code from a fork runs only in a container, and this worker has no Docker engine")
        if self._spec.cards and (cards := runtime.cards()) < self._spec.cards:
            raise UnavailableError(f"it needs {self._spec.cards} GPU cards, and this worker has {cards}")
        return runtime

    def _read_secrets(self) -> dict[str, str]:
        if self._setting.fork:
            if self._spec.secrets or self._spec.network:
                self.notes.append("It ran without its network and secrets, as code from a fork does.")
            return {}
        if missing := [name for name in self._spec.secrets if name not in os.environ]:
            raise UnavailableError(f"the secret {missing[0]} is not set on this worker")
        return {name: os.environ[name] for name in self._spec.secrets}

    def _install(self, revision: str) -> Installation:
        setting, project = self._setting, self._setting.project
        if revision not in self._installed:
            self._installed[revision] = install(
                project.subject.for_device(self._spec.device),
                revision,
                requirements=requirements_in(self._files, self._spec),
                runtime=self._runtime,
                image=self._image,
                home=self._ws.home,
                shelf=self._ws.store.blobs,
                say=setting.say,
                token=setting.token,
                api_url=project.github.api_url if project.github else None,
                trusted=revision != setting.fork,
            )
        return self._installed[revision]

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        self._ws.home.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="trial-", dir=self._ws.home.scratch))
        try:
            yield folder / folder.name
        finally:
            cache.remove_tree(folder)

    def _execute(self, revision: str, installation: Installation, workspace: Path) -> _Outcome:
        spec = self._spec
        source = installation.checkout if spec.workdir == "subject" else self._files / TASK
        assert source is not None
        shutil.copytree(source, workspace, symlinks=True)
        if spec.ceroot:
            paddle.prepare(workspace)
        scanner, kept, masker = LogScanner(spec.kpis), KeptLog(), Masker(self._secrets.values())

        def keep(masked: bytes) -> None:
            scanner.feed(masked)
            kept.add(masked)
            self._setting.sink(masked)

        execution = self._execution(revision, installation, workspace)
        ended = self._runtime.execute(execution, lambda chunk: keep(masker.feed(chunk)))
        keep(masker.finish())
        if ended.code and shutil.disk_usage(workspace).free < _FULL_DISK_BYTES:
            raise SurroundingsError(f"the disk of {self._ws.home.root} is full; free some space, or run evaltide prune")
        logged, filed, log = scanner.finish(), read_results(workspace, spec.results), kept.content()
        failure = scanner.failure or filed.failure
        if ended.code or ended.timed_out:
            failure = self._explain(log, ended, failure)
        else:
            self.notes += [note for note in (*scanner.problems, *filed.problems) if note not in self.notes]
        own = {WALL_TIME: Reading((ended.seconds,), "s")}
        if ended.peak_memory is not None:
            own[PEAK_MEMORY] = Reading((ended.peak_memory / 1024**2,), "MiB")
        readings = own | logged | dict(filed.readings)
        if spec.ceroot:
            readings |= read_factors(workspace)
            self._declare(paddle.executed_declarations(workspace, self._files / TASK))
        return _Outcome(log, failure, ended.code, ended.seconds, readings, self._keep_artifacts(workspace))

    def _declare(self, kpis: dict[str, KpiSpec] | None) -> None:
        """KPIs that only a trial could tell join the job's definition. The first trial decides, which is a base's."""
        if kpis and not self._declared:
            self._declared, variant = True, self._job.planned
            spec = variant.spec.model_copy(update={"kpis": kpis})
            self._job.definition = variant.model_copy(update={"spec": spec}).model_dump(mode="json")

    def _explain(self, log: bytes, ended: Exit, failed_test: Failure | None) -> Failure:
        tail = log[-_TRIAGED_BYTES:].decode(errors="replace")
        found = triage(
            tail, ended.code, timed_out=ended.timed_out, out_of_memory=ended.out_of_memory, machine=self._machine
        )
        return failed_test if failed_test and found.cause == "unknown" else found

    def _execution(self, revision: str, installation: Installation, workspace: Path) -> Execution:
        spec = self._spec
        seen = partial(self._runtime.locate, workspace)
        execution = Execution(
            spec.command,
            self._image,
            workspace,
            spec.timeout,
            inputs=(*installation.inputs, *self._data),
            path=tuple(map(seen, installation.path)),
            pythonpath=tuple(map(seen, installation.pythonpath)),
            lease=self._lease,
            memory=spec.memory,
            shm_size=spec.shm_size,
            pids=spec.pids,
            ulimits=spec.ulimits,
            network=spec.network and not self._setting.fork,
        )
        task = seen()
        if spec.workdir == "subject":
            task = seen(TASK)
            files = Input(TASK, self._files / TASK, f"task-{self._job.files}")
            execution = replace(execution, inputs=(*execution.inputs, files))
        env = {
            "EVALTIDE_SUBJECT": seen(installation.subject),
            "EVALTIDE_TASK": task,
            "EVALTIDE_DATA": seen("data"),
            "EVALTIDE_REVISION": revision,
            "EVALTIDE_VARIANT": self._job.variant,
            "EVALTIDE_CPUS": str(len(self._lease.cores)),
        }
        if spec.ceroot:
            ceroot = paddle.ceroot()
            env["ceroot"] = seen(ceroot.name)
            execution = replace(
                execution, inputs=(*execution.inputs, ceroot), pythonpath=(*execution.pythonpath, env["ceroot"])
            )
        return replace(execution, env=spec.env | self._secrets | env)

    def _keep_artifacts(self, workspace: Path) -> str | None:
        files = files_within(workspace, self._spec.artifacts)
        if not files:
            return None
        if sum(path.stat().st_size for path in files) > MAX_ARTIFACT_BYTES:
            self.notes.append(f"Its artifacts were not kept: they exceed {MAX_ARTIFACT_BYTES // 1024**3} GB.")
            return None
        with tempfile.TemporaryFile(dir=workspace.parent) as file:
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                for path in files:
                    archive.add(path, os.path.relpath(path, workspace.resolve()))
            return self._ws.store.patiently(partial(self._ws.store.blobs.put, file))
