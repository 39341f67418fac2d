"""Results to report on, with real scores and overviews."""

import numpy as np

from osdsc.report.measures import Entry
from osdsc.scores import Scores, score
from osdsc.trials.overview import overview_of
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Trial

TRIAL = Trial(data={"dataset": "iris"})
MARKUP = '<img src="x.png">&amp;</title>' + "W" * 80


def blobs(k, rows_each, dims):
    rng = np.random.default_rng(0)
    labels = np.arange(k).repeat(rows_each)
    return rng.normal(size=(len(labels), dims)) + 10 * rng.normal(size=(k, dims))[labels], labels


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
    return [clustered(points, labels, labels)]
