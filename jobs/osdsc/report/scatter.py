"""Pictures of the sampled rows: the map, and violin and pair plots of a few features."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from osdsc.report import charts
from osdsc.report.charts import Axis, Plot
from osdsc.report.markup import Content, Html, figure, tag
from osdsc.report.tsne import tsne
from osdsc.runtime import wording
from osdsc.runtime.wording import counted
from osdsc.trials.overview import DESCRIBED_CLUSTERS, Overview

_MOST_VIOLINS = 12
_MOST_PAIRED = 5
_PAIRED_ROWS = 600


def cluster_map(overview: Overview) -> Html | None:
    """The sample in two dimensions, coloured by cluster or, at a click, by known class."""
    if not overview.sketch:
        return None
    labels, n_rows = np.array(overview.labels), sum(overview.sizes)
    rows = f"all {counted(n_rows, 'clustered row')}" if len(labels) == n_rows else f"{len(labels):,} sampled rows"
    if len(overview.features) == 2:
        (x_name, across), (y_name, up) = overview.features
        places, x, y = np.column_stack([across, up]), _feature_axis(across), _feature_axis(up)
        note, x_title = f"{y_name} against {x_name}, for {rows}.", x_name
    else:
        places = tsne(overview.sketch_points())
        x, y = (Axis(fitted.low, fitted.high) for fitted in map(charts.axis, places.T))
        note, x_title = f"t-SNE of {rows}. Rows that are alike lie close; wide gaps and areas mean little.", None
    if len(overview.sizes) > DESCRIBED_CLUSTERS:
        note += " With this many clusters, colours repeat."

    def view(groups: np.ndarray, names: dict[int, str], noun: str) -> Html:
        plot = Plot(x, y)
        size = float(np.clip(round(200 / len(places) ** 0.5), 5, 10))
        for index in np.unique(groups).tolist():
            members = places[groups == index]
            tip = f"{noun} {names.get(index, 'unknown')}"
            plot.dots(members[:, 0], members[:, 1], charts.color(index), size=size, tip=tip)
            left, bottom = _heart(members)
            visible = x.low < left < x.high and y.low < bottom < y.high
            if visible and index in names and len(names) <= DESCRIBED_CLUSTERS:
                plot.badge(left, bottom, names[index], charts.color(index))
        return plot.html(
            f"The sampled rows, coloured by {noun}", x_title=x_title, kind="chart.map" if x_title else "map"
        )

    by_cluster = view(labels, {cluster: str(cluster) for cluster in overview.labels}, "cluster")
    if not any(overview.classes):
        return figure("Map", by_cluster, note=note)
    # A class takes the colour of the cluster that it is paired with, so that only mistakes change colour.
    known = [
        (cluster, name) for cluster, name in zip(overview.labels, overview.classes, strict=True) if name is not None
    ]
    colors = pair_classes(Counter(known))
    groups = np.array([-1 if name is None else colors[name] for name in overview.classes])
    by_class = view(groups, {index: name for name, index in colors.items()}, "class")
    switch = tag(
        "div.switch",
        tag("label", tag("input", type="radio", name="map", checked=""), "Clusters"),
        tag("label", tag("input", type="radio", name="map", id="by-class"), "Known classes"),
    )
    return figure("Map", tag("div.views", switch, by_cluster, by_class), note=note)


def _heart(places: np.ndarray) -> np.ndarray:
    """The place with the least summed distance to the others. Unlike the mean, it lies on the cluster."""
    some = places[:: len(places) // 200 + 1]
    return some[np.linalg.norm(some[:, None] - some, axis=2).sum(axis=1).argmin()]


def pair_classes(overlaps: Mapping[tuple[int, str], int]) -> dict[str, int]:
    """A cluster of its own for each class, fullest overlap first. Classes left over are numbered after the clusters."""
    partners: dict[str, int] = {}
    for (cluster, name), _ in Counter(overlaps).most_common():
        if name not in partners and cluster not in partners.values():
            partners[name] = cluster
    left_over = dict.fromkeys(name for _, name in overlaps if name not in partners)
    after = max((cluster for cluster, _ in overlaps), default=0) + 1
    return partners | {name: after + at for at, name in enumerate(left_over)}


def _feature_axis(values: Sequence[float] | np.ndarray) -> Axis:
    """Covers the values but for wild outliers, which would squeeze all others into a line."""
    values = np.asarray(values)
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    reach = 3 * (high - low) or np.inf
    return charts.axis(values[(values >= low - reach) & (values <= high + reach)])


def violins(overview: Overview) -> list[Html]:
    """Each feature's distribution in each of the largest clusters."""
    labels = np.array(overview.labels)
    clusters = np.unique(labels)[:_MOST_VIOLINS].tolist()
    x = Axis(-0.5, len(clusters) - 0.5, [(at, str(cluster)) for at, cluster in enumerate(clusters)])
    x_title = "cluster" if len(clusters) == len(overview.sizes) else f"the {len(clusters)} largest clusters"
    figures = []
    for name, values in overview.features:
        y = _feature_axis(values)
        plot = Plot(x, y)
        for at, cluster in enumerate(clusters):
            members = np.array(values)[labels == cluster]
            heights, widths = _outline(members, y)
            plot.area(at + np.r_[widths, -widths[::-1]], np.r_[heights, heights[::-1]], charts.color(cluster))
            first, median, third = np.quantile(members, [0.25, 0.5, 0.75])
            plot.line([at, at], [first, third], charts.color(cluster), width=3)
            plot.dots(at, median, charts.color(cluster), size=9, tip=f"median {wording.number(median)}")
        figures.append(figure(name, plot.html(f"{name} in each cluster", x_title=x_title)))
    return figures


def _outline(values: np.ndarray, y: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Heights and half-widths of a violin: a Gaussian density estimate, by Silverman's rule."""
    values = np.clip(values, y.low, y.high)
    bandwidth = max(1.06 * values.std() * len(values) ** -0.2, (y.high - y.low) / 200)
    heights = np.linspace(max(values.min() - bandwidth, y.low), min(values.max() + bandwidth, y.high), 40)
    density = np.exp(-0.5 * ((heights[:, None] - values) / bandwidth) ** 2).sum(axis=1)
    return heights, 0.42 * density / density.max()


def pairs(overview: Overview) -> Html | None:
    """Each pair of features, as a triangle of scatter plots."""
    if len(overview.features) < 3:
        return None
    effects: Counter[str] = Counter()
    for profile in overview.profiles:
        effects.update({trait.feature: round(100 * abs(trait.effect)) for trait in profile.traits})
    telling = sorted(overview.features, key=lambda feature: -effects[feature[0]])[:_MOST_PAIRED]
    rows = np.random.default_rng(0).permutation(len(overview.labels))[:_PAIRED_ROWS]
    labels = np.array(overview.labels)[rows]
    names, columns = [name for name, _ in telling], [np.array(values)[rows] for _, values in telling]
    axes = [Axis(fitted.low, fitted.high) for fitted in map(_feature_axis, columns)]

    def panel(across: int, up: int) -> Html:
        if across >= up:
            return tag("span")
        plot = Plot(axes[across], axes[up])
        for cluster in np.unique(labels).tolist():
            members = labels == cluster
            plot.dots(columns[across][members], columns[up][members], charts.color(cluster), size=4)
        return plot.html(f"{names[up]} against {names[across]}", kind="pair")

    side = range(len(names) - 1)
    cells: list[Content] = [[tag("span.up", names[up + 1]), [panel(at, up + 1) for at in side]] for up in side]
    cells += [tag("span"), [tag("span", names[at]) for at in side]]
    note = (
        f"The {len(names)} features that set the clusters apart most." if len(names) < len(overview.features) else None
    )
    return figure("Features in pairs", tag("div.pairs", cells, style=f"--side:{len(side)}"), note=note)
