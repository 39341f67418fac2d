"""One clustering: its map, its clusters one by one, and the evidence for it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from osdsc.report import charts, scatter
from osdsc.report.charts import Bar, Plot
from osdsc.report.markup import Content, Html, figure, folded, section, table, tag
from osdsc.runtime import wording
from osdsc.runtime.wording import counted
from osdsc.trials.overview import Overview, Profile, Trait
from osdsc.trials.result import TrialResult

_LISTED = 16  # clusters beside the map
_MATRIX_SIDE = 24


def overview(result: TrialResult) -> Html:
    """The map, beside each cluster's size and silhouette."""
    overview = result.overview or Overview(sizes=result.sizes)
    return tag("div.overview", scatter.cluster_map(overview), _sizes(overview) if overview.sizes else None)


def details(result: TrialResult) -> Content:
    overview = result.overview or Overview(sizes=result.sizes)
    confusion = _confusion(overview) if overview.overlaps else None
    is_wide = min(len(overview.sizes), len({name for _, name, _ in overview.overlaps})) > 12
    drawn = None if is_wide else confusion, _eigenvalues(result), _k_evidence(result), _size_curve(result.sizes)
    evidence = [chart for chart in drawn if chart]
    violin_note = "A violin is wide where a cluster has many rows. The bar is the middle half, the dot the median."
    return [
        _profiles(overview) if overview.profiles else None,
        section("How the rows split", confusion if is_wide else None, tag("div.figures.roomy", evidence))
        if evidence or confusion
        else None,
        section("Features", tag("div.figures", scatter.violins(overview)), scatter.pairs(overview), intro=violin_note)
        if overview.features
        else None,
    ]


def _sizes(overview: Overview) -> Html:
    sizes = overview.sizes[:_LISTED]
    silhouettes = {p.cluster: p.silhouette for p in overview.profiles if p.silhouette is not None}
    scale = [1.0, *(value for cluster, value in silhouettes.items() if cluster < _LISTED)]

    def row(cluster: int) -> Iterator[Content]:
        paint, value = charts.color(cluster), silhouettes.get(cluster)
        yield tag("span.name", charts.swatch(paint, str(cluster)))
        yield [charts.bar_track(sizes[cluster], sizes, paint), tag("span.value", f"{sizes[cluster]:,}")]
        if silhouettes:
            yield charts.bar_track(value or 0, scale, paint)
            yield tag("span.value", "" if value is None else f"{value:z.2f}")

    head = [tag("span"), tag("span.head", "Rows"), tag("span.head", "Silhouette") if silhouettes else None]
    grid = tag("div.bars.twin" if silhouettes else "div.bars", head, map(row, range(len(sizes))))
    notes = [f"The {_LISTED} largest of {len(overview.sizes):,}."] if len(overview.sizes) > _LISTED else []
    if silhouettes:
        notes.append("A silhouette near 1 stands well apart. Near 0, a cluster touches another, or is not round.")
    return figure("Clusters", grid, note=" ".join(notes))


def _profiles(overview: Overview) -> Html:
    has_traits = any(profile.traits for profile in overview.profiles)
    sampled = len(overview.labels) < sum(overview.sizes)
    intro = f"Typical rows are {'the sampled rows' if sampled else 'those'} nearest a cluster's centre."
    if has_traits:
        intro += " Each feature shows its mean inside the cluster, then in all other rows."
    if len(overview.profiles) < len(overview.sizes):
        intro += f" The {len(overview.profiles)} largest clusters are described."
    cards = [_card(overview, profile) for profile in overview.profiles]
    return section("What sets each cluster apart", folded(cards, 12, "div.cards"), intro=intro)


def _card(overview: Overview, profile: Profile) -> Html:
    size = overview.sizes[profile.cluster]
    facts = f"{counted(size, 'row')} · {wording.percent(size / sum(overview.sizes))}"
    classes = [(rows, name) for cluster, name, rows in overview.overlaps if cluster == profile.cluster]
    rows, name = max(classes, default=(0, ""))
    return tag(
        "article",
        tag("header", tag("h3", f"Cluster {profile.cluster}"), tag("span", facts)),
        tag("p", f"{wording.percent(rows / size)} are of class ", tag("b", name)) if classes else None,
        tag("div.traits", map(_trait, profile.traits)) if profile.traits else None,
        tag("p.typical", "Typical ", ([tag("code", name), " "] for name in profile.typical)),
        style=f"--c:{charts.color(profile.cluster)}",
    )


def _trait(trait: Trait) -> Content:
    arrow = tag("i.higher", "▲") if trait.effect > 0 else tag("i.lower", "▼")
    inside, outside = wording.contrasted(trait.inside, trait.outside)
    tip = f"{trait.feature}: {trait.effect:+.1f} standard deviations"
    return [tag("span", arrow, trait.feature, title=tip), tag("b", inside), tag("small", f"vs {outside}")]


def _confusion(overview: Overview) -> Html:
    counts = {(cluster, name): rows for cluster, name, rows in overview.overlaps if cluster < _MATRIX_SIDE}
    clusters = range(min(len(overview.sizes), _MATRIX_SIDE))
    totals: Counter[str] = Counter()
    for (_, name), rows in counts.items():
        totals[name] += rows
    # A class stands under the cluster that it is paired with, so that agreement shows as a diagonal.
    partners = scatter.pair_classes(counts)
    names = sorted((name for name, _ in totals.most_common(_MATRIX_SIDE)), key=partners.__getitem__)
    grid = np.array([[counts.get((cluster, name), 0) for name in names] for cluster in clusters], np.int64)
    sizes = np.array(overview.sizes[: len(clusters)])
    if (rest := sizes - grid.sum(axis=1)).any():
        names, grid = [*names, "rest"], np.column_stack([grid, rest])

    def cell(rows: int, size: int) -> Html:
        shade = f"--share:{(rows / size) ** 0.6:.0%}"
        return tag("span.cell.full" if rows > size / 2 else "span.cell", f"{rows:,}" if rows else "", style=shade)

    body = (
        [charts.swatch(charts.color(cluster), str(cluster)), *(cell(rows, sizes[cluster]) for rows in grid[cluster])]
        for cluster in clusters
    )
    upright = max(map(len, names)) <= 4 or sum(map(len, names)) <= 32
    head = ["Cluster", *(tag("span.class" if upright else "span.class.up", name, title=name) for name in names)]
    note = "A row for each cluster and a column for each class. Shading is the share of the cluster."
    if rest.any():
        note += " The rest are of other classes, or of none that is known."
    if len(clusters) < len(overview.sizes):
        note += f" The {len(clusters)} largest clusters are shown."
    return figure("Clusters against known classes", tag("div.matrix", table(head, body)), note=note)


def _eigenvalues(result: TrialResult) -> Html | None:
    values = np.array([value for value in result.eigenvalues if np.isfinite(value)]).clip(0)
    if len(values) < 2:
        return None
    k = len(result.sizes)
    values = values[: 2 * k + 10]
    ranks = np.arange(1, len(values) + 1)
    plot = Plot(charts.axis(ranks, whole=True), charts.axis([*values, 1e-6], zero=True))
    size = 7 if len(values) <= 40 else 4
    plot.dots(ranks[k:], values[k:], charts.MUTED, size=size)
    plot.dots(ranks[:k], values[:k], charts.ACCENT, size=size)
    note = "Each one near 0 stands for a group of rows with few links to the rest."
    if k < len(values):
        note += f" A jump after the {k:,} in blue would support {counted(k, 'cluster')}."
    return figure("Eigenvalues of the Laplacian", plot.html("Eigenvalues", x_title="smallest first"), note=note)


def _k_evidence(result: TrialResult) -> Html | None:
    chosen = len(result.sizes)
    rows = [
        Bar(counted(k, "cluster"), share, wording.percent(share), charts.ACCENT if k == chosen else charts.MUTED)
        for k, share in sorted(result.k_evidence[:10])
    ]
    note = f"The share of the evidence for each of the likeliest numbers. The choice was {chosen:,}."
    return figure("Choosing the number of clusters", charts.bars(rows), note=note) if rows else None


def _size_curve(sizes: list[int]) -> Html | None:
    if len(sizes) <= _LISTED:
        return None
    clusters = np.unique(np.linspace(0, len(sizes) - 1, 500).astype(int))
    plot = Plot(charts.axis(clusters, whole=True), charts.axis(sizes, zero=True, log=True, whole=True))
    plot.line(clusters, np.array(sizes)[clusters], charts.ACCENT)
    note = f"Rows in each of the {len(sizes):,} clusters. The median is {wording.number(np.median(sizes))}."
    return figure("Cluster sizes", plot.html("Cluster sizes", x_title="cluster"), note=note)
