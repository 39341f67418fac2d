"""The two ways that arrays move: between tasks as packed messages, and to the driver in bounded batches."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

from osdsc.errors import InputError, OsdscError

if TYPE_CHECKING:
    from pyspark import RDD

Item = TypeVar("Item")
Addressed = tuple[int, Any]
DRIVER = -1


class Shuffle:
    """One shuffle of (address, message) pairs, to numbered partitions or to the DRIVER.

    A task keeps state by sending it to itself. Nothing is cached, so Spark can rebuild whatever a lost worker held.
    """

    def __init__(self, sent: RDD[Addressed], n_partitions: int) -> None:
        self.n_partitions = n_partitions
        self._partitions = sent.mapPartitionsWithIndex(_stamp).partitionBy(n_partitions + 1, itemgetter(0))

    def map(self, step: Callable[[int, list[Any]], Iterable[Item]]) -> RDD[Item]:
        """Call `step(partition, messages)` in a task for each partition. Messages come in their senders' order."""
        return self._partitions.mapPartitionsWithIndex(partial(_map_partition, step, self.n_partitions))

    def then(self, step: Callable[[int, list[Any]], Iterable[Addressed]]) -> Shuffle:
        return Shuffle(self.map(step), self.n_partitions)

    def collect(self) -> list[Any]:
        """Run everything up to this shuffle, as one job, and return the driver's messages."""
        return self._partitions.context.runJob(self._partitions, _in_order, [self.n_partitions])


def _stamp(sender: int, sent: Iterable[Addressed]) -> Iterator[tuple[tuple[int, int, int], Any]]:
    for serial, (address, message) in enumerate(sent):
        yield (int(address), sender, serial), message


def _in_order(stamped: Iterable[tuple[Any, Any]]) -> list[Any]:
    return [message for _, message in sorted(stamped, key=itemgetter(0))]


def _map_partition(
    step: Callable[[int, list[Any]], Iterable[Item]], n_partitions: int, partition: int, stamped: Any
) -> Iterable[Item]:
    messages = _in_order(stamped)  # Even when unused: Spark discards a worker that leaves input unread.
    return step(partition, messages) if partition < n_partitions else ()


def gather(rdd: RDD[Item], total_bytes: float) -> Iterator[Item]:
    """Stream an RDD to the driver in order, in as few jobs as the JVM's heap and Spark's result limit allow."""
    context: Any = rdd.context
    heap = context._jvm.Runtime.getRuntime().maxMemory()
    limit = context._jsc.sc().conf().getSizeAsBytes("spark.driver.maxResultSize", "1g") or heap
    count = rdd.getNumPartitions()
    batch = math.ceil(count / math.ceil((total_bytes + 1) / min(heap / 4, limit / 2)))
    for start in range(0, count, batch):
        items = context.runJob(rdd, iter, range(start, min(start + batch, count)))[::-1]
        while items:
            yield items.pop()


@contextmanager
def task_errors() -> Iterator[None]:
    """Raise a task's error as itself, without the page of Java stack trace that Spark wraps it in."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PythonException

    try:
        yield
    except (Py4JJavaError, PythonException) as error:
        text = str(error)
        if own := re.search(r"^ *osdsc\.[\w.]*?(\w+Error): (.*)", text, re.MULTILINE):
            raise (InputError if own[1] == InputError.__name__ else OsdscError)(own[2]) from error
        print(text, file=sys.stderr)
        causes = re.findall(r"^(?:: |Caused by: )?([\w.]+(?:Error|Exception): .*)", text, re.MULTILINE)
        in_python = [cause for cause in causes if not cause.startswith(("org.", "java.", "scala."))]
        places = re.findall(r'File ".*/(osdsc/.+)", line (\d+)', text)
        place = " (in a task, at {}:{})".format(*places[-1]) if in_python and places else ""
        raise OsdscError(f"Spark failed: {[*in_python, *causes, text.strip()][0][:600]}{place}") from error
