"""The rows of results.csv and summary.csv."""

import csv
import io
import json
from itertools import groupby
from typing import Any

from osdsc.io.formulas import guard
from osdsc.report.spread import spread_of
from osdsc.runtime.stopwatch import STAGES
from osdsc.scores import Scores
from osdsc.trials.result import TrialResult
from osdsc_cli.config.experiment import PlannedTrial

Row = dict[str, Any]

SCORES = ("rand", "ari", "nmi", "accuracy", "silhouette")
_TIMES = ("seconds", "total_seconds")
_OVERHEADS = ("startup_seconds", "compile_seconds", "provisioning_seconds", "queue_seconds")
_USE = ("peak_mb", "mb_seconds", "cost")
_STAGE_TIMES = tuple(f"{stage}_seconds" for stage in STAGES)
_SUMMARIZED = (*_TIMES, *_STAGE_TIMES, *_USE, *SCORES, "n_clusters", "recall")


def result_row(planned: PlannedTrial, result: TrialResult) -> Row:
    scores = result.scores or Scores()
    return {
        "trial": planned.id,
        **planned.swept,
        "repeat": planned.repeat,
        "status": result.status,
        **{name: getattr(result, name) for name in _TIMES},
        **{f"{stage}_seconds": result.stage_seconds.get(stage) for stage in STAGES},
        **{name: getattr(result, name) for name in (*_OVERHEADS, *_USE)},
        **{name: getattr(scores, name) for name in (*SCORES, "silhouette_error")},
        "n_rows": result.n_rows,
        "n_features": result.n_features,
        "n_clusters": result.n_clusters or None,
        "unclustered": result.unclustered if result.status == "ok" else None,
        "recall": result.recall,
        "seed": planned.trial.clustering.seed,
        "error": result.error,
        "version": result.versions.get("osdsc"),
        "rows_scored": min(scores.coverage.values(), default=None),
        "workers": result.hardware.get("workers"),
    }


def summary_rows(rows: list[Row], swept_keys: list[str]) -> list[Row]:
    return [{key: group[0][key] for key in swept_keys} | summarize(group) for group in repeats_together(rows)]


def repeats_together(rows: list[Row]) -> list[list[Row]]:
    """The rows of each combination. Its repeats have consecutive numbers."""
    return [list(group) for _, group in groupby(rows, lambda row: int(row["trial"]) - row["repeat"])]


def summarize(repeats: list[Row]) -> Row:
    """The mean and the sample standard deviation over the repeats that succeeded."""
    succeeded = [row for row in repeats if row["status"] == "ok"]
    summary: Row = {"ok": len(succeeded), "failed": len(repeats) - len(succeeded)}
    for name in _SUMMARIZED:
        spread = spread_of(row[name] for row in succeeded)
        summary[f"{name}_mean"], summary[f"{name}_std"] = (spread.mean, spread.deviation) if spread else (None, None)
    return summary


def to_csv(rows: list[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return guard(value) if isinstance(value, str) else value
