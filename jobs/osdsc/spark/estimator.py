"""Spectral clustering as a pyspark.ml Estimator and Model."""

from __future__ import annotations

import logging
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasFeaturesCol, HasPredictionCol
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLWritable,
)
from pyspark.sql import DataFrame
from pyspark.sql.functions import pandas_udf

from osdsc import model as voting
from osdsc.errors import InputError
from osdsc.io.source import MOST_UNUSABLE
from osdsc.io.table import Gaps, Table
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.spark.exchange import task_errors
from osdsc.spark.frames import feature_arrays, numbered_rows, share_package, to_matrix
from osdsc.spark.pipeline import DistributedFit, cluster_rows
from osdsc.spark.rows import Rows, row_uniforms

log = logging.getLogger("osdsc")

# pyspark.ml calls the number of clusters k. Every other setting keeps its name.
_SETTING_OF_PARAM = {"k" if name == "n_clusters" else name: name for name in Clustering.model_fields}


class _SpectralParams(HasFeaturesCol, HasPredictionCol):
    def setFeaturesCol(self, value: str) -> Self:
        return self._set(featuresCol=value)

    def setPredictionCol(self, value: str) -> Self:
        return self._set(predictionCol=value)

    def getK(self) -> int | str:
        return self.getOrDefault("k")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(**{name: Clustering.model_fields[key].default for name, key in _SETTING_OF_PARAM.items()})


def _plain(value: Any) -> Any:
    """Params are saved as JSON, which takes no numpy scalar."""
    return value.item() if isinstance(value, np.generic) else value


for _name, _key in _SETTING_OF_PARAM.items():
    _description = str(Clustering.model_fields[_key].description)
    setattr(_SpectralParams, _name, Param(Params._dummy(), _name, _description, _plain))


class SpectralClustering(
    Estimator["SpectralClusteringModel"],
    _SpectralParams,
    DefaultParamsReadable["SpectralClustering"],
    DefaultParamsWritable,
):
    """Clusters a column of vectors or of arrays of numbers, without bringing it to the driver.

    Takes `featuresCol`, `predictionCol`, `k`, and every other clustering setting under its usual name::

        model = SpectralClustering(k=10, n_neighbors=15).fit(frame)
        model.transform(frame).groupBy("prediction").count().show()
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        if unknown := [name for name in params if not self.hasParam(name)]:
            raise InputError(f"no parameter is named {unknown[0]}; there are {', '.join(p.name for p in self.params)}")
        return self._set(**params)

    def setK(self, value: int | str) -> Self:
        return self._set(k=value)

    def setSeed(self, value: int) -> Self:
        return self._set(seed=value)

    def _settings(self) -> Clustering:
        """Defaults are left out, since they would outrank a preset."""
        try:
            given = {key: self.getOrDefault(name) for name, key in _SETTING_OF_PARAM.items() if self.isSet(name)}
            return Clustering(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from error

    def _fit(self, dataset: DataFrame) -> SpectralClusteringModel:
        settings = self._settings()
        _check_free(dataset, self.getPredictionCol())
        with task_errors(), numbered_rows(dataset, self.getFeaturesCol()) as rows:
            clustered = cluster_rows(rows, settings, Stopwatch(), _review)
            voters = _build_model(rows, clustered, settings.seed)
        for doubt in clustered.fit.doubts:
            log.warning(doubt)
        summary = {"clusterSizes": clustered.sizes.tolist(), "eigenvalues": clustered.fit.eigenvalues.tolist()}
        return self._copyValues(SpectralClusteringModel(voters, **summary))


def _check_free(frame: DataFrame, name: str) -> None:
    if name.lower() in map(str.lower, frame.columns):
        raise InputError(f"the DataFrame already has a column {name!r}: set another predictionCol")


def _review(gaps: Gaps) -> list[str]:
    if gaps.unusable_rows > MOST_UNUSABLE * gaps.rows:
        raise InputError(
            f"{gaps.unusable_rows:,} of {gaps.rows:,} rows have a null, NaN or infinite feature: "
            "fill them first, as with pyspark.ml.feature.Imputer"
        )
    return []


def _build_model(rows: Rows, clustered: DistributedFit, seed: int) -> voting.Model:
    rates, bounds = voting.keep_rates(clustered.sizes, clustered.fit.feature_map.width(rows.n_features)), rows.bounds
    kept = clustered.labels.mapPartitionsWithIndex(
        lambda table, parts: [_draw(int(bounds[table]), labels, rates, seed) for labels in parts]
    )
    numbers, labels = (np.concatenate(part) for part in zip(*kept.collect(), strict=True))
    return voting.Model.build(rows.take(numbers).points, labels, clustered.fit.feature_map, seed=seed)


def _draw(first_row: int, labels: np.ndarray, rates: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    kept = np.flatnonzero((labels >= 0) & (row_uniforms(first_row + np.arange(len(labels)), seed) < rates[labels]))
    return first_row + kept, labels[kept]


class SpectralClusteringModel(Model, _SpectralParams, MLReadable["SpectralClusteringModel"], MLWritable):
    """Labels rows by a vote of the nearest among a bounded sample of the fitted ones. Unusable rows get -1.

    `clusterSizes` counts the fitted rows, and `eigenvalues` are the Laplacian's lowest.
    """

    def __init__(self, voters: voting.Model, clusterSizes: list[int], eigenvalues: list[float]) -> None:
        super().__init__()
        self.voters, self.clusterSizes, self.eigenvalues = voters, clusterSizes, eigenvalues

    def _transform(self, dataset: DataFrame) -> DataFrame:
        _check_free(dataset, self.getPredictionCol())
        context = dataset.sparkSession.sparkContext
        share_package(context)
        shared = context.broadcast(self.voters)

        def predict(arrays):  # type: ignore[no-untyped-def]  # Spark would read annotations as the kind of UDF.
            points = to_matrix(pa.array(arrays, pa.list_(pa.float64())), shared.value.n_features)
            table = Table(points)
            return pa.array(table.all_labels(shared.value.predict(table.usable_points(), threads=1))).to_pandas()

        labels = pandas_udf(predict, "int")  # type: ignore[call-overload]
        return dataset.withColumn(self.getPredictionCol(), labels(feature_arrays(dataset, self.getFeaturesCol())))

    def write(self) -> _ModelWriter:
        return _ModelWriter(self)

    @classmethod
    def read(cls) -> _ModelReader:
        return _ModelReader(cls)  # type: ignore[arg-type]


class _ModelWriter(DefaultParamsWriter):
    """The model file travels through Spark, so that any address that Spark can write will do."""

    instance: SpectralClusteringModel

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        model = self.instance
        with tempfile.TemporaryDirectory() as folder:
            model.voters.save(str(file := Path(folder, "model.npz")))
            row = (file.read_bytes(), model.clusterSizes, model.eigenvalues)
        schema = "voters binary, clusterSizes array<long>, eigenvalues array<double>"
        self.sparkSession.createDataFrame(self.sc.parallelize([row], 1), schema).write.parquet(f"{path}/data")


class _ModelReader(DefaultParamsReader[SpectralClusteringModel]):
    def load(self, path: str) -> SpectralClusteringModel:
        metadata = self.loadMetadata(path, self.sc)
        ((content, sizes, eigenvalues),) = self.sparkSession.read.parquet(f"{path}/data").collect()
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "model.npz")).write_bytes(content)
            model = SpectralClusteringModel(voting.Model.load(str(file)), sizes, eigenvalues)
        self.getAndSetParams(model._resetUid(metadata["uid"]), metadata)
        return model
