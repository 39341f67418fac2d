"""JSON Lines: an object on each line, or a bare list of numbers.

Arrow parses each chunk. One that it refuses goes through the json module, which knows the line of a fault.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow.json import ParseOptions, ReadOptions, read_json

from osdsc.errors import InputError
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.lines import Chunk, TextReader, naming_lines, parse_chunks, read_chunks, read_head
from osdsc.io.formats.reader import Span
from osdsc.io.formats.values import CellError, describe
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table

Record = dict[str, Any]


class JsonLinesReader(TextReader):
    def __init__(self, uri: str, spec: DataSpec) -> None:
        self.encoding = spec.encoding
        head = Chunk(uri, 0, b"".join(read_head(uri, spec.encoding).lines), is_last=False)
        with naming_lines(head, spec.encoding):
            records, _ = _records(head.content)
        if not records:
            raise InputError(f"{uri} has no rows")
        keys = list(dict.fromkeys(key for record in records for key in record))
        sample = {key: [record[key] for record in records if record.get(key) is not None] for key in keys}
        columns = [describe(key, list(map(_text, sample[key])), is_first=key == keys[0] != keys[-1]) for key in keys]
        self._selection = selection = Selection(columns, spec)
        self.adopt(selection)
        types = {key: _type_of(sample[key]) for key in selection.needed}
        for column in selection.features:
            if column.kind == "vector" and isinstance(sample[column.name][0], list):
                types[column.name] = pa.list_(pa.float64())
            elif types[column.name] == pa.int64():
                types[column.name] = pa.float64()
        self._schema = pa.schema(types)

    def tables(self, span: Span) -> Iterator[Table]:
        return parse_chunks(self._parse, read_chunks(span, self.encoding))

    def _parse(self, chunk: Chunk) -> Table:
        try:
            frame = read_json(
                pa.BufferReader(chunk.content),
                ReadOptions(use_threads=False, block_size=len(chunk.content) + 1),
                ParseOptions(explicit_schema=self._schema, unexpected_field_behavior="ignore"),
            )
            frame.validate(full=True)
            [batch] = frame.combine_chunks().to_batches()
            return self._selection.to_table(batch)
        except ValueError:
            return self._parse_leniently(chunk)

    def _parse_leniently(self, chunk: Chunk) -> Table:
        with naming_lines(chunk, self.encoding):
            records, lines = _records(chunk.content)
        values = {key: [record.get(key) for record in records] for key in self._schema.names}
        text = {key: [None if value is None else _text(value) for value in values[key]] for key in values}
        batch = pa.record_batch({key: pa.array(text[key], pa.string()) for key in text})
        with naming_lines(chunk, self.encoding, lines):
            self._selection.check_text(batch)
            points = self._selection.points(batch)
            passed_on = {key: self._typed(key, batch[key], values[key]) for key in self._selection.passed_on}
        return self._selection.with_points(points, pa.table(passed_on))

    def _typed(self, key: str, text: pa.Array, values: list[Any]) -> pa.Array:
        kind = self._schema.field(key).type
        if pa.types.is_list(kind):
            return pa.array(values, kind)
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:
            if key == self._selection.truth and self._selection.kept is None:
                return text
            row = next(row for row, value in enumerate(values) if value is not None and _type_of([value]) != kind)
            raise CellError(row, f"{key!r} is {text[row]}, but earlier rows have {kind} values") from None


def _records(content: bytes) -> tuple[list[Record], list[int]]:
    records, lines = [], []
    for line, stored in enumerate(content.splitlines()):
        text = stored.decode("utf-8-sig", "replace").strip()
        if not text or text.startswith(("//", "#", "```")):
            continue
        try:
            record = json.loads(text)
        except (json.JSONDecodeError, RecursionError) as error:
            problem = getattr(error, "msg", "nested too deeply")
            raise CellError(line, f"not valid JSON ({problem}); JSON Lines has one whole object on each line") from None
        if not isinstance(record, dict | list) or (isinstance(record, list) and {dict, list} & set(map(type, record))):
            raise CellError(line, "not JSON Lines, which has one object, or one list of numbers, on each line")
        records.append(record if isinstance(record, dict) else {"vector": record})
        lines.append(line)
    return records, lines


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _type_of(values: list[Any]) -> pa.DataType:
    kinds = set(map(type, values))
    if kinds == {int}:
        return pa.int64() if all(abs(value) < 1 << 63 for value in values) else pa.string()
    return pa.bool_() if kinds == {bool} else pa.float64() if kinds in ({float}, {int, float}) else pa.string()
