"""What one clustering found, and the map that leads from the graph's nodes back to the input's rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features.feature_map import FeatureMap
from osdsc.graph import Graph
from osdsc.labels import number_by_size, parents_by_size
from osdsc.levels import NO_LEVELS, Levels
from osdsc.neighbors import Neighbors
from osdsc.runtime.grouping import take
from osdsc.runtime.wording import counted

ZERO_ROW = "row of zeros, with no direction under cosine"


def left_out_note(count: int, what: str) -> str:
    noun, *rest = what.split()
    return f"Left out {' '.join([counted(count, noun), *rest])}: {'its' if count == 1 else 'their'} label is -1."


class RowMap(NamedTuple):
    """Each row's node, or -1 for a row that was left out. `notes` say why any were."""

    nodes: NDArray[np.int32]
    notes: tuple[str, ...] = ()

    @classmethod
    def keeping(cls, kept: NDArray[np.bool_], others: str, sizes: np.ndarray | None = None) -> "RowMap":
        """The kept rows become the nodes, in order. `others` describes one of the rest, which may stand for `sizes`."""
        if kept.all():
            return cls(np.arange(len(kept), dtype=np.int32))
        count = int(np.count_nonzero(~kept) if sizes is None else sizes[~kept].sum())
        return cls(np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32), (left_out_note(count, others),))

    def then(self, nodes: NDArray[np.int32]) -> "RowMap":
        """The map after each node i has become node `nodes[i]`."""
        return self._replace(nodes=self.spread(nodes, -1))

    def spread(self, values: np.ndarray, left_out: float) -> np.ndarray:
        """A value for each row, from one for each node."""
        return take(np.concatenate([values, np.full((1, *values.shape[1:]), left_out, values.dtype)]), self.nodes)


class Network(NamedTuple):
    """The graph that was cut, the way from the rows to its nodes, and the nodes' lists if a search made it."""

    graph: Graph
    rows: RowMap
    neighbors: Neighbors | None = None

    def of_nodes(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """The nodes' labels, from those of their rows."""
        found = np.full(self.graph.n_nodes + 1, -1, np.int32)
        found[self.rows.nodes] = labels
        return found[:-1]


@dataclass(frozen=True)
class Fit:
    """`labels` has one entry per input row: clusters count from 0, largest first, and -1 is a row left out.

    `embedding()` works out the (rows, k) eigenvectors, or gives None for a method that has none.
    `k_evidence` holds (k, share of the evidence), best first, when k was chosen. `arbitrary` runs from 0, when every
    boundary lies in a valley, to 1. `notes` say what was done, and `doubts` why the answer may be poor.

    After a previous model, clusters have its numbers, and none from `next_number` up has been used. `fates` gives the
    cluster that a new one split from, or that a lost one merged into.
    """

    labels: NDArray[np.int32]
    eigenvalues: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    embedding: Callable[[], NDArray[np.float32] | None] = lambda: None
    residual: float | None = None
    arbitrary: float | None = None
    recall: float | None = None
    n_components: int | None = None
    k_evidence: list[tuple[int, float]] = field(default_factory=list)
    is_k_weak: bool = False
    feature_map: FeatureMap = field(default_factory=FeatureMap)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    levels: Levels = NO_LEVELS  # `labels` is the finest.
    network: Network | None = None
    next_number: int = 0
    fates: Mapping[int, int] = field(default_factory=dict)

    def for_rows(self, rows: RowMap) -> "Fit":
        """This clustering of nodes, for their rows. A row that was left out gets label -1 and a zero vector."""

        def embedding() -> NDArray[np.float32] | None:
            vectors = self.embedding()
            return None if vectors is None else rows.spread(vectors, 0)

        labels, notes = rows.spread(self.labels, -1), [*self.notes, *rows.notes]
        network = self.network and self.network._replace(rows=rows.then(self.network.rows.nodes))
        return replace(self, labels=labels, embedding=embedding, notes=notes, network=network)

    def without(self, left_out: NDArray[np.bool_], what: str, sizes: np.ndarray | None = None) -> "Fit":
        """With the label -1 for these nodes, and the clusters numbered by what is left of them."""
        rows = RowMap.keeping(~left_out, what, sizes)
        kept = number_by_size(self.labels[~left_out])
        parents = parents_by_size(self.levels.parents, np.bincount(self.labels[~left_out]))
        return replace(
            self,
            labels=rows.spread(kept, -1),
            levels=self.levels._replace(parents=parents),
            notes=[*self.notes, *rows.notes],
        )

    def in_space(self, feature_map: FeatureMap) -> "Fit":
        """Dither serves the graph alone: a model, a score or a report takes the rows as they are."""
        return replace(self, feature_map=feature_map._replace(steps=()), notes=feature_map.notes + self.notes)
