"""Principal components of wide data, cut where the spectrum says that only noise is left."""

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime import simd
from osdsc.runtime.kernels import FloatRows, Floats, OutFloatRows, kernel
from osdsc.runtime.sampling import pulled_in
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks

_KEPT_VARIANCE = 0.86
_MIN_WIDTH = 63  # With the leftover length, four whole vectors.
_CLEAR = 1.2  # The ratio of two variances that chance does not explain.
_SPARE_AXES = 4  # For signal that lies just under the noise.
_BLOCK_AXES = 256
_BLOCK_ROWS = 1024


def principal_axes(centered: NDArray[np.float64], width: int | None) -> NDArray[np.float32] | None:
    """(dims, width) orthonormal axes of a centred sample. With no width given: None where projecting gains nothing.

    To gain, it must halve the columns, and the sample must hold four rows for each axis.
    """
    n, dims = centered.shape
    most = min(dims, n // 2) // 2 - 1
    if (width or 0) >= dims or (width is None and most <= _SPARE_AXES):
        return None
    sample = pulled_in(centered)[0]
    del centered
    sample -= sample.mean(axis=0)
    total, rank = float(np.vdot(sample, sample)) or 1.0, max(_BLOCK_AXES, 2 * (width or 0))
    while True:
        has_few_rows = n <= 2 * rank < dims  # The rows' products have the same spectrum, in far less memory.
        variances, axes = _spectrum(sample.T if has_few_rows else sample, rank)
        variances = variances[:rank] if has_few_rows else variances
        wanted = width or _spikes(variances / total, n, dims) or _enough(variances / total, most)
        if not width and wanted > most:
            return None
        if width or wanted <= len(variances):
            axes = np.linalg.qr(sample.T @ axes[:, :wanted])[0] if has_few_rows else axes[:, :wanted]
            return np.ascontiguousarray(axes, np.float32)
        rank *= 2


def _spectrum(sample: NDArray[np.float64], rank: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sums of squares along at least `rank` leading axes, largest first. Neither seed nor row order plays a part."""
    n, dims = sample.shape
    if dims <= 2 * rank:  # A sketch would cost more than the whole.
        parts = in_blocks(lambda start, stop: sample[start:stop].T @ sample[start:stop], n, _BLOCK_ROWS)
        variances, axes = np.linalg.eigh(sum(parts[1:], parts[0]))
        return variances[::-1][:n], axes[:, ::-1][:, :n]
    single = sample.astype(np.float32)

    def times_covariance(basis: NDArray[np.floating]) -> NDArray[np.float64]:
        thin = basis.astype(np.float32)
        parts = in_blocks(lambda start, stop: single[start:stop].T @ (single[start:stop] @ thin), n, _BLOCK_ROWS)
        return np.sum(parts, axis=0, dtype=np.float64)

    basis = np.random.default_rng(0).standard_normal((dims, min(rank, n)))
    for _ in range(2):
        basis = np.linalg.qr(times_covariance(basis))[0]
    variances, rotation = np.linalg.eigh(basis.T @ times_covariance(basis))
    return variances[::-1], basis @ rotation[:, ::-1]


def _spikes(shares: NDArray[np.float64], n: int, dims: int) -> int | None:
    """A width, if a few axes stand clear above a floor of white noise.

    White noise has a known top eigenvalue (Marchenko and Pastur), so the tail is white once its first is about that.
    """
    ranks = np.arange(min(len(shares), dims // 2))
    tails = 1 - np.concatenate([[0], np.cumsum(shares)])[ranks]
    edges = tails / (dims - ranks) * (1 + np.sqrt((dims - ranks) / (n - ranks))) ** 2
    white = np.flatnonzero(shares[ranks] <= np.sqrt(_CLEAR) * edges)
    if not len(white) or not white[0] or shares[white[0] - 1] < _CLEAR * shares[white[0]]:
        return None
    return int(white[0]) + _SPARE_AXES


def _enough(shares: NDArray[np.float64], most: int) -> int:
    """A width for a spectrum that only decays: most of the variance, and all above the last place where it halves.

    If the given axes hold too little, this is the least that the width can be.
    """
    if (missing := _KEPT_VARIANCE - shares.sum()) > 0:
        return len(shares) + int(np.ceil(missing / max(shares[-1], missing / most)))
    cliffs = np.flatnonzero((shares[:-1] > 2 * shares[1:]) & (shares[:-1] > (1 - _KEPT_VARIANCE) / most))
    return max(int(np.searchsorted(np.cumsum(shares), _KEPT_VARIANCE)) + 1, _MIN_WIDTH, *(cliffs + 1).tolist())


def project(rows: NDArray[np.float32], axes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Coordinates on the axes, then the length of what is left, so that rows far off the axes stay far.

    Unlike BLAS, this gives equal rows equal bits wherever they stand in a batch.
    """
    width = axes.shape[1]
    padded = np.zeros((len(axes), -(-(width + 1) // LANES) * LANES), np.float32)
    padded[:, :width] = axes
    projected = np.empty((len(rows), padded.shape[1]), np.float32)
    _multiply(rows, padded.reshape(len(axes), -1, LANES).swapaxes(0, 1).ravel(), projected)
    # The margin is rounding error, which would otherwise pass for a length.
    left = np.einsum("ij,ij->i", rows, rows) * np.float32(1 - 1e-5) - np.einsum("ij,ij->i", projected, projected)
    projected[:, width] = np.sqrt(np.fmax(left, 0))
    return projected[:, : width + 1]


@kernel
def _multiply(rows: FloatRows, panels: Floats, products: OutFloatRows) -> None:
    """A panel is sixteen axes, and stays in the nearest cache while all the rows pass."""
    dims, width, last = rows.shape[1], products.shape[1], len(rows) - 1
    for column in range(0, width, LANES):
        for a in range(0, len(rows), 8 if simd.has_wide_registers() else 4):
            b, c, d, e = min(a + 1, last), min(a + 2, last), min(a + 3, last), min(a + 4, last)
            f, g, h = min(a + 5, last), min(a + 6, last), min(a + 7, last)
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = sum_g = sum_h = simd.zeros()
            for dim in range(dims):
                weights = simd.load(panels, column * dims + dim * LANES)
                sum_a = simd.add_product(sum_a, weights, simd.broadcast(rows, a * dims + dim))
                sum_b = simd.add_product(sum_b, weights, simd.broadcast(rows, b * dims + dim))
                sum_c = simd.add_product(sum_c, weights, simd.broadcast(rows, c * dims + dim))
                sum_d = simd.add_product(sum_d, weights, simd.broadcast(rows, d * dims + dim))
                sum_e = simd.add_product(sum_e, weights, simd.broadcast(rows, e * dims + dim))
                sum_f = simd.add_product(sum_f, weights, simd.broadcast(rows, f * dims + dim))
                sum_g = simd.add_product(sum_g, weights, simd.broadcast(rows, g * dims + dim))
                sum_h = simd.add_product(sum_h, weights, simd.broadcast(rows, h * dims + dim))
            simd.store(products, a * width + column, sum_a)
            simd.store(products, b * width + column, sum_b)
            simd.store(products, c * width + column, sum_c)
            simd.store(products, d * width + column, sum_d)
            if simd.has_wide_registers():  # Sums that are never stored are never computed.
                simd.store(products, e * width + column, sum_e)
                simd.store(products, f * width + column, sum_f)
                simd.store(products, g * width + column, sum_g)
                simd.store(products, h * width + column, sum_h)
