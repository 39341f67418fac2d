"""Spectral clustering as a pyspark.ml Estimator and Model."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterable, Sequence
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
from pyspark.sql.functions import col, pandas_udf

from osdsc import model as voting
from osdsc.changes import Change
from osdsc.errors import InputError
from osdsc.io.source import MOST_UNUSABLE
from osdsc.io.table import Gaps
from osdsc.levels import CLUSTER, level_maps, level_sizes
from osdsc.previous import Previous
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.spark.batches import stack_cells
from osdsc.spark.exchange import task_errors
from osdsc.spark.frames import feature_arrays, numbered_rows, share_package
from osdsc.spark.models import build_model
from osdsc.spark.pipeline import cluster_rows
from osdsc.trust import Trust

log = logging.getLogger("osdsc")

# pyspark.ml calls the number of clusters k. Every other setting keeps its name.
_SETTING_OF_PARAM = {"k" if name == "n_clusters" else name: name for name in Clustering.model_fields}


class _SpectralParams(HasFeaturesCol, HasPredictionCol):
    confidence: Param[bool] = Param(Params._dummy(), "confidence", "Add the columns confidence, runner_up and outlier.")
    previous: Param[str | None] = Param(Params._dummy(), "previous", "A model file whose clusters keep their numbers.")

    def setFeaturesCol(self, value: str) -> Self:
        return self._set(featuresCol=value)

    def setPredictionCol(self, value: str) -> Self:
        return self._set(predictionCol=value)

    def getK(self) -> int | str:
        return self.getOrDefault("k")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(confidence=False, previous=None)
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

    Takes `featuresCol`, `predictionCol`, `k`, `confidence`, `previous`, and every other clustering setting::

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
        _check_free(dataset, [self.getPredictionCol()])
        earlier = voting.Model.load(address) if (address := self.getOrDefault("previous")) else None
        with task_errors(), numbered_rows(dataset, self.getFeaturesCol()) as rows:
            previous = Previous.for_rows(earlier, rows.n_features, rows.columns) if earlier else None
            clustered = cluster_rows(rows, settings, Stopwatch(), _review, previous=previous)
            voters, fit = build_model(rows, clustered, settings.seed), clustered.fit
        for doubt in fit.doubts:
            log.warning(doubt)
        sizes = level_sizes(fit.levels, clustered.sizes)[CLUSTER].tolist()
        changes = previous.changes(fit, clustered.sizes) if previous else []
        return self._copyValues(SpectralClusteringModel(voters, sizes, fit.eigenvalues.tolist(), changes))


def _check_free(frame: DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name.lower() in map(str.lower, frame.columns):
            raise InputError(f"the DataFrame already has a column {name!r}: rename it, or set another predictionCol")


def _review(gaps: Gaps) -> list[str]:
    if gaps.unusable_rows > MOST_UNUSABLE * gaps.rows:
        raise InputError(
            f"{gaps.unusable_rows:,} of {gaps.rows:,} rows have a null, NaN or infinite feature: "
            "fill them first, as with pyspark.ml.feature.Imputer"
        )
    return []


class SpectralClusteringModel(Model, _SpectralParams, MLReadable["SpectralClusteringModel"], MLWritable):
    """Labels rows by a vote of the nearest among a bounded sample of the fitted ones. Unusable rows get -1.

    `clusterSizes` counts the fitted rows, and `eigenvalues` are the Laplacian's lowest. Straight after a fit with
    `previous`, `changes` says what became of each cluster.
    """

    def __init__(
        self, voters: voting.Model, clusterSizes: list[int], eigenvalues: list[float], changes: Sequence[Change] = ()
    ) -> None:
        super().__init__()
        self.voters, self.clusterSizes, self.eigenvalues, self.changes = voters, clusterSizes, eigenvalues, changes

    @property
    def levels_(self) -> dict[str, np.ndarray]:
        """By column, coarsest first: the cluster there of each finest cluster. Empty if there is one level."""
        return level_maps(self.voters.levels, len(self.voters.cluster_sizes)) if self.voters.levels.parents else {}

    def _transform(self, dataset: DataFrame) -> DataFrame:
        confidence, label = bool(self.getOrDefault("confidence")), self.getPredictionCol()
        nothing = voting.Assignment(np.array([self.voters.labels.max()]), Trust.none(1) if confidence else None)
        kinds = {
            name: "float" if cells.dtype.kind == "f" else "int"
            for name, cells in nothing.columns(self.voters.levels).items()
        }
        titles = {name: label if name == CLUSTER else name for name in kinds}
        _check_free(dataset, titles.values())
        context = dataset.sparkSession.sparkContext
        share_package(context)
        shared = context.broadcast(self.voters)

        def predict(arrays):  # type: ignore[no-untyped-def]  # Spark would read annotations as the kind of UDF.
            points = stack_cells(arrays.to_numpy(), shared.value.n_features)
            return pa.table(shared.value.predict_columns(points, confidence=confidence, threads=1)).to_pandas()

        schema = ", ".join(f"{name} {kind}" for name, kind in kinds.items())
        found = pandas_udf(predict, schema)(feature_arrays(dataset, self.getFeaturesCol()))  # type: ignore[call-overload]
        together = f"{self.uid}_columns"  # Held in one column first, so that the rows are searched once.
        parts = {title: col(together)[name] for name, title in titles.items()}
        return dataset.withColumn(together, found).withColumns(parts).drop(together)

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
