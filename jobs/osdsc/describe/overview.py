"""The description of a clustering: a profile of every cluster on every level, and the rows for the report's map."""

from __future__ import annotations

import base64
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from osdsc.describe import EXAMPLES, keywords, traits
from osdsc.describe.records import Level, Overlap, Overview, Profile, largest_first
from osdsc.describe.sample import Sample, best_of_each, draw
from osdsc.features import Matrix
from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.feature_map import FeatureMap
from osdsc.levels import CLUSTER, NO_LEVELS, Levels, level_maps, summed
from osdsc.runtime.grouping import group_means
from osdsc.scores import Contingency, silhouette_values

MAP_ROWS = 1500
PICTURED_CLUSTERS = 40
_FEWEST_ON_MAP = 15  # of a pictured cluster, however small its share
_SKETCH_DIMS = 24
_CANDIDATES = 4  # for each example, since texts may be empty or repeat


@dataclass(frozen=True, eq=False)
class Describer:
    """`sample` holds about `sample_quotas(sizes)` random rows of each cluster of the finest level.

    For a graph, its points are the embedding, and there is no `feature_map`. `contingency` counts every row.
    """

    sample: Sample
    sizes: np.ndarray
    feature_map: FeatureMap | None = field(default_factory=FeatureMap)
    columns: Columns = NO_COLUMNS
    levels: Levels = NO_LEVELS
    contingency: Contingency | None = None

    def overview(self, examples: int = EXAMPLES, *, with_map: bool = True) -> Overview:
        maps = level_maps(self.levels, len(self.sizes))
        sizes = {column: summed(self.sizes, clusters) for column, clusters in maps.items()}
        profiles = {column: self._profiles(clusters[self.sample.labels], examples) for column, clusters in maps.items()}
        nesting, above = [], None
        for column, clusters in maps.items() if len(maps) > 1 else ():
            parents = np.full(len(sizes[column]), -1)
            if above is not None:
                parents[clusters[self.sizes > 0]] = above[self.sizes > 0]
            own = [] if column == CLUSTER else profiles[column]
            nesting.append(Level(column=column, sizes=sizes[column].tolist(), profiles=own, parents=parents.tolist()))
            above = clusters
        pictured = largest_first(sizes[CLUSTER])[:PICTURED_CLUSTERS]
        overview = Overview(
            sizes=sizes[CLUSTER].tolist(),
            overlaps=[] if self.contingency is None else _overlaps(self.contingency, pictured),
            profiles=profiles[CLUSTER],
            nesting=nesting,
        )
        if not with_map or self._space is None:
            return overview
        return self._with_map(overview, maps[CLUSTER][self.sample.labels], pictured)

    @cached_property
    def _weights(self) -> np.ndarray:
        """Small clusters are over-sampled, so a row counts for as many as it stands for."""
        return self.sizes[self.sample.labels] / np.bincount(self.sample.labels)[self.sample.labels]

    @cached_property
    def _space(self) -> Matrix | None:
        """The sample where it was clustered, centred."""
        points = self.sample.points
        if points is None or not all(points.shape):
            return None
        if self.feature_map is None:  # In an embedding, a row's length reflects its degree; its direction, its cluster.
            points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), np.finfo(np.float32).tiny)
        else:
            points = self.feature_map.transform(points)[1]
        if _is_sparse(points):
            return points[:, np.union1d(points.indices, [0])].astype(np.float64)
        return np.subtract(points, np.median(points[:: len(points) // 500 + 1], axis=0), dtype=np.float64)

    @cached_property
    def _measured(self) -> list[traits.Measured]:
        return traits.measured_columns(
            self.sample._replace(points=None) if self.feature_map is None else self.sample, self.columns
        )

    @cached_property
    def _terms(self) -> keywords.Terms | None:
        return None if self.sample.texts is None else keywords.find_terms(self.sample.texts.tolist())

    def _profiles(self, labels: np.ndarray, examples: int) -> list[Profile]:
        if not len(labels):
            return []
        terms = self._terms if np.ptp(labels) else None  # A lone cluster has no others to be set apart from.
        words = {} if terms is None else keywords.keywords(terms, labels, self._weights)
        notable, texts = traits.traits(self._measured, labels, self._weights), self.sample.texts
        nearness = np.zeros(len(labels)) if self._space is None else -_off_center(self._space, labels, self._weights)
        profiles = []
        for cluster, rows in best_of_each(labels, nearness, _CANDIDATES * examples or 1).items():
            if texts is not None:
                first_of = {text.casefold().strip(): row for row in rows[::-1] if (text := texts[row]) and text.strip()}
                rows = [row for row in rows if row in first_of.values()] or rows
            rows = rows[:examples]
            profiles.append(
                Profile(
                    cluster=cluster,
                    typical=self.sample.names[rows].tolist(),
                    traits=notable.get(cluster, []),
                    keywords=words.get(cluster, []),
                    examples=[] if texts is None else [text for text in texts[rows] if text],
                )
            )
        return profiles

    def _with_map(self, overview: Overview, labels: np.ndarray, pictured: list[int]) -> Overview:
        sizes, space = np.array(overview.sizes), self._space
        assert space is not None
        quotas = np.diff(np.round(np.cumsum(sizes) / sizes.sum() * MAP_ROWS), prepend=0).astype(np.int64)
        quotas[pictured] = np.maximum(quotas[pictured], _FEWEST_ON_MAP)
        rows = draw(labels, quotas, seed=1)
        shown, labels, silhouettes = self.sample.take(rows), labels[rows], {}
        # With a row or two of each cluster, a silhouette would be noise.
        if self.feature_map is not None and np.ptp(labels) and len(overview.profiles) <= 2 * PICTURED_CLUSTERS:
            values = silhouette_values(shown.points, labels, self.feature_map)
            silhouettes = {c: float(values[labels == c].mean()) for c in np.unique(labels).tolist()}
        n_features = space.shape[1] if shown.points is None else shown.points.shape[1]
        plotted = self._measured if n_features <= traits.FEW_FEATURES else []
        drawn: dict[str, Any] = {
            "profiles": [p.model_copy(update={"silhouette": silhouettes.get(p.cluster)}) for p in overview.profiles],
            "labels": labels.tolist(),
            "classes": [] if shown.truth is None else [_class_name(name) for name in shown.truth.tolist()],
            "features": [
                (name, cells[rows].tolist())
                for name, cells, values in plotted
                if not values and name not in shown.beside
            ],
            "sketch": base64.b64encode(_sketch(space[rows]).astype("<f4").tobytes()).decode(),
        }
        if len(drawn["features"]) == 2 < n_features:  # Two would be taken for the whole space, and become the map.
            drawn["features"] = []
        return overview.model_copy(update=drawn)


def _off_center(space: Matrix, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's squared distance from the mean of its cluster, but for a constant of that cluster."""
    if _is_sparse(space):
        from scipy import sparse

        shares, ones = weights / np.bincount(labels, weights)[labels], np.ones(space.shape[1])
        centers = sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ space
        rows = np.repeat(np.arange(len(labels)), np.diff(space.indptr))
        products = np.bincount(rows, space.data * centers[labels[rows], space.indices], len(labels))
        return _squared(space) @ ones - 2 * products
    centers, _ = group_means(
        np.ascontiguousarray(space, np.float32), labels.astype(np.int32), labels.max() + 1, weights
    )
    return np.einsum("ij,ij->i", space, space - 2 * centers[labels])


def _class_name(value: object) -> str | None:
    if value is None or value != value:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _overlaps(table: Contingency, pictured: list[int]) -> list[Overlap]:
    """The fullest cells of the pictured clusters' confusion matrix."""
    cells: Counter[tuple[int, str]] = Counter()
    shown = np.isin(table.clusters, pictured)
    for cluster, name, count in zip(*(column[shown].tolist() for column in table), strict=True):
        cells[cluster, str(_class_name(name))] += count
    return [(cluster, name, count) for (cluster, name), count in cells.most_common(PICTURED_CLUSTERS**2)]


def _is_sparse(points: Matrix) -> bool:
    return not isinstance(points, np.ndarray)


def _squared(points: Matrix) -> Matrix:
    return points.power(2) if _is_sparse(points) else points**2


def _sketch(space: Matrix) -> np.ndarray:
    """The leading principal components, by randomised subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    if space.shape[1] <= _SKETCH_DIMS:
        sketch = space.toarray() if _is_sparse(space) else space
    else:
        basis = np.random.default_rng(0).normal(size=(space.shape[0], _SKETCH_DIMS))
        for _ in range(3):
            directions = np.linalg.qr(space.T @ basis).Q
            sketch = space @ directions
            basis = np.linalg.qr(sketch).Q
        if _is_sparse(space):  # Rows made of rare words project short, and would crowd together at the origin.
            lengths = np.sqrt(_squared(space) @ np.ones(space.shape[1]))
            sketch *= (lengths / np.maximum(np.linalg.norm(sketch, axis=1), 1e-100))[:, None]
    return sketch / (np.abs(sketch).max() or 1)
