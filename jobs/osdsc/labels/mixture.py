"""A Gaussian mixture, for clusters that overlap. There a small graph's valleys are mostly noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.labels import kmeans
from osdsc.runtime.sampling import SAMPLE_ROWS
from osdsc.runtime.threads import each

_ROUNDS = 24
_SETTLED = 3e-4  # Log-likelihood per row.
_PRIOR_ROWS = 2.0  # For each dimension, this many imagined rows have the covariance that the clusters share.


class Mixture(NamedTuple):
    """Each component's log density is a linear function of a row's terms: 1, x and the products of x."""

    coefficients: NDArray[np.float64]
    likelihood: float

    def labels(self, points: NDArray[np.float32]) -> NDArray[np.int32]:
        """Each point's likeliest component. Some may be unused."""
        return (_terms(points) @ self.coefficients).argmax(axis=1).astype(np.int32)

    def overlap(self, points: NDArray[np.float32]) -> float:
        """How unsure a point's component is, on average, in nats."""
        logs = _terms(points) @ self.coefficients
        return float(np.log(np.exp(logs - logs.max(axis=1, keepdims=True)).sum(axis=1)).mean())

    def merit(self, points: NDArray[np.float32]) -> float:
        """The integrated completed likelihood (Biernacki, Celeux and Govaert, 2000), up to a constant."""
        n = min(len(points), SAMPLE_ROWS)
        return n * (self.likelihood - self.overlap(points)) - self.coefficients.size * np.log(n) / 2


def mixture_work(shape: tuple[int, ...], k: int) -> float:
    """The multiply-adds of `fit_mixture`."""
    return 2 * _ROUNDS * min(shape[0], SAMPLE_ROWS) * (shape[1] + 2) ** 2 * k


def fit_mixture(
    points: NDArray[np.float32],
    counts: NDArray[np.float64],
    labels: NDArray[np.int32],
    k: int,
    rng: np.random.Generator,
) -> Mixture:
    """The likeliest mixture grown from these labels or from k-means. The points lie in the unit ball."""
    rows = rng.permutation(len(points))[:SAMPLE_ROWS]
    sample, weights = points[rows], counts[rows] / counts[rows].mean()
    terms = _terms(sample)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T, bias=True)))
    variances = np.maximum(variances, 1e-6 * variances[-1] + 1e-12)
    spread = axes * variances @ axes.T

    def by_kmeans(space: NDArray[np.float32]) -> NDArray[np.int32]:
        return kmeans.nearest_center(space, kmeans.fit_centers(space, k, rng, weights=weights))

    # k-means cuts across long parallel clusters, unless every direction has the same spread.
    starts = labels[rows], by_kmeans(sample), by_kmeans((sample @ axes / np.sqrt(variances)).astype(np.float32))
    tried = each(lambda start: _fit(terms, weights, np.eye(k)[start], spread, _ROUNDS // len(starts)), starts)
    return _fit(terms, weights, max(tried, key=lambda pair: pair[0].likelihood)[1], spread, _ROUNDS)[0]


def _terms(points: NDArray[np.float32]) -> NDArray[np.float64]:
    left, right = np.triu_indices(points.shape[1])
    return np.column_stack([np.ones(len(points)), points, points[:, left].astype(np.float64) * points[:, right]])


def _fit(
    terms: NDArray[np.float64], weights: NDArray[np.float64], shares: np.ndarray, spread: np.ndarray, rounds: int
) -> tuple[Mixture, np.ndarray]:
    """Expectation-maximisation from the rows' shares in the components, which it also returns.

    No component gets far thinner than the others are, measured against the `spread` of all the rows.
    """
    left, right = np.triu_indices(dims := len(spread))
    mixture = Mixture(np.empty(0), -np.inf)
    for _ in range(rounds):
        sums = (shares * weights[:, None]).T @ terms
        sizes = sums[:, 0] + 1e-9
        means, scatters = sums[:, 1 : dims + 1] / sizes[:, None], np.empty((len(sums), dims, dims))
        scatters[:, left, right] = scatters[:, right, left] = sums[:, dims + 1 :]
        scatters -= sizes[:, None, None] * means[:, :, None] * means[:, None, :]
        shared, prior = scatters.sum(axis=0) / sizes.sum(), _PRIOR_ROWS * dims
        floor = 1e-2 * np.trace(np.linalg.solve(spread, shared)) / dims * spread + 1e-12 * np.eye(dims)
        precisions = np.linalg.inv((scatters + prior * shared) / (sizes + prior)[:, None, None] + floor)
        linear = np.einsum("kij,kj->ki", precisions, means)
        constant = np.log(sizes) + (np.linalg.slogdet(precisions)[1] - np.einsum("ki,ki->k", linear, means)) / 2
        coefficients = np.column_stack(
            [constant, linear, precisions[:, left, right] * np.where(left == right, -0.5, -1)]
        ).T
        logs = terms @ coefficients
        peaks = logs.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(logs - peaks, -30), dtype=np.float32)
        totals = shares.sum(axis=1, keepdims=True)
        shares = shares / totals
        before, mixture = mixture, Mixture(coefficients, float(weights @ (np.log(totals) + peaks)[:, 0]) / len(terms))
        if mixture.likelihood - before.likelihood < _SETTLED:
            break
    return mixture, shares
