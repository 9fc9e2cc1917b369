"""Reads a task's `tracking_kpis` without executing its file."""

import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from evaltide.adapters.paddle.evaluator import Evaluator, UnknownError
from evaltide.adapters.paddle.statements import Statement, statements
from evaltide.adapters.text import read_text
from evaltide.core.errors import UsageError
from evaltide.core.paddle import Declaration

MAX_BYTES = 2**20
_FILES = ("continuous_evaluation.py", "_ce.py")
_MAIN = re.compile(r"""if\s*\(?\s*__name__\s*==\s*['"]__main__['"]""")
_DEFINITION = re.compile(r"(?:def|class)\s+(\w+)")


class MustExecuteError(UsageError):
    """The declarations depend on something that only running the file would tell."""


def declarations_file(folder: Path) -> Path | None:
    return next((folder / name for name in _FILES if (folder / name).is_file()), None)


def read_declarations(file: Path) -> list[Declaration]:
    source = read_text(file, MAX_BYTES)
    evaluator, bodies = Evaluator(), dict[str, set[str]]()
    for statement in statements(source):
        words = set(re.findall(r"\w+", statement.text))
        if defined := _DEFINITION.match(statement.text):
            bodies[defined[1]] = words
            evaluator.names.pop(defined[1], None)
        elif not (_MAIN.match(statement.text) or _evaluated(evaluator, statement)):
            _forget(evaluator, words, bodies, f"{file}:{statement.line}")
    if "tracking_kpis" in evaluator.names:
        return checked(evaluator.names["tracking_kpis"], file)
    if re.search(r"\btracking_kpis\b|import\s+\*", source):
        raise MustExecuteError(f"{file}: tracking_kpis cannot be worked out without running the file")
    raise UsageError(f"{file}: it has no tracking_kpis")


def _evaluated(evaluator: Evaluator, statement: Statement) -> bool:
    if statement.nodes is None:
        return False
    try:
        evaluator.run(statement.nodes)
    except (UnknownError, TypeError, ValueError, LookupError, OverflowError, RecursionError):
        return False
    return True


def _forget(evaluator: Evaluator, words: set[str], bodies: dict[str, set[str]], place: str) -> None:
    """A statement that was not understood may have changed whatever it names, also through a function."""
    while called := [name for name in words if name in bodies and not bodies[name] <= words]:
        words = words.union(*(bodies[name] for name in called))
    for name in words & evaluator.names.keys():
        if isinstance(evaluator.names[name], list | Declaration):
            raise MustExecuteError(f"{place}: what this does to {name} cannot be worked out without running the file")
        if not (callable(evaluator.names[name]) or name == "__name__"):
            del evaluator.names[name]


def checked(declared: Any, file: Path) -> list[Declaration]:
    if not (isinstance(declared, list | tuple) and declared and all(type(kpi) is Declaration for kpi in declared)):
        raise UsageError(f"{file}: tracking_kpis must be a list of one or more CostKpi, DurationKpi or AccKpi")
    for kpi in declared:
        if not (isinstance(kpi.name, str) and re.fullmatch(r"[^\0-\x1f/]{1,200}", kpi.name)):
            raise UsageError(f"{file}: a KPI's name is part of a file's, so it must be short text with no slash")
        if type(kpi.diff_thre) not in (int, float) or not 0 <= kpi.diff_thre < math.inf:
            raise UsageError(f"{file}: the diff_thre of {kpi.name} must be a number, 0 or more")
        if not isinstance(kpi.skip_head, int) or kpi.skip_head < 0:
            raise UsageError(f"{file}: the skip_head of {kpi.name} must be a whole number, 0 or more")
    plain = (replace(kpi, actived=bool(kpi.actived), unit_repr=_unit(kpi), desc="") for kpi in declared)
    distinct = list(dict.fromkeys(plain))
    name, count = Counter(kpi.name for kpi in distinct).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{file}: {name} is tracked twice, in different ways")
    return distinct


def _unit(kpi: Declaration) -> str | None:
    return kpi.unit_repr if isinstance(kpi.unit_repr, str) and kpi.unit_repr else None
