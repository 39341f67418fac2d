"""Just enough of Spark, in this process, to time osdsc's tasks apart from what Spark charges for each."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

from osdsc.spark import coarsening, exchange, pipeline, rows, search


class Context:
    defaultParallelism = 2

    def __init__(self) -> None:
        self.shuffled = Counter[str]()

    def broadcast(self, value: Any) -> Any:
        return SimpleNamespace(value=value)

    def parallelize(self, items: list[Any], count: int) -> "Rdd":
        return Rdd(self, count, lambda part: items[part * len(items) // count : (part + 1) * len(items) // count])

    def runJob(self, rdd: "Rdd", work: Callable[[Any], Iterable[Any]], parts: Iterable[int]) -> list[Any]:
        return [item for part in parts for item in work(rdd.compute(part))]


class Rdd:
    def __init__(self, context: Context, count: int, compute: Callable[[int], Iterable[Any]]) -> None:
        self.context, self.count, self.compute = context, count, compute

    def mapPartitionsWithIndex(self, work: Callable[[int, Any], Iterable[Any]]) -> "Rdd":
        return Rdd(self.context, self.count, lambda part: work(part, self.compute(part)))

    def mapPartitions(self, work: Callable[[Any], Iterable[Any]]) -> "Rdd":
        return self.mapPartitionsWithIndex(lambda part, items: work(items))

    def map(self, work: Callable[[Any], Any]) -> "Rdd":
        return self.mapPartitions(lambda items: map(work, items))

    def flatMap(self, work: Callable[[Any], Iterable[Any]]) -> "Rdd":
        return self.mapPartitions(lambda items: (made for item in items for made in work(item)))

    def values(self) -> "Rdd":
        return self.map(lambda pair: pair[1])

    def collect(self) -> list[Any]:
        return self.context.runJob(self, iter, range(self.count))


def _deliver(packets: Rdd, n_tasks: int) -> Rdd:
    @cache
    def written() -> list[list[bytes]]:
        blocks: list[list[bytes]] = [[] for _ in range(n_tasks)]
        for task, block in packets.map(lambda sent: (sent[0], pickle.dumps(sent[1], 5))).collect():
            blocks[task].append(block)
            packets.context.shuffled.update(packets=1, bytes=len(block))
        return blocks

    return Rdd(packets.context, n_tasks, lambda task: map(pickle.loads, written()[task]))


def _gather(rdd: Rdd, total_bytes: float) -> Iterator[Any]:
    return iter(rdd.collect())


@contextmanager
def without_jvm() -> Iterator[Any]:
    with (
        mock.patch.object(exchange, "_deliver", _deliver),
        mock.patch.object(rows, "gather", _gather),
        mock.patch.object(search, "gather", _gather),
        mock.patch.object(pipeline, "gather", _gather),
        mock.patch.object(coarsening, "gather", _gather),
    ):
        yield Context()
