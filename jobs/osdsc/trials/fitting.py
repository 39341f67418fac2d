"""Fitting rows that this process holds, with what may be asked besides. The command and the estimator both do."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc import pipeline
from osdsc.changes import Change
from osdsc.features import Matrix
from osdsc.features.columns import Columns
from osdsc.result import Fit
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering

if TYPE_CHECKING:
    from osdsc.previous import Previous
    from osdsc.trust import Trust


class Fitted(NamedTuple):
    fit: Fit
    trust: "Trust | None"
    changes: list[Change]


def fit_rows(
    points: Matrix,
    columns: Columns | None,
    settings: Clustering,
    watch: Stopwatch,
    *,
    weights: NDArray[np.float64] | None = None,
    previous: "Previous | None" = None,
    confidence: bool = False,
) -> Fitted:
    """`points` are finite rows, or with no `columns`, an affinity matrix."""
    changes, trust = [], None
    if columns is None:
        fit = pipeline.cluster_affinity(points, settings, watch)
    else:
        fit = pipeline.cluster_points(points, settings, watch, columns, weights)
    if previous:
        with watch.stage("labels"):
            fit = previous.carry_on(fit, lambda rows: points[rows], settings)
            changes = previous.changes(fit, np.bincount(fit.labels + 1)[1:])
    if confidence:
        from osdsc.model import trust_of

        with watch.stage("labels"):
            trust = trust_of(fit, None if columns is None else points, settings)
    return Fitted(replace(fit, network=None), trust, changes)
