"""Check the saved pyspark.ml pipelines in the folder that the argument names."""

import sys

from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession

if __name__ == "__main__":
    folder = sys.argv[1]
    conf = {"spark.ui.enabled": "false", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}
    spark = SparkSession.builder.master("local[1]").config(map=conf).getOrCreate()
    rows = spark.read.csv(f"{folder}/labels.csv", "x double, y double, expected int", header=True, enforceSchema=True)

    fitted = PipelineModel.load(f"{folder}/fitted")
    labeled = fitted.transform(rows).collect()
    assert len(labeled) == 9 and all(row.group == row.expected for row in labeled), labeled
    assert fitted.stages[1].clusterSizes == [90, 70, 50]

    refitted = Pipeline.load(f"{folder}/unfitted").fit(rows).stages[1]
    assert (refitted.getK(), refitted.getOrDefault("n_neighbors"), len(refitted.clusterSizes)) == (3, 12, 3)
    spark.stop()
