"""Trials on a real standalone cluster, held against the same trials in this process."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from osdsc.levels import Levels
from osdsc.model import Model
from osdsc.spark import classes, pipeline
from osdsc.trials.in_process import run_in_process
from osdsc.trials.trial import Trial
from tests.spark.inputs import blobs
from tests.tickets import tickets

pytestmark = pytest.mark.spark


@pytest.fixture
def fit(run, tmp_path):
    def fit(points, options=None, **clustering):
        np.save(tmp_path / "points.npy", points)
        files = {"data": {"path": str(tmp_path / "points.npy")}, "output": {"labels": str(tmp_path / "labels.npy")}}
        result = run(**files, clustering=clustering, **options or {})
        return result, np.load(tmp_path / "labels.npy") if result.status == "ok" else None

    return fit


def test_labels_agree_with_one_process_however_the_input_is_split(run, tmp_path):
    points = blobs(4, 500, apart=4)[0]
    found = []
    for count in (1, 3, 16):
        (folder := tmp_path / f"in-{count}").mkdir()
        cuts = np.sort(np.random.default_rng(0).integers(9, size=count - 1)) * 250  # Equal cuts leave empty files.
        for number, part in enumerate(np.split(points, cuts)):
            pq.write_table(pa.table(list(part.T), list("abcdefgh")), folder / f"part-{number}.parquet")
        trial = {"data": {"path": str(folder)}, "clustering": {"n_clusters": 4}}
        run(**trial, output={"labels": str(tmp_path / "labels.npy")})
        found.append(np.load(tmp_path / "labels.npy"))
    run_in_process(Trial(**trial, output={"labels": str(tmp_path / "here.npy")}))
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)
    assert adjusted_rand_score(np.load(tmp_path / "here.npy"), found[0]) >= 0.99


def finished_tasks(spark, group):
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    jobs = spark.sparkContext.statusTracker().getJobIdsForGroup(group)
    return sum(context.statusStore().job(job).numCompletedTasks() for job in jobs)


def test_a_small_driver_gets_a_coarse_graph_and_a_killed_executor_changes_nothing(fit, spark, standalone, monkeypatch):
    points, truth = blobs(4, 10_000, apart=7)
    monkeypatch.setattr(pipeline, "driver_memory", lambda context: 2_000_000)
    spark.sparkContext.setJobGroup("undisturbed", "")
    result, labels = fit(points, n_clusters=4)
    assert any(note.startswith("Coarsened the graph on Spark") for note in result.notes)
    assert adjusted_rand_score(truth, labels) > 0.99
    assert result.sizes == np.bincount(labels).tolist() == sorted(result.sizes, reverse=True)

    killed = []

    def kill_an_executor(stage):
        if stage == "eigenvectors":  # By now it holds part of every shuffle, and the labels have yet to go down.
            killed.append(standalone.executors()[0])
            killed[0].kill()

    spark.sparkContext.setJobGroup("disturbed", "")
    np.testing.assert_array_equal(fit(points, {"on_stage": kill_an_executor}, n_clusters=4)[1], labels)
    assert not killed[0].is_running()
    assert finished_tasks(spark, "disturbed") > finished_tasks(spark, "undisturbed")  # Lost work was done again.


def test_many_rows_need_no_large_driver_and_no_more_jobs(fit, spark):
    jobs = []
    for rows in (500, 10_000):
        spark.sparkContext.setJobGroup(f"{rows} rows", "")
        points, truth = blobs(4, rows)
        result, labels = fit(points, {"piece_bytes": 200_000}, n_clusters=4)
        assert adjusted_rand_score(truth, labels) == 1
        assert result.recall > 0.9
        jobs.append(len(spark.sparkContext.statusTracker().getJobIdsForGroup(f"{rows} rows")))
    assert 0 < jobs[0] == jobs[1] <= 4


def test_fit_predict_and_score_keep_ids_and_leave_out_broken_rows(run, tmp_path, monkeypatch):
    points, truth = blobs(3, 400, apart=9)
    points[5, 2] = np.nan
    ids = [f"item, {row * 7919 % 1200}" for row in range(1200)]
    source = pa.table({"key": ids, "vector": list(points), "kind": np.array(["a", "b", "c"])[truth]})
    pq.write_table(source, tmp_path / "in.parquet", row_group_size=300)
    data = {"path": str(tmp_path / "in.parquet"), "id": "key", "truth": "kind"}
    parts, model, embedding = f"{tmp_path}/parts/", str(tmp_path / "model.npz"), str(tmp_path / "embedding.npz")

    output = {"labels": parts, "model": model, "embedding": embedding}
    fitted = run(10_000, data=data, clustering={"n_clusters": 3}, output=output, overview=True)
    written = pq.read_table(parts)
    labels = written["cluster"].to_numpy()
    assert len(list((tmp_path / "parts").glob("*.parquet"))) > 1
    assert (tmp_path / "parts" / "_SUCCESS").exists()
    assert written["key"].to_pylist() == ids
    assert np.flatnonzero(labels < 0).tolist() == [5]
    assert np.flatnonzero(~np.load(embedding)["embedding"].any(axis=1)).tolist() == [5]
    assert (fitted.unclustered, fitted.sizes, fitted.scores.ari) == (1, [400, 400, 399], 1)
    assert any("Label -1 for 1 row" in note for note in fitted.notes)
    assert set(fitted.overview.profiles[0].typical) <= set(ids)

    predicted = run(10_000, task="predict", data=data, model=model, output={"labels": str(tmp_path / "again.parquet")})
    assert pq.read_table(tmp_path / "again.parquet") == written
    assert predicted.sizes == fitted.sizes

    pq.write_table(written.take(np.random.default_rng(0).permutation(1200)), tmp_path / "shuffled.parquet")
    scores = run(10_000, task="score", data=data, labels=str(tmp_path / "shuffled.parquet")).scores
    assert (scores.ari, scores.unclustered, scores.silhouette_error) == (1, 1, 0)
    assert scores.silhouette == pytest.approx(silhouette_score(points[labels >= 0], labels[labels >= 0]), abs=1e-5)

    monkeypatch.setattr(classes, "_SMALL_BYTES", 0)  # The driver now matches these files.
    source.select(["key", "kind"]).to_pandas()[::-1].to_csv(tmp_path / "truth.csv", index=False)
    data["truth"] = str(tmp_path / "truth.csv")
    assert run(10_000, task="score", data=data, labels=str(tmp_path / "shuffled.parquet")).scores == scores


@pytest.mark.parametrize("coarsen", ["driver", "spark"])
def test_clusters_are_described_judged_and_kept_in_tasks(run, tmp_path, coarsen):
    weeks, model = [tickets(week, 1500) for week in (1, 2)], str(tmp_path / "model.npz")
    for week, frame in enumerate(weeks):
        frame.drop(columns="topic").to_parquet(tmp_path / f"{week}.parquet", row_group_size=400)
    first, second = ({"path": str(tmp_path / f"{week}.parquet"), "id": "id", "text": "text"} for week in range(2))
    run_in_process(Trial(data=first, clustering={"n_clusters": 8}, output={"model": model}))
    inherited = Model.load(model).predict(weeks[1])

    output = {"labels": f"{tmp_path}/parts/", "clusters": str(tmp_path / "clusters.parquet"), "model": model}
    asked = {"previous": model, "confidence": True, "overview": True}
    fitted = run(100_000, data=second, clustering={"n_clusters": 8, "coarsen": coarsen}, output=output, **asked)
    written, is_known = pq.read_table(output["labels"]).to_pandas(), weeks[1].topic.notna()
    assert (written.cluster == np.where(weeks[1].topic == "crash", 8, inherited))[is_known].mean() > 0.99
    assert set(written.outlier.nlargest(3).index) == {1497, 1498, 1499} and written.confidence.mean() > 0.95
    assert sorted(change.kind for change in fitted.changes if change.kind != "steady") == ["gone", "grown", "new"]
    new = pq.read_table(output["clusters"]).to_pandas().set_index("cluster").loc[8]
    assert "app" in new.keywords and "% since 2026-03-14" in new.traits and new["size"] == fitted.sizes[8]

    replace(Model.load(model), levels=Levels({2: np.arange(9, dtype=np.int32) % 2}, 8)).save(model)
    there, here = (str(tmp_path / name) for name in ("there.parquet", "here.parquet"))
    trial = {"task": "predict", "data": second, "model": model, "confidence": True}
    assert run(100_000, output={"labels": there}, **trial).levels == {"cluster_2": 2, "cluster": 8}
    run_in_process(Trial(output={"labels": here}, **trial))
    assert pq.read_table(there) == pq.read_table(here)


def test_levels_stay_with_their_clusters_through_coarsening(run, tmp_path):
    points, truth = blobs(4, 400, dims=3)
    np.save(tmp_path / "in.npy", points + 1000 * (truth // 2)[:, None])
    output, clustering = {"labels": str(tmp_path / "l.parquet")}, {"n_clusters": "2,4", "coarsen": "spark"}
    result = run(data={"path": str(tmp_path / "in.npy")}, clustering=clustering, output=output)
    written = pq.read_table(output["labels"]).to_pandas()
    assert result.levels == {"cluster_2": 2, "cluster": 4}
    assert written.groupby(truth).nunique()[["cluster", "cluster_2"]].to_numpy().tolist() == [[1, 1]] * 4


def test_score_measures_in_the_same_space_as_one_process(run, tmp_path):
    points, truth = blobs(2, 200, dims=3, apart=5)
    pq.write_table(pa.table(list((points * [1, 1e3, 1e6]).T), ["age", "weight", "income"]), tmp_path / "in.parquet")
    np.save(tmp_path / "labels.npy", truth)
    trial = {"data": {"path": str(tmp_path / "in.parquet")}, "labels": str(tmp_path / "labels.npy")}
    trial["task"] = "score"
    there, here = run(**trial), run_in_process(Trial(**trial))
    assert there.scores.silhouette == pytest.approx(here.scores.silhouette)
    assert there.scores.silhouette > 0.3  # In the raw units, the last column would drown the other two.
    assert there.notes == here.notes


def test_thesis_preset_clusters_digits_and_finds_the_same_eigenvalues(run):
    trial = {"data": {"dataset": "digits"}, "clustering": {"n_clusters": 10, "preset": "thesis"}}
    result = run(**trial)
    assert result.scores.ari >= 0.7
    np.testing.assert_allclose(result.eigenvalues, run_in_process(Trial(**trial)).eigenvalues[:10], atol=1e-3)


def test_kmeans_baseline(fit):
    points, truth = blobs(3, 200)
    result, labels = fit(points[100:], n_clusters=3, method="kmeans")
    assert adjusted_rand_score(truth[100:], labels) == 1
    assert result.sizes == [200, 200, 100]


@pytest.mark.parametrize(
    ("points", "k", "sizes"),
    [(np.eye(5), 5, [1] * 5), (np.ones((100, 5)), 1, [100]), (blobs(3, 40)[0].repeat(50, 0), 3, [2000] * 3)],
    ids=["k = n", "one distinct row", "duplicates"],
)
def test_degenerate_inputs(fit, points, k, sizes):
    assert fit(points, n_clusters=k, coarsen="spark")[0].sizes == sizes


@pytest.mark.parametrize(
    ("points", "settings", "message"),
    [
        (np.eye(5), {"n_clusters": 6}, "k = 6 clusters from 5 rows"),
        (np.ones((100, 5)), {"n_clusters": 3}, "1 distinct row"),
        (np.eye(5), {"preset": "jupsc"}, "search: exact needs every row in one process"),
        (np.full((9, 2), np.nan), {}, "9 of 9 rows"),
    ],
)
def test_bad_input_is_named(fit, points, settings, message):
    result, _ = fit(points, {"fails": True}, **settings)
    assert result.bad_input
    assert message in result.error


def test_an_error_in_a_task_arrives_as_one_line_and_nothing_is_written(run, tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n" + "1.5,2\n" * 50_000 + "1.5,oops\n")
    result = run(data={"path": str(tmp_path / "in.csv")}, output={"labels": str(tmp_path / "out.csv")}, fails=True)
    assert result.bad_input
    assert "oops" in result.error
    assert "\n" not in result.error
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_graph_is_clustered_on_the_driver_with_a_note(run, tmp_path):
    np.save(tmp_path / "graph.npy", np.kron(np.eye(2), np.ones((10, 10))))
    result = run(data={"path": str(tmp_path / "graph.npy"), "graph": True}, clustering={"n_clusters": 2})
    assert result.sizes == [10, 10]
    assert any("the driver did all the work" in note for note in result.notes)
