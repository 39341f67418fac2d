"""Text that a spreadsheet would run. In a CSV it gets an apostrophe, which osdsc's readers take off again."""

import re
from typing import Any

import numpy as np

# Text that has apostrophes already gets one more, so that taking one off is exact.
_SIGNED = r"^'*\s*[=+@-]\s*\S"
_HARMLESS = r"^'*\s*([+-]([$€£¥]?[0-9., ]+([eE][+-]?[0-9]+)?%?|(?i:inf|infinity|nan))|@[^\s!-,/:-@[-^`{-~]+)\s*$"
_MAY_START = np.array([character in b"'=+@- \t\r\n\f" for character in range(256)])


def _is_formula(text: str) -> bool:
    return bool(re.match(_SIGNED, text, re.ASCII) and not re.match(_HARMLESS, text, re.ASCII))


def guard(text: str) -> str:
    return f"'{text}" if _is_formula(text) else text


def unguard(text: str) -> str:
    return text.removeprefix("'") if _is_formula(text) else text


def _are_formulas(cells: Any) -> Any:
    import pyarrow.compute as pc

    return pc.and_not(pc.match_substring_regex(cells, _SIGNED), pc.match_substring_regex(cells, _HARMLESS))


def may_hold_formulas(column: Any) -> bool:
    """A look at the first bytes of an Arrow column's cells. Importing Arrow's kernels would slow a small run."""
    if column.type != "string":
        return "string" in str(column.type) or "binary" in str(column.type)
    for cells in column.chunks:
        _, offsets, text = cells.buffers()
        starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells)] if text and len(cells) else None
        if starts is not None and _MAY_START[np.frombuffer(text, np.uint8).take(starts, mode="clip")].any():
            return True
    return False


def guard_column(cells: Any) -> tuple[Any, int]:
    """An Arrow array of strings, guarded, and how many of them changed."""
    import pyarrow.compute as pc

    chosen = _are_formulas(cells)
    count = chosen.true_count
    return pc.if_else(chosen, pc.utf8_replace_slice(cells, 0, 0, "'"), cells) if count else cells, count


def unguard_column(cells: Any) -> Any:
    import pyarrow.compute as pc

    return pc.if_else(
        pc.and_(pc.starts_with(cells, "'"), _are_formulas(cells)), pc.utf8_slice_codeunits(cells, 1), cells
    )
