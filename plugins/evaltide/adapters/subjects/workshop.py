"""Where a revision is prepared."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self.home.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="prepare-", dir=self.home.scratch))
        try:
            yield folder
        finally:
            cache.remove_tree(folder)
