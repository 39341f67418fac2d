"""Wide rows travel as a byte for each value, counted from the centre of their cell, where rounding cannot matter.

That is where it moves a row by far less than the cell's closest sampled rows lie apart. So tight clumps, rows far from
any centre and data of few true dimensions keep their floats.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features.rounding import is_wide
from osdsc.neighbors.scan import PackedCells
from osdsc.runtime.grouping import group_by

_LARGEST_ERROR = 0.03  # Of the distance between the cell's closest sampled rows.
_BLOCK_VALUES = 2**17


class Codebook(NamedTuple):
    centers: NDArray[np.float32]
    tolerances: NDArray[np.float32]  # The squared distance by which rounding may move a row of each cell.

    def encode(
        self, points: NDArray[np.float32], cells: NDArray[np.int32]
    ) -> tuple[NDArray[np.bool_], NDArray[np.float32], NDArray[np.int8]]:
        """Whether each point can do with its code, and the code's step and bytes. Equal points get equal codes."""
        steps, codes = np.zeros(len(points), np.float32), np.zeros(points.shape, np.int8)
        if not self.tolerances.any():
            return np.zeros(len(points), bool), steps, codes
        for block in blocks(*points.shape):
            offsets = points[block] - self.centers[cells[block]]
            steps[block] = np.maximum(np.abs(offsets).max(axis=1), 1e-30) / 127
            codes[block] = np.rint(offsets / steps[block, None])
        # Rounding errors are uniform within a step.
        return points.shape[1] / 12 * steps.astype(np.float64) ** 2 < self.tolerances[cells], steps, codes

    def decode(
        self, cells: NDArray[np.int32], steps: NDArray[np.float32], codes: NDArray[np.int8]
    ) -> NDArray[np.float32]:
        return self.centers[cells] + steps[:, None] * codes


def blocks(n_rows: int, dims: int) -> list[slice]:
    """Runs of rows whose temporaries stay in the cache."""
    size = 1 + _BLOCK_VALUES // dims
    return [slice(start, start + size) for start in range(0, n_rows, size)]


class CellRows(NamedTuple):
    """All the sampled points of a run of cells, and the place in that run of each one's cell."""

    cells: slice
    points: NDArray[np.float32]
    places: NDArray[np.int32]


def fit_codebook(centers: NDArray[np.float32], sample: Iterable[CellRows]) -> Codebook:
    """From distinct sampled points."""
    spacings = np.full(len(centers), np.inf, np.float32)
    for cells, points, places in sample if is_wide(centers.shape[1]) else ():
        packed = PackedCells(points, group_by(places, cells.stop - cells.start))
        found = packed.scan_own(np.arange(len(points), dtype=np.int32), places[:, None], 1)
        np.minimum.at(spacings[cells], places[packed.cells.order], found.squared_distances[:, 0])
    spacings[np.isinf(spacings)] = 0
    # A cell of a few wild rows is no excuse to round a far blob that the sample missed.
    return Codebook(centers, spacings.clip(max=np.quantile(spacings, 0.75)) * np.float32(_LARGEST_ERROR**2))


def fingerprints(points: NDArray[np.float32]) -> NDArray[np.uint32]:
    """To tell apart rows that differ by less than their codes show."""
    multipliers = np.random.default_rng(0).integers(2**32, size=points.shape[1], dtype=np.uint32) | 1
    return np.einsum("ij,j->i", (points + np.float32(0)).view(np.uint32), multipliers)  # Adding 0 turns -0 into 0.
