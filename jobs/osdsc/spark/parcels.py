"""What a task does at either end of a shuffle, so that its cost follows the bytes and not senders x addresses.

A task serves a run of addresses. Records for many of them travel in one array, which is cut only between tasks. The
receiver sorts them out on its local disk, and so holds one address's share at a time.
"""

import math
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime.grouping import group_by
from osdsc.spark.sizing import TASKS_PER_CORE

DRIVER = -1
BUFFER_BYTES = 2**26

Addressed = tuple[Any, Any]
"""An address and any message; or an array of addresses and records, a named tuple of numpy or Arrow arrays."""


class Packet(NamedTuple):
    """On its way to one task. `places` count from that task's first address, and stamps sort in the senders' order.

    A message is pickled once, and stays so until its address is served.
    """

    stamp: int
    places: Any
    content: Any


def task_count(n_addresses: int, cores: int) -> int:
    """Enough to keep the cores busy, and so few that pairs of tasks, which Spark pays for, do not outgrow the data."""
    return min(n_addresses, max(TASKS_PER_CORE * cores, math.isqrt(n_addresses)))


def task_starts(n_addresses: int, n_tasks: int) -> NDArray[np.int64]:
    """Task t serves addresses `starts[t]` to `starts[t + 1]`. The last has the driver's alone."""
    return np.append(np.arange(n_tasks + 1) * n_addresses // n_tasks, n_addresses + 1)


def pack(starts: NDArray[np.int64], sender: int, sent: Iterable[Addressed]) -> Iterator[tuple[int, Packet]]:
    """One task's messages as packets, each with the task that it goes to."""
    stamps, widths = count(sender << 32), np.diff(starts)
    tasks, narrow = np.arange(len(widths), dtype=np.int32).repeat(widths), np.min_scalar_type(widths.max())
    for addresses, content in _batched(sent):
        if isinstance(addresses, np.ndarray):
            for task, some in _shares(tasks[addresses]):
                places = (addresses[some] - starts[task]).astype(narrow)
                yield task, Packet(next(stamps), places, _rows(content, some))
        else:
            task = int(tasks[addresses])
            yield (
                task,
                Packet(
                    next(stamps),
                    int(addresses % len(tasks) - starts[task]),
                    pickle.dumps(content, pickle.HIGHEST_PROTOCOL),
                ),
            )


def unpack(n_addresses: int, packets: Iterable[Packet]) -> Iterator[list[Any]]:
    """The messages for each of a task's addresses, in their senders' order, and then its records, joined by type."""
    folders = os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")
    with tempfile.SpooledTemporaryFile(BUFFER_BYTES, dir=folders[os.getpid() % len(folders)]) as spool:
        offsets: list[list[int]] = [[] for _ in range(n_addresses)]
        for place, stamped in _by_place(packets):
            offsets[place].append(spool.tell())
            pickle.dump(stamped, spool, pickle.HIGHEST_PROTOCOL)

        def load(offset: int) -> Any:
            spool.seek(offset)
            return pickle.load(spool)

        for own in offsets:
            yield _in_order(map(load, own))


def serve(
    step: Callable[[int, list[Any]], Iterable[Any]], starts: NDArray[np.int64], task: int, packets: Iterable[Packet]
) -> Iterator[Any]:
    """Call `step` for each of a task's addresses. Even the driver's packets are read, or Spark discards the worker."""
    for address, messages in enumerate(unpack(starts[task + 1] - starts[task], packets), int(starts[task])):
        if address < starts[-2]:
            yield from step(address, messages)
        messages.clear()


def of_type(kind: type, messages: list[Any]) -> list[Any]:
    return [message for message in messages if isinstance(message, kind)]


def _batched(sent: Iterable[Addressed]) -> Iterator[Addressed]:
    """The same, with records of one type joined until they fill the buffer."""
    waiting: dict[type, list[Addressed]] = defaultdict(list)
    n_bytes = 0
    for addresses, content in sent:
        if not isinstance(addresses, np.ndarray):
            yield addresses, content
        elif len(addresses):
            waiting[type(content)].append((addresses, content))
            n_bytes += addresses.nbytes + sum(column.nbytes for column in content)
            if n_bytes >= BUFFER_BYTES:
                yield from _emptied(waiting)
                n_bytes = 0
    yield from _emptied(waiting)


def _emptied(waiting: dict[type, list[Addressed]]) -> Iterator[Addressed]:
    while waiting:
        yield _joined(waiting.popitem()[1])


def _joined(parts: list[Addressed]) -> Addressed:
    if len(parts) == 1:
        return parts[0]
    keys, records = zip(*parts, strict=True)
    return np.concatenate(keys), records[0]._make(map(_concatenate, zip(*records, strict=True)))


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import pyarrow as pa

    return pa.concat_arrays(parts)


def _rows(records: Any, some: np.ndarray) -> Any:
    return records._make([each.take(some, 0) if isinstance(each, np.ndarray) else each.take(some) for each in records])


def _shares(keys: NDArray[np.int32]) -> Iterator[tuple[int, NDArray[np.int32]]]:
    """Each key that occurs, and its ascending places."""
    order, starts = group_by(keys, int(keys.max()) + 1)
    for key in np.flatnonzero(np.diff(starts)).tolist():
        yield key, order[starts[key] : starts[key + 1]]


def _by_place(packets: Iterable[Packet]) -> Iterator[tuple[int, Addressed]]:
    """Each place's messages and records, with their stamps."""

    def keyed(packet: Packet) -> Addressed:
        stamp, places, content = packet
        if isinstance(places, np.ndarray):
            return np.column_stack([np.full(len(places), stamp), places]), content
        return (stamp, places), content

    for keys, content in _batched(map(keyed, packets)):
        if isinstance(keys, np.ndarray):
            for place, some in _shares(keys[:, 1].astype(np.int32)):
                yield place, (keys[some, 0], _rows(content, some))
        else:
            yield keys[1], (keys[0], content)


def _in_order(stamped: Iterable[Addressed]) -> list[Any]:
    messages, waiting = list[Addressed](), defaultdict[type, list[Addressed]](list)
    for stamps, content in stamped:
        (waiting[type(content)] if isinstance(stamps, np.ndarray) else messages).append((stamps, content))
    records = [
        content if (stamps[:-1] <= stamps[1:]).all() else _rows(content, np.argsort(stamps, kind="stable"))
        for stamps, content in _emptied(waiting)
    ]
    return [pickle.loads(message) for _, message in sorted(messages, key=itemgetter(0))] + records
