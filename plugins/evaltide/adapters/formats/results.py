"""Reads the result files that a task names."""

from collections.abc import Sequence
from pathlib import Path

from evaltide.adapters.formats.collector import Collector, Parsed
from evaltide.adapters.formats.files import files_within
from evaltide.adapters.formats.logs import LogScanner


def read_file(path: Path) -> Parsed:
    scanner = LogScanner({})
    with path.open("rb") as stream:
        while chunk := stream.read(2**20):
            scanner.feed(chunk)
    return Parsed(scanner.finish(), scanner.failure, scanner.problems)


def read_results(folder: Path, globs: Sequence[str]) -> Parsed:
    found = Collector()
    for glob in globs:
        if not files_within(folder, [glob]):
            found.report(f"no result file matches {glob!r} inside the task's folder")
    for path in files_within(folder, globs):
        for name, reading in read_file(path).readings.items():
            for value in reading.values:
                found.add(name, value, reading.unit)
            if reading.problem:
                found.doubt(name, reading.problem)
    return found.parsed()
