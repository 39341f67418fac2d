"""A fit that carries on from an earlier model: its clusters, their numbers and its levels.

Two searches tie the models together, on bounded samples. The earlier model labels some of today's rows, and some of
its own rows find the nearest of those. So the earlier rows need not be in the input, and a topic is seen to be new
by how few of them land on it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.changes import Change, Kind
from osdsc.errors import InputError
from osdsc.features import Matrix
from osdsc.features.columns import Columns
from osdsc.labels.revision import Labels, pair_counts, pluralities, revise
from osdsc.levels import CLUSTER, NO_LEVELS, Levels, level_sizes, shown
from osdsc.model import Model
from osdsc.neighbors.lookup import Lookup
from osdsc.result import Fit
from osdsc.runtime.streams import stream
from osdsc.settings import Clustering
from osdsc.trust import WITNESSES, mean_distances, others_only

_PROBED_ROWS = 16_000
_PROBED_OF_A_CLUSTER = 24
_REACH = 1.25  # An earlier row lands on a row of today only if it is about as near as that row's own neighbours.
_HARDLY = 0.25  # Of the rows that would be expected.
_FEWEST_EXPECTED = 5
_AGREEMENT = 0.75
_GLANCED_ROWS = 500
_GROWTH = 1.25
_STANDARD_ERRORS = 3.0

Read = Callable[[NDArray[np.int64]], Matrix]


class Ties(NamedTuple):
    """Some `rows` of today with the clusters that they `inherit`, and where some earlier rows `land` among them."""

    rows: NDArray[np.int64]
    inherited: Labels
    earlier: Labels
    landings: NDArray[np.int32]  # Places in `rows`, or -1.

    def landed(self, labels: Labels) -> Labels:
        """The label of today that each earlier row lands on."""
        return np.append(labels[self.rows], np.int32(-1))[self.landings]

    def are_new(self, labels: Labels) -> NDArray[np.bool_]:
        """For each group: whether hardly any earlier rows land on it, for its share of what it inherits."""
        k, n_earlier = int(labels.max()) + 1, int(max(self.earlier.max(), self.inherited.max())) + 1
        groups, clusters, counts = pair_counts(labels[self.rows], self.inherited)
        per_row = np.bincount(self.earlier, minlength=n_earlier)[clusters] / np.bincount(clusters, counts)[clusters]
        expected = np.bincount(groups, counts * per_row, k)
        return (np.bincount(self.landed(labels) + 1, minlength=k + 1)[1:] < _HARDLY * expected) & (
            expected >= _FEWEST_EXPECTED
        )

    def have_dwindled(self, inherited: Labels) -> NDArray[np.bool_]:
        """For each earlier cluster: whether its share of the rows has fallen to hardly any."""
        shares = np.bincount(self.earlier, minlength=int(self.inherited.max()) + 1) / len(self.earlier)
        return np.bincount(inherited + 1, minlength=len(shares) + 1)[1:] < _HARDLY * shares * len(self.rows)


class Previous(NamedTuple):
    """An earlier model, and where its features stand among those of today's rows."""

    model: Model
    places: list[int] | slice

    @classmethod
    def for_rows(cls, model: Model, width: int, columns: Columns, *, is_sparse: bool = False) -> "Previous":
        # A LIBSVM file names only the columns that it uses.
        if model.feature_map.sparse and columns.names and model.feature_names:
            place_of = {name: place for place, name in enumerate(columns.names)}
            if not place_of.keys().isdisjoint(model.feature_names):
                return cls(model, [place_of.get(name, width) for name in model.feature_names])
        try:
            places = model.find_columns(width, columns.names, is_sparse=is_sparse)
            model.check_kinds(columns, places)
        except InputError as error:
            raise InputError(f"cannot carry on from the previous model: {error}") from None
        return cls(model, places)

    def carry_on(self, fit: Fit, read: Read, settings: Clustering) -> Fit:
        """The fresh `fit`, made to continue the model. `read` gives the raw features of some of its rows."""
        return _carry_on(fit, self.model, lambda rows: self.model.features(read(rows), self.places), settings)

    def changes(self, fit: Fit, sizes: np.ndarray) -> list[Change]:
        """For the column `cluster`, given the fit that `carry_on` made and the sizes of its finest level."""
        return _changes(self.model, fit, sizes)


def _carry_on(fit: Fit, model: Model, read: Read, settings: Clustering) -> Fit:
    first_unused = model.next_number
    are_same = isinstance(settings.levels, bool) or fit.levels.parents.keys() == model.levels.parents.keys()
    if not (fit.levels.parents and model.levels.parents and are_same):  # Then only the column `cluster` carries on.
        model, fit = model.flattened(), _from_chosen_level(fit)
    ties = _tie(fit, model, read, settings.seed)
    groups = _revised(fit, ties, settings)
    are_new = ties.are_new(groups)
    numbers = _numbers(groups, ties, are_new, first_unused)
    labels = np.append(numbers, np.int32(-1))[groups]
    levels = _levels(fit, labels, model, ties, first_unused)
    highest = max(int(clusters.max()) for clusters in (numbers, *levels.parents.values()))
    earlier = (shown(model.levels, ties.inherited), shown(model.levels, ties.earlier))
    fates = _fates(shown(levels, labels), ties._replace(inherited=earlier[0], earlier=earlier[1]))
    if fit.network:  # The previous model has settled k, so the fresh choice of one is of no interest.
        fit = replace(fit, k_evidence=[], is_k_weak=False, doubts=[text for text in fit.doubts if "k = " not in text])
    return replace(fit, labels=labels, levels=levels, next_number=max(first_unused, highest + 1), fates=fates)


def _from_chosen_level(fit: Fit) -> Fit:
    """Without the levels that are finer than the chosen one."""
    chosen = fit.levels.parents.get(fit.levels.chosen or 0)
    if chosen is None:
        return fit
    members = np.unique(chosen, return_index=True)[1]
    coarser = {k: parents[members] for k, parents in fit.levels.parents.items() if k < len(members)}
    return replace(fit, labels=shown(fit.levels, fit.labels), levels=Levels(coarser) if coarser else NO_LEVELS)


def _tie(fit: Fit, model: Model, read: Read, seed: int) -> Ties:
    rng, k = stream(seed, "ties"), int(fit.labels.max()) + 1

    def some(candidates: NDArray[np.int64]) -> NDArray[np.int64]:
        count = min(len(candidates), max(_PROBED_ROWS, _PROBED_OF_A_CLUSTER * k))
        return np.sort(rng.choice(candidates, count, replace=False))

    rows, earlier = some(np.flatnonzero(fit.labels >= 0)), some(np.arange(len(model.labels)))
    usable, points = model.feature_map.transform(read(rows))
    if not usable.any():
        raise InputError("the previous model can place none of these rows")
    today = Lookup(points, 1, seed)
    nearest = today.nearest(model.points[earlier], 1)
    landings, squares = nearest.ids[:, 0], nearest.squared_distances[:, 0]
    reaches = _REACH * mean_distances(others_only(today.nearest(points, WITNESSES)))
    landings = np.where(np.sqrt(np.abs(squares)) <= reaches[landings], landings, -1)
    inherited = model.vote(points)
    landings[_foreign(model, points, inherited, fit.labels[rows[usable]])[landings]] = -1
    return Ties(rows[usable], inherited, model.labels[earlier], landings)


def _foreign(model: Model, points: Matrix, inherited: Labels, fresh: Labels) -> NDArray[np.bool_]:
    """The model's outliers, if most rows are such and its clusters cut across today's, as after a change of embedding.

    In many dimensions, even unrelated rows are within reach. Rows that have only drifted still agree with the model.
    """
    agreement = np.mean(inherited == pluralities(fresh, inherited)[0][fresh])
    if agreement < _AGREEMENT and np.median(model.outlier_scores(points[:: len(fresh) // _GLANCED_ROWS + 1])) > 0.5:
        return model.outlier_scores(points) > 0.5
    return np.zeros(len(fresh), bool)


def _revised(fit: Fit, ties: Ties, settings: Clustering) -> Labels:
    """The groups of today, numbered from 0. With no graph to revise the earlier ones on, they are the fresh ones."""
    if (network := fit.network) is None:
        return fit.labels
    fresh, are_new, probed = network.of_nodes(fit.labels), ties.are_new(fit.labels), fit.labels[ties.rows]
    inherited = np.where(are_new[probed], -1, ties.inherited)
    # A topic that has gone still draws a few stray rows.
    are_gone = ties.have_dwindled(inherited)
    leaders = pluralities(probed, inherited)[0]
    are_gone[leaders[leaders >= 0]] = False
    seeds = np.full(len(fresh), -1, np.int32)
    seeds[network.rows.nodes[ties.rows]] = np.where(are_gone[inherited], -1, inherited)
    seeds = np.where(are_new[fresh], len(are_gone) + fresh, seeds)
    return network.rows.spread(revise(network.graph, seeds, fresh, settings), -1)


def _numbers(groups: Labels, ties: Ties, are_new: NDArray[np.bool_], first_unused: int) -> Labels:
    """Each earlier number goes to the group that inherits most of it, if it is no small part of that group."""
    numbers, taken = np.full(len(are_new), -1, np.int32), set()
    heirs, clusters, counts = pair_counts(groups[ties.rows], ties.inherited)
    may_keep = ~are_new[heirs] & (counts >= _HARDLY * np.bincount(heirs, counts)[heirs])
    for heir, cluster in zip(heirs[may_keep].tolist(), clusters[may_keep].tolist(), strict=True):
        if numbers[heir] < 0 and cluster not in taken:
            numbers[heir] = cluster
            taken.add(cluster)
    by_size = np.argsort(-np.bincount(groups + 1)[1:], kind="stable")
    unnumbered = by_size[numbers[by_size] < 0]
    numbers[unnumbered] = first_unused + np.arange(len(unnumbered))
    return numbers


def _levels(fit: Fit, labels: Labels, model: Model, ties: Ties, first_unused: int) -> Levels:
    """A cluster that carries on keeps its parents. A new one gets those of the rows that it inherits, unless most of
    its fresh parent is new too. That then becomes a new parent."""
    fresh_of = pluralities(labels, fit.labels)[0]
    fresh = {k: np.append(parents, np.int32(-1))[fresh_of] for k, parents in fit.levels.parents.items()}
    if not model.levels.parents:
        return Levels(fresh) if fresh else NO_LEVELS
    sizes, own = np.bincount(labels + 1)[1:], np.arange(len(fresh_of), dtype=np.int32)
    sources = np.zeros_like(own)
    found = pluralities(labels[ties.rows], ties.inherited)[0]
    sources[: len(found)] = np.where(found < 0, model.labels[0], found)
    is_new, below, parents = own >= first_unused, own, {}
    sources, unused = np.where(is_new, sources, own), max(first_unused, len(own))
    for k in sorted(model.levels.parents, reverse=True):
        inherited = np.where(sizes > 0, model.levels.parents[k].take(sources, mode="clip"), -1)
        # Through the level below, so that the levels stay nested.
        clusters, proposed = (
            np.append(pluralities(below, above, sizes * (1 + 1e9 * ~is_new))[0], np.int32(-1))[below]
            for above in (inherited, fresh[min(fresh, key=lambda count: abs(np.log(count / k)))])
        )
        is_new &= (2 * np.bincount(proposed + 1, sizes * is_new) > np.bincount(proposed + 1, sizes))[proposed + 1]
        founded, places = np.unique(proposed[is_new], return_inverse=True)
        clusters[is_new], unused = unused + places, unused + len(founded)
        below = parents[k] = np.where(sizes > 0, clusters, -1).astype(np.int32)
    return Levels(parents, model.levels.chosen)


def _fates(labels: Labels, ties: Ties) -> dict[int, int]:
    """For a new cluster, the one that it split from. For an earlier one that is lost, the one that it joined."""
    today, earlier = set(np.flatnonzero(np.bincount(labels + 1)[1:]).tolist()), set(ties.earlier.tolist())
    are_new, sources = ties.are_new(labels), pluralities(labels[ties.rows], ties.inherited)[0].tolist()
    fates = {c: source for c, source in enumerate(sources) if c in today - earlier and source >= 0 and not are_new[c]}
    have_dwindled = ties.have_dwindled(np.where(are_new[labels[ties.rows]], -1, ties.inherited))
    heirs = pluralities(ties.inherited, labels[ties.rows])[0].tolist()
    return fates | {c: heirs[c] for c in earlier - today if c < len(heirs) and not have_dwindled[c]}


def _changes(model: Model, fit: Fit, sizes: np.ndarray) -> list[Change]:
    before = level_sizes(model.levels, model.cluster_sizes)[CLUSTER].tolist()
    now = level_sizes(fit.levels, sizes)[CLUSTER].tolist()
    n_before, n_now, changes = sum(before), sum(now), []
    for cluster in range(max(len(before), len(now))):
        had, has = (counts[cluster] if cluster < len(counts) else 0 for counts in (before, now))
        other, kind = fit.fates.get(cluster), _growth(had, n_before, has, n_now)
        if not had:
            kind = "new" if other is None else "split"
        elif not has:
            kind = "gone" if other is None else "merged"
        if had or has:
            changes.append(Change(cluster, kind, had, has, other, model.names.get(cluster, "")))
    return changes


def _growth(had: int, n_before: int, has: int, n_now: int) -> Kind:
    """By its share of the rows, since the input may be all rows so far or only this week's."""
    if not had or not has:
        return "steady"
    growth = np.log(has / n_now / (had / n_before))
    if abs(growth) < max(np.log(_GROWTH), _STANDARD_ERRORS * np.sqrt(1 / had + 1 / has)):
        return "steady"
    return "grown" if growth > 0 else "shrunk"
