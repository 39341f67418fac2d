"""What a command prints when its work is done."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from osdsc.changes import by_kind, tally
from osdsc.describe.records import Overview, largest_first
from osdsc.describe.table import cluster_columns, cluster_names
from osdsc.runtime.wording import counted, covered, evidence, listed, percent
from osdsc.scores import Scores
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Output
from osdsc_cli.console import complain, print_json, print_table, warn
from osdsc_cli.exit_codes import BAD_INPUT, FAILED

if TYPE_CHECKING:
    from osdsc_cli.runs.folder import RunFolder

SCORE_TITLES = {"ari": "ARI", "rand": "Rand", "nmi": "NMI", "accuracy": "accuracy", "silhouette": "silhouette"}
_GRAPH_SCORES = ("modularity", "conductance")
# Few enough for a terminal's width. summary.csv has the others.
_COLUMNS = {"seconds": "seconds", "peak_mb": "peak MB", "cost": "cost $", "ari": "ARI", "silhouette": "silhouette"}
_SIZES_SHOWN = 20
_RUNNERS_UP = 4
_NAMED_CLUSTERS = 8
_NAMED_CHANGES = 4
_IN_JSON = {
    *("n_rows", "n_features", "sizes", "unclustered", "levels", "changes", "k_evidence", "is_k_weak", "scores"),
    *("recall", "n_components", "seconds", "stage_seconds", "total_seconds", "peak_mb", "notes", "doubts"),
}


def print_result(result: TrialResult, saved: Output, report: str | None = None, *, as_json: bool = False) -> None:
    files = {name: address for name, address in [*saved, ("report", report)] if address}
    if as_json:
        print_json(_summary(result) | {"outputs": files})
    else:
        print_table([*_describe(result, Output()), *files.items()])
    for doubt in result.doubts:
        warn(doubt)


def _summary(result: TrialResult) -> dict[str, Any]:
    summary = {
        "status": result.status,
        "n_clusters": result.n_clusters,
        **result.model_dump(mode="json", include=_IN_JSON),
    }
    columns = cluster_columns(result.overview or Overview(sizes=result.sizes), result.changes)
    if not result.overview:
        columns = {name: cells for name, cells in columns.items() if name in ("cluster", "size", "change")}
    return summary | {"clusters": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}


def _describe(result: TrialResult, saved: Output) -> list[tuple[str, object]]:
    scores, clusters = result.scores or Scores(), largest_first(result.sizes)
    names = cluster_names(result.overview) if result.overview else {}
    sizes = [f"{result.sizes[cluster]:,}" for cluster in clusters]
    if len(sizes) > _SIZES_SHOWN:
        sizes[_SIZES_SHOWN - 2 : -1] = ["..."]
    features = f" x {result.n_features:,} features" if result.n_features else ""
    stages = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in result.stage_seconds.items())
    overheads = {
        "start-up": result.startup_seconds,
        "compiling": result.compile_seconds,
        "provisioning": result.provisioning_seconds,
    }
    overhead = ", ".join(f"{name} {seconds:.1f}" for name, seconds in overheads.items() if (seconds or 0) >= 1)
    by_coverage: dict[float | None, list[str]] = {}
    for name, title in SCORE_TITLES.items():
        if _score(scores, name):
            by_coverage.setdefault(scores.coverage.get(name), []).append(f"{title} {_score(scores, name)}")
    lines = [
        ("input", f"{result.n_rows:,} rows{features}"),
        *(("", note) for note in result.notes),
        ("clusters", f"{result.n_clusters:,}, of sizes {'  '.join(sizes)}"),
        *(("", line) for line in _largest(result, clusters[:_NAMED_CLUSTERS]) if names),
        ("levels", ", ".join(f"{count:,} in {column}" for column, count in result.levels.items())),
        *_changes(result, names),
        ("unclustered", result.unclustered and f"{result.unclustered:,}, labelled -1"),
        ("evidence for k", _runners_up(result)),
        ("scores", "; ".join(", ".join(some) + _on(share) for share, some in by_coverage.items())),
        ("neighbour recall", result.recall is not None and f"{result.recall:.3f}"),
        ("components", (result.n_components or 1) > 1 and f"{result.n_components:,} in the graph"),
        ("seconds", f"{result.seconds:.2f} ({stages})" + (f", besides {overhead}" if overhead else "")),
        ("peak memory", result.peak_mb and f"{result.peak_mb:,.0f} MB"),
        ("cost", result.cost and f"${result.cost:,.2f}, estimated"),
        *saved,
    ]
    return [(title, text) for title, text in lines if text]


def _largest(result: TrialResult, clusters: list[int]) -> Iterator[str]:
    keywords = {profile.cluster: profile.keywords for profile in result.overview.profiles} if result.overview else {}
    for cluster in clusters:
        share = percent(result.sizes[cluster] / sum(result.sizes))
        yield f"{cluster:>{len(str(max(clusters)))}} {share:>6}  {', '.join(keywords.get(cluster, [])[:5])}"


def _changes(result: TrialResult, names: dict[int, str]) -> Iterator[tuple[str, str]]:
    if result.changes:
        yield "previous", tally(result.changes)
    for kind, changes in by_kind(result.changes).items():
        described = []
        for change in changes:
            size = counted(change.rows or change.rows_before, "row")
            facts = [names.get(change.cluster, change.name_before), change.other is not None and change.relation, size]
            described.append(f"{change.cluster} ({'; '.join(fact for fact in facts if fact)})")
        yield f"  {kind}", listed(described, _NAMED_CHANGES)


def _runners_up(result: TrialResult) -> str:
    shares, chosen = dict(result.k_evidence), result.n_clusters
    if not shares:
        return ""
    others = sorted(shares.keys() - {chosen}, key=lambda k: (-shares[k], k))[:_RUNNERS_UP]

    def shown(k: int) -> str:
        return f"{k} ({evidence(shares[k])})" if k in shares and not result.is_k_weak else str(k)

    text = "weak; " * result.is_k_weak + f"chose {shown(chosen)}"
    return text + (f"; runners-up {', '.join(map(shown, others))}" if others else "")


def _on(coverage: float | None) -> str:
    return "" if coverage is None else f", on {covered(coverage)}"


def _score(scores: Scores, name: str) -> str:
    value = getattr(scores, name)
    if value is None:
        return ""
    sampled = name == "silhouette" and scores.silhouette_error
    return f"{value:.3f}" + (f" ± {scores.silhouette_error:.3f}" if sampled else "")


def print_scores(scores: Scores) -> None:
    rows = [
        (title, _score(scores, name) + _on(scores.coverage.get(name)) or f"undefined: {scores.reasons.get(name)}")
        for name, title in [*SCORE_TITLES.items(), *zip(_GRAPH_SCORES, _GRAPH_SCORES, strict=True)]
        if name in SCORE_TITLES or name in scores.coverage or name in scores.reasons
    ]
    if scores.unclustered:
        rows.append(("left out", f"{scores.unclustered:,} labelled -1"))
    print_table(rows)


def finish_run(folder: "RunFolder", as_json: bool, extra: dict[str, Any] | None = None) -> int:
    """Write the report, print the outcome and return the exit code. `extra` adds fields to the JSON."""
    from osdsc_cli.runs.folder import RESULTS

    folder.write_tables()
    report, trials = folder.write_report(), folder.experiment.trials
    ended = [(planned, result) for planned in trials if (result := folder.result(planned))]
    failed = [(planned, result) for planned, result in ended if result.status == "failed"]
    if as_json:
        status = "failed" if folder.pending() else "ok"
        files = {"folder": str(folder.path), "results": str(folder.path / RESULTS), "report": str(report)}
        print_json(
            {"name": folder.experiment.name, "status": status, **files, **(extra or {}), "trials": folder.rows()}
        )
    else:
        if len(trials) == 1 and not folder.pending():
            result = ended[0][1]
            print_table(_describe(result, result.trial.output if result.trial else Output()))
        elif ended and len(trials) > 1:
            _print_sweep(folder)
        click.echo()
        print_table([("results", folder.path / RESULTS), ("report", report)])
    for doubt in _by_trial([(planned.id, doubt) for planned, result in ended for doubt in result.doubts], len(trials)):
        warn(doubt)
    for error in _by_trial([(planned.id, str(result.error)) for planned, result in failed], len(trials)):
        complain(error)
    if sum(result.bad_input for _, result in failed) == len(trials):
        return BAD_INPUT
    return FAILED if folder.pending() else 0


def _by_trial(messages: list[tuple[str, str]], n_trials: int) -> Iterator[str]:
    """Each distinct message once, after the trials that gave it unless all did."""
    ids_of: dict[str, list[str]] = {}
    for trial_id, message in messages:
        ids_of.setdefault(message, []).append(trial_id)
    for message, ids in ids_of.items():
        yield message if len(ids) == n_trials else f"trial {listed(ids)}: {message}"


def _print_sweep(folder: "RunFolder") -> None:
    from osdsc_cli.runs.tables import repeats_together, summarize

    lines = []
    for group in repeats_together(folder.rows()):
        row, planned = summarize(group), folder.experiment.trials[int(group[0]["trial"]) - 1]
        spreads = {title: _mean_and_spread(row[f"{name}_mean"], row[f"{name}_std"]) for name, title in _COLUMNS.items()}
        lines.append({"setting": planned.label, "failed": row["failed"] or "-", **spreads})
    header = [title for title in lines[0] if any(line[title] != "-" for line in lines)]
    print_table([[line[title] for title in header] for line in lines], header)


def _mean_and_spread(mean: float | None, spread: float | None) -> str:
    if mean is None:
        return "-"
    decimals = 3 if abs(mean) <= 1 else max(0, 2 - int(math.log10(abs(mean))))
    return f"{mean:,.{decimals}f}" + ("" if spread is None else f" ± {spread:,.{decimals}f}")
