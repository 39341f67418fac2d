"""Generators of partitions into k. Each is right for some kind of data, and the judge picks among them."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import coarsen, contract
from osdsc.labels import WORK_BUDGET
from osdsc.labels.communities import Communities, falling_resolutions, own_resolution, reshuffled
from osdsc.labels.judge import Evidence, Judge, Origin, Shares, partition_values
from osdsc.labels.merging import Costs, average_linkage, flow_linkage, merge_tree
from osdsc.labels.polish import carry_down, polish
from osdsc.labels.problem import Problem
from osdsc.labels.smoothing import settled
from osdsc.labels.tuning import TUNING
from osdsc.runtime.threads import each
from osdsc.spectrum.solve import surplus_count

_MOST_TRIES = 8
_MERGING_WORK = 4000  # For each edge: the Lanczos steps of every close pair, in every round.


class Candidate(NamedTuple):
    """Labels of the graph that is cut, and how to work out those of the finest."""

    name: str
    labels: NDArray[np.int32]
    finest: Callable[[], NDArray[np.int32]]
    evidence: Evidence


def candidates(problem: Problem, k: int, min_size: int) -> list[Candidate]:
    """At least one partition into exactly k. Generators that would pass the work budget are left out."""
    generators = [_Generators(each, problem, k, min_size) for each in (problem, *problem.short_list_problems())]
    main = generators[0]
    jobs = [*main.from_features(), *(job for some in generators for job in some.from_graph())]
    found = [candidate for some in each(lambda job: job(), jobs, "trying partitions") for candidate in some]
    if problem.can_fit_mixtures(k):
        found += main.by_mixture(best_of(found).labels)
    return found


def best_of(found: list[Candidate]) -> Candidate:
    return found[partition_values([candidate.evidence for candidate in found]).argmax()]


class _Generators:
    def __init__(self, problem: Problem, main: Problem, k: int, min_size: int) -> None:
        self.problem, self.graph, self.k, self._scored = problem, problem.graph, k, main.graph
        self.judge = Judge(self.graph, problem.context, k, min_size)
        self.surplus = max(min(surplus_count(k), self.graph.n_nodes // 4), k)
        self.can_merge = _MERGING_WORK * len(self.graph.indices) <= WORK_BUDGET

    def from_graph(self) -> Iterator[Callable[[], list[Candidate]]]:
        yield self.by_communities
        if self.can_merge and not self.problem.has_short_lists:
            yield self.by_aggregation
        n_vectors = self.problem.spectrum.vectors.shape[1]
        counts = {self.k, min(self.surplus, n_vectors) * self.can_merge}
        yield from (partial(self.by_eigenvectors, count) for count in sorted(counts) if self.k <= count <= n_vectors)

    def from_features(self) -> Iterator[Callable[[], list[Candidate]]]:
        if self.problem.smoothings:
            self.problem.features  # noqa: B018  # Worked out once, before the threads need them.
        yield from (partial(self.by_ward, steps) for steps in self.problem.smoothings)

    def by_communities(self) -> list[Candidate]:
        """The fewest communities of high modularity that are k or more, merged down to k."""
        finer = found = Communities(np.arange(self.graph.n_nodes, dtype=np.int32), 0.0)
        # A tiny component of a user's graph is a community at any resolution, and must not use up k.
        affinity = self.problem.affinity
        sizes = np.bincount(affinity.components, affinity.graph.sizes) if affinity.origin == "given" else np.empty(0)
        wanted = self.k + min(
            int(np.count_nonzero(sizes * self.k < TUNING.small_share * sizes.sum())), max(len(sizes) - 1, 0)
        )
        for resolution in self.surplus, self.graph.n_nodes:
            for coarser in takewhile(
                lambda some: some.n_communities >= wanted, falling_resolutions(self.graph, resolution)
            ):
                finer, found = found, coarser
            if found.resolution:
                break
        if affinity.origin == "rows" and self.can_merge and found.resolution:
            return self._merged("communities", found.labels)
        # A user's graph may have no valleys, and has no features to smooth. Its budget goes to further tries.
        affordable = int(WORK_BUDGET / _MERGING_WORK / (len(self.graph.indices) + 1))
        tries = min(affordable, _MOST_TRIES) * bool(found.resolution)
        rng = np.random.default_rng([self.problem.seed, 1])
        others = [reshuffled(self.graph, found.resolution * 2 ** (turn / tries), rng) for turn in range(tries)]
        if affinity.origin == "given" and found.resolution:  # The fewer merges are left to make, the fewer go wrong.
            nearer = reshuffled(self.graph, found.resolution / 2**0.5, rng)
            others += [nearer] * (nearer.n_communities >= self.k)
        ways = [(start, average_linkage) for start in (found, *others)]
        ways += [(finer, flow_linkage)] * (affinity.origin == "rows")  # In a network it would keep whiskers apart.
        return [candidate for start, linkage in ways for candidate in self._linked(start.labels, linkage)]

    def by_aggregation(self) -> list[Candidate]:
        """Groups of about equal volume. Unlike eigenvectors, they are not used up by many small islands."""
        rng = np.random.default_rng([self.problem.seed, 0])
        groups = coarsen(self.graph, 2 * self.surplus, rng, factor=2, fewest_nodes=self.k).ancestors()
        return self._merged("aggregation", polish(self.graph, groups))

    def by_eigenvectors(self, count: int) -> list[Candidate]:
        return self._merged(
            "k eigenvectors" if count == self.k else "more eigenvectors", self.problem.spectral_groups(count)
        )

    def by_ward(self, steps: int) -> list[Candidate]:
        rows, tree = self.problem.ward(steps)
        labels = settled(self.graph, rows, tree.cut(self.k))
        return self._judged("ward", labels, partial(self.problem.settled_finely, labels), "ward")

    def by_mixture(self, start: NDArray[np.int32]) -> list[Candidate]:
        """For clusters that overlap, where a small graph's valleys are mostly noise."""
        sample, hierarchy, mixture = self.problem.sample, self.problem.hierarchy, self.problem.mixture(start, self.k)
        labels = mixture.labels(self.problem.features)
        if len(sample.nodes) == hierarchy.graphs[0].n_nodes:
            return self._judged("mixture", labels, lambda: mixture.labels(sample.points), "mixture")
        return self._judged("mixture", labels, lambda: carry_down(hierarchy, labels), "mixture")

    def _linked(self, groups: NDArray[np.int32], linkage: Costs) -> list[Candidate]:
        labels = merge_tree(self.graph, groups, linkage, self.k).cut(self.k)
        return self._of_graph("communities", labels, by_modularity=True)

    def _merged(self, name: str, groups: NDArray[np.int32]) -> list[Candidate]:
        labels = merge_tree(self.graph, groups, self.judge.merge_costs(groups), self.k).cut(self.k)
        return self._of_graph(name, labels, by_modularity=self.problem.context.is_given)

    def _of_graph(self, name: str, labels: NDArray[np.int32], by_modularity: bool) -> list[Candidate]:
        resolution = 0.0
        for _ in range(1 + by_modularity):  # Better boundaries show the resolution better.
            resolution = own_resolution(self.graph, labels) if by_modularity else 0.0
            labels = polish(self.graph, labels, resolution=resolution)
        return self._judged(name, labels, lambda: carry_down(self.problem.hierarchy, labels, resolution), "graph")

    def _judged(
        self, name: str, labels: NDArray[np.int32], finest: Callable[[], NDArray[np.int32]], origin: Origin
    ) -> list[Candidate]:
        """Nothing, if a cluster is empty."""
        if not np.bincount(labels, minlength=self.k).all():
            return []
        labels = labels if origin == "graph" else polish(self.graph, labels)
        name += " of short lists" * self.problem.has_short_lists
        evidence, (graphs, parents) = self.judge.evidence(labels, origin, self._scored), self.problem.hierarchy
        if parents and self.problem.context.is_given:  # A network's coarse nodes may be too mixed to judge by.
            finest = cache(finest)
            evidence = evidence._replace(shares=Shares.of(contract(graphs[0], finest())))
        return [Candidate(name, labels, finest, evidence)]
