"""Seconds by stage, and word of each stage as it starts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Stage = Literal["read", "features", "neighbors", "affinity", "eigenvectors", "labels"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Stopwatch:
    """Adds up the time in each stage. Compiling is kept apart, since only a first run pays for it."""

    def __init__(self, on_stage: Callable[[Stage], None] = lambda stage: None) -> None:
        self.seconds: dict[Stage, float] = {}
        self.compile_seconds = 0.0
        self._on_stage = on_stage

    @contextmanager
    def stage(self, name: Stage) -> Iterator[None]:
        from osdsc.compiled import compile_seconds

        self._on_stage(name)
        started, compiled_before = time.perf_counter(), compile_seconds()
        try:
            yield
        finally:
            compiling = compile_seconds() - compiled_before
            self.compile_seconds += compiling
            self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started - compiling
