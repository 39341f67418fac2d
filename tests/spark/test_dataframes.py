"""The pyspark.ml estimator and the scores of a DataFrame, on the standalone cluster."""

from dataclasses import replace

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from sklearn import metrics

from osdsc.errors import InputError
from osdsc.features.feature_map import FeatureMap
from osdsc.levels import Levels
from osdsc.model import Model
from osdsc.spark import SpectralClustering, scores
from tests.spark.inputs import blobs

pytestmark = pytest.mark.spark


def test_estimator_works_in_a_pipeline_that_is_saved_and_loaded(spark, tmp_path):
    points, truth = blobs(3, 200, dims=3)
    rows = [(*point, kind) for point, kind in zip(points.tolist(), truth.tolist(), strict=True)]
    frame = spark.createDataFrame(rows, "x double, y double, z double, label int")
    assemble = VectorAssembler(inputCols=["x", "y", "z"], outputCol="vector")
    SpectralClustering(k=np.int64(3), featuresCol="vector", n_neighbors=8).save(str(tmp_path / "estimator"))
    estimator = SpectralClustering.load(str(tmp_path / "estimator")).setPredictionCol("cluster")
    Pipeline(stages=[assemble, estimator]).fit(frame).save(str(tmp_path / "fitted"))

    fitted = PipelineModel.load(str(tmp_path / "fitted"))
    labeled = fitted.transform(frame)
    assert labeled.columns == ["x", "y", "z", "label", "vector", "cluster"]
    assert metrics.adjusted_rand_score(*zip(*labeled.select("label", "cluster").collect(), strict=True)) == 1
    model = fitted.stages[1]
    assert (model.getK(), model.getOrDefault("n_neighbors"), model.clusterSizes) == (3, 8, [200] * 3)


def test_a_refit_keeps_the_numbers_and_adds_confidence_and_levels(spark, tmp_path):
    points, truth = blobs(4, 150, dims=3)
    old = Model.build(points[truth < 3], 2 - truth[truth < 3], FeatureMap())
    old.save(str(tmp_path / "old.npz"))
    frame = spark.createDataFrame([(point,) for point in points.tolist()], "features array<double>")
    model = SpectralClustering(k=4, previous=str(tmp_path / "old.npz"), confidence=True).fit(frame)
    assert [change.cluster for change in model.changes if change.kind == "new"] == [3]
    model.voters = replace(model.voters, levels=Levels({2: np.array([0, 0, 1, 1], np.int32)}, 4))
    labeled = model.transform(frame).toPandas()
    assert list(labeled) == ["features", "prediction", "cluster_2", "confidence", "runner_up", "outlier"]
    assert (labeled.prediction == np.array([2, 1, 0, 3])[truth]).all() and labeled.confidence.min() > 0.5
    assert (labeled.cluster_2 == model.levels_["cluster_2"][labeled.prediction]).all()


def test_arrays_with_nulls_and_empty_partitions(spark):
    points, truth = blobs(4, 500, apart=8)
    rows = [*enumerate(points.tolist()), (2000, None), (2001, [None, *[0.0] * 7])]
    parts = spark.sparkContext.parallelize([[], rows[:10], [], rows[10:1500], rows[1500:], []], 6)
    frame = spark.createDataFrame(parts.flatMap(iter), "id long, features array<float>")
    labeled = SpectralClustering(k=4, coarsen="spark").fit(frame).transform(frame)
    labels = [row.prediction for row in labeled.collect()]
    assert metrics.adjusted_rand_score(truth, labels[:2000]) == 1
    assert labels[2000:] == [-1, -1]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_neighbours": 5}, "no parameter is named n_neighbours"),
        ({"k": 0}, "greater than 0"),
        ({"featuresCol": "vector"}, "no column 'vector'"),
        ({"featuresCol": "name"}, "holds string"),
        ({"predictionCol": "name"}, "already has a column"),
        ({"k": 2}, "every row needs 2 features, and one has 1"),
    ],
)
def test_estimator_names_bad_input(spark, params, message):
    frame = spark.sql("select * from values ('a', array(1, 2)), ('b', array(3)) as rows(name, features)")
    with pytest.raises(InputError, match=message):
        SpectralClustering(**params).fit(frame)


def test_scores_of_a_dataframe_match_scikit_learn(spark):
    points, truth = blobs(3, 2000, apart=3)
    labels = np.where(np.random.default_rng(1).random(6000) < 0.2, 7, (truth + 1) % 3)
    rows = list(zip(points.tolist(), labels.tolist(), map("abc".__getitem__, truth), strict=True))
    rows += [(rows[0][0], -1, "a"), (rows[0][0], None, "b")]
    frame = spark.createDataFrame(rows, "features array<double>, prediction int, label string").cache()

    found = scores.score(frame, labelCol="label", featuresCol="features")
    assert found.rand == pytest.approx(metrics.rand_score(truth, labels))
    assert found.ari == pytest.approx(metrics.adjusted_rand_score(truth, labels))
    assert found.nmi == pytest.approx(metrics.normalized_mutual_info_score(truth, labels))
    assert found.accuracy == pytest.approx(np.mean(labels != 7))
    assert found.silhouette == pytest.approx(metrics.silhouette_score(points, labels), abs=1e-5)
    assert (found.silhouette_error, found.unclustered) == (0, 2)
    assert scores.adjusted_rand_index(frame) == found.ari

    sampled = scores.score(frame, featuresCol="features", budget=1e8)
    assert 0 < abs(sampled.silhouette - found.silhouette) < 4 * sampled.silhouette_error
    with pytest.raises(InputError, match="at least two clusters"):
        scores.silhouette(frame.where("prediction = 7"))
