"""Where the table is in a delimited text file, and what its columns are called."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import NamedTuple

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.lines import LONGEST_LINE, read_head
from osdsc.io.formats.values import describe, is_missing, is_number, to_number
from osdsc.io.formulas import unguard
from osdsc.io.spec import DataSpec
from osdsc.runtime.wording import listed

SPACE = " "
"""As a delimiter: any run of spaces and tabs."""
COMMENTS = ("#", "%", "//", "```")
MOST_TITLE_LINES = 200
SAMPLE_CELLS = 10_000
_ESCAPED_ROW = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+"|[^\r\n])*+(?:\r\n?|\n|\Z)', re.DOTALL)
_WORD = re.compile(r"[^ \t\r\n]+")
_QUOTED_WORD = re.compile(r'"((?:[^"]|"")*)"(?![^ \t\r\n])|([^ \t\r\n]+)')


class Row(NamedTuple):
    line: int
    end_line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(COMMENTS) and not is_missing(self.cells[0])


class Layout(NamedTuple):
    delimiter: str
    is_padded: bool
    """Spaces follow each delimiter."""
    is_quoted: bool
    titles: list[str]
    """One for each field; empty where the file gives none."""
    has_header: bool
    skip_lines: int
    skip_bytes: int
    can_split: bool


def split_rows(
    lines: Iterable[str], delimiter: str, is_padded: bool, is_quoted: bool, width: int = 0, first_line: int = 0
) -> Iterator[Row]:
    """The fields of every line. Between spaces, quotes never join lines, nor the words of a line that has `width`."""
    if delimiter == SPACE:
        for line, text in enumerate(lines, first_line):
            cells = _WORD.findall(text)
            if '"' in text and (is_quoted or len(cells) != width):
                cells = [bare or quoted.replace('""', '"') for quoted, bare in _QUOTED_WORD.findall(text)]
            yield Row(line, line + 1, cells or [""])
        return
    csv.field_size_limit(LONGEST_LINE)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, quotechar='"' if is_quoted else None)
    line = first_line
    for cells in reader:
        yield Row(line, line := first_line + reader.line_num, cells or [""])


def double_quotes(content: bytes, delimiter: str, width: int | None = None) -> bytes:
    """Spark's \\" becomes "" in each row that is whole only when it is read so."""

    def is_row(line: bytes) -> bool:
        with suppress(csv.Error):
            return width in (None, len(next(csv.reader([line.decode()], delimiter=delimiter, strict=True))))
        return False

    def doubled(text: bytes) -> bytes:
        if b'\\"' not in text or is_row(text):
            return text
        if is_row(other := re.sub(rb'\\(["\\])', lambda found: found[1].replace(b'"', b'""'), text)):
            return other
        return b"".join(map(doubled, lines)) if len(lines := text.splitlines(keepends=True)) > 1 else text

    return b"".join(map(doubled, _ESCAPED_ROW.findall(content)))


def find_layout(
    uri: str, spec: DataSpec, known: Collection[str] = (), numbered_header: bool = True
) -> tuple[Layout, list[list[str]]]:
    """The layout, and a sample of each column. A row with one of the `known` names is a header."""
    head, skip = read_head(uri, spec), spec.skip_rows or 0
    lines = [line.decode("utf-8-sig") for line in head.lines]
    delimiter = {"tab": "\t", "\\t": "\t", "space": SPACE}.get(spec.delimiter or "", spec.delimiter)
    delimiter = delimiter or _find_delimiter(lines[skip:])
    last_lines = "".join(lines[len(lines) // 2 :][-20:])
    is_padded = delimiter == SPACE or last_lines.count(f"{delimiter} ") > last_lines.count(delimiter) / 2
    is_quoted = spec.quotes is not False
    if is_quoted and any('\\"' in line for line in lines):
        lines = [line.decode() for line in double_quotes("".join(lines).encode(), delimiter).splitlines(keepends=True)]
    rows = [
        row for row in split_rows(lines[skip:], delimiter, is_padded, is_quoted, 0, skip) if "".join(row.cells).strip()
    ]
    for row in rows if spec.missing else ():
        row.cells[:] = ["NA" if cell.strip() in spec.missing else cell for cell in row.cells]
    if not rows:
        raise InputError(f"{uri} has no rows")
    body = _lower_half(_without_comments(rows, [row.is_comment for row in rows]))
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    top = _Top(uri, rows, [row.cells for row in body if len(row.cells) == width], known, numbered_header)
    if spec.header is False or (spec.header and spec.skip_rows is not None):
        header = rows[0] if spec.header else None
    else:
        header = top.find_header(rows[:MOST_TITLE_LINES], spec.header)
    if header:
        skip, titles = header.end_line, list(map(unguard, top.titles(header)))
    else:
        titles = [""] * width
        if spec.skip_rows is None:
            skip = top.count_title_lines(rows, strict=delimiter != SPACE and spec.header is None)
    rows = [row for row in rows if row.line >= skip]
    if header is None and len(rows) == 1 and head.is_whole and not any(map(is_number, rows[0].cells)) and not known:
        raise InputError(f"{uri} has no rows below its header")
    sample = [row.cells for row in rows if len(row.cells) == len(titles)][: max(30, SAMPLE_CELLS // len(titles))]
    can_split = lines[0].endswith("\n") and all(row.end_line - row.line == 1 for row in rows)
    if delimiter == SPACE and not titles[0] and spec.quotes is None:  # In word vectors, a quote is part of a word.
        is_quoted = sum('"' in line for line in lines) > len(lines) / 2
    skip_bytes = sum(map(len, head.lines[:skip]))
    layout = Layout(delimiter, is_padded, is_quoted, titles, header is not None, skip, skip_bytes, can_split)
    if rows and not sample:
        raise InputError(
            f"{uri}, line {rows[0].line + 1}: {len(rows[0].cells)} fields under {len(titles)} column names; "
            "check --delimiter, and --skip-rows if the first line is a title"
        )
    return layout, [[cells[place] for cells in sample] for place in range(len(titles))]


def _without_comments(items: list, are_comments: list[bool]) -> list:
    """Where nothing else is below a header, they are rows whose names start so, as #ff8800 does."""
    plain = [item for item, is_comment in zip(items, are_comments, strict=True) if not is_comment]
    return items if len(plain) < 2 and all(are_comments[1:]) else plain


def _lower_half(items: list) -> list:
    """Clear of any title, and few enough to look at closely."""
    return items[len(items) // 2 :][-30:]


def _is_one_column_of_decimal_commas(lines: list[str]) -> bool:
    """No pair of whole numbers is written 3,05 or -0,5."""
    pairs = [line for line in lines if "," in line]
    are_numbers = all(re.fullmatch(r"-?(0|[1-9]\d*),\d+", line) for line in pairs)
    return are_numbers and any(re.search(r"^-0,|,0\d", line) for line in pairs)


def _find_delimiter(lines: list[str]) -> str:
    """Of the delimiters that most lines have equally often, the one that yields numbers: 1,5;2,5 has two."""
    lines = re.sub(r'"(?:[^"\\]++|\\"|\\)*"(?![^\s,;|"])', "0", "".join(lines)).splitlines()
    lines = [line for line in lines if line.strip(" \t,;|")]
    lines = _without_comments(lines, [line.startswith(COMMENTS) for line in lines])
    if _is_one_column_of_decimal_commas(lines):
        return SPACE
    top, lines = lines[:MOST_TITLE_LINES], _lower_half(lines)
    usual = {mark: Counter(line.count(mark) for line in lines).most_common(1)[0] for mark in "\t;|," if lines}
    regular = [mark for mark, (count, n_lines) in usual.items() if count and n_lines >= 0.9 * len(lines)]

    def cells(delimiter: str) -> list[str]:
        return [cell for line in lines for cell in line.split(delimiter.strip(" ") or None, 50)[:50]]

    def share_of_numbers(delimiter: str) -> float:
        return sum(is_number(cell) or is_missing(cell) for cell in cells(delimiter)) / max(1, len(cells(delimiter)))

    # One short row among a few is enough to make the true delimiter irregular.
    candidates = regular or [delimiter for delimiter in "\t;|," if all(delimiter in line for line in lines)]
    is_spaced = all(len(line.split()) > 1 for line in lines)
    for other in [*candidates, *[SPACE] * is_spaced]:
        if other != "," and "," in candidates and all(is_number(cell) for cell in cells(other) if "," in cell):
            candidates = [delimiter for delimiter in candidates if delimiter != ","] or [other]  # It is decimal.
    # One may separate fields, and another the items inside a field. A header has only the first.
    header = ["", *takewhile(lambda line: not set(candidates) <= set(line), top)][-1]
    candidates = [mark for mark in candidates if header.count(mark) == "".join(lines[-1:]).count(mark)] or candidates
    if not candidates and all(len(line.split()) == 1 for line in lines):
        return "\t"  # One column.
    # Spaces also occur in text, so they win only when nothing else is left, or all between them is numbers.
    return max(candidates + [SPACE] * (not candidates or share_of_numbers(SPACE) == 1), key=share_of_numbers)


def _value(cell: str) -> float:
    return to_number(cell, ".") or to_number(cell, ",") or 0


def _stands_apart(numbers: list[str], below: list[list[str]]) -> bool:
    """Whether a row is in order, and unlike those below it: in that, in its even steps, its size or its digits."""

    def is_in_order(values: list[float]) -> bool:
        return {(low < high) - (low > high) for low, high in pairwise(values)} in (set(), {1}, {-1})

    def is_even(values: list[float]) -> bool:
        return len(values) > 2 and len({f"{high - low:.6g}" for low, high in pairwise(values)}) == 1

    def decimals(cell: str) -> int:
        return len(re.sub(r"^[^.,]*", "", cell))

    values = list(map(_value, numbers))
    if len(below) < 3 or not is_in_order(values):
        return False
    rows = [list(map(_value, cells)) for cells in below]
    bounds = [(min(column), max(column)) for column in zip(*rows, strict=True)]
    is_far = all(
        max(low - value, value - high) > 3 * (high - low) > 0 for value, (low, high) in zip(values, bounds, strict=True)
    )
    ours, theirs = list(map(decimals, numbers)), sorted(decimals(cell) for cells in below for cell in cells)
    is_rounder = max(ours) < theirs[len(theirs) // 20]
    if len(numbers) == 1:  # pandas heads a series with 0.
        return is_rounder and (is_far or numbers == ["0"])
    is_patterned = is_even(values) and len(values) > (3 if theirs[-1] else 4) and not any(map(is_even, rows))
    is_only_ordered = len(values) > 7 and not any(map(is_in_order, rows))
    return is_far or is_rounder or min(ours) > theirs[-1] or is_patterned or is_only_ordered


class _Top:
    """Tells titles, header and data apart, by comparing the first rows with rows further down."""

    def __init__(
        self, uri: str, rows: list[Row], body: list[list[str]], known: Collection[str], numbered_header: bool
    ) -> None:
        self._below = [row.cells for row in rows[:10]] + body[-10:]
        self._uri, self._body, self._width, self._numbered_header = uri, body, len(body[0]), numbered_header
        self._known = {names.folded(name) for name in known if not is_number(name)}
        columns = list(zip(*body, strict=True))
        self._numeric = [place for place, cells in enumerate(columns) if describe("", cells).is_numeric]
        self._ends_blank = not "".join(columns[-1]).strip()
        are_row_numbers = all(map(str.isdecimal, columns[0])) and len(set(columns[0])) == len(body)
        self._may_have_row_names = 0 not in self._numeric or are_row_numbers

    def titles(self, header: Row) -> list[str]:
        titles = [cell.strip() for cell in header.cells]
        if titles[0] == "#" and len(titles) > self._width:
            del titles[0]
        titles[0] = titles[0].removeprefix("# ")  # As numpy.savetxt writes it.
        while len(titles) > self._width and not titles[-1]:
            titles.pop()
        is_remark = header.is_comment and len(titles) == 1
        if len(titles) == self._width - 1 and not is_remark and (self._ends_blank or self._may_have_row_names):
            titles.insert(len(titles) if self._ends_blank else 0, "")  # R gives its row names no title.
        return titles

    def _tally(self, cells: list[str]) -> tuple[list[str], list[str]]:
        """The numbers and the words that a row has in the numeric columns."""
        present = [cells[place].strip() for place in self._numeric if place < len(cells)]
        present = [cell for cell in present if not is_missing(cell)]
        words = [cell for cell in present if not is_number(cell) and not describe("", [cell]).is_numeric]
        strays = set(words)
        return [cell for cell in present if cell not in strays], words

    def _is_data(self, row: Row) -> bool:
        numbers, words = self._tally(row.cells)
        fits = len(row.cells) == self._width or (self._ends_blank and len(row.cells) == self._width - 1)
        return fits and not words and len(numbers) > len(self._numeric) / 2

    def _known_names(self, row: Row) -> int:
        return len(self._known & set(map(names.folded, self.titles(row))))

    def _is_header(self, row: Row, is_sure: bool) -> bool:
        titles = self.titles(row)
        numbers, words = self._tally(titles)
        if len(titles) != self._width and row.is_comment:
            return False
        if self._known_names(row) and (len(titles) == self._width or self._known_names(row) > 1):
            return True
        if len(titles) != self._width or (self._width > 1 and sum(map(bool, titles)) == 1 and titles[0]):
            return False
        if words and all(map(str.isdecimal, numbers)) and len(words) >= len(numbers):
            return True
        is_sure = is_sure or bool(words) or not titles[0]
        return self._numbered_header and self._numbers_name_columns(row, titles, is_sure)

    def _numbers_name_columns(self, row: Row, titles: list[str], is_sure: bool) -> bool:
        """pandas calls columns 0, 1, 2; people call them by year, or by wavelength."""
        places = [place for place in self._numeric if is_number(titles[place])]
        numbers, others = (
            [titles[place] for place in places],
            (cells for cells in self._below if cells is not row.cells),
        )
        below = [[cells[place].strip() for place in places] for cells in others if len(cells) == self._width]
        if not numbers or numbers in below:
            return False
        first, is_whole = _value(numbers[0]), all(map(str.isdecimal, numbers))
        counts_up = is_whole and list(map(int, numbers)) == list(range(int(first), int(first) + len(numbers)))
        if counts_up and (not first or 1800 < first < 2100) and (len(numbers) > 1 or (is_sure and not first)):
            if (
                is_sure
                or len(numbers) > 3
                or not all(cell.lstrip("-").isdecimal() for cells in below for cell in cells)
            ):
                return True
        elif not _stands_apart(numbers, [cells for cells in below if all(map(is_number, cells))]):
            return False
        elif is_sure and len(numbers) > 1:
            return True
        raise InputError(
            f"{self._uri}, line {row.line + 1}: {listed(numbers)} could be column names or data; "
            "give --header or --no-header"
        )

    def find_header(self, rows: list[Row], is_sure: bool | None) -> Row | None:
        """Of the rows of names above the data: the one with known names, else the fullest, else after a gap."""
        best, best_rank, gaps = None, (-1, 0, 0), 0
        for place, row in enumerate(rows):
            gaps += place > 0 and row.line > rows[place - 1].end_line
            is_data = self._is_data(row)
            if (best is None or not is_data) and self._is_header(row, bool(is_sure)):
                rank = (self._known_names(row), len(set(self.titles(row)) - {""}), gaps)
                best, best_rank = (row, rank) if rank > best_rank else (best, best_rank)
                if not self._numeric:
                    break
            if is_data or (not self._numeric and not row.is_comment and len(row.cells) == self._width):
                break
        if best is None and is_sure:
            return next((row for row in rows if len(self.titles(row)) == self._width), rows[0])
        return best

    def count_title_lines(self, rows: list[Row], strict: bool) -> int:
        """Above a table with no header. word2vec gives its size there. A faulty row is left to the parser."""
        skip = 0
        for row in rows:
            numbers, words = self._tally(row.cells)
            filled = sum(bool(cell.strip()) for cell in row.cells)
            is_title = (len(row.cells) != self._width and len(numbers) <= len(words)) or (filled == 1 and bool(words))
            is_comment = row.is_comment and (len(row.cells) != self._width or len(numbers) <= len(words))  # #DIV/0!
            is_comment &= len(row.cells) != self._width or bool(self._numeric) or row.cells[0] in COMMENTS  # A #tag
            is_size = row.cells[1:] == [str(self._width - 1)] and row.cells[0].isdecimal() and 0 not in self._numeric
            if self._is_data(row) or not (is_comment or is_size or (is_title and (filled == 1 or not strict))):
                return skip and row.line
            skip = row.end_line
        return skip
