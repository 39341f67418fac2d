"""A model that labels new rows: a bounded sample of labelled rows, of which the nearest vote."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features import is_sparse
from osdsc.features.columns import Columns
from osdsc.features.feature_map import FeatureMap
from osdsc.io import Source, Table, names
from osdsc.levels import CLUSTER, NO_LEVELS, Levels, level_columns, level_sizes, shown
from osdsc.model_file import load_fields, save_fields
from osdsc.neighbors import Neighbors
from osdsc.neighbors.lookup import Lookup
from osdsc.result import Fit
from osdsc.runtime.file_rows import some_rows
from osdsc.runtime.kernels import FloatRows, IntRows, Ints, kernel
from osdsc.runtime.streams import stream
from osdsc.runtime.threads import in_blocks, thread_pool
from osdsc.runtime.wording import listed
from osdsc.scores import as_rows
from osdsc.settings import Clustering
from osdsc.trust import (
    WITNESSES,
    Remoteness,
    Trust,
    mean_distances,
    nearest_clusters,
    others_only,
    rank_weights,
    trust_in_fit,
    trust_in_neighbors,
)

Threads = int | Literal["auto"]


_MAX_ROWS = 100_000
_MAX_VALUES = 2**24
_MIN_ROWS_PER_CLUSTER = 32
_MEDIAN_VALUES = 2**21
_MEASURED_ROWS = 4096
_VOTERS = 5
_BLOCK_VALUES = 2**21


def keep_rates(sizes: np.ndarray, row_values: float) -> np.ndarray:
    """The chance that a model keeps a row of each cluster: the same for all, but that no small cluster is lost."""
    capacity = min(_MAX_ROWS, _MAX_VALUES / max(row_values, 1))
    return np.minimum(1, np.maximum(capacity / sizes.sum(), _MIN_ROWS_PER_CLUSTER / np.maximum(sizes, 1)))


class Assignment(NamedTuple):
    """Some rows' clusters on the finest level, and how far to trust them if that was asked."""

    labels: NDArray[np.int32]
    trust: Trust | None = None

    def columns(self, levels: Levels) -> dict[str, np.ndarray]:
        """What a file of labels holds."""
        return level_columns(levels, self.labels) | (self.trust._asdict() if self.trust else {})


@dataclass(frozen=True, eq=False)
class Model:
    feature_map: FeatureMap
    points: Any  # (m, dims), mapped: float32 rows, or a CSR array
    labels: NDArray[np.int32]  # on the finest level
    n_features: int
    medians: np.ndarray | None  # of the raw columns, to fill gaps in new rows; None when they were sparse
    feature_names: tuple[str, ...] | None
    seed: int
    donors: np.ndarray | None = None  # raw rows that filled the gaps in fitting
    missing: tuple[str, ...] = ()  # the codes for a missing value
    kinds: tuple[tuple[int, str], ...] = ()  # the raw columns that are not plain numbers
    vector_columns: tuple[str, ...] = ()  # the input's feature columns, where one was a vector
    levels: Levels = NO_LEVELS
    sizes: np.ndarray | None = None  # of the finest clusters, in all the fitted rows
    numbers_used: int = 0  # by this model and those before it, though their clusters may be gone
    names: Mapping[int, str] = field(default_factory=dict)  # each cluster's first keywords

    @classmethod
    def build(
        cls,
        points: Any,
        labels: np.ndarray,
        feature_map: FeatureMap,
        *,
        seed: int = 0,
        feature_names: Sequence[str] | None = None,
    ) -> Self:
        """From raw rows and their labels: all of them, or a sample drawn at `keep_rates`."""
        placed, (n_rows, n_features) = np.flatnonzero(labels >= 0), points.shape
        row_values = 2 * points.nnz / n_rows if feature_map.sparse else feature_map.width(n_features)
        rates = keep_rates(np.bincount(labels[placed]), row_values)
        rows = placed[stream(seed, "model").random(len(placed)) < rates[labels[placed]]]
        medians = None
        if not is_sparse(points):
            medians = np.median(points[placed[:: math.ceil(points.size / _MEDIAN_VALUES)]], axis=0)
        usable, mapped = feature_map.transform(some_rows(points, rows))
        titles = None if feature_names is None else tuple(feature_names)
        return cls(feature_map, mapped, labels[rows[usable]].astype(np.int32), n_features, medians, titles, seed)

    def of_fit(self, fit: Fit, sizes: np.ndarray) -> Self:
        """The model with its levels, and what a later fit needs to carry on from it."""
        return replace(self, levels=fit.levels, sizes=sizes, numbers_used=fit.next_number)

    def as_read_from(self, source: Source) -> Self:
        """The model with what it takes to read new rows as these were read."""
        donors = source.imputer and source.imputer.donors
        reading = {
            "missing": source.spec.missing,
            "kinds": source.columns.kinds,
            "vector_columns": source.vector_columns,
        }
        return replace(self, donors=donors, **reading)  # type: ignore[arg-type]

    @property
    def cluster_sizes(self) -> np.ndarray:
        """On the finest level. A model of format 1 knows only those of its sample."""
        return np.bincount(self.labels) if self.sizes is None else self.sizes

    @property
    def next_number(self) -> int:
        return max(self.numbers_used, int(self.labels.max()) + 1)

    @cached_property
    def classes(self) -> NDArray[np.int32]:
        """The clusters that `predict` can give, ascending."""
        return np.unique(self._voters)

    def flattened(self) -> Self:
        """With only the level that `predict` gives."""
        sizes = level_sizes(self.levels, self.cluster_sizes)[CLUSTER]
        return replace(self, labels=self._voters, levels=NO_LEVELS, sizes=sizes)

    def predict(
        self, points: Any, feature_names: Sequence[str] | None = None, *, threads: Threads = "auto"
    ) -> NDArray[np.int32]:
        """A label for each raw row, whatever rows come with it. A frame's columns are found by name."""
        return shown(self.levels, self.assign(points, feature_names, threads=threads).labels)

    def predict_columns(
        self, points: Any, *, confidence: bool = False, threads: Threads = "auto"
    ) -> dict[str, np.ndarray]:
        """The columns that `osdsc predict` writes: each level, and with `confidence`, the three that it adds."""
        return self.assign(points, confidence=confidence, threads=threads).columns(self.levels)

    def predict_proba(self, points: Any, *, threads: Threads = "auto") -> NDArray[np.float64]:
        """(rows, classes): each cluster's share of the neighbours' vote. That of `predict` is never outvoted."""
        points, columns = self.in_order(points)
        shares = np.full((points.shape[0], len(self.classes)), 1 / len(self.classes))

        def share_out(rows: np.ndarray, mapped: Any) -> None:
            neighbors, each = others_only(self._lookup.nearest(mapped, WITNESSES + 1)), np.arange(len(rows))
            votes = np.zeros((len(rows), len(self.classes)))
            np.add.at(
                votes, (each[:, None], self.classes.searchsorted(self._voters[neighbors.ids])), rank_weights(neighbors)
            )
            own = self.classes.searchsorted(shown(self.levels, self.vote(mapped)))
            # The label rests on the very nearest, and where the rest disagree it is a toss-up.
            votes[each, own] = votes.max(axis=1) + 1e-6
            shares[rows] = votes / votes.sum(axis=1, keepdims=True)

        self._in_blocks(share_out, points, columns, threads)
        return shares

    def assign(
        self,
        points: Any,
        feature_names: Sequence[str] | None = None,
        *,
        confidence: bool = False,
        labels: NDArray[np.int32] | None = None,
        threads: Threads = "auto",
    ) -> Assignment:
        """A row that is not finite gets -1. With `labels`, the rows have those already, and only trust is found."""
        points, columns = self.in_order(points, feature_names)
        found = np.full(points.shape[0], -1, np.int32) if labels is None else labels
        trust = Trust.none(len(found)) if confidence else None
        yardsticks = self._yardsticks if confidence else None

        def assign_block(rows: np.ndarray, mapped: Any) -> None:
            neighbors = self._lookup.nearest(mapped, WITNESSES + 1) if trust else None
            if labels is None:
                # A longer search of sparse rows may find other nearest ones, and asking must not change a label.
                found[rows] = self.vote(mapped, None if self.feature_map.sparse else neighbors)
            if trust and neighbors and yardsticks:
                own = shown(self.levels, found[rows])
                judged = trust_in_neighbors(others_only(neighbors), self._voters, own, *yardsticks)
                trust.put(rows[own >= 0], Trust._make(column[own >= 0] for column in judged))

        self._in_blocks(assign_block, points, columns, threads)
        return Assignment(found, trust)

    def vote(self, mapped: Any, neighbors: Neighbors | None = None) -> NDArray[np.int32]:
        """The finest clusters of rows that are already mapped."""
        nearest = (neighbors or self._lookup.nearest(mapped, _VOTERS)).first(_VOTERS)
        return _vote(np.ascontiguousarray(nearest.ids), np.ascontiguousarray(nearest.squared_distances), self.labels)

    def outlier_scores(self, mapped: Any) -> NDArray[np.float32]:
        """Of rows that are already mapped."""
        return self._yardsticks[0].outlier(mean_distances(self._lookup.nearest(mapped, WITNESSES)))

    def _in_blocks(self, work: Callable[[np.ndarray, Any], None], points: Any, columns: Any, threads: Threads) -> None:
        """Call `work` with the numbers and mapped features of the rows that have a place in the model's space."""

        def map_block(start: int, stop: int) -> None:
            block, rows = self.features(points[start:stop], columns), np.arange(start, stop)
            if not (finite := Table(block).usable).all():
                block, rows = block[finite], rows[finite]
            usable, mapped = self.feature_map.transform(block) if len(rows) else (finite, None)
            if usable.any():
                work(rows[usable], mapped)

        with thread_pool(threads):
            self._lookup  # noqa: B018  # Built once, before the threads need it.
            in_blocks(
                map_block, points.shape[0], int(np.clip(_BLOCK_VALUES // self.n_features, 1024, 32768)), "labelling"
            )

    def features(self, rows: Any, columns: list[int] | slice) -> Any:
        """The model's columns of some rows. Rows are zero in any that lie beyond their width, as sparse ones may."""
        width = self.n_features if isinstance(columns, slice) else max(columns) + 1
        if rows.shape[1] < width:
            from scipy import sparse

            rows = sparse.csr_array(rows, copy=True)
            rows.resize(rows.shape[0], width)
        return rows[:, columns]

    def check_kinds(self, columns: Columns, places: list[int] | slice = slice(None)) -> None:
        fitted, found = dict(self.kinds), dict(columns.kinds)
        features = range(self.n_features) if isinstance(places, slice) else places
        for feature, place in enumerate(features) if fitted or found else ():
            if (ours := fitted.get(feature, "numbers")) != (theirs := found.get(place, "numbers")):
                raise InputError(f"column {columns.name(place)!r} holds {theirs}, and the model was fitted to {ours}")

    def in_order(self, points: Any, feature_names: Sequence[str] | None = None) -> tuple[Any, list[int] | slice]:
        """Any input as rows, and where the model's features stand among their columns."""
        if feature_names is None and is_frame(points):
            feature_names = list(map(str, getattr(points, "column_names", points.columns)))
            if self.kinds or self.vector_columns or not is_all_numbers(points):
                return self._read_frame(points, feature_names)
        points = as_rows(points)
        titles = () if feature_names is None else feature_names
        return points, self.find_columns(points.shape[1], titles, is_sparse=is_sparse(points))

    def _read_frame(self, frame: Any, titles: Sequence[str]) -> tuple[Any, list[int] | slice]:
        from osdsc.io.frames import read_frame

        wanted = self.feature_names or self.vector_columns
        if missing := [name for name in wanted if names.find(name, titles) is None]:
            if self.feature_names:
                raise InputError(f"the model needs features that the input lacks: {listed(missing)}")
            wanted = ()
        table, selection = read_frame(frame, wanted, categories=self.categories, missing=self.missing)
        self.check_kinds(selection.columns)
        return table.points, self.find_columns(table.points.shape[1], (), is_sparse=table.is_sparse)

    @property
    def categories(self) -> tuple[str, ...]:
        titles = self.feature_names or ()
        return tuple(titles[place] for place, kind in self.kinds if kind == "categories" and titles)

    def find_columns(self, width: int, feature_names: Sequence[str], *, is_sparse: bool) -> list[int] | slice:
        """Where the model's features stand among an input's: by name if both have names, and else as they come."""
        given = tuple(map(str, feature_names))
        if self.feature_names and given and given != self.feature_names:
            exact_places = {name: place for place, name in enumerate(given)}
            places = {
                name: exact_places[name] if name in exact_places else names.find(name, given)
                for name in self.feature_names
            }
            if missing := [name for name, place in places.items() if place is None]:
                raise InputError(f"the model needs features that the input lacks: {listed(missing)}")
            if len(set(places.values())) < len(places):
                raise InputError(
                    f"the model's features differ only in case or spacing, so name them exactly: {listed(places)}"
                )
            return [place for place in places.values() if place is not None]
        # A LIBSVM file is only as wide as the last column that it uses.
        if width > self.n_features or (width < self.n_features and not is_sparse):
            raise InputError(f"the model was fitted to {self.n_features:,} features, and the input has {width:,}")
        return slice(None)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.points, _VOTERS, self.seed)

    @cached_property
    def _voters(self) -> NDArray[np.int32]:
        return shown(self.levels, self.labels)

    @cached_property
    def _yardsticks(self) -> tuple[Remoteness, NDArray[np.int32]]:
        """How remote the model's own rows are, and each cluster's nearest other."""
        count = min(len(self.labels), _MEASURED_ROWS)
        some = self.points[stream(self.seed, "remoteness").choice(len(self.labels), count, replace=False)]
        distances = mean_distances(others_only(self._lookup.nearest(some, WITNESSES + 1)))
        return Remoteness.of(distances), nearest_clusters(self.points, self._voters)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lookup"}

    def save(self, uri: str) -> None:
        save_fields(self, uri)

    @classmethod
    def load(cls, uri: str) -> Self:
        return cls(**load_fields(uri))


def trust_of(fit: Fit, points: Any, settings: Clustering) -> Trust:
    """For the rows that were fitted. Where no graph was made of them, a model's search stands in for it."""
    trust = trust_in_fit(fit, points)
    if trust is None:
        model = replace(Model.build(points, fit.labels, fit.feature_map, seed=settings.seed), levels=fit.levels)
        trust = model.assign(points, confidence=True, labels=fit.labels, threads=settings.threads).trust
    assert trust
    return trust


def is_frame(points: Any) -> bool:
    return hasattr(points, "columns")


def is_all_numbers(frame: Any) -> bool:
    """Whether a pandas or polars frame is no more than a matrix with named columns."""
    kinds = getattr(frame, "dtypes", [None])
    return all(str(kind).lower().startswith(("float", "int", "uint", "bool", "sparse", "double")) for kind in kinds)


@kernel
def _vote(ids: IntRows, distances: FloatRows, labels: Ints) -> NDArray[np.int32]:
    """Votes count as 1 / distance^2, so a row that the model holds keeps its label. Ties go to the nearer voter."""
    winners = np.empty(len(ids), np.int32)
    for query in range(len(ids)):
        winners[query], most = -1, -1.0
        for voter in ids[query]:
            if voter < 0 or labels[voter] == winners[query]:
                continue
            votes = 0.0
            for place, other in enumerate(ids[query]):
                if other >= 0 and labels[other] == labels[voter]:
                    votes += 1 / np.float64(distances[query, place])
            if votes > most:
                winners[query], most = labels[voter], votes
    return winners
