"""Exact t-SNE (van der Maaten and Hinton, 2008) for a couple of thousand rows.

At this size, blocked matrix products finish sooner than scikit-learn's Barnes-Hut, and need no slow import.
"""

import numpy as np
from threadpoolctl import threadpool_limits

_PERPLEXITY = 30
_EXAGGERATION, _EXAGGERATED_STEPS, _STEPS = 12, 100, 350
_BLOCK_ROWS = 64  # a block's pairs stay in the cache


def tsne(points: np.ndarray) -> np.ndarray:
    """Places (n, 2) for points (n, d). The same points always get the same places."""
    with threadpool_limits(1):
        points = points.astype(np.float64)
        places = _principal_plane(points)
        if len(points) < 8:
            return places
        affinities = _affinities(points)
        velocity, gains = np.zeros_like(places), np.ones_like(places)
        for step in range(_STEPS):
            exaggeration, momentum = (_EXAGGERATION, 0.5) if step < _EXAGGERATED_STEPS else (1, 0.8)
            gradient = _gradient(places, affinities, exaggeration)
            gains = np.maximum(np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8), 0.01)
            velocity = momentum * velocity - len(points) / exaggeration * gains * gradient
            places += velocity
            places -= places.mean(axis=0)
        return places


def _principal_plane(points: np.ndarray) -> np.ndarray:
    centered = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
    plane = centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, :-3:-1]
    # Without the jitter, equal rows would never part, nor would a line leave its one dimension.
    jitter = np.random.default_rng(0).normal(scale=0.01, size=plane.shape)
    return (1e-4 * (plane / (plane.std() or 1) + jitter)).astype(np.float32)


def _affinities(points: np.ndarray) -> np.ndarray:
    """Joint probabilities (n, n), from Gaussians whose widths give every row the same perplexity."""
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
    for stride in 16 / 2 ** np.arange(16):
        scaled = gaps * np.exp(log_precision)
        weights = np.exp(-scaled)
        totals = weights.sum(axis=1, keepdims=True)
        entropy = np.log(totals) + (scaled * weights).sum(axis=1, keepdims=True) / totals
        log_precision += stride * np.sign(entropy - np.log(perplexity))

    conditional = np.zeros((n_rows, n_rows), np.float32)
    # Denormal floats are a hundred times slower to multiply.
    np.put_along_axis(conditional, nearest, np.maximum(weights / totals, 1e-12), axis=1)
    return (conditional + conditional.T) / (2 * n_rows)


def _gradient(places: np.ndarray, affinities: np.ndarray, exaggeration: float) -> np.ndarray:
    """A quarter of the gradient of the Kullback-Leibler divergence."""
    ones, norms = np.ones((len(places), 1), np.float32), (places**2).sum(axis=1, keepdims=True)
    left, right = np.hstack([-2 * places, norms + 1, ones]), np.vstack([places.T, ones.T, norms.T])
    weighted = np.hstack([places, ones])
    pull, push = np.empty_like(weighted), np.empty_like(weighted)
    total = -float(len(places))  # leaves out each row's kernel with itself
    for start in range(0, len(places), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        kernel = left[block] @ right
        np.reciprocal(kernel, out=kernel)
        total += float((kernel @ ones).sum())
        pull[block] = (kernel * affinities[block]) @ weighted
        push[block] = np.square(kernel, out=kernel) @ weighted
    force = exaggeration * pull - push / total
    return force[:, 2:] * places - force[:, :2]
