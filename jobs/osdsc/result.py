"""What one clustering found."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from osdsc.features.feature_map import FeatureMap


@dataclass(frozen=True)
class Fit:
    """`labels` has one entry per input row: clusters count from 0, largest first, and -1 is a row left out.

    `embedding()` works out the (rows, k) eigenvectors, or gives None for a method that has none. `k_evidence` holds
    (k, share of the evidence), best first, when k was chosen. `arbitrary` runs from 0, when every boundary lies in a
    valley, to 1. `notes` say what was done, and `doubts` why the answer may be poor.
    """

    labels: NDArray[np.int32]
    eigenvalues: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    embedding: Callable[[], NDArray[np.float32] | None] = lambda: None
    residual: float | None = None
    arbitrary: float | None = None
    recall: float | None = None
    n_components: int | None = None
    k_evidence: list[tuple[int, float]] = field(default_factory=list)
    feature_map: FeatureMap = field(default_factory=FeatureMap)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def take(self, nodes: NDArray[np.int32]) -> "Fit":
        """The same clustering, for rows that are these nodes of this one. Node -1 gives label -1 and a zero vector."""

        def embedding() -> NDArray[np.float32] | None:
            vectors = self.embedding()
            return None if vectors is None else np.pad(vectors, ((0, 1), (0, 0)))[nodes]

        return replace(self, labels=np.append(self.labels, np.int32(-1)).take(nodes), embedding=embedding)

    def widen(self, kept: NDArray[np.bool_], why: str) -> "Fit":
        """This clustering of the kept rows, among all rows, with a note of how many were left out."""
        fit = self.take(np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32))
        return replace(fit, notes=[*self.notes, f"Left out {np.count_nonzero(~kept):,} {why}: their label is -1."])

    def through(self, feature_map: FeatureMap, usable: NDArray[np.bool_]) -> "Fit":
        """This clustering of mapped rows, for the rows before the map, of which it could place the `usable` ones."""
        fit = replace(self, feature_map=feature_map, notes=feature_map.notes + self.notes)
        return fit if usable.all() else fit.widen(usable, "rows of zeros, which have no direction under cosine")


def number_by_size(labels: NDArray[np.int32], sizes: NDArray[np.float64] | None = None) -> NDArray[np.int32]:
    """Renumber clusters from 0, largest first."""
    return np.argsort(np.argsort(-np.bincount(labels, sizes), kind="stable")).astype(np.int32).take(labels)
