"""Fit the judge's constants to a folder of labelled sets:  python benchmarks/fit_judge.py FOLDER [--seeds 2]

The candidates are made once, under today's constants. An evolution strategy then looks for the constants under which
the judge picks the best of them. It prints those for labels/tuning.py, and what is lost without each term and each
generator. The candidates depend a little on the constants, so run it again after a large change.
"""

import argparse
import pickle
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy import class_count, load, scores, sets_in

from osdsc.features.nodes import to_nodes
from osdsc.graph.affinity import from_matrix
from osdsc.graph.coarsen import subgraph
from osdsc.graph.components import Affinity, Features, find_components, from_neighbors
from osdsc.labels import assign, count
from osdsc.labels.candidates import candidates
from osdsc.labels.judge import partition_values
from osdsc.labels.polish import polish
from osdsc.labels.strays import find_strays
from osdsc.labels.tuning import TUNING, Tuning
from osdsc.neighbors.search import find_neighbors
from osdsc.runtime.grouping import inverse
from osdsc.settings import Clustering
from osdsc.spectrum.solve import find_eigenvectors

POPULATION, PARENTS = 32, 7
FINE = ("arbitrary_level", "line_dimension", "surprise_price")  # These act sharply, so they move in smaller steps.
NEUTRAL = {"short_list_luck": 1.0, "line_dimension": 0.01, "wide_dimension": 0.01, "network_weight": 1.0}


class Case(NamedTuple):
    """One set under one seed: what the judge can choose from, and the ARI of each choice."""

    name: str
    group: str
    given: list  # (generator, evidence, ARI)
    splits: list
    auto: np.ndarray  # For each cut of each tree.


def levels_of(data, is_graph, settings):
    """The levels that the label stage works on, and each row's node."""
    rng = np.random.default_rng(settings.seed)
    if is_graph:
        graph = from_matrix(data)
        linked = graph.volumes > 0
        graph, row_nodes = subgraph(graph, linked), np.where(linked, np.cumsum(linked) - 1, -1)
        affinity = Affinity(graph, find_components(graph))
    else:
        nodes = to_nodes(data, settings)
        order, neighbors, _ = find_neighbors(nodes.points, settings.for_search(len(data)))
        features, row_nodes = (
            Features(lambda some: nodes.after_search().coordinates(order[some]), nodes.width),
            inverse(order)[nodes.of_usable],
        )
        affinity = from_neighbors(neighbors, nodes.counts[order], features, settings, rng)
    return assign.problems(affinity, find_eigenvectors(affinity, settings, rng), settings), row_nodes


def collect(job):
    path, seed = job
    data, truth, is_graph = load(path)

    def ari(labels):
        labels = np.where(find_strays(levels[0].affinity, labels, Clustering()), -1, labels) if is_graph else labels
        return scores(np.append(labels, -1)[row_nodes], truth).ari

    given, k = [], class_count(truth)
    if k > 1:
        levels, row_nodes = levels_of(data, is_graph, Clustering(n_clusters=k, seed=seed))
        given = [
            (each.name, each.evidence, ari(each.finest())) for each in candidates(assign.problem_for(levels, k), k, 1)
        ]
    levels, row_nodes = levels_of(data, is_graph, Clustering(seed=seed))
    level = levels[0]
    trees, ancestors, curves = count.trees(level), level.hierarchy.ancestors(), []
    for problem, tree, _ in trees:
        ks = np.unique(np.r_[np.geomspace(1, tree.n_leaves, 30).round(), min(k, tree.n_leaves)]).astype(int)
        found = [ari(polish(problem.graph, tree.cut(some))[ancestors]) for some in ks]
        curves.append(np.interp(np.arange(1, tree.n_leaves + 1), ks, found))
    # Once k is chosen, the candidates are about as good as the best tree's cut.
    best = np.max([np.pad(curve, (0, max(map(len, curves)) - len(curve))) for curve in curves], axis=0)
    auto = np.concatenate([(curve + 3 * best[: len(curve)]) / 4 for curve in curves])
    return Case(path.stem, path.parent.name, given, [count.splits_of(tree) for tree in trees], auto)


def expected(values, aris, doubt):
    """The ARI of the choice, blurred so that a narrow win counts for less than a clear one."""
    odds = np.exp((values - values.max(axis=-1, keepdims=True)) / doubt)
    return odds @ aris / odds.sum(axis=-1)


def outcomes(case, tuning, blur, without=""):
    """The ARI with k given, and with k chosen."""
    auto = expected(count.value_cuts(case.splits, tuning).values, case.auto, 2 * blur)
    given = [(evidence, ari) for name, evidence, ari in case.given if name != without]
    if not given:
        return np.array([auto, auto])
    rivals, aris = zip(*given, strict=True)
    return np.array([expected(partition_values(rivals, tuning), np.array(aris), blur), auto])


def mean_outcomes(cases, weights, tuning, blur=1e-9, without=""):
    return sum(weight * outcomes(case, tuning, blur, without) for case, weight in zip(cases, weights, strict=True))


def evolve(cases, weights, generations):
    rng, start = np.random.default_rng(0), np.array(TUNING)
    scale = np.where(np.isin(Tuning._fields, FINE), 0.25, 1)
    center, spread = np.zeros(len(start)), np.full(len(start), 0.3)
    for _ in range(generations):
        moves = center + spread * rng.normal(size=(POPULATION, len(start)))
        tuning = Tuning(*(start * np.exp(moves * scale)).T[:, :, None])
        fitness = mean_outcomes(cases, weights, tuning, 0.03).mean(axis=0) - 5e-4 * np.square(moves).sum(axis=1)
        best = moves[np.argsort(-fitness)[:PARENTS]]
        spread = np.maximum(0.85 * spread + 0.15 * np.sqrt(np.square(best - center).mean(axis=0)), 0.1)
        center = (center + 2 * best.mean(axis=0)) / 3
    return Tuning(*(float(f"{value:.3g}") for value in start * np.exp(center * scale)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--generations", type=int, default=50)
    parser.add_argument(
        "--weights", default="", help="GROUP=W or SET=W, with commas; each group otherwise counts for 1"
    )
    parser.add_argument("--cache", type=Path, help="a file that keeps the candidates between runs")
    options = parser.parse_args()
    if options.cache and options.cache.exists():
        cases = pickle.loads(options.cache.read_bytes())
    else:
        with ProcessPoolExecutor() as pool:
            cases = list(
                pool.map(
                    collect, [(path, seed) for path in sets_in(options.folder, []) for seed in range(options.seeds)]
                )
            )
        if options.cache:
            options.cache.write_bytes(pickle.dumps(cases))
    factors = {
        name: float(factor) for name, _, factor in (pair.partition("=") for pair in options.weights.split(",") if pair)
    }
    sizes = Counter(case.group for case in cases)
    weights = np.array([factors.get(case.group, 1) * factors.get(case.name, 1) / sizes[case.group] for case in cases])
    weights /= weights.sum()
    tuning = evolve(cases, weights, options.generations)
    print(tuning, "\n\nmean ARI with k given and chosen")
    fitted = mean_outcomes(cases, weights, tuning)
    print("before", mean_outcomes(cases, weights, TUNING).round(4), "after", fitted.round(4))
    for name in [name for name in Tuning._fields if name not in ("arbitrary_level", "sharpness")]:
        off = tuning._replace(**{name: NEUTRAL.get(name, 1e-9)})
        print(f"without {name:40}", (mean_outcomes(cases, weights, off) - fitted).round(4))
    for name in sorted({name for case in cases for name, _, _ in case.given}):
        print(f"without {name:40}", (mean_outcomes(cases, weights, tuning, without=name) - fitted).round(4)[0])


if __name__ == "__main__":
    main()
