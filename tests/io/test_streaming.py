"""Large inputs stay in their files, and give what they would if they were held."""

import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from osdsc.errors import InputError
from osdsc.io import DataSpec, open_source, source
from osdsc.runtime.file_rows import FileRows, kept_rows, workable
from osdsc.trials.in_process import run_in_process
from osdsc.trials.trial import Trial


@pytest.fixture
def always_streamed(monkeypatch):
    monkeypatch.setattr(source, "STREAMED_VALUES", 0)


def streamed(path, **spec):
    return open_source(DataSpec(path=str(path), **spec)).read(streamed=True)


def save_parquet(path, rows, **others):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    pq.write_table(pa.table({"embedding": vectors, **others}), path, row_group_size=700)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "i1", "?"])
def test_any_rows_of_several_files_are_those_of_the_array(always_streamed, tmp_path, dtype):
    rng = np.random.default_rng(0)
    rows = (10 * rng.normal(size=(9000, 300))).astype(dtype)
    for number, part in enumerate(np.split(rows, [5000, 5001])):
        np.save(tmp_path / f"{number}.npy", part)
    points, mask = streamed(tmp_path).points, rng.random(9000) < 0.7
    assert isinstance(points, FileRows)
    for wanted in slice(None), slice(4990, 5010), slice(3, None, 400), slice(0), mask, rng.integers(9000, size=5000):
        np.testing.assert_array_equal(points[wanted], rows[wanted])
    np.testing.assert_array_equal(points[[7, 7, 9]], rows[[7, 7, 9]])
    np.testing.assert_array_equal(kept_rows(points, mask)[100:4000], rows[mask][100:4000])
    some = streamed(tmp_path, rows=5003, exclude=["column2"]).points
    np.testing.assert_array_equal(some, np.delete(rows[:5003], 1, 1))


def test_every_half_float_is_widened_as_numpy_would():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(workable(halves), halves.astype(np.float32))


def test_a_file_that_is_cut_short_is_named(always_streamed, tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((100, 60), np.float32))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"x\.npy is shorter"):
        streamed(path)


def test_parquet_is_held_when_the_disk_has_no_room(always_streamed, tmp_path, monkeypatch):
    save_parquet(path := tmp_path / "x.parquet", rows := np.random.default_rng(0).random((2000, 60), np.float32))
    assert isinstance(streamed(path).points, FileRows)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=rows.nbytes))
    points = streamed(path).points
    assert isinstance(points, np.ndarray)
    np.testing.assert_array_equal(points, rows)


@pytest.mark.parametrize(
    ("name", "data", "clustering"),
    [
        ("x.npy", {}, {}),
        ("x.npy", {}, {"metric": "cosine", "project": "none"}),
        ("x.npy", {"impute": "median", "missing": ["0"]}, {"method": "kmeans"}),
        ("x.parquet", {"id": "name"}, {"preset": "jupsc"}),
    ],
)
def test_every_output_is_the_same_streamed_or_held(tmp_path, monkeypatch, name, data, clustering):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(1500, 70)) + 9 * np.eye(3, 70)[np.arange(1500) % 3]).astype(np.float32)
    rows[5, 3], rows[9] = np.nan, 0
    np.save(tmp_path / "x.npy", rows)
    save_parquet(tmp_path / "x.parquet", rows, name=[f"row {row}" for row in range(1500)])

    def outcome(folder):
        folder.mkdir()
        labels, model, again = (str(folder / file) for file in ("labels.csv", "model.npz", "again.csv"))
        given = {"data": {"path": str(tmp_path / name), **data}, "clustering": {"n_clusters": 3, **clustering}}
        results = [
            run_in_process(Trial(**given, output={"labels": labels, "model": model}, confidence=True, overview=True)),
            run_in_process(Trial(**given, task="predict", model=model, output={"labels": again})),
            run_in_process(Trial(**given, task="score", labels=labels)),
        ]
        assert not any(result.error for result in results), [result.traceback for result in results]
        files = [file.read_text() for file in sorted(folder.glob("*.csv"))]
        return files, [(result.scores, result.notes, result.doubts, result.overview) for result in results]

    held = outcome(tmp_path / "held")
    monkeypatch.setattr(source, "STREAMED_VALUES", 0)
    assert outcome(tmp_path / "streamed") == held


def test_a_wide_file_is_never_held(tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(100_000) % 5
    rows = rng.standard_normal((len(truth), 512), np.float32)
    rows[np.arange(len(truth)), truth] += 12
    np.save(tmp_path / "x.npy", rows)
    trial = Trial(data={"path": str(tmp_path / "x.npy")}, clustering={"n_clusters": 5, "threads": 2})
    assert isinstance(streamed(tmp_path / "x.npy").points, FileRows)
    run_in_process(trial.model_copy(update={"data": DataSpec(path=str(tmp_path / "x.npy"), rows=40_000)}))  # Compiles.
    tracemalloc.start()
    result, peak = run_in_process(trial), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.sizes == [20_000] * 5
    assert peak < rows.nbytes / 2
