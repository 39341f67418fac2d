"""Edge lists and sparse rows in Spark's tasks, held against the same trials in this process."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

from osdsc.spark import engine, graphs, pipeline
from osdsc.trials.in_process import run_in_process
from osdsc.trials.trial import Trial

pytestmark = pytest.mark.spark


@pytest.fixture
def both(run, tmp_path):
    """The results and the labels: on Spark, and in this process."""

    def both(piece_bytes, **trial):
        there = run(piece_bytes, output={"labels": str(tmp_path / "there.parquet")}, **trial)
        here = run_in_process(Trial(output={"labels": str(tmp_path / "here.parquet")}, **trial))
        assert here.status == "ok", here.traceback or here.error
        assert not any("the driver did" in note for note in there.notes)
        return there, here, *(pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("there", "here"))

    return both


def communities(n_nodes, n_edges, k=4):
    """Edges between shuffled nodes, with repeats, ways back, loops, three pairs apart, and a node with only a loop."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(n_nodes, size=(2, n_edges))
    targets = np.where(rng.random(n_edges) < 0.1, targets, targets - targets % k + sources % k)
    edges, apart = np.c_[sources, targets], n_nodes + np.array([[0, 1], [2, 3], [4, 5], [6, 6]])
    names = rng.permutation(n_nodes + 7)
    return names[np.r_[edges, edges[:300], edges[200:900, ::-1], apart]], np.argsort(names) % k


@pytest.mark.parametrize("form", ["words", "numbers", "two kinds"])
def test_a_graph_that_fits_is_read_as_one_process_reads_it(both, tmp_path, form):
    edges = communities(600, 6000)[0]
    frame, data = pd.DataFrame(edges, columns=["person", "friend"]), {"path": str(tmp_path / "g.csv"), "graph": True}
    if form == "words":  # Only the rest of the file shows that the first line is a header.
        frame.map("né {}".format).to_csv(data["path"], index=False)
    elif form == "numbers":
        frame.assign(friend=frame.friend * 1.0, weight=np.arange(len(frame)) % 5).to_csv(data["path"], index=False)
    else:
        (tmp_path / "g").mkdir()
        frame[:1000].astype("int32").to_parquet(tmp_path / "g" / "0.parquet")
        frame[1000:].to_parquet(tmp_path / "g" / "1.parquet")
        data |= {"path": str(tmp_path / "g"), "bipartite": True}
    there, here, ours, theirs = both(
        40_000, data=data, clustering={"n_clusters": 4, "coarsen": "spark"}, confidence=True
    )
    assert (there.notes, there.n_components, there.sizes) == (here.notes, here.n_components, here.sizes)
    np.testing.assert_allclose(there.eigenvalues[:6], here.eigenvalues[:6], atol=1e-5)
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


def test_a_graph_too_large_for_the_driver_keeps_its_communities_components_and_strays(both, tmp_path, monkeypatch):
    edges, truth = communities(8000, 80_000)
    np.save(tmp_path / "g.npy", edges)
    np.save(tmp_path / "truth.npy", truth)
    for module in (engine, graphs):
        monkeypatch.setattr(module, "driver_memory", lambda context: 5_000_000)
    data = {"path": str(tmp_path / "g.npy"), "graph": True, "truth": str(tmp_path / "truth.npy")}
    clustering = {"n_clusters": 4, "max_cluster_size": 2100}
    there, here, ours, theirs = both(500_000, data=data, clustering=clustering, confidence=True)
    assert (ours.confidence - theirs.confidence).abs().mean() < 0.01 and np.allclose(ours.outlier, theirs.outlier)
    assert there.notes.pop(1).startswith("Coarsened the graph on Spark, from 8,007 nodes")
    assert (there.notes, there.n_components, there.unclustered) == (here.notes, 4, 7)
    assert (ours.node == theirs.node).all() and ((ours.cluster < 0) == (theirs.cluster < 0)).all()
    assert there.scores.ari > max(here.scores.ari - 0.02, 0.95)
    assert there.sizes == sorted(there.sizes, reverse=True) and there.sizes[0] <= 2100


def test_a_bad_graph_is_refused(run, tmp_path, monkeypatch):
    def error(text):
        (tmp_path / "g.csv").write_text("source,target,weight\n" + text)
        data = {"path": str(tmp_path / "g.csv"), "graph": True}
        result = run(data=data, clustering={"n_clusters": 2, "coarsen": "spark"}, fails=True)
        assert result.bad_input
        return result.error

    assert "edge b - c weighs -2.0" in error("a,b,1\nb,c,-2\n")
    pairs = zip(*np.triu_indices(30, 1), pdist(np.random.default_rng(0).normal(size=(30, 2))), strict=True)
    assert "seems to hold distances" in error("".join("{},{},{}\n".format(*pair) for pair in pairs))
    monkeypatch.setattr(graphs, "driver_memory", lambda context: 100)
    assert "nodes need" in error("a,b,1\nb,c,2\n")


def documents(n_rows, k=4):
    """Word counts, with repeated rows and an empty one."""
    rng, truth = np.random.default_rng(0), np.arange(n_rows) % k
    words = np.c_[rng.integers(150, size=(n_rows, 7)) + 150 * truth[:, None], rng.integers(3000, size=(n_rows, 25))]
    words[-100:] = words[:100]
    counts = sparse.csr_array((np.ones(words.size), (np.arange(n_rows).repeat(32), words.ravel())))
    return sparse.csr_array(sparse.diags_array(1.0 * (np.arange(n_rows) != 500)) @ counts), truth


@pytest.mark.parametrize("memory", [2**30, 1_500_000], ids=["on the driver", "in strips"])
def test_sparse_rows_are_clustered_as_in_one_process(both, tmp_path, monkeypatch, memory):
    points, truth = documents(3000)
    dump_svmlight_file(points.toarray(), truth, path := str(tmp_path / "in.libsvm"))
    monkeypatch.setattr(pipeline, "driver_memory", lambda context: memory)
    there, here, ours, theirs = both(200_000, data={"path": path}, clustering={"n_clusters": 4, "metric": "cosine"})
    assert [note for note in there.notes if not note.startswith("Coarsened")] == here.notes
    assert any(note.startswith("Coarsened") for note in there.notes) == (memory < 2**30)
    assert (there.recall, there.unclustered) == (1, 1)
    assert (ours.cluster[:100].to_numpy() == ours.cluster[-100:].to_numpy()).all()
    assert there.scores.ari > max(here.scores.ari - 0.02, 0.9)
    assert adjusted_rand_score(ours.cluster, theirs.cluster) > 0.97


def test_a_model_of_sparse_rows_is_made_and_used_in_tasks(run, both, tmp_path):
    sparse.save_npz(tmp_path / "in.npz", documents(1200)[0])
    data, model = {"path": str(tmp_path / "in.npz")}, str(tmp_path / "model.npz")
    fitted = run(100_000, data=data, clustering={"n_clusters": 4}, output={"model": model}, overview=True)
    assert len(fitted.overview.profiles) == 4
    there, here, ours, theirs = both(100_000, task="predict", data=data, model=model)
    pd.testing.assert_frame_equal(ours, theirs)
    assert there.sizes == here.sizes
