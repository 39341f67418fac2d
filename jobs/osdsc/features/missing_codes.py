"""Values that look like a code for a missing one."""

import re

import numpy as np

from osdsc.features import Matrix
from osdsc.features.columns import TABLE_COLUMNS, Columns
from osdsc.runtime.wording import listed

_SAMPLE_ROWS = 8192
_NINES = re.compile(r"-?9{2,}(\.9+)?")


def suspect_codes(rows: Matrix, columns: Columns) -> list[str]:
    """A doubt for each value that repeats exactly, far from the rest of its column."""
    if not isinstance(rows, np.ndarray) or rows.shape[1] > 4 * TABLE_COLUMNS:
        return []
    found: dict[str, list[str]] = {}
    for place, column in enumerate(rows[:: len(rows) // _SAMPLE_ROWS + 1].T):
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        for end, inner in ((0, 1), (-1, -2)) if len(values) > 3 and place not in columns.categories else ():
            code, gap = str(values[end]).removesuffix(".0"), abs(float(values[end]) - float(values[inner]))
            rest = float(values[-1]) - float(values[0]) - gap
            is_far = gap > rest / 4 if _NINES.fullmatch(code) else gap > 3 * rest and len(values) > 10
            if is_far and counts[end] > 2:
                found.setdefault(code, []).append(columns.name(place))
    return [
        f"{code} repeats exactly in {listed(where, 6)}, far from the other values. "
        f"If it stands for a missing value, give --missing={code}."
        for code, where in found.items()
    ]
