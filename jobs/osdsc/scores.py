"""How good a clustering is: agreement with known classes, and the silhouette."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from osdsc.errors import InputError
from osdsc.features import is_sparse
from osdsc.runtime.file_rows import FileRows
from osdsc.runtime.streams import stream
from osdsc.runtime.threads import in_blocks, thread_pool

if TYPE_CHECKING:
    from osdsc.features.feature_map import FeatureMap

# Work that a silhouette may take, in multiply-adds. It is exact when that fits, and sampled otherwise.
QUICK = 5.5e8
THOROUGH = 2e11
EXACT = math.inf

_AGREEMENTS = ("rand", "ari", "nmi", "accuracy")
_CUTS = ("modularity", "conductance")
_PAIR_OVERHEAD = 100  # the square root and the sums of one distance, in multiply-adds
_MOST_SAMPLED_PAIRS = 1e8  # the standard error is then about 0.001, and halving it takes 16 times as many
_MIN_QUERIES = 128
_MIN_REFERENCES = 32  # a cluster; with fewer, noise decides which other cluster is nearest
_MOST_REFERENCES, _RIVALS = 2**15, 3  # Beyond these, each query is measured against its few nearest clusters.
_BLOCK_QUERIES = 32
_BLOCK_PAIRS = 1 << 23
_LARGEST = 1e100  # so that no square overflows


@dataclass(frozen=True)
class Scores:
    """A score is None where it is undefined, and `reasons` then says why, under the score's name."""

    rand: float | None = None
    ari: float | None = None
    nmi: float | None = None
    accuracy: float | None = None
    silhouette: float | None = None
    silhouette_error: float | None = None  # standard error; 0 when exact
    modularity: float | None = None  # of a graph
    conductance: float | None = None  # of a graph: the mean over its clusters
    unclustered: int = 0
    coverage: dict[str, float] = field(default_factory=dict)  # the share of all rows that each score speaks for
    reasons: dict[str, str] = field(default_factory=dict)


class Contingency(NamedTuple):
    """Row counts of (cluster, class) pairs. A pair may repeat, so the tables of several pieces can be concatenated."""

    clusters: np.ndarray
    classes: np.ndarray
    counts: np.ndarray


def score(
    labels: np.ndarray,
    truth: np.ndarray | None = None,
    points: Any = None,
    seed: int = 0,
    *,
    budget: float = QUICK,
    space: FeatureMap | None = None,
    threads: int | Literal["auto"] = "auto",
) -> Scores:
    """Score labels (n,) against classes (n,) and dense or sparse points (n, d), leaving out rows labelled -1.

    The silhouette is Euclidean on the points as given, or sees raw rows as `space` does: reshaped, scaled and under its
    metric. It is never projected, which would flatter it.
    """
    labels, truth = np.asarray(labels), None if truth is None else np.asanyarray(truth)
    points = None if points is None else as_rows(points)
    for name, given in ("truth", truth), ("input", points):
        if given is not None and given.shape[0] != len(labels):
            raise InputError(f"there are {len(labels):,} labels but the {name} has {given.shape[0]:,} rows")
    scores = agreement(table := None if truth is None else contingency(labels, truth))
    with thread_pool(threads):
        scores = with_silhouette(scores, points, labels, seed, budget=budget, space=space)
    return with_coverage(scores, table, len(labels), int(np.count_nonzero(labels < 0)))


def with_coverage(scores: Scores, table: Contingency | None, n_rows: int, unclustered: int) -> Scores:
    """Leaving out the hard rows raises every score, so each comes with the share of the rows that it covers."""
    known = 0 if table is None else int(table.counts.sum())
    counts = dict.fromkeys(_AGREEMENTS, known) | {"silhouette": n_rows - unclustered}
    coverage = {name: count / n_rows for name, count in counts.items() if getattr(scores, name) is not None}
    return replace(scores, unclustered=unclustered, coverage=coverage)


def with_cuts(scores: Scores, affinity: Any, labels: np.ndarray) -> Scores:
    """Add the modularity and conductance on a square affinity matrix, without the nodes labelled -1."""
    from osdsc.graph.affinity import from_matrix

    graph, (rows, clusters, sizes) = from_matrix(affinity), _clustered(labels)
    of_node = np.full(len(labels), -1)
    of_node[rows] = clusters
    ones, others = of_node[graph.sources()], of_node[graph.indices]
    kept = (ones >= 0) & (others >= 0)
    volumes = np.bincount(ones[kept], graph.weights[kept], len(sizes))
    cuts = np.bincount(ones[kept], graph.weights[kept] * (ones != others)[kept], len(sizes))
    if not (whole := volumes.sum()):
        return replace(scores, reasons=scores.reasons | dict.fromkeys(_CUTS, "no edge joins two clustered nodes"))
    smaller = np.minimum(volumes, whole - volumes)
    conductance = float(np.mean(cuts[smaller > 0] / smaller[smaller > 0])) if smaller.any() else None
    return replace(
        scores,
        modularity=float(1 - cuts.sum() / whole - np.square(volumes / whole).sum()),
        conductance=conductance,
        coverage=scores.coverage | dict.fromkeys(_CUTS[: 1 + (conductance is not None)], len(rows) / len(labels)),
        reasons=scores.reasons | ({"conductance": "it needs at least two clusters"} if conductance is None else {}),
    )


def contingency(labels: np.ndarray, truth: np.ndarray) -> Contingency:
    """Count the clustered rows whose class is known: not masked, NaN or None."""
    known = (labels >= 0) & ~np.ma.getmaskarray(truth)
    truth = np.ma.getdata(truth)
    if truth.dtype.kind in "fO":
        known &= truth == truth
    if truth.dtype.kind == "O":
        known &= truth != np.array(None)
    if not known.all():
        labels, truth = labels[known], truth[known]
    return _tally(labels, truth)


def agreement(table: Contingency | None) -> Scores:
    """Rand, adjusted Rand, NMI (over the mean entropy) and accuracy under the best one-to-one matching."""
    if table is None or not table.counts.sum():
        reason = "no truth was given" if table is None else "no clustered row has a known class"
        return Scores(reasons=dict.fromkeys(_AGREEMENTS, reason))
    clusters, classes, counts = _tally(_encode(table.clusters)[1], _encode(table.classes)[1], table.counts)
    cluster_sizes, class_sizes = np.bincount(clusters, counts), np.bincount(classes, counts)
    n_rows = int(counts.sum())

    pairs, both = math.comb(n_rows, 2), _pairs_within(counts)
    same_cluster, same_class = _pairs_within(cluster_sizes), _pairs_within(class_sizes)
    disagreeing = same_cluster + same_class - 2 * both
    if not disagreeing:
        return Scores(rand=1.0, ari=1.0, nmi=1.0, accuracy=1.0)
    chance = 2 * same_cluster * same_class
    entropies = _entropy(cluster_sizes) + _entropy(class_sizes)
    return Scores(
        rand=(pairs - disagreeing) / pairs,
        ari=(2 * both * pairs - chance) / ((same_cluster + same_class) * pairs - chance),
        nmi=max(0.0, 2 * (entropies - _entropy(counts)) / entropies),
        accuracy=_matched_rows(clusters, classes, counts) / n_rows,
    )


def with_silhouette(
    scores: Scores,
    points: Any,
    labels: np.ndarray,
    seed: int = 0,
    *,
    budget: float = QUICK,
    n_rows: int | None = None,
    space: FeatureMap | None = None,
) -> Scores:
    """Add the mean silhouette. Give `n_rows` when the points are a uniform sample of that many rows."""
    if points is None:
        return replace(scores, reasons=scores.reasons | {"silhouette": "there are no features to measure"})
    rows, clusters, sizes = _clustered(labels)
    if not 1 < len(sizes) < len(rows):
        reason = "every row is its own cluster" if len(sizes) > 1 else "it needs at least two clusters"
        return replace(scores, reasons=scores.reasons | {"silhouette": reason})

    width = 2 * points.nnz / len(labels) + _PAIR_OVERHEAD if is_sparse(points) else points.shape[1]
    rng, share = stream(seed, "silhouette"), len(labels) / (n_rows or len(labels))
    queries, references = _draw(clusters, sizes, budget / (width + _PAIR_OVERHEAD), rng)
    if len(references) > _MOST_REFERENCES and len(queries) * _RIVALS < len(sizes) / 2:
        references = _of_near_clusters(points, space, rows, clusters, queries, references)
        present = np.unique(clusters[references])
        sizes, clusters = sizes[present], present.searchsorted(clusters)  # Right for the rows that are looked at.
    owners = clusters[references]
    drawn = np.bincount(owners)
    undrawn = 1 - share * drawn / sizes

    def centered(values: np.ndarray) -> np.ndarray:
        return (values - (np.bincount(owners, values) / drawn)[owners]) * np.sqrt(undrawn)[owners]

    halves = centered(rng.choice([-1.0, 1.0], len(references))) if undrawn.any() else None
    values, corrections, influence = _silhouettes(points, space, rows, clusters, queries, references, halves)

    # Three doubts: which rows were scored, which rows stood in for each cluster, and the correction itself.
    variance = values.var(ddof=1) / len(queries) * (1 - share * len(queries) / len(rows))
    variance += np.square(centered(influence)).sum() + corrections.mean() ** 2
    return replace(scores, silhouette=float(np.mean(values + corrections)), silhouette_error=math.sqrt(variance))


def silhouette_values(points: Any, labels: np.ndarray, space: FeatureMap | None = None) -> np.ndarray:
    """The exact silhouette of each row: 0 in a cluster of one, NaN if unclustered. Takes time n^2, memory n."""
    points, (rows, clusters, sizes) = as_rows(points), _clustered(np.asarray(labels))
    if len(sizes) < 2:
        raise InputError("the silhouette needs at least two clusters")
    values = np.full(len(labels), np.nan)
    by_cluster = np.argsort(clusters, kind="stable")
    values[rows] = _silhouettes(points, space, rows, clusters, np.arange(len(rows)), by_cluster)[0]
    return values


def as_rows(points: Any) -> Any:
    """Any sparse matrix as CSR, and a data frame or nested list as an array."""
    return (
        points.tocsr() if hasattr(points, "tocsr") else points if isinstance(points, FileRows) else np.asarray(points)
    )


def _encode(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each value's place among them. Small integers need no sort."""
    if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() <= len(values):
        present = np.bincount(values) > 0
        return np.flatnonzero(present), values if present.all() else (np.cumsum(present) - 1)[values]
    return np.unique(values, return_inverse=True)


def _tally(clusters: np.ndarray, classes: np.ndarray, counts: np.ndarray | None = None) -> Contingency:
    (cluster_names, clusters), (class_names, classes) = _encode(clusters), _encode(classes)
    cells, cell_of = _encode(clusters.astype(np.int64) * len(class_names) + classes)
    rows, columns = np.divmod(cells, len(class_names))
    return Contingency(cluster_names[rows], class_names[columns], np.bincount(cell_of, counts).astype(np.int64))


def _pairs_within(sizes: np.ndarray) -> int:
    """Counted in Python's integers, since products of pair counts pass 2^63 at 100,000 rows."""
    distinct, repeats = np.unique(sizes, return_counts=True)
    return sum(math.comb(int(size), 2) * int(repeat) for size, repeat in zip(distinct, repeats, strict=True))


def _entropy(sizes: np.ndarray) -> float:
    shares = sizes[sizes > 0] / sizes.sum()
    return float(-shares @ np.log(shares))


def _matched_rows(clusters: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> int:
    few, many = sorted((clusters, classes), key=np.max)
    by_count = np.argsort(-counts, kind="stable")
    favourites = by_count[np.unique(few[by_count], return_index=True)[1]]
    if np.bincount(many[favourites]).max() == 1:  # no two want the same partner, so nothing needs solving
        return int(counts[favourites].sum())

    from scipy import sparse

    # A spare partner for each makes a full matching exist; every weight is one more than its count.
    weights = sparse.hstack([sparse.coo_array((counts + 1.0, (few, many))), sparse.eye_array(len(favourites))]).tocsr()
    matching = sparse.csgraph.min_weight_full_bipartite_matching(weights, maximize=True)
    return int(weights[matching].sum()) - len(favourites)


def _clustered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The clustered rows, their clusters numbered without gaps, and the clusters' sizes."""
    rows = np.flatnonzero(labels >= 0)
    clusters = _encode(labels if len(rows) == len(labels) else labels[rows])[1]
    return rows, clusters, np.bincount(clusters)


def _draw(
    clusters: np.ndarray, sizes: np.ndarray, pairs: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows to score, drawn uniformly, and rows to measure them against, drawn from every cluster and sorted by it."""
    n_rows = len(clusters)
    if n_rows**2 <= pairs:
        return np.arange(n_rows), np.argsort(clusters, kind="stable")
    pairs = min(pairs, _MOST_SAMPLED_PAIRS)
    rates = np.maximum(math.sqrt(2 * pairs) / n_rows, _MIN_REFERENCES / sizes).astype(np.float32)
    references = np.flatnonzero(rng.random(n_rows, np.float32) < rates[clusters])
    n_queries = min(n_rows, max(_MIN_QUERIES, int(pairs / len(references))))
    queries = np.sort(rng.choice(n_rows, n_queries, replace=False))
    return queries, references[np.argsort(clusters[references], kind="stable")]


def _of_near_clusters(
    points: Any,
    space: FeatureMap | None,
    rows: np.ndarray,
    clusters: np.ndarray,
    queries: np.ndarray,
    references: np.ndarray,
) -> np.ndarray:
    """The references in the queries' own clusters and in the nearest others, found without holding them all."""
    owners = clusters[references]
    distances_from = _Distances(points, space, rows[queries])

    def nearest_in(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        first, last = owners.searchsorted([start, stop])
        drawn = np.bincount(owners[first:last] - start)
        means = np.add.reduceat(distances_from(rows[references[first:last]]), np.cumsum(drawn) - drawn) / drawn[:, None]
        nearest = np.argsort(means, axis=0)[:_RIVALS]
        return np.take_along_axis(means, nearest, 0), nearest + start

    k = int(owners[-1]) + 1
    means, near = map(np.concatenate, zip(*in_blocks(nearest_in, k, 1 + 2048 * k // len(references)), strict=True))
    near = np.take_along_axis(near, np.argsort(means, axis=0)[:_RIVALS], 0)
    return references[np.isin(owners, np.append(near, clusters[queries]))]


def _silhouettes(
    points: Any,
    space: FeatureMap | None,
    rows: np.ndarray,
    clusters: np.ndarray,
    queries: np.ndarray,
    references: np.ndarray,
    halves: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's silhouette, its correction for sampling, and each reference's first-order share of their mean.

    Queries and references are places in `rows`; the references are sorted by cluster and cover every one. When they
    are only a sample, `halves` splits each cluster's in two by sign.
    """
    distances_from = _Distances(points, space, rows[references])
    drawn = np.bincount(clusters[references])
    starts = np.cumsum(drawn) - drawn
    is_reference = np.zeros(len(rows), bool)
    is_reference[references] = True

    def score_block(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        block, each = queries[start:stop], np.arange(stop - start)
        own = clusters[block]
        distances = distances_from(rows[block])
        sums = np.add.reduceat(distances, starts, axis=1)
        companions = drawn[own] - is_reference[block]
        inside = sums[each, own] / np.maximum(companions, 1)
        means = sums / drawn
        means[each, own] = np.inf
        nearest, outside = means.argmin(axis=1), means.min(axis=1)
        larger = np.maximum(inside, outside)
        larger[(larger == 0) | (companions == 0)] = np.inf  # such a row scores 0
        values = (outside - inside) / larger
        if halves is None:
            return values, np.zeros_like(values), 0.0

        # The least of many noisy means is too low. Choosing by one half and measuring by the other is too high.
        # The truth lies between them.
        noise = np.add.reduceat(distances * halves, starts, axis=1) / drawn
        crossed = sum((means - side)[each, (means + side).argmin(axis=1)] for side in (noise, -noise)) / 2
        corrected = (outside + crossed) / 2
        corrections = (corrected - inside) / np.maximum(larger, corrected) - values
        slopes = np.zeros_like(sums)
        slopes[each, own] = -outside / larger**2 / drawn[own]
        slopes[each, nearest] = inside / larger**2 / drawn[nearest]
        return values, corrections, np.einsum("qr,qr->r", np.repeat(slopes, drawn, axis=1), distances)

    block = max(1, min(_BLOCK_QUERIES, _BLOCK_PAIRS // len(references)))
    values, corrections, influences = zip(*in_blocks(score_block, len(queries), block), strict=True)
    return (
        np.concatenate(values),
        np.concatenate(corrections),
        sum(influences, np.zeros(len(references))) / len(queries),
    )


class _Distances:
    """Distances from any rows to a fixed set of rows, by one matrix product in double precision."""

    def __init__(self, points: Any, space: FeatureMap | None, targets: np.ndarray) -> None:
        self._points, self._dense = points, not is_sparse(points)
        self._cosine, self._scales = (space.cosine, space.scales) if space else (False, None)
        self._centre, self._reshaped = np.zeros(1), space.reshaping.apply if space else lambda rows: rows
        if self._dense and not self._cosine:
            # A large offset would cancel every digit in |x|^2 - 2xy + |y|^2.
            some = targets[:: len(targets) // 32 + 1]
            self._centre = np.sort(self._reshaped(points[some]), axis=0)[len(some) // 2].astype(np.float64)
        taken, self._norms = self._take(targets)
        self._targets = taken.T if self._dense else taken.T.tocsr()

    def _take(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        if self._dense:
            taken = self._reshaped(self._points[rows]) - self._centre
            if self._scales is not None:
                taken /= self._scales
            np.clip(taken, -_LARGEST, _LARGEST, out=taken)
            return taken, np.einsum("ij,ij->i", taken, taken)
        taken = self._points[rows].astype(np.float64)
        if self._scales is not None:
            taken.data /= self._scales[taken.indices]
        return taken, taken.multiply(taken) @ np.ones(taken.shape[1])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        taken, norms = self._take(rows)
        squares = (-2 * taken) @ self._targets
        squares = squares if self._dense else squares.toarray()
        if self._cosine:
            lengths = np.sqrt(norms)[:, None] * np.sqrt(self._norms)
            return np.abs(1 + squares / (2 * np.maximum(lengths, 1e-300)))
        squares += norms[:, None]
        squares += self._norms
        return np.sqrt(np.abs(squares, out=squares), out=squares)
