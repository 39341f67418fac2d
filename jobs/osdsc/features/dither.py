"""Spread each value of a discrete column over its step.

A count, a rating or a yes/no column cuts the graph into sheets once neighbours are nearer than its step, and the empty
space between sheets then passes for a valley.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.runtime.sampling import middle_of

_QUERIES = 64
_HARMLESS_STEP = 0.4  # Of the reach of a list. A step of twice this is filled whole.
_REAL_GAP = 4.0  # Times the spread of the widest other column. No more of a step than this is filled.


class Steps(NamedTuple):
    """A column's ascending values, and how far below and above each its rows may be moved."""

    column: int
    values: NDArray[np.floating]
    below: NDArray[np.float64]
    above: NDArray[np.float64]


def find_steps(sample: NDArray[np.float32], n_rows: int, n_neighbors: int) -> tuple[Steps, ...]:
    """The columns of a sample whose steps would part neighbours among all `n_rows`."""
    harmless = _HARMLESS_STEP * expected_reach(sample, n_rows, n_neighbors)
    columns = np.flatnonzero(np.ptp(sample, axis=0) > harmless)
    if not len(columns):
        return ()
    sample = sample[np.unique(_row_hashes(sample), return_index=True)[1]].astype(np.float64)
    spreads, found = sample.std(axis=0), []
    for column in columns.tolist():
        values, counts = np.unique(sample[:, column], return_counts=True)
        if len(values) > len(sample) / 2:
            continue
        gaps = np.pad(np.diff(values), 1, "edge")
        # A gap far wider than the one on a value's other side lies between clusters.
        sides = np.minimum([gaps[:-1], gaps[1:]], [2 * gaps[1:], 2 * gaps[:-1]])
        sides = np.minimum(sides, _REAL_GAP * np.delete(spreads, column).max(initial=0))
        sides *= np.clip(sides / harmless - 1, 0, 1) * (counts > 1) / 2
        if np.average(sides.any(axis=0), weights=counts) > 1 / n_neighbors:
            found.append(Steps(column, values, *sides))
    return tuple(found)


def dither(rows: NDArray[np.float32], steps: tuple[Steps, ...]) -> NDArray[np.float32]:
    """A moved copy. Each row's moves follow from its own values, so equal rows stay equal."""
    keys, rows = _row_hashes(rows), rows.copy()
    for column, values, below, above in steps:
        keys = scramble(keys)
        low, high = (np.interp(rows[:, column], values, side) for side in (below, above))
        rows[:, column] += (keys >> 11) / 2**53 * (low + high) - low
    return rows


def scramble(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(3):
        keys = (keys ^ keys >> 31) * 0x9E3779B97F4A7C15
    return keys


def _row_hashes(rows: NDArray[np.float32]) -> NDArray[np.uint64]:
    multipliers = scramble(np.arange(1, rows.shape[1] + 1, dtype=np.uint64)) | 1
    return scramble((rows + np.float32(0)).view(np.uint32).astype(np.uint64) @ multipliers + 1)


def expected_reach(sample: np.ndarray, n_rows: int, n_neighbors: int) -> float:
    """How far a list will reach among all the rows: it shrinks with their density, at the rate seen in the sample."""
    if len(sample) <= n_neighbors + 1:
        return np.inf
    queries = slice(None, None, len(sample) // _QUERIES + 1)
    sample = sample - middle_of(sample).astype(np.float64)
    lengths = np.einsum("ij,ij->i", sample, sample)
    squared = lengths[queries, None] - 2 * sample[queries] @ sample.T + lengths
    squared[squared <= 1e-12 * lengths[queries, None]] = np.inf  # Equal rows become one node.
    near, far = np.median(np.sort(squared, axis=1)[:, [n_neighbors // 4, n_neighbors]], axis=0)
    if not far < np.inf:
        return np.inf
    return float(np.sqrt(far * (near / far) ** (np.log(n_rows / len(sample)) / np.log(4))))
