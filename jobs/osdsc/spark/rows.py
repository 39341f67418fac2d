"""The input as Spark holds it: tables of consecutive rows, read inside tasks."""

from __future__ import annotations

import operator
from functools import cache, partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.feature_map import FeatureMap
from osdsc.graph.components import Features
from osdsc.io.table import Gaps, Table
from osdsc.spark.exchange import gather

if TYPE_CHECKING:
    from pyspark import RDD

_FEW_NODES = 2**17
_KEPT_VALUES = 2**27


class RowSample(NamedTuple):
    """Some rows' numbers and features, and the gaps of the whole input."""

    numbers: NDArray[np.int64]
    points: np.ndarray
    gaps: Gaps


class Rows(NamedTuple):
    """Table i holds rows `bounds[i]` to `bounds[i + 1]`."""

    tables: RDD[Table]
    bounds: NDArray[np.int64]
    n_features: int
    columns: Columns = NO_COLUMNS

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    def take(self, numbers: NDArray[np.int64], feature_map: FeatureMap | None = None) -> RowSample:
        """The usable rows among these ascending numbers, in one pass. They come to the driver, so ask for few."""
        taken = self.tables.map(partial(_take, numbers, feature_map))
        found, points, gaps = zip(*gather(taken, 4 * len(numbers) * self.n_features), strict=True)
        return RowSample(np.concatenate(found), np.concatenate(points), reduce(operator.add, gaps))

    def features(self, rows: NDArray[np.int32], feature_map: FeatureMap) -> Features:
        """The mapped features of some nodes, where node i is row `rows[i]`.

        Each look-up would be a pass over the input, so the first fetches every node if they are few.
        """
        width = feature_map.width(self.n_features)

        def fetch(wanted: NDArray[np.int32]) -> np.ndarray:
            numbers, places = np.unique(wanted, return_inverse=True)
            return self.take(numbers.astype(np.int64), feature_map).points[places]

        if len(rows) > max(_FEW_NODES, self.n_rows // 8) or len(rows) * width > _KEPT_VALUES:
            return Features(lambda nodes: fetch(rows[nodes]), width)
        every = cache(partial(fetch, rows))
        return Features(lambda nodes: every()[nodes], width)

    def spread(self, labels: NDArray[np.int32]) -> RDD[NDArray[np.int32]]:
        """Labels that the driver holds, with a partition for each table."""
        parts = np.split(labels, self.bounds[1:-1])
        return self.tables.context.parallelize(parts, len(parts))


def _take(numbers: NDArray[np.int64], feature_map: FeatureMap | None, table: Table) -> RowSample:
    start, stop = np.searchsorted(numbers, [table.first_row, table.first_row + len(table)])
    places = numbers[start:stop] - table.first_row
    places = places[table.usable[places]]
    points = table.points[places]
    if feature_map is not None:
        usable = feature_map.usable(points)
        places, points = places[usable], feature_map.apply(points[usable])
    return RowSample(places + table.first_row, points, table.gaps())


def mapped_rows(feature_map: FeatureMap, table: Table) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """The numbers and mapped features of the table's rows that can be clustered."""
    usable = table.usable & feature_map.usable(table.points)
    points = table.points if usable.all() else table.points[usable]
    return table.row_numbers[usable].astype(np.int32), feature_map.apply(points)


def table_labels(bounds: NDArray[np.int64], table: int, messages: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Put together the (rows, labels) that regions sent to a table. A row that nobody labelled gets -1."""
    labels = np.full(bounds[table + 1] - bounds[table], -1, np.int32)
    for rows, found in messages:
        labels[rows - bounds[table]] = found
    return labels


def row_uniforms(rows: np.ndarray, seed: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each row, from its number alone, so that a sample is the same however rows are split."""
    mixed = (rows.astype(np.uint64) + np.random.SeedSequence(seed).generate_state(1, np.uint64)) * 0x9E3779B97F4A7C15
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # The constants are SplitMix64's.
        mixed = (mixed ^ mixed >> 30) * multiplier
    return (mixed >> 11) / 2**53
