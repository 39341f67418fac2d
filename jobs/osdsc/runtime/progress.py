"""How far the loops of a long stage have come."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE_SECONDS = 3.0
_LOOK_SECONDS = 1.0


@dataclass(eq=False)
class _Loop:
    doing: str
    total: int
    done: int = 0


_loops: ContextVar[list[_Loop] | None] = ContextVar("loops", default=None)  # Those that run now, the outermost first.


@contextmanager
def counting(doing: str, work: Callable[[Item], Result], total: int) -> Iterator[Callable[[Item], Result]]:
    """Yield `work` with its calls counted, if anyone follows and the loop has a name."""
    loops, loop = _loops.get(), _Loop(doing, total)
    if loops is None or not doing or total < 2:
        yield work
        return

    def counted(item: Item) -> Result:
        result = work(item)
        loop.done += 1
        return result

    loops.append(loop)
    try:
        yield counted
    finally:
        loops.remove(loop)


@contextmanager
def followed(tell: Callable[[str], None]) -> Iterator[None]:
    """Once the block has run for a few seconds, tell of its outermost loop that is under way."""
    loops, ended = list[_Loop](), threading.Event()

    def keep_telling() -> None:
        ended.wait(_PATIENCE_SECONDS - _LOOK_SECONDS)
        while not ended.wait(_LOOK_SECONDS):
            for loop in loops[:1]:
                tell(f"{loop.doing}, {5 * (20 * loop.done // loop.total)}%")  # In steps, for a log's sake.

    teller, token = threading.Thread(target=keep_telling, daemon=True), _loops.set(loops)
    teller.start()
    try:
        yield
    finally:
        _loops.reset(token)
        ended.set()
        teller.join()
