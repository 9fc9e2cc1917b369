"""Timing of a repeated piece of work."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    """Times laps. It waits for the device on both sides, since a GPU returns before its work is done."""

    def __init__(
        self, warmup: int, synchronise: Callable[[], None], clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._warmup, self._synchronise, self._clock = warmup, synchronise, clock
        self._laps: list[float] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        self._synchronise()
        start = self._clock()
        yield
        self._synchronise()
        self._laps.append(self._clock() - start)

    @property
    def median(self) -> float:
        """Seconds of a typical lap after the warm-up."""
        return statistics.median(self._laps[self._warmup :])

    @property
    def total(self) -> float:
        """Seconds of all laps after the warm-up."""
        return sum(self._laps[self._warmup :])
