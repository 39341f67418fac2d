"""CSV, TSV and tables aligned with spaces.

Arrow parses each chunk. One that it refuses goes through the csv module, which is slower, but copes with empty rows
and written-out numbers, and knows the line of a fault.
"""

import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.layout import SPACE, Layout, find_layout, split_rows
from osdsc.io.formats.lines import (
    CHUNKS_AT_ONCE,
    Chunk,
    TextReader,
    count_byte,
    naming_lines,
    parse_chunks,
    read_chunks,
)
from osdsc.io.formats.reader import Span
from osdsc.io.formats.values import MISSING, CellError, Column, Decimal, describe, find_decimal, find_doubtful_point
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table
from osdsc.runtime.threads import Result
from osdsc.runtime.wording import counted

_SKIPPED = "Empty rows were skipped, and have no label."
_TOTAL = re.compile(rb'(?:^|[\t,;|])"?((?:grand )?totals?|sum):?"?(?:$|[\t,;|])', re.IGNORECASE)


class DelimitedFile:
    """One file's layout and columns."""

    def __init__(self, uri: str, spec: DataSpec, known: Collection[str], numbered_header: bool = True) -> None:
        self.uri, self.encoding = uri, spec.encoding
        self.layout, sample = find_layout(uri, spec, known, numbered_header)
        self.titles = names.distinct(self.layout.titles)
        self.decimal: Decimal = spec.decimal or find_decimal(
            cell for cells in sample for cell in cells[: 2 + 2000 // len(sample)]
        )
        if self.decimal is None and self.layout.delimiter != ",":
            for title, cells in zip(self.titles, sample, strict=True):
                if cell := find_doubtful_point(cells[: 2 + 2000 // len(sample)], self.layout.delimiter == ";"):
                    raise InputError(
                        f"{uri}: column {title!r} has {cell!r}, whose decimal mark is unclear: "
                        "give --decimal . or --decimal ,"
                    )
        self.columns: list[Column] = []
        n_unnamed = next((place for place, title in enumerate(self.layout.titles) if title), 0)
        for place, (title, cells) in enumerate(zip(self.layout.titles, sample, strict=True)):
            column = describe(self.titles[place], cells, is_first=place == n_unnamed and len(sample) > 1)
            if place < n_unnamed and column.kind == "number":  # The index of pandas, or R's row names.
                column = column._replace(unused_because="row numbers")
            if title or column.unused_because != "empty" or place < len(sample) - 1:  # Else a trailing separator.
                self.columns.append(column)
        self._keeps_blank_rows = True
        self._describe_late_starters()
        # Bare separators are an empty row, unless they are all that pandas writes for a row of missing numbers.
        self._keeps_blank_rows = not any(column.unused_because for column in self.columns)
        self.sample = sample

    def _describe_late_starters(self) -> None:
        """A column that is empty in the head may have values further down."""
        empty = {column.name: place for place, column in enumerate(self.columns) if column.unused_because == "empty"}
        if not empty or not self.layout.has_header:
            return
        values: dict[str, list[str]] = {title: [] for title in empty}
        batches = self.batches(Span(self.uri), dict.fromkeys(empty, pa.string()), lambda batch, _: batch)
        for batch, _ in islice(batches, CHUNKS_AT_ONCE):
            for title in empty:
                values[title] += batch[title].unique()[:100].to_pylist()
        for title, place in empty.items():
            self.columns[place] = describe(title, values[title])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"sample": []}

    def batches(
        self, span: Span, types: dict[str, pa.DataType], convert: Callable[[pa.RecordBatch, bool], Result]
    ) -> Iterator[tuple[Result, list[str]]]:
        """`convert(batch, is_lenient)` of each chunk, and notes. A lenient batch is all strings, whatever `types`."""

        def parse(chunk: Chunk) -> tuple[Result, list[str]]:
            content, notes = _without_footer(chunk.content, self.layout) if chunk.is_last else (chunk.content, [])
            try:
                return convert(self._parse_quickly(content, types), False), notes
            except (pa.ArrowInvalid, CellError):
                with naming_lines(chunk, self.encoding):
                    _check_quotes(content, self.layout.delimiter)
                    batch, lines, n_blank = self._parse_leniently(content, list(types))
                with naming_lines(chunk, self.encoding, lines):
                    return convert(batch, True), notes + [_SKIPPED] * bool(n_blank)

        return parse_chunks(parse, read_chunks(span, self.encoding, self.layout.skip_bytes, len(self.titles)))

    def _parse_quickly(self, content: bytes, types: dict[str, pa.DataType]) -> pa.RecordBatch:
        layout = self.layout
        if layout.is_padded:
            if b'"' in content:
                raise pa.ArrowInvalid("Arrow sees no quote after a space")
            if layout.delimiter == SPACE:
                if b"#" in content:
                    raise pa.ArrowInvalid("a comment may have as many words as a row has fields")
                content = b"\n".join([b" ".join(line.split()) for line in content.splitlines()])
            else:
                content = re.sub(re.escape(layout.delimiter.encode()) + b" +", layout.delimiter.encode(), content)
        frame = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=self.titles, use_threads=False, block_size=len(content) + 1),
            csv.ParseOptions(delimiter=layout.delimiter),
            csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=list(MISSING),
                decimal_point=self.decimal or ".",
            ),
        )  # fmt: skip
        if not frame.num_rows or (not self._keeps_blank_rows and _has_blank_row(frame, content, layout.delimiter)):
            raise pa.ArrowInvalid("a row may be empty")
        if b'"' in content and not _has_a_row_a_line(content, frame.num_rows):
            _check_quotes(content, layout.delimiter)
        return frame.combine_chunks().to_batches()[0]

    def _parse_leniently(self, content: bytes, wanted: list[str]) -> tuple[pa.RecordBatch, list[int], int]:
        rows, lines, n_blank, width = [], [], 0, len(self.columns)
        is_spaced = self.layout.delimiter == SPACE
        text = io.StringIO(content.decode("utf-8-sig", "replace"), newline="")
        for row in split_rows(text, self.layout.delimiter, self.layout.is_padded):
            cells = row.cells
            if not "".join(cells).strip() and not (self._keeps_blank_rows and len(cells) >= width):
                n_blank += 1
            elif (row.is_comment and (len(cells) == 1 or (cells[0] == "#" and is_spaced))) or cells[0][:3] == "```":
                continue
            elif len(cells) < width or "".join(cells[width:]).strip():
                problem = f"{counted(len(cells), 'field')} where the table has {width}"
                raise CellError(row.line, f"{problem}; if the line is sound, check --delimiter and --skip-rows")
            else:
                rows.append(cells)
                lines.append(row.line)
        places = [self.titles.index(title) for title in wanted]
        columns = [pa.array([cells[place] for cells in rows], pa.string()) for place in places]
        return pa.record_batch(columns, wanted), lines, n_blank


def _has_a_row_a_line(content: bytes, n_rows: int) -> bool:
    n_lines = (count_byte(content, "\n") or count_byte(content, "\r")) + (not content.endswith((b"\n", b"\r")))
    return n_lines == n_rows and content.count(b'"', content.rfind(b"\n", 0, -1) + 1) % 2 == 0


def _check_quotes(content: bytes, delimiter: str) -> None:
    """Both parsers let a stray quote at the start of a field swallow the rows below it."""
    ends = re.escape(delimiter.encode()) + rb"\r\n" + rb"\t" * (delimiter == SPACE)
    closed, on_one_line = rb'"(?:[^"]++|"")*+"(?![^%b ])' % ends, rb'"(?:[^"\r\n]++|"")*+"'
    opening = rb'(?:(?<![^%b])|(?<=[%b] ))"' % (ends, ends)
    sound = re.match(rb'(?:[^"]++|(?!%b)"|%b|%b)*+' % (opening, closed, on_one_line), content)
    if sound and sound.end() < len(content):
        line = len(content[: sound.end() + 1].splitlines()) - 1
        raise CellError(line, 'a field starts with a " that is not closed: remove it, or quote the whole field')


def _has_blank_row(frame: pa.Table, content: bytes, delimiter: str) -> bool:
    if not all(column.null_count or column.type == pa.string() for column in frame.columns):
        return False
    return bool(re.search(rb'[\r\n][ \t"%b]+[\r\n]' % re.escape(delimiter.encode()), b"\n%b\n" % content))


def _without_footer(content: bytes, layout: Layout) -> tuple[bytes, list[str]]:
    """Spreadsheets leave rows of bare separators below a table, and people leave a row of totals."""
    blank = b' \t\r\n"\x1a' + layout.delimiter.encode()
    filled = len(content.rstrip(blank))
    end = filled and filled + len(re.split(rb"[\r\n\x1a]", content[filled:], maxsplit=1)[0])
    if content.count(b'"', end) % 2:  # The last field is quoted, and ends in a line break.
        return content, []
    content, notes = content[:end], [_SKIPPED] * bool(content[end:].strip(b" \r\n\x1a"))
    start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    total = _TOTAL.search(content[start:])
    if total and start and total[1] not in content[:start]:
        return _without_footer(content[:start], layout)[0], [f"Left out the last row, {total[1].decode()}."]
    return content, notes


class DelimitedReader(TextReader):
    def __init__(self, uri: str, spec: DataSpec) -> None:
        known = [name for name in (spec.id, spec.truth, *spec.columns, *spec.exclude) if name]
        self._first = first = DelimitedFile(uri, spec, known)
        if not first.sample[0]:
            raise InputError(f"{uri} has no rows below its header")
        self._spec, self.encoding, self.can_split = spec, spec.encoding, first.layout.can_split
        self._selection = Selection(first.columns, spec, first.decimal)
        self.adopt(self._selection)
        n_titles = first.layout.skip_lines - first.layout.has_header
        self.notes += (f"Skipped {counted(n_titles, 'line')} above the table.",) * bool(n_titles)
        self.notes += ("Read the comma as the decimal mark.",) * (first.decimal == ",")

    def _open(self, uri: str) -> tuple[DelimitedFile, list[str]]:
        """A file, and its own names for the needed columns, which may be in another order or letter case."""
        first, needed = self._first, self._selection.needed
        if uri == first.uri:
            return first, needed
        alike = {"header": first.layout.has_header}
        file = DelimitedFile(uri, self._spec.model_copy(update=alike), first.layout.titles)
        if file.decimal not in (None, first.decimal or "."):
            raise InputError(f"{uri} and {first.uri} have different decimal marks; if not, give --decimal")
        file.decimal = first.decimal
        if not first.layout.has_header and len(file.columns) != len(first.columns):
            raise InputError(f"{uri} has {len(file.columns)} columns, but {first.uri} has {len(first.columns)}")
        return file, names.as_in(needed, file.titles, uri)

    def tables(self, span: Span) -> Iterator[Table]:
        selection = self._selection
        file, titles = self._open(span.uri)
        quick = {"number": pa.float64(), "boolean": pa.bool_()}
        types = {column.name: quick.get(column.kind, pa.string()) for column in selection.features}
        types |= dict.fromkeys(selection.passed_on, pa.string())

        def convert(batch: pa.RecordBatch, is_lenient: bool) -> Table:
            batch = batch.rename_columns(selection.needed)
            if is_lenient:
                selection.check_text(batch)
            return selection.to_table(batch)

        for table, notes in file.batches(span, dict(zip(titles, types.values(), strict=True)), convert):
            yield replace(table, notes=tuple(notes))
