"""Accuracy of the default method on a folder of labelled sets:  python benchmarks/accuracy.py FOLDER [--seeds 5]

A set is a .npz file with the classes `y` (-1 for none) and either rows `X` or `edges`. Its subfolder is its group.
Rows that osdsc labels -1 count as one more cluster. synthetic.py writes such a folder.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from osdsc.pipeline import cluster_affinity, cluster_points
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.scores import agreement, contingency
from osdsc.settings import Clustering


def load(path):
    """The rows or the affinity matrix, the classes, and whether it is a graph."""
    data = dict(np.load(path))
    if "X" in data:
        return data["X"], data["y"], False
    return sparse.csr_array((np.ones(len(data["edges"])), data["edges"].T), (len(data["y"]),) * 2), data["y"], True


def class_count(truth):
    return len(np.unique(truth[truth >= 0]))


def scores(labels, truth):
    return agreement(contingency(labels[truth >= 0] + 1, truth[truth >= 0]))


def evaluate(seeds, path):
    data, truth, is_graph = load(path)
    row = {"group": path.parent.name, "set": path.stem, "k": class_count(truth)}
    for mode, k in ("given", row["k"]), ("auto", "auto"):
        watch = Stopwatch()
        cluster = cluster_affinity if is_graph else cluster_points
        runs = [cluster(data, Clustering(n_clusters=k, seed=seed, threads=1), watch).labels for seed in seeds]
        found = [scores(labels, truth) for labels in runs]
        row[mode] = np.median([each.ari for each in found])
        row[f"{mode} nmi"] = np.median([each.nmi for each in found])
        row[f"{mode} seconds"] = sum(watch.seconds.values()) / len(runs)
        if len(runs) > 1:
            row[f"{mode} agreement"] = np.median([scores(runs[turn - 1], run + 1).ari for turn, run in enumerate(runs)])
    counts = [labels.max() + 1 for labels in runs]
    return row | {"fewest": min(counts), "most": max(counts)}


def sets_in(folder, patterns):
    return [path for path in sorted(folder.rglob("*.npz")) if any(word in str(path) for word in patterns or [""])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="words of which a set's path must hold one")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--csv", type=Path, help="where to save the table")
    options = parser.parse_intermixed_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(pool.map(partial(evaluate, seeds), sets_in(options.folder, options.only)))
    if options.csv:
        table.to_csv(options.csv, index=False)
    print(table.round(3).to_string(index=False), end="\n\n")
    print(table.drop(columns=["set", "k", "fewest", "most"]).groupby("group").mean().round(3).to_string())


if __name__ == "__main__":
    main()
