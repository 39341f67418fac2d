"""A few rows that stand for all, where a median or a spread is wanted."""

from typing import TypeVar

import numpy as np

Rows = TypeVar("Rows", bound=np.ndarray)

SAMPLE_ROWS = 4096
_GLANCED_ROWS = 512
_FAR = 3.0  # Times the median distance from the middle.


def spaced(rows: Rows, most: int = _GLANCED_ROWS) -> Rows:
    return rows[:: len(rows) // most + 1]  # type: ignore[return-value]


def middle_of(rows: np.ndarray) -> np.ndarray:
    """Medians, which one wild cell cannot move."""
    return np.median(spaced(rows), axis=0)


def pulled_in(centered: Rows) -> tuple[Rows, np.ndarray]:
    """The rows within the unit ball, and which were near enough to keep their proportions.

    Otherwise one wild cell would own every mean and axis that it is part of.
    """
    lengths = np.sqrt(np.einsum("ij,ij->i", centered, centered, dtype=np.float64))
    reach = _FAR * np.median(lengths) or lengths.max() or 1.0
    return centered * (1 / np.maximum(lengths, reach)).astype(centered.dtype)[:, None], lengths <= reach
