"""Merge groups into a tree, the cheapest pairs first. Many merge in each round, so the work is in whole arrays."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.graph.components import root_of
from osdsc.labels import renumber
from osdsc.runtime.grouping import group_by
from osdsc.runtime.kernels import Doubles, Floats, Ints, Longs, OutDoubles, OutIntRows, OutInts, kernel

_PATIENT_ROUNDS = 64


class Pairs(NamedTuple):
    """Pairs of groups, and the weight between each."""

    ones: NDArray[np.int32]
    others: NDArray[np.int32]
    links: NDArray[np.float64]

    def where(self, chosen: np.ndarray | slice) -> "Pairs":
        return Pairs(self.ones[chosen], self.others[chosen], self.links[chosen])


Costs = Callable[[Graph, NDArray[np.int32], Pairs], NDArray[np.float64]]
"""What merging each pair would lose, given the graph of the groups and the group that each leaf is now in."""


class Tree(NamedTuple):
    """Node i is in leaf `leaves[i]`. Merge m joins the groups that hold leaves `ones[m]` and `others[m]`."""

    leaves: NDArray[np.int32]
    ones: NDArray[np.int32]
    others: NDArray[np.int32]

    @property
    def n_leaves(self) -> int:
        return int(self.leaves.max()) + 1

    def cut(self, k: int) -> NDArray[np.int32]:
        """Each node's group when k are left. Cuts of one tree are nested."""
        done = max(self.n_leaves - k, 0)
        return _joined(self.ones[:done], self.others[:done], np.zeros(done), np.zeros(self.n_leaves))[self.leaves]

    def top(self, k: int) -> "Tree":
        """The tree whose leaves are the cut into k."""
        leaves, left = self.cut(k), slice(max(self.n_leaves - k, 0), None)
        groups = np.empty(self.n_leaves, np.int32)
        groups[self.leaves] = leaves
        return Tree(leaves, groups[self.ones[left]], groups[self.others[left]])

    def spans(self) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The nodes in an order that keeps every group together, and each merge's two sides in it, last merge first."""
        places, sides = np.empty(self.n_leaves, np.int32), np.empty((len(self.ones), 4), np.int32)
        _lay_out(self.ones, self.others, places, sides)
        order, starts = group_by(places[self.leaves], self.n_leaves)
        return order, starts[places[sides[::-1]] + np.array([0, 1, 0, 1])]


def adjacent_pairs(groups: Graph) -> Pairs:
    """Each linked pair once. So that all can merge in the end, a group with no link is paired with the largest."""
    room = len(groups.indices) + groups.n_nodes  # Pages that are never written take no memory.
    pairs = Pairs(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
    return pairs.where(slice(_list_pairs(*groups.edges, int(groups.sizes.argmax()), *pairs)))


def average_linkage(groups: Graph, owners: NDArray[np.int32], pairs: Pairs) -> NDArray[np.float64]:
    """The resolution above which modularity keeps a pair apart, inverted (Bonald et al., 2018)."""
    return groups.volumes[pairs.ones] * groups.volumes[pairs.others] / _links(groups, pairs)


def flow_linkage(groups: Graph, owners: NDArray[np.int32], pairs: Pairs) -> NDArray[np.float64]:
    """How long a random walk takes to cross. Unlike the average, it rejoins the halves of a large cluster early."""
    return np.sqrt(groups.volumes[pairs.ones] * groups.volumes[pairs.others]) / _links(groups, pairs)


def _links(groups: Graph, pairs: Pairs) -> NDArray[np.float64]:
    """Groups with no link count as having one row's worth, so that a tiny component is not the last to merge."""
    return np.where(pairs.links > 0, pairs.links, groups.volumes.sum() / groups.sizes.sum())


def merge_tree(graph: Graph, leaves: NDArray[np.int32], costs: Costs, fewest: int = 1) -> Tree:
    """A tree that can be cut into `fewest` groups or more."""
    groups = contract(graph, leaves)
    owners, floors = np.arange(groups.n_nodes, dtype=np.int32), np.full(groups.n_nodes, -np.inf)
    # A merge's height is its cost, or that of a dearer one below it.
    ones, others, heights = owners[:0], owners[:0], np.empty(0)
    for turn in count():
        if groups.n_nodes == 1 or len(owners) <= fewest:
            break
        pairs = adjacent_pairs(groups)
        prices = costs(groups, owners, pairs)
        if np.count_nonzero(heights <= prices.min()) >= len(owners) - fewest:
            break
        chosen = _choose(groups.n_nodes, pairs, prices, forced=(turn / _PATIENT_ROUNDS - 1) / 4)
        pairs, prices, delegates = pairs.where(chosen), prices[chosen], np.empty(groups.n_nodes, np.int32)
        delegates[owners] = np.arange(len(owners))
        parents = _joined(pairs.ones, pairs.others, prices, floors)
        ones, others = np.concatenate([ones, delegates[pairs.ones]]), np.concatenate([others, delegates[pairs.others]])
        heights, groups, owners = np.concatenate([heights, prices]), contract(groups, parents), parents[owners]
        floors, below = np.empty(groups.n_nodes), floors
        floors[parents] = below
    order = np.argsort(heights, kind="stable")
    return Tree(leaves, ones[order], others[order])


def spanning(n_groups: int, pairs: Pairs, prices: NDArray[np.float64]) -> NDArray[np.int64]:
    """The cheapest pairs that together span the groups (Kruskal)."""
    order, heights = np.argsort(prices, kind="stable"), np.zeros(len(prices))
    _joined(pairs.ones[order], pairs.others[order], heights, np.zeros(n_groups))
    return order[~np.isnan(heights)]


def _choose(n_groups: int, pairs: Pairs, prices: NDArray[np.float64], forced: float) -> NDArray[np.int32]:
    """The pairs to merge in this round, cheapest first. Each is some group's best, so they close no cycle.

    A cheap pair that is best for both its groups would merge sooner or later anyway. The cheapest `forced` share go
    regardless, since a hub would take a round for each of its neighbours.
    """
    best = np.full(n_groups, -1, np.int32)
    _find_best(pairs.ones, pairs.others, prices, best)
    offered, votes = np.unique(best[best >= 0], return_counts=True)
    order = np.argsort(prices[offered], kind="stable")
    ranks = np.arange(len(order)) / len(order)
    # Tiny components all pair with the largest group. Any left for later would inherit the height of its merges.
    is_stray = (pairs.links == 0) & (prices < prices.min(initial=np.inf, where=pairs.links > 0))
    return offered[order][(ranks < forced) | ((votes[order] == 2) & (ranks < 1 / 2)) | is_stray[offered[order]]]


def _joined(
    ones: NDArray[np.int32], others: NDArray[np.int32], heights: NDArray[np.float64], floors: NDArray[np.float64]
) -> NDArray[np.int32]:
    """Each group's number after these merges.

    `heights` are raised to `floors`, each group's height so far, and become NaN for a pair that was already joined.
    """
    roots = np.arange(len(floors), dtype=np.int32)
    _unite(ones, others, heights, floors, roots)
    return renumber(roots)


@kernel
def _list_pairs(
    indptr: Longs, indices: Ints, weights: Floats, largest: int, ones: OutInts, others: OutInts, links: OutDoubles
) -> int:
    count = 0
    for one in range(len(indptr) - 1):
        for edge in range(indptr[one], indptr[one + 1]):
            ones[count], others[count], links[count] = one, indices[edge], weights[edge]
            count += one < indices[edge]
    for one in range(len(indptr) - 1):
        ones[count], others[count], links[count] = one, largest, 0
        count += indptr[one] == indptr[one + 1] and one != largest
    return count


@kernel
def _find_best(ones: Ints, others: Ints, prices: Doubles, best: OutInts) -> None:
    for pair in range(len(prices)):
        for group in (ones[pair], others[pair]):
            if best[group] < 0 or prices[pair] < prices[best[group]]:
                best[group] = pair


@kernel
def _unite(ones: Ints, others: Ints, heights: OutDoubles, floors: OutDoubles, roots: OutInts) -> None:
    for merge in range(len(ones)):
        one, other = root_of(roots, int(ones[merge])), root_of(roots, int(others[merge]))
        roots[max(one, other)] = min(one, other)
        floors[min(one, other)] = max(heights[merge], floors[one], floors[other])
        heights[merge] = floors[min(one, other)] if one != other else np.nan
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]
        floors[node] = floors[roots[node]]


@kernel
def _lay_out(ones: Ints, others: Ints, places: OutInts, sides: OutIntRows) -> None:
    """Chain each group's leaves, root first. `sides` gets the first and last leaf of both sides of each merge."""
    roots, lasts, nexts = np.empty_like(places), np.empty_like(places), np.empty_like(places)
    for leaf in range(len(places)):
        roots[leaf] = lasts[leaf] = leaf
    for merge in range(len(ones)):
        one, other = root_of(roots, int(ones[merge])), root_of(roots, int(others[merge]))
        sides[merge, 0], sides[merge, 1], sides[merge, 2], sides[merge, 3] = one, lasts[one], other, lasts[other]
        roots[other], nexts[lasts[one]] = one, other
        lasts[one] = lasts[other]
    leaf = root_of(roots, 0)
    for place in range(len(places)):
        places[leaf], leaf = place, nexts[leaf]
