"""Does the boundary between two clusters run through a valley, or was it merely the cheapest place to cut?

Start random walkers on one side and see how many are across after t steps. Through even density most turn back, and the
number grows as sqrt(t). At a bottleneck few cross but those few stay over, and it grows as t. So the first step's flow,
over the peak of flow / sqrt(t), is about 1 for an arbitrary cut and about the relative density for a valley, whatever
the clusters' sizes, shapes and dimension. A few Lanczos steps give the flow at every t at once.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.runtime.kernels import Doubles, Floats, Ints, Longs, OutDoubles, OutInts, helper, kernel

_STEPS = 16
_LONGEST_WALK = 1024.0


class Valleys:
    """Measures boundaries on one graph, from one thread."""

    def __init__(self, graph: Graph, leave_rate: float) -> None:
        """`leave_rate` is the share of walkers that leave a typical node in a step: less than 1 on a coarse graph."""
        self._graph = (*graph.edges, graph.volumes)
        self._leave_rate = leave_rate
        self._places = np.full(graph.n_nodes, -1, np.int32)

    def level(self, one: NDArray[np.int32], other: NDArray[np.int32]) -> float:
        """The boundary between two sets of nodes: near 0 is a gap, near 1 is no valley at all."""
        return _valley_level(*self._graph, np.concatenate((one, other)), len(one), self._leave_rate, self._places)


@helper
def _lanczos(
    starts: OutInts, ends: OutInts, weights: Floats, masses: Doubles, vectors: OutDoubles, recurrence: OutDoubles
) -> int:
    """Fill the diagonal and squared off-diagonal, interleaved, and return how many steps there were."""
    n, coupling = len(masses), 0.0
    for step in range(_STEPS):
        now, before = vectors[step % 2 * n :], vectors[(step + 1) % 2 * n :]
        diagonal = squared = 0.0
        for node in range(n):
            flow = 0.0
            for edge in range(starts[node], starts[node + 1]):
                flow += weights[np.uint64(edge)] * (now[node] - now[np.uint32(ends[np.uint64(edge)])])
            diagonal += flow * now[node]
            before[node] = flow / masses[node] - coupling * before[node]
        for node in range(n):
            before[node] -= diagonal * now[node]
            squared += masses[node] * before[node] ** 2
        recurrence[2 * step], recurrence[2 * step + 1], coupling = diagonal, squared, np.sqrt(squared)
        if coupling < 1e-10:
            return step + 1
        for node in range(n):
            before[node] /= coupling
    return _STEPS


@kernel
def _valley_level(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    volumes: Doubles,
    nodes: Ints,
    split: int,
    leave_rate: float,
    places: OutInts,
) -> float:
    n, room, first_side, second_side = len(nodes), 1, 0.0, 0.0
    masses, vectors, recurrence = np.empty(n), np.empty(2 * n), np.empty(2 * _STEPS)
    for place in range(n):
        node = nodes[place]
        places[node], masses[place] = place, volumes[node] * leave_rate
        room += indptr[node + 1] - indptr[node]
        first_side += masses[place] * (place < split)
        second_side += masses[place] * (place >= split)
    starts, ends, inner, used = np.empty(n + 1, np.int32), np.empty(room, np.int32), np.empty(room, np.float32), 0
    starts[0], length = 0, np.sqrt(1 / first_side + 1 / second_side)
    for place in range(n):
        for edge in range(indptr[nodes[place]], indptr[nodes[place] + 1]):
            end = places[np.uint32(indices[np.uint64(edge)])]
            ends[np.uint64(used)], inner[np.uint64(used)] = end, weights[np.uint64(edge)]
            used += end >= 0
        starts[place + 1] = used
        vectors[place], vectors[n + place] = (1 / first_side if place < split else -1 / second_side) / length, 0
    for node in nodes:
        places[node] = -1
    steps = _lanczos(starts, ends, inner, masses, vectors, recurrence)
    peak, walk = 0.0, 0.5
    while walk <= _LONGEST_WALK:
        # Walks of geometric length make the flow a continued fraction in the Lanczos coefficients.
        rest = 0.0
        for step in range(steps - 1, 0, -1):
            rest = recurrence[2 * step - 1] / (recurrence[2 * step] + 1 / walk - rest)
        rate = recurrence[0] - rest
        peak, walk = max(peak, rate * np.sqrt(walk) / (1 + rate * walk)), walk * 2
    return recurrence[0] / peak if peak > 1e-12 else 1 / np.sqrt(_LONGEST_WALK)
