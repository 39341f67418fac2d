"""A pandas or polars frame, or an Arrow table, read as a Parquet file with the same columns would be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from osdsc.errors import InputError
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.parquet import SAMPLE_ROWS, describe_typed
from osdsc.io.formats.values import CellError
from osdsc.io.formats.vectors import plain
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table, concatenate

_BATCH_ROWS = 2**14


def to_arrow(frame: Any) -> pa.Table:
    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    return pa.table([_from_pandas(cells) for _, cells in frame.items()], list(map(str, frame.columns)))


def _from_pandas(cells: Any) -> Any:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Objects of several kinds, which may be of no use here anyway.
        return pa.array(cells.astype("string"), from_pandas=True)


def read_frame(
    frame: Any, columns: Sequence[str] = (), *, describe: bool = False, **options: Any
) -> tuple[Table, Selection]:
    """`columns` and the `options` are those of a config's `data` section."""
    arrow, spec = to_arrow(frame), DataSpec(path="the frame", columns=tuple(columns), **options)
    if not len(arrow):
        raise InputError("the frame has no rows")
    samples = (
        (cells[:SAMPLE_ROWS] if not cells.null_count else cells.drop_null()[:SAMPLE_ROWS]).combine_chunks()
        for cells in arrow.columns
    )
    described = [describe_typed(name, cells, spec) for name, cells in zip(arrow.column_names, samples, strict=True)]
    selection = Selection(described, spec.described() if describe else spec)
    if not selection.width:
        raise InputError(f"the frame has no numeric column to cluster. {' '.join(selection.notes)}")
    if all(_holds_float32(arrow[column.name].type) for column in selection.features):
        selection.dtype = np.float32
    tables: list[Table] = []
    for batch in filter(len, arrow.select(selection.needed).to_batches(_BATCH_ROWS)):
        try:
            points = selection.points(batch)
        except CellError as error:
            raise InputError(f"row {sum(map(len, tables)) + error.row} of the frame: {error}") from None
        passed_on = pa.table({name: plain(batch[name]) for name in selection.passed_on})
        tables.append(selection.with_points(points, passed_on))
    return concatenate(tables), selection


def _holds_float32(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "value_type", kind) == pa.float32())
