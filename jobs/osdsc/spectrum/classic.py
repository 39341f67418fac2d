"""The lowest eigenvectors of a graph Laplacian by ARPACK, LOBPCG, SVD or Nyström sampling.

Each solver only proposes a basis. One Rayleigh-Ritz step then turns any of them into eigenpairs.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse, special
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, lobpcg, splu

from osdsc.errors import OsdscError
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum

Operator = Callable[[np.ndarray], np.ndarray]

_TOLERANCE = 1e-7
_DENSE_NODES = 200
_SHIFT = 1e-9  # makes the Laplacian definite, and lies below any eigenvalue that matters
_MAX_ITERATIONS = 5000
_BLOCK_ITERATIONS = 150  # the highest few vectors would take thousands more, and matter least
_PROBES = 8
_SAMPLING_ROUNDS = 4


def solve(affinity: sparse.csr_array, count: int, settings: Clustering) -> Spectrum:
    """The `count` lowest eigenpairs of the chosen Laplacian."""
    affinity = sparse.csr_array(affinity, dtype=np.float64)
    degrees = affinity.sum(axis=1)
    # Either mass puts the spectrum within [0, 2], which is all that the solvers assume.
    unnormalized = settings.laplacian == "unnormalized"
    masses = np.full_like(degrees, degrees.max()) if unnormalized else degrees
    roots = np.sqrt(np.where(masses > 0, masses, 1))
    scaling = sparse.diags_array(1 / roots)
    laplacian = (scaling @ (sparse.diags_array(degrees) - affinity) @ scaling).tocsr()

    basis = _null_space(affinity, roots, count)
    if basis.shape[1] < count:
        if len(degrees) <= max(_DENSE_NODES, 8 * count):  # too few nodes to iterate on
            basis = linalg.eigh(laplacian.toarray(), subset_by_index=(0, count - 1))[1]
        else:
            basis = _SOLVERS[settings.solver](laplacian, basis, count, np.random.default_rng(settings.seed))
    values, vectors = _rayleigh_ritz(laplacian, basis, count)
    residual = float(np.linalg.norm(laplacian @ vectors - vectors * values, axis=0)[: count // 2 + 1].max())

    if settings.laplacian == "random_walk":
        vectors /= roots[:, None]
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
    return Spectrum(np.maximum(values, 0) * (degrees.max() if unnormalized else 1), vectors, residual)


def _null_space(affinity: sparse.csr_array, roots: np.ndarray, limit: int) -> np.ndarray:
    """One exact eigenvector of eigenvalue 0 for each component, the largest components first."""
    _, components = sparse.csgraph.connected_components(affinity > 0, directed=False)
    largest = np.argsort(-np.bincount(components), kind="stable")[:limit]
    vectors = (components[:, None] == largest) * roots[:, None]
    return vectors / np.linalg.norm(vectors, axis=0)


def _rayleigh_ritz(laplacian: sparse.csr_array, basis: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    basis = _orthonormal(basis)
    values, rotation = np.linalg.eigh(basis.T @ (laplacian @ basis))
    return values[:count], basis @ rotation[:, :count]


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    return linalg.qr(vectors, mode="economic", check_finite=False)[0]


def _without(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors - basis @ (basis.T @ vectors)


def _inverse_if_cheap(laplacian: sparse.csr_array, shift: float = _SHIFT) -> Operator | None:
    """Thin graphs, as of 2-d data, have tiny gaps but factor with little fill. Thick graphs are the reverse."""
    order = sparse.csgraph.reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    places = np.argsort(order)
    rows, columns = laplacian.nonzero()
    if np.abs(places[rows] - places[columns]).max() > 8 * math.sqrt(len(order)):
        return None
    definite = (laplacian + shift * sparse.eye_array(len(order))).tocsc()
    return splu(definite, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _arpack(laplacian: sparse.csr_array, known: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    operator = _inverse_if_cheap(laplacian) or (lambda vector: 2 * vector - laplacian @ vector)
    return _lanczos(operator, laplacian, known, count, rng)


def _svd(laplacian: sparse.csr_array, known: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Singular vectors as MLlib's computeSVD finds them: ARPACK on the Gram operator, or on the inverse if cheap.

    The matrix is I + D^-1/2 W D^-1/2. Without the I, a bipartite graph's eigenvalue -1 would count as a leading one.
    """
    matrix = 2 * sparse.eye_array(len(known), format="csr") - laplacian
    operator = _inverse_if_cheap(laplacian) or (lambda vector: matrix @ (matrix @ vector))
    return _lanczos(operator, laplacian, known, count, rng)


def _lanczos(
    operator: Operator, laplacian: sparse.csr_array, known: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Extend `known` to the leading eigenvectors of an operator that falls as the Laplacian's eigenvalue rises."""
    n_nodes = len(known)

    def leading(wanted: int, found: np.ndarray, tolerance: float) -> np.ndarray:
        deflated = LinearOperator(
            (n_nodes, n_nodes), lambda x: _without(found, operator(_without(found, x))), dtype=float
        )
        start, room = rng.normal(size=n_nodes), max(2 * wanted + 1, 32)
        try:
            return eigsh(deflated, wanted, which="LA", v0=start, ncv=room, tol=tolerance, maxiter=_MAX_ITERATIONS)[1]
        except ArpackNoConvergence as error:
            raise OsdscError("ARPACK did not converge on this graph; the multilevel solver needs no gap") from error

    # One Lanczos run sees one copy of a repeated eigenvalue, so start afresh until nothing lower is left.
    vectors = np.c_[known, leading(count - known.shape[1], known, _TOLERANCE)]
    for _ in range(count):
        values, vectors = _rayleigh_ritz(laplacian, vectors, count)
        rough = leading(1, vectors, 1e-4)
        if np.vdot(rough, laplacian @ rough) > values[-1] - _SHIFT:
            break
        vectors = np.c_[vectors, leading(1, vectors, _TOLERANCE)]
    return vectors


def _lobpcg(laplacian: sparse.csr_array, known: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    # With less of a shift, the lowest vectors swamp every search direction and the others stall.
    inverse = _inverse_if_cheap(laplacian, shift=1 / len(known))
    preconditioner = inverse and (lambda block: inverse(_without(known, block)))
    start = rng.normal(size=(len(known), count - known.shape[1]))
    with warnings.catch_warnings(action="ignore"):  # of a missed tolerance, which the residual reports
        found = lobpcg(laplacian, start, M=preconditioner, Y=known, tol=1e-6, maxiter=_BLOCK_ITERATIONS, largest=False)
    return np.c_[known, found[1]]


def _nystrom(laplacian: sparse.csr_array, known: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The span of a few columns of a smooth kernel, each round drawn where the earlier ones explain least.

    Columns of the sparse affinity itself would reach only the landmarks' own neighbours.
    """
    n_nodes = len(known)
    kernel, sketch = _low_rank_kernel(laplacian, rng.normal(size=(n_nodes, _PROBES)), count)
    basis, batch = known, max(12, math.ceil(1.5 * count))
    for _ in range(_SAMPLING_ROUNDS):
        unexplained = np.square(_without(basis, sketch)).sum(axis=1) + np.finfo(float).tiny
        landmarks = rng.choice(n_nodes, batch, replace=False, p=unexplained / unexplained.sum())
        pulses = (np.arange(n_nodes)[:, None] == landmarks).astype(float)
        basis = _orthonormal(np.c_[basis, kernel(pulses)])
    # Smoothing the best vectors once more takes out most of the error that the luck of the draw left.
    return np.c_[basis, kernel(_rayleigh_ritz(laplacian, basis, count)[1])]


def _low_rank_kernel(laplacian: sparse.csr_array, probes: np.ndarray, count: int) -> tuple[Operator, np.ndarray]:
    """A kernel with the Laplacian's eigenvectors, and its product with the probes: L^-5 if cheap, else exp(-tL)."""
    if inverse := _inverse_if_cheap(laplacian):

        def green(block: np.ndarray) -> np.ndarray:
            for _ in range(5):
                block = _orthonormal(inverse(block))  # The span is the same, and rounding loses none of it.
            return block

        return green, green(probes)
    time, sketch = 1.0, _heat(laplacian, probes, 1.0)
    while time < len(probes) and np.vdot(probes, sketch) / _PROBES > 2 * count:  # the trace: an effective rank
        time, sketch = 2 * time, _heat(laplacian, sketch, time)
    return lambda block: _heat(laplacian, block, time), sketch


def _heat(laplacian: sparse.csr_array, block: np.ndarray, time: float) -> np.ndarray:
    """exp(-time L) block, by its Chebyshev series, which takes about sqrt(time) products."""
    weights = 2 * special.ive(np.arange(8 + math.ceil(7 * math.sqrt(time))), time)
    step = 2 * (sparse.eye_array(len(block), format="csr") - laplacian)
    previous, current = block, step @ block / 2
    total = weights[0] / 2 * previous + weights[1] * current
    for weight in weights[2:]:
        previous, current = current, step @ current - previous
        total += weight * current
    return total


_SOLVERS = {"arpack": _arpack, "lobpcg": _lobpcg, "svd": _svd, "nystrom": _nystrom}
