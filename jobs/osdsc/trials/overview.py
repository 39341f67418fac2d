"""A small digest of one clustering, made from a bounded sample of its rows, for the report to draw."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from osdsc.features import Matrix
from osdsc.features.columns import category_code
from osdsc.scores import Contingency, contingency, silhouette_values

if TYPE_CHECKING:
    from osdsc.features.feature_map import FeatureMap

SAMPLE_ROWS = 1500
DESCRIBED_CLUSTERS = 40
_FEWEST_ROWS = 15  # of a described cluster, however small its share
_SKETCH_DIMS = 24
_FEW_FEATURES = 12
_NOTABLE_EFFECT = 0.2  # Cohen's threshold for a small effect
_SHOWN = 5  # typical rows, and traits, of each cluster

Overlap = tuple[int, str, int]  # cluster, true class, rows in both


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Trait(_Record):
    """A feature's mean inside a cluster and outside it. `effect` is the gap in pooled standard deviations."""

    feature: str
    inside: float
    outside: float
    effect: float


class Profile(_Record):
    """What one cluster is like."""

    cluster: int
    silhouette: float | None = None
    typical: list[str] = []
    traits: list[Trait] = []


class Overview(_Record):
    """One clustering. `sizes` and `overlaps` count every row; the rest describes the sample."""

    sizes: list[int]
    overlaps: list[Overlap] = []
    profiles: list[Profile] = []
    labels: list[int] = []
    classes: list[str | None] = []
    features: list[tuple[str, list[float]]] = []
    sketch: str = ""

    def sketch_points(self) -> np.ndarray:
        """The sample in a few dimensions, (rows, dims) float32, which the map is drawn from."""
        return np.frombuffer(base64.b64decode(self.sketch), "<f4").reshape(len(self.labels), -1)


def sample_quotas(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """How many rows of each cluster to sample: its share of SAMPLE_ROWS, and enough to describe the largest."""
    sizes = np.asarray(sizes, np.int64)
    quotas = np.diff(np.round(np.cumsum(sizes) / max(sizes.sum(), 1) * SAMPLE_ROWS), prepend=0).astype(np.int64)
    quotas[:DESCRIBED_CLUSTERS] = np.maximum(quotas[:DESCRIBED_CLUSTERS], _FEWEST_ROWS)
    return np.minimum(quotas, sizes)


def stratified_sample(labels: np.ndarray, seed: int) -> np.ndarray:
    """Sorted row numbers that fill `sample_quotas`. Rows labelled -1 are left out."""
    rng = np.random.default_rng(seed)
    counts = np.bincount(labels + 1, minlength=1)
    # The narrowest type gets numpy's radix sort.
    order = np.argsort((labels + 1).astype(np.min_scalar_type(len(counts))), kind="stable")
    starts, sizes = np.cumsum(counts)[:-1], counts[1:]
    quotas = sample_quotas(sizes)
    places = [starts[c] + rng.choice(sizes[c], quotas[c], replace=False) for c in np.flatnonzero(quotas)]
    return np.sort(order[np.concatenate(places)]) if places else order[:0]


def overview_of(
    labels: np.ndarray,
    points: Matrix | None,
    *,
    seed: int = 0,
    ids: Any = None,
    truth: np.ndarray | None = None,
    feature_names: Sequence[str] | None = None,
    categories: Mapping[int, Sequence[str]] | None = None,
    feature_map: FeatureMap | None = None,
    is_embedding: bool = False,
) -> Overview:
    """The overview of a clustering held in memory: `sample_overview`, given every row instead of a sample."""
    rows = stratified_sample(labels, seed)
    return sample_overview(
        labels[rows],
        None if points is None else points[rows],
        sizes=np.bincount(labels[labels >= 0]),
        ids=rows if ids is None else ids.take(rows),
        truth=None if truth is None else truth[rows],
        table=None if truth is None else contingency(labels, truth),
        feature_names=feature_names,
        categories=categories,
        feature_map=feature_map,
        is_embedding=is_embedding,
    )


def sample_overview(
    labels: np.ndarray,
    points: Matrix | None,
    *,
    sizes: Sequence[int] | np.ndarray,
    ids: Iterable[object],
    truth: np.ndarray | None = None,
    table: Contingency | None = None,
    feature_names: Sequence[str] | None = None,
    categories: Mapping[int, Sequence[str]] | None = None,
    feature_map: FeatureMap | None = None,
    is_embedding: bool = False,
) -> Overview:
    """The overview of a clustering, from about `sample_quotas(sizes)` random rows of each cluster.

    labels, ids, truth: one per sampled row, with no label of -1. Ids and classes are shown as text.
    points: the sampled rows as they were read. For graph input, their embedding with `is_embedding`, or None.
    sizes, table: counted over every row.
    feature_map: from `points` to the space that was clustered.
    """
    whole = Overview(sizes=np.asarray(sizes).tolist(), overlaps=[] if table is None else _overlaps(table))
    if points is None or not len(labels) or not points.shape[1]:
        return whole
    space = _centered(_clustered_space(points, feature_map, is_embedding))
    described = np.unique(labels[labels < DESCRIBED_CLUSTERS]).tolist()
    measured = points if feature_map is None else feature_map.reshaping.apply(points)
    silhouettes = None if is_embedding or np.ptp(labels) == 0 else silhouette_values(measured, labels, feature_map)
    if categories:
        points, feature_names = _with_indicators(points, feature_names, categories)
    names = [str(name) for name in ids]
    traits = {} if is_embedding else _traits(points, labels, np.asarray(sizes), described, feature_names)
    profiles = [
        Profile(
            cluster=cluster,
            silhouette=None if silhouettes is None else silhouettes[labels == cluster].mean(),
            typical=[names[row] for row in _most_central(space, np.flatnonzero(labels == cluster))],
            traits=traits.get(cluster, []),
        )
        for cluster in described
    ]
    sampled = {
        "profiles": profiles,
        "labels": labels.tolist(),
        "classes": [] if truth is None else [_class_name(name) for name in truth.tolist()],
        "features": [] if is_embedding else _few_features(points, feature_names),
        "sketch": base64.b64encode(_sketch(space).astype("<f4").tobytes()).decode(),
    }
    return whole.model_copy(update=sampled)


def _with_indicators(
    points: np.ndarray, names: Sequence[str] | None, categories: Mapping[int, Sequence[str]]
) -> tuple[np.ndarray, list[str]]:
    """A category's code means nothing to a reader, so each value becomes a column of 0 and 1."""
    columns: dict[str, np.ndarray] = {}
    for place, cells in enumerate(points.T):
        name = _feature_name(names, place)
        indicators = {f"{name} = {value}": cells == category_code(value) for value in categories.get(place, ())}
        columns |= indicators if place in categories else {name: cells}
    return np.array(list(columns.values()), np.float64).reshape(-1, len(points)).T, list(columns)


def _class_name(value: object) -> str | None:
    if value is None or value != value:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _overlaps(table: Contingency) -> list[Overlap]:
    """The fullest cells of the described clusters' confusion matrix."""
    cells: Counter[tuple[int, str]] = Counter()
    shown = table.clusters < DESCRIBED_CLUSTERS
    for cluster, name, count in zip(*(column[shown].tolist() for column in table), strict=True):
        cells[cluster, str(_class_name(name))] += count
    return [(cluster, name, count) for (cluster, name), count in cells.most_common(DESCRIBED_CLUSTERS**2)]


def _is_sparse(points: Matrix) -> bool:
    return not isinstance(points, np.ndarray)


def _squared(points: Matrix) -> Matrix:
    return points.power(2) if _is_sparse(points) else points**2


def _used_columns(points: Matrix) -> tuple[Matrix, np.ndarray]:
    """The points in float64, without the columns that a sparse sample never uses, and the columns kept."""
    if not _is_sparse(points):
        return points.astype(np.float64), np.arange(points.shape[1])
    columns = np.union1d(points.indices, [0])
    return points[:, columns].astype(np.float64), columns


def _clustered_space(points: Matrix, feature_map: FeatureMap | None, is_embedding: bool) -> Matrix:
    if is_embedding:  # A row's length there reflects its degree; its direction tells its cluster.
        return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return points if feature_map is None else feature_map.transform(points)[1]


def _centered(points: Matrix) -> Matrix:
    points, _ = _used_columns(points)
    return points if _is_sparse(points) else points - np.median(points, axis=0)


def _most_central(space: Matrix, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that lie nearest to their mean."""
    members = space[rows]
    center = np.full(len(rows), 1 / len(rows)) @ members
    distances = _squared(members) @ np.ones(len(center)) - 2 * (members @ center)
    return rows[np.argsort(distances, kind="stable")[:_SHOWN]]


def _traits(
    points: Matrix, labels: np.ndarray, sizes: np.ndarray, clusters: list[int], names: Sequence[str] | None
) -> dict[int, list[Trait]]:
    """The features in which each cluster differs most from all other rows."""
    if len(np.unique(labels)) < 2:
        return {}
    points, columns = _used_columns(points)
    origin = np.zeros(len(columns)) if _is_sparse(points) else np.median(points, axis=0)
    points = points if _is_sparse(points) else points - origin
    squares = _squared(points)
    # Small clusters are over-sampled, so a row counts for as many as it stands for.
    weights = sizes[labels] / np.bincount(labels)[labels]
    traits = {}
    for cluster in clusters:
        sides = np.stack([labels == cluster, labels != cluster]) * weights
        sides /= sides.sum(axis=1, keepdims=True)
        means = sides @ points
        gaps = means[0] - means[1]
        spreads = np.sqrt(np.maximum(sides @ squares - means**2, 0).mean(axis=0))
        # A feature that is constant on both sides would have an infinite effect.
        effects = gaps / np.maximum(spreads, np.abs(gaps) / 99 + np.finfo(float).tiny)
        traits[cluster] = [
            Trait(
                feature=_feature_name(names, columns[at]),
                inside=means[0, at] + origin[at],
                outside=means[1, at] + origin[at],
                effect=effects[at],
            )
            for at in np.argsort(-np.abs(effects), kind="stable")[:_SHOWN]
            if abs(effects[at]) >= _NOTABLE_EFFECT
        ]
    return traits


def _feature_name(names: Sequence[str] | None, column: int) -> str:
    return str(names[column]) if names is not None and len(names) else f"column {column}"


def _few_features(points: Matrix, names: Sequence[str] | None) -> list[tuple[str, list[float]]]:
    if _is_sparse(points) or points.shape[1] > _FEW_FEATURES:
        return []
    return [(_feature_name(names, at), column.astype(float).tolist()) for at, column in enumerate(points.T)]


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
