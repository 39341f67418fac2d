"""Values that look like a code for a missing one."""

import re

import numpy as np

from osdsc.features import Matrix, is_sparse
from osdsc.features.columns import TABLE_COLUMNS, Columns
from osdsc.runtime.wording import listed

_SAMPLE_ROWS = 8192
_SAMPLE_CELLS = 1 << 19
_NINES = re.compile(r"-?9{2,}(\.9+)?")


def suspect_codes(rows: Matrix, columns: Columns) -> list[str]:
    """A doubt for each value that repeats exactly, far from the rest of its column."""
    if is_sparse(rows) or not rows.size or rows.dtype.itemsize == 1:
        return []
    found: dict[str, list[str]] = {}
    sample = rows[:: max(len(rows) // _SAMPLE_ROWS, rows.size // _SAMPLE_CELLS) + 1]
    repeats = [(sample == extreme.reduce(sample)).sum(axis=0) > 2 for extreme in (np.fmin, np.fmax)]
    for place in np.flatnonzero(np.any(repeats, axis=0))[:TABLE_COLUMNS].tolist():
        column = sample[:, place]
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
