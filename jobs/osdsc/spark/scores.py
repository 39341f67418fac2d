"""Scores of any clustering that is held in a DataFrame. Tasks count and sample; the driver gets only the totals.

A prediction that is null or negative marks an unclustered row, and a label that is null or NaN an unknown class.
"""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import NumericType

from osdsc.errors import InputError
from osdsc.runtime.threads import thread_pool
from osdsc.scores import THOROUGH, Contingency, Scores, agreement, with_coverage, with_silhouette
from osdsc.spark.digest import silhouette_rate
from osdsc.spark.exchange import gather, task_errors
from osdsc.spark.frames import blocks, column, feature_arrays, feature_count


def score(
    frame: DataFrame,
    *,
    predictionCol: str = "prediction",
    labelCol: str | None = None,
    featuresCol: str | None = None,
    seed: int = 0,
    budget: float = THOROUGH,
) -> Scores:
    """Rand, adjusted Rand, NMI and accuracy given `labelCol`, and the Euclidean silhouette given `featuresCol`.

    The silhouette is exact when that takes at most `budget` multiply-adds, and else sampled, with a standard error.
    """
    cluster = column(frame, predictionCol)
    if isinstance(frame.schema[predictionCol].dataType, NumericType):
        cluster = sql.when((cluster >= 0) & ~sql.isnan(cluster), cluster)
    truth = sql.lit(None) if labelCol is None else column(frame, labelCol)
    # One row for each pair of a cluster and a class that occurs.
    cells = frame.select(cluster.alias("cluster"), truth.alias("truth")).groupBy("cluster", "truth").count().collect()
    clustered = [cell for cell in cells if cell[0] is not None]
    known = [cell for cell in clustered if cell[1] is not None and cell[1] == cell[1]]
    table = Contingency(*(np.array([cell[place] for cell in known]) for place in range(3)))
    n_rows = sum(cell[2] for cell in clustered)
    scores, n_all = agreement(table if labelCol else None), sum(cell[2] for cell in cells)
    if featuresCol is None:
        return with_coverage(with_silhouette(scores, None, np.empty(0)), table, n_all, n_all - n_rows)

    features = feature_arrays(frame, featuresCol)
    dims = feature_count(frame, features)
    rate = silhouette_rate(n_rows, dims, len({cell[0] for cell in clustered}), budget)
    sample = blocks(frame.where(cluster.isNotNull()).sample(rate, seed), features, dims, cluster)
    with task_errors():
        parts = [[np.empty((0, dims)), np.empty(0, int)], *gather(sample, 8 * dims * rate * n_rows)]
    points, names = (np.concatenate(part) for part in zip(*parts, strict=True))
    labels = np.where(np.isfinite(points).all(axis=1), np.unique(names, return_inverse=True)[1], -1)
    with thread_pool("auto"):
        scores = with_silhouette(scores, points, labels, seed, budget=budget, n_rows=n_rows)
    return with_coverage(scores, table, n_all, n_all - n_rows)


def rand_index(frame: DataFrame, labelCol: str = "label", predictionCol: str = "prediction") -> float:
    return _defined(score(frame, predictionCol=predictionCol, labelCol=labelCol), "rand")


def adjusted_rand_index(frame: DataFrame, labelCol: str = "label", predictionCol: str = "prediction") -> float:
    return _defined(score(frame, predictionCol=predictionCol, labelCol=labelCol), "ari")


def nmi(frame: DataFrame, labelCol: str = "label", predictionCol: str = "prediction") -> float:
    return _defined(score(frame, predictionCol=predictionCol, labelCol=labelCol), "nmi")


def accuracy(frame: DataFrame, labelCol: str = "label", predictionCol: str = "prediction") -> float:
    return _defined(score(frame, predictionCol=predictionCol, labelCol=labelCol), "accuracy")


def silhouette(
    frame: DataFrame, featuresCol: str = "features", predictionCol: str = "prediction", *, seed: int = 0
) -> tuple[float, float]:
    """The mean silhouette and its standard error, which is 0 when every row was measured."""
    scores = score(frame, predictionCol=predictionCol, featuresCol=featuresCol, seed=seed)
    return _defined(scores, "silhouette"), scores.silhouette_error or 0.0


def _defined(scores: Scores, name: str) -> float:
    if name in scores.reasons:
        raise InputError(f"{name} is undefined: {scores.reasons[name]}")
    return getattr(scores, name)
