"""Where a revision is prepared."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from evaltide.adapters import cache
from evaltide.adapters.home import Home
from evaltide.adapters.runtimes.base import Image, Runtime, Say
from evaltide.adapters.subjects.base import Shelf


@dataclass(frozen=True)
class Workshop:
    runtime: Runtime
    image: Image
    home: Home
    shelf: Shelf
    say: Say
    trusted: bool

    def scratch(self) -> AbstractContextManager[Path]:
        return cache.scratch(self.home, "prepare-")
