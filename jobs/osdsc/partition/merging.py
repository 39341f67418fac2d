"""Merge groups, least worthy boundary first, and judge a partition by the boundaries that it keeps."""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.grouping import group_by
from osdsc.partition.valleys import Valleys

_HALF_REAL = 0.6  # The valley level at which a boundary counts as half real.
_SHARPNESS = 6.0
_BALANCE = 0.6
_STRONG = 0.3  # Of a group's heaviest link. Lighter ones are not where it would merge.
_GAP_FLOW = 1e-3
_GAP_WORTH = 0.3
_GAP_SHARE = 0.1
_FORCED = 1e3


class Merge(NamedTuple):
    """Group `gone` joined group `kept`, across a boundary of this valley level and worth."""

    kept: int
    gone: int
    level: float
    size: float
    worth: float


class Judge:
    """The rule that chooses. Real boundaries beat arbitrary ones, and among equally real ones, large beats small."""

    def __init__(self, graph: Graph, k: int, min_size: int) -> None:
        self.graph = graph
        self.pace = float(graph.degrees().sum() / graph.volumes.sum()) or 1.0
        self._fair_size = float(graph.sizes.sum()) / k
        self._min_size = min_size

    def realness(self, level: float, link: float, one: "_Group", other: "_Group") -> float:
        realness = -math.log1p((level / _HALF_REAL) ** _SHARPNESS)
        # Every gap has the same level. The wider one wins, unless it only cuts off a speck.
        smaller = min(one.size, other.size)
        flow = link / min(one.volume, other.volume) / self.pace
        gate = smaller / (smaller + _GAP_SHARE * self._fair_size)
        realness += _GAP_WORTH * gate * math.log(min(max(_GAP_FLOW / max(flow, 1e-300), 1), 1e9))
        return realness - _FORCED * (smaller < self._min_size)

    def worth(self, level: float, link: float, one: "_Group", other: "_Group") -> float:
        """What a partition's value loses if these two groups merge."""
        return self.realness(level, link, one, other) + _BALANCE * math.log(1 / (1 / one.size + 1 / other.size))

    def value(self, labels: NDArray[np.int32]) -> float:
        """The balance of the sizes, plus the realness of the k - 1 weakest boundaries that together span the clusters."""
        groups, valleys = _groups(self.graph, labels), Valleys(self.graph, self.pace)
        pairs = {(min(a, b), max(a, b)) for a, group in groups.items() for b in group.strong()}
        boundaries = [
            (
                self.realness(
                    valleys.level(groups[a].nodes, groups[b].nodes), groups[a].links[b], groups[a], groups[b]
                ),
                a,
                b,
            )
            for a, b in pairs
        ]
        total = _BALANCE * sum(math.log(group.size) for group in groups.values())
        trees = np.arange(len(groups))
        for realness, a, b in sorted(boundaries) + self._loose_ends(groups):
            if trees[a] != trees[b]:
                total += realness
                trees[trees == trees[a]] = trees[b]
        return total

    def _loose_ends(self, groups: dict[int, "_Group"]) -> list[tuple[float, int, int]]:
        """Boundaries for what strong links leave unconnected: light links count as gaps, and so does no link."""
        pairs = [(a, b, link) for a, group in groups.items() for b, link in group.links.items() if a < b]
        light = sorted((self.realness(0, link, groups[a], groups[b]), a, b) for a, b, link in pairs)
        return light + [(self.realness(0, 0, groups[0], groups[b]), 0, b) for b in groups]

    def merge(self, labels: NDArray[np.int32], k: int) -> list[Merge]:
        """The merges that bring the groups down to k."""
        groups, valleys = _groups(self.graph, labels), Valleys(self.graph, self.pace)
        queue: list[tuple[float, int, int, float, float, bool]] = []
        queued: set[tuple[int, int, float]] = set()

        def offer(a: int, b: int, guess: float | None = None) -> None:
            one, other = groups[a], groups[b]
            state = (min(a, b), max(a, b), one.size + other.size)
            if guess is None or state not in queued:
                queued.add(state)
                level = valleys.level(one.nodes, other.nodes) if guess is None else guess
                heapq.heappush(queue, (self.worth(level, one.links[b], one, other), *state, level, guess is None))

        def offer_around(a: int) -> None:
            # Measuring waits until a pair reaches the front. Until then it is assumed to have no valley.
            for b in groups[a].links:
                if groups[a].is_strong(b) or groups[b].is_strong(a):
                    offer(a, b, _ASSUMED_LEVEL)

        for name in groups:
            offer_around(name)
        merges = []
        while len(groups) > k:
            if queue:
                worth, a, b, size, level, measured = heapq.heappop(queue)
                if a not in groups or b not in groups or groups[a].size + groups[b].size != size:
                    continue
                if not measured:
                    offer(a, b)
                    continue
            else:
                a, b = heapq.nsmallest(2, groups, key=lambda name: groups[name].size)
                level, worth = 0.0, self.worth(0, 0, groups[a], groups[b])
            merges.append(Merge(a, b, level, min(groups[a].size, groups[b].size), worth))
            _absorb(groups, a, b)
            offer_around(a)
        return merges


_ASSUMED_LEVEL = 1.2


def apply_merges(labels: NDArray[np.int32], merges: list[Merge]) -> NDArray[np.int32]:
    names = np.arange(labels.max() + 1)
    for merge in reversed(merges):
        names[merge.gone] = names[merge.kept]
    return renumber(names)[labels]


def renumber(labels: NDArray[np.integer]) -> NDArray[np.int32]:
    """The same groups, numbered from 0 with no number unused."""
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int32)[labels]


class _Group:
    def __init__(self, nodes: NDArray[np.int32], size: float, volume: float, links: dict[int, float]) -> None:
        self.nodes, self.size, self.volume, self.links = nodes, size, volume, links
        self.heaviest = max(links.values(), default=0.0)

    def is_strong(self, other: int) -> bool:
        return self.links[other] >= _STRONG * self.heaviest

    def strong(self) -> list[int]:
        return [other for other in self.links if self.is_strong(other)]


def _groups(graph: Graph, labels: NDArray[np.int32]) -> dict[int, _Group]:
    parts = contract(graph, labels)
    order, starts = group_by(labels, parts.n_nodes)
    groups = {}
    for name, (size, volume) in enumerate(zip(parts.sizes.tolist(), parts.volumes.tolist(), strict=True)):
        edges = slice(parts.indptr[name], parts.indptr[name + 1])
        links = dict(zip(parts.indices[edges].tolist(), parts.weights[edges].tolist(), strict=True))
        groups[name] = _Group(order[starts[name] : starts[name + 1]], size, volume, links)
    return groups


def _absorb(groups: dict[int, _Group], kept: int, gone: int) -> None:
    one, other = groups[kept], groups.pop(gone)
    one.links.pop(gone, None)
    other.links.pop(kept, None)
    for name, link in other.links.items():
        neighbor = groups[name]
        del neighbor.links[gone]
        neighbor.links[kept] = one.links[name] = one.links.get(name, 0.0) + link
        neighbor.heaviest = max(neighbor.heaviest, one.links[name])
    nodes = np.concatenate((one.nodes, other.nodes))
    groups[kept] = _Group(nodes, one.size + other.size, one.volume + other.volume, one.links)
