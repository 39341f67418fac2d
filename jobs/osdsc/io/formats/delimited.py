"""CSV, TSV, tables aligned with spaces, and word vectors.

Arrow parses each chunk. One that it refuses goes through the csv module, which is slower, but copes with empty rows
and written-out numbers, and knows the line of a fault.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.layout import SPACE, Row, double_quotes, find_layout, split_rows
from osdsc.io.formats.lines import CHUNKS_AT_ONCE, Chunk, TextReader, count_lines, parse_chunks, read_chunks
from osdsc.io.formats.reader import Span
from osdsc.io.formats.values import MISSING, CellError, Column, describe, find_decimal, is_missing, is_number
from osdsc.io.formulas import unguard_column
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import BLANK, COMMENT, HEADER, Table
from osdsc.runtime.threads import Result
from osdsc.runtime.wording import counted

_WIDE = 1000
_QUOTED = "inside quotes"
_TOTAL = re.compile(rb'(?:^|[\t,;|])"?((?:grand )?totals?|sum):?"?(?:$|[\t,;|])', re.IGNORECASE)


class DelimitedFile:
    """One file's layout and columns."""

    def __init__(self, uri: str, spec: DataSpec, known: Collection[str], numbered_header: bool = True) -> None:
        self.uri, self.spec = uri, spec
        self.layout, sample = find_layout(uri, spec, known, numbered_header)
        self.titles = names.distinct(self.layout.titles)
        self.decimal = spec.decimal or find_decimal(dict(zip(self.titles, sample, strict=True)), self.layout.delimiter)
        self.columns: list[Column] = []
        n_unnamed = next((place for place, title in enumerate(self.layout.titles) if title), 0)
        for place, (title, cells) in enumerate(zip(self.layout.titles, sample, strict=True)):
            column = describe(self.titles[place], cells, spec.missing)
            if place < n_unnamed and column.kind == "number":  # The index of pandas, or R's row names.
                column = column._replace(unused_because="row numbers")
            if title or column.unused_because != "empty" or place < len(sample) - 1:  # Else a trailing separator.
                self.columns.append(column)
        self._numeric = [place for place, column in enumerate(self.columns) if column.kind == "number"]
        self._keeps_blank_rows = True
        self._describe_late_starters()
        # Bare separators are an empty row, unless they are all that pandas writes for a row of missing numbers.
        self._keeps_blank_rows = len(self.titles) == 1 or not any(column.unused_because for column in self.columns)
        self.sample = sample

    def _describe_late_starters(self) -> None:
        """A column that is empty in the head may have values further down."""
        empty = {column.name: place for place, column in enumerate(self.columns) if column.unused_because == "empty"}
        if empty:
            batches = self.batches(Span(self.uri), dict.fromkeys(empty, pa.string()), lambda batch: batch)
            frame = pa.Table.from_batches([batch for batch, _ in islice(batches, CHUNKS_AT_ONCE)])
            for title, place in empty.items():
                self.columns[place] = describe(title, frame[title].unique()[:1000].to_pylist(), self.spec.missing)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"sample": []}

    def batches(
        self, span: Span, types: dict[str, pa.DataType], convert: Callable[[pa.RecordBatch], Result]
    ) -> Iterator[tuple[Result, Counter[str]]]:
        """`convert(batch)` of each chunk, and its lines that are no rows. A batch may be all strings."""
        layout = self.layout

        def finish(batch: pa.RecordBatch, content: bytes) -> Result:
            if b"'" in content:
                columns = [unguard_column(cells) if cells.type == pa.string() else cells for cells in batch.columns]
                batch = pa.record_batch(columns, batch.schema.names)
            return convert(batch)

        def parse(chunk: Chunk) -> tuple[Result, Counter[str]]:
            content, skipped = self._without_footer(chunk.content) if chunk.is_last else (chunk.content, Counter())
            if chunk.offset == layout.skip_bytes and chunk.content:
                skipped += {"above the table": layout.skip_lines - layout.has_header, HEADER: int(layout.has_header)}
            if layout.is_quoted and b"\\" in content and b'\\"' in content:
                content = double_quotes(content, layout.delimiter, len(self.titles))
            try:
                batch, others = self._parse_quickly(content, types)
                return finish(batch, content), skipped + others
            except (pa.ArrowInvalid, CellError):
                self._breaks_in_quotes(content)
                batch, lines, others = self._parse_leniently(content, list(types))
            try:
                return finish(batch, content), skipped + others
            except CellError as error:
                raise CellError(lines[error.row], str(error)) from None

        return parse_chunks(parse, read_chunks(span, self.spec, layout.skip_bytes, len(self.titles)), len(self.titles))

    def _parse_quickly(self, content: bytes, types: dict[str, pa.DataType]) -> tuple[pa.RecordBatch, Counter[str]]:
        layout, n_lines, has_quotes = self.layout, count_lines(content), self.layout.is_quoted and b'"' in content
        if layout.is_padded and has_quotes:
            raise pa.ArrowInvalid("Arrow sees no quote after a space")
        if pa.float64() not in types.values() and (content.startswith(b"# ") or b"\n# " in content):
            raise pa.ArrowInvalid("a comment may have as many words as a row has fields")
        if layout.delimiter == SPACE:
            content = b"\n".join([*(b" ".join(line.split()) for line in content.splitlines()), b""])
        elif layout.is_padded:
            content = re.sub(re.escape(layout.delimiter.encode()) + b" +", layout.delimiter.encode(), content)
        # Arrow builds a lookup table of these for every column, of a kilobyte a word.
        letters = content.translate(None, b"0123456789.-" + layout.delimiter.encode()) if len(types) > _WIDE else None
        missing = [
            word for word in (*MISSING, *self.spec.missing) if letters is None or word.strip(".-").encode() in letters
        ]
        frame = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=self.titles, use_threads=False, block_size=len(content) + 1),
            csv.ParseOptions(
                delimiter=layout.delimiter, quote_char=layout.is_quoted and '"', ignore_empty_lines=len(self.titles) > 1
            ),
            csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=missing,
                decimal_point=self.decimal or ".",
            ),
        )  # fmt: skip
        if not frame.num_rows or (not self._keeps_blank_rows and _has_blank_row(frame, content, layout.delimiter)):
            raise pa.ArrowInvalid("a row may be empty")
        n_spare, n_quoted = n_lines - frame.num_rows, 0
        if has_quotes and (n_spare or content.count(b'"', content.rfind(b"\n", 0, -1) + 1) % 2):
            n_quoted = self._breaks_in_quotes(content)
        return frame.combine_chunks().to_batches()[0], Counter({_QUOTED: n_quoted, BLANK: n_spare - n_quoted})

    def _parse_leniently(self, content: bytes, wanted: list[str]) -> tuple[pa.RecordBatch, list[int], Counter[str]]:
        rows, lines, skipped, width = [], [], Counter[str](), len(self.columns)
        text, layout = io.StringIO(content.decode("utf-8-sig"), newline=""), self.layout
        for row in split_rows(text, layout.delimiter, layout.is_padded, layout.is_quoted, width):
            cells = self._without_spare_fields(row.cells) if len(row.cells) > width else row.cells
            skipped[_QUOTED] += row.end_line - row.line - 1
            if not "".join(cells).strip() and not (self._keeps_blank_rows and len(cells) >= width):
                skipped[BLANK] += 1
            elif self._is_comment(row):
                skipped[COMMENT] += 1
            elif len(cells) != width:
                problem = f"{counted(len(cells), 'field')} where the table has {width}"
                raise CellError(row.line, f"{problem}; if the line is sound, check --delimiter and --skip-rows")
            else:
                rows.append(cells)
                lines.append(row.line)
        places = {title: place for place, title in enumerate(self.titles)}
        columns = [pa.array([cells[places[title]] for cells in rows], pa.string()) for title in wanted]
        return pa.record_batch(columns, wanted), lines, skipped

    def _without_spare_fields(self, cells: list[str]) -> list[str]:
        """Where the count leaves one reading: trailing separators, doubled tabs, or a word vector's spaced word."""
        width, delimiter = len(self.columns), self.layout.delimiter
        if not "".join(cells[width:]).strip():
            return cells[:width]
        if delimiter == "\t" and len(filled := list(filter(None, cells))) == width:
            return filled
        word, numbers = cells[: 1 - width], cells[1 - width :]
        if delimiter == SPACE and width > 2 and self._numeric == list(range(1, width)) and not is_number(word[-1]):
            return [" ".join(word), *numbers]
        return cells

    def _could_be_row(self, cells: list[str]) -> bool:
        fits = len(cells) == len(self.titles) and bool(self._numeric)
        return fits and all(is_number(cells[place]) or is_missing(cells[place]) for place in self._numeric)

    def _is_comment(self, row: Row) -> bool:
        if len(row.cells) != len(self.columns) and (len(row.cells) == 1 or self.layout.delimiter == SPACE):
            return row.is_comment
        return f"{row.cells[0]} ".startswith("# ") and not self._could_be_row(row.cells)

    def _breaks_in_quotes(self, content: bytes) -> int:
        """Both parsers let a stray quote at the start of a field swallow the rows below it, so those are refused."""
        delimiter, count = self.layout.delimiter, 0
        if delimiter == SPACE or not self.layout.is_quoted:
            return 0
        ends = re.escape(delimiter.encode()) + rb"\r\n"
        closed, on_one_line = rb'"(?:[^"]++|"")*+"(?![^%b ])' % ends, rb'"(?:[^"\r\n]++|"")*+"'
        opening = rb'(?:(?<![^%b])|(?<=[%b] ))"' % (ends, ends)
        for found in re.finditer(rb'(?:[^"]++|(?!%b)"|%b)*+(%b|"|\Z)' % (opening, on_one_line, closed), content):
            start, stop = found.span(1)
            lines = content[content.rfind(b"\n", 0, start) + 1 : content.find(b"\n", stop) + 1 or None].splitlines()
            if found[1] == b'"':
                problem = 'a field starts with a " that is not closed: remove it, or give --no-quotes'
            elif (
                found[1]
                and not self.spec.quotes
                and all(self._could_be_row(line.decode().split(delimiter)) for line in lines)
            ):
                problem = f'a " joins {len(lines)} lines that could each be a row: give --quotes or --no-quotes'
            else:
                count += max(count_lines(found[1]) - 1, 0)
                continue
            raise CellError(count_lines(content[: start + 1]) - 1, problem)
        return count

    def _without_footer(self, content: bytes) -> tuple[bytes, Counter[str]]:
        """Spreadsheets leave rows of bare separators below a table, and people leave a row of totals."""
        filled = len(content.rstrip(b" \t\r\n\x1a" + (b'"' + self.layout.delimiter.encode()) * (len(self.titles) > 1)))
        end = filled and filled + len(re.split(rb"[\r\n\x1a]", content[filled:], maxsplit=1)[0])
        if content.count(b'"', end) % 2:  # The last field is quoted, and ends in a line break.
            return content, Counter()
        content, skipped = content[:end], Counter({BLANK: count_lines(content[end:].rstrip(b"\x1a")) - bool(end)})
        start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
        total = _TOTAL.search(content[start:])
        if (
            total
            and start
            and total[1] not in content[:start]
            and self._numeric
            and (self.layout.has_header or not total[1].islower())
        ):
            content, above = self._without_footer(content[:start])
            return content, +skipped + above + Counter({f"of totals ({total[1].decode()})": 1})
        return content, +skipped


def _has_blank_row(frame: pa.Table, content: bytes, delimiter: str) -> bool:
    if not all(column.null_count or column.type == pa.string() for column in frame.columns):
        return False
    return bool(re.search(rb'[\r\n][ \t"%b]+[\r\n]' % re.escape(delimiter.encode()), b"\n%b\n" % content))


class DelimitedReader(TextReader):
    def __init__(self, files: list[File], form: str, spec: DataSpec) -> None:
        self._first = first = DelimitedFile(files[0].uri, spec, spec.named_columns)
        if not first.sample[0]:
            raise InputError(f"{first.uri} has no rows below its header")
        self.spec, self.can_split = spec, first.layout.can_split
        self.adopt(Selection(first.columns, spec, first.decimal))

    def _open(self, uri: str) -> DelimitedFile:
        """Another file may have its columns in another order or letter case."""
        first = self._first
        if uri == first.uri:
            return first
        file = DelimitedFile(uri, self.spec.model_copy(update={"header": first.layout.has_header}), first.layout.titles)
        if file.decimal not in (None, first.decimal or "."):
            raise InputError(f"{uri} and {first.uri} have different decimal marks; if not, give --decimal")
        file.decimal = first.decimal
        if not first.layout.has_header and len(file.columns) != len(first.columns):
            raise InputError(f"{uri} has {len(file.columns)} columns, but {first.uri} has {len(first.columns)}")
        self.selection.refuse_late(file.columns, f"{uri}: ")
        return file

    def tables(self, span: Span) -> Iterator[Table]:
        selection, file = self.selection, self._open(span.uri)
        quick = {"number": pa.float64(), "boolean": pa.bool_()}
        types = {
            column.name: pa.string() if column.unit else quick.get(column.kind, pa.string())
            for column in selection.features
        }
        empty = [title for title in selection.empty if title in file.titles and title not in selection.needed]
        passed_on = [title for title in selection.passed_on if title in file.titles or title not in selection.optional]
        types |= dict.fromkeys([*passed_on, *empty], pa.string())

        def convert(batch: pa.RecordBatch) -> Table:
            selection.refuse_late(
                [describe(title, batch[title].unique().to_pylist()) for title in empty], f"{span.uri}: "
            )
            return selection.to_table(batch.rename_columns(list(types)))

        stored = dict(zip(names.as_in(list(types), file.titles, span.uri), types.values(), strict=True))
        for table, skipped in file.batches(span, stored, convert):
            yield replace(table, skipped=skipped)
