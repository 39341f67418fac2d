"""Rows in memory: features, and what travels beside them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from osdsc.features import is_sparse
from osdsc.runtime.file_rows import kept_rows
from osdsc.runtime.threads import in_blocks

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_CELLS = 1 << 19
UNKNOWN = ""
"""How readers give a missing class."""
BLANK, COMMENT, HEADER = "blank", "of comment", "of column names"


@dataclass(frozen=True, eq=False)
class Table:
    """Consecutive rows of the input. None is ever dropped: `usable` says which can be clustered."""

    points: Any
    """(rows, features): a real array, perhaps read-only, `FileRows` or a scipy CSR array. Or a graph's affinity."""
    first_row: int = 0
    ids: pa.ChunkedArray | None = None
    truth: np.ndarray | None = None
    """Integers or strings, alike in every piece of one source; masked where the class is missing."""
    kept: pa.Table | None = None
    """The columns to write beside the labels."""
    text: pa.ChunkedArray | None = None
    beside: pa.Table | None = None
    """Columns that are no features, to describe the clusters by."""
    id_name: str = "id"
    feature_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    skipped: Counter[str] = field(default_factory=Counter)
    """The lines of a text file that are no rows, by reason."""

    def __len__(self) -> int:
        return int(self.points.shape[0])

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.points)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(self.first_row, self.first_row + len(self))

    @cached_property
    def usable(self) -> np.ndarray:
        """For each row, whether all its features are finite."""
        points, usable = self.points, np.ones(len(self), bool)
        if self.is_sparse:
            usable[np.searchsorted(points.indptr, np.flatnonzero(~np.isfinite(points.data)), "right") - 1] = False
        elif points.dtype.kind == "f":

            def check(start: int, stop: int) -> None:
                finite = np.isfinite(points[start:stop])
                if not finite.all():
                    usable[start:stop] = finite.all(axis=1)

            in_blocks(check, len(self), max(1, BLOCK_CELLS // max(1, points.shape[1])), "looking for gaps")
        return usable

    def usable_points(self) -> Any:
        """The rows to cluster; no copy when that is all of them."""
        return kept_rows(self.points, self.usable)

    def all_labels(self, usable_labels: np.ndarray) -> np.ndarray:
        """One label for every row, from those of the usable rows: the others get -1."""
        labels = np.full(len(self), -1, np.int32)
        labels[self.usable] = usable_labels
        return labels

    def gaps(self) -> Gaps:
        broken = self.points[~self.usable]
        if self.is_sparse:
            by_column = np.bincount(broken.indices[~np.isfinite(broken.data)], minlength=broken.shape[1])
        else:
            by_column = (~np.isfinite(broken)).sum(axis=0)
        return Gaps(len(self), broken.shape[0], by_column, self.skipped)

    def row_names(self, rows: np.ndarray) -> list[str]:
        """What a user calls these rows of the table: their ids, or else their row numbers."""
        names = (rows + self.first_row).tolist() if self.ids is None else cells_at(self.ids, rows)
        return [str(name) for name in names]

    def noting(self, notes: list[str]) -> Table:
        return self.with_same_points(notes=(*self.notes, *notes))

    def with_same_points(self, **changes: Any) -> Table:
        changed = replace(self, **changes)
        vars(changed)["usable"] = self.usable  # Spares a second pass over the features.
        return changed

    def slice(self, start: int, stop: int) -> Table:
        if start == 0 and stop >= len(self):
            return self
        beside = {name: getattr(self, name) for name in ("points", "ids", "truth", "kept", "text", "beside")}
        cut = {name: rows[start:stop] for name, rows in beside.items() if rows is not None}
        return replace(self, first_row=self.first_row + start, **cut)


@dataclass(frozen=True, eq=False)
class Gaps:
    """A count of missing and infinite features. Those of pieces add up."""

    rows: int
    unusable_rows: int
    by_column: np.ndarray
    skipped: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Gaps) -> Gaps:
        return Gaps(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


def skipped_notes(skipped: Counter[str]) -> tuple[str, ...]:
    """A header alone goes without saying."""
    counts = ", ".join(f"{count:,} {reason}" for reason, count in sorted(skipped.items()))
    return (f"Lines that are no rows: {counts}.",) if skipped.keys() - {HEADER} else ()


def as_arrow(cells: np.ndarray) -> pa.Array:
    """Numbers, or objects that are strings. `pa.array` would import pandas, which takes longer than a small run."""
    import pyarrow as pa

    if cells.dtype == object:
        texts = [text.encode(errors="replace") for text in cells]
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))
    buffers = [None, pa.py_buffer(np.ascontiguousarray(cells))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(cells.dtype), len(cells), buffers)


def cells_at(column: pa.ChunkedArray, rows: np.ndarray) -> list[Any]:
    """Of a few rows. Arrow's own `take` would first copy the whole column, and cannot take polars' strings."""
    return [column[row].as_py() for row in rows.tolist()]


def _joined(parts: list[Any]) -> Any:
    import pyarrow as pa

    if isinstance(parts[0], pa.Table):
        return pa.concat_tables(parts, promote_options="permissive")
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def concatenate(tables: list[Table]) -> Table:
    """Join consecutive tables. The list is emptied on the way, so that the features are never held twice."""
    first = tables[0]
    if len(tables) == 1:
        return first
    beside: dict[str, Any] = {"notes": tuple(dict.fromkeys(note for table in tables for note in table.notes))}
    beside["skipped"] = sum((table.skipped for table in tables), Counter[str]())
    if first.truth is not None:
        beside["truth"] = np.concatenate([table.truth for table in tables if table.truth is not None])
    for name in "ids", "text", "kept", "beside":
        if getattr(first, name) is not None:
            beside[name] = _joined([getattr(table, name) for table in tables])
    if first.is_sparse:
        from scipy import sparse

        return replace(first, points=sparse.vstack([table.points for table in tables], format="csr"), **beside)
    stop = sum(map(len, tables))
    points = np.empty((stop, first.points.shape[1]), np.result_type(*{table.points.dtype for table in tables}))
    while tables:
        last = tables.pop().points
        points[stop - len(last) : stop] = last
        stop -= len(last)
    return replace(first, points=points, **beside)
