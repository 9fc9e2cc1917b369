"""Reads KPIs from a log as it streams by."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from evaltide.adapters.formats.collector import Collector
from evaltide.adapters.formats.numbers import AmbiguousError, parse_number
from evaltide.core.measurements import Failure, Reading

if TYPE_CHECKING:
    from evaltide.core.specs import KpiSpec

MAX_LINE = 2**20
HALF_WRITTEN = "the last line has no line break, so {value!r} may be half-written; end the line if it is whole"

_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])")
_MARKER = re.compile(r"(?<![A-Za-z_])kpis(?=[ \t\u00a0])", re.IGNORECASE)
_ECHOED = re.compile(r"""\b(?:echo|printf|print\(f?)\s*(?:-\w+\s+)?\$?["']?$""")


class LogScanner:
    """Feed it the log in chunks of any size. It holds one unfinished line, and the values."""

    def __init__(self, kpis: Mapping[str, "KpiSpec"]) -> None:
        self._declared = {key for name, kpi in kpis.items() for key in (name, kpi.source, *kpi.was) if key}
        self._patterns = {name: re.compile(kpi.pattern, re.MULTILINE) for name, kpi in kpis.items() if kpi.pattern}
        self._found = Collector(self._declared)
        self._pending = bytearray()

    @property
    def failure(self) -> Failure | None:
        """A test that the log shows to have failed."""
        return self._found.failure

    @property
    def problems(self) -> list[str]:
        """What could not be read, and belongs to no one KPI."""
        return self._found.problems

    def feed(self, chunk: bytes) -> None:
        end = chunk.rfind(b"\n") + 1
        end = chunk.rfind(b"\r", end) + 1 or end
        if end:
            self._scan(bytes(self._pending) + chunk[:end])
            self._pending.clear()
        self._pending += chunk[end:]
        if len(self._pending) > 2 * MAX_LINE:
            del self._pending[:-MAX_LINE]

    def finish(self) -> dict[str, Reading]:
        self._scan(bytes(self._pending))
        self._pending.clear()
        return self._found.parsed().readings

    def _scan(self, block: bytes) -> None:
        if b"\x1b" in block:
            block = _ESCAPES.sub(b"", block)
        if b"\r" in block:
            block = block.replace(b"\r", b"\n")
        for line, ended in _lines_with(b"kpis", block, block.lower()):
            self._read_kpis(line, ended)
        if self._patterns:
            text = block.decode(errors="replace")
            for name, pattern in self._patterns.items():
                self._read_pattern(name, pattern, text)

    def _read_kpis(self, line: str, ended: bool) -> None:
        prefix, *records = _MARKER.split(line)  # ranks that print at once can share a line
        if _ECHOED.search(prefix[-40:]):
            return
        for record in records:
            fields = [field.strip() for field in record.split("\t") if field.strip()]
            tabbed = "\t" in record.rstrip()
            if len(fields) < 2:
                fields = record.split(maxsplit=2)
            if fields:
                self._read_fields(fields, sure=tabbed or fields[0] in self._declared, ended=ended)

    def _read_fields(self, fields: list[str], sure: bool, ended: bool) -> None:
        name, value, unit = (*fields, "", "")[:3]
        try:
            number, written_unit = parse_number(value)
        except ValueError as error:
            if sure or isinstance(error, AmbiguousError):
                self._found.doubt(name, str(error) if value else "its line has no value")
            return
        if not ended and not unit:
            self._found.doubt(name, HALF_WRITTEN.format(value=value))
        else:
            self._found.add(name, number, written_unit or unit or None)

    def _read_pattern(self, name: str, pattern: re.Pattern[str], text: str) -> None:
        """The block is searched whole, for speed; a match counts only within one line."""
        position = 0
        while position < len(text) and (hit := pattern.search(text, position)):
            start = text.rfind("\n", 0, hit.start()) + 1
            end = text.find("\n", hit.start())
            line = text[start:] if end < 0 else text[start:end]
            for match in pattern.finditer(line):
                if match[1] is not None:
                    self._read_fields([name, match[1].strip()], sure=True, ended=end >= 0 or match.end(1) < len(line))
            position = start + len(line) + 1


def _lines_with(marker: bytes, block: bytes, haystack: bytes) -> Iterator[tuple[str, bool]]:
    """Each line of `block` at which `haystack` has the marker, and whether a line break ends it."""
    position = 0
    while (hit := haystack.find(marker, position)) >= 0:
        start, end = block.rfind(b"\n", 0, hit) + 1, block.find(b"\n", hit)
        position = len(block) if end < 0 else end
        yield block[start:position].decode(errors="replace"), end >= 0
