"""Parquet: a column for each feature, a list column or Spark ML vectors. Folders named key=value are columns too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from osdsc.errors import InputError
from osdsc.io import names, storage
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.reader import Reader, Span, reading
from osdsc.io.formats.values import CellError, Column, describe, identifies_rows
from osdsc.io.formats.vectors import describe_nested, is_real, is_text, plain
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.threads import each

SAMPLE_ROWS = 200
BATCH_CELLS = 1 << 18
SPAN_BYTES = 1 << 24
MOST_SPANS_A_GROUP = 8
"""A span that starts inside a row group decodes its way there, so cutting finer would waste time."""


@contextmanager
def open_parquet(uri: str) -> Iterator[ParquetFile]:
    system, path = storage.filesystem(uri)
    with reading(uri), system.open_input_file(path) as stream:
        yield ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)


def _group_starts(file: ParquetFile) -> list[int]:
    metadata = file.metadata
    return list(accumulate((metadata.row_group(group).num_rows for group in range(file.num_row_groups)), initial=0))


def read_batches(
    file: ParquetFile, start: int, stop: int, columns: list[str], batch_rows: int
) -> Iterator[pa.RecordBatch]:
    starts = _group_starts(file)
    groups = [group for group, (low, high) in enumerate(pairwise(starts)) if low < stop and high > start]
    row = starts[groups[0]] if groups else stop
    for batch in file.iter_batches(batch_rows, groups, columns, use_threads=False) if groups else ():
        if row + batch.num_rows > start:
            yield batch.slice(max(0, start - row), stop - max(row, start)).select(columns)
        if (row := row + batch.num_rows) >= stop:
            return


def describe_typed(name: str, sample: pa.Array, is_first: bool) -> Column:
    sample = plain(sample)
    if pa.types.is_nested(sample.type):
        return describe_nested(name, sample)
    if is_text(sample.type):
        return describe(name, [cell or "" for cell in sample.to_pylist()], is_first)
    if pa.types.is_integer(sample.type) or pa.types.is_floating(sample.type):
        cells = [str(value) for value in sample.to_pylist() if value is not None]
        return Column(name, "number", identifies_rows(name, cells, is_first) if cells else None)
    if is_real(sample.type) or pa.types.is_boolean(sample.type):
        return Column(name, "number")
    return Column(name, "other", "dates" if pa.types.is_temporal(sample.type) else f"{sample.type}")


def _fits_float32(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    kind = getattr(kind, "value_type", kind)
    return pa.types.is_primitive(kind) and kind.bit_width <= (32 if pa.types.is_floating(kind) else 16)


class ParquetReader(Reader):
    def __init__(self, files: list[File], spec: DataSpec) -> None:
        for first in files:  # Spark writes a file for an empty partition too.
            with open_parquet(first.uri) as file:
                sample = next(read_batches(file, 0, SAMPLE_ROWS, file.schema_arrow.names, SAMPLE_ROWS), None)
            if sample is not None:
                break
        if sample is None:
            raise InputError(f"{spec.path} has no rows")
        titles = sample.schema.names
        columns = [describe_typed(title, sample[title], title == titles[0] != titles[-1]) for title in titles]
        index = (sample.schema.pandas_metadata or {}).get("index_columns", [])
        columns = [
            column._replace(unused_because="pandas' index")
            if column.name in index or column.name.startswith("__index_level_")
            else column
            for column in columns
        ]
        self._folder_keys = [key for key in _folder_values(first.uri) if key not in titles and len(files) > 1]
        columns += [Column(key, "other", "folder names") for key in self._folder_keys]
        self._selection = selection = Selection(columns, spec)
        stored = [column.name for column in selection.features if column.name in titles]
        if len(stored) == len(selection.features) and all(_fits_float32(sample[name].type) for name in stored):
            selection.dtype = np.float32
        self.adopt(selection)
        if self.is_sparse:
            self.row_bytes = sample.select(stored).nbytes / len(sample)
        passed_on = self._with_folder_values(sample, first.uri).select(selection.passed_on)
        self._passed_on = pa.schema([(name, plain(passed_on[name]).type) for name in selection.passed_on])

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        return self._cut(file.uri, span_bytes, MOST_SPANS_A_GROUP)

    def _cut(self, uri: str, span_bytes: int, most_a_group: int) -> list[Span]:
        with open_parquet(uri) as file:
            starts = _group_starts(file)
        wanted, cuts = max(1, int(span_bytes / max(1, self.row_bytes))), [0]
        for start, stop in pairwise(starts):
            if stop - cuts[-1] > wanted and start > cuts[-1]:
                cuts.append(start)
            count = min(most_a_group, (stop - start) // wanted)
            cuts += [start + (stop - start) * part // count for part in range(1, count)]
        return [Span(uri, start, stop, stop - start) for start, stop in pairwise([*cuts, starts[-1]])]

    def read(self, span: Span) -> Table:
        return self._read_spans([span])

    def read_all(self, files: list[File], limit: int | None) -> Table:
        spans, remaining = [], limit or float("inf")
        for span in (span for file in files for span in self._cut(file.uri, SPAN_BYTES, 1)):
            if remaining > 0:
                spans.append(span._replace(stop=int(min(span.stop, span.start + remaining))))
                remaining -= span.stop - span.start
        return self._read_spans(spans)

    def _read_spans(self, spans: list[Span]) -> Table:
        """Small batches go straight to their place in the result, which is thus the only full copy."""
        selection = self._selection
        firsts = list(accumulate((span.stop - span.start for span in spans), initial=0))
        dense = np.empty((firsts[-1], 0 if self.is_sparse else selection.width), selection.dtype)

        def read_span(index: int) -> tuple[list[Any], list[pa.RecordBatch]]:
            span, done, blocks, passed_on = spans[index], 0, [], []
            for batch in self._batches(span):
                try:
                    if self.is_sparse:
                        blocks.append(selection.points(batch))
                    else:
                        dense[firsts[index] + done :][: len(batch)] = selection.points(batch)
                except CellError as error:
                    raise InputError(f"{span.uri}, row {span.start + done + error.row + 1}: {error}") from None
                if self._passed_on:
                    columns = [plain(batch[name]) for name in self._passed_on.names]
                    passed_on.append(pa.record_batch(columns, self._passed_on.names).cast(self._passed_on))
                done += len(batch)
            return blocks, passed_on

        parts, points = each(read_span, range(len(spans))), dense
        if self.is_sparse:
            from scipy.sparse import vstack

            points = vstack([block for blocks, _ in parts for block in blocks], format="csr")
        frame = pa.Table.from_batches([batch for _, batches in parts for batch in batches], self._passed_on)
        return selection.with_points(points, frame)

    def _batches(self, span: Span) -> Iterator[pa.RecordBatch]:
        needed = [name for name in self._selection.needed if name not in self._folder_keys]
        batch_rows = max(2000 if self.feature_names else 64, BATCH_CELLS // max(1, int(self.row_bytes) // 4))
        with open_parquet(span.uri) as file:
            stored = names.as_in(needed, file.schema_arrow.names, span.uri)
            for batch in read_batches(file, span.start, span.stop, stored, batch_rows):
                yield self._with_folder_values(batch if stored == needed else batch.rename_columns(needed), span.uri)

    def _with_folder_values(self, batch: pa.RecordBatch, uri: str) -> pa.RecordBatch:
        for key in self._folder_keys:
            batch = batch.append_column(key, pa.repeat(_folder_values(uri).get(key, ""), len(batch)))
        return batch


def _folder_values(uri: str) -> dict[str, str]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", uri)
    return {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
