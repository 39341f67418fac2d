"""Fit and apply the pyspark.ml estimator on local[2]:  python benchmarks/spark_estimator.py POINTS.npy K"""

import os
import sys
import tempfile
import time
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pyspark.sql import SparkSession

from osdsc.spark import SpectralClustering

if __name__ == "__main__":
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    points = np.load(sys.argv[1])
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        features = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
        parquet.write_table(pa.table({"features": features}), file.name, row_group_size=50_000, use_dictionary=False)
        marks = {"start": time.perf_counter()}
        session = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
        frame = session.read.parquet(file.name)
        marks["Spark's own start"] = time.perf_counter()
        model = SpectralClustering(k=int(sys.argv[2])).fit(frame)
        marks["fit"] = time.perf_counter()
        model.transform(frame).groupBy("prediction").count().collect()
        marks["transform"] = time.perf_counter()
    print(", ".join(f"{name} {marks[name] - marks[before]:.1f} s" for before, name in pairwise(marks)))
