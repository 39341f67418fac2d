"""The share of a fit that no second thread can help with:  python benchmarks/serial.py [INPUT]...

The fit runs on one thread, and every block of every loop is timed. What lies outside all loops of two or more blocks is
serial. The speed-up on p cores takes each loop to last as long as its longest block, or its work over p if that is
more. It leaves out start-up, memory bandwidth and Python's lock, so it is a ceiling.
"""

import sys
from collections.abc import Callable
from time import thread_time
from typing import Any
from unittest.mock import patch

import numpy as np
from inputs import make
from timing import header, row

from osdsc.io import DataSpec, open_source
from osdsc.pipeline import cluster_points
from osdsc.runtime import threads
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.spark.warm_up import warm_up

INPUTS = ("embeddings:1000000", "embeddings:10000000", "entities:500000", "subspaces:2000000", "moons:10000000")
CORES = np.array([2, 16, 64])


class TimedCrew:
    """Stands in for the threads, and adds up the time that they would have saved."""

    is_dismissed = False

    def __init__(self) -> None:
        self.saved, self.in_loops = np.zeros(len(CORES)), 0.0

    def run(self, work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        if len(items) < 2:
            return list(map(work, items))
        saved, in_loops, results, longest, started = self.saved, self.in_loops, [], 0.0, thread_time()
        for item in items:
            self.saved, before = np.zeros(len(CORES)), thread_time()
            results.append(work(item))
            longest = np.maximum(longest, thread_time() - before - self.saved)
        spent = thread_time() - started
        self.saved, self.in_loops = saved + spent - np.maximum(longest, spent / CORES), in_loops + spent
        return results

    def dismiss(self) -> None:
        pass


def measure(name: str) -> None:
    data, crew = make(name), TimedCrew()
    with patch.object(threads, "Crew", lambda size: crew), threads.thread_pool(1):
        started = thread_time()
        points = open_source(DataSpec(path=str(data.path))).read(streamed=True).points
        cluster_points(points, Clustering(n_clusters=data.k), Stopwatch())
        spent = thread_time() - started
    speed_ups = [f"{spent / (spent - saved):.1f}x" for saved in crew.saved]
    row(data.title, f"{data.k:,}", f"{spent:.1f}", f"{1 - crew.in_loops / spent:.1%}", *speed_ups)


if __name__ == "__main__":
    warm_up()
    header("input", "k", "one thread, s", "serial", *(f"at most, on {count} cores" for count in CORES))
    for name in sys.argv[1:] or INPUTS:
        measure(name)
