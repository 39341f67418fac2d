"""Partitions of high modularity at falling resolutions (Blondel et al., 2008; Reichardt and Bornholdt, 2006)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.labels import renumber
from osdsc.labels.judge import Shares
from osdsc.labels.polish import polish

_SEARCHED_AFRESH = 2**16  # Nodes.


class Communities(NamedTuple):
    labels: NDArray[np.int32]
    resolution: float

    @property
    def n_communities(self) -> int:
        return int(self.labels.max()) + 1


def falling_resolutions(graph: Graph, resolution: float, step: float = 2) -> Iterator[Communities]:
    """Ever fewer communities, as the resolution falls, until no two that are linked are left."""
    below = np.arange(graph.n_nodes, dtype=np.int32)
    while True:
        # A large graph gets one round of moves, and the next resolution goes on from its groups.
        is_large = graph.n_nodes > _SEARCHED_AFRESH
        found = _moved(graph, resolution) if is_large else _communities(graph, resolution)
        yield Communities(found[below], resolution)
        if not len((groups := contract(graph, found)).indices):
            return
        if is_large:
            graph, below = groups, found[below]
        resolution /= step


def own_resolution(graph: Graph, labels: NDArray[np.int32]) -> float:
    return likeliest_resolution(*Shares.of(contract(graph, labels))[:2])


def likeliest_resolution(cut: float, chance: float) -> float:
    """That at which modularity is the likelihood of clusters with these `Shares` (Newman, 2016)."""
    if not 0 < cut < 1 - chance:
        return 1.0
    inside, between = (1 - cut) / chance, cut / (1 - chance)
    return float((inside - between) / np.log(inside / between))


def reshuffled(graph: Graph, resolution: float, rng: np.random.Generator) -> Communities:
    """Other communities, from visiting the nodes in another order."""
    places = rng.permutation(graph.n_nodes).astype(np.int32)
    return Communities(_communities(contract(graph, places), resolution)[places], resolution)


def _communities(graph: Graph, resolution: float) -> NDArray[np.int32]:
    """Move nodes while that raises the modularity, and then do the same with their groups."""
    groups = _moved(graph, resolution)
    if groups.max() + 1 == graph.n_nodes:
        return groups
    return _moved(graph, resolution, _communities(contract(graph, groups), resolution)[groups])


def _moved(graph: Graph, resolution: float, labels: NDArray[np.int32] | None = None) -> NDArray[np.int32]:
    labels = np.arange(graph.n_nodes, dtype=np.int32) if labels is None else labels
    return renumber(polish(graph, labels, resolution=resolution, kept_share=0))
