"""Merge groups one pair at a time, giving up the boundary that the rule values least."""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.labels.groups import Groups, renumber
from osdsc.labels.rule import Rule

_NO_VALLEY = 1.2


class Merge(NamedTuple):
    """Group `gone` joined group `kept`, across a boundary of this valley level. The smaller had `size` rows."""

    kept: int
    gone: int
    level: float
    size: float


def merge_down(rule: Rule, labels: NDArray[np.int32], k: int) -> list[Merge]:
    """The merges that bring the groups down to k."""
    groups, valleys = Groups(rule.graph, labels), rule.valleys()
    queue: list[tuple[float, int, int, float, bool, float]] = []

    def offer(a: int, b: int, measure: bool) -> None:
        # Measuring is costly, so it waits until a pair reaches the front on the assumption that it has no valley.
        one, other = groups[a], groups[b]
        level = rule.level(valleys.level(one.nodes, other.nodes) if measure else _NO_VALLEY, one.links[b], one, other)
        worth = rule.worth(level, one.links[b], one, other)
        heapq.heappush(queue, (worth, a, b, one.size + other.size, measure, level))

    for a in groups:
        for b in groups.close_to(a):
            if a < b:
                offer(a, b, False)
    merges = []
    while len(groups) > k:
        if queue:
            _, a, b, size, measured, level = heapq.heappop(queue)
            if a not in groups or b not in groups or groups[a].size + groups[b].size != size:
                continue
            if not measured:
                offer(a, b, True)
                continue
        else:
            (a, b), level = heapq.nsmallest(2, groups, key=lambda name: groups[name].size), 0.0
        merges.append(Merge(a, b, level, min(groups[a].size, groups[b].size)))
        groups.absorb(a, b)
        for b in groups.close_to(a):
            offer(a, b, False)
    return merges


def apply_merges(labels: NDArray[np.int32], merges: list[Merge]) -> NDArray[np.int32]:
    names = np.arange(labels.max() + 1)
    for merge in reversed(merges):
        names[merge.gone] = names[merge.kept]
    return renumber(names)[labels]
