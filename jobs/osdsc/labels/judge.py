"""The one judge of partitions: how deep their boundaries lie, and how much they tell about the edges.

Valleys settle the matter for shapes in few dimensions, where any cut is cheap. Among many clusters in many dimensions
nearly all boundaries are shallow, and there the surprise does (Traag, Aldecoa and Delvenne, 2015).
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import SOLVED_NODES, contract
from osdsc.labels import WORK_BUDGET
from osdsc.labels.merging import Costs, Pairs, adjacent_pairs, spanning
from osdsc.labels.tuning import TUNING, Tuning
from osdsc.labels.valleys import Boundaries, as_boundaries, measure
from osdsc.runtime.grouping import group_by

_CLOSE = 0.3  # Of the heaviest link of either end. In many dimensions all groups touch, but few are close.
_HIGHEST_PRICE = 0.8  # Below 1, so that even among trees a clean cut gains.
_CRUMBS = 0.25  # This share of the clusters may be under this share of the mean size, and loosely knit.
_WALK_WORK = 100  # For each edge.
_GENTLE = 6
_TOO_SMALL = 1e6

Origin = Literal["graph", "ward", "mixture"]


class Context(NamedTuple):
    """What the judge knows of the data besides its graph."""

    dimension: float
    list_dimension: float  # As this graph's lists show it, which may be shorter.
    nodes_per_edge: float
    is_given: bool  # The graph is the user's own.
    has_short_lists: bool = False


def soft_step(ratio: Any, sharpness: Any = _GENTLE) -> Any:
    """From 0 to 1, and a half where the ratio is 1."""
    power = np.minimum(ratio, 100.0) ** sharpness
    return power / (1 + power)


def _luck(boundaries: Boundaries, tuning: Tuning) -> NDArray[np.float64]:
    """The factor by which a level may be off, either way, when few edges cross."""
    return 1 + tuning.luck / np.sqrt(boundaries.links + 0.5)


def heights(boundaries: Boundaries, context: Context, tuning: Tuning = TUNING) -> NDArray[np.float64]:
    """Each level over what an arbitrary cut could reach by chance: real boundaries are below 1."""
    in_this_dimension = soft_step(context.list_dimension / tuning.line_dimension)
    luck = _luck(boundaries, tuning) * tuning.short_list_luck**context.has_short_lists
    return boundaries.levels * luck / (tuning.arbitrary_level * in_this_dimension)


def size_weights(boundaries: Boundaries, k: Any, tuning: Tuning) -> NDArray[np.float64]:
    """Near 1, unless a boundary only cuts off a small part of one of k fair shares."""
    return boundaries.smaller / (boundaries.smaller + tuning.small_share / k)


def boundary_values(boundaries: Boundaries, k: Any, context: Context, tuning: Tuning = TUNING) -> NDArray[np.float64]:
    """Real boundaries beat arbitrary ones, and then large clusters beat small.

    The cost of smallness is bounded. So a few rows that stand apart win against an arbitrary cut through a cluster of
    any size, and lose to a valley between two large ones.
    """
    height = heights(boundaries, context, tuning)
    through_peak = np.clip(height / _luck(boundaries, tuning) ** 2 - 1, 0, 1) * np.minimum(boundaries.smaller * k, 2)
    through_peak *= boundaries.links / (boundaries.links + tuning.peak_links)
    smallness = 1 - size_weights(boundaries, k, tuning)
    costs = tuning.depth_weight * np.log(height) + tuning.peak_cost * through_peak + tuning.small_cost * smallness
    values = -soft_step(height, tuning.sharpness) - costs
    # In many dimensions, a speck that only short lists set apart is a clump of near-duplicates.
    doubt = smallness * context.has_short_lists * soft_step(context.dimension / tuning.wide_dimension)
    return values - doubt * np.maximum(values + 1 + tuning.small_cost, 0)


class Shares(NamedTuple):
    """A partition in three numbers, or several partitions in three arrays."""

    cut: Any  # The share of the weight between clusters.
    chance: Any  # The share that would lie inside them by luck.
    entropy: Any  # Of their volumes.

    @classmethod
    def of(cls, groups: Graph) -> "Shares":
        total = groups.volumes.sum()
        parts = groups.volumes / total
        return cls(groups.weights.sum(dtype=np.float64) / total, parts @ parts, -parts @ np.log(parts))

    @property
    def clean_surprise(self) -> Any:
        """What the surprise would be if nothing were cut."""
        return -np.log(np.clip(self.chance, 1e-12, 1))

    @property
    def surprise(self) -> Any:
        """How unlikely so small a cut is, in nats for each edge."""
        inside, chance = np.clip(1 - self.cut, 1e-12, 1 - 1e-12), np.clip(self.chance, 1e-12, 1 - 1e-12)
        divergence = inside * np.log(inside / chance) + (1 - inside) * np.log((1 - inside) / (1 - chance))
        return np.sign(inside - chance) * divergence


def gains(shares: Shares, by_ward: Any, context: Context, tuning: Tuning = TUNING) -> NDArray[np.float64]:
    """The surprise of each partition, less the price of having so many clusters."""
    surprise, clean = shares.surprise, shares.clean_surprise
    if context.is_given:  # The price of naming each node's cluster, as in a description length.
        price = np.minimum(tuning.node_price * context.nodes_per_edge, _HIGHEST_PRICE)
        return tuning.network_weight * (surprise - price * shares.entropy)
    # Neighbours are alike whatever the partition, so any cut earns a part of what a clean one would. In very many
    # dimensions that part is small, and so is what noisy clusters earn.
    price = np.minimum(tuning.chance_price / context.dimension, tuning.surprise_price)
    credit = tuning.ward_credit * by_ward * (clean > 0)
    return soft_step(context.dimension / tuning.wide_dimension) * (surprise - price * clean + credit)


class Evidence(NamedTuple):
    """A partition into k: the weakest boundaries that span its clusters, or a sample of many, and its shares."""

    k: int
    boundaries: Boundaries
    shares: Shares
    context: Context
    origin: Origin
    n_too_small: int

    @property
    def arbitrary(self) -> float:
        """From 0, when every boundary is real, to 1. A user's graph may have communities and yet no valleys."""
        if self.context.is_given and gains(self.shares, False, self.context) > 0:
            return 0.0
        return float(soft_step(heights(self.boundaries, self.context), TUNING.sharpness).mean())


def partition_values(rivals: list[Evidence], tuning: Tuning = TUNING) -> NDArray[np.float64]:
    """The value of each partition into k. While the constants are being fitted they are columns, and this has rows."""
    k, origins = rivals[0].k, np.array([each.origin for each in rivals])
    valleys = [boundary_values(each.boundaries, k, each.context, tuning).mean(axis=-1) for each in rivals]
    shares = Shares(*np.transpose([each.shares for each in rivals]))
    gained = tuning.gain_weight * (k - 1) * gains(shares, origins == "ward", rivals[0].context, tuning)
    too_small = _TOO_SMALL * np.array([each.n_too_small for each in rivals])
    return np.stack(valleys, axis=-1) + gained + tuning.mixture_credit * (origins == "mixture") - too_small


@dataclass(frozen=True, eq=False)
class Judge:
    """Measures partitions of one graph into k."""

    graph: Graph
    context: Context
    k: int
    min_size: int

    def evidence(self, labels: NDArray[np.int32], origin: Origin, scored: Graph) -> Evidence:
        """Surprise is taken on `scored`, which has the same nodes, so that it compares between graphs."""
        groups = contract(self.graph, labels)
        boundaries = as_boundaries(self._spanning_boundaries(labels, groups))
        groups = groups if scored is self.graph else contract(scored, labels)
        # Asked for more clusters than the data has, the surprise would keep those whole and chip crumbs off them.
        are_crumbs = (groups.sizes < _CRUMBS * groups.sizes.mean()) & (3 * groups.degrees() > groups.volumes)
        n_too_small = int(
            np.sum(groups.sizes < self.min_size) + max(are_crumbs.sum() - _CRUMBS * self.k - self.k**0.5, 0)
        )
        return Evidence(self.k, boundaries, Shares.of(groups), self.context, origin, n_too_small)

    def _spanning_boundaries(self, labels: NDArray[np.int32], groups: Graph) -> NDArray[np.float64]:
        # Each boundary takes a walk through both its clusters, and the largest may border on all the others.
        work = _WALK_WORK * len(self.graph.indices) * groups.volumes.max() / groups.volumes.mean()
        if stride := int(max(work / WORK_BUDGET, groups.n_nodes / SOLVED_NODES)):  # Then some stand for all.
            some = np.arange(0, groups.n_nodes, stride + 1, dtype=np.int32)
            some = some[np.diff(groups.indptr)[some] > 0]
            edges = [
                start + groups.weights[start:stop].argmax() for start, stop in groups.indptr[np.c_[some, some + 1]]
            ]
            if edges:
                return self._measure(labels, Pairs(some, groups.indices[edges], groups.weights[edges].astype(float)))
        pairs = adjacent_pairs(groups)
        close = _are_close(groups, pairs)
        # What close pairs leave unconnected is spanned by the heaviest of the other links.
        close[spanning(groups.n_nodes, pairs, np.where(close, -np.inf, -pairs.links))] = True
        pairs = pairs.where(close)
        table = self._measure(labels, pairs)
        return table[spanning(groups.n_nodes, pairs, boundary_values(as_boundaries(table), self.k, self.context))]

    def merge_costs(self, leaves: NDArray[np.int32]) -> Costs:
        """For `merge_tree`: what each boundary is worth. A pair that has not changed is measured once."""
        known: dict[tuple[int, int], float] = {}

        def costs(groups: Graph, owners: NDArray[np.int32], pairs: Pairs) -> NDArray[np.float64]:
            close, names = _are_close(groups, pairs), np.empty(groups.n_nodes, np.int64)
            names[owners] = np.arange(len(owners))
            names += np.bincount(owners) * len(owners)  # A group is known by its last leaf and its count of them.
            near = pairs.where(close)
            keys = list(zip(names[near.ones].tolist(), names[near.others].tolist(), strict=True))
            values = np.array([known.get(key, np.nan) for key in keys])
            new = np.isnan(values)
            found = as_boundaries(self._measure(owners[leaves], near.where(new)))
            is_too_small = found.smaller * groups.sizes.sum() < self.min_size - 0.5
            values[new] = boundary_values(found, self.k, self.context) - _TOO_SMALL * is_too_small
            known.update(zip(keys, values.tolist(), strict=True))
            prices = np.full(len(close), np.inf)
            prices[close] = values
            return prices

        return costs

    def _measure(self, labels: NDArray[np.int32], pairs: Pairs) -> NDArray[np.float64]:
        order, starts = group_by(labels, int(labels.max()) + 1)
        ends = np.column_stack([pairs.ones, pairs.ones + 1, pairs.others, pairs.others + 1])
        return measure(self.graph, order, starts[ends])


def _are_close(groups: Graph, pairs: Pairs) -> NDArray[np.bool_]:
    heaviest = np.zeros(groups.n_nodes, np.float32)
    np.maximum.at(heaviest, groups.sources(), groups.weights)
    return pairs.links >= _CLOSE * np.minimum(heaviest[pairs.ones], heaviest[pairs.others])
