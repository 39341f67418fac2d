"""The distance kernels. Points lie in tiles of sixteen, transposed, so that one vector holds a line of a tile.

A narrow tile holds coordinates. A wide one holds a byte for each, counted from the middle of its cell, so offsets cost
no precision. Bytes only screen: a point is passed over if it is too far even after allowing for how far rounding moved
it and the query. The rest are measured from their floats, so a query's distance to a point is the same to the bit in
any cell, thread or Spark task. Points that come rounded have no floats, so their bytes decide. Ties go to the lower
position.
"""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from osdsc.features.rounding import (
    BIAS,
    CODES,
    ERROR,
    LENGTH,
    STEP,
    ZERO,
    difference,
    encode,
    is_wide,
    last_difference,
    n_words,
    sums_in_shorts,
)
from osdsc.runtime import simd
from osdsc.runtime.kernels import (
    FloatRows,
    Ints,
    Longs,
    OutFloatRows,
    OutFloats,
    OutIntRows,
    OutLongs,
    helper,
    kernel,
)
from osdsc.runtime.simd import KEYS, LANES

OutLongRows = Annotated[NDArray[np.int64], types.int64[:, ::1]]

# A candidate is one int64, its distance's bits above its position, which sorts as the pair does. This is (inf, -1).
EMPTY = 0x7F800000_FFFFFFFF
_RUN = 48  # Tiles scored before the scores are looked at.
_STRIDE = _RUN * LANES


def tile_lines(dims: int) -> int:
    return n_words(dims) if is_wide(dims) else 1 + dims


@helper
def _limit(best: OutLongRows, query: int, k: int) -> np.float32:
    return np.int32(best[np.uint64(query), np.uint64(k - 1)] >> 32).view(np.float32)


@helper
def _insert(best: OutLongRows, query: int, distance: np.float32, position: int, own: Ints) -> None:
    """Insert into a sorted list with no branch on the data, which the CPU would mispredict."""
    key = EMPTY if position == own[query] else np.int64(np.float32(distance).view(np.int32)) << 32 | position
    for part in range(best.shape[1] // KEYS):
        key = simd.insert_sorted(best, query * best.shape[1] + part * KEYS, key)


@helper
def _ceiling(scores: OutFloats, start: int, count: int, k: int, floor: np.float32) -> np.float32:
    """A score that at least k of those above the floor do not exceed: the k-th lowest of the sixteen lanes' minima."""
    minima, spare = simd.splat(np.inf), 4 * _STRIDE
    for place in range(start, start + count, LANES):
        minima = simd.lower(simd.where_above(simd.load(scores, place), simd.splat(floor)), minima)
    simd.store(scores, spare, minima)
    ceiling = 0x7F800000  # Infinity. Integers compare without a branch.
    for lane in range(spare, spare + LANES):
        enough = simd.count_bits(simd.not_above(minima, simd.broadcast(scores, lane))) >= k
        ceiling = min(ceiling, int(np.float32(scores[lane]).view(np.int32)) + (not enough) * 2**32)
    return np.int32(max(ceiling, 0)).view(np.float32)


@helper
def _within(scores: OutFloats, start: int, count: int, limit: np.float32) -> int:
    """A bit for each of the next 64 scores, or of fewer, that is at most the limit."""
    near = 0
    for shift in range(0, 64, LANES):
        near |= simd.not_above(simd.load(scores, start + shift), simd.splat(limit)) << shift
    return near & (-1 if count >= 64 else (1 << count) - 1)


@kernel
def pack_narrow(
    points: FloatRows, order: Ints, starts: Longs, tile_starts: Longs, first: int, last: int, tiles: OutFloatRows
) -> None:
    """A tile is a line of starting scores, infinite for padding, and then a line for each dimension."""
    for cell in range(first, last):
        for place in range((tile_starts[cell + 1] - tile_starts[cell]) * LANES):
            position, tile, lane = starts[cell] + place, tile_starts[cell] + place // LANES, place % LANES
            row = order[min(position, starts[cell + 1] - 1)]
            tiles[tile, lane] = 0 if position < starts[cell + 1] else np.inf
            for dim in range(points.shape[1]):
                tiles[tile, np.uint64((dim + 1) * LANES + lane)] = points[row, dim]


@helper
def _score_narrow(
    tiles: FloatRows, first: int, last: int, queries: FloatRows, four: tuple[int, ...], scores: OutFloats
) -> None:
    """The squared distances from four queries to a run of tiles."""
    dims = queries.shape[1]
    a, b, c, d = four
    for tile in range(first, last):
        base = tile * tiles.shape[1] + LANES
        to_a = to_b = to_c = to_d = simd.load(tiles, base - LANES)
        for dim in range(dims):
            members = simd.load(tiles, base + dim * LANES)
            to_a = simd.add_squared_difference(to_a, members, simd.broadcast(queries, a * dims + dim))
            to_b = simd.add_squared_difference(to_b, members, simd.broadcast(queries, b * dims + dim))
            to_c = simd.add_squared_difference(to_c, members, simd.broadcast(queries, c * dims + dim))
            to_d = simd.add_squared_difference(to_d, members, simd.broadcast(queries, d * dims + dim))
        place = (tile - first) * LANES
        simd.store(scores, place, to_a)
        simd.store(scores, place + _STRIDE, to_b)
        simd.store(scores, place + 2 * _STRIDE, to_c)
        simd.store(scores, place + 3 * _STRIDE, to_d)


@helper
def _distance(rows: FloatRows, row: int, others: FloatRows, other: int) -> np.float32:
    part = last_difference(rows, row, others, other)
    squares = simd.multiply(part, part)
    for chunk in range(rows.shape[1] // LANES):
        part = difference(rows, row, others, other, chunk * LANES)
        squares = simd.add_product(squares, part, part)
    return simd.total(squares)


@helper
def _fetch(rows: FloatRows, row: int) -> None:
    for line in range(rows.shape[1] // LANES + 1):
        simd.prefetch(rows, row * rows.shape[1] + line * LANES)


@kernel
def pack_wide(
    is_rounded: bool, points: FloatRows, middles: FloatRows, order: Ints, starts: Longs, tile_starts: Longs,
    first: int, last: int, tiles: OutIntRows,
) -> None:  # fmt: skip
    """A tile's lines are the words of its coded rows. Padding has an infinite length."""
    coded = np.zeros(tiles.shape[1] // LANES, np.float32)
    words = coded.view(np.int32)
    for cell in range(first, last):
        end = starts[cell + 1] - 1
        for place in range((tile_starts[cell + 1] - tile_starts[cell]) * LANES):
            position, tile, lane = starts[cell] + place, tile_starts[cell] + place // LANES, place % LANES
            _fetch(points, order[min(position + 4, end)])
            if is_rounded:
                for line in range(len(coded)):
                    coded[line] = points[order[min(position, end)], line]
            else:
                encode(points, order[min(position, end)], middles, cell, ZERO - 1, coded, 0)
            coded[STEP] *= -2
            if position > end:
                coded[LENGTH] = np.inf
            for line in range(len(words)):
                word = words[line] if line < CODES else (words[line] ^ 0x40404040) & 0x7F7F7F7F  # Adds ZERO to each.
                tiles[tile, np.uint64(line * LANES + lane)] = word


@helper
def _add(total: np.ndarray, members: np.ndarray, word: np.ndarray, is_short: bool) -> np.ndarray:
    return simd.add_short_products(total, members, word) if is_short else simd.add_byte_products(total, members, word)


@helper
def _store_scores(
    tiles: FloatRows, tile: int, coded: OutFloats, query: int, products: np.ndarray, scores: OutFloats, place: int,
    is_short: bool,
) -> None:  # fmt: skip
    if is_short:
        products = simd.short_total(products, simd.broadcast(coded, query + BIAS))
    base = tile * tiles.shape[1]
    steps = simd.multiply(simd.load(tiles, base + STEP * LANES), simd.broadcast(coded, query + STEP))
    lengths = simd.add_product(
        simd.load(tiles, base + LENGTH * LANES), simd.splat(1), simd.broadcast(coded, query + LENGTH)
    )
    simd.store(scores, place, simd.add_product(lengths, steps, simd.from_integers(products)))


@helper
def _score_tiles(
    tiles: FloatRows, first: int, last: int, coded: OutFloats, four: tuple[int, ...], scores: OutFloats, is_short: bool
) -> None:
    """The squared distances to a run of tiles from the queries that start at `four`, as both were rounded."""
    lines = tiles.shape[1] // LANES
    a, b, c, d = four
    for tile in range(first, last, 1 + simd.has_wide_registers()):
        twin = min(tile + 1, last - 1)  # Without wide registers its sums are never stored, so never computed.
        to_a = twin_a = simd.zeros() if is_short else simd.broadcast(coded, a + BIAS)
        to_b = twin_b = simd.zeros() if is_short else simd.broadcast(coded, b + BIAS)
        to_c = twin_c = simd.zeros() if is_short else simd.broadcast(coded, c + BIAS)
        to_d = twin_d = simd.zeros() if is_short else simd.broadcast(coded, d + BIAS)
        for line in range(CODES, lines):
            members, twins = (
                simd.load(tiles, (tile * lines + line) * LANES),
                simd.load(tiles, (twin * lines + line) * LANES),
            )
            word = simd.broadcast(coded, a + line)
            to_a, twin_a = _add(to_a, members, word, is_short), _add(twin_a, twins, word, is_short)
            word = simd.broadcast(coded, b + line)
            to_b, twin_b = _add(to_b, members, word, is_short), _add(twin_b, twins, word, is_short)
            word = simd.broadcast(coded, c + line)
            to_c, twin_c = _add(to_c, members, word, is_short), _add(twin_c, twins, word, is_short)
            word = simd.broadcast(coded, d + line)
            to_d, twin_d = _add(to_d, members, word, is_short), _add(twin_d, twins, word, is_short)
        place = (tile - first) * LANES
        _store_scores(tiles, tile, coded, a, to_a, scores, place, is_short)
        _store_scores(tiles, tile, coded, b, to_b, scores, place + _STRIDE, is_short)
        _store_scores(tiles, tile, coded, c, to_c, scores, place + 2 * _STRIDE, is_short)
        _store_scores(tiles, tile, coded, d, to_d, scores, place + 3 * _STRIDE, is_short)
        if simd.has_wide_registers():
            place = (twin - first) * LANES
            _store_scores(tiles, twin, coded, a, twin_a, scores, place, is_short)
            _store_scores(tiles, twin, coded, b, twin_b, scores, place + _STRIDE, is_short)
            _store_scores(tiles, twin, coded, c, twin_c, scores, place + 2 * _STRIDE, is_short)
            _store_scores(tiles, twin, coded, d, twin_d, scores, place + 3 * _STRIDE, is_short)


@helper
def _score_wide(
    tiles: FloatRows, first: int, last: int, coded: OutFloats, four: tuple[int, ...], scores: OutFloats
) -> None:
    if sums_in_shorts(tiles.shape[1] // LANES):  # A constant flag leaves no branch in the inner loop.
        _score_tiles(tiles, first, last, coded, four, scores, True)
    else:
        _score_tiles(tiles, first, last, coded, four, scores, False)


@kernel
def scan_direct(
    is_rounded: bool, starts: Longs, tiles: FloatRows, tile_starts: Longs,
    queries: FloatRows, own: Ints, visitors: Ints, visitor_starts: Longs, best: OutLongRows, k: int,
) -> None:  # fmt: skip
    """For narrow or rounded points, whose scores are their distances."""
    scores, coded, lines = np.empty(4 * _STRIDE + LANES, np.float32), queries.ravel(), queries.shape[1]
    for cell in range(len(tile_starts) - 1):
        last = visitor_starts[cell + 1] - 1
        for tile in range(tile_starts[cell], tile_starts[cell + 1], _RUN):
            first_position = starts[cell] + (tile - tile_starts[cell]) * LANES
            count = min(starts[cell + 1] - first_position, _STRIDE)
            for visit in range(visitor_starts[cell], last + 1, 4):
                b, c, d = visitors[min(visit + 1, last)], visitors[min(visit + 2, last)], visitors[min(visit + 3, last)]
                stop = min(tile + _RUN, tile_starts[cell + 1])
                if is_rounded:
                    _score_wide(
                        tiles, tile, stop, coded, (visitors[visit] * lines, b * lines, c * lines, d * lines), scores
                    )
                else:
                    _score_narrow(tiles, tile, stop, queries, (visitors[visit], b, c, d), scores)
                for turn in range(min(4, last + 1 - visit)):
                    query, start = visitors[visit + turn], turn * _STRIDE
                    limit = _limit(best, query, k)
                    if limit == np.inf:
                        limit = _ceiling(scores, start, count, k + (own[query] >= 0), np.float32(-np.inf))
                    for word in range(0, count, 64):
                        near = _within(scores, start + word, count - word, limit)
                        while near:
                            place = word + simd.lowest_bit(near)
                            near &= near - 1
                            score = scores[np.uint64(start + place)]
                            _insert(best, query, score if score > 0 else np.float32(0), first_position + place, own)
                        limit = min(limit, _limit(best, query, k))


@helper
def _within_reach(scores: OutFloats, start: int, count: int, errors: OutFloats, word: int, reach: float) -> int:
    """Like `_within`, for a distance to which each member adds its own error."""
    near = 0
    for shift in range(0, 64, LANES):
        radius = simd.subtract(simd.load(errors, word + shift), simd.splat(-reach))
        near |= simd.not_above(simd.load(scores, start + shift), simd.multiply(radius, radius)) << shift
    return near & (-1 if count >= 64 else (1 << count) - 1)


@helper
def _measure(
    points: FloatRows, order: Ints, queries: FloatRows, own: Ints, pairs: OutLongs, count: int, best: OutLongRows
) -> None:
    for place in range(count):
        query, position = pairs[place] >> 32, pairs[place] & 0xFFFFFFFF
        distance = _distance(points, order[position], queries, query)
        _insert(best, query, distance, position, own)


@kernel
def scan_wide(
    points: FloatRows, middles: FloatRows, order: Ints, starts: Longs, tiles: FloatRows, tile_starts: Longs,
    queries: FloatRows, own: Ints, visitors: Ints, visitor_starts: Longs, best: OutLongRows, k: int,
) -> None:  # fmt: skip
    """Pairs that pass the screen wait while the next four queries are scored, and their rows come from memory."""
    lines = tiles.shape[1] // LANES
    scores, errors = np.empty(4 * _STRIDE + LANES, np.float32), np.empty(_STRIDE, np.float32)
    coded, pairs, waiting = np.zeros(4 * lines, np.float32), np.empty(4 * _STRIDE, np.int64), 0
    for cell in range(len(tile_starts) - 1):
        last = visitor_starts[cell + 1] - 1
        if last < visitor_starts[cell]:
            continue
        for tile in range(tile_starts[cell], tile_starts[cell + 1], _RUN):
            first_position = starts[cell] + (tile - tile_starts[cell]) * LANES
            count, stop = min(starts[cell + 1] - first_position, _STRIDE), min(tile + _RUN, tile_starts[cell + 1])
            for some in range(tile, stop):
                simd.store(errors, (some - tile) * LANES, simd.load(tiles, (some * lines + ERROR) * LANES))
            for visit in range(visitor_starts[cell], last + 1, 4):
                turns = min(4, last + 1 - visit)
                for turn in range(turns):
                    encode(queries, visitors[visit + turn], middles, cell, 127, coded, turn * lines)
                    coming = visitors[min(visit + turns + turn, len(visitors) - 1)]
                    _fetch(queries, coming)
                    simd.prefetch(best, coming * best.shape[1] + k - 1)
                _score_wide(tiles, tile, stop, coded, (0, lines, 2 * lines, 3 * lines), scores)
                _measure(points, order, queries, own, pairs, waiting, best)
                waiting = 0
                for turn in range(turns):
                    query, start, floor = visitors[visit + turn], turn * _STRIDE, np.float32(-np.inf)
                    # Until a list is full nothing can be passed over, so it is filled from the lowest scores up.
                    while floor < np.inf:
                        limit = _limit(best, query, k)
                        is_full, ceiling = limit < np.inf, np.float32(np.inf)
                        if not is_full:
                            ceiling = _ceiling(scores, start, count, min(k, LANES // 2), floor)
                        reach = np.sqrt(limit) + coded[turn * lines + ERROR]
                        for word in range(0, count, 64):
                            if is_full:
                                near = _within_reach(scores, start + word, count - word, errors, word, reach)
                            else:
                                near = _within(scores, start + word, count - word, ceiling)
                            if floor > -np.inf:
                                near &= ~_within(scores, start + word, 64, floor)
                            while near:
                                position = first_position + word + simd.lowest_bit(near)
                                near &= near - 1
                                _fetch(points, order[position])
                                pairs[waiting] = np.int64(query) << 32 | position
                                waiting += 1
                        floor = ceiling
                        if not is_full:
                            _measure(points, order, queries, own, pairs, waiting, best)
                            waiting = 0
    _measure(points, order, queries, own, pairs, waiting, best)


@kernel
def unpack(best: OutLongRows, rows: Ints, ids: OutIntRows, distances: OutFloatRows) -> None:
    k = ids.shape[1]
    for query in range(len(rows)):
        row = np.uint32(rows[query])
        for place in range(k):
            key = best[query, place]
            ids[row, place], distances[row, place] = np.int32(key), np.int32(key >> 32).view(np.float32)
