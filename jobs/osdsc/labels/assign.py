"""The label stage as a whole: choose k if need be, make candidates, and keep the one that the judge values most."""

import numpy as np

from osdsc.graph.coarsen import Hierarchy
from osdsc.graph.components import Affinity
from osdsc.labels import Labeling, classic, number_by_size
from osdsc.labels.candidates import best_of, candidates
from osdsc.labels.count import NODES_PER_LEAF, Count, find_cuts, rank_counts
from osdsc.labels.problem import Problem
from osdsc.labels.sizes import within_sizes
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum
from osdsc.spectrum.solve import NODES_PER_CLUSTER, Solution, embed

_NOTES = {"mixture": "The clusters touch and look Gaussian, so a Gaussian mixture drew the boundaries."}


def assign_labels(affinity: Affinity, solution: Solution, settings: Clustering) -> Labeling:
    graph, levels = affinity.graph, problems(affinity, solution, settings)
    count = _choose_count(levels, settings) if settings.n_clusters == "auto" else Count((), False)
    k = count.k if count.evidence else settings.most_clusters
    labeling = Labeling(np.zeros(graph.n_nodes, np.int32), k_evidence=count.evidence, is_k_weak=count.is_weak)
    if k == 1:
        return labeling
    if settings.assign_labels != "cut":
        labeler = classic.qr_labels if settings.assign_labels == "qr" else classic.kmeans_labels
        labels = labeler(embed(solution, k, settings), k, settings.seed)
        return labeling._replace(labels=number_by_size(labels, graph.sizes))
    best = best_of(candidates(problem_for(levels, k), k, settings.min_cluster_size))
    labels = within_sizes(graph, best.finest(), k, settings)
    notes = tuple(note for origin, note in _NOTES.items() if origin == best.evidence.origin)
    arbitrary = best.evidence.arbitrary if k < graph.n_nodes else None  # With a cluster a node, none was chosen.
    return labeling._replace(labels=number_by_size(labels, graph.sizes), arbitrary=arbitrary, notes=notes)


def problems(affinity: Affinity, solution: Solution, settings: Clustering) -> list[Problem]:
    """Each level of the graph, from the coarsest down. Only that one has eigenvectors."""
    (graphs, parents), spectrum = solution
    levels = []
    for depth in range(len(parents), -1, -1):
        levels.append(
            Problem(
                affinity, Hierarchy(graphs[: depth + 1], parents[:depth]), spectrum, settings.seed, affinity.dimension
            )
        )
        spectrum = Spectrum(np.empty(0), np.empty((0, 0)))
    return levels


def problem_for(levels: list[Problem], k: int) -> Problem:
    """The coarsest level that has room for k clusters."""
    return next((level for level in levels if level.graph.n_nodes * 2 >= NODES_PER_CLUSTER * k), levels[-1])


def _choose_count(levels: list[Problem], settings: Clustering) -> Count:
    """On ever finer levels, for as long as the answer comes near the most that a level can show."""
    finest = levels[-1].graph
    most = min(
        settings.max_clusters or finest.n_nodes, finest.n_nodes, int(finest.sizes.sum()) // settings.min_cluster_size
    )
    for level in levels[levels.index(problem_for(levels, settings.min_clusters)) :]:
        count = rank_counts(find_cuts(level), settings.min_clusters, most)
        if 2 * NODES_PER_LEAF * count.k <= level.graph.n_nodes:
            break
    if count.k == 1 and levels[0].affinity.is_repetitive and most == finest.n_nodes:
        return Count(((most, 1.0),), False)  # With no structure among the distinct rows, each is a cluster.
    return count
