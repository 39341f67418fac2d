"""How far each row's label can be trusted: how its neighbours vote, and how far away they are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import Matrix
from osdsc.labels.votes import count_votes
from osdsc.levels import shown
from osdsc.neighbors import Neighbors, exact
from osdsc.result import Fit
from osdsc.runtime.file_rows import kept_rows
from osdsc.runtime.grouping import group_means
from osdsc.runtime.streams import stream

WITNESSES = 15
_MEASURED = 10  # Neighbours whose distances tell how remote a row is.
_REFERENCE_ROWS = 2**16
_STEEPNESS = 3.0
_ROWS_FOR_A_CENTER = 64


class Trust(NamedTuple):
    """A row that has no cluster has confidence 0, runner-up -1 and outlier score 1."""

    confidence: NDArray[np.float32]
    runner_up: NDArray[np.int32]
    outlier: NDArray[np.float32]

    @classmethod
    def none(cls, n_rows: int) -> "Trust":
        return cls(np.zeros(n_rows, np.float32), np.full(n_rows, -1, np.int32), np.ones(n_rows, np.float32))

    def put(self, rows: np.ndarray | slice, found: "Trust") -> None:
        for column, values in zip(self, found, strict=True):
            column[rows] = values

    def among(self, kept: NDArray[np.bool_]) -> "Trust":
        """For all rows, where these were the kept ones."""
        every = Trust.none(len(kept))
        every.put(kept, self)
        return every


class Remoteness(NamedTuple):
    """How far the fitted rows lie from their neighbours: the median, and from there to the 95th percentile."""

    usual: float
    width: float

    @classmethod
    def of(cls, distances: np.ndarray) -> "Remoteness":
        some = distances[:: len(distances) // _REFERENCE_ROWS + 1]
        usual, far = np.quantile(some[np.isfinite(some)], [0.5, 0.95]).tolist() if np.isfinite(some).any() else (0, 0)
        return cls(usual, max(far - usual, 0.05 * usual, 1e-30))

    def outlier(self, distances: np.ndarray) -> NDArray[np.float32]:
        """A half at the 95th percentile. It keeps rising beyond the farthest fitted row, so such rows can be ranked."""
        beyond = _STEEPNESS * ((distances.astype(np.float64) - self.usual) / self.width - 1).clip(-1e9, 1e9)
        return (0.5 + 0.5 * beyond / np.hypot(beyond, 1.5)).astype(np.float32)


def mean_distances(neighbors: Neighbors) -> NDArray[np.float64]:
    """The root mean square distance to the nearest few. Infinite for a row that has no neighbour."""
    ids, squares = neighbors.first(_MEASURED)
    counts = np.count_nonzero(ids >= 0, axis=1)
    totals = np.add.reduce(squares, axis=1, dtype=np.float64, where=ids >= 0)
    return np.where(counts > 0, np.sqrt(np.abs(totals) / np.maximum(counts, 1)), np.inf)


def others_only(neighbors: Neighbors) -> Neighbors:
    """Without the query itself, where it is one of the rows searched: it is no witness for its own label."""
    ids, squares = neighbors
    if ids.shape[1] < 2:
        return neighbors
    is_own = (squares[:, :1] <= 1e-5 * squares[:, 1:2]) & (ids[:, 1:2] >= 0)
    return Neighbors(np.where(is_own, ids[:, 1:], ids[:, :-1]), np.where(is_own, squares[:, 1:], squares[:, :-1]))


def rank_weights(neighbors: Neighbors) -> NDArray[np.float32]:
    """Ranks, unlike distances, mean the same in any number of dimensions."""
    return ((neighbors.ids >= 0) / (1 + np.arange(neighbors.ids.shape[1]) / 3)).astype(np.float32)


def nearest_clusters(points: Matrix, labels: np.ndarray) -> NDArray[np.int32]:
    """For each cluster, the other whose centre is nearest: the runner-up of a row whose neighbours all agree."""
    if not isinstance(points, np.ndarray):
        from osdsc.features.sparse import sketch

        points = sketch(points)
    k = int(labels.max()) + 1
    centers, sizes = group_means(np.ascontiguousarray(points), labels, k, np.ones(len(labels)))
    used, nearest = np.flatnonzero(sizes), np.full(k, -1, np.int32)
    if len(used) > 1:
        nearest[used] = used[exact.nearest_others(centers[used], 1).ids[:, 0]]
    return nearest


def trust_in_neighbors(
    neighbors: Neighbors, voters: np.ndarray, labels: np.ndarray, remoteness: Remoteness, nearest: np.ndarray
) -> Trust:
    """For rows with these labels, whose neighbours are places in `voters`."""
    ids = np.ascontiguousarray(neighbors.ids)
    edges = np.arange(len(ids) + 1) * ids.shape[1], ids.ravel(), rank_weights(neighbors).ravel()
    shares, rivals = count_votes(edges, voters, labels)
    return Trust(shares, np.where(rivals < 0, nearest[labels], rivals), remoteness.outlier(mean_distances(neighbors)))


def trust_in_fit(fit: Fit, points: Matrix | None) -> Trust | None:
    """From the graph that was cut, with no further search, or None if there was none. `points` are the raw rows."""
    if fit.network is None:
        return None
    (graph, rows, neighbors), row_labels = fit.network, shown(fit.levels, fit.labels)
    labels = fit.network.of_nodes(row_labels)
    shares, rivals = count_votes(graph.edges, labels, labels)
    if neighbors is None:  # In a user's graph, a node is remote when little ties it to the others.
        distances = graph.volumes**-0.5
    else:  # A node's other rows are its nearest neighbours.
        copies = np.minimum((graph.sizes - 1) / _MEASURED, 1)
        shares += copies * (1 - shares)
        distances = mean_distances(neighbors) * np.sqrt(1 - copies)
    if points is not None:
        sizes = np.bincount(row_labels + 1)[1:]
        chances = min(_ROWS_FOR_A_CENTER, _REFERENCE_ROWS / len(sizes)) / np.maximum(sizes, 1)
        some = stream(0, "centres").random(len(row_labels)) < np.append(chances, 0)[row_labels]
        members = np.zeros(len(sizes) + 1, np.int64)
        members[row_labels] = np.arange(len(row_labels))
        some[members[np.flatnonzero(sizes)]] = True  # No cluster is without one.
        nearest = nearest_clusters(fit.feature_map.transform(kept_rows(points, some))[1], row_labels[some])
        rivals = np.where(rivals < 0, nearest[labels], rivals)
    of_nodes = Trust(shares, rivals, Remoteness.of(distances).outlier(distances))
    kept = row_labels >= 0
    return Trust._make(column[rows.nodes[kept]] for column in of_nodes).among(kept)
