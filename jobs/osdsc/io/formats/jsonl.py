"""JSON Lines: an object on each line, or a bare list of numbers.

Arrow parses each chunk. One that it refuses goes through the json module, which knows the line of a fault.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.json import ParseOptions, ReadOptions, read_json

from osdsc.errors import InputError
from osdsc.io import names, storage
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.lines import Chunk, TextReader, count_lines, parse_chunks, read_chunks, read_head
from osdsc.io.formats.reader import Span
from osdsc.io.formats.values import CellError, Column, describe
from osdsc.io.spec import DataSpec
from osdsc.io.table import BLANK, COMMENT, Table

Record = dict[str, Any]
_SAMPLE_VALUES = 1000


class JsonLinesReader(TextReader):
    def __init__(self, files: list[storage.File], form: str, spec: DataSpec) -> None:
        self.spec, uri = spec, files[0].uri
        head = Chunk(uri, spec, 0, b"".join(read_head(uri, spec).lines), is_last=False)
        [sample] = parse_chunks(_sample, iter([head]))
        if not sample:
            raise InputError(f"{uri} has no rows")
        wanted = [name for name in spec.named_columns if not storage.exists(name)]
        later = (found for chunk in read_chunks(Span(uri), spec) for found in parse_chunks(_sample, iter([chunk])))
        while any(names.locate(name, list(sample)) is None for name in wanted) and (more := next(later, None)):
            sample |= {key: values for key, values in more.items() if not sample.get(key)}
        self._is_nested = any("." in key for key in sample)
        self.adopt(selection := Selection(self._describe(sample), spec))
        types = {key: _type_of(sample[key]) for key in selection.needed}
        for column in selection.features:
            if column.kind == "vector" and isinstance(sample[column.name][0], list):
                types[column.name] = pa.list_(pa.float64())
            elif types[column.name] == pa.int64() and column.kind == "number":
                types[column.name] = pa.float64()
        self._schema = pa.schema(types)

    def _describe(self, sample: dict[str, list[Any]]) -> list[Column]:
        return [describe(key, list(map(_text, values)), self.spec.missing) for key, values in sample.items()]

    def tables(self, span: Span) -> Iterator[Table]:
        return parse_chunks(self._parse, read_chunks(span, self.spec))

    def _parse(self, chunk: Chunk) -> Table:
        try:
            if self._is_nested:
                raise ValueError("Arrow would not find a key by its path")
            frame = read_json(
                pa.BufferReader(chunk.content),
                ReadOptions(use_threads=False, block_size=len(chunk.content) + 1),
                ParseOptions(explicit_schema=self._schema),
            )
            [batch] = frame.combine_chunks().to_batches()
            unseen = [key for key in batch.schema.names if key not in self.selection.judged]
            late = {key: batch[key].drop_null()[:_SAMPLE_VALUES].to_pylist() for key in unseen}
            table, skipped = self.selection.to_table(batch), +Counter({BLANK: count_lines(chunk.content) - len(batch)})
        except ValueError:
            records, lines, skipped = _records(chunk.content)
            late = _values(records, self.selection.judged)
            try:
                table = self._from_records(records)
            except CellError as error:
                raise CellError(lines[error.row], str(error)) from None
        notes = self.selection.refuse_late(self._describe(late), f"{chunk.uri}: ")
        return replace(table, skipped=skipped, notes=notes)

    def _from_records(self, records: list[Record]) -> Table:
        values = {key: [record.get(key) for record in records] for key in self._schema.names}
        text = {key: [None if value is None else _text(value) for value in values[key]] for key in values}
        batch = pa.record_batch({key: pa.array(text[key], pa.string()) for key in text})
        passed_on = {key: self._typed(key, batch[key], values[key]) for key in self.selection.passed_on}
        return self.selection.with_points(self.selection.points(batch), pa.table(passed_on))

    def _typed(self, key: str, text: pa.Array, values: list[Any]) -> pa.Array:
        kind = self._schema.field(key).type
        if pa.types.is_list(kind):
            return pa.array([None if value is None else np.ravel(value) for value in values], kind)
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            if key in self.selection.optional:
                return pa.nulls(len(text), kind)
            if key == self.selection.truth and self.selection.kept is None:
                return text
            row = next(row for row, value in enumerate(values) if value is not None and _type_of([value]) != kind)
            raise CellError(row, f"{key!r} is {text[row]}, but earlier rows have {kind} values") from None


def _sample(chunk: Chunk) -> dict[str, list[Any]]:
    return _values(_records(chunk.content)[0])


def _values(records: list[Record], known: Collection[str] = ()) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for record in records for key in record if key not in known)
    return {key: [record[key] for record in records if record.get(key) is not None][:_SAMPLE_VALUES] for key in keys}


def _records(content: bytes) -> tuple[list[Record], list[int], Counter[str]]:
    records, lines, skipped = [], [], Counter[str]()
    for line, stored in enumerate(content.splitlines()):
        text = stored.decode("utf-8-sig").strip()
        if not text or text.startswith(("//", "#", "```")):
            skipped[COMMENT if text else BLANK] += 1
            continue
        try:
            record = json.loads(text)
        except (json.JSONDecodeError, RecursionError) as error:
            problem = getattr(error, "msg", "nested too deeply")
            raise CellError(line, f"not valid JSON ({problem}); JSON Lines has one whole object on each line") from None
        if not isinstance(record, dict | list) or (isinstance(record, list) and {dict, list} & set(map(type, record))):
            raise CellError(line, "not JSON Lines, which has one object, or one list of numbers, on each line")
        records.append(record | dict(_inner_vectors(record)) if isinstance(record, dict) else {"vector": record})
        lines.append(line)
    return records, lines, skipped


def _inner_vectors(record: Record, path: str = "") -> Iterator[tuple[str, Any]]:
    """Lists of numbers inside inner objects, under names such as response.data.embedding."""
    for key, value in record.items():
        value = value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict | list) else value
        if isinstance(value, dict) and "indices" not in value:  # The values of a sparse vector mean nothing alone.
            yield from _inner_vectors(value, f"{path}{key}.")
        elif path and isinstance(value, list) and float in map(type, value):
            yield path + key, value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _type_of(values: list[Any]) -> pa.DataType:
    kinds = set(map(type, values))
    if kinds == {int}:
        return pa.int64() if all(abs(value) < 1 << 63 for value in values) else pa.string()
    return pa.bool_() if kinds == {bool} else pa.float64() if kinds in ({float}, {int, float}) else pa.string()
