"""The label stage as a whole: choose k if need be, make candidates, and keep the one that the judge values most."""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import Hierarchy, subgraph
from osdsc.graph.components import Affinity
from osdsc.labels import Labeling, classic, number_by_size, renumber
from osdsc.labels.candidates import best_of, candidates
from osdsc.labels.count import NODES_PER_LEAF, Count, find_cuts, rank_counts, with_mixtures
from osdsc.labels.levels import coarser_levels, levels_among_components
from osdsc.labels.problem import Problem
from osdsc.labels.sizes import within_sizes
from osdsc.labels.strays import find_islets
from osdsc.settings import Clustering
from osdsc.spectrum import NO_SPECTRUM
from osdsc.spectrum.solve import NODES_PER_CLUSTER, Solution, embed, find_eigenvectors

_BY_MIXTURE = "The clusters touch and look Gaussian, so a Gaussian mixture drew the boundaries."


def assign_labels(affinity: Affinity, solution: Solution, settings: Clustering) -> Labeling:
    if affinity.origin == "given" and (islets := find_islets(affinity, settings)).any():
        return _with_islets(affinity, islets, settings)
    ladder = problems(affinity, solution, settings)
    count = _choose_count(ladder, settings) if settings.n_clusters == "auto" else Count((), False)
    asked = settings.levels or ()
    if asked is True:
        apart = levels_among_components(affinity, settings.seed)
        asked = (*count.levels, *(k for k in apart if settings.min_clusters <= k < count.k))
    *coarser, k = sorted({count.k if count.evidence else settings.most_clusters, *asked})
    labeling = _partition(ladder, solution, k, settings)

    def cut(clusters: Affinity, k: int) -> NDArray[np.int32]:
        return _labeled(clusters, Clustering(n_clusters=k, seed=settings.seed)).labels

    if labeling.labels.max() >= k:  # The size cap has decided k.
        count = Count((), False)
    parents = coarser_levels(affinity, labeling.labels, coarser, cut, settings.seed)
    notes = labeling.notes + ("No other level stands out.",) * (settings.levels is True and not coarser)
    return labeling._replace(k_evidence=count.evidence, is_k_weak=count.is_weak, parents=parents, notes=notes)


def _labeled(affinity: Affinity, settings: Clustering) -> Labeling:
    solution = find_eigenvectors(affinity, settings, np.random.default_rng(settings.seed))
    return assign_labels(affinity, solution, settings)


def _with_islets(affinity: Affinity, islets: NDArray[np.bool_], settings: Clustering) -> Labeling:
    """The rest of the graph is cut by itself, and each islet is one more cluster on every level."""
    rest = affinity._replace(graph=subgraph(affinity.graph, ~islets), components=renumber(affinity.components[~islets]))
    found, own = _labeled(rest, settings), renumber(affinity.components[islets])
    labels, more = np.empty(len(islets), np.int32), np.arange(own.max() + 1, dtype=np.int32)
    labels[~islets], labels[islets] = found.labels, found.labels.max() + 1 + own
    return found._replace(
        k_evidence=tuple((k + len(more), share) for k, share in found.k_evidence),
        parents={k + len(more): np.r_[above, k + more] for k, above in found.parents.items()},
        notes=(*found.notes, f"Each of {len(more):,} small components is a cluster of its own."),
    ).renumbered(labels, affinity.graph.sizes)


def _partition(ladder: list[Problem], solution: Solution, k: int, settings: Clustering) -> Labeling:
    graph = ladder[-1].graph
    if k == 1:
        labeling = Labeling(np.zeros(graph.n_nodes, np.int32))
    elif settings.assign_labels != "cut":
        labeler = classic.qr_labels if settings.assign_labels == "qr" else classic.kmeans_labels
        return Labeling(number_by_size(labeler(embed(solution, k, settings), k, settings.seed), graph.sizes))
    else:
        best = best_of(candidates(problem_for(ladder, k), k, settings.min_cluster_size))
        arbitrary = best.evidence.arbitrary if k < graph.n_nodes else None  # With a cluster a node, none was chosen.
        labeling = Labeling(best.finest(), arbitrary, notes=(_BY_MIXTURE,) * (best.evidence.origin == "mixture"))
    return labeling._replace(labels=number_by_size(within_sizes(graph, labeling.labels, k, settings), graph.sizes))


def problems(affinity: Affinity, solution: Solution, settings: Clustering) -> list[Problem]:
    """The graph at each depth, from the coarsest down. Only that one has eigenvectors."""
    (graphs, parents), spectrum = solution
    ladder = []
    for depth in range(len(parents), -1, -1):
        ladder.append(
            Problem(
                affinity, Hierarchy(graphs[: depth + 1], parents[:depth]), spectrum, settings.seed, affinity.dimension
            )
        )
        spectrum = NO_SPECTRUM
    return ladder


def problem_for(ladder: list[Problem], k: int) -> Problem:
    """The coarsest graph that has room for k clusters."""
    return next((problem for problem in ladder if problem.graph.n_nodes * 2 >= NODES_PER_CLUSTER * k), ladder[-1])


def _choose_count(ladder: list[Problem], settings: Clustering) -> Count:
    """On ever finer graphs, for as long as the answer comes near the most that one can show."""
    finest = ladder[-1].graph
    most = min(
        settings.max_clusters or finest.n_nodes, finest.n_nodes, int(finest.sizes.sum()) // settings.min_cluster_size
    )
    for problem in ladder[ladder.index(problem_for(ladder, settings.min_clusters)) :]:
        cuts = find_cuts(problem, settings.min_cluster_size)
        count = with_mixtures(rank_counts(cuts, settings.min_clusters, most), cuts, problem, most)
        if 2 * NODES_PER_LEAF * count.k <= problem.graph.n_nodes:
            break
    if count.k == 1 and ladder[0].affinity.is_repetitive and most == finest.n_nodes:
        return Count(((most, 1.0),), False)  # With no structure among the distinct rows, each is a cluster.
    return count
