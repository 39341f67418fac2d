"""From a DataFrame's vector or array column to blocks of rows, with no Python object for each row."""

from __future__ import annotations

import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark import RDD, SparkFiles
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, FloatType, NumericType

from osdsc.errors import InputError
from osdsc.io.table import Table
from osdsc.spark.batches import pack_batches
from osdsc.spark.exchange import Keep
from osdsc.spark.package import PACKAGE_NAME, package_bytes
from osdsc.spark.rows import Rows

if TYPE_CHECKING:
    from pyspark import SparkContext


def column(frame: DataFrame, name: str) -> Column:
    if name not in frame.columns:
        raise InputError(f"the DataFrame has no column {name!r}, only {', '.join(frame.columns)}")
    return frame["`" + name.replace("`", "``") + "`"]


def feature_arrays(frame: DataFrame, name: str) -> Column:
    """The column as arrays of floats or doubles."""
    features, kind = column(frame, name), frame.schema[name].dataType
    if isinstance(kind, VectorUDT):
        return sql.when(features.isNotNull(), vector_to_array(features))
    if isinstance(kind, ArrayType) and isinstance(kind.elementType, NumericType):
        return features if isinstance(kind.elementType, FloatType) else features.cast("array<double>")
    raise InputError(f"column {name!r} holds {kind.simpleString()}, not vectors or arrays of numbers")


def feature_count(frame: DataFrame, features: Column) -> int:
    first = frame.where(features.isNotNull()).select(sql.size(features)).first()
    if not first or not first[0]:
        raise InputError("the DataFrame has no row with features")
    return first[0]


def blocks(frame: DataFrame, features: Column, dims: int, *others: Column) -> RDD[list[np.ndarray]]:
    """Runs of rows, each as a matrix of features and then an array for each other column."""
    return _packed(frame, features, dims, *others).map(_unpacked)


def _unpacked(row: Any) -> list[np.ndarray]:
    return pickle.loads(row[0])


def _packed(frame: DataFrame, features: Column, dims: int, *others: Column) -> RDD[Any]:
    """As the JVM holds them: to store these takes no trip through Python."""
    share_package(frame.sparkSession.sparkContext)
    named = [part.alias(f"column{place}") for place, part in enumerate([features, *others])]
    return frame.select(*named).mapInArrow(partial(pack_batches, dims), "block binary").rdd


@contextmanager
def numbered_rows(frame: DataFrame, name: str) -> Iterator[Rows]:
    """The features, kept on the workers' disks so that each pass sees the same rows under the same numbers."""
    features = feature_arrays(frame, name)
    dims = feature_count(frame, features)
    with Keep() as keep:
        stored = keep(_packed(frame, features, dims)).map(_unpacked)
        lengths = stored.mapPartitions(lambda part: [[len(points) for (points,) in part]]).collect()
        bounds = np.cumsum([0, *(length for part in lengths for length in part)])
        firsts = np.cumsum([0, *map(len, lengths)])
        yield Rows(stored.mapPartitionsWithIndex(partial(_numbered, bounds, firsts)), bounds, dims)


def _numbered(bounds: np.ndarray, firsts: np.ndarray, partition: int, part: Iterable[Any]) -> Iterator[Table]:
    for place, (points,) in enumerate(part, firsts[partition]):
        if place >= firsts[partition + 1] or len(points) != bounds[place + 1] - bounds[place]:
            raise InputError("the DataFrame gave other rows when a lost partition was rebuilt: checkpoint it first")
        yield Table(points, int(bounds[place]))


def share_package(context: SparkContext) -> None:
    """Give the workers this copy of osdsc, once, so that they need only its dependencies."""
    # A copy that is no plain file came from a zip, which whoever started the session has shared.
    if Path(__file__).is_file() and not any(uri.endswith(f"/{PACKAGE_NAME}") for uri in context.listFiles):
        path = Path(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()), PACKAGE_NAME)
        path.write_bytes(package_bytes())
        search_path = sys.path.copy()
        context.addPyFile(str(path))
        sys.path[:] = search_path  # This process keeps the copy that it has imported.
