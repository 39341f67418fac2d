"""Parquet and Arrow: a column for each feature, lists or Spark ML vectors. Folders named key=value are columns too."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, islice, pairwise, takewhile
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from osdsc.errors import InputError
from osdsc.io import names, storage
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.reader import Reader, Span, reading
from osdsc.io.formats.values import VECTOR_NAME, CellError, Column, describe, describe_numbers
from osdsc.io.formats.vectors import describe_nested, inner_vectors, is_real, is_text, plain
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.file_rows import FileRows
from osdsc.runtime.threads import each, stop_if_interrupted

SAMPLE_ROWS = 200
BATCH_CELLS = 1 << 18
LONGEST_HASH = 64
SPAN_BYTES = 1 << 24
MOST_SPANS_A_GROUP = 8
"""A span that starts inside a row group decodes its way there, so cutting finer would waste time."""


class ParquetGroups:
    """An open file's columns, and the rows at which its groups start."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._file = file = ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
        self.schema, metadata = file.schema_arrow, file.metadata
        self.starts = [0, *accumulate(metadata.row_group(group).num_rows for group in range(file.num_row_groups))]

    def batches(self, start: int, stop: int, columns: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        groups = [group for group, (low, high) in enumerate(pairwise(self.starts)) if low < stop and high > start]
        row = self.starts[groups[0]] if groups else stop
        for batch in self._file.iter_batches(batch_rows, groups, columns, use_threads=False) if groups else ():
            if row + batch.num_rows > start:
                yield batch.slice(max(0, start - row), stop - max(row, start)).select(columns)
            if (row := row + batch.num_rows) >= stop:
                return


class ArrowGroups(ParquetGroups):
    """Feather, or an Arrow stream. Only a compressed batch takes memory, and only while it is read."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, self._is_stream = stream, stream.read(6) != b"ARROW1"
        stream.seek(0)
        self.schema = (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(stream).schema
        self.starts = [0, *accumulate(map(len, self._groups([0])))]

    def _groups(self, places: list[int], first: int = 0) -> Iterator[pa.RecordBatch]:
        options = pa.ipc.IpcReadOptions(included_fields=places, use_threads=False)
        self._stream.seek(0)
        if self._is_stream:
            return islice(pa.ipc.open_stream(self._stream, options=options), first, None)
        file = pa.ipc.open_file(self._stream, options=options)
        return map(file.get_batch, range(first, file.num_record_batches))

    def batches(self, start: int, stop: int, columns: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        first = bisect_right(self.starts, start) - 1
        groups = self._groups(sorted(map(self.schema.get_field_index, columns)), first)
        for row, group in zip(takewhile(stop.__gt__, self.starts[first:]), groups, strict=False):
            group.validate(full=True)  # Arrow's kernels trust the offsets.
            for low in range(max(0, start - row), min(len(group), stop - row), batch_rows):
                yield group.slice(low, min(batch_rows, stop - row - low)).select(columns)


@contextmanager
def open_parquet(uri: str, form: str = "parquet") -> Iterator[ParquetGroups]:
    system, path = storage.filesystem(uri)
    can_map = form == "arrow" and not storage.is_remote(uri)
    with reading(uri), (pa.memory_map if can_map else system.open_input_file)(path) as stream:
        yield (ArrowGroups if form == "arrow" else ParquetGroups)(stream)


def describe_typed(name: str, sample: pa.Array, spec: DataSpec) -> Column:
    sample = plain(sample)
    kind = sample.type
    if pa.types.is_nested(kind):
        return describe_nested(name, sample)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Column(name, "date", "dates")
    if is_real(kind) or pa.types.is_boolean(kind) or is_text(kind):
        cells = [str(value) for value in sample.to_pylist() if value is not None]
        return describe(name, cells, spec.missing) if is_text(kind) else describe_numbers(name, cells)
    if "binary" in str(kind):
        sizes = {len(value) for value in sample.to_pylist() if value}
        if len(sizes) == 1 and (sizes.pop() > LONGEST_HASH or VECTOR_NAME.fullmatch(name)):
            return Column(name, "vector", width=0)
    return Column(name, "other", f"{kind}")


def _with_inner_vectors(batch: pa.RecordBatch) -> pa.RecordBatch:
    for field in batch.schema:
        for title, values in inner_vectors(field.name, batch[field.name]) if pa.types.is_struct(field.type) else ():
            batch = batch.append_column(title, values)
    return batch


def _fits_float32(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    kind = getattr(kind, "value_type", kind)
    return kind in (pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.float16(), pa.float32())


class ParquetReader(Reader):
    def __init__(self, files: list[File], form: str, spec: DataSpec) -> None:
        self._form = form
        for first in files:  # Spark writes a file for an empty partition too.
            with open_parquet(first.uri, form) as file:
                sample = self._sample(file)
            if sample is not None:
                break
        if sample is None:
            raise InputError(f"{spec.path} has no rows")
        outer, sample = sample.schema.names, _with_inner_vectors(sample)
        titles = sample.schema.names
        self._holders = {
            title: next(name for name in outer if title.startswith(f"{name}.")) for title in titles[len(outer) :]
        }
        columns = [describe_typed(title, sample[title], spec) for title in titles]
        index = (sample.schema.pandas_metadata or {}).get("index_columns", [])
        for place, title in enumerate(titles):
            if title in index or title.startswith("__index_level_"):
                columns[place] = columns[place]._replace(unused_because="pandas' index")
        self._folder_keys = [key for key in _folder_values(first.uri) if key not in titles and len(files) > 1]
        columns += [Column(key, "text", "folder names") for key in self._folder_keys]
        selection = Selection(columns, spec)
        stored = [column.name for column in selection.features if column.name in titles]
        is_plain = len(stored) == len(selection.features) and not selection.columns.categories
        if is_plain and all(_fits_float32(sample[name].type) for name in stored):
            selection.dtype = np.float32
        self.adopt(selection)
        if self.is_sparse:
            self.row_bytes = sample.select(stored).nbytes / len(sample)
        passed_on = self._with_folder_values(sample, first.uri).select(selection.passed_on)
        self._passed_on = pa.schema([(name, plain(passed_on[name]).type) for name in selection.passed_on])

    @staticmethod
    def _sample(file: ParquetGroups) -> pa.RecordBatch | None:
        """The first rows. Where a column of lists or text is empty there, its first values stand in."""
        sample: Any = next(file.batches(0, SAMPLE_ROWS, file.schema.names, SAMPLE_ROWS), None)
        for place, field in enumerate(file.schema) if sample else ():
            if sample[place].null_count == len(sample) and (pa.types.is_nested(field.type) or is_text(field.type)):
                later = (batch[0].drop_null() for batch in file.batches(0, file.starts[-1], [field.name], 1 << 12))
                if (values := next(filter(len, later), None)) is not None:
                    sample = sample.set_column(place, field, values.take(np.arange(len(sample)) % len(values)))
        return sample

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        return self._cut(file.uri, span_bytes, MOST_SPANS_A_GROUP)

    def _cut(self, uri: str, span_bytes: int, most_a_group: int) -> list[Span]:
        with open_parquet(uri, self._form) as file:
            starts = file.starts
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
        return self._read_spans(self._first_spans(files, limit))

    def stream_all(self, files: list[File], limit: int | None) -> Table | None:
        """A group's rows can only be decoded in turn, and a fit reads its rows several times. So they go to a file."""
        spans = self._first_spans(files, limit)
        rows = FileRows.spare((sum(span.stop - span.start for span in spans), self.n_features), self.selection.dtype)
        return None if rows is None else self._read_spans(spans, rows)

    def _first_spans(self, files: list[File], limit: int | None) -> list[Span]:
        spans, remaining = [], limit or float("inf")
        for span in (span for file in files for span in self._cut(file.uri, SPAN_BYTES, 1)):
            if remaining > 0:
                spans.append(span._replace(stop=int(min(span.stop, span.start + remaining))))
                remaining -= span.stop - span.start
        return spans

    def _read_spans(self, spans: list[Span], dense: Any = None) -> Table:
        """Small batches go straight to their place in the result, which is thus the only full copy."""
        selection = self.selection
        firsts = list(accumulate((span.stop - span.start for span in spans), initial=0))
        if dense is None:
            dense = np.empty((firsts[-1], 0 if self.is_sparse else selection.width), selection.dtype)

        def read_span(index: int) -> tuple[list[Any], list[pa.RecordBatch]]:
            span, done, blocks, passed_on = spans[index], 0, [], []
            for batch in self._batches(span):
                stop_if_interrupted()
                try:
                    if self.is_sparse:
                        blocks.append(selection.points(batch))
                    else:
                        dense[firsts[index] + done : firsts[index] + done + len(batch)] = selection.points(batch)
                except CellError as error:
                    raise InputError(f"{span.uri}, row {span.start + done + error.row + 1}: {error}") from None
                if self._passed_on:
                    columns = [self._pass_on(batch, field) for field in self._passed_on]
                    passed_on.append(pa.record_batch(columns, self._passed_on.names).cast(self._passed_on))
                done += len(batch)
            return blocks, passed_on

        parts, points = each(read_span, range(len(spans)), "decoding"), dense
        if self.is_sparse:
            from scipy.sparse import vstack

            points = vstack([block for blocks, _ in parts for block in blocks], format="csr")
        frame = pa.Table.from_batches([batch for _, batches in parts for batch in batches], self._passed_on)
        return selection.with_points(points, frame)

    def _pass_on(self, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if field.name not in self.selection.optional:
            return plain(batch[field.name])
        with suppress(KeyError, pa.ArrowException):
            return plain(batch[field.name]).cast(field.type)
        return pa.nulls(len(batch), field.type)

    def _batches(self, span: Span) -> Iterator[pa.RecordBatch]:
        needed = [self._holders.get(name, name) for name in self.selection.needed if name not in self._folder_keys]
        needed = list(dict.fromkeys(needed))
        batch_rows = max(2000 if self.feature_names else 64, BATCH_CELLS // max(1, int(self.row_bytes) // 4))
        with open_parquet(span.uri, self._form) as file:
            needed = [name for name in needed if name in file.schema.names or name not in self.selection.optional]
            stored = names.as_in(needed, file.schema.names, span.uri)
            for batch in file.batches(span.start, span.stop, stored, batch_rows):
                batch = batch if stored == needed else batch.rename_columns(needed)
                yield self._with_folder_values(_with_inner_vectors(batch) if self._holders else batch, span.uri)

    def _with_folder_values(self, batch: pa.RecordBatch, uri: str) -> pa.RecordBatch:
        for key in self._folder_keys:
            batch = batch.append_column(key, pa.repeat(_folder_values(uri).get(key, ""), len(batch)))
        return batch


def _folder_values(uri: str) -> dict[str, str]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", uri)
    return {key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
