"""From the user's columns to the float32 space in which neighbours are found. The map is stored in the model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features import LARGEST, SAFE_SPREADS, Matrix, in_working_form, is_sparse
from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.dither import Steps, dither, find_steps
from osdsc.features.reshaping import Reshaping, fit_reshaping, reshaped_scales
from osdsc.runtime.file_rows import kept_rows
from osdsc.runtime.sampling import SAMPLE_ROWS, middle_of, spaced
from osdsc.runtime.threads import in_blocks
from osdsc.runtime.wording import counted
from osdsc.settings import Clustering

_BLOCK_VALUES = 2**18


class FeatureMap(NamedTuple):
    """`reshaping`, unit length if `cosine`, then minus `center`, over `scales`, onto `axes`. None skips a step.

    A `sparse` map gives CSR rows, and neither centres nor projects.
    """

    cosine: bool = False
    center: NDArray[np.floating] | None = None
    scales: NDArray[np.float64] | None = None
    axes: NDArray[np.float32] | None = None
    sparse: bool = False
    reshaping: Reshaping = Reshaping()
    steps: tuple[Steps, ...] = ()

    def dithered(self, sample: NDArray[np.number], n_rows: int, settings: Clustering) -> "FeatureMap":
        """The map that also spreads discrete columns over their `steps`, as a graph of `n_rows` such rows needs."""
        if self.cosine or self.axes is not None or settings.scale == "none" or settings.method != "spectral":
            return self
        steps = find_steps(self.apply(sample), n_rows, settings.neighbor_count(n_rows))
        # A category was named as a feature so that it would part the rows.
        indicators = {place for place, _ in self.reshaping.categories}
        return self._replace(
            steps=tuple(each for each in steps if each.column < sample.shape[1] and each.column not in indicators)
        )

    def width(self, n_features: int) -> int:
        """The columns of a mapped row."""
        return n_features + self.reshaping.added_columns if self.axes is None else self.axes.shape[1] + 1

    def transform(self, rows: Matrix) -> tuple[NDArray[np.bool_], Matrix]:
        """Which rows have a place in this space, and those rows there, however they were stored."""
        if self.sparse:
            from osdsc.features.sparse import map_rows

            return map_rows(rows, self.cosine, self.scales)
        rows = rows.toarray() if is_sparse(rows) else rows
        usable = self.usable(rows)
        return usable, self.apply(kept_rows(rows, usable))

    def usable(self, points: NDArray[np.number]) -> NDArray[np.bool_]:
        """Which rows have a place in this space: under cosine, a row of zeros has no direction."""
        usable = np.ones(len(points), bool)
        if self.cosine:
            in_blocks(
                lambda start, stop: points[start:stop].any(1, out=usable[start:stop]), len(points), _block(points)
            )
        return usable

    def apply(self, points: NDArray[np.number]) -> NDArray[np.float32]:
        """Map each row on its own. Float32 rows that need no step are not copied."""
        is_held = isinstance(points, np.ndarray) and points.dtype == np.float32
        if is_held and not (self.cosine or self.steps) and self.center is None and _are_tame(points):
            return np.ascontiguousarray(points, np.float32)
        mapped = np.empty((len(points), self.width(points.shape[1])), np.float32)

        def map_block(start: int, stop: int) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                rows = np.ascontiguousarray(self._shift(points[start:stop]), np.float32)
                if self.axes is not None:
                    from osdsc.features.projection import project

                    rows = np.fmin(project(rows, self.axes), LARGEST)  # An overflow may leave NaN, which clip keeps.
                rows = dither(rows, self.steps) if self.steps else rows
                np.clip(rows, -LARGEST, LARGEST, mapped[start:stop])

        in_blocks(map_block, len(points), _block(points), "mapping the rows")
        return mapped

    def _shift(self, rows: NDArray[np.number]) -> NDArray[np.number]:
        rows = self.reshaping.apply(rows)
        if self.cosine:
            rows = np.array(rows, np.float64, order="C")
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            if (extreme := ~((lengths > 1e-140) & (lengths < 1e140))).any():  # Their squares leave float64's range.
                rows[extreme] /= np.maximum(np.abs(rows[extreme]).max(axis=1, keepdims=True), 1e-300)
                lengths[extreme] = np.maximum(np.linalg.norm(rows[extreme], axis=1), 1)
            rows /= lengths[:, None]
            if self.center is not None:
                rows -= self.center
        elif self.center is not None:
            rows = rows - self.center
        return rows if self.scales is None else rows / self.scales

    @property
    def notes(self) -> list[str]:
        notes = list(self.reshaping.notes)
        if self.scales is not None and np.ptp(self.scales) > 0:
            notes.append("Standardised the columns, whose spreads differ (scale=none keeps them as they are).")
        if self.steps:
            columns = counted(len(self.steps), "discrete column")
            notes.append(
                f"Spread the values of {columns} over their steps, which would part clusters (scale=none does not)."
            )
        if self.axes is not None:
            dims, width = self.axes.shape
            notes.append(f"Projected {dims} columns onto {width} principal components (project=none keeps all).")
        return notes


def _block(points: Matrix) -> int:
    return int(max(_BLOCK_VALUES // points.shape[1], 256))


def _are_tame(points: NDArray[np.number]) -> bool:
    """Whether no distance can overflow. The largest float32 is a common mark for a missing value."""

    def check(start: int, stop: int) -> bool:
        return bool(-LARGEST <= points[start:stop].min(initial=0) <= points[start:stop].max(initial=0) <= LARGEST)

    return all(in_blocks(check, len(points), _block(points)))


def sample_rows(n_rows: int, settings: Clustering) -> NDArray[np.int64]:
    """The rows that the map is fitted on. They depend on the row count and the seed alone."""
    return np.sort(np.random.default_rng(settings.seed).choice(n_rows, min(n_rows, SAMPLE_ROWS), replace=False))


def scoring_space(rows: Matrix, settings: Clustering, columns: Columns = NO_COLUMNS) -> FeatureMap:
    """The metric and scales that a fit would choose for these finite rows, to score labels that came from elsewhere."""
    if not rows.shape[0]:
        return FeatureMap()
    return fit_feature_map(in_working_form(rows), settings.model_copy(update={"project": "none"}), columns)


def fit_feature_map(rows: Matrix, settings: Clustering, columns: Columns = NO_COLUMNS) -> FeatureMap:
    """From finite rows in their working form: all of them, or the dense ones that `sample_rows` names."""
    if not is_sparse(rows):
        return _fit_dense(rows[sample_rows(len(rows), settings)], settings, columns)
    from osdsc.features import sparse

    if isinstance(settings.project, int):
        raise InputError(f"project: {settings.project} needs dense features, and these are sparse: leave it unset")
    return FeatureMap(settings.metric == "cosine", scales=sparse.column_scales(rows, settings), sparse=True)


def _fit_dense(sample: NDArray[np.number], settings: Clustering, columns: Columns) -> FeatureMap:
    cosine, reshaping = settings.metric == "cosine", fit_reshaping(sample, columns, settings)
    rows = FeatureMap(cosine, reshaping=reshaping)._shift(sample)
    center = middle_of(rows)
    scales = None if cosine else reshaped_scales(rows, reshaping, columns, settings)
    if scales is None and settings.sigma is None and settings.gamma is None:
        spread = float(np.median([np.abs(np.subtract(row, center, dtype=np.float64)).max() for row in spaced(rows)]))
        if spread and not SAFE_SPREADS[0] < spread < SAFE_SPREADS[1]:
            scales = np.full(len(center), spread)
    axes = None
    if settings.project != "none":
        from osdsc.features.projection import principal_axes  # It brings in numba, which scoring does without.

        width = None if settings.project == "auto" else settings.project
        axes = principal_axes(np.subtract(rows, center, dtype=np.float64) / (1 if scales is None else scales), width)
    if rows.dtype == np.float32 and scales is None and axes is None:
        return FeatureMap()  # Distances come from differences, so centring alone would gain nothing.
    exact_in_float32 = rows.dtype == np.float32 or rows.dtype.itemsize <= 2
    return FeatureMap(
        cosine, center.astype(np.float32) if exact_in_float32 else center, scales, axes, reshaping=reshaping
    )
