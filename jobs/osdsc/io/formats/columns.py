"""Which columns of a table are features, and turning Arrow batches into a `Table`. Every tabular format uses it."""

from collections import defaultdict
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from osdsc.errors import InputError
from osdsc.features.columns import Columns, category_code
from osdsc.io import names
from osdsc.io.formats import dates
from osdsc.io.formats.values import VECTOR_NAME, Column, Decimal, name_classes, parse_cells
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table
from osdsc.runtime.wording import listed

_BESIDE = "beside a vector; --columns can add it"
_UNCHOSEN = "not in --columns"
_MOST_DESCRIBING = 24


class Selection:
    """The part that each column plays."""

    def __init__(self, columns: list[Column], spec: DataSpec, decimal: Decimal = ".", dtype: Any = np.float64) -> None:
        titles = [column.name for column in columns]
        id_place = names.require(spec.id, titles, "--id") if spec.id else None
        text_place = names.require(spec.text, titles, "--text") if spec.text else None
        truth_place = names.locate_truth(spec.truth, titles)
        reasons = {names.require(name, titles, "--exclude"): "excluded" for name in spec.exclude}
        roles = (text_place, "--text"), (id_place, "id"), (truth_place, "truth")
        reasons |= {place: role for place, role in roles if place is not None}
        named = {names.require(name, titles, "--categories") for name in spec.categories}
        wanted = list(dict.fromkeys(names.require(name, titles, "--columns") for name in spec.columns))
        if wanted:
            reasons = dict.fromkeys(set(range(len(titles))) - set(wanted), _UNCHOSEN) | reasons
        else:
            reasons = {place: why for place, why in _left_out(columns, reasons).items() if place not in named} | reasons
        places = [place for place in wanted or range(len(titles)) if place not in reasons]
        self.features = [_as_feature(columns[place], place in named) for place in places]
        self.id = None if id_place is None else titles[id_place]
        self.truth = None if truth_place is None else titles[truth_place]
        self.text = None if text_place is None else titles[text_place]
        unused = sorted(reasons) if spec.is_described else []
        self.beside = [titles[at] for at in unused if _can_describe(columns[at], reasons[at])][:_MOST_DESCRIBING]
        self.kept = [title for title in titles if title != self.id] if spec.keep_columns else None
        self.decimal, self.dtype, self._spec, self._titles = decimal, dtype, spec, titles
        self.left_out = {titles[place]: reasons[place] for place in sorted(reasons)}
        self.empty = [title for title, reason in self.left_out.items() if reason == "empty"]
        self.judged = set(titles) - set(self.empty)
        self.is_sparse = any(column.is_sparse for column in self.features)
        if self.is_sparse and self.columns.kinds:
            raise InputError("categories and dates cannot be features beside a sparse vector")

    def without(self, ids: list[str]) -> "Selection":
        """These features have turned out to number the rows."""
        self.features = [column for column in self.features if column.name not in ids]
        reasons = self.left_out | dict.fromkeys(ids, "row numbers")
        self.left_out = {title: reasons[title] for title in self._titles if title in reasons}
        vars(self).pop("width", None)
        return self

    def refuse_late(self, columns: list[Column], where: str) -> tuple[str, ...]:
        """Columns that the first rows did not show. One that would have been a feature stops the run."""
        late = [column for column in columns if column.name not in self.judged and column.unused_because != "empty"]
        late = [column for column in late if column.name in self.empty or names.find(column.name, self._titles) is None]
        for column in late if not self._spec.columns else ():
            if not column.unused_because and (column.kind == "vector" or self.feature_names):
                raise InputError(
                    f"{where}{column.name!r} has numbers, but none in the first rows of the input: "
                    "name the features with --columns, or --exclude it"
                )
        return tuple(f"Left out: {column.name} (not in the first rows)." for column in late)

    @cached_property
    def width(self) -> int:
        return sum(column.width for column in self.features)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """None where a vector holds them."""
        are_named = all(column.kind != "vector" for column in self.features)
        return tuple(column.name for column in self.features) if are_named else None

    @property
    def vector_columns(self) -> tuple[str, ...]:
        """The feature columns, where one of them is a vector."""
        return () if self.feature_names else tuple(column.name for column in self.features)

    @property
    def columns(self) -> Columns:
        placed = list(
            zip(accumulate((column.width for column in self.features), initial=0), self.features, strict=False)
        )
        categories = {place: column.sample for place, column in placed if column.kind == "text"}
        days = tuple(place for place, column in placed if column.kind == "date")
        return Columns(self.feature_names or (), categories, days, has_vector=self.feature_names is None)

    @property
    def passed_on(self) -> list[str]:
        """The columns that are wanted as they are written."""
        wanted = self.id, self.truth, self.text, *self.beside, *(self.kept or ())
        return list(dict.fromkeys(name for name in wanted if name is not None))

    @property
    def optional(self) -> list[str]:
        """Those that only describe the clusters. Where a file lacks one, or has other values in it, it is empty."""
        return self.beside if self.kept is None else []

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*(column.name for column in self.features), *self.passed_on]))

    @property
    def notes(self) -> tuple[str, ...]:
        groups = defaultdict(list)
        for title, reason in self.left_out.items():
            groups[reason].append(title)
        left_out = "; ".join(f"{listed(group)} ({reason})" for reason, group in groups.items())
        features = listed(map(_mention, self.features))
        notes = [features and f"Features: {features}.", left_out and f"Left out: {left_out}."]
        return tuple(filter(None, [*notes, self.decimal == "," and "Read the comma as the decimal mark."]))  # type: ignore[list-item]

    @property
    def doubts(self) -> tuple[str, ...]:
        unused = [title for title, reason in self.left_out.items() if reason in ("text", "nominal", "dates", _BESIDE)]
        if len(unused) <= self.width:
            return ()
        return (
            f"Most columns were left out ({listed(unused, 6)}). Name in --columns those that matter: "
            "text is then used as categories, and a date as a number.",
        )

    def to_table(self, batch: pa.RecordBatch) -> Table:
        return self.with_points(self.points(batch), pa.Table.from_batches([batch]))

    def with_points(self, points: Any, frame: pa.Table) -> Table:
        return Table(
            points,
            ids=None if self.id is None else frame[self.id],
            truth=None if self.truth is None else to_classes(frame[self.truth], f"--truth {self.truth}"),
            kept=None if self.kept is None else frame.select(self.kept),
            text=None if self.text is None else frame[self.text],
            beside=pa.table({name: _or_empty(frame, name) for name in self.beside}) if self.beside else None,
            id_name=self.id or "id",
        )

    def points(self, batch: pa.RecordBatch) -> Any:
        """(rows, width), with NaN for what is missing."""
        if not batch.num_rows and not self.is_sparse:
            return np.empty((0, self.width), self.dtype)
        if self.feature_names is not None:
            return self._scalars(batch, self.features)
        from osdsc.io.formats.vectors import plain, to_matrix

        blocks = [
            to_matrix(plain(batch[column.name]), column) if column.kind == "vector" else self._scalars(batch, [column])
            for column in self.features
        ]
        if self.is_sparse:
            from scipy import sparse

            return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return (blocks[0] if len(blocks) == 1 else np.hstack(blocks)).astype(self.dtype, copy=False)

    def _scalars(self, batch: pa.RecordBatch, columns: list[Column]) -> np.ndarray:
        kind = pa.from_numpy_dtype(self.dtype)
        batch = batch.select([column.name for column in columns])
        if any(
            found != kind or column.kind == "text" for found, column in zip(batch.schema.types, columns, strict=True)
        ):
            numbers = [self._numbers(*pair, kind) for pair in zip(batch.columns, columns, strict=True)]
            batch = pa.record_batch(numbers, batch.schema.names)
        return np.asarray(batch.to_tensor(null_to_nan=True))

    def _numbers(self, values: pa.Array, column: Column, kind: pa.DataType) -> pa.Array:
        from osdsc.io.formats.vectors import is_text, plain

        values = plain(values)
        if column.kind == "text":
            found, places = _distinct_classes(pa.chunked_array([values]), f"column {column.name!r}")
            return pa.array(np.array([category_code(name) for name in found], float)[places])
        if pa.types.is_temporal(values.type) and column.kind == "date":
            moments = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
            return pa.array(moments.to_numpy(zero_copy_only=False) / 1e6 / dates.DAY_SECONDS)
        try:
            # Under a decimal comma, Arrow would read the thousands in 1.234 as a fraction.
            if is_text(values.type) and (self.decimal == "," or column.unit):
                raise pa.ArrowInvalid
            return values.cast(kind, safe=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if not is_text(values.type):
                raise InputError(f"column {column.name!r} holds {values.type}, not numbers") from None
            return pa.array(parse_cells(values.to_pylist(), column, self.decimal, self._spec.missing), kind)


def _as_feature(column: Column, is_category: bool) -> Column:
    if not column.width:
        raise InputError(
            f"column {column.name!r} seems to hold vectors, in a form that cannot be read: "
            "save them as whole lists of numbers, such as [0.1, 0.2], or --exclude it"
        )
    if is_category or column.kind == "text":
        values = tuple(dict.fromkeys(name_classes(set(column.sample), f"column {column.name!r}").tolist()))
        if not is_category and len(values) > max(20, 0.9 * len(column.sample)):
            raise InputError(f"column {column.name!r} holds text that hardly repeats, so it has no categories to use")
        return Column(column.name, "text", sample=tuple(sorted(values)))
    return column._replace(unit=dates.find_order(column.sample), sample=()) if column.kind == "date" else column


def _or_empty(frame: pa.Table, name: str) -> Any:
    return frame[name] if name in frame.schema.names else pa.nulls(len(frame), pa.string())


def _can_describe(column: Column, reason: str) -> bool:
    """Dates, numbers and text that repeats can. A column that is excluded stays out of the report too."""
    if reason not in (column.unused_because, _BESIDE, _UNCHOSEN):
        return False
    if column.kind == "text":
        return len(set(column.sample)) <= 0.9 * len(column.sample)
    return column.kind == "date" or (column.kind in ("number", "boolean") and not column.unused_because)


def _mention(column: Column) -> str:
    told = {"vector": f"{column.width:,} values", "text": "categories", "date": "days"}.get(column.kind, column.unit)
    return f"{column.name} ({told})" if told else column.name


def _left_out(columns: list[Column], reasons: dict[int, str]) -> dict[int, str]:
    unused = {place: column.unused_because for place, column in enumerate(columns) if column.unused_because}
    reasons = unused | reasons
    # Beside a vector that can be read, one that cannot is more likely to be what holds it, or other nested values.
    readable = [
        column.name
        for place, column in enumerate(columns)
        if column.kind == "vector" and column.width and place not in reasons
    ]
    for place, column in enumerate(columns):
        is_holder = any(name.startswith(f"{column.name}.") for name in readable)
        if is_holder or (readable and not column.width and not VECTOR_NAME.fullmatch(column.name)):
            reasons.setdefault(place, "nested values")
    vectors = [column.name for place, column in enumerate(columns) if column.kind == "vector" and place not in reasons]
    if len(vectors) > 1:
        raise InputError(f"{listed(vectors)} all hold vectors: choose with --columns")
    if vectors:
        beside = [place for place, column in enumerate(columns) if column.kind != "vector"]
        vector = next(column for column in columns if column.name == vectors[0])
        numbers = [columns[place].name for place in beside if columns[place].kind == "number" and place not in reasons]
        if 0 < vector.width < len(numbers) and not VECTOR_NAME.fullmatch(vector.name):
            raise InputError(
                f"the features may be {vector.name!r}, a list of {vector.width} values, or the columns "
                f"{listed(numbers, 6)}: choose with --columns or --exclude"
            )
        return dict.fromkeys(beside, _BESIDE) | reasons
    return reasons


def to_classes(values: pa.ChunkedArray, origin: str) -> np.ndarray:
    """As strings, since another piece may have a gap."""
    found, places = _distinct_classes(values, origin)
    return found[places]


def _distinct_classes(values: pa.ChunkedArray, origin: str) -> tuple[np.ndarray, np.ndarray]:
    if pa.types.is_nested(values.type):
        raise InputError(f"{origin} holds {values.type}, not classes")
    coded = values.cast(pa.large_string()).combine_chunks().dictionary_encode(null_encoding="encode")
    return name_classes(coded.dictionary.to_pylist(), origin), np.from_dlpack(coded.indices).view(np.int32)
