"""The features stage as a whole: rows are mapped, and equal ones become one node."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import SKETCH_COLUMNS, Matrix, in_working_form
from osdsc.features.columns import NO_COLUMNS, DescribedRows
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap, fit_feature_map, sample_rows
from osdsc.runtime.grouping import take
from osdsc.settings import Clustering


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


def to_nodes(rows: Matrix | DescribedRows, settings: Clustering) -> Nodes:
    rows, columns = rows if isinstance(rows, DescribedRows) else (rows, NO_COLUMNS)
    rows = in_working_form(rows)
    feature_map = fit_feature_map(rows, settings, columns)
    if not feature_map.sparse:
        feature_map = feature_map.dithered(rows[sample_rows(len(rows), settings)], len(rows), settings)
    usable, points = feature_map.transform(rows)
    firsts, of_usable, counts = collapse(points)
    if feature_map.sparse:
        points = points[firsts]
    elif len(firsts) < len(points):
        points = take(points, firsts)
    return Nodes(points, counts, feature_map, usable, of_usable)
