"""Rows gathered by a small integer key, in linear time."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime.kernels import Doubles, FloatRows, Ints, OutDoubleRows, OutInts, OutLongs, kernel
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks

Element = TypeVar("Element", bound=np.generic)

_BLOCK = 2**17
_BLOCK_VALUES = 2**18


class Groups(NamedTuple):
    """Group g is `order[starts[g] : starts[g + 1]]`, in ascending order."""

    order: NDArray[np.int32]
    starts: NDArray[np.int64]


def group_by(keys: NDArray[np.int32], count: int) -> Groups:
    order, starts = np.empty(len(keys), np.int32), np.zeros(count + 2, np.int64)
    _counting_sort(np.ascontiguousarray(keys), order, starts)
    return Groups(order, starts[:-1])


def group_means(
    points: NDArray[np.float32], keys: NDArray[np.int32], count: int, weights: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """The weighted mean of each group's points (zero if it has none), and its total weight."""
    keys, totals = np.ascontiguousarray(keys), np.bincount(keys, weights, count).astype(np.float64)
    means = np.empty((count, points.shape[1]), np.float32)

    def average(start: int, stop: int) -> None:
        sums = np.zeros((stop - start, points.shape[1]))
        _add_by_key(points, keys, weights, start, sums)
        means[start:stop] = sums / np.where(totals > 0, totals, 1)[start:stop, None]

    # Every part reads all the keys, which only wide rows repay.
    in_blocks(average, count, count // (1 + min(points.shape[1] // LANES, points.size // _BLOCK_VALUES)) + 1)
    return means, totals


def inverse(order: NDArray[np.int32]) -> NDArray[np.int32]:
    """Where each row stands in a permutation."""
    positions = np.empty_like(order)
    in_blocks(lambda start, stop: _place(order[start:stop], start, positions), len(order), _BLOCK)
    return positions


def take(array: NDArray[Element], rows: NDArray[np.integer]) -> NDArray[Element]:
    """`array[rows]` on every thread: among millions of rows, each one fetched is a cache miss. Row -1 is the last."""
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    block = _BLOCK_VALUES // (1 + taken[:1].size) + 1
    in_blocks(lambda start, stop: array.take(rows[start:stop], 0, taken[start:stop], "wrap"), len(rows), block)
    return taken


@kernel
def _place(rows: Ints, start: int, positions: OutInts) -> None:
    for place in range(len(rows)):
        positions[rows[place]] = start + place


@kernel
def _counting_sort(keys: Ints, order: OutInts, starts: OutLongs) -> None:
    # Counts sit two places up, so that filling leaves each group's start in its own place.
    for row in range(len(keys)):
        starts[keys[row] + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for row in range(len(keys)):
        order[starts[keys[row] + 1]] = row
        starts[keys[row] + 1] += 1


@kernel
def _add_by_key(points: FloatRows, keys: Ints, weights: Doubles, first: int, sums: OutDoubleRows) -> None:
    for row in range(len(keys)):
        key, weight = keys[row] - first, weights[row]
        if 0 <= key < len(sums):
            for column in range(points.shape[1]):
                sums[key, column] += weight * points[row, column]
