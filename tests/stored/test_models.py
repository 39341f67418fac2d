"""Models of format 1 label new rows as they did when they were saved."""

import subprocess
import sys
from pathlib import Path

import pytest

from osdsc.model import Model


@pytest.mark.parametrize("rows", ["standardised-new.csv", "projected-new.csv", "sparse-new.libsvm"])
def test_a_model_gives_the_same_labels(osdsc, read_csv, rows):
    name = rows.partition("-")[0]
    osdsc("predict", f"models/{name}.npz", f"models/{rows}", "-o", "labels.csv")
    assert read_csv("labels.csv") == read_csv(f"models/{name}-labels.csv")


def test_a_model_finds_its_columns_by_name(read_csv):
    rows = read_csv("models/standardised-new.csv")  # Its columns are in the reverse of the fitted order.
    points = [[float(cell) for cell in row.values()] for row in rows]
    labels = Model.load("models/standardised.npz").predict(points, list(rows[0]))
    assert labels.tolist() == [int(row["cluster"]) for row in read_csv("models/standardised-labels.csv")]


@pytest.mark.spark
def test_a_pyspark_pipeline_gives_the_same_labels_and_fits_again(stored, monkeypatch):
    # In a process of its own, which may have only one Spark context.
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    script = Path(__file__).with_name("load_pipeline.py")
    done = subprocess.run([sys.executable, "-P", script, stored / "pyspark-ml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("rows", ["standardised-new.csv", "projected-new.csv", "sparse-new.libsvm"])
def test_a_model_serves_as_the_previous_one(osdsc, read_csv, rows):
    name = rows.partition("-")[0]
    expected = [row["cluster"] for row in read_csv(f"models/{name}-labels.csv")]
    options = "-k", len(set(expected)), "--set", "n_neighbors=2", "--confidence"
    osdsc("fit", f"models/{rows}", "--previous", f"models/{name}.npz", *options, "-o", "labels.csv")
    assert [row["cluster"] for row in read_csv("labels.csv")] == expected
