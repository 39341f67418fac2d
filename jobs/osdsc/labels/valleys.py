"""Does the boundary between two groups run through a valley, or was it merely the cheapest place to cut?

Start random walkers on one side and see how many are across after t steps. Through even density most turn back, and the
number grows as sqrt(t). At a bottleneck few cross but those few stay over, and it grows as t. So the first step's flow,
over the peak of flow / sqrt(t), is about 1 for an arbitrary cut and about the relative density for a valley, whatever
the groups' sizes, shapes and dimension. A few Lanczos steps give the flow at every t at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.runtime.kernels import (
    Doubles,
    Floats,
    IntRows,
    Ints,
    Longs,
    OutDoubleRows,
    OutDoubles,
    OutInts,
    helper,
    kernel,
)
from osdsc.runtime.threads import in_blocks

_STEPS = 16
_LONGEST_WALK = 4.0 * _STEPS**2  # A walk strays as the root of its length, and no further than the steps can follow.


class Boundaries(NamedTuple):
    """What lies between each of some pairs of groups."""

    levels: NDArray[np.float64]  # Near 0 is a gap, near 1 is no valley at all.
    links: NDArray[np.float64]  # The weight across, in average rows' volumes.
    smaller: NDArray[np.float64]  # The share of all rows on the smaller side.
    volumes: NDArray[np.float64]  # (2, pairs): each side's share of the whole.


def leave_rate(graph: Graph) -> float:
    """The share of walkers that leave a node in a step: less than 1 on a coarse graph."""
    return float(graph.weights.sum(dtype=np.float64) / graph.volumes.sum()) or 1.0


def measure(graph: Graph, nodes: NDArray[np.int32], spans: NDArray[np.integer]) -> NDArray[np.float64]:
    """A row of `Boundaries` for each span (a, b, c, d), whose sides are `nodes[a:b]` and `nodes[c:d]`."""
    table, spans, rate = np.empty((len(spans), 5)), np.ascontiguousarray(spans, np.int32), leave_rate(graph)
    whole = (*graph.edges, graph.volumes, graph.sizes, rate, nodes)
    in_blocks(
        lambda start, stop: _measure(*whole, spans[start:stop], table[start:stop]), len(spans), len(spans) // 32 + 16
    )
    rows, volume = graph.sizes.sum(), graph.volumes.sum()
    return table / [1, volume / rows, rows, volume, volume]


def as_boundaries(table: NDArray[np.float64]) -> Boundaries:
    levels, links, smaller = table.T[:3]
    return Boundaries(levels, links, smaller, table.T[3:])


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


@helper
def _level(recurrence: OutDoubles, steps: int) -> float:
    peak, walk = 0.0, 0.5
    while walk <= _LONGEST_WALK:
        # Walks of geometric length make the flow a continued fraction in the Lanczos coefficients.
        rest = 0.0
        for step in range(steps - 1, 0, -1):
            rest = recurrence[2 * step - 1] / (recurrence[2 * step] + 1 / walk - rest)
        rate = recurrence[0] - rest
        peak, walk = max(peak, rate * np.sqrt(walk) / (1 + rate * walk)), walk * 2
    return recurrence[0] / peak if peak > 1e-12 else 1 / np.sqrt(_LONGEST_WALK)


@kernel
def _measure(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    volumes: Doubles,
    sizes: Doubles,
    rate: float,
    nodes: Ints,
    spans: IntRows,
    table: OutDoubleRows,
) -> None:
    most = len(volumes)
    places, inside, starts = np.full(most, -1, np.int32), np.empty(most, np.int32), np.zeros(most + 1, np.int32)
    ends, inner = np.empty(len(indices) + 1, np.int32), np.empty(len(indices) + 1, np.float32)
    masses, vectors, recurrence = np.empty(most), np.empty(2 * most), np.empty(2 * _STEPS)
    side_sizes = np.empty(2)
    for pair in range(len(spans)):
        n, used, link, split, side_volumes = 0, 0, 0.0, spans[pair, 1] - spans[pair, 0], table[pair, 3:]
        for side in range(2):
            side_volumes[side] = side_sizes[side] = 0
            for member in range(spans[pair, 2 * side], spans[pair, 2 * side + 1]):
                node = nodes[member]
                inside[n], places[node], masses[n] = node, n, volumes[node] * rate
                side_volumes[side] += volumes[node]
                side_sizes[side] += sizes[node]
                n += 1
        length = np.sqrt((1 / side_volumes[0] + 1 / side_volumes[1]) * rate)
        for place in range(n):
            side = int(place >= split)
            for edge in range(indptr[inside[place]], indptr[inside[place] + 1]):
                end, weight = places[np.uint32(indices[np.uint64(edge)])], weights[np.uint64(edge)]
                ends[np.uint64(used)], inner[np.uint64(used)] = end, weight
                used += end >= 0
                link += weight * ((end >= split) & (side == 0))
            starts[place + 1] = used
            vectors[place], vectors[n + place] = (1 - 2 * side) / side_volumes[side] / length, 0
        for place in range(n):
            places[inside[place]] = -1
        table[pair, 0] = _level(recurrence, _lanczos(starts, ends, inner, masses[:n], vectors, recurrence))
        table[pair, 1], table[pair, 2] = link, min(side_sizes[0], side_sizes[1])
