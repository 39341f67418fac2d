"""From the user's columns to the float32 space in which neighbours are found. The map is stored in the model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features.units import column_scales
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_SAMPLE_ROWS = 4096
_MEDIAN_ROWS = 511
_BLOCK_VALUES = 2**18
SAFE_SPREADS = (1e-9, 1e9)
LARGEST = 1e17  # Squared and summed over thousands of columns, this still fits float32.


class FeatureMap(NamedTuple):
    """Unit length if `cosine`, then minus `center`, over `scales`, onto `axes`. A step that is None is skipped."""

    cosine: bool = False
    center: NDArray[np.floating] | None = None
    scales: NDArray[np.float64] | None = None
    axes: NDArray[np.float32] | None = None

    def usable(self, points: NDArray[np.number]) -> NDArray[np.bool_]:
        """Which rows have a place in this space: under cosine, a row of zeros has no direction."""
        return np.asarray(points.any(axis=1)) if self.cosine else np.ones(len(points), bool)

    def apply(self, points: NDArray[np.number]) -> NDArray[np.float32]:
        """Map each row on its own. Float32 rows that need no step are not copied."""
        if not self.cosine and self.center is None and points.dtype == np.float32 and _are_tame(points):
            return np.ascontiguousarray(points, np.float32)
        mapped = np.empty((len(points), points.shape[1] if self.axes is None else self.axes.shape[1] + 1), np.float32)

        def map_block(start: int, stop: int) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                rows = np.ascontiguousarray(self._shift(points[start:stop]), np.float32)
                if self.axes is not None:
                    from osdsc.features.projection import project

                    rows = np.fmin(project(rows, self.axes), LARGEST)  # An overflow may leave NaN, which clip keeps.
                np.clip(rows, -LARGEST, LARGEST, mapped[start:stop])

        in_blocks(map_block, len(points), max(_BLOCK_VALUES // points.shape[1], 256))
        return mapped

    def _shift(self, rows: NDArray[np.number]) -> NDArray[np.number]:
        if self.cosine:
            rows = rows / np.maximum(np.abs(rows, dtype=np.float64).max(axis=1, keepdims=True), 1e-300)
            rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
        if self.center is not None:
            rows = rows - self.center
        return rows if self.scales is None else rows / self.scales

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.scales is not None and np.ptp(self.scales) > 0:
            notes.append("Standardised the columns, whose spreads differ (scale=none keeps them as they are).")
        if self.axes is not None:
            dims, width = self.axes.shape
            notes.append(f"Projected {dims} columns onto {width} principal components (project=none keeps all).")
        return notes


def _are_tame(points: NDArray[np.number]) -> bool:
    """Whether no distance can overflow. The largest float32 is a common mark for a missing value."""

    def check(start: int, stop: int) -> bool:
        return bool(-LARGEST <= points[start:stop].min(initial=0) <= points[start:stop].max(initial=0) <= LARGEST)

    return all(in_blocks(check, len(points), max(_BLOCK_VALUES // points.shape[1], 256)))


def sample_rows(n_rows: int, settings: Clustering) -> NDArray[np.int64]:
    """The rows that the map is fitted on. They depend on the row count and the seed alone."""
    return np.sort(np.random.default_rng(settings.seed).choice(n_rows, min(n_rows, _SAMPLE_ROWS), replace=False))


def scoring_space(points: Any, settings: Clustering) -> FeatureMap:
    """The metric and scales that a fit would choose for these finite rows, to score labels that came from elsewhere."""
    if not points.shape[0]:
        return FeatureMap()
    sample = points[sample_rows(points.shape[0], settings)]
    if not isinstance(points, np.ndarray):
        from osdsc import sparse

        if not sparse.is_nearly_dense(points):
            return sparse.fit_map(points, settings)
        sample = sample.toarray()
    return fit_feature_map(sample, settings.model_copy(update={"project": "none"}))


def fit_feature_map(sample: NDArray[np.number], settings: Clustering) -> FeatureMap:
    cosine = settings.metric == "cosine"
    rows = FeatureMap(cosine)._shift(sample)
    center = np.median(rows[:: len(rows) // _MEDIAN_ROWS + 1], axis=0)
    centered = np.subtract(rows, center, dtype=np.float64)
    scales = None if cosine else column_scales(rows, settings.scale)
    if scales is None and settings.sigma is None and settings.gamma is None:
        spread = float(np.median(np.abs(centered[:: len(rows) // _MEDIAN_ROWS + 1]).max(axis=1)))
        if spread and not SAFE_SPREADS[0] < spread < SAFE_SPREADS[1]:
            scales = np.full(len(center), spread)
    axes = None
    if settings.project != "none":
        from osdsc.features.projection import principal_axes  # It brings in numba, which scoring does without.

        width = None if settings.project == "auto" else settings.project
        axes = principal_axes(centered if scales is None else centered / scales, width)
    if rows.dtype == np.float32 and scales is None and axes is None:
        return FeatureMap()  # Distances come from differences, so centring alone would gain nothing.
    exact_in_float32 = rows.dtype == np.float32 or rows.dtype.itemsize <= 2
    return FeatureMap(cosine, center.astype(np.float32) if exact_in_float32 else center, scales, axes)
