"""The features stage as a whole: rows are mapped, and equal ones become one node."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import SKETCH_COLUMNS, Matrix, in_working_form, is_sparse, rounding
from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.dither import expected_reach
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap, fit_feature_map, sample_rows
from osdsc.runtime.file_rows import kept_rows, some_rows
from osdsc.runtime.grouping import take
from osdsc.runtime.sampling import SAMPLE_ROWS, middle_of
from osdsc.settings import Clustering

_FEW_VALUES = 2**23
_HARMLESS_ERROR = 0.15  # Of the reach of a list. It falls in no one direction, so it shifts a distance by far less.


class Nodes(NamedTuple):
    """Distinct mapped points, and how many rows each stands for."""

    points: Matrix
    counts: NDArray[np.float64]
    feature_map: FeatureMap
    usable: NDArray[np.bool_]  # The rows that the map could place...
    of_usable: NDArray[np.int32]  # ...and the node of each.
    rows: Matrix  # As they were given...
    firsts: NDArray[np.int32]  # ...and among the usable ones, a row of each node.

    @property
    def width(self) -> int:
        """The columns of `coordinates`."""
        return SKETCH_COLUMNS if self.feature_map.sparse else self.feature_map.width(self.rows.shape[1])

    def after_search(self) -> "Nodes":
        """Without the points, if they are dense and many. Later stages want few, and those are mapped again."""
        is_large = not self.feature_map.sparse and len(self.usable) * self.width > _FEW_VALUES
        return self._replace(points=None) if is_large else self

    def mapped(self, nodes: NDArray[np.integer]) -> NDArray[np.float32]:
        """The floats of these nodes, from their dense rows."""
        numbers = self.firsts[nodes] if self.usable.all() else np.flatnonzero(self.usable)[self.firsts[nodes]]
        return self.feature_map.apply(some_rows(self.rows, numbers))

    def coordinates(self, nodes: NDArray[np.integer]) -> NDArray[np.float32]:
        """Dense rows that are as far apart as these nodes, or for sparse ones about as far."""
        if self.points is None:
            return self.mapped(nodes)
        if not self.feature_map.sparse:
            return take(self.points, nodes)
        from osdsc.features.sparse import sketch

        return sketch(self.points[nodes])


def as_repeats(weights: NDArray[np.float64], most: int) -> NDArray[np.int64]:
    """Each row's number as often as its weight says, or at most `most` numbers in the same proportions."""
    ends = np.cumsum(weights)
    count = min(round(ends[-1]), most)
    return np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)


def to_nodes(
    rows: Matrix, settings: Clustering, columns: Columns = NO_COLUMNS, weights: NDArray[np.float64] | None = None
) -> Nodes:
    rows = in_working_form(rows)
    weighed = rows if weights is None or is_sparse(rows) else rows[as_repeats(weights, 4 * SAMPLE_ROWS)]
    feature_map = fit_feature_map(weighed, settings, columns)
    middle = None
    if not feature_map.sparse:
        sample = weighed[sample_rows(len(weighed), settings)]
        feature_map = feature_map.dithered(sample, len(rows), settings)
        middle = _middle_for_rounding(sample, len(rows), feature_map, settings)
    if middle is None:
        usable, points = feature_map.transform(rows)
    else:
        placed = kept_rows(rows, usable := feature_map.usable(rows))
        points = rounding.rounded(lambda start, stop: feature_map.apply(placed[start:stop]), len(placed), middle)
    firsts, of_usable, counts = collapse(points)
    if weights is not None:
        counts = np.bincount(of_usable, weights[usable]).astype(np.float64)
    if feature_map.sparse:
        points = points[firsts]
    elif len(firsts) < len(points):
        points = take(points, firsts)
    return Nodes(points, counts, feature_map, usable, of_usable, rows, firsts)


def _middle_for_rounding(
    sample: Matrix, n_rows: int, feature_map: FeatureMap, settings: Clustering
) -> np.ndarray | None:
    """Where to count bytes from. None if the rows are few or narrow, or if rounding would blur their neighbourhoods."""
    width = feature_map.width(sample.shape[1])
    is_searched_by_cells = settings.method == "spectral" and settings.search in ("auto", "cells")
    if not (is_searched_by_cells and rounding.is_wide(width) and n_rows * width > _FEW_VALUES):
        return None
    points = feature_map.apply(sample)
    middle = middle_of(points)
    errors = rounding.errors(rounding.rounded(lambda start, stop: points[start:stop], len(points), middle))
    reach = expected_reach(points, n_rows, settings.neighbor_count(n_rows))
    return middle if np.quantile(errors, 0.995) < _HARMLESS_ERROR * reach < np.inf else None
