"""Wide rows with a byte for each coordinate: a quarter of the memory, and four times as many to an instruction.

A rounded row is the four float32 numbers named below, and then its bytes, four to a word. An int32 array of them stands
in for float32 points, so rows are sliced and gathered in the same way.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime import simd
from osdsc.runtime.kernels import FloatRows, IntRows, OutFloatRows, OutFloats, helper, kernel
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks

Points = np.ndarray
"""(n, dims) float32, or as many rounded rows."""

LENGTH, STEP, ERROR, BIAS, CODES = range(5)
ZERO = 64  # The byte of a member's zero: CPUs multiply unsigned bytes by signed ones, and overflow on 8 bits of both.
_LONGEST = 181  # In steps. The product of two such rows fits 16 bits.
_SHORT_WORDS = CODES + 64  # Wider rows would lose too much by being held to that length.
_BLOCK_VALUES = 2**17


def is_wide(dims: int) -> bool:
    return dims > LANES


def n_words(dims: int) -> int:
    return CODES + -(-dims // 4)


def is_rounded(points: Points) -> bool:
    return bool(points.dtype == np.int32)


def dimensions(points: Points) -> int:
    return int(4 * (points.shape[1] - CODES) if is_rounded(points) else points.shape[1])


def rounded(read: Callable[[int, int], NDArray[np.float32]], n_rows: int, middle: np.ndarray) -> NDArray[np.int32]:
    """The offsets from `middle` of the rows that `read(start, stop)` gives."""
    words, middles = np.zeros((n_rows, n_words(len(middle))), np.int32), np.array([middle], np.float32)

    def round_block(start: int, stop: int) -> None:
        _round_rows(read(start, stop), middles, words[start:stop].view(np.float32).ravel())

    in_blocks(round_block, n_rows, max(_BLOCK_VALUES // len(middle), 256), "mapping the rows")
    return words


def in_form_of(points: Points, rows: NDArray[np.float32]) -> Points:
    """Rows of the space of `as_floats(points)`, rounded if those are."""
    if not is_rounded(points):
        return rows
    return rounded(lambda start, stop: rows[start:stop], len(rows), np.zeros(rows.shape[1]))


def as_floats(points: Points) -> NDArray[np.float32]:
    if not is_rounded(points):
        return points
    rows = np.empty((len(points), dimensions(points)), np.float32)
    block = _BLOCK_VALUES // points.shape[1] + 1
    in_blocks(lambda start, stop: _restore_rows(points[start:stop], rows[start:stop]), len(rows), block)
    return rows


def errors(words: NDArray[np.int32]) -> NDArray[np.float32]:
    """How far rounding moved each row."""
    return words[:, ERROR].view(np.float32)


@helper
def difference(rows: FloatRows, row: int, others: FloatRows, other: int, dim: int) -> np.ndarray:
    dims = rows.shape[1]
    return simd.subtract(simd.load(rows, row * dims + dim), simd.load(others, other * dims + dim))


@helper
def last_difference(rows: FloatRows, row: int, others: FloatRows, other: int) -> np.ndarray:
    """The last sixteen dimensions, with zeros for those that whole vectors have covered."""
    dims = rows.shape[1]
    return simd.last_lanes(difference(rows, row, others, other, dims - LANES), dims % LANES)


@helper
def sums_in_shorts(words: int) -> bool:
    return simd.gains_by_shorts() and words <= _SHORT_WORDS


@helper
def _length_in_steps(rows: FloatRows, row: int, middles: FloatRows, cell: int, step: np.float32) -> np.float32:
    scale = simd.splat(np.float32(1) / step)
    steps = simd.multiply(last_difference(rows, row, middles, cell), scale)
    squares = simd.multiply(steps, steps)
    for chunk in range(rows.shape[1] // LANES):
        steps = simd.multiply(difference(rows, row, middles, cell, chunk * LANES), scale)
        squares = simd.add_product(squares, steps, steps)
    return np.sqrt(simd.total(squares))


@helper
def encode(rows: FloatRows, row: int, middles: FloatRows, cell: int, top: int, coded: OutFloats, start: int) -> None:
    """Round a row's offset from the middle to whole steps, at most `top`. The error is how far that moves it."""
    dims = rows.shape[1]
    tail = last_difference(rows, row, middles, cell)
    extent = simd.larger_magnitude(tail, simd.splat(1e-15))  # Any less, and a step's square would underflow.
    for chunk in range(dims // LANES):
        extent = simd.larger_magnitude(difference(rows, row, middles, cell, chunk * LANES), extent)
    step = simd.largest(extent) / np.float32(min(top, 2**31 // (127 * dims)))
    if sums_in_shorts(CODES + (dims + 3) // 4):  # Rounding may lengthen a row by half a step in each dimension.
        step *= max(
            _length_in_steps(rows, row, middles, cell, step) / np.float32(_LONGEST - dims**0.5 / 2), np.float32(1)
        )
    scale, first = simd.splat(np.float32(1) / step), 4 * (start + CODES)
    sums = squares = errors = simd.zeros()
    for chunk in range(-1, dims // LANES):  # The tail goes first, so that its zeros are overwritten.
        dim = dims - LANES if chunk < 0 else chunk * LANES
        steps = simd.multiply(tail if chunk < 0 else difference(rows, row, middles, cell, dim), scale)
        codes = simd.store_bytes(coded, first + dim, steps)
        sums, squares = simd.subtract(sums, codes), simd.add_product(squares, codes, codes)
        errors = simd.add_squared_difference(errors, codes, steps)
    # The last terms allow for float32's own rounding.
    length = simd.total(squares) * step * step
    coded[start + LENGTH] = length * np.float32(1 - 2e-6 - 4e-9 * dims)
    coded[start + ERROR] = step * np.sqrt(simd.total(errors)) + np.float32(1e-5) * np.sqrt(length)
    coded[start + STEP] = step
    coded[start + BIAS] = np.int32(ZERO * np.int32(simd.total(sums))).view(np.float32)


@kernel
def _round_rows(rows: FloatRows, middle: FloatRows, words: OutFloats) -> None:
    for row in range(len(rows)):
        encode(rows, row, middle, 0, ZERO - 1, words, row * (len(words) // len(rows)))


@kernel
def _restore_rows(words: IntRows, rows: OutFloatRows) -> None:
    codes = words.view(np.int8)
    for row in range(len(rows)):
        step = np.int32(words[row, STEP]).view(np.float32)
        for dim in range(rows.shape[1]):
            rows[row, dim] = step * np.float32(codes[row, np.uint64(4 * CODES + dim)])
