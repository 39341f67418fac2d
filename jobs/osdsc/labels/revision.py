"""Bring an earlier partition up to date, changing only what the graph now clearly speaks against.

A fresh partition proposes the changes. Two clusters' closeness is the resolution below which modularity joins them.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.labels import renumber
from osdsc.labels.merging import average_linkage, merge_tree
from osdsc.labels.polish import polish
from osdsc.labels.sizes import within_sizes
from osdsc.labels.votes import count_votes
from osdsc.settings import Clustering

_SPREADING_ROUNDS = 8
_CLEARLY = 3.0  # A change must be this much better than what it replaces, or chance would undo it at the next fit.
_APART = 0.15  # A closeness at which two groups are apart, however far the others are from each other.
_RESOLUTION = 1.0

Labels = NDArray[np.int32]


def pair_counts(ones: np.ndarray, others: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """Each pair of labels that occurs with neither -1, and its count, commonest first."""
    known, width = (ones >= 0) & (others >= 0), int(others.max(initial=0)) + 1
    pairs, pair_of = np.unique(ones[known].astype(np.int64) * width + others[known], return_inverse=True)
    counts = np.bincount(pair_of, None if weights is None else weights[known])
    order = np.argsort(-counts, kind="stable")
    return *np.divmod(pairs[order], width), counts[order]


def pluralities(groups: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> tuple[Labels, np.ndarray]:
    """Each group's commonest label, or -1 if it has none, and that label's share of those that it has."""
    owners, found, counts = pair_counts(groups, labels, weights)
    n_groups, (present, firsts) = int(groups.max()) + 1, np.unique(owners, return_index=True)
    commonest, shares = np.full(n_groups, -1, np.int32), np.zeros(n_groups)
    commonest[present], shares[present] = found[firsts], counts[firsts] / np.bincount(owners, counts)[present]
    return commonest, shares


def revise(graph: Graph, seeds: Labels, fresh: Labels, settings: Clustering) -> Labels:
    """Labels from 0 for every node, from `seeds` for some of them and -1 for the others."""
    labels = polish(graph, renumber(_spread(graph, seeds, fresh)), resolution=_RESOLUTION)
    fewest, most = settings.fewest_clusters, settings.most_clusters if settings.has_ceiling else graph.n_nodes
    most = min(most, int(graph.sizes.sum()) // settings.min_cluster_size)
    revised = _merged(graph, _split(graph, labels, fresh, fewest, most), fresh, most)
    if revised is not labels:
        revised = polish(graph, revised, resolution=_RESOLUTION)
    return within_sizes(graph, revised, _count(revised), settings)


def _count(labels: Labels) -> int:
    return int(labels.max()) + 1


def _spread(graph: Graph, seeds: Labels, fresh: Labels) -> Labels:
    """A node follows its fresh cluster where the seeds there agree, and else its neighbours."""
    commonest, shares = pluralities(fresh, seeds)
    labels = np.where((seeds < 0) & (shares[fresh] >= 0.9), commonest[fresh], seeds)
    for _ in range(_SPREADING_ROUNDS):
        if labels.min() < 0:
            labels = np.where(labels < 0, count_votes(graph.edges, labels, labels)[1], labels)
    fallback = np.where(commonest < 0, _count(seeds) + np.arange(len(commonest), dtype=np.int32), commonest)
    return np.where(labels < 0, fallback[fresh], labels)


def _closeness(groups: Graph) -> NDArray[np.float64]:
    """Of the two ends of each edge."""
    return groups.weights * groups.volumes.sum() / (groups.volumes[groups.sources()] * groups.volumes[groups.indices])


def _closest(groups: Graph) -> NDArray[np.float64]:
    """Each group's closeness to its closest neighbour, closest first."""
    closest = np.zeros(groups.n_nodes)
    np.maximum.at(closest, groups.sources(), _closeness(groups))
    return -np.sort(-closest)


def _split(graph: Graph, labels: Labels, fresh: Labels, fewest: int, most: int) -> Labels:
    """Cut off the parts that are most of a fresh cluster and stand clearly apart, and others if there are too few."""
    k, n_fresh = _count(labels), _count(fresh)
    cells, part_of = np.unique(labels.astype(np.int64) * n_fresh + fresh, return_inverse=True)
    (homes, proposers), parts = np.divmod(cells, n_fresh), contract(graph, part_of.astype(np.int32))
    inner = homes[parts.sources()] == homes[parts.indices]
    links = np.bincount(parts.sources()[inner], parts.weights[inner], parts.n_nodes)
    rests = np.bincount(homes, parts.volumes)[homes] - parts.volumes
    closeness = links * parts.volumes.sum() / np.maximum(parts.volumes * rests, 1e-30)

    by_size = np.argsort(-parts.sizes, kind="stable")
    offered = np.delete(by_size, np.unique(homes[by_size], return_index=True)[1])  # The largest part stays.
    is_whole = 2 * parts.sizes[offered] > np.bincount(proposers, parts.sizes)[proposers[offered]]
    whole = offered[is_whole][np.argsort(closeness[offered[is_whole]], kind="stable")]
    closest = _closest(contract(parts, homes.astype(np.int32)))
    n_clear = int(np.count_nonzero(closeness[whole] <= max(np.median(closest) / _CLEARLY, _APART)))
    # With no room left, a split takes the place of the closest pair, which must be clearly closer.
    room = max(min(most, n_fresh) - k, 0)
    rivals, surplus = closest[::2], closeness[whole[room:n_clear]][: (k + 1) // 2]
    n_swapped = int(np.count_nonzero(rivals[: len(surplus)] > _CLEARLY * surplus))
    chosen = np.concatenate([whole, offered[~is_whole]])[: max(min(n_clear, room) + n_swapped, fewest - k)]
    if not len(chosen):
        return labels
    homes[chosen] = k + np.arange(len(chosen))
    return homes.astype(np.int32)[part_of]


def _merged(graph: Graph, labels: Labels, fresh: Labels, most: int) -> Labels:
    """Join pairs that lie in one fresh cluster and are clearly closer than is usual, and others if too many remain."""
    if (excess := _count(labels) - _count(fresh)) > 0:
        groups, (proposers, shares) = contract(graph, labels), pluralities(labels, fresh, graph.sizes)
        ones, others, closeness = groups.sources(), groups.indices, _closeness(groups)
        usual = np.median(_closest(groups)[2:]) if groups.n_nodes > 2 else 0.0
        is_clear = (proposers[ones] == proposers[others]) & (np.minimum(shares[ones], shares[others]) > 0.8)
        clear = np.flatnonzero(is_clear & (closeness > _CLEARLY * usual))
        targets, is_taken = np.arange(groups.n_nodes), np.zeros(groups.n_nodes, bool)
        for edge in clear[np.argsort(-closeness[clear], kind="stable")]:
            if excess and not is_taken[pair := [ones[edge], others[edge]]].any():
                targets[pair], is_taken[pair], excess = pair[0], True, excess - 1
        labels = renumber(targets)[labels] if is_taken.any() else labels
    return merge_tree(graph, labels, average_linkage, most).cut(most) if _count(labels) > most else labels
