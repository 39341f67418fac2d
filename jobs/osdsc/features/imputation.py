"""Filling gaps. Rows that share one filled value form a dense sheet, and so a cluster of their own.

In a table, a gap therefore takes a value near that of a row which is alike in the other columns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import Matrix, is_sparse
from osdsc.features.columns import TABLE_COLUMNS
from osdsc.runtime.threads import in_blocks

_DONORS = 1024
_DONORS_PER_CHOICE = 64
_BLOCK_ROWS = 1024


class Imputer(NamedTuple):
    """`donors` are rows, with gaps of their own, to take values from. Without them every gap gets the median."""

    medians: NDArray[np.float64] | None = None
    donors: NDArray[np.float64] | None = None

    @classmethod
    def fit(cls, sample: NDArray[np.float64], from_similar_rows: bool) -> "Imputer":
        medians = np.ma.median(np.ma.masked_invalid(sample), axis=0).filled(0)
        if not from_similar_rows or not 1 < sample.shape[1] <= TABLE_COLUMNS:
            return cls(medians)
        return cls(medians, np.random.default_rng(0).permutation(sample)[:_DONORS])

    @property
    def method(self) -> str:
        by_donors = "from similar rows (scale=none gives each the column's median)"
        return "with the column's median" if self.donors is None else by_donors

    def fill(self, points: Matrix) -> Matrix:
        """A copy with no gaps. What a row gets depends on no other row."""
        points = points if is_sparse(points) else np.asarray(points)
        filled = points.copy()
        if is_sparse(points):
            filled.data[~np.isfinite(filled.data)] = 0
            return filled
        absent = ~np.isfinite(points)
        np.copyto(filled, 0 if self.medians is None else self.medians, where=absent)
        if (donors := self.donors) is not None:
            rows = np.flatnonzero(absent.any(axis=1))
            in_blocks(lambda start, stop: _borrow(donors, points, rows[start:stop], filled), len(rows), _BLOCK_ROWS)
        return filled


def _borrow(donors: np.ndarray, points: np.ndarray, rows: np.ndarray, filled: np.ndarray) -> None:
    cells, known = points[rows].astype(np.float64), np.isfinite(donors)
    present, columns = np.isfinite(cells), [np.sort(column[np.isfinite(column)]) for column in donors.T]

    def ranks(table: np.ndarray) -> np.ndarray:
        """Free of units, and whole numbers, so that the products below are exact whatever the block."""
        found = [
            (np.searchsorted(column, own) + np.searchsorted(column, own, "right")) * _DONORS // max(len(column), 1)
            for column, own in zip(columns, table.T, strict=True)
        ]
        return np.where(np.isfinite(table), np.transpose(found), _DONORS).astype(np.float64)

    ours, theirs = ranks(cells) * present, ranks(donors)
    distances = present @ (theirs**2).T - 2 * ours @ theirs.T
    draws = _hashes(np.where(present, cells, 0))
    for place in np.flatnonzero(~present.all(axis=0) & known.any(axis=0)):
        needy, able, column = ~present[:, place], np.flatnonzero(known[:, place]), columns[place]
        choices, draw = max(1, len(able) // _DONORS_PER_CHOICE), draws[needy] >> np.uint64(place % 16)
        nearest = np.argpartition(distances[needy][:, able], choices - 1, axis=1)
        value = donors[able[nearest[np.arange(len(draw)), (draw % np.uint64(choices)).astype(int)]], place]
        # Part of the way to the next value on the nearer side, or the many rows of one donor would make a thin sheet.
        steps = np.diff(column, prepend=np.inf, append=-np.inf)
        below, above = np.abs(steps[np.searchsorted(column, value) + np.arange(2)[:, None]])
        step = np.nan_to_num(np.minimum(below, above), posinf=0)
        filled[rows[needy], place] = value + step * ((draw >> np.uint64(16)) % np.uint64(4096) / 2048 - 1)


def _hashes(cells: NDArray[np.float64]) -> NDArray[np.uint64]:
    mixed = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        mixed = (mixed ^ mixed >> np.uint64(29) ^ column.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return mixed
