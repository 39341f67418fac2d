"""Labels on disk: .npy, .csv, .parquet, or a folder of Parquet parts. Each appears whole or not at all."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

import numpy as np

from osdsc.errors import InputError
from osdsc.io import formulas, storage
from osdsc.io.class_files import CLUSTER, COMPLETE, PART, ROW, ClassFile
from osdsc.io.table import UNKNOWN, Table, as_arrow
from osdsc.runtime.wording import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from osdsc.io.source import Source

SUFFIXES = (".npy", ".csv", ".parquet")

Columns = Mapping[str, np.ndarray]
"""`cluster`, and any other columns that a fit or a model gives each row."""


def is_folder(uri: str) -> bool:
    """An address that ends in a slash takes Parquet parts."""
    return uri.endswith("/")


def check_output(uri: str, source: Source) -> None:
    """Refuse, before any work, an output that would replace or join an input, or that cannot be written."""
    remote = storage.is_remote(uri)
    target = uri if remote else str(Path(uri).resolve())
    for file in source.inputs:
        if target == file.uri or (
            not remote and not storage.is_remote(file.uri) and Path(uri).exists() and Path(uri).samefile(file.uri)
        ):
            raise InputError(f"{uri} is an input: write to another file")
    if folder := source.spec.path:
        folder = folder if storage.is_remote(folder) else str(Path(folder).resolve())
        if target.startswith(storage.join(folder, "")) or PurePath(target).match(folder):
            raise InputError(f"{uri} is inside the input folder or glob, where the next run would read it as data")
    if remote:
        return
    if "://" in uri:
        raise InputError(f"cannot write {uri}: give a local path or an s3:// address")
    if not is_folder(uri) and Path(uri).exists() and not Path(uri).is_file():
        raise InputError(f"cannot write {uri}: it is not a file")
    parent = next(parent for parent in Path(target).parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {uri}: {parent} is not a folder that you can write to")


def check_labels_output(uri: str, source: Source, has_confidence: bool = False) -> None:
    check_output(uri, source)
    if is_folder(uri):
        _check_folder(uri)
    elif _suffix(uri) == ".npy" and (source.spec.keep_columns or has_confidence):
        raise InputError(
            f"{'--confidence' if has_confidence else '--keep-columns'} needs labels in a .csv or .parquet file"
        )


def check_clusters_output(uri: str, source: Source) -> None:
    check_output(uri, source)
    if is_folder(uri) or Path(uri).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{uri}: the table of clusters goes to a .csv or .parquet file")


def _suffix(uri: str) -> str:
    if (suffix := Path(uri).suffix.lower()) not in SUFFIXES:
        raise InputError(f"{uri}: labels go to a .npy, .csv or .parquet file, or to a folder ending in /")
    return suffix


def write_labels(uri: str, labels: np.ndarray | Columns, table: Table) -> list[str]:
    """`labels` has one entry for every row of the table. Returns notes on what was written."""
    if is_folder(uri):
        start_parts(uri)
        write_part(uri, labels, table)
        finish_parts(uri)
    elif _suffix(uri) == ".npy":
        with storage.replacing(uri) as stream:
            np.save(stream, _named(labels)[CLUSTER])
    else:
        return write_frames(uri, [label_frame(labels, table)])
    return []


def _named(labels: np.ndarray | Columns) -> Columns:
    return {CLUSTER: labels} if isinstance(labels, np.ndarray) else labels


def label_frame(labels: np.ndarray | Columns, table: Table) -> pa.Table:
    """The id or row number, the cluster and what comes with it, and then any kept columns."""
    import pyarrow as pa

    own = _named(labels)
    key, values = (ROW, as_arrow(table.row_numbers)) if table.ids is None else (table.id_name, table.ids)
    titles = [f"input_{key}" if key in own else key, *own]
    columns = [
        values,
        *(as_arrow(cells if cells.dtype.kind == "f" else cells.astype(np.int32)) for cells in own.values()),
    ]
    if table.kept is not None:
        for title, column in zip(table.kept.column_names, table.kept.columns, strict=True):
            while title in titles:
                title = f"input_{title}"
            titles.append(title)
            columns.append(column)
    return pa.Table.from_arrays(columns, titles)


def write_frames(uri: str, frames: Iterable[pa.Table]) -> list[str]:
    """Stream label frames, in row order, into one .csv or .parquet file. There must be at least one."""
    suffix, frames, n_guarded = _suffix(uri), iter(frames), 0
    first = next(frames)
    frames = chain([first], frames)
    with storage.replacing(uri) as stream:
        if suffix == ".csv":
            header, titles = io.StringIO(), list(map(formulas.guard, first.column_names))
            csv.writer(header, lineterminator="\n").writerow(titles)
            stream.write(header.getvalue().encode())
            n_guarded = len(set(titles) - set(first.column_names)) + sum(
                _write_csv_rows(stream, frame) for frame in frames
            )
        else:
            from pyarrow.parquet import ParquetWriter

            with ParquetWriter(stream, first.schema) as writer:
                for frame in frames:
                    writer.write_table(frame.cast(first.schema))
    note = f"Put an apostrophe before {counted(n_guarded, 'cell')} that a spreadsheet would run; .parquet is exact."
    return [note] * bool(n_guarded)


def _write_csv_rows(stream: IO[bytes], frame: pa.Table) -> int:
    """Returns how many cells were guarded."""
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    n_guarded = 0
    for place, field in enumerate(frame.schema):
        if pa.types.is_nested(field.type):
            raise InputError(f"CSV cannot hold the column {field.name!r}, of {field.type}: write to a .parquet file")
        if formulas.may_hold_formulas(frame[place]):
            cells, count = formulas.guard_column(frame[place].cast(pa.large_string()).combine_chunks())
            frame, n_guarded = frame.set_column(place, field.name, cells), n_guarded + count
    for batch in frame.to_batches(1 << 16):
        text = pa.BufferOutputStream()
        try:
            write_csv(batch, text, WriteOptions(include_header=False, quoting_style="none"))
        except pa.ArrowInvalid:  # Arrow quotes every string or none, and one here needs it.
            text = pa.BufferOutputStream()
            write_csv(batch, text, WriteOptions(include_header=False))
        stream.write(text.getvalue())
    return n_guarded


def _check_folder(folder: str) -> list[storage.File]:
    files = storage.walk(folder)
    if any(not PART.fullmatch(Path(file.uri).name) for file in files):
        raise InputError(f"{folder} already holds results or other files: write to a new folder")
    return files


def start_parts(folder: str) -> None:
    """Refuse a folder that is in use; clear one that holds only the parts of a run that never finished."""
    for file in _check_folder(folder):
        storage.delete(file.uri)


def write_part(folder: str, labels: np.ndarray | Columns, table: Table) -> None:
    """Named by its first row, so a repeated task replaces its own part, and the names sort in row order."""
    write_frames(storage.join(folder, f"labels-{table.first_row:012}.parquet"), [label_frame(labels, table)])


def finish_parts(folder: str) -> None:
    storage.write_bytes(storage.join(folder, COMPLETE), b"")


def read_labels(uri: str, table: Table, n_rows: int | None = None) -> np.ndarray:
    """The label of each row of the table, joined by id when both have one. For a piece, give the source's `n_rows`."""
    labels = ClassFile(uri, n_rows or len(table)).classes_for(table)
    if labels.dtype.kind != "U":
        return labels.astype(np.int64)
    found, codes = np.unique(labels, return_inverse=True)
    if UNKNOWN in found:
        raise InputError(f"{uri} has no label for {table.row_names(np.flatnonzero(labels == UNKNOWN)[:1])[0]}")
    if words := [str(label) for label in found if not label.removeprefix("-").isdecimal()]:
        raise InputError(f"{uri}: labels are whole numbers, and {words[0]!r} is not")
    return found.astype(np.int64)[codes]
