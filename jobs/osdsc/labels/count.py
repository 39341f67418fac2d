"""Choose the number of clusters: the judge values every cut of a few trees, and where the real boundaries end."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import Hierarchy, contract
from osdsc.labels.communities import falling_resolutions
from osdsc.labels.judge import Context, Origin, Shares, boundary_values, gains, heights, size_weights, soft_step
from osdsc.labels.merging import Tree, average_linkage, merge_tree
from osdsc.labels.polish import carry_down
from osdsc.labels.problem import Problem
from osdsc.labels.tuning import TUNING, Tuning
from osdsc.labels.valleys import Boundaries, as_boundaries, leave_rate, measure
from osdsc.runtime.threads import each
from osdsc.spectrum import NO_SPECTRUM

NODES_PER_LEAF = 8
_WINDOW = 4  # Boundaries up to this many times k, and down to k over it, show the jump at k.
_SMALLEST_EIGENVALUE = 0.014
_RIVAL = 1.25  # A k within this ratio of a better one is the same answer.
_MARGIN = 0.1  # Of the best value: the width of its plateau.
_LEAST_INSIDE = 0.3  # Of the weight.
_CLEAR_STEP = 0.5  # In the log of the height.
_FAINT = 2.5  # In a cut's value.
_DECISIVE, _MOST_OVERLAP = 10, 0.05  # In nats: in all, and for each row.
_SPECK = 0.1  # Of the root of the largest component's size.
_SHOWN = 5


class Splits(NamedTuple):
    """A tree from the top down: boundary i makes cluster i + 2. The other arrays hold a value for k = 1, 2, ..."""

    boundaries: Boundaries
    shares: Shares
    eigengaps: NDArray[np.float64]
    context: Context
    origin: Origin

    def valleys(self, tuning: Tuning) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """What the boundaries say for each k, and the mean log heights of the last few kept and of the next few."""
        ks = np.arange(1, len(self.eigengaps) + 1)
        values = boundary_values(self.boundaries, ks[1:], self.context, tuning)
        # Around hubs, any two small groups are hardly linked. That is no valley if their edges nearly all lead out.
        kept = _running(np.minimum(values, values * soft_step((1 - self.shares.cut[1:]) / _LEAST_INSIDE)))
        weights = size_weights(self.boundaries, ks[1:], tuning)
        totals, sums = _running(weights), _running(weights * np.log(heights(self.boundaries, self.context, tuning)))

        def mean_height(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
            stop = np.minimum(stop, ks[-1] - 1)
            weight = np.where(stop > start, totals[..., stop] - totals[..., start], np.nan)
            return (sums[..., stop] - sums[..., start]) / weight

        here = ks - 1
        jumps = np.nan_to_num(mean_height(here, _WINDOW * ks) - mean_height(here // _WINDOW, here))
        if self.context.has_short_lists:  # Under those, chance alone sets some speck apart.
            jumps *= np.minimum(totals, 1)
        values = kept + tuning.jump_weight * jumps + tuning.eigengap_weight * self.eigengaps
        return values, mean_height((here / _RIVAL).astype(int), here), mean_height(here, (_RIVAL * ks).astype(int))


class Cuts(NamedTuple):
    """Every cut of every tree."""

    ks: NDArray[np.int64]
    effective_ks: NDArray[np.float64]  # As many clusters of one size would have the same entropy.
    values: NDArray[np.float64]
    leave_real_boundaries: NDArray[np.bool_]
    steps: NDArray[np.float64]  # How much shallower the boundaries get there, if the last ones kept are real.
    is_given: bool


class Count(NamedTuple):
    """The likeliest values of k, best first, each with its share of the evidence."""

    evidence: tuple[tuple[int, float], ...]
    is_weak: bool
    levels: tuple[int, ...] = ()  # Other values of k at which the boundaries get clearly shallower.

    @property
    def k(self) -> int:
        return self.evidence[0][0]


class Source(NamedTuple):
    problem: Problem
    tree: Tree
    origin: Origin = "graph"


def trees(problem: Problem) -> list[Source]:
    """Ward's tree, and trees over many communities, over fewer, which are cut better, and over spectral clusters."""
    n_leaves = int(min(problem.graph.n_nodes, problem.graph.sizes.sum() / 2) // NODES_PER_LEAF)
    n_leaves = max(n_leaves, NODES_PER_LEAF, 2 * problem.affinity.n_components * (problem.affinity.origin == "rows"))

    def linked(view: Problem, leaves: NDArray[np.int32]) -> Source:
        return Source(view, merge_tree(view.graph, leaves, average_linkage))

    def by_communities(view: Problem) -> list[Source]:
        if view.context.is_given and view.hierarchy.parents:
            return []
        starts = [np.arange(view.graph.n_nodes, dtype=np.int32)] * (view.graph.n_nodes <= n_leaves)
        for found in islice(falling_resolutions(view.graph, n_leaves, _WINDOW), 3):
            starts.append(found.labels)
        return [linked(view, leaves) for leaves in starts]

    def by_gain() -> list[Source]:
        spectrum = NO_SPECTRUM if problem.hierarchy.parents else problem.spectrum
        finest = replace(problem, hierarchy=Hierarchy(problem.hierarchy.graphs[:1], []), spectrum=spectrum)
        return [linked(finest, _best_communities(problem))] if problem.context.is_given else []

    def by_eigengap() -> list[Source]:
        n_zeros = problem.affinity.n_components if problem.context.is_given else 1
        gaps = np.diff(problem.spectrum.values[n_zeros:])
        return [linked(problem, problem.spectral_groups(n_zeros + 1 + int(gaps.argmax())))] if len(gaps) else []

    def by_ward() -> list[Source]:
        return [Source(problem, problem.ward(steps)[1].top(n_leaves), "ward") for steps in problem.smoothings[:1]]

    views = problem, *problem.short_list_problems()
    jobs: list[Callable[[], list[Source]]] = [by_ward, by_gain, *(partial(by_communities, view) for view in views)]
    return [source for some in each(lambda job: job(), [*jobs, by_eigengap], "building trees") for source in some]


def _best_communities(problem: Problem) -> NDArray[np.int32]:
    """Of the finest nodes. A user's graph may have no geometry, and its coarse nodes are then too mixed to judge by."""
    finest, found = problem.hierarchy.graphs[0], dict[float, NDArray[np.int32]]()
    for resolution in 2.0 ** np.arange(problem.graph.n_nodes.bit_length()):
        labels = carry_down(problem.hierarchy, next(falling_resolutions(problem.graph, resolution)).labels, resolution)
        found[gain := float(gains(Shares.of(contract(finest, labels)), False, problem.context))] = labels
        if gain < (1 - 2 * _MARGIN) * max(found):
            break
    return found[max(found)]


def splits_of(source: Source) -> Splits:
    problem, tree, origin = source
    graph = problem.graph
    boundaries = as_boundaries(measure(graph, *tree.spans()))
    one, other = boundaries.volumes
    cuts, chances = _running(2 * boundaries.links) / graph.sizes.sum(), 1 - _running(2 * one * other)
    entropies = _running(one * np.log1p(other / one) + other * np.log1p(one / other))
    gaps = np.diff(np.log(problem.spectrum.values[1:] / leave_rate(graph) + _SMALLEST_EIGENVALUE))
    eigengaps = np.concatenate([[0], gaps, np.zeros(len(cuts))])[: len(cuts)]
    return Splits(boundaries, Shares(cuts, chances, entropies), eigengaps, problem.context, origin)


def value_cuts(all_splits: list[Splits], tuning: Tuning = TUNING, min_share: float = 0, speck: float = 0) -> Cuts:
    """A part with less than `min_share` of the rows will join a cluster, so it does not count as one.

    Nor does one with less than a `speck`, if no edge ties it to the rest.
    """
    lengths = [len(splits.eigengaps) for splits in all_splits]
    valleys, last_heights, next_heights = (
        np.concatenate(part, axis=-1) for part in zip(*(splits.valleys(tuning) for splits in all_splits), strict=True)
    )
    shares = Shares(*np.concatenate([splits.shares for splits in all_splits], axis=1))
    # Shorter lists flatter every cut, so their trees must win by their valleys alone.
    is_short = np.repeat([splits.context.has_short_lists for splits in all_splits], lengths)
    shares = shares._replace(cut=shares.cut * ~is_short, chance=np.where(is_short, 1, shares.chance))
    by_ward = np.repeat([splits.origin == "ward" for splits in all_splits], lengths)
    values = valleys + tuning.count_gain_weight * gains(shares, by_ward, all_splits[0].context, tuning)
    # Ward's tree is not in order of depth.
    steps = np.where((last_heights < 0) & ~by_ward & ~is_short, np.nan_to_num(next_heights - last_heights), 0)
    parts = [splits.boundaries for splits in all_splits]
    do_count = [some.smaller >= np.maximum(min_share, speck * (some.links == 0)) for some in parts]
    ks = 1 + np.concatenate([_running(1.0 * some) for some in do_count])
    return Cuts(
        ks.astype(np.int64), np.exp(shares.entropy), values, next_heights < 0, steps, all_splits[0].context.is_given
    )


def find_cuts(problem: Problem, min_size: int) -> Cuts:
    affinity, n_rows = problem.affinity, problem.graph.sizes.sum()
    speck = _SPECK * np.sqrt(np.bincount(affinity.components, affinity.graph.sizes).max())
    return value_cuts(each(splits_of, trees(problem)), TUNING, (min_size - 1) / n_rows, speck / n_rows)


def rank_counts(cuts: Cuts, fewest: int, most: int) -> Count:
    """Among k from `fewest` to `most`."""
    allowed = np.flatnonzero((cuts.ks >= fewest) & (cuts.ks <= most))
    if not len(allowed):
        return Count(((fewest, 1.0),), True)
    order = allowed[np.argsort(-cuts.values[allowed], kind="stable")]
    ks, values = cuts.ks[order], cuts.values[order]
    shortfalls, best = (values[0] - values) / (_MARGIN * max(values[0], 1)), int(ks[0])
    is_open = best > 1 and bool(cuts.leave_real_boundaries[order[0]])
    steps = cuts.steps[order]
    ends = np.flatnonzero((steps > _CLEAR_STEP) & (ks > best) & (values > values[0] / 2))
    if is_open and len(ends):
        best, is_open = int(ks[ends[steps[ends].argmax()]]), False
    elif cuts.is_given:  # A network may have no valleys. Its k is open if half as many clusters do about as well.
        is_open = bool(shortfalls[2 * ks <= best].min(initial=1) < 1 / 4)
    if is_open:
        # With no end to the real boundaries, chance decides the peak. The middle of its plateau moves far less.
        plateau, firsts = np.unique(ks, return_index=True)
        weights = np.maximum(1 - shortfalls[firsts], 0) / plateau
        best = round(float(np.exp(np.average(np.log(plateau), weights=weights))))
    rivals = _peaks(ks, best, _RIVAL)[: _SHOWN - 1]
    odds = np.exp(-_SHOWN * np.append(0, shortfalls[rivals]))
    evidence = tuple(zip([best, *ks[rivals].tolist()], (odds / odds.sum()).tolist(), strict=True))
    effective = cuts.effective_ks[order]
    clear = np.flatnonzero((steps > _CLEAR_STEP) & (values > 0) & (effective**2 > ks))  # Not just crumbs off one part.
    clear = clear[np.argsort(-steps[clear], kind="stable")]
    levels = ks[clear[_peaks(effective[clear], effective[np.abs(ks - best).argmin()], 2)]]
    is_weak = bool(values[0] < _FAINT / 3 * (best > 1)) or evidence[0][1] < (0.99 if is_open else 0.5)
    return Count(evidence, is_weak, tuple(levels.tolist()))


def with_mixtures(count: Count, cuts: Cuts, problem: Problem, most: int) -> Count:
    """Few rows, or clusters that touch, leave every cut's value faint. More clusters then win if they are Gaussians
    that hardly overlap, and fit decisively better. Curved shapes fit ever better, in pieces that overlap.
    """
    top = cuts.values.max()
    rivals = np.unique(cuts.ks[(cuts.values > top - _FAINT) & (cuts.ks > count.k) & (cuts.ks <= most)]).tolist()
    if top > _FAINT or not rivals or rivals[-1] >= problem.graph.n_nodes or not problem.can_fit_mixtures(sum(rivals)):
        return count
    ks, points, tree = (
        [count.k, *rivals, rivals[-1] + 1],
        problem.sample.points[problem.sample.is_near],
        problem.ward(problem.smoothings[0])[1],
    )
    mixtures = each(lambda k: problem.mixture(tree.cut(k), k), ks)
    merits = np.array([mixture.merit(points) for mixture in mixtures])
    best = int(merits.argmax())
    if ks[best] not in rivals or merits[best] - merits[0] < _DECISIVE or mixtures[best].overlap(points) > _MOST_OVERLAP:
        return count
    return Count(((ks[best], 1.0),), False)


def _peaks(ks: np.ndarray, best: float, ratio: float) -> list[int]:
    """The places of those that are not within a ratio of the best, nor of one before them."""
    places, left = [], np.ones(len(ks), bool)
    while (left := left & ((ks > best * ratio) | (ks < best / ratio))).any():
        places.append(int(left.argmax()))
        best = ks[places[-1]]
    return places


def _running(values: np.ndarray) -> NDArray[np.float64]:
    return np.cumsum(np.insert(values, 0, 0, axis=-1), axis=-1)
