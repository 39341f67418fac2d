"""How the neighbours of each node divide among the clusters."""

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime.kernels import Floats, Ints, Longs, OutFloats, OutInts, kernel
from osdsc.runtime.threads import in_blocks

Edges = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]
_BLOCK = 2**16


def count_votes(
    edges: Edges, voters: NDArray[np.int32], labels: NDArray[np.int32]
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """For each node, the share of its weight that goes to its own cluster, and the other cluster that gets most, or -1.

    Edges lead to places in `voters`, which holds their clusters. An end or a voter of -1 does not vote.
    """
    (indptr, ends, weights), k = edges, int(voters.max(initial=0)) + 1
    shares, rivals = np.empty(len(labels), np.float32), np.empty(len(labels), np.int32)

    def count(start: int, stop: int) -> None:
        _count(indptr[start:], ends, weights, voters, k, labels[start:stop], shares[start:stop], rivals[start:stop])

    in_blocks(count, len(labels), _BLOCK)
    return shares, rivals


@kernel
def _count(
    indptr: Longs, ends: Ints, weights: Floats, voters: Ints, k: int, labels: Ints, shares: OutFloats, rivals: OutInts
) -> None:
    votes = np.zeros(k)
    for node in range(len(labels)):
        own, others, rival, most = 0.0, 0.0, -1, 0.0
        for edge in range(indptr[node], indptr[node + 1]):
            cluster = voters[ends[edge]] if ends[edge] >= 0 else -1
            if cluster < 0:
                continue
            if cluster == labels[node]:
                own += weights[edge]
                continue
            others += weights[edge]
            votes[cluster] += weights[edge]
            if votes[cluster] > most:
                rival, most = cluster, votes[cluster]
        if rival >= 0:
            for edge in range(indptr[node], indptr[node + 1]):
                votes[max(voters[max(ends[edge], 0)], 0)] = 0
        shares[node], rivals[node] = min(own / (own + others), 1.0) if own > 0 else 0.0, rival
