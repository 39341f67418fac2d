"""From neighbour lists, or from a user's own matrix, to a graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.graph import Graph
from osdsc.neighbors import Neighbors
from osdsc.runtime.kernels import FloatRows, IntRows, Longs, OutFloats, OutIntRows, OutInts, OutLongs, kernel
from osdsc.runtime.sampling import SAMPLE_ROWS, spaced
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_BLOCK = 2**13
_STEEPNESS = 0.3
_MOST_DIMENSIONS = 15
_STRONGEST, _WEAKEST = 1.2, 3.5  # How far a local weight's logarithm may stray from that of a list's last edge.
_TWIN_DENSITY = 1e5  # Rows this much closer than the usual density explains are near-duplicates.
_TWIN_REACH = 0.2
_FLOOR = 1e-6  # No edge vanishes, so that an outlier still follows its neighbours.


def row_scales(distances: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row's own length scale, from its squared neighbour distances: the reach of its list."""
    return np.sqrt(np.clip(distances[:, -1], 1e-30, 1e37))


class KernelScale(NamedTuple):
    """What the kernel needs to know of the whole data set: the usual reach of a list, and the intrinsic dimension."""

    reach: float
    dimension: float


def typical_scale(distances: NDArray[np.float32]) -> KernelScale:
    """From any sample of the rows' squared neighbour distances. The dimension is Levina and Bickel's estimate."""
    sample = np.clip(spaced(distances, SAMPLE_ROWS), 1e-30, 1e37).astype(np.float64)
    spread = np.log(sample[:, -1:] / sample).sum(axis=1) / max(sample.shape[1] - 1, 1)
    return KernelScale(float(np.sqrt(np.median(sample[:, -1]))), 2 / max(float(np.median(spread)), 1e-9))


def edge_weights(
    distances: NDArray[np.float32],
    scales: NDArray[np.float32],
    other_scales: NDArray[np.float32],
    typical: KernelScale,
    settings: Clustering,
) -> NDArray[np.float32]:
    """The kernel, elementwise, from squared distances. It is the same from either end."""
    sigma = settings.sigma or typical.reach
    weights: NDArray[Any]
    with np.errstate(over="ignore"):
        match settings.kernel:
            case "local":
                weights = _local_weights(distances, scales, other_scales, typical)
            case "gaussian":
                weights = np.exp(-distances * (settings.gamma or 0.5 / sigma**2))
            case "laplacian":
                weights = np.exp(-np.sqrt(distances) * (settings.gamma or 1 / sigma))
            case "cosine":
                weights = 1 - distances / 2
            case "connectivity":
                weights = np.ones_like(distances)
    return np.maximum(weights, np.float32(_FLOOR))


def _local_weights(
    distances: NDArray[np.float32], scales: NDArray[np.float32], other_scales: NDArray[np.float32], typical: KernelScale
) -> NDArray[np.float32]:
    """A Gaussian on the scale of the denser end, which weakens the edges that run down into a valley.

    Neighbours crowd towards the reach of their list as the dimension grows, so the kernel steepens to tell them apart.
    Lists of one length would hide the density, above all along a line, so edges in sparse places are weakened.
    Near-duplicates must not pass for a cluster: the edges among them are faint, and those into them are ordinary.
    """
    dimension = min(typical.dimension, _MOST_DIMENSIONS)
    steepness = _STEEPNESS * max(dimension - 1.5, 0.5)
    twin_length = np.float32(typical.reach * min(_TWIN_DENSITY ** (-1 / dimension), _TWIN_REACH))
    denser = np.minimum(scales, other_scales)
    denser[denser < twin_length] = typical.reach
    exponents, weakest = distances / np.square(denser) * steepness, steepness + _WEAKEST
    # Far beyond the denser end's list, the weight falls on as a power.
    factors = np.minimum(typical.reach / denser, 1) / np.maximum(exponents / weakest, 1)
    exponents[distances < twin_length**2] = weakest
    return np.multiply(np.exp(-np.clip(exponents, steepness - _STRONGEST, weakest)), factors, dtype=np.float32)


def node_volumes(degrees: NDArray[np.float64], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Degrees, but a node of many equal rows has their volume even far from all others, as if they were neighbours."""
    if not len(counts) or counts.max() == 1:
        return degrees
    return np.maximum(degrees, (counts - 1) * np.median(spaced(degrees) / spaced(counts)))


def count_factors(counts: NDArray[np.float64], other_counts: NDArray[np.float64]) -> NDArray[np.float32]:
    """What duplicates multiply a weight by. Among equally repeated rows, volume then follows the row count."""
    return np.sqrt(counts * other_counts).astype(np.float32)


def check_kernel(weights: NDArray[np.float32], typical: KernelScale, settings: Clustering) -> None:
    """Refuse a given width that leaves most rows without an edge. A sample of the weights will do."""
    if (settings.gamma or settings.sigma) and np.median(spaced(weights)[:, 0]) <= _FLOOR:
        given = f"gamma={settings.gamma:g}" if settings.gamma else f"sigma={settings.sigma:g}"
        raise InputError(
            f"{given} makes almost every affinity zero, since neighbours are about {typical.reach:.3g} apart; "
            "leave it unset to take the width from the data"
        )


def build_graph(neighbors: Neighbors, counts: NDArray[np.float64], settings: Clustering) -> Graph:
    """The symmetric affinity graph of full neighbour lists, whose node i stands for `counts[i]` equal rows."""
    ids, distances = np.ascontiguousarray(neighbors.ids), neighbors.squared_distances
    n, scales, repeated = len(ids), row_scales(distances), counts.max() > 1
    typical = typical_scale(distances)
    weights, one_way = np.empty(ids.shape, np.float32), np.empty(ids.shape, np.int32)

    def weigh(start: int, stop: int) -> None:
        rows, others = slice(start, stop), ids[start:stop]
        weights[rows] = edge_weights(distances[rows], scales[rows, None], scales.take(others), typical, settings)
        if repeated:
            weights[rows] *= count_factors(counts[rows, None], counts.take(others))
        _mark_one_way(ids, start, stop, one_way)

    in_blocks(weigh, n, _BLOCK, "weighing edges")
    check_kernel(weights, typical, settings)
    if settings.symmetrize == "mutual":
        return _mutual_graph(ids, weights, one_way, counts)
    ends = np.full(n, ids.shape[1], np.int64)
    _count_incoming(ids, one_way, ends)
    indptr = np.concatenate([[0], np.cumsum(ends)])
    graph = Graph(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32), np.empty(0), counts)
    in_blocks(lambda start, stop: _fill_union(ids, weights, one_way, start, stop, *graph.edges), n, _BLOCK)
    return _with_volumes(graph)


def _mutual_graph(
    ids: NDArray[np.int32], weights: NDArray[np.float32], one_way: NDArray[np.int32], counts: NDArray[np.float64]
) -> Graph:
    kept = one_way == 0
    indptr = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    return _with_volumes(Graph(indptr, ids[kept], weights[kept], np.empty(0), counts))


def _with_volumes(graph: Graph) -> Graph:
    graph = graph._replace(volumes=graph.sizes)
    return graph._replace(volumes=node_volumes(graph.degrees(), graph.sizes))


def from_matrix(affinity: Any) -> Graph:
    """A user's square matrix, dense or sparse. Each pair takes the larger of its weights; the diagonal is unused."""
    from scipy import sparse

    if len(affinity.shape) != 2 or affinity.shape[0] != affinity.shape[1]:
        raise InputError(f"an affinity matrix must be square, not of shape {affinity.shape}")
    matrix = sparse.csr_array(affinity, dtype=np.float64)
    if not np.isfinite(matrix.data).all():
        raise InputError("affinities must be finite, but the matrix holds NaN or infinity")
    if (matrix.data < 0).any():
        raise InputError(f"affinities must be non-negative, but the smallest is {matrix.data.min():g}")
    matrix = sparse.triu(matrix.maximum(matrix.T), 1, format="csr")
    matrix = (matrix + matrix.T).tocsr()
    matrix.eliminate_zeros()
    weights = np.maximum(matrix.data / matrix.data.max(initial=0), 1e-30).astype(np.float32)
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    return _with_volumes(Graph(indptr, indices, weights, np.empty(0), np.ones(matrix.shape[0])))


@kernel
def _mark_one_way(ids: IntRows, start: int, stop: int, one_way: OutIntRows) -> None:
    for node in range(start, stop):
        for place in range(ids.shape[1]):
            other, listed = np.uint32(ids[node, place]), 0
            for back in range(ids.shape[1]):
                listed |= ids[other, back] == node
            one_way[node, place] = 1 - listed


@kernel
def _count_incoming(ids: IntRows, one_way: OutIntRows, ends: OutLongs) -> None:
    """Give each one-way edge its place in the other end's row, so that rows can then be filled in parallel."""
    for node in range(len(ids)):
        for place in range(ids.shape[1]):
            other, needed = np.uint32(ids[node, place]), one_way[node, place]
            one_way[node, place] = needed * ends[other]
            ends[other] += needed


@kernel
def _fill_union(
    ids: IntRows,
    weights: FloatRows,
    places: IntRows,
    start: int,
    stop: int,
    indptr: Longs,
    indices: OutInts,
    edge_weights: OutFloats,
) -> None:
    for node in range(start, stop):
        for place in range(ids.shape[1]):
            other, edge = ids[node, place], indptr[node] + place
            indices[edge], edge_weights[edge] = other, weights[node, place]
            if places[node, place]:
                edge = indptr[other] + places[node, place]
                indices[edge], edge_weights[edge] = node, weights[node, place]
