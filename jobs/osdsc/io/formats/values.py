"""Numbers as people write them, and what a column holds, judged from a sample of its cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Literal, NamedTuple

import numpy as np

from osdsc.errors import InputError
from osdsc.io.table import UNKNOWN

MISSING = frozenset(
    spelling
    for word in ("", "-", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "NaN", "null", "none", "\\N")
    for spelling in (word, word.upper(), word.title())
)
BOOLEANS = {"true": 1.0, "false": 0.0}

Decimal = Literal[".", ","] | None
"""None when nothing says which mark is meant. A point is then decimal, and a comma is refused."""

_MOST_FRACTIONAL_CLASSES = 15
_SPACES = " '\u2019\u00a0\u202f"
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf(inity)?))")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?")
    for mark, other in ((".", ","), (",", "."))
}
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_UNIT = re.compile(r"^[-(]?([$€£¥])|^[-+\u2212(]?[\d., ]*\d\)?\s?([%€£]|°?[^\W\d_]{1,4}(?:/[a-z]{1,3})?)$")
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[dD]")
_INDEX_NAME = re.compile(r"index|idx|row|rowid|rownames|level_0", re.IGNORECASE)
_ONCE_UNNAMED = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1|")
"""What pandas, readr and Polars call row numbers that they have read back as a column."""
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)", re.IGNORECASE)


class CellError(ValueError):
    """A fault in one row of a batch. Whoever made the batch knows where that is in the file."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class Column(NamedTuple):
    name: str
    kind: Literal["number", "boolean", "vector", "other"]
    unused_because: str | None = None
    """Why it is no feature unless it is asked for."""
    unit: str = ""
    """Written beside each number, as in $5 or 5 kg."""
    width: int = 1
    is_sparse: bool = False


def to_number(cell: str, decimal: Decimal) -> float | None:
    """None if the text is no number under this decimal mark."""
    cell = cell.strip().replace("\u2212", "-")
    if decimal != "," and _PLAIN.fullmatch(cell):
        return float(cell)
    if negative := _NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    if decimal and _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^\d+\-{decimal}]", "", cell)
    if decimal == ",":
        cell = "" if "." in cell or cell.endswith(",") else cell.replace(",", ".")
    return float(cell) if _PLAIN.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell)) or to_number(cell, ".") is not None or to_number(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return cell.strip() in MISSING


def find_decimal(cells: Iterable[str]) -> Decimal:
    """By a vote of the cells that only one mark can explain: 1,5 and 1.5 vote, 1,500 does not."""
    lead = 0
    for cell in cells:
        if "," in cell or "." in cell:
            cell = cell.strip(" %$€£¥")
            lead += (to_number(cell, ".") is not None) - (to_number(cell, ",") is not None)
    return None if lead == 0 else "." if lead > 0 else ","


def find_doubtful_point(cells: Sequence[str], is_semicolon_table: bool) -> str | None:
    """Where no number shows the decimal mark, a cell such as 1.234 that may well hold thousands."""
    dotted = next((cell for cell in cells if "." in cell and is_number(cell)), None)
    return dotted if dotted and (is_semicolon_table or any(map(str.isdecimal, cells))) else None


def parse_cells(cells: Iterable[str | None], column: Column, decimal: Decimal) -> list[float]:
    """NaN where a value is missing. Anything else that is no number is an error."""
    numbers = []
    for row, cell in enumerate(cells):
        if cell is None or is_missing(cell):
            number: float | None = float("nan")
        elif column.kind == "boolean":
            number = BOOLEANS.get(cell.strip().lower(), to_number(cell, decimal))
        else:
            number = to_number(cell.replace(column.unit, "", 1), decimal)
        if number is None:
            problem = f"column {column.name!r} has {str(cell)[:40]!r}"
            if is_number(str(cell)):
                raise CellError(row, f"{problem}, whose decimal mark is unclear: give --decimal . or --decimal ,")
            raise CellError(row, f"{problem}, which is not a number: correct it, or --exclude the column")
        numbers.append(number)
    return numbers


def describe(name: str, sample: Sequence[str], is_first: bool = False) -> Column:
    """What a column of text holds. A few words among numbers are faults to report, and do not make it text."""
    cells = [cell for cell in map(str.strip, sample) if cell not in MISSING]
    if not cells:
        return Column(name, "other", "empty")
    words = [cell for cell in filterfalse(_PLAIN.fullmatch, cells) if not is_number(cell)]
    if not words:
        return Column(name, "number", identifies_rows(name, cells, is_first))
    if _are_strays([word for word in words if word.lower() not in BOOLEANS], cells) and len(words) > len(cells) / 2:
        return Column(name, "boolean")
    lists = [word[1:-1].replace(",", " ").split() for word in words if word[0] == "[" and word[-1] == "]"]
    if len(lists) > len(cells) / 2:
        if any(items and all(map(is_number, items[:3])) for items in lists[:3]):
            return describe_vector(name, [len(items) for items in lists], "." in "".join(words[:20]))
        return Column(name, "other", "lists")
    unit = ""
    if len(words) > len(cells) / 2:
        units = Counter(found[1] or found[2] for word in words if (found := _UNIT.match(word)))
        unit = max(units, key=units.__getitem__, default="")
        words = [word for word in words if not is_number(word.replace(unit, "", 1))]
    if _are_strays(words, cells) and not _ID_NAME.fullmatch(name):
        return Column(name, "number", unit=unit)
    return Column(name, "other", "text")


def _are_strays(words: list[str], cells: list[str]) -> bool:
    return len(words) <= len(cells) / 5 or (len(words) <= len(cells) / 2 and len(set(words)) <= 3)


def describe_vector(name: str, lengths: list[int], has_fractions: bool) -> Column:
    """Lists of whole numbers that vary in length are tags or tokens, not vectors."""
    widths = Counter(filter(None, lengths))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    if width and (has_fractions or count >= 0.9 * widths.total()):
        return Column(name, "vector", width=width)
    return Column(name, "other", "lists")


def identifies_rows(name: str, cells: list[str], is_first: bool) -> str | None:
    """Why these numbers name rows instead of measuring them, if they do."""
    if _ID_NAME.fullmatch(name):
        cells = [cell.removesuffix(".0") for cell in cells]  # One gap makes pandas write whole numbers so.
    if not all(cell.removeprefix("-").isdecimal() for cell in cells):
        return None
    counts_up = len(cells) >= 10 and cells[0] in ("0", "1") and int(cells[-1]) - int(cells[0]) == len(cells) - 1
    if _ONCE_UNNAMED.fullmatch(name) or (is_first and counts_up and cells == sorted(set(cells), key=int)):
        return "row numbers"
    if _INDEX_NAME.fullmatch(name) and len(set(cells)) == len(cells):
        return "row numbers"
    if _DATE_NAME.fullmatch(name):
        return "dates"
    zero_padded = len(set(map(len, cells))) == 1 and any(cell[0] == "0" for cell in cells if len(cell) > 2)
    return "identifiers" if _ID_NAME.fullmatch(name) or zero_padded else None


def name_classes(distinct: Iterable[str | None], origin: str) -> np.ndarray:
    """One spelling for each class: spacing, the encoding of accents, and 1.0 for 1 make no new one."""
    classes, fractions = [], []
    for written in distinct:
        name = unicodedata.normalize("NFKC", written or "").strip()
        if name in MISSING and name.lower() not in ("none", "-"):  # Those two can well be classes.
            name = UNKNOWN
        elif "." in name and _PLAIN.fullmatch(name):
            if float(name).is_integer():
                name = str(int(float(name)))
            else:
                fractions.append(name)
        classes.append(name)
    if len(fractions) > _MOST_FRACTIONAL_CLASSES:
        raise InputError(f"{origin} holds measurements such as {fractions[0]}, not classes")
    return np.array(classes, str)
