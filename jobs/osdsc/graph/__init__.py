"""The affinity graph, and the coarser graphs made from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime.kernels import Floats, Longs, OutDoubles, kernel
from osdsc.runtime.threads import in_blocks


class Graph(NamedTuple):
    """A symmetric CSR matrix with no self-loops.

    A node may stand for many rows: `sizes` counts them, and `volumes` adds up their degrees, inner edges included.
    """

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    weights: NDArray[np.float32]
    volumes: NDArray[np.float64]
    sizes: NDArray[np.float64]

    @property
    def n_nodes(self) -> int:
        return len(self.volumes)

    @property
    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
        return self.indptr, self.indices, self.weights

    def sources(self) -> NDArray[np.int32]:
        """The node that each edge leaves."""
        return np.repeat(np.arange(self.n_nodes, dtype=np.int32), np.diff(self.indptr))

    def degrees(self) -> NDArray[np.float64]:
        """The weight that leaves each node."""
        degrees = np.empty(self.n_nodes)
        in_blocks(
            lambda start, stop: _sum_rows(self.indptr[start:], self.weights, degrees[start:stop]), self.n_nodes, 2**16
        )
        return degrees

    def dense(self) -> NDArray[np.float64]:
        matrix = np.zeros((self.n_nodes, self.n_nodes))
        matrix[self.sources(), self.indices] = self.weights
        return matrix

    def to_scipy(self) -> Any:
        from scipy import sparse

        return sparse.csr_array((self.weights.astype(float), self.indices, self.indptr), (self.n_nodes,) * 2)


@kernel
def _sum_rows(indptr: Longs, weights: Floats, sums: OutDoubles) -> None:
    for node in range(len(sums)):
        total = 0.0
        for edge in range(indptr[node], indptr[node + 1]):
            total += weights[np.uint64(edge)]
        sums[node] = total
