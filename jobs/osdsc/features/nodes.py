"""The features stage as a whole: rows are mapped, and equal ones become one node."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import SKETCH_COLUMNS, Matrix, in_working_form
from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap, fit_feature_map, sample_rows
from osdsc.runtime.grouping import take
from osdsc.settings import Clustering

_WEIGHED_ROWS = 2**14


class Nodes(NamedTuple):
    """Distinct mapped points, and how many rows each stands for."""

    points: Matrix
    counts: NDArray[np.float64]
    feature_map: FeatureMap
    usable: NDArray[np.bool_]  # The rows that the map could place...
    of_usable: NDArray[np.int32]  # ...and the node of each.

    @property
    def width(self) -> int:
        """The columns of `coordinates`."""
        return SKETCH_COLUMNS if self.feature_map.sparse else self.points.shape[1]

    def coordinates(self, nodes: NDArray[np.integer]) -> NDArray[np.float32]:
        """Dense rows that are as far apart as these nodes, or for sparse ones about as far."""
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
    weighed = rows if weights is None or hasattr(rows, "nnz") else rows[as_repeats(weights, _WEIGHED_ROWS)]
    feature_map = fit_feature_map(weighed, settings, columns)
    if not feature_map.sparse:
        feature_map = feature_map.dithered(weighed[sample_rows(len(weighed), settings)], len(rows), settings)
    usable, points = feature_map.transform(rows)
    firsts, of_usable, counts = collapse(points)
    if weights is not None:
        counts = np.bincount(of_usable, weights[usable]).astype(np.float64)
    if feature_map.sparse:
        points = points[firsts]
    elif len(firsts) < len(points):
        points = take(points, firsts)
    return Nodes(points, counts, feature_map, usable, of_usable)
