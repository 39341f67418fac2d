"""What only shows with more pieces than tasks, or with the executors' own reports."""

import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from sklearn.metrics import adjusted_rand_score

from osdsc.spark import memory
from tests.spark.inputs import blobs

pytestmark = pytest.mark.spark


@pytest.mark.parametrize(("fewest", "most"), [(700, 3600), (1, 1450)])
def test_coarsened_labels_return_to_many_pieces_and_keep_the_size_limits(run, tmp_path, fewest, most):
    points, truth = (both[900:] for both in blobs(3, 1500, dims=24, apart=7))
    np.save(tmp_path / "in.npy", points)
    result = run(
        points.nbytes // 11,
        data={"path": str(tmp_path / "in.npy")},
        clustering={"n_clusters": 3, "coarsen": "spark", "min_cluster_size": fewest, "max_cluster_size": most},
        output={"labels": str(tmp_path / "labels.npy")},
    )
    labels = np.load(tmp_path / "labels.npy")
    assert np.bincount(labels).tolist() == result.sizes
    assert fewest <= min(result.sizes) <= max(result.sizes) <= most
    assert adjusted_rand_score(truth, labels) > 0.8


def test_the_memory_for_the_graph_ignores_what_is_free(spark, monkeypatch):
    found = set()
    for free in (2**20, 2**27):
        monkeypatch.setattr(psutil, "virtual_memory", lambda free=free: SimpleNamespace(total=2**28, available=free))
        found.add(memory.driver_memory(spark.sparkContext))
    assert found == {3 * 2**26}


def test_the_executors_memory_covers_their_python_workers(spark):
    def hold(_):
        held = np.ones(2**27)
        time.sleep(1)
        return held.nbytes

    context, deadline = spark.sparkContext, time.monotonic() + 120
    wanted = memory.executor_bytes(context) + 2**29
    while memory.executor_bytes(context) < wanted and time.monotonic() < deadline:
        context.parallelize([0], 1).map(hold).collect()
    assert memory.executor_bytes(context) >= wanted
