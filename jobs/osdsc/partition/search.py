"""The cut search: over-segment the embedding, merge groups down to k, and keep the best partition."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc import kmeans
from osdsc.graph import Graph
from osdsc.graph.coarsen import coarsen, contract
from osdsc.partition.polish import polish
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum


class Choice(NamedTuple):
    labels: NDArray[np.int32]
    k_evidence: list[tuple[int, float]]


def vectors_wanted(k: int) -> int:
    return max(min(3 * k, k + 30), 16, int(1.1 * k))


def search_cuts(graph: Graph, spectrum: Spectrum | None, settings: Clustering, rng: np.random.Generator) -> Choice:
    k, evidence = settings.n_clusters, []
    if k == "auto":
        values = spectrum.values[: settings.max_clusters + 1] + 1e-3
        evidence = sorted(
            ((i + 1, float(values[i + 1] / values[i])) for i in range(1, len(values) - 1)), key=lambda e: -e[1]
        )[:5]
        k = evidence[0][0] if evidence else 1
    starts = []
    if spectrum is None:
        starts.append(coarsen(graph, 6 * k, rng, factor=2).ancestors())
    else:
        most = spectrum.vectors.shape[1]
        for count in sorted({k, (k + most) // 2, most}):
            rows = spectrum.vectors[:, :count]
            rows = np.ascontiguousarray(
                rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30), np.float32
            )
            starts.append(kmeans.nearest_center(rows, kmeans.fit_centers(rows, count, rng, weights=graph.volumes)))
    slack = 0.1 * graph.volumes.sum() / graph.sizes.sum()

    def cost(labels: NDArray[np.int32]) -> float:
        parts = contract(graph, labels)
        shares = parts.volumes / parts.volumes.sum()
        return np.log(((parts.degrees() + slack) / parts.volumes).sum()) + 1.5 * shares @ np.log(shares)

    candidates = [
        polish(graph, _merge(graph, np.unique(start, return_inverse=True)[1].astype(np.int32), k, slack))
        for start in starts
    ]
    return Choice(min(candidates, key=cost), evidence)


def _merge(graph: Graph, labels: NDArray[np.int32], k: int, slack: float) -> NDArray[np.int32]:
    while labels.max() >= k:
        parts = contract(graph, labels)
        links, cuts, volumes = parts.dense(), parts.degrees() + slack, parts.volumes
        change = (
            (cuts + cuts[:, None] - slack - 2 * links) / (volumes + volumes[:, None])
            - cuts / volumes
            - (cuts / volumes)[:, None]
        )
        np.fill_diagonal(change, np.inf)
        a, b = sorted(np.unravel_index(change.argmin(), change.shape))
        labels = np.where(labels == b, a, labels - (labels > b)).astype(np.int32)
    return labels
