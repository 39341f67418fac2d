"""Shrink a graph by merging tightly linked nodes. A coarse cut weighs exactly what the fine cut below it does."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.runtime.grouping import group_by
from osdsc.runtime.kernels import Doubles, Floats, Ints, Longs, OutDoubles, OutFloats, OutInts, OutLongs, kernel
from osdsc.runtime.threads import in_blocks

SOLVED_NODES = 4000  # A graph of this size is cheap to search widely.
_BLOCK = 2**16
_ROUNDS = 2
_WEAK = (0.12, 0.04, 0.005, 0.0)  # Tried in turn, until the graph shrinks.
_WEAK_FOR_GROUP = 0.04
_GOOD_SHRINK = 0.8
_MIN_SHRINK = 0.9


class Hierarchy(NamedTuple):
    """Graphs from fine to coarse. Node i of `graphs[level]` is part of node `parents[level][i]` of the next."""

    graphs: list[Graph]
    parents: list[NDArray[np.int32]]

    def descent(self) -> list[tuple[Graph, NDArray[np.int32]]]:
        """Every graph below the coarsest, with its nodes' parents, from the top down."""
        return list(zip(self.graphs[-2::-1], self.parents[::-1], strict=True))

    def ancestors(self) -> NDArray[np.int32]:
        """The coarsest node that each of the finest is part of."""
        nodes = np.arange(self.graphs[-1].n_nodes, dtype=np.int32)
        for parents in reversed(self.parents):
            nodes = nodes[parents]
        return nodes


def coarsen(
    graph: Graph,
    most_nodes: int,
    rng: np.random.Generator,
    *,
    factor: float = 8,
    fewest_nodes: int = 1,
    whole: bool = True,
    local: bool = True,
) -> Hierarchy:
    """Coarsen to about `most_nodes` or a little fewer.

    If the graph is not the `whole`, a node with no edge here may have some elsewhere. Then only linked nodes merge.
    Unless it is `local`, neighbours need not be near in number, and the nodes are grouped on one thread.
    """
    hierarchy = Hierarchy([graph], [])
    while graph.n_nodes > most_nodes:
        step = min(factor, max(1.3 * graph.n_nodes / most_nodes, 2))
        for weak in _WEAK:
            parents = aggregate(graph, rng, factor=step if weak else factor, weak=weak, local=local)
            if parents.max() < _GOOD_SHRINK * graph.n_nodes:
                break
        if parents.max() >= _MIN_SHRINK * graph.n_nodes and whole:
            parents = _bundle_siblings(graph, int(step))
        if not fewest_nodes <= parents.max() + 1 <= _MIN_SHRINK * graph.n_nodes:
            break
        graph = contract(graph, parents)
        hierarchy.graphs.append(graph)
        hierarchy.parents.append(parents)
    return hierarchy


def _bundle_siblings(graph: Graph, size: int) -> NDArray[np.int32]:
    """Group nodes that share their heaviest neighbour, or have none: the leaves of a star, or whole components."""
    by_weight = np.argsort(graph.weights, kind="stable")
    heaviest = np.full(graph.n_nodes, -1)
    heaviest[graph.sources()[by_weight]] = graph.indices[by_weight]
    order = np.lexsort((graph.volumes, heaviest))
    groups = np.empty(graph.n_nodes, np.int32)
    groups[order] = np.cumsum((np.diff(heaviest[order], prepend=-2) != 0) | (np.arange(len(order)) % size == 0)) - 1
    return groups


def aggregate(
    graph: Graph, rng: np.random.Generator, *, factor: float = 8, weak: float = _WEAK[0], local: bool = True
) -> NDArray[np.int32]:
    """Group nodes, about `factor` to a group, by label propagation under a cap on volume. Groups count from 0.

    A node stays alone if no link carries `weak` times what usually leaves a node: it may be a whole small cluster.
    """
    n, block = graph.n_nodes, _BLOCK if local else graph.n_nodes
    cap = 1.6 * factor * float(graph.volumes.mean())
    weak *= _typical_leak(graph)
    groups, shuffle = np.empty(n, np.int32), rng.permutation(min(n, block)).astype(np.int32)

    def group_block(start: int, stop: int) -> int:
        # Shuffled, but within runs short enough to stay in cache.
        visits = shuffle[shuffle < stop - start]
        visits = visits[group_by(visits >> 10, (block >> 10) + 1).order]
        return _propagate(*graph.edges, graph.volumes, start, visits, cap, weak, groups[start:stop])

    offsets = np.cumsum([0, *in_blocks(group_block, n, block, "grouping nodes")], dtype=np.int32)
    return groups + np.repeat(offsets[:-1], block)[:n]


def _typical_leak(graph: Graph) -> float:
    """The median share of a node's volume that leaves it."""
    nodes = np.arange(0, graph.n_nodes, graph.n_nodes // 128 + 1)
    starts, lengths = graph.indptr[nodes], graph.indptr[nodes + 1] - graph.indptr[nodes]
    owners = np.arange(len(nodes)).repeat(lengths)
    edges = np.arange(len(owners)) + (starts + lengths - np.cumsum(lengths))[owners]
    leaks = np.bincount(owners, graph.weights[edges], len(nodes))
    return float(np.median(leaks / np.maximum(graph.volumes[nodes], 1e-300)))


def contract(graph: Graph, groups: NDArray[np.int32], count: int | None = None) -> Graph:
    """The graph whose nodes are the groups. Edges between two groups add up; those inside one go."""
    n_groups = int(groups.max()) + 1 if count is None else count
    members = group_by(groups, n_groups)
    lengths, volumes, sizes = np.empty(n_groups, np.int64), np.empty(n_groups), np.empty(n_groups)

    parts: dict[int, tuple[NDArray[np.int32], NDArray[np.float32]]] = {}

    def contract_block(start: int, stop: int) -> None:
        room = _sum_nodes(graph.indptr, graph.volumes, graph.sizes, *members, start, stop, volumes, sizes) + 1
        indices, weights = np.empty(room, np.int32), np.empty(room, np.float32)
        used = _sum_edges(*graph.edges, groups, *members, start, stop, lengths, indices, weights)
        parts[start] = indices[:used].copy(), weights[:used].copy()

    block = n_groups // min(len(graph.indices) // _BLOCK + 1, 64) + 1
    in_blocks(contract_block, n_groups, block, "merging nodes")
    indptr = np.r_[0, np.cumsum(lengths)]
    coarse = Graph(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32), volumes, sizes)

    def put_block(start: int, stop: int) -> None:
        edges = slice(indptr[start], indptr[stop])
        coarse.indices[edges], coarse.weights[edges] = parts.pop(start)

    in_blocks(put_block, n_groups, block)
    return coarse


def from_edges(
    sources: NDArray[np.int32],
    targets: NDArray[np.int32],
    weights: NDArray[np.float32],
    volumes: NDArray[np.float64],
    sizes: NDArray[np.float64],
) -> Graph:
    """A graph from edges that are listed in both directions. Repeats add up and self-loops go."""
    order, indptr = group_by(sources, len(volumes))
    listed = Graph(indptr, targets[order], weights[order], volumes, sizes)
    return contract(listed, np.arange(len(volumes), dtype=np.int32))


def subgraph(graph: Graph, kept: NDArray[np.bool_]) -> Graph:
    """The kept nodes, in order, with their volumes and the edges among them."""
    numbers = (np.cumsum(kept) - 1).astype(np.int32)
    sources = graph.sources()
    inside = kept[sources] & kept[graph.indices]
    indptr = np.concatenate([[0], np.cumsum(np.bincount(sources[inside], minlength=graph.n_nodes)[kept])])
    return Graph(indptr, numbers[graph.indices[inside]], graph.weights[inside], graph.volumes[kept], graph.sizes[kept])


@kernel
def _propagate(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    volumes: Doubles,
    start: int,
    visits: Ints,
    cap: float,
    weak: float,
    groups: OutInts,
) -> int:
    """Group the nodes from `start` on among themselves, and return the number of groups."""
    n = len(groups)
    filled, links, touched = np.empty(n), np.zeros(n, np.float32), np.empty(n + 1, np.int32)
    for node in range(n):
        groups[node], filled[node] = node, volumes[start + node]
    for _ in range(_ROUNDS):
        for node in visits:
            volume, home, n_touched = volumes[start + node], groups[node], 0
            for edge in range(indptr[start + node], indptr[start + node + 1]):
                other = np.uint64(indices[np.uint64(edge)] - start)
                if other < np.uint64(n):
                    group = np.uint32(groups[other])
                    touched[np.uint64(n_touched)] = group
                    n_touched += links[group] == 0
                    links[group] += weights[np.uint64(edge)]
            filled[home] -= volume
            best, best_pull = home, 0.0
            for place in range(n_touched):
                group = np.uint32(touched[place])
                link, links[group] = links[group], 0
                allowed = (filled[group] + volume <= cap) & (
                    link >= weak * max(volume, filled[group] * _WEAK_FOR_GROUP)
                )
                pull = link * (allowed | (group == home)) / (filled[group] + volume + cap)
                if pull > best_pull:
                    best, best_pull = np.int32(group), pull
            groups[node] = best
            filled[best] += volume
    count = 0
    touched[:] = -1
    for node in range(n):
        if touched[groups[node]] < 0:
            touched[groups[node]] = count
            count += 1
        groups[node] = touched[groups[node]]
    return count


@kernel
def _sum_nodes(
    indptr: Longs,
    volumes: Doubles,
    sizes: Doubles,
    members: Ints,
    member_starts: Longs,
    start: int,
    stop: int,
    coarse_volumes: OutDoubles,
    coarse_sizes: OutDoubles,
) -> int:
    """Add up the groups' volumes and sizes, and return the most edges that they can have."""
    room = 0
    for group in range(start, stop):
        volume, size, n_edges = 0.0, 0.0, 0
        for member in range(member_starts[group], member_starts[group + 1]):
            node = members[member]
            volume, size, n_edges = (
                volume + volumes[node],
                size + sizes[node],
                n_edges + indptr[node + 1] - indptr[node],
            )
        coarse_volumes[group], coarse_sizes[group] = volume, size
        room += min(n_edges, len(coarse_sizes))
    return room


@kernel
def _sum_edges(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    groups: Ints,
    members: Ints,
    member_starts: Longs,
    start: int,
    stop: int,
    lengths: OutLongs,
    coarse_indices: OutInts,
    coarse_weights: OutFloats,
) -> int:
    links, used = np.zeros(len(lengths)), 0
    for group in range(start, stop):
        first = used
        for member in range(member_starts[group], member_starts[group + 1]):
            node = members[member]
            for edge in range(indptr[node], indptr[node + 1]):
                other = np.uint32(groups[np.uint32(indices[np.uint64(edge)])])
                coarse_indices[np.uint64(used)] = other
                used += (links[other] == 0) & (other != group)
                links[other] += weights[np.uint64(edge)]
        links[group] = 0
        for edge in range(first, used):
            coarse_weights[edge], links[coarse_indices[edge]] = links[coarse_indices[edge]], 0
        lengths[group] = used - first
    return used
