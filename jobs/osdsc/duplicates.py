"""Equal rows become one weighted node: they would otherwise fill each other's neighbour lists."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.compiled import FloatRows, Longs, OutInts, OutLongs, kernel
from osdsc.threads import in_blocks


class Distinct(NamedTuple):
    """Row r equals row `firsts[inverse[r]]`, which stands for `counts` rows."""

    firsts: NDArray[np.int32]
    inverse: NDArray[np.int32]
    counts: NDArray[np.float64]


def collapse(points: NDArray[np.float32]) -> Distinct:
    n, dims = points.shape
    multipliers = np.random.default_rng(0).integers(2**63, size=(dims,)) | 1
    hashes = np.empty(n, np.int64)
    in_blocks(lambda start, stop: _hash_rows(points[start:stop], multipliers, hashes[start:stop]), n, 2**15)
    firsts, inverse = np.empty(n, np.int32), np.empty(n, np.int32)
    table = np.full(2 ** (2 * n).bit_length(), -1, np.int32)
    count = _number_distinct(points, hashes, table, firsts, inverse)
    return Distinct(firsts[:count], inverse, np.ones(n) if count == n else np.bincount(inverse).astype(np.float64))


@kernel
def _hash_rows(points: FloatRows, multipliers: Longs, hashes: OutLongs) -> None:
    for row in range(len(points)):
        total = 0
        for column in range(points.shape[1]):
            bits = np.float32(points[row, column] + np.float32(0)).view(np.int32)  # Adding zero turns -0 into 0.
            total += bits * multipliers[column]
        hashes[row] = (total ^ total >> 32) * 0x2545F4914F6CDD1D >> 24


@kernel
def _number_distinct(points: FloatRows, hashes: Longs, table: OutInts, firsts: OutInts, inverse: OutInts) -> int:
    count, mask = 0, len(table) - 1
    for row in range(len(points)):
        slot = hashes[row] & mask
        while table[slot] >= 0:
            other = table[slot]
            if hashes[other] == hashes[row]:
                column = 0
                while column < points.shape[1] and points[row, column] == points[other, column]:
                    column += 1
                if column == points.shape[1]:
                    break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], firsts[count], inverse[row] = row, row, count
            count += 1
        else:
            inverse[row] = inverse[table[slot]]
    return count
