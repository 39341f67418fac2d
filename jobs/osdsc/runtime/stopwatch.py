"""Seconds by stage, and word of each stage as it starts and while it lasts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from osdsc.runtime.progress import followed

Stage = Literal["read", "features", "neighbors", "affinity", "eigenvectors", "labels"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Stopwatch:
    """Adds up the time in each stage. Compiling is kept apart, since only a first run pays for it."""

    def __init__(self, on_stage: Callable[[str], None] = lambda stage: None) -> None:
        self.seconds: dict[Stage, float] = {}
        self.compile_seconds = 0.0
        self._on_stage = on_stage
        self._running = False

    @contextmanager
    def stage(self, name: Stage) -> Iterator[None]:
        """Time a stage. One that starts inside it is part of it."""
        from osdsc.runtime.kernels import compile_seconds

        if self._running:
            yield
            return
        self._on_stage(name)
        self._running, started, compiled_before = True, time.perf_counter(), compile_seconds()
        try:
            with followed(lambda progress: self._on_stage(f"{name}: {progress}")):
                yield
        finally:
            self._running, compiling = False, compile_seconds() - compiled_before
            self.compile_seconds += compiling
            self.seconds[name] = self.seconds.get(name, 0.0) + max(time.perf_counter() - started - compiling, 0)
