"""One pool of stated size. Work is cut into blocks that do not depend on that size, so neither do results."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeVar

from threadpoolctl import threadpool_limits

from osdsc.runtime.cgroups import cpu_quotas

Item = TypeVar("Item")
Result = TypeVar("Result")

# Unset in the pool's own threads and in Spark tasks, where work therefore runs in place.
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


def thread_count(threads: int | Literal["auto"]) -> int:
    if threads != "auto":
        return threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas())])


@contextmanager
def thread_pool(threads: int | Literal["auto"]) -> Iterator[None]:
    """Spread `each` and `in_blocks` over this many threads, with BLAS held to one."""
    pool = ThreadPoolExecutor(thread_count(threads))
    token = _pool.set(pool)
    try:
        with threadpool_limits(1):
            yield
    finally:
        _pool.reset(token)
        pool.shutdown(cancel_futures=True)


def each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    pool, items = _pool.get(), list(items)
    return list(pool.map(work, items) if pool and len(items) > 1 else map(work, items))


def in_blocks(work: Callable[[int, int], Result], count: int, block: int) -> list[Result]:
    """Call `work(start, stop)` on consecutive blocks that cover `range(count)`."""
    return each(lambda start: work(start, min(start + block, count)), range(0, count, block))
