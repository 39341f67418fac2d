"""Synthetic data. Each block of rows has its own seed, so a row is the same however the set is split."""

from functools import lru_cache
from math import gcd

import numpy as np

from osdsc.io.formats.reader import Reader, Span
from osdsc.io.spec import Generate
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.threads import each

BLOCK_CELLS = 1 << 17
BOX = 10.0
"""Blob centres lie within this distance of the origin along every axis."""


class GeneratedReader(Reader):
    def __init__(self, recipe: Generate) -> None:
        self.recipe, self.n_features, self.row_bytes = recipe, recipe.dims, 4 * recipe.dims

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        return self.row_spans(file.uri, self.recipe.n, span_bytes)

    def read(self, span: Span) -> Table:
        return generate(self.recipe, span.start, span.stop)


def generate(recipe: Generate, start: int, stop: int) -> Table:
    """Rows `start` to `stop` as float32, with their clusters unless the kind is uniform."""
    step = max(1, BLOCK_CELLS // recipe.dims)
    points = np.empty((stop - start, recipe.dims), np.float32)
    truth = np.empty(stop - start, np.int32)

    def fill(first: int) -> None:
        clusters = _clusters(recipe, np.arange(first, min(first + step, recipe.n)))
        block = _draw(recipe, clusters, np.random.default_rng([recipe.seed, 1, first]))
        low, high = max(first, start), min(first + step, stop)
        points[low - start : high - start] = block[low - first : high - first]
        truth[low - start : high - start] = clusters[low - first : high - first]

    each(fill, range(start - start % step, stop, step))
    return Table(points, first_row=start, truth=None if recipe.kind == "uniform" else truth)


def _clusters(recipe: Generate, rows: np.ndarray) -> np.ndarray:
    """A golden-ratio stride permutes the rows: sizes are exact, and any stretch of rows holds every cluster."""
    stride = int(recipe.n * 0.6180339887)
    while gcd(stride, recipe.n) != 1:
        stride += 1
    ends = np.cumsum(recipe.sizes or np.ones(recipe.n_clusters), dtype=float)
    return np.searchsorted(np.round(ends / ends[-1] * recipe.n), rows * stride % recipe.n, "right")


def _draw(recipe: Generate, clusters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shape = (len(clusters), recipe.dims)
    if recipe.kind == "uniform":
        return rng.random(shape, np.float32)
    points = rng.standard_normal(shape, np.float32)
    points *= (1.0 if recipe.kind == "blobs" else 0.05) if recipe.spread is None else recipe.spread
    if recipe.kind == "blobs":
        points += _centers(recipe)[clusters]
    elif recipe.kind == "subspaces":
        positions = rng.standard_normal((len(clusters), recipe.rank), np.float32)
        points += _centers(recipe)[clusters] / recipe.dims**0.5
        for axis, directions in enumerate(_bases(recipe)):
            points += positions[:, axis, None] * directions[clusters]
    elif recipe.kind == "moons":
        angles, lower = rng.uniform(0, np.pi, len(clusters)), clusters % 2
        points[:, 0] += np.cos(angles) + 3 * (clusters // 2) + lower
        points[:, 1] += np.where(lower, 0.5 - np.sin(angles), np.sin(angles))
    else:
        angles = rng.uniform(0, 2 * np.pi, len(clusters))
        points[:, 0] += (clusters + 1) * np.cos(angles)
        points[:, 1] += (clusters + 1) * np.sin(angles)
    return points


@lru_cache(maxsize=1)
def _centers(recipe: Generate) -> np.ndarray:
    rng = np.random.default_rng([recipe.seed, 2])
    return rng.uniform(-BOX, BOX, (recipe.n_clusters, recipe.dims)).astype(np.float32)


@lru_cache(maxsize=1)
def _bases(recipe: Generate) -> np.ndarray:
    """(rank, clusters, dims): orthonormal axes for each cluster."""
    rng = np.random.default_rng([recipe.seed, 3])
    axes = np.linalg.qr(rng.standard_normal((recipe.n_clusters, recipe.dims, recipe.rank))).Q
    return np.ascontiguousarray(axes.transpose(2, 0, 1), np.float32)
