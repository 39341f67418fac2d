"""Choose the number of clusters: merge groups down to one, and see where the real boundaries begin."""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.labels import starts
from osdsc.labels.eigengap import clear_gaps
from osdsc.labels.merging import Merge, merge_down
from osdsc.labels.rule import Rule
from osdsc.runtime.threads import each
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum
from osdsc.spectrum.solve import vectors_to_count

_SHOWN = 5
USUAL_K = 16  # Stands in for k until it is chosen.
_NODES_PER_GROUP = 8
_REAL_LEVEL = 0.81
_GAP_LEVEL = 0.12
_LONG_CHAIN = 20
_CHAIN_LINKS = 2.2
_USUAL_BACKGROUND = 0.95
_MOST_PER_BOUNDARY = 0.32
_SPECK = 0.009  # Of all rows.
_SPECK_COST = 0.22
_JUMP_WEIGHT = 0.4
_EIGENGAP_WEIGHT = 0.085
_CLEAR_GAP_SCORE = 1.0
_TEMPERATURE = 0.15


def rank_counts(
    graph: Graph, spectrum: Spectrum, settings: Clustering, rng: np.random.Generator, *, is_given: bool
) -> list[tuple[int, float]]:
    """The likeliest values of k from 2 up, each with its share of the evidence. Ties go to the smaller k.

    A graph that `is_given` by the user may have no valleys, and then a clear eigengap is the only evidence.
    """
    rule, n_rows = Rule(graph, USUAL_K, settings.min_cluster_size), float(graph.sizes.sum())
    most = min(settings.max_clusters, graph.n_nodes, int(n_rows) // settings.min_cluster_size)
    if most < 2:
        return [(1, 1.0)]
    n_groups = min(vectors_to_count(most), max(graph.n_nodes // _NODES_PER_GROUP, min(graph.n_nodes, 8)))

    def over_segment(job: tuple[int, np.random.Generator]) -> NDArray[np.int32]:
        turn, own_rng = job
        if settings.solver == "none" or turn == 0:
            return starts.by_aggregation(graph, 3 * n_groups // 2, 2, own_rng)
        return starts.by_eigenvectors(graph, spectrum, n_groups, own_rng)

    groupings = [starts.at_least(graph, groups, 2) for groups in each(over_segment, enumerate(rng.spawn(3)))]
    histories = each(lambda groups: merge_down(rule, groups, 1)[::-1], groupings)
    # A real valley must stand out from those that chance makes. Along a thin curve, only a gap does.
    background = np.mean([np.quantile([merge.level for merge in merges], 0.8) for merges in histories])
    real_level = max(_REAL_LEVEL * min(background / _USUAL_BACKGROUND, 1) ** 2, _GAP_LEVEL)
    chain = contract(graph, groupings[0])
    if chain.n_nodes > _LONG_CHAIN and len(chain.indices) < _CHAIN_LINKS * chain.n_nodes:
        real_level = _GAP_LEVEL
    scores = np.mean([_boundary_scores(merges, most, real_level, n_rows) for merges in histories], axis=0)
    if settings.solver != "none":
        values = np.pad(spectrum.values, (0, most), "edge")[1 : most + 1] / rule.leave_rate + 0.011
        scores += _EIGENGAP_WEIGHT * np.diff(np.log(values)) * np.arange(2, most + 1)
        if is_given:
            scores += _CLEAR_GAP_SCORE * np.isin(np.arange(2, most + 1), clear_gaps(spectrum.values))
    shares = np.exp((scores - scores.max()) / _TEMPERATURE)
    return [
        (int(place) + 2, float(shares[place] / shares.sum())) for place in np.argsort(-scores, kind="stable")[:_SHOWN]
    ]


def _boundary_scores(merges: list[Merge], most: int, real_level: float, n_rows: float) -> NDArray[np.float64]:
    """For k = 2 to `most`: how real the k - 1 boundaries are, and how far the next one falls short of them."""
    unmeasured = [(2.0, 1.0)] * most
    levels, sizes = np.array([(merge.level, merge.size) for merge in merges] + unmeasured).T[:, : most + 1]
    weights = sizes / (sizes + _SPECK * n_rows)
    gains = np.clip(real_level - levels, -_MOST_PER_BOUNDARY, _MOST_PER_BOUNDARY) * weights - _SPECK_COST * (
        1 - weights
    )
    worst_kept, best_left = np.maximum.accumulate(levels)[:-1], np.minimum.accumulate(levels[::-1])[-2::-1]
    jumps = np.maximum(np.log((best_left + 0.1) / (worst_kept + 0.1)), 0) * weights[:-1]
    return (np.cumsum(gains)[:-1] + _JUMP_WEIGHT * jumps)[: most - 1]
