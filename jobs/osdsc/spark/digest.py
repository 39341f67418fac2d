"""What the driver learns from labelled rows without holding them: counts, and a bounded sample."""

import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc import scores
from osdsc.features.feature_map import FeatureMap
from osdsc.io.table import Gaps, Table
from osdsc.spark.rows import row_uniforms

_FEWEST_MEASURED = 4096
_MEASURED_PER_CLUSTER = 64


class Sample(NamedTuple):
    """Clustered rows as they were read. Those whose uniform draw is below a rate are a fair sample at that rate."""

    uniforms: NDArray[np.float64]
    labels: np.ndarray
    points: np.ndarray
    names: np.ndarray
    truth: np.ndarray | None

    def at(self, rates: float | np.ndarray) -> "Sample":
        """The sample at one rate, or at a rate for each cluster."""
        kept = self.uniforms < _row_rates(rates, self.labels)
        return Sample(*(None if column is None else column[kept] for column in self))  # type: ignore[arg-type]


class Digest(NamedTuple):
    gaps: Gaps
    unclustered: int
    contingency: scores.Contingency | None
    sample: Sample
    notes: tuple[str, ...]

    def score(self, rate: float, seed: int, budget: float, space: FeatureMap) -> scores.Scores:
        """The agreement of every row, and the silhouette of the sample at this rate."""
        sample, n_rows = self.sample.at(rate), self.gaps.rows - self.unclustered
        found = scores.agreement(self.contingency)
        found = scores.with_silhouette(
            found, sample.points, sample.labels, seed, budget=budget, n_rows=n_rows, space=space
        )
        return replace(found, unclustered=self.unclustered)


def silhouette_rate(n_rows: int, n_features: int, n_clusters: int, budget: float) -> float:
    """The share of rows that the silhouette can use within its budget: all of them, when it can be exact."""
    wanted = max(2 * math.sqrt(budget / (n_features + 100)), _FEWEST_MEASURED, _MEASURED_PER_CLUSTER * n_clusters)
    return min(1.0, wanted / max(n_rows, 1))


def digest_table(table: Table, labels: np.ndarray, rates: float | np.ndarray, seed: int) -> Digest:
    drawn, truth = row_uniforms(table.row_numbers, seed), table.truth
    kept = np.flatnonzero(labels >= 0)
    unclustered = len(labels) - len(kept)
    kept = kept[drawn[kept] < _row_rates(rates, labels[kept])]
    names = np.array(table.row_names(kept), object)
    sample = Sample(drawn[kept], labels[kept], table.points[kept], names, None if truth is None else truth[kept])
    contingency = None if truth is None else scores.contingency(labels, truth)
    return Digest(table.gaps(), unclustered, contingency, sample, table.notes)


def merge_digests(digests: Iterable[Digest]) -> Digest:
    gaps, unclustered, tables, samples, notes = zip(*digests, strict=True)
    *plain, truths = zip(*samples, strict=True)
    known = tables[0] is not None
    return Digest(
        reduce(operator.add, gaps),
        sum(unclustered),
        scores.Contingency(*map(np.concatenate, zip(*tables, strict=True))) if known else None,
        Sample._make([*map(np.concatenate, plain), np.ma.concatenate(truths) if known else None]),
        tuple(dict.fromkeys(note for some in notes for note in some)),
    )


def _row_rates(rates: float | np.ndarray, labels: np.ndarray) -> float | np.ndarray:
    return rates[labels] if isinstance(rates, np.ndarray) else rates
