"""A Paddle CE folder as the task.yaml that means the same, and what a trial of it needs."""

import json
from pathlib import Path
from typing import Any

from evaltide.adapters import cache
from evaltide.adapters.paddle.declarations import (
    MAX_BYTES,
    MustExecuteError,
    checked,
    declarations_file,
    read_declarations,
)
from evaltide.adapters.paddle.factors import LATEST, SUFFIX, factor_file, factor_value
from evaltide.adapters.runtimes.base import Input
from evaltide.adapters.text import read_text
from evaltide.core.errors import UsageError
from evaltide.core.measurements import WALL_TIME
from evaltide.core.paddle import Declaration
from evaltide.core.quantities import Threshold
from evaltide.core.specs import KpiSpec

SCRIPT = "run.xsh"
_CEROOT = Path(__file__).parent / "ceroot"
_DECLARED = ".tracking_kpis.json"


def is_paddle_task(folder: Path) -> bool:
    return (folder / SCRIPT).is_file() and declarations_file(folder) is not None


def task_document(folder: Path, defaults: dict[str, Any]) -> dict[str, Any]:
    """Raises UsageError. Declarations that must be executed are left to the task's own command."""
    file = declarations_file(folder)
    assert file is not None
    shebang = read_text(folder / SCRIPT, MAX_BYTES).partition("\n")[0]
    command = f"{'xonsh' if shebang.startswith('#!') and 'xonsh' in shebang else 'bash'} {SCRIPT}"
    try:
        kpis = _kpis(read_declarations(file), folder)
    except MustExecuteError:
        kpis = {WALL_TIME: {"better": "lower", "unit": "s", "track_only": True}}
        command = f'python "$ceroot/declare.py" {file.name} {_DECLARED} && {command}'
    return {"command": command, "ceroot": True} | defaults | {"kpis": kpis}


def _kpis(declarations: list[Declaration], folder: Path) -> dict[str, dict[str, Any]]:
    kpis = {}
    for kpi in declarations:
        baseline = factor_value(factor_file(folder / LATEST, kpi.name), kpi.skip_head)
        optional = {"skip": kpi.skip_head, "unit": kpi.unit_repr, "track_only": not kpi.actived}
        keys: dict[str, Any] = {"better": kpi.better, "threshold": str(Threshold(kpi.diff_thre))}
        keys |= {key: value for key, value in optional.items() if value}
        kpis[kpi.name] = keys | ({"baseline": baseline} if isinstance(baseline, float) else {})
    return kpis


def ceroot() -> Input:
    """The folder with the `kpi` module."""
    return Input("ceroot", _CEROOT, cache.key_of([cache.file_sha256(file) for file in sorted(_CEROOT.glob("*.py"))]))


def prepare(workspace: Path) -> None:
    """Values that an earlier run left in the folder must not pass for tonight's, and bash cannot read CRLF."""
    for stale in workspace.glob(f"*{SUFFIX}"):
        stale.unlink()
    script = workspace / SCRIPT
    if script.is_file() and not script.is_symlink():
        script.write_bytes(script.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))


def executed_declarations(workspace: Path, folder: Path) -> dict[str, KpiSpec] | None:
    """What `declare.py` found in a trial, if the task's command ran it. `folder` has the task's baselines."""
    if not (workspace / _DECLARED).is_file():
        return None
    try:
        declared = [Declaration(**fields) for fields in json.loads(read_text(workspace / _DECLARED, MAX_BYTES))]
        kpis = _kpis(checked(declared, Path("tracking_kpis")), folder)
        return {name: KpiSpec.model_validate(keys) for name, keys in kpis.items()}
    except (ValueError, TypeError, RecursionError):
        raise UsageError("the task's tracking_kpis could not be read after running its file") from None
