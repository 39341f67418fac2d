"""A figure over the repeats of a trial."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # The sample standard deviation; None for a single value.
    low: float
    high: float


def spread_of(figures: Iterable[float | None]) -> Spread | None:
    """Of the repeats that have the figure, if any does."""
    if not (values := [value for value in figures if value is not None]):
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return Spread(statistics.fmean(values), deviation, min(values), max(values))
