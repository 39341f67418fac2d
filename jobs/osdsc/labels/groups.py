"""Groups of nodes and the weight between them, kept up to date as they merge."""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.runtime.grouping import group_by

_STRONG = 0.3


class Group:
    def __init__(self, nodes: NDArray[np.int32], size: float, volume: float, links: dict[int, float]) -> None:
        self.nodes, self.size, self.volume, self.links = nodes, size, volume, links
        self.heaviest = max(links.values(), default=0.0)
        self.cut = sum(links.values())


class Groups(dict[int, Group]):
    """The groups of a partition, by label."""

    def __init__(self, graph: Graph, labels: NDArray[np.int32]) -> None:
        parts = contract(graph, labels)
        order, starts = group_by(labels, parts.n_nodes)
        for name, (size, volume) in enumerate(zip(parts.sizes.tolist(), parts.volumes.tolist(), strict=True)):
            edges = slice(parts.indptr[name], parts.indptr[name + 1])
            links = dict(zip(parts.indices[edges].tolist(), parts.weights[edges].tolist(), strict=True))
            self[name] = Group(order[starts[name] : starts[name + 1]], size, volume, links)

    def close_to(self, name: int) -> list[int]:
        """The neighbours whose link is among the heaviest of either end. In many dimensions, all groups touch."""
        group = self[name]
        return [b for b, link in group.links.items() if link >= _STRONG * min(group.heaviest, self[b].heaviest)]

    def absorb(self, kept: int, gone: int) -> None:
        one, other = self[kept], self.pop(gone)
        one.links.pop(gone, None)
        other.links.pop(kept, None)
        for name, link in other.links.items():
            neighbor = self[name]
            del neighbor.links[gone]
            neighbor.links[kept] = one.links[name] = one.links.get(name, 0.0) + link
            neighbor.heaviest = max(neighbor.heaviest, one.links[name])
        nodes = np.concatenate((one.nodes, other.nodes))
        self[kept] = Group(nodes, one.size + other.size, one.volume + other.volume, one.links)


def renumber(labels: NDArray[np.integer]) -> NDArray[np.int32]:
    """The same groups, numbered from 0 with no number unused."""
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int32)[labels]
