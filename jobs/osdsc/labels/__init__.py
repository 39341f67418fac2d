"""From eigenvectors to labels: candidate partitions, the judge that chooses, and moves that lower the cut."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WORK_BUDGET = 2e9  # Multiply-adds that one generator may spend, and the judge on one partition.


class Labeling(NamedTuple):
    """A cluster for each node, counted from 0 and largest first.

    `arbitrary` runs from 0, when every boundary lies in a valley, to 1. `k_evidence` holds (k, share), best first.
    """

    labels: NDArray[np.int32]
    arbitrary: float | None = None
    k_evidence: tuple[tuple[int, float], ...] = ()
    is_k_weak: bool = False
    parents: Mapping[int, NDArray[np.int32]] = {}  # For the k of each coarser level, the cluster that each is part of.
    notes: tuple[str, ...] = ()

    def renumbered(self, labels: NDArray[np.int32], sizes: NDArray[np.float64]) -> "Labeling":
        """With these labels, which name the same clusters, and with every level numbered by size again."""
        totals = np.bincount(labels, sizes)
        return self._replace(labels=number_by_size(labels, sizes), parents=parents_by_size(self.parents, totals))


def parents_by_size(parents: Mapping[int, NDArray[np.int32]], sizes: np.ndarray) -> dict[int, NDArray[np.int32]]:
    """The coarser levels once the finest clusters, which have these sizes, and all others are numbered by size."""
    order = np.argsort(-sizes, kind="stable")
    return {k: number_by_size(above, sizes.astype(np.float64))[order] for k, above in parents.items()}


def number_by_size(labels: NDArray[np.int32], sizes: NDArray[np.float64] | None = None) -> NDArray[np.int32]:
    """Renumber clusters from 0, largest first."""
    return np.argsort(np.argsort(-np.bincount(labels, sizes), kind="stable")).astype(np.int32).take(labels)


def renumber(labels: NDArray[np.integer]) -> NDArray[np.int32]:
    """The same groups, numbered from 0 with no number unused."""
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int32)[labels]
