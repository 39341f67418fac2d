"""The cut search: cut the graph into too many groups in several ways, merge each down to k, and keep the best."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.labels import starts
from osdsc.labels.merging import apply_merges, merge_down
from osdsc.labels.polish import polish
from osdsc.labels.rule import Rule, Verdict
from osdsc.runtime.threads import each
from osdsc.spectrum import Spectrum
from osdsc.spectrum.solve import vectors_wanted

Start = Callable[[np.random.Generator], NDArray[np.int32]]

_SPLITS = (2, 3)
_MANY_CLUSTERS = 100


def search_cuts(graph: Graph, spectrum: Spectrum, k: int, min_size: int, rng: np.random.Generator) -> Verdict:
    """The best partition found into exactly k clusters."""
    rule = Rule(graph, k, min_size)

    def attempt(job: tuple[Start, np.random.Generator]) -> Verdict:
        start, own_rng = job
        groups = starts.at_least(graph, start(own_rng), k)
        return rule.judge(polish(graph, apply_merges(groups, merge_down(rule, groups, k))))

    def best_of(ways: list[Start], *earlier: Verdict) -> Verdict:
        verdicts = each(attempt, zip(ways, rng.spawn(len(ways)), strict=True))
        return max([*earlier, *verdicts], key=lambda verdict: verdict.value)

    if k == 1:
        return rule.judge(np.zeros(graph.n_nodes, np.int32))
    best = best_of(_first_starts(graph, spectrum, k))
    if not len(spectrum.values) or k >= _MANY_CLUSTERS:
        return best
    return best_of([partial(starts.by_splitting, graph, spectrum, best.labels, parts) for parts in _SPLITS], best)


def _first_starts(graph: Graph, spectrum: Spectrum, k: int) -> list[Start]:
    most = max(min(vectors_wanted(k), graph.n_nodes // 4), k)
    if not len(spectrum.values):
        return [partial(starts.by_aggregation, graph, times * most, k) for times in (1, 2, 3, 4)]
    most = min(most, len(spectrum.values))
    counts = sorted({most, (k + most) // 2, min(k, most)} if k < _MANY_CLUSTERS else {most}, reverse=True)
    by_eigenvectors: list[Start] = [partial(starts.by_eigenvectors, graph, spectrum, count) for count in counts]
    return [partial(starts.by_aggregation, graph, 2 * most, k), *by_eigenvectors]
