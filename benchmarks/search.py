"""Recall against one thread's CPU time in the neighbour search:  python benchmarks/search.py [INPUT]...

An input is a name from inputs.py, or a .npy file of rows. It is projected as a fit would project it.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from inputs import make
from timing import header, row

from osdsc.features.nodes import to_nodes
from osdsc.neighbors import exact
from osdsc.neighbors.recall import ExactNeighbors
from osdsc.neighbors.search import find_neighbors
from osdsc.runtime.grouping import inverse
from osdsc.runtime.kernels import compile_all
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering

Result = TypeVar("Result")

INPUTS = ("mnist", "fashion-mnist", "embeddings:300000", "blobs:400000", "moons:1000000")
SEARCHES = {"default": Clustering(), **{f"{n} probes": Clustering(search="cells", probes=n) for n in (3, 6, 12, 24)}}


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def measure(name: str) -> None:
    rows = np.load(name) if name.endswith(".npy") else make(name).points()
    to_nodes(rows[:5000], Clustering())  # Loads the projection's kernel, if it is needed.
    nodes, seconds = timed(partial(to_nodes, rows, Clustering()))
    points, cells = nodes.points, [f"{seconds:.2f} s"]
    # Not the rows that the search checks itself on, which have set its probes.
    judged, k = np.arange(0, len(points), len(points) // 1000 + 1), Clustering().neighbor_count(len(points))
    floats = nodes.feature_map.apply(rows)[np.unique(nodes.of_usable, return_index=True)[1]]  # Never rounded.
    answers = ExactNeighbors(judged, exact.nearest(floats, floats[judged], k + 1).without(judged))
    for settings in SEARCHES.values():
        (order, neighbors, _), seconds = timed(partial(find_neighbors, points, settings))
        squared = np.square(floats[order[neighbors.ids[inverse(order)[judged]]]] - floats[judged, None]).sum(axis=2)
        cells.append(f"{answers.recall(squared):.3f} in {seconds:.2f} s")
    row(name, f"{len(floats):,} x {floats.shape[1]}", *cells)


if __name__ == "__main__":
    compile_all()
    header("input", "searched", "features", *SEARCHES)
    with thread_pool(1):
        for name in sys.argv[1:] or INPUTS:
            measure(name)
