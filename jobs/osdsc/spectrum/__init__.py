"""The lowest eigenvectors of a graph's Laplacian."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Spectrum(NamedTuple):
    """Ascending eigenvalues, their (nodes, count) vectors, and the largest residual norm among the leading ones."""

    values: NDArray[np.float64]
    vectors: NDArray[np.float64]
    residual: float | None = None


NO_SPECTRUM = Spectrum(np.empty(0), np.empty((0, 0)))
