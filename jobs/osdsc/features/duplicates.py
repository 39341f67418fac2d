"""Equal rows become one weighted node: they would otherwise fill each other's neighbour lists."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import Matrix
from osdsc.runtime.grouping import take
from osdsc.runtime.kernels import IntRows, Longs, OutInts, OutLongs, helper, kernel
from osdsc.runtime.threads import each, in_blocks

_SHARES = 8


class Distinct(NamedTuple):
    """Row r equals row `firsts[inverse[r]]`, which stands for `counts` rows."""

    firsts: NDArray[np.int32]
    inverse: NDArray[np.int32]
    counts: NDArray[np.float64]


def collapse(points: Matrix) -> Distinct:
    return _collapse_dense(points) if isinstance(points, np.ndarray) else _collapse_sparse(points)


def _collapse_sparse(points: Matrix) -> Distinct:
    """Equal rows are told by a 64-bit hash of their entries."""
    from osdsc.features.sparse import row_hashes

    _, firsts, inverse, counts = np.unique(row_hashes(points), True, True, True)
    return Distinct(firsts.astype(np.int32), inverse.astype(np.int32), counts.astype(np.float64))


def _collapse_dense(points: np.ndarray) -> Distinct:
    """Of float32 or rounded rows."""
    (n, dims), points = points.shape, points.view(np.int32)
    multipliers = np.random.default_rng(0).integers(2**63, size=(dims,)) | 1
    hashes = np.empty(n, np.int64)
    in_blocks(lambda start, stop: _hash_rows(points[start:stop], multipliers, hashes[start:stop]), n, 2**15)
    rows = np.arange(n, dtype=np.int32)
    equals, shares = rows.copy(), _SHARES if n > 2**17 else 1
    each(lambda share: _find_equals(points, hashes, share, shares, equals), range(shares))
    is_first = equals == rows
    if is_first.all():
        return Distinct(rows, rows, np.ones(n))
    inverse = take(np.cumsum(is_first, dtype=np.int32) - 1, equals)
    return Distinct(rows[is_first], inverse, np.bincount(inverse).astype(np.float64))


@helper
def _bits(word: int) -> int:
    """Those of -0 count as 0. No rounded row has them."""
    return 0 if word == -(2**31) else word


@kernel
def _hash_rows(points: IntRows, multipliers: Longs, hashes: OutLongs) -> None:
    for row in range(len(points)):
        total = 0
        for column in range(points.shape[1]):
            total += _bits(points[row, column]) * multipliers[column]
        hashes[row] = (total ^ total >> 32) * 0x2545F4914F6CDD1D >> 24


@kernel
def _find_equals(points: IntRows, hashes: Longs, share: int, shares: int, equals: OutInts) -> None:
    """Point each row of one share of the hashes at the first row that equals it."""
    rows, count, size = np.empty(len(hashes) + 1, np.int32), 0, 2
    for row in range(len(hashes)):
        rows[count] = row
        count += hashes[row] & (shares - 1) == share
    while size < 3 * count:
        size *= 2
    table = np.zeros(size, np.int32)  # Row numbers plus one.
    for row in rows[:count]:
        slot = hashes[row] // _SHARES & (size - 1)
        while table[slot]:
            other, column = table[slot] - 1, 0
            if hashes[other] == hashes[row]:
                while column < points.shape[1] and _bits(points[row, column]) == _bits(points[other, column]):
                    column += 1
                if column == points.shape[1]:
                    equals[row] = other
                    break
            slot = (slot + 1) & (size - 1)
        else:
            table[slot] = row + 1
