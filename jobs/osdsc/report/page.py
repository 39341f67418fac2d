"""Puts the page together: the answer first, then the evidence, then how the run was made."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from osdsc import __version__
from osdsc.io import storage
from osdsc.report import answer, clusters, sweep
from osdsc.report.evidence import evidence
from osdsc.report.markup import Content, Html, figure, section, tag
from osdsc.report.measures import Entry, Setting, group, swept_keys
from osdsc.runtime import wording
from osdsc.settings import Clustering

_NOTHING_FROM_OUTSIDE = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(path: Path | str, name: str, entries: Sequence[Entry]) -> None:
    """Write the report of the run called `name`."""
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_NOTHING_FROM_OUTSIDE),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{name} · osdsc"),
        tag("style", Html(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))),
    ]
    page = tag("html", tag("head", head), tag("body", tag("main", _body(name, entries))), lang="en")
    storage.write_bytes(str(path), f"<!doctype html>\n{page.source}\n".encode(errors="replace"))


def _body(name: str, entries: Sequence[Entry]) -> Iterator[Content]:
    keys = swept_keys(entries)
    settings = group(entries, keys)
    found = answer.find_answer(settings, keys)
    yield tag(
        "header",
        tag("p.run", tag("b", "osdsc"), name),
        tag("h1", found.headline),
        tag("p.lede", " ".join(found.sentences)),
    )
    yield answer.warnings(settings)
    if found.featured:
        yield (_sweep(entries, settings, keys, found.featured, found.why_featured) if keys else _single(found.featured))
    if entries:
        yield _record(_pictured(found.featured) if found.featured else entries[0])
    yield tag("footer", f"Written by osdsc {__version__}. This file needs no network.")


def _pictured(setting: Setting) -> Entry:
    """The first repeat with an overview: not the best one, which would flatter."""
    done = [(entry, entry.result) for entry in setting.entries if entry.result and entry.result.status == "ok"]
    return min(done, key=lambda pair: pair[1].overview is None)[0]


def _clustering(setting: Setting) -> Content:
    entry = _pictured(setting)
    assert entry.result
    which = f"The pictures show the repeat with seed {entry.trial.clustering.seed}."
    return [
        tag("p.intro", which) if len(setting.entries) > 1 else None,
        clusters.findings(entry.result),
        evidence(entry.result, clusters.overview_of(entry.result), clusters.named_clusters(entry.result)),
    ]


def _single(setting: Setting) -> Iterator[Content]:
    yield _clustering(setting)
    stages = tag("div.figures", sweep.stage_shares([setting]))
    if len(setting.entries) == 1:
        yield section("Scores and cost", answer.tiles(setting), sweep.results_table([setting], []), stages)
    else:
        repeats = [Setting({"seed": entry.trial.clustering.seed}, [entry]) for entry in setting.entries]
        yield section("Each repeat", answer.tiles(setting), sweep.results_table(repeats, ["seed"]), stages)


def _sweep(
    entries: Sequence[Entry], settings: Sequence[Setting], keys: Sequence[str], featured: Setting, why: str
) -> Iterator[Content]:
    yield sweep.comparison(entries, keys)
    yield sweep.stage_shares(settings)
    yield section("Every setting", sweep.results_table(settings, keys))
    intro = f"With {', '.join(filter(None, [featured.label, why]))}."
    yield tag("div.part", section("One clustering, close up", answer.tiles(featured), intro=intro))
    yield _clustering(featured)


def _record(entry: Entry) -> Html:
    """Enough to make the pictured trial again."""
    trial, result = entry.trial, entry.result
    given = trial.model_dump(mode="json", include={"data", "model", "previous"}, exclude_defaults=True)
    # A preset has defaults of its own, and a setting may undo one of them.
    usual = dict(Clustering(preset=trial.clustering.preset)) | {"preset": None}
    given["clustering"] = {key: value for key, value in trial.clustering if value != usual[key]}
    lists: dict[str, Mapping[str, Any]] = {"Settings that are not defaults": dict(_flattened(given))}
    if result:
        found = {
            "rows": result.n_rows,
            "features": result.n_features,
            "graph components": result.n_components,
            "solver residual": result.residual and wording.number(result.residual),
        }
        waits = {
            "provisioning": result.provisioning_seconds,
            "queueing": result.queue_seconds,
            "start-up": result.startup_seconds,
            "compiling": result.compile_seconds,
        }
        lists["Run"] = found | {name: wording.duration(seconds) for name, seconds in waits.items() if seconds}
        lists["Machine"] = {"engine": result.engine, **result.hardware, **result.versions}
    notes = [*result.notes, *_undefined(entry)] if result else []
    return section(
        "How it was made",
        tag("ul.notes", (tag("li", note) for note in notes)) if notes else None,
        tag("div.figures", (_facts(title, facts) for title, facts in lists.items())),
    )


def _undefined(entry: Entry) -> list[str]:
    scores = entry.result.scores if entry.result else None
    reasons = {"silhouette": "no silhouette", "ari": "no score against known classes"}
    return [
        f"There is {what}: {scores.reasons[key]}." for key, what in reasons.items() if scores and key in scores.reasons
    ]


def _facts(title: str, facts: Mapping[str, Any]) -> Html | None:
    rows = [[tag("dt", key), tag("dd", wording.value_text(value))] for key, value in facts.items() if value is not None]
    return figure(title, tag("dl.facts", rows)) if rows else None


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
