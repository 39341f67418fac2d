"""The one distance kernel: each query's nearest points within the cells that it probes.

Wide points are screened by dot products, at the speed of a GEMM, with a margin for rounding. A distance that is small
beside the points' lengths is then summed again from differences, so offsets cost no precision. A query's distance to a
point is the same to the bit in any cell, thread or Spark task, and ties go to the lower position.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.neighbors import Neighbors
from osdsc.runtime import simd
from osdsc.runtime.grouping import Groups, group_by, take
from osdsc.runtime.kernels import (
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
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks

_NARROW = 8  # Up to this many dimensions, differences cost no more than screening would.
_TRUSTED = 32  # A dot product keeps five digits of a distance that is at least a squared length over this.
_RUN = 48  # Tiles scored before the scores are looked at.
_STRIDE = _RUN * LANES
# A candidate is one int64, its distance's bits above its position, which sorts as the pair does. This is (inf, -1).
_EMPTY = 0x7F800000_FFFFFFFF
_BLOCK_WORK = 2**26
_BLOCK_QUERIES = 4096


class PackedCells:
    """Points in cell order, transposed in tiles of sixteen. Results name them by position in `cells.order`."""

    def __init__(self, points: NDArray[np.float32], cells: Groups) -> None:
        self.cells = cells
        self._points = points
        self._tile_starts = np.concatenate([[0], np.cumsum(-(-np.diff(cells.starts) // LANES))])
        self._tiles = _aligned(int(self._tile_starts[-1]) * (points.shape[1] + 1) * LANES)
        in_blocks(
            lambda start, stop: _pack(points, *cells, self._tile_starts, start, stop, self._tiles),
            len(cells.starts) - 1,
            256,
        )

    def scan(
        self, queries: NDArray[np.float32], order: NDArray[np.int32], probes: NDArray[np.int32], k: int
    ) -> Neighbors:
        """Neighbours of each query. Query q searches cells `probes[q]`, the nearest first and -1 for none.

        They are taken in the given `order`, which is quickest when consecutive ones probe the same cells.
        """
        return self._scan(queries, order, probes, k, np.full(len(order), -1, np.int32), order)

    def scan_own(self, positions: NDArray[np.int32], probes: NDArray[np.int32], k: int) -> Neighbors:
        """The nearest others of the packed points at these positions, listed in that order. `probes` goes by row."""
        places = np.arange(len(positions), dtype=np.int32)
        return self._scan(self._points, take(self.cells.order, positions), probes, k, positions, places)

    def _scan(
        self,
        queries: NDArray[np.float32],
        rows: NDArray[np.int32],
        probes: NDArray[np.int32],
        k: int,
        skipped: NDArray[np.int32],
        places: NDArray[np.int32],
    ) -> Neighbors:
        """Query `rows[i]` passes over position `skipped[i]`, and its list goes to `places[i]`."""
        found = Neighbors(np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32))
        n_cells = len(self._tile_starts) - 1
        index = (self._points, *self.cells, self._tiles, self._tile_starts)

        def scan_block(start: int, stop: int) -> None:
            block, wanted = queries.take(rows[start:stop], axis=0), probes.take(rows[start:stop], axis=0)
            own = skipped[start:stop]
            lengths = np.einsum("ij,ij->i", block, block) if block.shape[1] > _NARROW else np.empty(0, np.float32)
            best = np.full(len(block) * k, _EMPTY)
            # Home cells go first: they set limits that most later candidates fail at once.
            for batch in (wanted[:, :1], wanted[:, 1:]):
                if batch.size:
                    visits = group_by(batch.ravel() + 1, n_cells + 1)
                    _scan(*index, block, lengths, own, visits.order // batch.shape[1], visits.starts[1:], best)
            _unpack(best, places[start:stop], *found)

        block_size = np.clip(_BLOCK_WORK * n_cells // (len(self._tiles) * probes.shape[1]), 128, 4 * _BLOCK_QUERIES)
        block_size = block_size if n_cells == 1 else max(block_size, _BLOCK_QUERIES)
        in_blocks(scan_block, len(rows), int(block_size))
        return found


def _aligned(size: int) -> NDArray[np.float32]:
    """An array that starts on a cache line, so that no load of a tile straddles two."""
    spare = np.empty(size + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size]


@helper
def _rounding(dims: int) -> np.float32:
    """A bound on the error of a screened distance, as a share of the two squared lengths."""
    return np.float32((dims + 8) * 1.2e-7 * (dims > _NARROW))


@kernel
def _pack(
    points: FloatRows, order: Ints, starts: Longs, tile_starts: Longs, first: int, last: int, tiles: OutFloats
) -> None:
    """A tile is a line of starting scores, infinite for padding, and then a line for each dimension."""
    dims = points.shape[1]
    factor, share = (np.float32(1), 0.0) if dims <= _NARROW else (np.float32(-2), 1.0 - _rounding(dims))
    for cell in range(first, last):
        for place in range((tile_starts[cell + 1] - tile_starts[cell]) * LANES):
            position, length = starts[cell] + place, 0.0
            base = (tile_starts[cell] + place // LANES) * (dims + 1) * LANES + place % LANES
            row = order[min(position, starts[cell + 1] - 1)]
            for dim in range(dims):
                tiles[np.uint64(base + (dim + 1) * LANES)] = factor * points[row, dim]
                length += np.float64(points[row, dim]) ** 2
            tiles[base] = share * length if position < starts[cell + 1] else np.inf


@helper
def _score(
    tiles: Floats, first: int, last: int, queries: FloatRows, lengths: Floats, four: tuple[int, ...], scores: OutFloats
) -> None:
    """Four queries against a run of tiles: squared distances if narrow, and lower bounds on them if wide."""
    dims = queries.shape[1]
    a, b, c, d = four
    for tile in range(first, last):
        base = (tile * (dims + 1) + 1) * LANES
        to_a = to_b = to_c = to_d = simd.load(tiles, base - LANES)
        if dims <= _NARROW:
            for dim in range(dims):
                members = simd.load(tiles, base + dim * LANES)
                to_a = simd.add_squared_difference(to_a, members, simd.broadcast(queries, a * dims + dim))
                to_b = simd.add_squared_difference(to_b, members, simd.broadcast(queries, b * dims + dim))
                to_c = simd.add_squared_difference(to_c, members, simd.broadcast(queries, c * dims + dim))
                to_d = simd.add_squared_difference(to_d, members, simd.broadcast(queries, d * dims + dim))
        else:
            share = simd.splat(1 - _rounding(dims))
            to_a = simd.add_product(to_a, share, simd.broadcast(lengths, a))
            to_b = simd.add_product(to_b, share, simd.broadcast(lengths, b))
            to_c = simd.add_product(to_c, share, simd.broadcast(lengths, c))
            to_d = simd.add_product(to_d, share, simd.broadcast(lengths, d))
            for dim in range(dims):
                members = simd.load(tiles, base + dim * LANES)
                to_a = simd.add_product(to_a, members, simd.broadcast(queries, a * dims + dim))
                to_b = simd.add_product(to_b, members, simd.broadcast(queries, b * dims + dim))
                to_c = simd.add_product(to_c, members, simd.broadcast(queries, c * dims + dim))
                to_d = simd.add_product(to_d, members, simd.broadcast(queries, d * dims + dim))
        place = (tile - first) * LANES
        simd.store(scores, place, to_a)
        simd.store(scores, place + _STRIDE, to_b)
        simd.store(scores, place + 2 * _STRIDE, to_c)
        simd.store(scores, place + 3 * _STRIDE, to_d)


@helper
def _ceiling(scores: OutFloats, start: int, count: int, k: int) -> np.float32:
    """A score that at least k of these do not exceed: the k-th lowest of the sixteen lanes' minima."""
    minima, spare = simd.splat(np.inf), 4 * _STRIDE
    for place in range(start, start + count, LANES):
        minima = simd.lower(simd.load(scores, place), minima)
    simd.store(scores, spare, minima)
    ceiling = 0x7F800000  # Infinity. Integers compare without a branch.
    for lane in range(spare, spare + LANES):
        enough = simd.count_bits(simd.not_above(minima, simd.broadcast(scores, lane))) >= k
        ceiling = min(ceiling, int(np.float32(scores[lane]).view(np.int32)) + (not enough) * 2**32)
    return np.int32(max(ceiling, 0)).view(np.float32)


@helper
def _distance(points: FloatRows, row: int, queries: FloatRows, query: int) -> np.float32:
    total = np.float32(0)
    for dim in range(points.shape[1]):
        total += (points[row, dim] - queries[query, dim]) ** 2
    return total


@helper
def _insert(best: OutLongs, first: int, k: int, key: int) -> None:
    """Insert into a sorted list with no branch on the data, which the CPU would mispredict."""
    for place in range(first, first + k):
        kept = best[np.uint64(place)]
        best[np.uint64(place)] = min(kept, key)
        key = max(kept, key)


@kernel
def _scan(
    points: FloatRows,
    order: Ints,
    starts: Longs,
    tiles: Floats,
    tile_starts: Longs,
    queries: FloatRows,
    lengths: Floats,
    own: Ints,
    visitors: Ints,
    visitor_starts: Longs,
    best: OutLongs,
) -> None:
    dims, k = queries.shape[1], len(best) // len(queries)
    scores, rounding = np.empty(4 * _STRIDE + LANES, np.float32), _rounding(dims)
    for cell in range(len(tile_starts) - 1):
        last = visitor_starts[cell + 1] - 1
        for tile in range(tile_starts[cell], tile_starts[cell + 1], _RUN):
            first_position = starts[cell] + (tile - tile_starts[cell]) * LANES
            count = min(starts[cell + 1] - first_position, _STRIDE)
            for visit in range(visitor_starts[cell], last + 1, 4):
                b, c, d = visitors[min(visit + 1, last)], visitors[min(visit + 2, last)], visitors[min(visit + 3, last)]
                stop = min(tile + _RUN, tile_starts[cell + 1])
                _score(tiles, tile, stop, queries, lengths, (visitors[visit], b, c, d), scores)
                for turn in range(min(4, last + 1 - visit)):
                    query, start = visitors[visit + turn], turn * _STRIDE
                    limit = np.int32(best[query * k + k - 1] >> 32).view(np.float32)
                    if limit == np.inf:
                        limit = _ceiling(scores, start, count, k + (own[query] >= 0))
                        if dims > _NARROW:
                            limit += np.float32(8) * rounding * (limit + lengths[query])
                    for word in range(0, count, 64):
                        near, limits = 0, simd.splat(limit)
                        for shift in range(0, 64, LANES):
                            near |= simd.not_above(simd.load(scores, start + word + shift), limits) << shift
                        near &= -1 if count - word >= 64 else (1 << count - word) - 1
                        while near:
                            place = word + simd.lowest_bit(near)
                            near &= near - 1
                            position, distance = first_position + place, scores[np.uint64(start + place)]
                            if dims > _NARROW and lengths[query] < _TRUSTED * distance < np.inf:
                                member = tiles[(tile + (place >> 4)) * (dims + 1) * LANES + (place & 15)]
                                distance += rounding * (lengths[query] + member)
                            elif dims > _NARROW:
                                distance = _distance(points, order[position], queries, query)
                            key = np.int64(np.float32(distance).view(np.int32)) << 32 | position
                            _insert(best, query * k, k, _EMPTY if position == own[query] else key)
                        limit = min(limit, np.int32(best[query * k + k - 1] >> 32).view(np.float32))


@kernel
def _unpack(best: Longs, rows: Ints, ids: OutIntRows, distances: OutFloatRows) -> None:
    k = ids.shape[1]
    for query in range(len(rows)):
        row = np.uint32(rows[query])
        for place in range(k):
            key = best[np.uint64(query * k + place)]
            ids[row, place], distances[row, place] = np.int32(key), np.int32(key >> 32).view(np.float32)
