"""Clusters that can be read, trusted and kept, through the commands."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from osdsc.levels import Levels
from osdsc.model import Model
from tests.tickets import tickets

FIT = ("--id", "id", "--text", "text", "-o", "labels.csv")


@pytest.fixture
def weeks(in_scratch_folder):
    frames = [tickets(week, 700) for week in (1, 2)]
    for week, frame in enumerate(frames, 1):
        frame.drop(columns="topic").to_parquet(f"week{week}.parquet")
    return frames


def cluster_of(frame, topic):
    return int(pd.read_csv("labels.csv").cluster[frame.topic == topic].mode()[0])


@pytest.mark.parametrize("name", ["week1.parquet", "week1.csv", "week1.jsonl"])
def test_clusters_are_named_and_profiled(osdsc, weeks, name):
    frame = weeks[0].drop(columns="topic").assign(embedding=[row.tolist() for row in weeks[0].embedding])
    frame.to_csv("week1.csv", index=False)
    frame.to_json("week1.jsonl", orient="records", lines=True, date_format="iso")
    summary = osdsc("fit", name, *FIT, "-k", 8, "--clusters", "clusters.csv").stdout
    table, labels = pd.read_csv("clusters.csv", index_col="cluster"), pd.read_csv("labels.csv")
    assert list(labels) == ["id", "cluster"] and table["size"].tolist() == np.bincount(labels.cluster).tolist()
    api, inside = table.loc[cluster_of(weeks[0], "api")], labels.cluster == cluster_of(weeks[0], "api")
    shares = (frame.plan == "pro").groupby(inside).mean()
    assert api.traits == f"plan: {shares[True]:.0%} pro, against {shares[False]:.0%} elsewhere"
    assert "api" in api.keywords and set(api.examples.split("\n")) <= set(frame.text[inside])
    assert table.keywords[0].rsplit(", ", 1)[0] in summary


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_column_that_only_describes_may_be_missing_or_odd_in_some_files(osdsc, blobs, suffix):
    frame = pd.read_csv("x.csv").assign(price=np.arange(300) % 50)
    Path("in").mkdir()
    for part, some in enumerate([frame[:200], frame[200:].drop(columns="kind").assign(price="n.a.")]):
        options = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
        getattr(some, f"to_{suffix.removesuffix('l')}")(f"in/{part}.{suffix}", **options)
    osdsc("fit", "in", "--columns", "a,b,c", "-k", 3, "-o", "l.npy", "--clusters", "c.csv")
    assert "kind: 100% x, against 0% elsewhere" in pd.read_csv("c.csv").traits[0]


def test_a_nightly_config_carries_on_from_the_latest_model(osdsc):
    osdsc("init", "c.yaml", "--example", "nightly")

    def night(run_id, sizes):
        data = "--set", "data.generate.n=900", "--set", f"data.generate.sizes={sizes}"
        return osdsc("run", "c.yaml", "--run-id", run_id, *data)

    assert "starts from scratch" in night("z", [5, 4, 3, 2, 1]).stderr
    assert "5 of 5 clusters keep their numbers" in night("b", [1, 2, 3, 4, 5]).stdout
    assert pd.read_csv("clusters/b.csv").cluster.tolist() == [4, 3, 2, 1, 0]
    assert "models/b.npz" in night("c", [1, 2, 3, 4, 5]).stderr
    assert "models/z.npz" in night("b", [1, 2, 3, 4, 5]).stderr  # A finished run stays what it was.
    assert "outlier" in pd.read_parquet("labels/c.parquet")


def test_a_report_can_be_made_without_any_rows_text(osdsc, weeks):
    osdsc("fit", "week1.parquet", *FIT, "-k", 8, "--report", "r.html", "--examples", 0, "--exclude", "plan")
    page = Path("r.html").read_text()
    assert "password" in page and "column " not in page.partition("<body>")[2].replace("A column shows", "")
    assert not any(cell in page for cell in [*weeks[0].text, *weeks[0].id, "% pro"])


def test_users_text_stays_text_in_the_table_and_the_terminal(osdsc, weeks):
    weeks[0].assign(text="=cmd|'/c calc'!A1 \x1b[2J " + weeks[0].text).to_parquet("in.parquet")
    assert "\x1b" not in osdsc("fit", "in.parquet", *FIT, "-k", 8, "--clusters", "c.csv", "--json").stdout
    assert pd.read_csv("c.csv").examples.str.startswith("'=cmd").all()


def test_fit_and_predict_say_which_rows_are_off_topic(osdsc, weeks):
    osdsc("fit", "week1.parquet", *FIT, "-k", 8, "--confidence", "--model", "m.npz")
    fitted = pd.read_csv("labels.csv")
    assert list(fitted) == ["id", "cluster", "confidence", "runner_up", "outlier"]
    assert set(fitted.outlier.nlargest(3).index) == {697, 698, 699} and fitted.cluster.min() == 0
    summary = json.loads(osdsc("predict", "m.npz", "week2.parquet", *FIT, "--confidence", "--json").stdout)
    outlier = pd.read_csv("labels.csv").outlier.groupby(weeks[1].topic).median()
    assert outlier["crash"] > 0.9 > 0.3 > outlier.drop("crash").max()
    assert (summary["n_rows"], summary["outputs"]) == (700, {"labels": "labels.csv"})


def test_the_next_week_keeps_the_numbers_and_says_what_changed(osdsc, weeks):
    osdsc("fit", "week1.parquet", *FIT, "-k", 8, "--model", "m.npz")
    before = {topic: cluster_of(weeks[0], topic) for topic in weeks[0].topic.dropna().unique()}
    again = "fit", "week2.parquet", *FIT, "-k", 8, "--previous", "m.npz"
    text = osdsc(*again, "--report", "r.html").stdout
    assert "7 of 8 clusters keep their numbers; 1 new, 1 gone, 1 grown" in text and "coupon" in text
    assert "1 new, 1 gone, 1 grown" in Path("r.html").read_text()
    summary = json.loads(osdsc(*again, "--model", "m.npz", "--json").stdout)
    changes = {change["kind"]: change["cluster"] for change in summary["changes"] if change["kind"] != "steady"}
    assert changes == {"new": 8, "gone": before.pop("coupon"), "grown": before["delivery"]}
    assert {topic: cluster_of(weeks[1], topic) for topic in [*before, "crash"]} == before | {"crash": 8}
    assert summary["n_clusters"] == len(summary["clusters"]) == 8 and Model.load("m.npz").next_number == 9


@pytest.mark.parametrize(("chosen", "columns"), [(3, ["cluster", "cluster_2"]), (2, ["cluster", "cluster_3"])])
def test_a_model_carries_its_levels(osdsc, blobs, chosen, columns):
    osdsc("fit", "x.npy", "-k", 3, "-o", "labels.npy", "--model", "m.npz")
    replace(Model.load("m.npz"), levels=Levels({2: np.array([0, 1, 1], np.int32)}, chosen)).save("m.npz")
    summary = json.loads(osdsc("predict", "m.npz", "x.npy", "-o", "labels.csv", "--json").stdout)
    labels, coarse = pd.read_csv("labels.csv", index_col="row"), np.minimum(blobs, 1)
    assert list(labels) == columns and summary["n_clusters"] == chosen
    assert (labels.to_numpy() == (np.c_[blobs, coarse] if chosen == 3 else np.c_[coarse, blobs])).all()


def test_levels_reach_the_labels_the_table_and_the_next_week(osdsc, weeks):
    options = *FIT, "-k", "3,8", "--clusters", "c.csv", "--report", "r.html"
    osdsc("fit", "week1.parquet", *options, "--model", "m.npz")
    parents = pd.read_csv("c.csv", index_col="cluster").cluster_3
    labels = pd.read_csv("labels.csv")
    assert parents.nunique() == 3 and (labels.cluster.map(parents) == labels.cluster_3).all()
    assert "also grouped into 3" in Path("r.html").read_text()
    osdsc("fit", "week2.parquet", *options, "--previous", "m.npz")
    kept = pd.read_csv("c.csv", index_col="cluster").cluster_3.drop(8)
    assert kept.to_dict() == parents[kept.index].to_dict()
    assert (
        "--levels and --set levels"
        in osdsc("fit", "week1.parquet", *FIT, "--levels", "--set", "levels=false", code=2).stderr
    )


def test_scores_say_what_they_cover_and_a_graph_gets_its_own(osdsc):
    Path("edges.csv").write_text("a,b\n0,1\n1,2\n0,2\n2,3\n3,4\n4,5\n3,5\n5,6\n6,7\n")
    np.save("labels.npy", [0, 0, 0, 1, 1, 1, -1, -1])
    scores = json.loads(osdsc("score", "labels.npy", "edges.csv", "--graph", "--json").stdout)
    assert (scores["modularity"], scores["conductance"]) == pytest.approx((6 / 7 - 1 / 2, 1 / 7))
    assert scores["coverage"] == {"modularity": 0.75, "conductance": 0.75}
    assert "0.357, on 75% of rows" in osdsc("score", "labels.npy", "edges.csv", "--graph").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x.csv", "--text", "nme", "-o", "l.csv"), "--text: there is no column 'nme'; did you mean 'name'?"),
        (("x.npy", "--text", "name", "-o", "l.csv"), "--text needs a table with named columns"),
        (("x.npy", "--confidence", "-o", "l.npy"), "--confidence needs labels in a .csv or .parquet file"),
        (("x.npy", "--clusters", "c.npy", "-o", "l.npy"), "the table of clusters goes to a .csv or .parquet file"),
        (("x.npy", "--previous", "truth.npy", "-o", "l.npy"), "truth.npy is not an osdsc model"),
        (("x.npy", "--previous", "truth.npy", "-o", "truth.npy"), "is named twice"),
    ],
)
def test_a_mistake_is_named_before_any_work(osdsc, blobs, arguments, message):
    assert message in osdsc("fit", *arguments, code=2).stderr
