"""The rule that chooses among partitions: real boundaries beat arbitrary ones, and then large clusters beat small.

Both terms are bounded, and the first has the wider range. So a speck that stands apart wins against an arbitrary cut
through a cluster of any size, and loses to a valley between two large ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.labels.groups import Group, Groups
from osdsc.labels.valleys import Valleys

_ARBITRARY_COST = 6.5
_HALF_REAL = 0.84  # The valley level at which a boundary pays half of that cost.
_SHARPNESS = 9.0
_SLOPE = 0.5  # Orders the boundaries that are all real, or all arbitrary.
_PEAK_COST = 4.0  # More, for a boundary so high that it runs through a cluster's peak.
_PEAK_LEVELS = (1.15, 1.55)
_PEAK_ROWS = 1000  # Between small groups, every level is high.
_LUCK = 0.2  # A boundary of few edges can look deep by chance.
_LEAK = 1.2
_FEW_ROWS = 5.0
_BALANCE = 1.8
_SPECK = 0.1  # Of a fair share of the rows. Well below it, size hardly matters.
_GAP_FLOW = 1e-3
_GAP_WORTH = 0.4
_GAP_SHARE = 0.14
_TOO_SMALL_COST = 1e3


class Verdict(NamedTuple):
    """A partition's value, and how arbitrary its boundaries are on average, from 0 to 1."""

    labels: NDArray[np.int32]
    value: float
    arbitrary: float


class Rule:
    def __init__(self, graph: Graph, k: int, min_size: int) -> None:
        self.graph = graph
        self.leave_rate = float(graph.degrees().sum() / graph.volumes.sum()) or 1.0
        self._row_volume = float(graph.volumes.sum() / graph.sizes.sum())
        self._fair_size = float(graph.sizes.sum()) / k
        self._min_size = min_size

    def valleys(self) -> Valleys:
        return Valleys(self.graph, self.leave_rate)

    def level(self, measured: float, link: float, one: Group, other: Group) -> float:
        """A valley level, raised by what chance could have taken off it, and by what leaks to other groups."""
        leak = max((one.cut - link) / one.volume, (other.cut - link) / other.volume, 0) / self.leave_rate
        fewness = (
            min(_FEW_ROWS, self._fair_size / 50) / min(self._rows(one), self._rows(other)) * min(measured / 0.2, 1) ** 2
        )
        return math.hypot(measured, _LEAK * leak, fewness) * (1 + _LUCK / math.sqrt(link / self._row_volume + 0.5))

    def worth(self, level: float, link: float, one: Group, other: Group) -> float:
        """What a partition's value loses if these two groups merge."""
        sizes = self._size_value(one.size) + self._size_value(other.size) - self._size_value(one.size + other.size)
        return self._boundary_value(level, link, one, other) + sizes

    def judge(self, labels: NDArray[np.int32]) -> Verdict:
        """The value of every cluster's size, and of the k - 1 weakest boundaries that together span the clusters."""
        groups, valleys = Groups(self.graph, labels), self.valleys()

        def boundary(a: int, b: int, measure: bool) -> tuple[float, float, int, int]:
            pair = (groups[a].links.get(b, 0.0), groups[a], groups[b])
            level = self.level(valleys.level(groups[a].nodes, groups[b].nodes) if measure else 0.0, *pair)
            return self._boundary_value(level, *pair), level, a, b

        total, arbitrary = sum(self._size_value(group.size) for group in groups.values()), 0.0
        trees = np.arange(len(groups))
        # What close neighbours leave unconnected is spanned by light links, then by none. Both count as gaps.
        for others, measure in ((groups.close_to, True), (lambda a: groups[a].links, False), (lambda a: [0], False)):
            pairs = [(a, b) for a in groups for b in others(a) if b < a and trees[a] != trees[b]]
            for value, level, a, b in sorted(boundary(a, b, measure) for a, b in pairs):
                if trees[a] != trees[b]:
                    total, arbitrary = total + value, arbitrary + _arbitrary(level)
                    trees[trees == trees[a]] = trees[b]
        return Verdict(labels, total, arbitrary / max(len(groups) - 1, 1))

    def _rows(self, group: Group) -> float:
        """How many rows speak for a group. A speck of near-duplicates has little volume, and counts as that few."""
        as_speck = group.size * (group.size / self._fair_size / _SPECK) ** 2
        return min(group.size, max(group.volume / self._row_volume, as_speck))

    def _size_value(self, size: float) -> float:
        return _BALANCE * math.log(size / self._fair_size + _SPECK) - _TOO_SMALL_COST * (size < self._min_size)

    def _boundary_value(self, level: float, link: float, one: Group, other: Group) -> float:
        value = -_ARBITRARY_COST * _arbitrary(level) - _SLOPE * math.log(level + 0.2)
        smaller, (low, high) = min(one.size, other.size), _PEAK_LEVELS
        value -= _PEAK_COST * min(max(level - low, 0) / (high - low), 1) * min(smaller / _PEAK_ROWS, 1)
        # All gaps have the same level. The wider one wins, unless it only cuts off a speck.
        flow = link / min(one.volume, other.volume) / self.leave_rate
        share = (smaller / self._fair_size / _GAP_SHARE) ** 4
        return value + _GAP_WORTH * share / (1 + share) * math.log(min(max(_GAP_FLOW / (flow or 1e-300), 1), 1e9))


def _arbitrary(level: float) -> float:
    return 1 - 1 / (1 + min(level / _HALF_REAL, 10) ** _SHARPNESS)
