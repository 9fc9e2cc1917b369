"""Works out what plain declarations come to without running them: values, lists, loops and KPI constructors."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from evaltide.core.paddle import Declaration

MAX_STEPS = 500_000
MAX_LENGTH = 20_000  # of a list or a text

_BETTER = dict.fromkeys(("CostKpi", "DurationKpi", "GreaterWorseKpi"), "lower")
_BETTER |= dict.fromkeys(("AccKpi", "LessWorseKpi"), "higher")
_CONSTRUCTORS: dict[str, Any] = {name: partial(Declaration, better) for name, better in _BETTER.items()}  # type: ignore[arg-type]
_FUNCTIONS: dict[str, Any] = {
    "str": lambda value: str(_scalar(value)),
    "list": lambda values=(): list(values),
    "range": lambda *bounds: list(range(*bounds)[: MAX_LENGTH + 1]),
    "zip": lambda *lists: list(zip(*lists, strict=False)),
}
_FUNCTIONS["xrange"] = _FUNCTIONS["range"]
_METHODS = {(list, "append"), (list, "extend"), (dict, "items"), (str, "lower"), (str, "upper")}
_SIMPLE_FIELDS = re.compile(r"(?:[^%{}]|%[sd%]|\{\w*\})*")  # no widths, which could ask for any amount of memory


class UnknownError(Exception):
    """Only running the code would tell."""


class Evaluator:
    def __init__(self) -> None:
        self.names: dict[str, Any] = _FUNCTIONS | _CONSTRUCTORS | {"__name__": "declarations"}
        self._steps = 0

    def run(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            match node:
                case ast.Assign(targets, value):
                    result = self._value(value)
                    for target in targets:
                        self._bind(target, result)
                case ast.AugAssign(ast.Name(name), ast.Add(), value) if isinstance(self.names.get(name), list):
                    self.names[name].extend(self._value(value))
                    _bounded(self.names[name])
                case ast.For(target, source, body, []):
                    for _ in self._each(target, source):
                        self.run(body)
                case ast.If(test, body, otherwise):
                    self.run(body if self._value(test) else otherwise)
                case ast.ImportFrom("kpi", aliases):
                    self.names |= {a.asname or a.name: _CONSTRUCTORS[a.name] for a in aliases if a.name in _BETTER}
                case ast.Expr(value):
                    self._value(value)
                case _ if not isinstance(node, ast.Pass):
                    raise UnknownError

    def _bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in zip(targets, value, strict=True):
                    self._bind(part, item)
            case _:
                raise UnknownError

    def _each(self, target: ast.expr, source: ast.expr) -> Iterator[None]:
        for item in list(self._value(source)):
            self._step()
            self._bind(target, item)
            yield

    def _step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise UnknownError

    def _value(self, node: ast.expr) -> Any:
        self._step()
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(self._value, items))
            case ast.Dict(keys, values) if all(keys):
                return {_scalar(self._value(k)): self._value(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.ListComp(item, loops):
                return _bounded(list(self._comprehend(item, loops)))
            case ast.Call(function, arguments, keywords):
                named = {keyword.arg or "": self._value(keyword.value) for keyword in keywords}
                return _bounded(self._function(function)(*map(self._value, arguments), **named))
        return _bounded(self._operation(node))

    def _operation(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, ast.Add(), right):
                return operator.add(self._value(left), self._value(right))
            case ast.BinOp(left, ast.Mod(), right):
                values = self._value(right)
                return _template(self._value(left)) % tuple(map(_scalar, values if type(values) is tuple else [values]))
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [right]):
                return (_scalar(self._value(left)) == _scalar(self._value(right))) == isinstance(test, ast.Eq)
            case ast.Subscript(source, index):
                return self._value(source)[_scalar(self._value(index))]
            case ast.JoinedStr(parts):
                return "".join(str(_scalar(self._value(part))) for part in parts)
            case ast.FormattedValue(value, -1, None):
                return self._value(value)
        raise UnknownError

    def _comprehend(self, item: ast.expr, loops: list[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self._value(item)
            return
        for _ in self._each(loops[0].target, loops[0].iter):
            if all(map(self._value, loops[0].ifs)):
                yield from self._comprehend(item, loops[1:])

    def _function(self, node: ast.expr) -> Callable[..., Any]:
        match node:
            case ast.Attribute(ast.Name("kpi"), name) if name in _CONSTRUCTORS:
                return _CONSTRUCTORS[name]  # type: ignore[no-any-return]
            case ast.Attribute(source, "format"):
                text = _template(self._value(source))
                return lambda *values, **named: text.format(
                    *map(_scalar, values), **{k: _scalar(named[k]) for k in named}
                )
            case ast.Attribute(source, name) if (type(owner := self._value(source)), name) in _METHODS:
                return getattr(_bounded(owner), name)  # type: ignore[no-any-return]
            case ast.Name(name) if callable(self.names.get(name)):
                return self.names[name]  # type: ignore[no-any-return]
        raise UnknownError


def _bounded(value: Any) -> Any:
    if isinstance(value, str | bytes | list | tuple) and len(value) > MAX_LENGTH:
        raise UnknownError
    return value


def _scalar(value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise UnknownError
    return value


def _template(text: Any) -> str:
    if not (isinstance(text, str) and len(text) < 1000 and _SIMPLE_FIELDS.fullmatch(text)):
        raise UnknownError
    return text
