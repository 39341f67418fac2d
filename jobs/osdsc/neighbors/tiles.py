"""The distance kernels. Points lie in tiles of sixteen, transposed, so that one vector holds a line of a tile.

A narrow tile holds coordinates. A wide one holds a byte for each, counted from the middle of its cell, so offsets cost
no precision. Bytes only screen: a point is passed over if it is too far even after allowing for how far rounding moved
it and the query. The rest are measured from their floats, so a query's distance to a point is the same to the bit in
any cell, thread or Spark task. Ties go to the lower position.
"""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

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
# A coded row is these four numbers, and then its bytes, four to a word.
_LENGTH, _STEP, _ERROR, _BIAS, _CODES = range(5)
_ZERO = 64  # The byte of a member's zero: CPUs multiply unsigned bytes by signed ones, and overflow on 8 bits of both.


def is_wide(dims: int) -> bool:
    return dims > LANES


def tile_lines(dims: int) -> int:
    return _CODES + -(-dims // 4) if is_wide(dims) else 1 + dims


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


@kernel
def scan_narrow(
    starts: Longs, tiles: FloatRows, tile_starts: Longs,
    queries: FloatRows, own: Ints, visitors: Ints, visitor_starts: Longs, best: OutLongRows, k: int,
) -> None:  # fmt: skip
    scores = np.empty(4 * _STRIDE + LANES, np.float32)
    for cell in range(len(tile_starts) - 1):
        last = visitor_starts[cell + 1] - 1
        for tile in range(tile_starts[cell], tile_starts[cell + 1], _RUN):
            first_position = starts[cell] + (tile - tile_starts[cell]) * LANES
            count = min(starts[cell + 1] - first_position, _STRIDE)
            for visit in range(visitor_starts[cell], last + 1, 4):
                b, c, d = visitors[min(visit + 1, last)], visitors[min(visit + 2, last)], visitors[min(visit + 3, last)]
                stop = min(tile + _RUN, tile_starts[cell + 1])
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
                            _insert(best, query, scores[np.uint64(start + place)], first_position + place, own)
                        limit = min(limit, _limit(best, query, k))


@helper
def _difference(rows: FloatRows, row: int, others: FloatRows, other: int, dim: int) -> np.ndarray:
    dims = rows.shape[1]
    return simd.subtract(simd.load(rows, row * dims + dim), simd.load(others, other * dims + dim))


@helper
def _last_difference(rows: FloatRows, row: int, others: FloatRows, other: int) -> np.ndarray:
    """The last sixteen dimensions, with zeros for those that whole vectors have covered."""
    dims = rows.shape[1]
    return simd.last_lanes(_difference(rows, row, others, other, dims - LANES), dims % LANES)


@helper
def _distance(rows: FloatRows, row: int, others: FloatRows, other: int) -> np.float32:
    part = _last_difference(rows, row, others, other)
    squares = simd.multiply(part, part)
    for chunk in range(rows.shape[1] // LANES):
        part = _difference(rows, row, others, other, chunk * LANES)
        squares = simd.add_product(squares, part, part)
    return simd.total(squares)


@helper
def _fetch(rows: FloatRows, row: int) -> None:
    for line in range(rows.shape[1] // LANES + 1):
        simd.prefetch(rows, row * rows.shape[1] + line * LANES)


@helper
def _encode(rows: FloatRows, row: int, middles: FloatRows, cell: int, top: int, coded: OutFloats, start: int) -> None:
    """Round a row's offset from the middle to whole steps, at most `top`. The error is how far that moves it."""
    dims = rows.shape[1]
    tail = _last_difference(rows, row, middles, cell)
    extent = simd.larger_magnitude(tail, simd.splat(1e-15))  # Any less, and a step's square would underflow.
    for chunk in range(dims // LANES):
        extent = simd.larger_magnitude(_difference(rows, row, middles, cell, chunk * LANES), extent)
    step = simd.largest(extent) / np.float32(min(top, 2**31 // (127 * dims)))
    scale, first = simd.splat(np.float32(1) / step), 4 * (start + _CODES)
    sums = squares = errors = simd.zeros()
    for chunk in range(-1, dims // LANES):  # The tail goes first, so that its zeros are overwritten.
        dim = dims - LANES if chunk < 0 else chunk * LANES
        steps = simd.multiply(tail if chunk < 0 else _difference(rows, row, middles, cell, dim), scale)
        codes = simd.store_bytes(coded, first + dim, steps)
        sums, squares = simd.subtract(sums, codes), simd.add_product(squares, codes, codes)
        errors = simd.add_squared_difference(errors, codes, steps)
    # The last terms allow for float32's own rounding.
    length = simd.total(squares) * step * step
    coded[start + _LENGTH] = length * np.float32(1 - 2e-6 - 4e-9 * dims)
    coded[start + _ERROR] = step * np.sqrt(simd.total(errors)) + np.float32(1e-5) * np.sqrt(length)
    coded[start + _STEP] = step
    coded[start + _BIAS] = np.int32(_ZERO * np.int32(simd.total(sums))).view(np.float32)


@kernel
def pack_wide(
    points: FloatRows, middles: FloatRows, order: Ints, starts: Longs, tile_starts: Longs,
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
            _encode(points, order[min(position, end)], middles, cell, _ZERO - 1, coded, 0)
            coded[_STEP] *= -2
            if position > end:
                coded[_LENGTH] = np.inf
            for line in range(len(words)):
                word = words[line] if line < _CODES else (words[line] ^ 0x40404040) & 0x7F7F7F7F  # Adds _ZERO to each.
                tiles[tile, np.uint64(line * LANES + lane)] = word


@helper
def _store_scores(
    tiles: FloatRows, tile: int, coded: OutFloats, query: int, products: np.ndarray, scores: OutFloats, place: int
) -> None:
    base = tile * tiles.shape[1]
    steps = simd.multiply(simd.load(tiles, base + _STEP * LANES), simd.broadcast(coded, query + _STEP))
    lengths = simd.add_product(
        simd.load(tiles, base + _LENGTH * LANES), simd.splat(1), simd.broadcast(coded, query + _LENGTH)
    )
    simd.store(scores, place, simd.add_product(lengths, steps, simd.from_integers(products)))


@helper
def _score_wide(tiles: FloatRows, first: int, last: int, coded: OutFloats, scores: OutFloats) -> None:
    """The squared distances from four coded queries to a run of tiles, as both were rounded."""
    lines = tiles.shape[1] // LANES
    a, b, c, d = 0, lines, 2 * lines, 3 * lines
    for tile in range(first, last, 1 + simd.has_wide_registers()):
        twin = min(tile + 1, last - 1)  # Without wide registers its sums are never stored, so never computed.
        to_a = twin_a = simd.broadcast(coded, a + _BIAS)
        to_b = twin_b = simd.broadcast(coded, b + _BIAS)
        to_c = twin_c = simd.broadcast(coded, c + _BIAS)
        to_d = twin_d = simd.broadcast(coded, d + _BIAS)
        for line in range(_CODES, lines):
            members, twins = (
                simd.load(tiles, (tile * lines + line) * LANES),
                simd.load(tiles, (twin * lines + line) * LANES),
            )
            word = simd.broadcast(coded, a + line)
            to_a, twin_a = simd.add_byte_products(to_a, members, word), simd.add_byte_products(twin_a, twins, word)
            word = simd.broadcast(coded, b + line)
            to_b, twin_b = simd.add_byte_products(to_b, members, word), simd.add_byte_products(twin_b, twins, word)
            word = simd.broadcast(coded, c + line)
            to_c, twin_c = simd.add_byte_products(to_c, members, word), simd.add_byte_products(twin_c, twins, word)
            word = simd.broadcast(coded, d + line)
            to_d, twin_d = simd.add_byte_products(to_d, members, word), simd.add_byte_products(twin_d, twins, word)
        place = (tile - first) * LANES
        _store_scores(tiles, tile, coded, a, to_a, scores, place)
        _store_scores(tiles, tile, coded, b, to_b, scores, place + _STRIDE)
        _store_scores(tiles, tile, coded, c, to_c, scores, place + 2 * _STRIDE)
        _store_scores(tiles, tile, coded, d, to_d, scores, place + 3 * _STRIDE)
        if simd.has_wide_registers():
            place = (twin - first) * LANES
            _store_scores(tiles, twin, coded, a, twin_a, scores, place)
            _store_scores(tiles, twin, coded, b, twin_b, scores, place + _STRIDE)
            _store_scores(tiles, twin, coded, c, twin_c, scores, place + 2 * _STRIDE)
            _store_scores(tiles, twin, coded, d, twin_d, scores, place + 3 * _STRIDE)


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
                simd.store(errors, (some - tile) * LANES, simd.load(tiles, (some * lines + _ERROR) * LANES))
            for visit in range(visitor_starts[cell], last + 1, 4):
                turns = min(4, last + 1 - visit)
                for turn in range(turns):
                    _encode(queries, visitors[visit + turn], middles, cell, 127, coded, turn * lines)
                    coming = visitors[min(visit + turns + turn, len(visitors) - 1)]
                    _fetch(queries, coming)
                    simd.prefetch(best, coming * best.shape[1] + k - 1)
                _score_wide(tiles, tile, stop, coded, scores)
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
                        reach = np.sqrt(limit) + coded[turn * lines + _ERROR]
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
