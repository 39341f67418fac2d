"""How near the two hot kernels come to what one core of this machine can do."""

import numpy as np
from inputs import make
from threadpoolctl import threadpool_limits
from timing import call, header, row

from osdsc.graph.affinity import build_graph
from osdsc.neighbors import exact
from osdsc.neighbors.cells import CellIndex
from osdsc.neighbors.scan import PackedCells
from osdsc.neighbors.search import find_neighbors
from osdsc.runtime.grouping import group_by
from osdsc.settings import Clustering
from osdsc.spectrum.multilevel import _step


@threadpool_limits.wrap(1)
def limits() -> None:
    header("kernel, one thread", "rate", "the machine's", "share")
    square = np.random.default_rng(0).random((2048, 2048), np.float32)
    peak = 2 * 2048**3 / call(lambda: square @ square, 3) / 1e9

    def compare(title: str, rate: float, best: float = peak, unit: str = "GFLOP/s") -> None:
        row(title, f"{rate:.0f} {unit}", f"{best:.0f} {unit}", f"{rate / best:.0%}")

    points = make("subspaces:500000").points()
    few = points[:20_000]
    compare("exact search, 20,000 x 96", 2 * few.size * len(few) / call(lambda: exact.nearest_others(few, 10), 2) / 1e9)
    index = CellIndex(points, 0)
    routes = index.route(points, 6)
    cells = group_by(routes[:, 0], index.n_cells)
    packed, flops = PackedCells(points, cells), 2 * np.diff(cells.starts)[routes].sum() * points.shape[1]
    compare("cell scan, 500,000 x 96", flops / call(lambda: packed.scan(points, cells.order, routes, 10)) / 1e9)

    moons = make("moons:1000000").points()
    graph = build_graph(find_neighbors(moons, Clustering()).neighbors, np.ones(len(moons)), Clustering())
    vectors, spent = np.ones((2, len(moons), 32))
    bandwidth = 3 * vectors.nbytes / call(lambda: np.add(vectors, spent, spent), 3) / 1e9
    moved = 3 * vectors.nbytes + sum(array.nbytes for array in graph.edges)
    rate = moved / call(lambda: _step(graph, vectors, 1.0, 0.0, spent), 3) / 1e9
    compare("solver's filter step, 1,000,000 nodes x 32 vectors", rate, bandwidth, "GB/s")
