"""Whether columns are in different units, judged from their values alone.

Unequal spreads are not enough: coordinates can be elongated, and embeddings have minor axes that are only noise.
Columns are standardised when many of them are too narrow to affect any distance, and yet show structure.
Shifting or rescaling the whole table never changes the answer.
"""

from typing import Literal

import numpy as np

_JUDGED_ROWS = 1024
_DROWNED_SHARE = 0.25
_DROWNING_RATIO = 10


def column_scales(sample: np.ndarray, mode: Literal["auto", "none", "standard"]) -> np.ndarray | None:
    """What to divide each column by, or None to keep the geometry. `sample` is (rows, columns), dense and finite."""
    if mode == "none" or (mode == "auto" and not _are_in_mixed_units(sample[:: len(sample) // _JUDGED_ROWS + 1])):
        return None
    columns = _sorted_columns(sample)
    spreads = _spreads(columns)
    if mode == "auto":
        spreads = np.maximum(spreads, _least_scales(columns))
    return np.where(spreads > 0, spreads, 1.0)


def _least_scales(columns: np.ndarray) -> np.ndarray:
    """Over its standard deviation alone, a flag, a small count or a long tail would cut the graph into islands."""
    low, high = _tame_limits(columns)
    scales = np.zeros(len(columns))
    for place, column in enumerate(columns):
        values = np.unique(column[(column >= low[place]) & (column <= high[place])])
        if len(values) > 1:
            scales[place] = max(np.ptp(values) / 4, 2 * np.median(np.diff(values)))
    return scales


def _sorted_columns(rows: np.ndarray) -> np.ndarray:
    columns = np.array(rows.T, np.float64, order="C")
    columns.sort(axis=1)
    return columns


def _tame_limits(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Beyond these a cell is wild: further from the middle 98% of its column than those span."""
    tail = min(1 + columns.shape[1] // 100, (columns.shape[1] - 1) // 4)
    low, high = columns[:, tail], columns[:, -1 - tail]
    margin = np.where(high > low, high - low, np.inf)
    return low - margin, high + margin


def _spreads(columns: np.ndarray) -> np.ndarray:
    """Standard deviations, wild cells aside. Exactly 0 for a constant column."""
    low, high = _tame_limits(columns)
    is_tame = (columns >= low[:, None]) & (columns <= high[:, None])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num((columns - columns[:, columns.shape[1] // 2, None]).std(axis=1, where=is_tame), posinf=0)


def _drowning_ratio(n_columns: int) -> float:
    """Two or three columns are likely coordinates, which may well be elongated."""
    return _DROWNING_RATIO * (1 + (3 / max(n_columns, 1)) ** 4)


def _are_in_mixed_units(rows: np.ndarray) -> bool:
    columns = _sorted_columns(rows)
    spreads = _spreads(columns)
    varied = np.flatnonzero(spreads)
    ratio, enough = _drowning_ratio(len(varied)), max(1, _DROWNED_SHARE * len(varied))
    if np.sum(spreads[varied] * ratio < spreads.max()) < enough:
        return False
    rows, columns, spreads = rows[:, varied], columns[varied], spreads[varied]
    extents = np.array([_occupied_extent(column) for column in columns])
    # The column that stands for those that decide the distances: half of the variance lies in wider ones.
    weights = (spreads / spreads.max()) * (extents / extents.max())
    by_weight = np.argsort(-weights)
    widest = by_weight[np.searchsorted(np.cumsum(weights[by_weight]), weights.sum() / 2)]
    drowned = np.flatnonzero((spreads * ratio < spreads[widest]) & (extents * ratio < extents[widest]))
    if len(drowned) < enough:
        return False
    has_structure = _are_correlated(np.clip(rows, *_tame_limits(columns)), drowned) | _have_valleys(columns[drowned])
    return bool(has_structure.sum() >= min(enough, len(drowned) / 2))


def _occupied_extent(column: np.ndarray) -> float:
    """The length that a column's distinct values cover. Gaps between clusters add nothing, and nor do repeats."""
    values = np.unique(column)
    step = max(1, len(values) // 50)
    return float(np.median(values[step:] - values[:-step]) * (len(values) - 1) / step)


def _are_correlated(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each chosen column, whether it follows some other column more closely than chance allows."""
    scores = rows - rows.mean(axis=0)
    scores /= np.abs(scores).max(axis=0)
    scores /= np.linalg.norm(scores, axis=0)
    correlations = np.abs(scores[:, chosen].T @ scores)
    correlations[np.arange(len(chosen)), chosen] = 0
    return np.asarray(correlations.max(axis=1) > min(0.6, 4 / len(rows) ** 0.5))


def _have_valleys(columns: np.ndarray) -> np.ndarray:
    """For each sorted column, whether a sparse stretch lies between two denser ones, beyond what chance allows."""
    step = max(1, columns.shape[1] // 10)
    widths = np.diff(columns[:, step // 2 :: step], axis=1)
    left, right = np.minimum.accumulate(widths, axis=1), np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    return np.asarray((widths > np.exp(6 / step**0.5) * np.maximum(left, right)).any(axis=1))
