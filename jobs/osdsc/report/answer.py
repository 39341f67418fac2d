"""The top of the page: what came out, and why it may be wrong."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from osdsc.levels import CLUSTER
from osdsc.report.clusters import named_clusters
from osdsc.report.markup import Content, Html, folded, tag
from osdsc.report.measures import (
    ACCURACY,
    ARI,
    COST,
    MEMORY,
    NMI,
    SILHOUETTE,
    TIME,
    Measure,
    Setting,
    group,
    is_number,
    measured,
)
from osdsc.runtime import wording
from osdsc.runtime.wording import counted

_CHANCE_ARI = 0.05
_UNSTEADY_ARI = 0.1
_ALIKE = 0.0005  # scores are shown to three places


class Answer(NamedTuple):
    headline: str
    sentences: list[str]
    featured: Setting | None = None  # the one that is pictured
    why_featured: str = ""


def find_answer(settings: Sequence[Setting], keys: Sequence[str]) -> Answer:
    done = [setting for setting in settings if setting.results]
    if not done:
        failed = any(entry.result for setting in settings for entry in setting.entries)
        return Answer("No trial succeeded" if failed else "No trial has finished yet", [])
    if len(done) == 1:
        return _one_setting(done[0], is_sweep=len(settings) > 1)
    # Scores on different data cannot be ranked, and more machines do not aim at a better score.
    inputs = [key for key in keys if key.split(".")[0] == "data"]
    tuned = [key for key in keys if key.split(".")[0] not in ("data", "emr") and key != "clustering.threads"]
    # Nor can silhouettes that were measured with different distances.
    trials = [setting.entries[0].trial for setting in done]
    same_distances = len({(trial.clustering.metric, trial.clustering.scale, trial.model) for trial in trials}) == 1
    for measure in (ARI, SILHOUETTE) if same_distances else (ARI,):
        if tuned and not inputs and len(measured(done, measure)) > 1:
            return _best_score(done, measure)
    answer = _timing(done, keys)
    if inputs and (winner := _best_on_every_input(done, inputs, tuned)):
        headline = f"{winner} has the best adjusted Rand on every input"
        return answer._replace(headline=headline, sentences=[f"{answer.headline}.", *answer.sentences])
    return answer


def _best_on_every_input(settings: Sequence[Setting], inputs: Sequence[str], tuned: Sequence[str]) -> str | None:
    """The method that beats the others wherever the same data was given to them, if there is one."""
    winners = set()
    for on_input in group((entry for setting in settings for entry in setting.entries), inputs):
        scores = measured(group(on_input.entries, tuned), ARI)
        ranked = sorted(scores, key=lambda method: -scores[method].mean)
        is_clear = len(ranked) > 1 and scores[ranked[0]].mean - scores[ranked[1]].mean >= _ALIKE
        winners.add(ranked[0].label if is_clear else None)
    return winners.pop() if len(winners) == 1 else None


def _one_setting(setting: Setting, *, is_sweep: bool) -> Answer:
    results = setting.results
    fewest, most = (pick(result.n_clusters for result in results) for pick in (min, max))
    clusters = counted(most, "cluster") if fewest == most else f"{fewest:,} to {most:,} clusters"
    rows = results[0].n_rows or sum(results[0].sizes)
    sentences = [f"Only {setting.label} has a result."] if is_sweep else []
    named = named_clusters(results[0])
    if largest := [
        f"“{name}” ({wording.percent(named.sizes[cluster] / rows)})"
        for cluster in named.clusters[:3]
        if (name := named.name(cluster))
    ]:
        sentences.append(f"The largest {'is' if len(largest) == 1 else 'are'} {_in_a_row(largest)}.")
    if accuracy := setting.spread(ACCURACY):
        sentences.append(f"They match the known classes on {wording.percent(accuracy.mean)} of rows.")
    if fewest > 1:
        sizes = [size for result in results for size in result.sizes if size]
        span = f"{min(sizes):,} to " if min(sizes) < max(sizes) else ""
        sentences.append(f"Each holds {span}{counted(max(sizes), 'row')}.")
    if others := [f"{count:,}" for column, count in results[0].levels.items() if column != CLUSTER]:
        sentences.append(f"The rows are also grouped into {_in_a_row(others)} clusters.")
    if len(results) > 1:
        sentences.append(f"Figures are the mean and standard deviation of {len(results):,} repeats.")
    return Answer(f"{clusters} in {counted(rows, 'row')}", sentences, setting)


def _in_a_row(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _best_score(settings: Sequence[Setting], measure: Measure) -> Answer:
    scores = measured(settings, measure)
    best, second, *_ = ranked = sorted(scores, key=lambda setting: -scores[setting].mean)
    name, top = measure.title.replace("Adjusted", "adjusted").replace("Sil", "sil"), scores[best].mean
    if top - scores[ranked[-1]].mean < _ALIKE:
        headline = f"All {len(ranked):,} settings score alike: {name} {measure.show(top)}"
        return Answer(headline, _savings(settings), best, "the first among equals")
    tied = sum(top - scores[setting].mean < _ALIKE for setting in ranked)
    if tied > 1:
        headline = f"{tied:,} of {len(ranked):,} settings tie for best: {name} {measure.show(top)}"
        sentences = [f"One of them is {best.label}."]
    else:
        headline = f"{best.label} scores best: {name} {measure.show(top)}"
        close = ", which is within the spread of the repeats" if scores[second].high >= scores[best].low else ""
        sentences = [f"Next is {second.label} at {measure.show(scores[second].mean)}{close}."]
    if len(ranked) > 2:
        sentences.append(f"The lowest of {len(ranked):,} settings is {measure.show(scores[ranked[-1]].mean)}.")
    if measure is SILHOUETTE:
        sentences.append("No classes are known, so this ranks by silhouette, which favours round clusters.")
    return Answer(headline, sentences + _savings(settings), best, "which scores best")


def _timing(settings: Sequence[Setting], keys: Sequence[str]) -> Answer:
    times = measured(settings, TIME)
    if len(keys) == 1 and len(times) > 1 and all(is_number(setting.choices.get(keys[0])) for setting in times):
        ends = [pick(times, key=lambda setting: setting.choices[keys[0]]) for pick in (min, max)]
        first, last = (wording.value_text(end.choices[keys[0]]) for end in ends)
        start, finish = (TIME.show(times[end].mean) for end in ends)
        headline = f"From {start} to {finish} as {wording.key_text(keys[0])} goes from {first} to {last}"
    else:
        headline = f"{counted(len(settings), 'setting')}, taking {_range(settings, TIME)} each"
    sentences = [
        f"{measure.title} is {span}." for measure in (ARI, MEMORY) if (span := _range(settings, measure))
    ] + _savings(settings)
    largest = max(settings, key=lambda setting: setting.results[0].n_rows or 0)
    same_size = len({setting.results[0].n_rows for setting in settings}) == 1
    return Answer(headline, sentences, largest, "the first in the sweep" if same_size else "which has the most rows")


def _range(settings: Sequence[Setting], measure: Measure) -> str:
    means = sorted(spread.mean for spread in measured(settings, measure).values())
    return " to ".join(dict.fromkeys(map(measure.show, means[:1] + means[-1:])))


def _savings(settings: Sequence[Setting]) -> list[str]:
    sentences = []
    for measure, word in (TIME, "Fastest"), (COST, "Cheapest"):
        spreads = measured(settings, measure)
        if len({spread.mean for spread in spreads.values()}) > 1:
            least, spread = min(spreads.items(), key=lambda pair: pair[1].mean)
            sentences.append(f"{word} is {least.label}, at {measure.show(spread.mean)}.")
    return sentences


def with_spread(setting: Setting, measure: Measure) -> Content:
    spread = setting.spread(measure)
    if spread is None:
        return "\N{EN DASH}"
    deviation = spread.deviation or 0
    is_visible = deviation > _ALIKE * (spread.mean if measure.unit else 1)
    return [measure.show(spread.mean), tag("small", f" ±\xa0{measure.show(deviation)}") if is_visible else None]


def tiles(setting: Setting) -> Html:
    """The main figures of one setting."""
    return tag(
        "dl.tiles",
        (
            tag(
                "div",
                tag("dt", measure.title),
                tag("dd", with_spread(setting, measure)),
                tag("dd.why", measure.meaning, _coverage(setting, measure)),
            )
            for measure in (ARI, NMI, SILHOUETTE, TIME, MEMORY, COST)
            if setting.spread(measure)
        ),
    )


def _coverage(setting: Setting, measure: Measure) -> str | None:
    shares = [r.scores.coverage[measure.key] for r in setting.results if r.scores and measure.key in r.scores.coverage]
    return f"; on {wording.covered(min(shares))}" if shares else None


def warnings(settings: Sequence[Setting]) -> Content:
    """Boxes for the trials that failed or have not run, and for doubts about the others."""
    entries = [entry for setting in settings for entry in setting.entries]
    failed = sum(entry.result is not None and entry.result.status == "failed" for entry in entries)
    waiting = sum(entry.result is None for entry in entries)
    failure = "The trial failed" if len(entries) == 1 else f"{failed:,} of {len(entries):,} trials failed"
    pending = f"{waiting:,} of {counted(len(entries), 'trial')} {'has' if waiting == 1 else 'have'} no result yet"
    return [
        _box("aside.failure", failure, settings, _errors),
        tag("aside", tag("h2", pending), tag("p", "The figures here leave them out.")) if waiting else None,
        _box("aside.doubt", "Reasons for doubt", settings, _doubts),
    ]


def _box(
    element: str, title: str, settings: Sequence[Setting], remarks_on: Callable[[Setting], Iterable[str]]
) -> Html | None:
    places = defaultdict(list)
    for setting in settings:
        for remark in dict.fromkeys(remarks_on(setting)):
            places[remark].append(setting.label)

    def where(labels: list[str]) -> str:
        if len(labels) == len(settings):
            return "In every setting"
        return "With " + "; ".join(labels[:3]) + (f"; and {len(labels) - 3:,} more" if len(labels) > 3 else "")

    items = [
        tag("li", remark, tag("small", where(labels)) if len(settings) > 1 else None)
        for remark, labels in places.items()
    ]
    return tag(element, tag("h2", title), folded(items, 4, "ul")) if items else None


def _errors(setting: Setting) -> list[str]:
    results = [entry.result for entry in setting.entries if entry.result and entry.result.status == "failed"]
    return [result.error or "No cause was recorded." for result in results]


def _doubts(setting: Setting) -> Iterable[str]:
    """What the method doubted as it ran, then what only the scores and the repeats can show."""
    results = setting.results
    for result in results:
        yield from result.doubts
    if unclustered := max((result.unclustered for result in results), default=0):
        yield f"{counted(unclustered, 'row')} could not be clustered. Such rows get -1, and scores skip them."
    for result in results:
        if (result.n_components or 0) > 2 * result.n_clusters:
            yield (
                f"The graph falls into {result.n_components:,} unconnected pieces, far more than the "
                f"{counted(result.n_clusters, 'cluster')}, so a cluster may hold groups that have no link."
            )
    if len({result.n_clusters for result in results}) > 1:
        yield "The repeats found different numbers of clusters, so the data does not settle on one."
    if agreement := setting.spread(ARI):
        if agreement.mean < _CHANCE_ARI:
            yield "The clusters match the known classes hardly better than chance would."
        if agreement.high - agreement.low > _UNSTEADY_ARI:
            low, high = ARI.show(agreement.low), ARI.show(agreement.high)
            yield f"The result depends on the seed: adjusted Rand runs from {low} to {high} over the repeats."
