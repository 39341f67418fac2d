"""A model that labels new rows: a bounded sample of labelled rows, of which the nearest vote.

The file is a .npz archive of plain arrays and one JSON header, so loading it runs no code.
"""

import json
import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features.feature_map import FeatureMap
from osdsc.features.reshaping import Reshaping
from osdsc.io import Source, names, storage
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.cells import CellIndex
from osdsc.neighbors.recall import exact_sample
from osdsc.neighbors.search import choose_probes
from osdsc.runtime.kernels import FloatRows, IntRows, Ints, kernel
from osdsc.runtime.threads import in_blocks, thread_pool
from osdsc.runtime.wording import listed
from osdsc.scores import as_rows

FORMAT = 2
EMBEDDING_FORMAT = 1
# What a file of this format holds, whatever fields the classes gain.
_STORED = ("points", "labels", "n_features", "medians", "feature_names", "seed", "donors", "missing", "kinds")
_STORED_OF_MAP = ("cosine", "center", "scales", "axes", "reshaping")
_ADDED_IN_FORMAT_2: dict[str, Any] = {"donors": None, "missing": (), "kinds": (), "map_reshaping": ()}

_MAX_ROWS = 100_000
_MAX_VALUES = 2**24
_MIN_ROWS_PER_CLUSTER = 32
_MEDIAN_VALUES = 2**21
_EXACT_ROWS = 2000
_VOTERS = 5
_BLOCK_VALUES = 2**21


def keep_rates(sizes: np.ndarray, row_values: float) -> np.ndarray:
    """The chance that a model keeps a row of each cluster: the same for all, but that no small cluster is lost."""
    capacity = min(_MAX_ROWS, _MAX_VALUES / max(row_values, 1))
    return np.minimum(1, np.maximum(capacity / sizes.sum(), _MIN_ROWS_PER_CLUSTER / np.maximum(sizes, 1)))


@dataclass(frozen=True, eq=False)
class Model:
    feature_map: FeatureMap
    points: Any  # (m, dims), mapped: float32 rows, or a CSR array
    labels: NDArray[np.int32]
    n_features: int
    medians: np.ndarray | None  # of the raw columns, to fill gaps in new rows; None when they were sparse
    feature_names: tuple[str, ...] | None
    seed: int
    donors: np.ndarray | None = None  # raw rows that filled the gaps in fitting
    missing: tuple[str, ...] = ()  # the codes for a missing value
    kinds: tuple[tuple[int, str], ...] = ()  # the raw columns that are not plain numbers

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
        """From finite raw rows and their labels: all of them, or a sample drawn at `keep_rates`."""
        rows, (n_rows, n_features) = np.flatnonzero(labels >= 0), points.shape
        row_values = 2 * points.nnz / n_rows if feature_map.sparse else feature_map.width(n_features)
        rates = keep_rates(np.bincount(labels[rows]), row_values)
        rows = rows[np.random.default_rng(seed).random(len(rows)) < rates[labels[rows]]]
        medians = None
        if isinstance(points, np.ndarray):
            medians = np.median(points[:: math.ceil(points.size / _MEDIAN_VALUES)], axis=0)
        usable, mapped = feature_map.transform(points[rows])
        titles = None if feature_names is None else tuple(feature_names)
        return cls(feature_map, mapped, labels[rows[usable]].astype(np.int32), n_features, medians, titles, seed)

    def as_read_from(self, source: Source) -> Self:
        """The model with what it takes to read new rows as these were read."""
        donors = source.imputer and source.imputer.donors
        return replace(self, donors=donors, missing=source.spec.missing, kinds=source.columns.kinds)

    def predict(
        self, points: Any, feature_names: Sequence[str] | None = None, *, threads: int | Literal["auto"] = "auto"
    ) -> NDArray[np.int32]:
        """A label for each finite raw row, whatever rows come with it. Named columns may come in any order."""
        feature_names = getattr(points, "columns", ()) if feature_names is None else feature_names
        points = as_rows(points)
        columns = self.find_columns(points.shape[1], feature_names, is_sparse=not isinstance(points, np.ndarray))
        labels = np.full(points.shape[0], -1, np.int32)

        def predict_block(start: int, stop: int) -> None:
            block = points[start:stop][:, columns]
            if block.shape[1] < self.n_features:
                block.resize(stop - start, self.n_features)
            usable, mapped = self.feature_map.transform(block)
            if usable.any():
                ids, squared_distances = search(mapped)
                labels[start:stop][usable] = _vote(ids, squared_distances, self.labels)

        with thread_pool(threads):
            search = self._search
            in_blocks(predict_block, len(labels), int(np.clip(_BLOCK_VALUES // self.n_features, 1024, 32768)))
        return labels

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
    def _search(self) -> Callable[[Any], Neighbors]:
        """How hard it tries depends on the model alone, never on the queries."""
        points, k = self.points, min(_VOTERS, len(self.labels))
        if self.feature_map.sparse:
            from osdsc.neighbors.sparse_search import SparseIndex

            lists = SparseIndex(points)
            depth, _ = lists.choose_depth(k, self.seed)
            return lambda queries: lists.search(queries, k, depth)
        if len(points) <= _EXACT_ROWS:
            return lambda queries: exact.nearest(points, queries, k)
        cells = CellIndex(points, self.seed)
        # Three times what a graph needs, where a near miss matters less than it does in a vote of five.
        probes = 3 * choose_probes(cells, exact_sample(points, k, self.seed))
        return lambda queries: cells.search(queries, k, probes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_search"}

    def save(self, uri: str) -> None:
        fields = {name: getattr(self, name) for name in _STORED}
        fields |= {f"map_{name}": getattr(self.feature_map, name) for name in _STORED_OF_MAP}
        if self.feature_map.sparse:
            fields |= {name: getattr(self.points, name) for name in ("data", "indices", "indptr")} | {"points": None}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        header = {name: value for name, value in fields.items() if name not in arrays}
        _write(uri, **arrays, osdsc_model=json.dumps({"format": FORMAT, **header}, default=np.generic.item))

    @classmethod
    def load(cls, uri: str) -> Self:
        with storage.open_file(uri) as stream:
            try:
                archive = np.lib.npyio.NpzFile(stream)
                header = json.loads(str(archive["osdsc_model"]))
                if header["format"] in (1, FORMAT):
                    return cls._from_fields(_ADDED_IN_FORMAT_2 | header | dict(archive))
            except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
                raise InputError(f"{uri} is not an osdsc model, or is damaged: `fit --model` writes one") from error
        raise InputError(f"{uri} is a model of format {header['format']}, and this osdsc reads formats up to {FORMAT}")

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        is_sparse = "indptr" in fields
        fields["map_reshaping"] = Reshaping(*map(tuple, fields["map_reshaping"]))
        feature_map = FeatureMap(**{name: fields[f"map_{name}"] for name in _STORED_OF_MAP}, sparse=is_sparse)
        points, labels, n_features = fields["points"], fields["labels"].astype(np.int32), fields["n_features"]
        if is_sparse:
            from scipy import sparse

            points = sparse.csr_array((fields["data"], fields["indices"], fields["indptr"]), (len(labels), n_features))
            points.check_format()
        titles = fields["feature_names"] and tuple(fields["feature_names"])
        # The kernels check no bounds.
        if points.shape != (len(labels), feature_map.transform(np.ones((1, n_features)))[1].shape[1]):
            raise ValueError("the arrays' shapes disagree")
        reading = fields["donors"], tuple(fields["missing"]), tuple(map(tuple, fields["kinds"]))
        return cls(feature_map, points, labels, n_features, fields["medians"], titles, fields["seed"], *reading)


def save_embedding(uri: str, embedding: np.ndarray, eigenvalues: np.ndarray) -> None:
    """Write `embedding` and `eigenvalues` to a .npz file."""
    _write(uri, format=EMBEDDING_FORMAT, embedding=embedding, eigenvalues=eigenvalues)


def _write(uri: str, **arrays: Any) -> None:
    with storage.replacing(uri) as stream:
        np.savez(stream, **arrays)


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
