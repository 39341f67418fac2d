"""Numbers as people write them, and what a column holds, judged from a sample of its cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse
from typing import Literal, NamedTuple

import numpy as np

from osdsc.errors import InputError
from osdsc.io.formats import dates
from osdsc.io.table import UNKNOWN

MISSING = frozenset(
    spelling
    for word in ("", "-", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "NaN", "null", "none", "\\N")
    for spelling in (word, word.upper(), word.title())
)
BOOLEANS = {"true": 1.0, "false": 0.0}

Decimal = Literal[".", ","] | None
"""None when nothing says which mark is meant. A point is then decimal, and a comma is refused."""

_UNCLEAR_MARK = "whose decimal mark is unclear: give --decimal . or --decimal ,"
_MOST_FRACTIONAL_CLASSES = 15
_SPACES = " '\u2019\u00a0\u202f"
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf(inity)?))")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?")
    for mark, other in ((".", ","), (",", "."))
}
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_UNIT = re.compile(r"^[-(]?([$€£¥])|^[-+\u2212(]?[\d., ]*\d\)?\s?([%€£]|°?[^\W\d_]{1,4}(?:/[a-z]{1,3})?)$")
_SIGNS = ("$", "€", "£", "¥", "}")
"""Units that change no value, so that a cell may lack them. networkx ends a weight with a brace."""
_ABRIDGED = re.compile(r"[-+]?[$€£¥]?\d[\d.,]*\s?(?i:[kmbt]|mn|bn|mio|thousand|million|billion)\+?")
WRAPPING = r"""\b(dtype|device|grad_fn)=[^,)]*|\b[A-Za-z_][\w.]*\(|[\[\](){},;|'"]"""
"""What stands around and between the numbers of a vector, as Python, R, Postgres and JSON write one."""
_NOT_FLAT = re.compile(r"\d\s*,\s*\[|\d,\d+[;|]")
_NUMBERS_BY_KEY = re.compile(r"""\{(\s*['"][^'"]*['"]:\s*-?\d+[.e][-+e\d]+,?){2,}\s*\}""")
_PACKED = re.compile(r"(?=.*[+/])[A-Za-z\d+/]{128,}=*")
VECTOR_NAME = re.compile(r"(.*[\W_])?(emb|embeddings?|vec|vectors?)", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(user|cust|customer|client|item|product|order|patient|movie)?id)|.*[a-z]I[dD]")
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
    kind: Literal["number", "boolean", "vector", "date", "text", "other"]
    unused_because: str | None = None
    """Why it is no feature unless it is asked for."""
    unit: str = ""
    """Written beside each number, as in $5 or 5 kg. For a date, the order of its parts."""
    width: int = 1
    """0 for vectors in a form that cannot be read."""
    is_sparse: bool = False
    sample: tuple[str, ...] = ()
    """Some cells of a column that may turn out to hold categories, dates or ids."""

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "boolean", "vector")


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


def find_decimal(sample: dict[str, list[str]], delimiter: str) -> Decimal:
    """By a vote of the cells that only one mark can explain: 1,5 and 1.5 vote, 1,500 does not."""
    sample = {title: cells[: 2 + 2000 // len(sample)] for title, cells in sample.items()}
    marked = [cell.strip(" %$€£¥") for cells in sample.values() for cell in cells if "," in cell or "." in cell]
    if lead := sum((to_number(cell, ".") is not None) - (to_number(cell, ",") is not None) for cell in marked):
        return "." if lead > 0 else ","
    for title, cells in sample.items() if delimiter != "," else ():
        dotted = next((cell for cell in cells if "." in cell and is_number(cell)), None)
        if dotted and (delimiter == ";" or any(map(str.isdecimal, cells))):  # 1.234 may well hold thousands.
            raise ValueError(f"column {title!r} has {dotted!r}, {_UNCLEAR_MARK}")
    return None


def _parse_cell(cell: str, column: Column, decimal: Decimal) -> float | None:
    if column.kind == "date":
        return dates.to_days(cell, column.unit)
    if column.kind == "boolean":
        return BOOLEANS.get(cell.lower(), to_number(cell, decimal))
    if column.unit in _SIGNS:
        return to_number(cell.replace(column.unit, "", 1), decimal)
    return to_number(cell.removesuffix(column.unit), decimal) if cell.endswith(column.unit) or cell == "0" else None


def parse_cells(
    cells: Iterable[str | None], column: Column, decimal: Decimal, missing: Collection[str] = ()
) -> list[float]:
    """NaN where a value is missing. Anything else that is no number is an error."""
    numbers = []
    for row, cell in enumerate(cells):
        cell = (cell or "").strip()
        number = float("nan") if cell in MISSING or cell in missing else _parse_cell(cell, column, decimal)
        if number is None:
            problem = "which is not a number: correct it, name it with --missing, or --exclude the column"
            if column.kind == "date":
                problem = "which is not plainly a date: write dates as 2024-01-31"
            elif column.unit not in ("", *_SIGNS) and not cell.endswith(column.unit):
                problem = f"where other rows end in {column.unit!r}: write all in one unit, or --exclude the column"
            elif is_number(cell.replace(column.unit, "", 1)):
                problem = _UNCLEAR_MARK
            raise CellError(row, f"column {column.name!r} has {cell[:40]!r}, {problem}")
        numbers.append(number)
    return numbers


def describe(name: str, sample: Sequence[str], missing: Collection[str] = ()) -> Column:
    """What a column of text holds. A few words among numbers are faults to report, and do not make it text."""
    cells = [cell for cell in map(str.strip, sample) if cell not in MISSING and cell not in missing]
    if not cells:
        return Column(name, "other", "empty")
    words = [cell for cell in filterfalse(_PLAIN.fullmatch, cells) if not is_number(cell)]
    if not words:
        return describe_numbers(name, cells)
    unit = ""
    if len(words) > len(cells) / 2:
        if _are_strays([word for word in words if word.lower() not in BOOLEANS], cells):
            return Column(name, "boolean")
        if sum(map(bool, map(dates.DATE.fullmatch, words))) > len(cells) / 2:
            return Column(name, "date", "dates", sample=tuple(cells))
        if column := _describe_lists(name, words[:50]):
            return column
    units = Counter(found[1] or found[2] for word in words if (found := _UNIT.match(word)))
    if units.total() > len(cells) / 2:
        unit = units.most_common(1)[0][0]
    # Amounts in several units are still amounts, to be refused. Codes such as 12A and 7C are not.
    words = [word for word in words if not is_number(word.replace(unit, "", 1)) and not _ABRIDGED.fullmatch(word)]
    if any("." in word for word in words):
        words = [word for word in words if not _UNIT.match(word.lstrip("$€£¥"))]
    if _are_strays(words, cells) and not _ID_NAME.fullmatch(name):
        return Column(name, "number", unit=unit)
    return Column(name, "text", "text", sample=tuple(cell[:200] for cell in cells[:200]))


def _describe_lists(name: str, cells: list[str]) -> Column | None:
    """Vectors, however they are spelt, even if that cannot be read."""
    lengths, n_unreadable, has_fractions = [], 0, False
    for cell in cells:
        items, n_fractions = re.sub(WRAPPING, " ", cell[: 1 << 20]).split(), len(re.findall(r"\d\.\d", cell[:2000]))
        is_listed = cell[0] + cell[-1] == "[]" or len(items) >= (2 if cell[-1] in ")}" or n_fractions > 1 else 8)
        if cell[0] + cell[-1] in ("(]", "[)"):  # An interval, as pandas, R and Postgres write one.
            continue
        if (
            is_listed
            and not _NOT_FLAT.search(cell)
            and all(_PLAIN.fullmatch(item) or item in MISSING for item in items[:8])
        ):
            lengths.append(len(items))
            has_fractions |= bool(n_fractions)
        elif _NUMBERS_BY_KEY.fullmatch(cell):
            n_unreadable += 1
        elif n_fractions > 3 or _NOT_FLAT.search(cell):
            is_mostly_digits = sum(map(str.isdigit, cell[:2000])) > len(cell[:2000]) / 3 and len(items) > 4
            n_unreadable += is_mostly_digits or (cell[0] in "[{" and n_fractions >= 8)
        else:
            n_unreadable += bool(_PACKED.fullmatch(cell) and len(cell) == len(cells[0])) or bool(
                len(cell) > 60 and VECTOR_NAME.fullmatch(name)
            )
    if len(lengths) > len(cells) / 2:
        return describe_vector(name, lengths, has_fractions)
    return Column(name, "vector", width=0) if n_unreadable > len(cells) / 2 else None


def _are_strays(words: list[str], cells: list[str]) -> bool:
    return len(words) <= len(cells) / 5 or (len(words) <= len(cells) / 2 and len(set(words)) <= 3)


def describe_vector(name: str, lengths: list[int], has_fractions: bool) -> Column:
    """Lists of whole numbers that vary in length are tags or tokens, not vectors."""
    widths = Counter(filter(None, lengths))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    if width and (has_fractions or count >= 0.9 * widths.total()):
        return Column(name, "vector", width=width)
    return Column(name, "other", "lists")


def describe_numbers(name: str, cells: list[str]) -> Column:
    """Whole numbers may name rows instead of measuring them."""
    whole = [cell.removesuffix(".0") for cell in cells]  # One gap makes pandas write them so.
    if not whole or not all(cell.removeprefix("-").isdecimal() for cell in whole):
        return Column(name, "number")
    if _ONCE_UNNAMED.fullmatch(name) or (_INDEX_NAME.fullmatch(name) and len(set(cells)) == len(cells)):
        return Column(name, "number", "row numbers")
    is_padded = len(set(map(len, whole))) == 1 and any(cell[0] == "0" for cell in whole if len(cell) > 2)
    reason = "dates" if _DATE_NAME.fullmatch(name) else "identifiers" if _ID_NAME.fullmatch(name) or is_padded else None
    return Column(name, "number", reason, sample=tuple(whole[:200]))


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
