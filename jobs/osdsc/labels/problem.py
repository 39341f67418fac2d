"""One level of the graph, with what the generators of candidates share about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy
from osdsc.graph.components import Affinity
from osdsc.labels import kmeans, renumber
from osdsc.labels.judge import Context
from osdsc.labels.merging import Tree
from osdsc.labels.mixture import Mixture, fit_mixture, mixture_work
from osdsc.labels.polish import polish
from osdsc.labels.smoothing import STEPS, settled, smoothed, ward_tree
from osdsc.runtime.grouping import group_means
from osdsc.spectrum import NO_SPECTRUM, Spectrum

WORK_BUDGET = 2e9  # Multiply-adds that one generator may spend.
_SAMPLED_ROWS = 2**15
_FAR = 3.0  # Times the median distance from the centre.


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
    def can_smooth(self) -> bool:
        """Whether there are features, and the budget allows for Ward's tree of them."""
        return self.affinity.origin == "rows" and 16 * len(self.graph.indices) * self.affinity.n_features <= WORK_BUDGET

    @cached_property
    def sample(self) -> Sample:
        ancestors, rng = self.hierarchy.ancestors(), np.random.default_rng(self.seed)
        one_each = np.empty(self.graph.n_nodes, np.int64)
        one_each[ancestors] = np.arange(len(ancestors))
        nodes = np.union1d(one_each, rng.choice(len(ancestors), min(_SAMPLED_ROWS, len(ancestors)), replace=False))
        points = self.affinity.locate(nodes)
        points = np.subtract(points, np.median(points[:: len(points) // 512 + 1], axis=0), dtype=np.float32)
        # Far rows are pulled in, or one wild cell would own every mean that it is part of.
        lengths = np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64))
        reach = _FAR * np.median(lengths) or lengths.max() or 1.0
        points *= (1 / np.maximum(lengths, reach)).astype(np.float32)[:, None]
        return Sample(nodes, points, ancestors[nodes], lengths <= reach)

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """Each node's mean."""
        nodes, points, above, _ = self.sample
        return group_means(points, above, self.graph.n_nodes, self.hierarchy.graphs[0].volumes[nodes])[0]

    def can_fit_mixtures(self, n_components: int) -> bool:
        return self.can_smooth and mixture_work(self.sample.points.shape, n_components) <= WORK_BUDGET

    def mixture(self, start: NDArray[np.int32], k: int) -> Mixture:
        """Grown from these labels of the nodes, or from k-means."""
        nodes, points, above, is_near = self.sample
        counts, rng = self.hierarchy.graphs[0].sizes[nodes[is_near]], np.random.default_rng(self.seed)
        return fit_mixture(points[is_near], counts, start[above[is_near]], k, rng)

    @cached_property
    def ward(self) -> tuple[NDArray[np.float32], Tree]:
        """The smoothed features, and their tree."""
        rows = smoothed(self.graph, self.features)
        return rows, ward_tree(self.graph, rows, 1)

    def settled_finely(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """For the finest nodes. Where all their features are at hand, they settle again, which undoes chance merges."""
        graph, labels = self.hierarchy.graphs[0], labels[self.hierarchy.ancestors()]
        if self.hierarchy.parents and len(self.sample.nodes) == graph.n_nodes:
            moved = settled(graph, smoothed(graph, self.sample.points, STEPS // 2), labels)
            labels = moved if np.bincount(moved, minlength=labels.max() + 1).all() else labels
        return polish(graph, labels)
