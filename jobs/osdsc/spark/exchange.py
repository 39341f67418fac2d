"""The two ways that arrays move: between tasks as packed messages, and to the driver in bounded batches."""

from __future__ import annotations

import gc
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from osdsc.errors import InputError, OsdscError
from osdsc.spark.parcels import Addressed, Packet, pack, serve, task_count, task_starts, unpack

if TYPE_CHECKING:
    from pyspark import RDD

Item = TypeVar("Item")


class Shuffle:
    """One shuffle of messages and records, to numbered addresses or to the DRIVER.

    An address keeps state by sending it to itself. Nothing is cached, so Spark can rebuild whatever a lost worker held.
    """

    def __init__(self, sent: RDD[Addressed], n_addresses: int, n_tasks: int | None = None) -> None:
        self.n_addresses = n_addresses
        self.n_tasks = n_tasks or task_count(n_addresses, sent.context.defaultParallelism)
        self._starts = task_starts(n_addresses, self.n_tasks)
        packets = sent.mapPartitions(_in_task).mapPartitionsWithIndex(partial(pack, self._starts))
        self._packets = _deliver(packets, self.n_tasks + 1)

    def map(self, step: Callable[[int, list[Any]], Iterable[Item]]) -> RDD[Item]:
        """Call `step(address, messages)` for each address. The results keep the order of the addresses."""
        return self._packets.mapPartitionsWithIndex(partial(serve, step, self._starts))

    def scan(self, work: Callable[[Any], Iterable[Item]]) -> RDD[Item]:
        """Call `work` on the records in any order, which is far cheaper than sorting them out."""
        return self._packets.flatMap(lambda packet: work(packet.content))

    def then(self, step: Callable[[int, list[Any]], Iterable[Addressed]]) -> Shuffle:
        return Shuffle(self.map(step), self.n_addresses)

    def collect(self) -> list[Any]:
        """Run everything up to this shuffle, as one job, and return the driver's messages."""
        return self._packets.context.runJob(self._packets, lambda packets: next(unpack(1, packets)), [self.n_tasks])


def _in_task(items: Iterable[Item]) -> Iterable[Item]:
    _spare_the_libraries()
    return items


@cache
def _spare_the_libraries() -> None:
    """A worker collects its garbage after every task. Going through all of numba takes longer than a small task."""
    gc.freeze()


def _deliver(packets: Any, n_tasks: int) -> RDD[Packet]:
    """The JVM's half of `partitionBy`. Its Python half would hold back a thousand packets, however large."""
    from pyspark import RDD
    from pyspark.serializers import CPickleSerializer, pack_long

    context, serializer = packets.context, CPickleSerializer()
    framed = packets.flatMap(lambda sent: (pack_long(sent[0]), serializer.dumps(sent[1])))
    framed._bypass_serializer = True
    pairs = context._jvm.PairwiseRDD(framed._jrdd.rdd()).asJavaPairRDD()
    delivered = pairs.partitionBy(context._jvm.PythonPartitioner(n_tasks, 0))
    return RDD(context._jvm.PythonRDD.valueOfPair(delivered), context, serializer)


class Keep(ExitStack):
    """Call it to keep an RDD on the workers' disks until the block ends."""

    def __call__(self, rdd: RDD[Item]) -> RDD[Item]:
        from py4j.protocol import Py4JError
        from pyspark import StorageLevel

        def forget() -> None:
            with suppress(Py4JError):  # If the JVM has died, the error that says why must come through.
                rdd.unpersist()

        self.callback(forget)
        return rdd.persist(StorageLevel.DISK_ONLY)


def gather(rdd: RDD[Item], total_bytes: float) -> Iterator[Item]:
    """Stream an RDD to the driver in order, in as few jobs as the JVM's heap and Spark's result limit allow."""
    context: Any = rdd.context
    heap = context._jvm.Runtime.getRuntime().maxMemory()
    limit = context._jsc.sc().conf().getSizeAsBytes("spark.driver.maxResultSize", "1g") or heap
    count = rdd.getNumPartitions()
    batch = math.ceil(count / math.ceil((total_bytes + 1) / min(heap / 4, limit / 2)))
    for start in range(0, count, batch):
        items = context.runJob(rdd, _in_task, range(start, min(start + batch, count)))[::-1]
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
