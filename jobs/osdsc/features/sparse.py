"""Features of sparse rows, such as text. Nothing is centred, so memory follows the stored values."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from osdsc.features import LARGEST, SAFE_SPREADS, SKETCH_COLUMNS, Matrix
from osdsc.features.dither import scramble
from osdsc.settings import Clustering


def canonical(matrix: sparse.sparray) -> sparse.csr_array:
    """CSR with sorted columns, no repeats and no stored zeros. The caller's matrix is left as it is."""
    matrix = sparse.csr_array(matrix)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def owners(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored value."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def map_rows(
    points: Matrix, cosine: bool, scales: NDArray[np.float64] | None
) -> tuple[NDArray[np.bool_], sparse.csr_array]:
    """Which rows have a place, and those rows in float32."""
    points = canonical(points)
    usable, values = np.ones(points.shape[0], bool), points.data.astype(np.float64)
    if cosine:
        rows, largest = owners(points), np.zeros(len(usable))
        np.maximum.at(largest, rows, np.abs(values))
        values /= largest[rows]  # First, so that no square overflows.
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        usable = largest > 0
    if scales is not None:
        values /= scales[points.indices]
    values = np.clip(values, -LARGEST, LARGEST).astype(np.float32)
    mapped = sparse.csr_array((values, points.indices, points.indptr), points.shape)
    return usable, mapped if usable.all() else mapped[usable]


def column_scales(points: Matrix, settings: Clustering) -> NDArray[np.float64] | None:
    """What to divide each column by, or None to keep the geometry."""
    points = canonical(points)
    if settings.metric == "cosine" or not points.nnz:
        return None
    (n_rows, n_columns), values = points.shape, points.data.astype(np.float64)
    typical = np.median(np.abs(values[:: len(values) // 2**14 + 1]))
    if settings.scale == "standard":
        values /= typical
        means, squares = (np.bincount(points.indices, power, n_columns) / n_rows for power in (values, values**2))
        variances = squares - means**2
        return typical * np.sqrt(np.where(variances > 1e-12 * squares, variances, 1))
    if SAFE_SPREADS[0] < typical < SAFE_SPREADS[1] or settings.sigma or settings.gamma:
        return None
    return np.full(n_columns, typical)


def row_hashes(points: sparse.csr_array) -> NDArray[np.uint64]:
    entries = scramble(scramble(points.indices.astype(np.uint64)) + points.data.view(np.uint32))
    return np.diff(np.r_[np.uint64(0), np.cumsum(entries)][points.indptr])


def sketch(points: sparse.csr_array) -> NDArray[np.float32]:
    """Short dense rows with about the same distances: each column is added, with a random sign, to a random one."""
    hashes = (scramble(points.indices.astype(np.uint64)) >> 32).astype(np.int64)
    entries = (np.where(hashes % 2, points.data, -points.data), hashes // 2 % SKETCH_COLUMNS, points.indptr)
    return sparse.csr_array(entries, (points.shape[0], SKETCH_COLUMNS)).toarray()
