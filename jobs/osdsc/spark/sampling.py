"""The samples that come to the driver before the search: one to fit the feature map, and one to plan the regions."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features.feature_map import FeatureMap, fit_feature_map, sample_rows
from osdsc.io.table import Gaps
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.spark.rows import Rows, RowSample
from osdsc.spark.sizing import PROJECTED_DIMS, planning_rows

_RAW_SAMPLE_VALUES = 2**26


def fit_features(
    rows: Rows, settings: Clustering, watch: Stopwatch, review: Callable[[Gaps], list[str]]
) -> tuple[FeatureMap, RowSample, list[str]]:
    """The feature map, a mapped sample to plan the search by, and notes. One pass, unless that sample is large."""

    def wanted(dims: int) -> int:
        return 0 if rows.is_sparse else planning_rows(rows.n_rows, dims)

    def draw(dims: int) -> NDArray[np.int64]:
        return np.sort(np.random.default_rng([settings.seed, 1]).choice(rows.n_rows, wanted(dims), replace=False))

    fitting, planning = sample_rows(rows.n_rows, settings), draw(min(rows.n_features, PROJECTED_DIMS))
    at_once = len(planning) * rows.n_features <= _RAW_SAMPLE_VALUES
    with watch.stage("read"):
        numbers, points, gaps = rows.take(np.union1d(fitting, planning) if at_once else fitting)
        notes = review(gaps)
    with watch.stage("features"):
        feature_map = fit_feature_map(fitted := points[np.isin(numbers, fitting)], settings, rows.columns)
        if not rows.is_sparse:
            feature_map = feature_map.dithered(fitted, rows.n_rows - gaps.unusable_rows, settings)
        usable, points = feature_map.transform(points)
        if not usable.any():
            raise InputError("nearly every row is all zeros, and such a row has no direction under metric: cosine")
        sample = RowSample(numbers[usable], points, gaps)
        if len(numbers) + gaps.unusable_rows < wanted(points.shape[1]):
            sample = RowSample(*rows.spool(draw(points.shape[1]), feature_map), gaps)
    return feature_map, sample, notes
