"""The input as Spark holds it: tables of consecutive rows, read inside tasks."""

from __future__ import annotations

import operator
import tempfile
from collections.abc import Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.describe.sample import join_rows
from osdsc.features import Matrix
from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.feature_map import FeatureMap
from osdsc.io.table import Gaps, Table
from osdsc.spark.exchange import gather

if TYPE_CHECKING:
    from pyspark import RDD


class RowSample(NamedTuple):
    """Some rows' numbers and features, and the gaps of the whole input."""

    numbers: NDArray[np.int64]
    points: Matrix
    gaps: Gaps


class Rows(NamedTuple):
    """Table i holds rows `bounds[i]` to `bounds[i + 1]`."""

    tables: RDD[Table]
    bounds: NDArray[np.int64]
    n_features: int
    columns: Columns = NO_COLUMNS
    sparse_row_bytes: float = 0  # If the rows are sparse.

    @property
    def n_rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def is_sparse(self) -> bool:
        return bool(self.sparse_row_bytes)

    def take(self, numbers: NDArray[np.int64], feature_map: FeatureMap | None = None) -> RowSample:
        """The usable rows among these ascending numbers, in one pass. They come to the driver, so ask for few."""
        found, points, gaps = zip(*self._stream(numbers, feature_map), strict=True)
        return RowSample(np.concatenate(found), join_rows(points), reduce(operator.add, gaps))

    def spool(self, numbers: NDArray[np.int64], feature_map: FeatureMap) -> tuple[NDArray[np.int64], np.ndarray]:
        """The same numbers and mapped rows, but in a file on the driver's disk, so they may be many."""
        from pyspark import SparkFiles

        found = []
        with tempfile.TemporaryFile(dir=SparkFiles.getRootDirectory()) as file:
            for some in self._stream(numbers, feature_map):
                found.append(some.numbers)
                some.points.tofile(file)
            file.flush()
            points = np.asarray(np.memmap(file, np.float32, "r"))
        return np.concatenate(found), points.reshape(-1, feature_map.width(self.n_features))

    def _stream(self, numbers: NDArray[np.int64], feature_map: FeatureMap | None) -> Iterator[RowSample]:
        taken = self.tables.map(partial(_take, numbers, feature_map))
        return gather(taken, len(numbers) * (self.sparse_row_bytes or 4 * self.n_features))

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
        usable, points = feature_map.transform(points)
        places = places[usable]
    return RowSample(places + table.first_row, points, gaps_of(table))


def gaps_of(table: Table) -> Gaps:
    """Without a zero for each column, of which sparse rows may have billions."""
    return table.gaps() if not table.usable.all() else Gaps(len(table), 0, np.zeros(1, int), table.skipped)


def mapped_rows(feature_map: FeatureMap, table: Table) -> tuple[NDArray[np.int32], Matrix]:
    """The numbers and mapped features of the table's rows that can be clustered."""
    usable, points = feature_map.transform(table.usable_points())
    return table.row_numbers[table.usable][usable].astype(np.int32), points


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
