"""What the driver learns from labelled rows without holding them: counts, and a bounded sample."""

import math
import operator
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc import scores
from osdsc.describe.sample import Sample
from osdsc.features.feature_map import FeatureMap
from osdsc.io.table import Gaps, Table
from osdsc.levels import NO_LEVELS, Levels, shown
from osdsc.spark.rows import gaps_of, row_uniforms

_FEWEST_MEASURED = 4096
_MEASURED_PER_CLUSTER = (8, 64)  # With fewer, the silhouette comes out low.
_MEASURED_VALUES = 2**26


class Digest(NamedTuple):
    """The sampled rows whose uniform draw is below a rate are a fair sample at that rate."""

    gaps: Gaps
    unclustered: int
    contingency: scores.Contingency | None
    sample: Sample
    uniforms: NDArray[np.float64]
    notes: tuple[str, ...]

    def sample_at(self, rates: float | np.ndarray) -> Sample:
        """At one rate, or at a rate for each of the finest clusters."""
        kept = self.uniforms < _row_rates(rates, self.sample.labels)
        return self.sample if kept.all() else self.sample.take(np.flatnonzero(kept))

    def score(
        self, rate: float, seed: int, budget: float, space: FeatureMap, levels: Levels = NO_LEVELS
    ) -> scores.Scores:
        """The agreement of every row, and the silhouette of the sample at this rate."""
        sample, n_rows = self.sample_at(rate), self.gaps.rows - self.unclustered
        found, labels = scores.agreement(self.contingency), shown(levels, sample.labels)
        found = scores.with_silhouette(found, sample.points, labels, seed, budget=budget, n_rows=n_rows, space=space)
        return scores.with_coverage(found, self.contingency, self.gaps.rows, self.unclustered)


def silhouette_rate(n_rows: int, n_features: int, n_clusters: int, budget: float) -> float:
    """The share of rows that the silhouette can use within its budget: all of them, when it can be exact."""
    fewest, most = _MEASURED_PER_CLUSTER
    for_clusters = min(max(_MEASURED_VALUES / n_features, fewest * n_clusters), most * n_clusters)
    wanted = max(2 * math.sqrt(budget / (n_features + 100)), _FEWEST_MEASURED, for_clusters)
    return min(1.0, wanted / max(n_rows, 1))


def digest_table(
    table: Table, labels: np.ndarray, rates: float | np.ndarray, seed: int, levels: Levels = NO_LEVELS
) -> Digest:
    drawn, truth = row_uniforms(table.row_numbers, seed), table.truth
    kept = np.flatnonzero(labels >= 0)
    unclustered = len(labels) - len(kept)
    kept = kept[drawn[kept] < _row_rates(rates, labels[kept])]
    contingency = None if truth is None else scores.contingency(shown(levels, labels), truth)
    return Digest(gaps_of(table), unclustered, contingency, Sample.of(table, labels, kept), drawn[kept], table.notes)


def merge_digests(digests: Iterable[Digest]) -> Digest:
    gaps, unclustered, tables, samples, uniforms, notes = zip(*digests, strict=True)
    known = tables[0] is not None
    return Digest(
        reduce(operator.add, gaps),
        sum(unclustered),
        scores.Contingency(*map(np.concatenate, zip(*tables, strict=True))) if known else None,
        Sample.join(samples),
        np.concatenate(uniforms),
        tuple(dict.fromkeys(note for some in notes for note in some)),
    )


def _row_rates(rates: float | np.ndarray, labels: np.ndarray) -> float | np.ndarray:
    return rates[labels] if isinstance(rates, np.ndarray) else rates
