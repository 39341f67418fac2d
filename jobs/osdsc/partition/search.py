"""The cut search: cut the graph into too many groups in several ways, merge each down to k, and keep the best."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.partition import starts
from osdsc.partition.merging import apply_merges, merge_down
from osdsc.partition.rule import Rule
from osdsc.partition.polish import polish
from osdsc.spectrum import Spectrum
from osdsc.threads import each

Start = Callable[[np.random.Generator], NDArray[np.int32]]

_SPLITS = (2, 3)
_MANY_CLUSTERS = 100


def vectors_wanted(k: int) -> int:
    return max(min(3 * k, k + 40), 16, int(1.1 * k))


def search_cuts(
    graph: Graph, spectrum: Spectrum | None, k: int, min_size: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Labels for exactly k clusters."""
    if k == 1:
        return np.zeros(graph.n_nodes, np.int32)
    rule = Rule(graph, k, min_size)

    def attempt(job: tuple[Start, np.random.Generator]) -> tuple[float, NDArray[np.int32]]:
        start, own_rng = job
        groups = starts.at_least(graph, start(own_rng), k)
        labels = polish(graph, apply_merges(groups, merge_down(rule, groups, k)))
        return rule.value(labels), labels

    def attempts(ways: list[Start]) -> list[tuple[float, NDArray[np.int32]]]:
        return each(attempt, zip(ways, rng.spawn(len(ways)), strict=True))

    tried = attempts(first_starts(graph, spectrum, k))
    if spectrum is not None and k < _MANY_CLUSTERS:
        best = max(tried, key=lambda candidate: candidate[0])[1]
        tried += attempts([partial(starts.by_splitting, graph, spectrum, best, parts) for parts in _SPLITS])
    return max(tried, key=lambda candidate: candidate[0])[1]


def first_starts(graph: Graph, spectrum: Spectrum | None, k: int) -> list[Start]:
    most = max(min(vectors_wanted(k), graph.n_nodes // 4), k)
    if spectrum is None:
        return [partial(starts.by_aggregation, graph, times * most, k) for times in (1, 2, 3, 4)]
    most = min(most, len(spectrum.values))
    counts = sorted({most, (k + most) // 2, min(k, most)}, reverse=True)
    by_eigenvectors: list[Start] = [partial(starts.by_eigenvectors, graph, spectrum, count) for count in counts]
    return [partial(starts.by_aggregation, graph, 2 * most, k), *by_eigenvectors]
