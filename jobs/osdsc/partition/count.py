"""Choose the number of clusters."""

import numpy as np

from osdsc.graph import Graph
from osdsc.partition.merging import merge_down
from osdsc.partition.rule import Rule
from osdsc.partition.search import first_starts
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum
from osdsc.threads import each


def rank_counts(
    graph: Graph, spectrum: Spectrum | None, settings: Clustering, rng: np.random.Generator
) -> list[tuple[int, float]]:
    """The likeliest values of k with their evidence, best first; ties go to the smaller k."""
    most = min(settings.max_clusters, graph.n_nodes)
    judge, ways = Rule(graph, 4, settings.min_cluster_size), first_starts(graph, spectrum, most)[:2]
    runs = each(lambda job: merge_down(judge, job[0](job[1]), 1)[::-1], zip(ways, rng.spawn(len(ways)), strict=True))
    scores = np.zeros(most + 1)
    for merges in runs:
        gains = [0.65 - merge.level for merge in merges] + [-1.0] * most
        scores[2:] += np.cumsum(gains)[: most - 1]
    return [(int(k), float(scores[k])) for k in (np.argsort(-scores[2:], kind="stable") + 2)[:5]] or [(1, 1.0)]
