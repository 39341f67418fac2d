"""Which columns of a table are features, and turning Arrow batches into a `Table`. Every tabular format uses it."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.values import CellError, Column, Decimal, name_classes, parse_cells
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table
from osdsc.runtime.wording import listed

_NOT_TEXT = "\ufffd"


class Selection:
    """The part that each column plays."""

    def __init__(self, columns: list[Column], spec: DataSpec, decimal: Decimal = ".", dtype: Any = np.float64) -> None:
        titles = [column.name for column in columns]
        id_place = names.require(spec.id, titles, "--id") if spec.id else None
        truth_place = names.locate_truth(spec.truth, titles)
        reasons = {names.require(name, titles, "--exclude"): "excluded" for name in spec.exclude}
        reasons |= {place: role for place, role in ((id_place, "id"), (truth_place, "truth")) if place is not None}
        if spec.columns:
            wanted = list(dict.fromkeys(names.require(name, titles, "--columns") for name in spec.columns))
            reasons = dict.fromkeys(set(range(len(titles))) - set(wanted), "not in --columns") | reasons
        else:
            wanted = list(range(len(titles)))
            reasons = _left_out(columns, reasons)
        self.features = [columns[place] for place in wanted if place not in reasons]
        self.id = None if id_place is None else titles[id_place]
        self.truth = None if truth_place is None else titles[truth_place]
        self.kept = [title for title in titles if title != self.id] if spec.keep_columns else None
        self.decimal, self.dtype = decimal, dtype
        self.width = sum(column.width for column in self.features)
        self.is_sparse = any(column.is_sparse for column in self.features)
        self.notes = self._describe(titles, reasons)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """None where a vector holds them."""
        are_named = all(column.kind != "vector" for column in self.features)
        return tuple(column.name for column in self.features) if are_named else None

    @property
    def passed_on(self) -> list[str]:
        """The columns that are wanted as they are written."""
        return list(dict.fromkeys(name for name in (self.id, self.truth, *(self.kept or ())) if name is not None))

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*(column.name for column in self.features), *self.passed_on]))

    def _describe(self, titles: list[str], reasons: dict[int, str]) -> tuple[str, ...]:
        features = [
            f"{column.name} ({column.width:,} values)" if column.kind == "vector" else column.name
            for column in self.features
        ]
        groups = defaultdict(list)
        for place in sorted(reasons):
            groups[reasons[place]].append(titles[place])
        left_out = "; ".join(f"{listed(group)} ({reason})" for reason, group in groups.items())
        notes = [f"Features: {listed(features)}." if features else "", left_out and f"Left out: {left_out}."]
        return tuple(filter(None, notes))

    def to_table(self, batch: pa.RecordBatch) -> Table:
        return self.with_points(self.points(batch), pa.Table.from_batches([batch]))

    def with_points(self, points: Any, frame: pa.Table) -> Table:
        return Table(
            points,
            ids=None if self.id is None else frame[self.id],
            truth=None if self.truth is None else to_classes(frame[self.truth], f"--truth {self.truth}"),
            kept=None if self.kept is None else frame.select(self.kept),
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
        if any(found != kind for found in batch.schema.types):
            numbers = [self._numbers(*pair, kind) for pair in zip(batch.columns, columns, strict=True)]
            batch = pa.record_batch(numbers, batch.schema.names)
        return np.asarray(batch.to_tensor(null_to_nan=True))

    def _numbers(self, values: pa.Array, column: Column, kind: pa.DataType) -> pa.Array:
        from osdsc.io.formats.vectors import is_text, plain

        values = plain(values)
        try:
            if is_text(values.type) and self.decimal == ",":
                raise pa.ArrowInvalid  # Arrow would read the thousands in 1.234 as a fraction.
            return values.cast(kind, safe=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if not is_text(values.type):
                raise InputError(f"column {column.name!r} holds {values.type}, not numbers") from None
            return pa.array(parse_cells(values.to_pylist(), column, self.decimal), kind)

    def check_text(self, batch: pa.RecordBatch) -> None:
        """For batches decoded leniently: bytes that were not text must not reach an id or an output."""
        for name in self.passed_on:
            for row, cell in enumerate(batch[name].to_pylist()):
                if isinstance(cell, str) and _NOT_TEXT in cell:
                    raise CellError(row, f"{cell[:40]!r} is not UTF-8: give the file's --encoding, such as cp1252")


def _left_out(columns: list[Column], reasons: dict[int, str]) -> dict[int, str]:
    unused = {place: column.unused_because for place, column in enumerate(columns) if column.unused_because}
    reasons = unused | reasons
    vectors = [column.name for place, column in enumerate(columns) if column.kind == "vector" and place not in reasons]
    if len(vectors) > 1:
        raise InputError(f"{listed(vectors)} all hold vectors: choose with --columns")
    if vectors:
        beside = [place for place, column in enumerate(columns) if column.kind != "vector"]
        return dict.fromkeys(beside, "beside a vector; --columns can add it") | reasons
    return reasons


def to_classes(values: pa.ChunkedArray, origin: str) -> np.ndarray:
    """As strings, since another piece may have a gap."""
    if pa.types.is_nested(values.type):
        raise InputError(f"{origin} holds {values.type}, not classes")
    coded = values.cast(pa.large_string()).combine_chunks().dictionary_encode(null_encoding="encode")
    return name_classes(coded.dictionary.to_pylist(), origin)[np.from_dlpack(coded.indices).view(np.int32)]
