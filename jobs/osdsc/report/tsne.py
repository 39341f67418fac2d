"""Exact t-SNE (van der Maaten and Hinton, 2008) for a couple of thousand rows.

At this size, one pass over all pairs is quicker than Barnes-Hut's tree.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from osdsc.runtime.kernels import FloatRows, Floats, IntRows, OutFloatRows, helper, kernel

_PERPLEXITY = 30
_EXAGGERATION, _EXAGGERATED_STEPS, _STEPS = 12, 70, 250


def tsne(points: np.ndarray) -> np.ndarray:
    """Places (n, 2) for points (n, d). The same points always get the same places."""
    with threadpool_limits(1):
        points = points.astype(np.float64)
        places = _principal_plane(points)
        if len(points) < 8:
            return places
        (nearest, affinities), places = _affinities(points), np.ascontiguousarray(places.T)
        velocity, gains, gradient = np.zeros_like(places), np.ones_like(places), np.empty_like(places)
        for step in range(_STEPS):
            exaggeration, momentum = (_EXAGGERATION, 0.5) if step < _EXAGGERATED_STEPS else (1, 0.8)
            _gradient(places[0], places[1], nearest, affinities, exaggeration, gradient)
            gains = np.maximum(np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8), 0.01)
            velocity = momentum * velocity - len(points) / exaggeration * gains * gradient
            places += velocity
            places -= places.mean(axis=1, keepdims=True)
        return places.T


def _principal_plane(points: np.ndarray) -> np.ndarray:
    centered = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
    plane = centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, :-3:-1]
    # Without the jitter, equal rows would never part, nor would a line leave its one dimension.
    jitter = np.random.default_rng(0).normal(scale=0.01, size=plane.shape)
    return (1e-4 * (plane / (plane.std() or 1) + jitter)).astype(np.float32)


def _affinities(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest and their probabilities, from Gaussians whose widths give every row the same perplexity."""
    n_rows = len(points)
    perplexity = min(_PERPLEXITY, (n_rows - 1) // 3)
    norms = (points**2).sum(axis=1)
    squares = norms[:, None] + norms - 2 * points @ points.T
    np.fill_diagonal(squares, np.inf)
    nearest = np.argpartition(squares, 3 * perplexity - 1, axis=1)[:, : 3 * perplexity]
    gaps = np.take_along_axis(squares, nearest, axis=1)
    gaps -= gaps.min(axis=1, keepdims=True)
    gaps /= gaps.mean(axis=1, keepdims=True) + 1e-300

    log_precision = np.zeros((n_rows, 1))
    for stride in 16 / 2 ** np.arange(12):
        scaled = gaps * np.exp(log_precision)
        weights = np.exp(-scaled)
        totals = weights.sum(axis=1, keepdims=True)
        entropy = np.log(totals) + (scaled * weights).sum(axis=1, keepdims=True) / totals
        log_precision += stride * np.sign(entropy - np.log(perplexity))

    # Denormal floats are a hundred times slower to multiply.
    return nearest.astype(np.int32), (np.maximum(weights / totals, 1e-12) / (2 * n_rows)).astype(np.float32)


@helper
def _repulsion(x: Floats, y: Floats, row: int) -> tuple[np.float32, np.float32, np.float32]:
    """On one row from all, and the sum of its kernels."""
    push_x = push_y = weight = np.float32(0)
    for other in range(len(x)):
        across, up = x[row] - x[other], y[row] - y[other]
        near = np.float32(1) / (np.float32(1) + across * across + up * up)
        push_x, push_y, weight = push_x + near * near * across, push_y + near * near * up, weight + near
    return push_x, push_y, weight


@kernel
def _gradient(
    x: Floats, y: Floats, nearest: IntRows, affinities: FloatRows, exaggeration: float, gradient: OutFloatRows
) -> None:
    """A quarter of the gradient of the Kullback-Leibler divergence, (2, n)."""
    one, total = np.float32(1), -float(len(x))  # That leaves out each row's kernel with itself.
    for row in range(len(x)):
        gradient[0, row], gradient[1, row], weight = _repulsion(x, y, row)
        total += float(weight)
    for row in range(len(x)):
        gradient[0, row] /= -total
        gradient[1, row] /= -total
    for row in range(len(x)):
        for place in range(nearest.shape[1]):
            end = np.uint32(nearest[row, place])
            across, up = x[row] - x[end], y[row] - y[end]
            pull = np.float32(exaggeration) * affinities[row, place] / (one + across * across + up * up)
            gradient[0, row] += pull * across
            gradient[1, row] += pull * up
            gradient[0, end] -= pull * across
            gradient[1, end] -= pull * up
