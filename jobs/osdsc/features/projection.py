"""Principal components of wide data, cut where the spectrum says that only noise is left."""

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime import simd
from osdsc.runtime.kernels import FloatRows, OutFloatRows, kernel
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks

_MIN_WIDE = 24
_MIN_WIDTH = 63  # With the leftover length, four whole vectors.
_KEPT_VARIANCE = 0.86
_CLIFF = 2.0
_DENSE_DIMS = 320
_SKETCH = 256
_FAR = 3.0


def principal_axes(centered: NDArray[np.float64], width: int | None) -> NDArray[np.float32] | None:
    """(dims, width) orthonormal axes of a centred sample. With no width given: None where projecting gains nothing."""
    n, dims = centered.shape
    if (width is None and (dims < _MIN_WIDE or n < 100)) or (width or 0) >= dims:
        return None
    # Far rows are pulled in, or one wild cell would own the first axis and drown the rest in rounding error.
    lengths = np.sqrt(np.einsum("ij,ij->i", centered, centered))
    reach = _FAR * np.median(lengths) or lengths.max() or 1.0
    sample = centered / np.maximum(lengths, reach)[:, None]
    sample -= sample.mean(axis=0)
    total = float(np.einsum("ij,ij->", sample, sample))
    variances, axes = _spectrum(sample, max(_SKETCH, 2 * (width or 0)))
    if width is None:
        width = _spikes(variances, total, n, dims) or _enough(variances, total, dims)
        if width is None and len(variances) < min(n, dims) and dims > 4 * _SKETCH:
            variances, axes = _spectrum(sample, 3 * _SKETCH)
            width = _enough(variances, total, dims)
    return None if width is None else np.ascontiguousarray(axes[:, :width], np.float32)


def _spectrum(sample: NDArray[np.float64], rank: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sums of squares along the leading axes, largest first; from a randomised sketch when the data is very wide."""
    n, dims = sample.shape
    if dims <= max(_DENSE_DIMS, rank):
        variances, axes = np.linalg.eigh(sample.T @ sample)
        return variances[::-1][:n], axes[:, ::-1][:, :n]
    single = sample.astype(np.float32)

    def times_covariance(basis: NDArray[np.floating]) -> NDArray[np.float64]:
        thin = basis.astype(np.float32)
        parts = in_blocks(lambda start, stop: single[start:stop].T @ (single[start:stop] @ thin), n, 1024)
        return np.sum(parts, axis=0, dtype=np.float64)

    basis = single[:: max(n // rank, 1)][:rank].T
    for _ in range(2):
        basis = np.linalg.qr(times_covariance(basis))[0]
    variances, rotation = np.linalg.eigh(basis.T @ times_covariance(basis))
    return variances[::-1], basis @ rotation[:, ::-1]


def _spikes(variances: NDArray[np.float64], total: float, n: int, dims: int) -> int | None:
    """A width, if a few axes stand above a floor of white noise.

    White noise has a known top eigenvalue (Marchenko and Pastur), so the tail is white once its first is below that.
    """
    ranks = np.arange(min(len(variances), dims // 2))
    tails = total - np.concatenate([[0], np.cumsum(variances)])[ranks]
    edges = tails / (dims - ranks) * (1 + np.sqrt((dims - ranks) / (n - ranks))) ** 2
    white = np.flatnonzero(variances[ranks] <= 1.08 * edges)
    if not len(white) or not white[0] or variances[white[0] - 1] < 1.2 * variances[white[0]]:
        return None
    return int(white[0]) + 4


def _enough(variances: NDArray[np.float64], total: float, dims: int) -> int | None:
    """A width for a spectrum that only decays: most of the variance, and everything above its last cliff."""
    width = max(int(np.searchsorted(np.cumsum(variances), _KEPT_VARIANCE * total)) + 1, _MIN_WIDTH)
    cliffs = np.flatnonzero((variances[:-1] > _CLIFF * variances[1:]) & (variances[:-1] > 1e-3 * total))
    width = max([width, *(cliffs + 1)])
    return int(width) if width <= min(0.6 * dims, len(variances) - 1) else None


def project(rows: NDArray[np.float32], axes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Coordinates on the axes, then the length of what is left, so that rows far off the axes stay far.

    Unlike BLAS, this gives equal rows equal bits wherever they stand in a batch.
    """
    width = axes.shape[1]
    padded = np.zeros((len(axes), -(-(width + 1) // LANES) * LANES), np.float32)
    padded[:, :width] = axes
    projected = np.empty((len(rows), padded.shape[1]), np.float32)
    _multiply(rows, padded, projected)
    # The margin is rounding error, which would otherwise pass for a length.
    left = np.einsum("ij,ij->i", rows, rows) * np.float32(1 - 1e-5) - np.einsum("ij,ij->i", projected, projected)
    projected[:, width] = np.sqrt(np.fmax(left, 0))
    return projected[:, : width + 1]


@kernel
def _multiply(rows: FloatRows, axes: FloatRows, products: OutFloatRows) -> None:
    dims, width, last = rows.shape[1], axes.shape[1], len(rows) - 1
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for column in range(0, width, LANES):
            sum_a = sum_b = sum_c = sum_d = simd.zeros()
            for dim in range(dims):
                weights = simd.load(axes, dim * width + column)
                sum_a = simd.add_product(sum_a, weights, simd.broadcast(rows, a * dims + dim))
                sum_b = simd.add_product(sum_b, weights, simd.broadcast(rows, b * dims + dim))
                sum_c = simd.add_product(sum_c, weights, simd.broadcast(rows, c * dims + dim))
                sum_d = simd.add_product(sum_d, weights, simd.broadcast(rows, d * dims + dim))
            simd.store(products, a * width + column, sum_a)
            simd.store(products, b * width + column, sum_b)
            simd.store(products, c * width + column, sum_c)
            simd.store(products, d * width + column, sum_d)
