"""Settings compared: what each spent, how it scored, and where its time went."""

from collections.abc import Sequence

from osdsc.report import charts, measures
from osdsc.report.answer import with_spread
from osdsc.report.charts import Axis, Bar, Plot
from osdsc.report.markup import Content, Html, figure, section, table, tag
from osdsc.report.measures import Entry, Measure, Setting, group, is_number, measured
from osdsc.runtime import wording
from osdsc.runtime.stopwatch import STAGES, Stage

_SPENT = (measures.TIME, measures.MEMORY, measures.MB_SECONDS, measures.COST)
_SCORES = (measures.ARI, measures.NMI, measures.SILHOUETTE)
_COLUMNS = (
    *(measures.CLUSTERS, measures.ARI, measures.NMI, measures.ACCURACY, measures.RAND, measures.SILHOUETTE),
    *(
        measures.COVERAGE,
        measures.RECALL,
        measures.TIME,
        measures.TOTAL,
        measures.MEMORY,
        measures.MB_SECONDS,
        measures.COST,
    ),
)
_MOST_LINES = 8
_MOST_BARS = 24


def comparison(entries: Sequence[Entry], keys: Sequence[str]) -> Content:
    """Every measure against the swept keys; in a grid too large for one chart, against each key in turn."""
    settings = group(entries, keys)
    if len(keys) == 1 or len(settings) <= _MOST_BARS or _key_along_x(entries, keys):
        repeated = any(len(setting.results) > 1 for setting in settings)
        intro = (
            "Each figure is the mean of a setting's repeats. A whisker spans them; ± is their standard deviation."
            if repeated
            else None
        )
        return section("The settings compared", _charts(entries, keys, _SCORES + _SPENT), intro=intro)
    score = next((measure for measure in _SCORES if measured(settings, measure)), measures.ARI)
    intro = "Each figure is a mean over all values of the other keys."
    return [
        section(
            f"By {wording.key_text(key)}", _charts(entries, [key], (score, *_SPENT[:2], measures.COST)), intro=intro
        )
        for key in keys
    ]


def _key_along_x(entries: Sequence[Entry], keys: Sequence[str]) -> str | None:
    """The numeric key with the most values, if the other keys make few enough lines against it."""
    numeric = [key for key in keys if all(is_number(entry.varied.get(key)) for entry in entries)]
    if not numeric:
        return None
    along = max(numeric, key=lambda key: len(group(entries, [key])))
    n_lines = len(group(entries, [key for key in keys if key != along]))
    return along if n_lines <= _MOST_LINES and n_lines < len(group(entries, keys)) else None


def _charts(entries: Sequence[Entry], keys: Sequence[str], wanted: Sequence[Measure]) -> Content:
    settings = group(entries, keys)
    wanted = [measure for measure in wanted if measured(settings, measure)]
    along = _key_along_x(entries, keys)
    if along is None:
        return tag("div.figures", (_bar_chart(settings, measure) for measure in wanted))
    lines = group(entries, [key for key in keys if key != along])
    names = charts.legend((line.label, charts.color(at)) for at, line in enumerate(lines)) if len(lines) > 1 else None
    return [names, tag("div.figures", (_line_chart(lines, along, measure) for measure in wanted))]


def _short_label(setting: Setting, among: Sequence[Setting]) -> str:
    """Only the value, when it is a word and no other key is in play."""
    keys = {key for other in among for key in other.choices}
    return value if len(keys) == 1 and isinstance(value := setting.choices.get(keys.pop()), str) else setting.label


def _bar_chart(settings: Sequence[Setting], measure: Measure) -> Html:
    spreads = measured(settings, measure)
    shown, note = list(spreads), measure.meaning
    if len(shown) > _MOST_BARS:
        shown = sorted(shown, key=lambda setting: spreads[setting].mean, reverse=not measure.unit)[:_MOST_BARS]
        note += f"; the best {_MOST_BARS} of {len(spreads):,}"
    paint = charts.MUTED if measure.unit else charts.ACCENT
    rows = [
        Bar(_short_label(setting, shown), spreads[setting].mean, with_spread(setting, measure), paint)
        for setting in shown
    ]
    return figure(measure.title, charts.bars(rows), note=note)


def _line_chart(lines: Sequence[Setting], key: str, measure: Measure) -> Html:
    curves = [measured(group(line.entries, [key]), measure) for line in lines]
    x = _swept_axis(sorted({setting.choices[key] for curve in curves for setting in curve}))
    ends = [end for curve in curves for spread in curve.values() for end in (spread.low, spread.high)]
    # A score's axis spans 0.1 at least, so that noise in the third place does not look like a trend.
    room = max(0.1 - (max(ends) - min(ends)), 0)
    y = charts.axis(ends, zero=True, log=True) if measure.unit else charts.axis([min(ends) - room, max(ends)])
    plot = Plot(x, y)
    for at, curve in enumerate(curves):
        points = sorted((setting.choices[key], spread) for setting, spread in curve.items())
        paint = charts.color(at)
        plot.line([value for value, _ in points], [spread.mean for _, spread in points], paint)
        for value, spread in points:
            if spread.low < spread.high:
                plot.line([value, value], [spread.low, spread.high], paint, width=1.5)
            tip = f"{wording.choices_text({**lines[at].choices, key: value})}: {measure.show(spread.mean)}"
            plot.dots(value, spread.mean, paint, size=7 if len(points) < 30 else 4, tip=tip)
    note = ", ".join(filter(None, [measure.unit, measure.meaning, "log scale" if y.log else None]))
    x_title = wording.key_text(key) + (" (log scale)" if x.log else "")
    return figure(measure.title, plot.html(f"{measure.title} against {key}", x_title=x_title), note=note)


def _swept_axis(values: Sequence[float]) -> Axis:
    """Ticks at the values that were tried, as many as there is room for."""
    round_axis = charts.axis(values, log=True)
    ticks = [(values[0], wording.compact(values[0]))]
    for value in values[1:]:
        if round_axis.share(value) - round_axis.share(ticks[-1][0]) > 0.03 * (len(wording.compact(value)) + 1.5):
            ticks.append((value, wording.compact(value)))
    return Axis(round_axis.low, round_axis.high, ticks, round_axis.log)


def stage_shares(settings: Sequence[Setting]) -> Html | None:
    timed = [setting for setting in settings if any(result.stage_seconds for result in setting.results)]
    if not timed:
        return None
    stages = [s for s in STAGES if any(s in result.stage_seconds for each in timed for result in each.results)]

    def part(setting: Setting, stage: Stage) -> Bar:
        seconds = sum(result.stage_seconds.get(stage, 0) for result in setting.results) / len(setting.results)
        return Bar(stage, seconds, wording.duration(seconds), charts.color(STAGES.index(stage)))

    if len(settings) == 1:
        return figure("Time in each stage", charts.bars([part(timed[0], stage) for stage in stages]))
    shown = timed[:: -(-len(timed) // _MOST_BARS)]
    rows = [(_short_label(setting, shown), [part(setting, stage) for stage in stages]) for setting in shown]
    return figure(
        "Each stage's share of the time",
        charts.legend((stage, charts.color(STAGES.index(stage))) for stage in stages),
        charts.shares(rows, wording.duration),
        note=f"{len(shown)} of the {len(timed):,} settings, evenly spaced" if len(shown) < len(timed) else None,
    )


def results_table(settings: Sequence[Setting], keys: Sequence[str]) -> Html:
    """A row for each setting."""
    columns = [measure for measure in _COLUMNS if measured(settings, measure)]
    counted = any(len(setting.results) != 1 or len(setting.entries) != 1 for setting in settings)

    def row(setting: Setting) -> list[Content]:
        choices = [wording.value_text(setting.choices.get(key, "\N{EN DASH}")) for key in keys]
        done = f"{len(setting.results)} of {len(setting.entries)}"
        tally = [tag("b.short", done) if len(setting.results) < len(setting.entries) else done] * counted
        return [*choices, *tally, *(with_spread(setting, measure) for measure in columns)]

    head = [*map(wording.key_text, keys), *["Succeeded"] * counted, *(measure.title for measure in columns)]
    return table(head, map(row, settings), labels=len(keys))
