"""One pool of stated size. Work is cut into blocks that do not depend on that size, so neither do results."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from threading import Semaphore
from typing import Any, Literal, TypeVar

from threadpoolctl import threadpool_limits

from osdsc.runtime.cgroups import cpu_quotas
from osdsc.runtime.progress import counting

Item = TypeVar("Item")
Result = TypeVar("Result")


class Crew:
    """Threads that share out loops, and the loops within those."""

    def __init__(self, size: int) -> None:
        self._pool, self._idle, self.is_dismissed = ThreadPoolExecutor(size), Semaphore(size), False

    def run(self, work: Callable[[Item], Result], items: list[Item]) -> list[Result]:
        """A member works on a loop that it starts, and calls in others as they come free, so it waits for none."""
        results: list[Any] = [None] * len(items)
        turns, failures, tasks = deque(enumerate(items)), dict[int, Exception](), list[Future[None]]()

        def take_turn() -> None:
            stop_if_interrupted()
            with suppress(IndexError):  # Another took the last.
                place, item = turns.popleft()
                try:
                    results[place] = work(item)
                except Exception as error:
                    failures[place] = error
                    turns.clear()

        def join_in() -> None:
            _is_member.set(True)
            try:
                while turns:
                    take_turn()
            finally:
                self._idle.release()

        takes_part = _is_member.get() or len(items) < 2
        while turns:
            while len(turns) > takes_part and len(tasks) < len(items) and self._idle.acquire(blocking=False):
                tasks.append(self._pool.submit(copy_context().run, join_in))
            if tasks and not takes_part:  # The main thread only waits, so that it hears Ctrl-C.
                break
            take_turn()
        for task in tasks:
            task.result()
        if failures:
            raise failures[min(failures)]
        return results

    def dismiss(self) -> None:
        """Each member stops before its next block, so Ctrl-C waits for no more than one."""
        self.is_dismissed = True
        self._pool.shutdown(cancel_futures=True)


_crew: ContextVar[Crew | None] = ContextVar("crew", default=None)  # Unset in Spark tasks, where work runs in place.
_is_member = ContextVar("is_member", default=False)


def thread_count(threads: int | Literal["auto"]) -> int:
    if threads != "auto":
        return threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas())])


@contextmanager
def thread_pool(threads: int | Literal["auto"]) -> Iterator[None]:
    """Spread `each` and `in_blocks` over this many threads, with BLAS held to one."""
    crew = Crew(thread_count(threads))
    token = _crew.set(crew)
    try:
        with threadpool_limits(1):
            yield
    finally:
        _crew.reset(token)
        crew.dismiss()


def stop_if_interrupted() -> None:
    """For a block that is long, and cannot be cut into shorter ones."""
    if (crew := _crew.get()) and crew.is_dismissed:
        raise CancelledError


def each(work: Callable[[Item], Result], items: Iterable[Item], doing: str = "") -> list[Result]:
    """`doing` names a loop that may be long, for the user who waits for it."""
    crew, items = _crew.get(), list(items)
    with counting(doing, work, len(items)) as counted:
        return crew.run(counted, items) if crew else list(map(counted, items))


def in_blocks(work: Callable[[int, int], Result], count: int, block: int, doing: str = "") -> list[Result]:
    """Call `work(start, stop)` on consecutive blocks that cover `range(count)`."""
    return each(lambda start: work(start, min(start + block, count)), range(0, count, block), doing)
