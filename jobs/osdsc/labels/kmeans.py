"""Weighted k-means++ on the distance kernel."""

import numpy as np
from numpy.typing import NDArray

from osdsc.neighbors import exact
from osdsc.runtime.grouping import group_means
from osdsc.runtime.threads import stop_if_interrupted

_ROUNDS = 8
_SEEDING_ROWS_PER_CENTER = 10
_SEEDING_BATCHES = 64
_SEEDING_DISTANCES = 2**22  # At most, for each try of a batch.


def fit_centers(
    points: NDArray[np.float32],
    count: int,
    rng: np.random.Generator,
    *,
    weights: NDArray[np.float64] | None = None,
    rounds: int = _ROUNDS,
) -> NDArray[np.float32]:
    weights = np.ones(len(points)) if weights is None else weights
    return refine_centers(points, _seed_centers(points, min(count, len(points)), weights, rng), weights, rounds)


def refine_centers(
    points: NDArray[np.float32], centers: NDArray[np.float32], weights: NDArray[np.float64], rounds: int = _ROUNDS
) -> NDArray[np.float32]:
    for _ in range(rounds):
        means, totals = group_means(points, nearest_center(points, centers), len(centers), weights)
        moved = np.where(totals[:, None] > 0, means, centers)
        if np.array_equal(moved, centers):
            break
        centers = moved
    return centers


def nearest_center(points: NDArray[np.float32], centers: NDArray[np.float32]) -> NDArray[np.int32]:
    return exact.nearest(centers, points, 1).ids[:, 0]


def _seed_centers(
    points: NDArray[np.float32], count: int, weights: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float32]:
    """Greedy k-means++: of a few draws for each centre, keep the one that lowers the cost most."""
    rows = rng.permutation(len(points))[: max(count * _SEEDING_ROWS_PER_CENTER, 2000)]
    sample, weights = points[rows] - points[rows[0]], weights[rows].astype(np.float32)
    lengths = np.einsum("ij,ij->i", sample, sample)
    gaps, chosen = np.ones(len(sample), np.float32), np.empty(count, np.int64)
    # Many centres are drawn in batches, so that one matrix product serves each batch.
    batch = min(count // _SEEDING_BATCHES, _SEEDING_DISTANCES // len(sample)) + 1
    tries = 2 + int(np.log(count)) if count < _SEEDING_BATCHES else 4
    for first in range(0, count, batch):
        stop_if_interrupted()
        odds = np.cumsum(gaps * weights, dtype=np.float64)
        draws = np.searchsorted(odds, rng.random(min(batch, count - first) * tries) * odds[-1])
        distances = np.maximum(lengths[draws, None] - 2 * sample[draws] @ sample.T + lengths, 0)
        for place, start in enumerate(range(0, len(draws), tries), first):
            after = np.minimum(distances[start : start + tries], gaps if place else np.inf)
            best = np.argmin(after @ weights)
            gaps, chosen[place] = after[best], draws[start + best]
    return points[rows[chosen]]
