"""One level of the graph, with what the generators of candidates share about it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy, contract
from osdsc.graph.components import Affinity
from osdsc.labels import WORK_BUDGET, kmeans, renumber
from osdsc.labels.judge import Context
from osdsc.labels.merging import Tree
from osdsc.labels.mixture import Mixture, fit_mixture, mixture_work
from osdsc.labels.polish import polish
from osdsc.labels.smoothing import settled, smoothed, ward_tree
from osdsc.labels.tuning import TUNING
from osdsc.runtime.grouping import group_means
from osdsc.runtime.sampling import middle_of, pulled_in
from osdsc.spectrum import NO_SPECTRUM, Spectrum

_SAMPLED_ROWS = 2**15
_STEPS = (12, 4)
_SAME_CUT = 1.1  # A cut that grows by more is of another partition than the one that was judged.
_SMOOTHING_WORK = 8  # For each edge and feature.
_HELD_VALUES = 2**22  # A tree holds a few copies of the features and the edges, and several are built at once.


class Sample(NamedTuple):
    """The features of some of the finest nodes, ascending, and the node above each. Every one above has some."""

    nodes: NDArray[np.int64]
    points: NDArray[np.float32]
    above: NDArray[np.int32]
    is_near: NDArray[np.bool_]  # The others were pulled in.


@dataclass(eq=False)
class Problem:
    """`hierarchy` leads from the finest graph to the one that is cut. `spectrum` has its vectors, or none."""

    affinity: Affinity
    hierarchy: Hierarchy
    spectrum: Spectrum
    seed: int
    list_dimension: float
    has_short_lists: bool = False
    _wards: dict[int, tuple[NDArray[np.float32], Tree]] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self.hierarchy.graphs[-1]

    @property
    def context(self) -> Context:
        finest, is_given = self.hierarchy.graphs[0], self.affinity.origin == "given"
        nodes_per_edge = self.affinity.nodes_per_edge or 2 * finest.n_nodes / max(len(finest.indices), 1)
        return Context(self.affinity.dimension, self.list_dimension, nodes_per_edge, is_given, self.has_short_lists)

    def short_list_problems(self) -> list["Problem"]:
        """The same nodes, uncoarsened, under shorter neighbour lists."""
        if self.hierarchy.parents:
            return []
        return [
            Problem(self.affinity, Hierarchy([short.graph], []), NO_SPECTRUM, self.seed, short.dimension, True)
            for short in self.affinity.of_short_lists
        ]

    def spectral_groups(self, count: int) -> NDArray[np.int32]:
        """Classic spectral clustering: k-means on the unit rows of `count` eigenvectors."""
        rows, rng = self.spectrum.vectors[:, :count], np.random.default_rng([self.seed, count])
        rows = (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)).astype(np.float32, order="C")
        groups = kmeans.nearest_center(rows, kmeans.fit_centers(rows, count, rng, weights=self.graph.volumes))
        return polish(self.graph, renumber(groups))

    @property
    def smoothings(self) -> list[int]:
        """For how many steps to smooth the features, the usual first, as far as there are any and the budget allows.

        Small clusters need few steps and large ones many. A node of many rows has done part of the averaging.
        """
        work = _SMOOTHING_WORK * len(self.graph.indices) * self.affinity.n_features
        values = max(4 * len(self.graph.indices), self.graph.n_nodes * self.affinity.n_features)
        affordable = _STEPS[
            : int(WORK_BUDGET / (work + 1)) * (self.affinity.origin == "rows" and values <= _HELD_VALUES)
        ]
        return list(dict.fromkeys(max(round(steps / np.sqrt(self.graph.sizes.mean())), 2) for steps in affordable))

    @cached_property
    def sample(self) -> Sample:
        ancestors, rng = self.hierarchy.ancestors(), np.random.default_rng(self.seed)
        one_each = np.empty(self.graph.n_nodes, np.int64)
        one_each[ancestors] = np.arange(len(ancestors))
        nodes = np.union1d(one_each, rng.choice(len(ancestors), min(_SAMPLED_ROWS, len(ancestors)), replace=False))
        points = self.affinity.locate(nodes)
        points, is_near = pulled_in(np.subtract(points, middle_of(points), dtype=np.float32))
        return Sample(nodes, points, ancestors[nodes], is_near)

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """Each node's mean."""
        nodes, points, above, _ = self.sample
        return group_means(points, above, self.graph.n_nodes, self.hierarchy.graphs[0].volumes[nodes])[0]

    def can_fit_mixtures(self, n_components: int) -> bool:
        """Far rows are left out of a mixture, so they must be too few to be a cluster."""
        if not self.smoothings or mixture_work(self.sample.points.shape, n_components) > WORK_BUDGET:
            return False
        return bool(self.sample.is_near.mean() > 1 - TUNING.small_share)

    def mixture(self, start: NDArray[np.int32], k: int) -> Mixture:
        """Grown from these labels of the nodes, or from k-means."""
        nodes, points, above, is_near = self.sample
        counts, rng = self.hierarchy.graphs[0].sizes[nodes[is_near]], np.random.default_rng(self.seed)
        return fit_mixture(points[is_near], counts, start[above[is_near]], k, rng)

    def ward(self, steps: int) -> tuple[NDArray[np.float32], Tree]:
        """The features after one of the `smoothings`, and their tree."""
        if steps not in self._wards:
            rows = smoothed(self.graph, self.features, steps)
            self._wards[steps] = rows, ward_tree(self.graph, rows, 1)
        return self._wards[steps]

    def settled_finely(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """For the finest nodes. Where all their features are at hand, they settle again, which undoes chance merges."""
        graph, labels = self.hierarchy.graphs[0], labels[self.hierarchy.ancestors()]
        judged = polish(graph, labels)
        if not self.hierarchy.parents or len(self.sample.nodes) < graph.n_nodes:
            return judged
        moved = polish(graph, settled(graph, smoothed(graph, self.sample.points, _STEPS[0] // 2), labels))
        before, after = (contract(graph, some, int(labels.max()) + 1) for some in (judged, moved))
        return moved if after.sizes.all() and after.weights.sum() <= _SAME_CUT * before.weights.sum() else judged
