"""The one distance kernel: each query's nearest points within the cells that it probes.

Distances are sums of squared differences, not the usual GEMM expansion. Offsets therefore cost no precision, and a
pair's distance is the same to the bit in any cell, thread or Spark task. Ties go to the lower position.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc import simd
from osdsc.compiled import (
    FloatRows,
    Floats,
    Ints,
    Longs,
    OutFloatRows,
    OutFloats,
    OutIntRows,
    OutLongs,
    helper,
    kernel,
)
from osdsc.grouping import Groups, group_by
from osdsc.neighbors import Neighbors
from osdsc.simd import LANES
from osdsc.threads import in_blocks

_QUERIES_AT_ONCE = 4
# A candidate is one int64, its distance's bits above its position, which sorts as the pair does. This is (inf, -1).
_EMPTY = 0x7F800000_FFFFFFFF
_BLOCK_WORK = 2**25
_BLOCK_QUERIES = 4096


class PackedCells:
    """Points in cell order, transposed in tiles of sixteen. Results name them by position in `cells.order`."""

    def __init__(self, points: NDArray[np.float32], cells: Groups) -> None:
        self.cells = cells
        self.dims = points.shape[1]
        self._tile_starts = np.concatenate([[0], np.cumsum(-(-np.diff(cells.starts) // LANES))])
        self._tiles = _aligned(int(self._tile_starts[-1]) * self.dims * LANES)
        in_blocks(
            lambda start, stop: _pack(points, *cells, self._tile_starts, start, stop, self._tiles),
            len(cells.starts) - 1,
            256,
        )

    def scan(
        self,
        queries: NDArray[np.float32],
        rows: NDArray[np.int32],
        probes: NDArray[np.int32],
        k: int,
        skipped: NDArray[np.int32] | None = None,
    ) -> Neighbors:
        """Neighbours of `queries[rows]`; query q searches cells `probes[q]`, the nearest first and -1 for none.

        It is quickest when consecutive rows probe the same cells. `skipped` is a position that each row must not find.
        """
        found = Neighbors(np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32))
        n_cells = len(self._tile_starts) - 1

        def scan_block(start: int, stop: int) -> None:
            block = rows[start:stop]
            own = np.full(len(block), -1, np.int32) if skipped is None else skipped[start:stop]
            best = np.full(len(block) * k, _EMPTY)
            limits = np.full(len(block), np.inf, np.float32)
            wanted = probes.take(block, axis=0)
            # Home cells go first: they set limits that most later candidates fail at once.
            for batch in (wanted[:, :1], wanted[:, 1:]):
                if batch.size:
                    visits = group_by(batch.ravel() + 1, n_cells + 1)
                    visitors, visitor_starts = visits.order // batch.shape[1], visits.starts[1:]
                    _scan(
                        self._tiles, self._tile_starts, self.cells.starts, queries, block, own,
                        visitors, visitor_starts, best, limits,
                    )  # fmt: skip
            _unpack(best, found.ids[start:stop], found.distances[start:stop])

        work_per_query = len(self._tiles) * probes.shape[1] // n_cells + 1
        block_size = _BLOCK_QUERIES if n_cells > 1 else np.clip(_BLOCK_WORK // work_per_query, 64, _BLOCK_QUERIES)
        in_blocks(scan_block, len(rows), int(block_size))
        return found


def _aligned(size: int) -> NDArray[np.float32]:
    """An array that starts on a cache line, so that no load of a tile straddles two."""
    spare = np.empty(size + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size]


@kernel
def _pack(
    points: FloatRows, order: Ints, starts: Longs, tile_starts: Longs, first: int, last: int, tiles: OutFloats
) -> None:
    dims = points.shape[1]
    for cell in range(first, last):
        for place in range((tile_starts[cell + 1] - tile_starts[cell]) * LANES):
            position = starts[cell] + place
            base = (tile_starts[cell] + place // LANES) * dims * LANES + place % LANES
            if position < starts[cell + 1]:
                row = order[position]
                for dim in range(dims):
                    tiles[np.uint64(base + dim * LANES)] = points[row, dim]
            else:
                for dim in range(dims):
                    tiles[np.uint64(base + dim * LANES)] = np.nan


@helper
def _insert(best: OutLongs, first: int, k: int, key: int) -> None:
    """Insert into a sorted list with no branch on the data, which the CPU would mispredict."""
    for place in range(first, first + k):
        held = best[np.uint64(place)]
        best[np.uint64(place)] = min(held, key)
        key = max(held, key)


@kernel
def _scan(
    tiles: Floats,
    tile_starts: Longs,
    starts: Longs,
    queries: FloatRows,
    rows: Ints,
    own: Ints,
    visitors: Ints,
    visitor_starts: Longs,
    best: OutLongs,
    limits: OutFloats,
) -> None:
    dims, k = queries.shape[1], len(best) // len(rows)
    tile_distances = np.empty(_QUERIES_AT_ONCE * LANES, np.float32)
    for cell in range(len(tile_starts) - 1):
        last = visitor_starts[cell + 1] - 1
        for visit in range(visitor_starts[cell], last + 1, _QUERIES_AT_ONCE):
            a, b = visitors[visit], visitors[min(visit + 1, last)]
            c, d = visitors[min(visit + 2, last)], visitors[min(visit + 3, last)]
            real = -1 if last - visit >= 3 else (1 << (last - visit + 1) * LANES) - 1
            at_a, at_b, at_c, at_d = rows[a] * dims, rows[b] * dims, rows[c] * dims, rows[d] * dims
            for tile in range(tile_starts[cell], tile_starts[cell + 1]):
                to_a = to_b = to_c = to_d = simd.zeros()
                for dim in range(dims):
                    members = simd.load(tiles, (tile * dims + dim) * LANES)
                    to_a = simd.add_squared_difference(to_a, members, simd.broadcast(queries, at_a + dim))
                    to_b = simd.add_squared_difference(to_b, members, simd.broadcast(queries, at_b + dim))
                    to_c = simd.add_squared_difference(to_c, members, simd.broadcast(queries, at_c + dim))
                    to_d = simd.add_squared_difference(to_d, members, simd.broadcast(queries, at_d + dim))
                near = real & (
                    simd.at_most(to_a, simd.broadcast(limits, a))
                    | simd.at_most(to_b, simd.broadcast(limits, b)) << LANES
                    | simd.at_most(to_c, simd.broadcast(limits, c)) << 2 * LANES
                    | simd.at_most(to_d, simd.broadcast(limits, d)) << 3 * LANES
                )
                if not near:
                    continue
                simd.store(tile_distances, 0, to_a)
                simd.store(tile_distances, LANES, to_b)
                simd.store(tile_distances, 2 * LANES, to_c)
                simd.store(tile_distances, 3 * LANES, to_d)
                first_position = starts[cell] + (tile - tile_starts[cell]) * LANES
                while near:
                    bit = simd.lowest_bit(near)
                    near &= near - 1
                    query, position = visitors[np.uint64(visit + (bit >> 4))], first_position + (bit & 15)
                    key = np.int64(np.float32(tile_distances[np.uint64(bit)]).view(np.int32)) << 32 | position
                    _insert(best, query * k, k, _EMPTY if position == own[np.uint64(query)] else key)
                    limits[np.uint64(query)] = np.int32(best[np.uint64(query * k + k - 1)] >> 32).view(np.float32)


@kernel
def _unpack(best: Longs, ids: OutIntRows, distances: OutFloatRows) -> None:
    k = ids.shape[1]
    for query in range(len(ids)):
        for place in range(k):
            ids[query, place] = np.int32(best[query * k + place])
            distances[query, place] = np.int32(best[query * k + place] >> 32).view(np.float32)
