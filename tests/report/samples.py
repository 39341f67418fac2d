"""Results to report on, with real scores and overviews."""

import numpy as np
import pyarrow as pa

from osdsc.describe.overview import Describer
from osdsc.describe.sample import sample_table
from osdsc.features.columns import Columns
from osdsc.features.feature_map import FeatureMap
from osdsc.io import Table
from osdsc.levels import NO_LEVELS, Levels
from osdsc.report.measures import Entry
from osdsc.scores import Scores, contingency, score
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Trial

TRIAL = Trial(data={"dataset": "iris"})
AS_GIVEN = FeatureMap()
MARKUP = '<img src="x.png">&amp;</title>' + "W" * 80


def blobs(k, rows_each, dims):
    rng = np.random.default_rng(0)
    labels = np.arange(k).repeat(rows_each)
    return rng.normal(size=(len(labels), dims)) + 10 * rng.normal(size=(k, dims))[labels], labels


def overview_of(
    labels,
    points,
    truth=None,
    ids=None,
    text=None,
    beside=None,
    feature_names=(),
    feature_map=AS_GIVEN,
    levels=NO_LEVELS,
):
    ids, text = (None if cells is None else pa.chunked_array([cells]) for cells in (ids, text))
    points = np.empty((len(labels), 0)) if points is None else points
    table = Table(points, ids=ids, truth=truth, text=text, beside=beside and pa.table(beside))
    sample, sizes = sample_table(table, labels, 0), np.bincount(labels + 1)[1:]
    overlaps = None if truth is None else contingency(labels, truth)
    return Describer(sample, sizes, feature_map, Columns(tuple(feature_names)), levels, overlaps).overview()


def clustered(points, labels, truth=None, findings=None, **described):
    result = TrialResult(
        status="ok",
        n_rows=len(labels),
        sizes=np.bincount(labels[labels >= 0]).tolist(),
        seconds=0.5,
        stage_seconds={"read": 0.1, "labels": 0.4},
        eigenvalues=[0, 0.001, 0.2, 0.3],
        scores=score(labels, truth, points),
        overview=overview_of(labels, points, truth=truth, **described),
        **findings or {},
    )
    return Entry({}, 0, TRIAL, TrialResult.model_validate_json(result.model_dump_json()))


def swept(varied, *, ari=0.9, seconds=1.0, repeat=0, **findings):
    result = TrialResult(
        status="ok",
        sizes=[60, 40],
        seconds=seconds,
        stage_seconds={"read": seconds / 4, "labels": seconds * 3 / 4},
        peak_mb=200,
        cost=seconds / 100,
        scores=Scores(ari=ari),
        **findings,
    )
    return Entry(varied, repeat, TRIAL, result)


def failed(varied, error):
    return Entry(varied, 0, TRIAL, TrialResult.of_failure(error))


def markup_everywhere():
    """A sweep in which every text that a user can choose looks like HTML, and is too long for a phone."""
    points, labels = blobs(3, 30, 4)
    entry = clustered(
        points,
        labels,
        np.array([f"{MARKUP}{label}" for label in labels]),
        {"notes": [MARKUP], "doubts": [MARKUP]},
        ids=np.array([f"{MARKUP}{row}" for row in range(90)]),
        feature_names=[f"{MARKUP}{column}" for column in range(4)],
        text=[f"{MARKUP} {row} {'xyz'[label] * 9}" for row, label in enumerate(labels)],
        beside={MARKUP: [f"{MARKUP}{label}" for label in labels]},
    )
    entry = entry._replace(varied={"data.path": MARKUP}, trial=Trial(data={"path": MARKUP}))
    return [entry, swept({"data.path": "b"}), failed({"data.path": MARKUP + "c"}, MARKUP)]


def large_grid():
    return [
        swept(
            {"clustering.n_neighbors": n, "clustering.trees": trees, "clustering.kernel": kernel},
            ari=n / 99 + trees / 999,
        )
        for n in (5, 10, 20, 40, 80)
        for trees in (1, 2, 4, 8, 16)
        for kernel in ("local", "cosine")
    ]


def thousand_clusters():
    points, labels = blobs(1000, 3, 30)
    text = [f"topic{label} group{label // 40} row{row}" for row, label in enumerate(labels)]
    return [clustered(points, labels, labels, text=text)]


def nested_clusters():
    points, labels = blobs(60, 10, 30)
    text = [f"topic{label} group{label // 10} row{row}" for row, label in enumerate(labels)]
    return [clustered(points, labels, text=text, levels=Levels({6: np.arange(60, dtype=np.int32) // 10}, 60))]
