"""Columns whose differences are not distances as they stand: amounts, places, categories, and bursts far apart."""

import re
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features.columns import TABLE_COLUMNS, Columns
from osdsc.features.units import column_scales
from osdsc.runtime.wording import listed
from osdsc.settings import Clustering

_MOST_CATEGORIES = 64
_FEWEST_AMOUNTS = 50
_LONG_TAIL = 6.0  # The 99th percentile over the median.
_SMALL_COUNT = 10  # Logs would pull smaller counts apart into sheets.
_FEW_COLUMNS = 12
_BURST_STEPS = 256  # A burst that float32 cuts into fewer steps is blurred.
_OFF = "(scale=none keeps them as they are)"
_ANGLE = re.compile(r"(.*?)(?:(lat)(?:itude)?|(lon|lng)(?:g|gitude)?)((?:[\W_].*|\d*))", re.IGNORECASE)


class Reshaping(NamedTuple):
    """Steps on single columns, by their places in the raw rows. Plain lists, so that a model stores them as JSON.

    Columns keep their order; a sphere's third coordinate and a category's further indicators follow them.
    """

    logs: tuple[tuple[int, float], ...] = ()  # Below this size, the log turns linear.
    spheres: tuple[tuple[int, int], ...] = ()  # Latitude and longitude, in degrees.
    categories: tuple[tuple[int, list[float]], ...] = ()  # The codes that get an indicator.
    gaps: tuple[tuple[int, list[float], list[float]], ...] = ()  # Knots, and the length removed up to each.
    notes: tuple[str, ...] = ()

    @property
    def added_columns(self) -> int:
        return len(self.spheres) + sum(len(codes) - 1 for _, codes in self.categories)

    def apply(self, rows: Any) -> Any:
        if not (self.logs or self.spheres or self.categories or self.gaps):
            return rows
        shaped, added = np.array(rows, np.float64), []
        with np.errstate(invalid="ignore"):
            for place, unit in self.logs:
                shaped[:, place] = np.arcsinh(shaped[:, place] / unit)
            for north, east in self.spheres:
                latitude, longitude = np.radians(shaped[:, [north, east]].T)
                # The chord, in degrees: it ranks neighbours as the great circle does.
                x, y, z = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
                shaped[:, north], shaped[:, east] = np.degrees(x), np.degrees(y)
                added.append(np.degrees(z)[:, None])
            for place, codes in self.categories:
                indicators = shaped[:, place, None] == np.array(codes)
                shaped[:, place] = indicators[:, 0]
                added.append(indicators[:, 1:])
            for place, knots, removed in self.gaps:
                shaped[:, place] -= np.interp(shaped[:, place], knots, removed)
        return np.hstack([shaped, *added])


def fit_reshaping(sample: np.ndarray, columns: Columns, settings: Clustering) -> Reshaping:
    """Categories have no other geometry to keep, so they alone are reshaped under every setting."""
    categories = tuple((place, _common_codes(sample[:, place])) for place in columns.categories)
    if settings.metric == "cosine" or sample.shape[1] > TABLE_COLUMNS or columns.has_vector or not len(sample):
        return Reshaping(categories=categories)
    spheres = _find_spheres(sample, columns) if settings.scale != "none" else ()
    taken = {*columns.categories, *(place for pair in spheres for place in pair)}
    free = [place for place in range(sample.shape[1]) if place not in taken]
    logs = (
        _find_amounts(sample, [place for place in free if place not in columns.dates])
        if settings.scale == "auto"
        else ()
    )
    gaps = () if logs or taken else _find_gaps(sample, columns, settings)
    notes = [
        f"Measured {columns.name(north)} and {columns.name(east)} on the sphere {_OFF}." for north, east in spheres
    ]
    if logs:
        notes.append(f"Took logs of long-tailed amounts: {listed(columns.name(place) for place, _ in logs)} {_OFF}.")
    if gaps:
        where = listed(columns.name(place) for place, *_ in gaps)
        notes.append(f"Shortened the vast gaps in {where}, or float32 would merge the values between them.")
    return Reshaping(logs, spheres, categories, gaps, tuple(notes))


def reshaped_scales(
    rows: np.ndarray, reshaping: Reshaping, columns: Columns, settings: Clustering
) -> NDArray[np.float64] | None:
    """What to divide each reshaped column by. Logs, places, dates and categories share no unit with other columns."""
    n_raw = rows.shape[1] - reshaping.added_columns
    if settings.scale == "none" or (len(reshaping.spheres) == 1 and n_raw == 2):
        return None
    if not (reshaping.logs or reshaping.spheres or reshaping.categories or columns.dates):
        return column_scales(rows, settings.scale)
    scales = column_scales(rows, "standard")
    assert scales is not None
    if settings.scale == "auto":
        scales = np.maximum(scales, list(map(_least_scale, rows.T)))
    for third, pair in zip(count(n_raw), reshaping.spheres, strict=False):
        scales[[*pair, third]] = np.sqrt(rows[:, [*pair, third]].var(axis=0).sum() / 2) or 1
    # Two categories are then as far apart as two random values of a standardised column.
    scales[[place for place, _ in reshaping.categories]] = scales[n_raw + len(reshaping.spheres) :] = 1
    return scales


def _least_scale(column: np.ndarray) -> float:
    """Over its deviation alone, a flag or a small count would cut the graph into islands."""
    values, counts = np.unique(column, return_counts=True)
    steps = np.diff(values if len(values) == 2 else values[counts > max(2, len(column) / 50)])
    return float(min(3 * np.median(steps), 2 * np.ptp(values))) if len(steps) and len(values) < len(column) / 4 else 0


def _common_codes(cells: np.ndarray) -> list[float]:
    codes, counts = np.unique(cells, return_counts=True)
    return codes[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]].tolist()


def _find_spheres(sample: np.ndarray, columns: Columns) -> tuple[tuple[int, int], ...]:
    """Columns such as pickup_lat and pickup_lon, if nearly all their values can be degrees."""
    latitudes: dict[tuple[str, str], int] = {}
    longitudes: dict[tuple[str, str], int] = {}
    for place, name in enumerate(columns.names):
        if (found := _ANGLE.fullmatch(name)) and place not in columns.categories:
            side, most = (latitudes, 90) if found[2] else (longitudes, 360)
            if np.mean(np.abs(sample[:, place]) <= most) > 0.98:
                side[found[1].lower(), found[4].lower()] = place
    return tuple((north, longitudes[key]) for key, north in latitudes.items() if key in longitudes)


def _find_amounts(sample: np.ndarray, places: list[int]) -> tuple[tuple[int, float], ...]:
    """Columns with a true zero and a long tail, which thins out smoothly: a far cluster or a wild cell is no tail."""
    if not places or (sample.min() >= 0 and sample.max() == 255):  # Colours.
        return ()
    logs, tops = [], []
    for place in places:
        column = sample[:, place].astype(np.float64)
        positive = np.sort(column[column > 0])
        if np.mean(column < 0) > 0.02 or len(positive) < max(_FEWEST_AMOUNTS, len(column) / 4):
            continue
        low, *upper = positive[(len(positive) * np.array([0.05, 0.5, 0.7, 0.85, 0.95, 0.99])).astype(int)]
        if upper[-1] > max(_LONG_TAIL * upper[0], 1) and (np.diff(np.log(upper)) > 0.1).all():
            is_count = np.array_equal(positive, positive.round())
            logs.append((place, float(max(low, _SMALL_COUNT * is_count))))
            tops.append(upper[-1])
    if len(places) <= _FEW_COLUMNS:
        return tuple(logs)
    # A few tails among many measurements decide little. Many that are all of one size are an embedding's activations.
    is_table = 3 * len(logs) >= len(places) and np.quantile(tops, 0.9) > 10 * np.quantile(tops, 0.1)
    return tuple(logs) if is_table else ()


def _find_gaps(
    sample: np.ndarray, columns: Columns, settings: Clustering
) -> tuple[tuple[int, list[float], list[float]], ...]:
    """Where all rows lie in bursts so narrow that float32 would blur them, every gap shrinks by one factor."""
    if sample.dtype.itemsize < 4 or sample.dtype == np.float32:
        return ()
    ordered = np.sort(sample.T.astype(np.float64), axis=1)
    centered = ordered - ordered[:, len(sample) // 2, None]
    reach, steps = np.abs(centered).max(), np.diff(ordered, axis=1)
    if not reach < np.finfo(np.float32).max:
        return ()
    is_wide = steps > reach * 2.0**-12
    is_distinct = steps > np.abs(ordered[:, 1:]) * 2.0**-44  # Any nearer, and the difference is itself rounding.
    is_merged = is_distinct & (np.diff(centered.astype(np.float32), axis=1) == 0)
    blurred = np.flatnonzero(is_merged.sum(axis=1) > is_distinct.sum(axis=1) / 10)
    if not len(blurred):
        return ()
    bursts = [np.split(column, np.flatnonzero(wide) + 1) for column, wide in zip(ordered, is_wide, strict=True)]
    width = max(burst[-1] - burst[0] for own in bursts for burst in own)
    if width > _BURST_STEPS * reach * 2.0**-23:
        return ()
    if settings.scale == "none":
        if settings.n_clusters == "auto" or settings.fewest_clusters <= max(map(len, bursts)):
            return ()
        raise InputError(
            f"float32 would merge distinct values of {listed(map(columns.name, blurred.tolist()))}, which lie in "
            "bursts far apart: leave scale at auto, which keeps their precision, or cluster each burst alone"
        )
    gaps, kept_share = [], 1024 * width / reach
    for place in np.flatnonzero(is_wide.any(axis=1)).tolist():
        after = np.flatnonzero(is_wide[place])
        starts, stops = ordered[place, after] + 2 * width, ordered[place, after + 1] - 2 * width
        removed = np.repeat(np.r_[0, np.cumsum((stops - starts) * (1 - kept_share))], 2)[1:-1]
        gaps.append((place, np.c_[starts, stops].ravel().tolist(), removed.tolist()))
    return tuple(gaps)
