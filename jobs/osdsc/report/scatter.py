"""Pictures of the sampled rows: the map, and violin and pair plots of a few features."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from osdsc.describe.records import Overview, largest_first
from osdsc.levels import CLUSTER
from osdsc.report import charts
from osdsc.report.charts import CALLOUTS_A_SIDE, Axis, Callout, Plot
from osdsc.report.markup import Content, Html, figure, tag
from osdsc.report.names import Named
from osdsc.runtime import wording
from osdsc.runtime.wording import counted

_MOST_COLORS = 40
_MOST_VIOLINS = 12
_MOST_PAIRED = 5
_PAIRED_ROWS = 600


def cluster_map(overview: Overview) -> Html | None:
    """The sample in two dimensions, coloured by cluster or, at a click, by known class."""
    if not overview.sketch:
        return None
    (labels, named), n_rows = _level_to_draw(overview), sum(overview.sizes)
    rows = f"all {counted(n_rows, 'clustered row')}" if len(labels) == n_rows else f"{len(labels):,} sampled rows"
    if len(overview.features) == 2:
        (x_name, across), (y_name, up) = overview.features
        places, x, y = np.column_stack([across, up]), _feature_axis(across), _feature_axis(up)
        note, x_title = f"{y_name} against {x_name}, for {rows}.", x_name
    else:
        from osdsc.report.tsne import tsne

        places = tsne(overview.sketch_points())
        x, y = (Axis(fitted.low, fitted.high) for fitted in map(charts.axis, places.T))
        note, x_title = f"t-SNE of {rows}. Rows that are alike lie close; wide gaps and areas mean little.", None
    most = CALLOUTS_A_SIDE * (1 if x_title else 2)
    if named.level.column != CLUSTER:
        note += f" It shows the {len(named.clusters):,} groups of the column {named.level.column}."
    if len(named.clusters) > most:
        note += f" The {most} largest are named."

    def view(
        groups: np.ndarray, noun: str, paint: Callable[[int], str], label: Callable[[int], tuple[str, str]]
    ) -> Html:
        plot, callouts, is_wordy = Plot(x, y), list[Callout](), False
        size = float(np.clip(round(200 / len(places) ** 0.5), 5, 10))
        present = set(groups.tolist())
        for index in named.clusters if noun == "cluster" else [at - 1 for at in largest_first(np.bincount(groups + 1))]:
            if index not in present:
                continue
            members, (number, words) = places[groups == index], label(index)
            tip = " ".join(filter(None, [noun, number, words]))
            plot.dots(members[:, 0], members[:, 1], paint(index), size=size, tip=tip)
            if index >= 0 and len(callouts) < most:
                left, bottom = _heart(members)
                if x.low < left < x.high and y.low < bottom < y.high:
                    callouts.append(Callout(left, bottom, [tag("b", number), " ", words], tip, paint(index)))
                    is_wordy |= bool(words)
        plot.callouts(callouts)
        kind = ("chart.map" if x_title else "map") + ".wordy" * is_wordy
        return plot.html(f"The sampled rows, coloured by {noun}", x_title=x_title, kind=kind)

    by_cluster = view(labels, "cluster", named.paint, lambda cluster: (str(cluster), named.name(cluster)))
    if not any(overview.classes):
        return figure("Map", by_cluster, note=note)
    # A class takes the colour of the cluster that it is paired with, so that only mistakes change colour.
    known = [(c, name) for c, name in zip(labels.tolist(), overview.classes, strict=True) if name is not None]
    colors = pair_classes(Counter((named.ranks[cluster], name) for cluster, name in known))
    groups = np.array([-1 if name is None else colors[name] for name in overview.classes])
    class_names = {index: name for name, index in colors.items()}
    by_class = view(groups, "class", charts.color, lambda index: ("", class_names.get(index, "unknown")))
    switch = tag(
        "div.switch",
        tag("label", tag("input", type="radio", name="map", checked=""), "Clusters"),
        tag("label", tag("input", type="radio", name="map", id="by-class"), "Known classes"),
    )
    return figure("Map", tag("div.views", switch, by_cluster, by_class), note=note)


def _level_to_draw(overview: Overview) -> tuple[np.ndarray, Named]:
    """The labels of the rows on the map: their clusters, or their parents if those are too many to tell apart."""
    labels, levels = np.array(overview.labels), overview.levels
    depth = [level.column for level in levels].index(CLUSTER)
    while depth and np.count_nonzero(levels[depth].sizes) > _MOST_COLORS:
        labels, depth = np.array(levels[depth].parents)[labels], depth - 1
    return labels, Named(levels[depth])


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


def violins(overview: Overview, named: Named) -> list[Html]:
    """Each feature's distribution in each of the largest clusters."""
    labels = np.array(overview.labels)
    clusters = [cluster for cluster in named.clusters[:_MOST_VIOLINS] if cluster in overview.labels]
    x = Axis(-0.5, len(clusters) - 0.5, [(at, str(cluster)) for at, cluster in enumerate(clusters)])
    x_title = "cluster" if len(clusters) == len(named.clusters) else f"the {len(clusters)} largest clusters"
    figures = []
    for name, values in overview.features:
        y = _feature_axis(values)
        plot = Plot(x, y)
        for at, cluster in enumerate(clusters):
            members = np.array(values)[labels == cluster]
            heights, widths = _outline(members, y)
            plot.area(at + np.r_[widths, -widths[::-1]], np.r_[heights, heights[::-1]], named.paint(cluster))
            first, median, third = np.quantile(members, [0.25, 0.5, 0.75])
            plot.line([at, at], [first, third], named.paint(cluster), width=3)
            plot.dots(at, median, named.paint(cluster), size=9, tip=f"median {wording.number(median)}")
        figures.append(figure(name, plot.html(f"{name} in each cluster", x_title=x_title)))
    return figures


def _outline(values: np.ndarray, y: Axis) -> tuple[np.ndarray, np.ndarray]:
    """Heights and half-widths of a violin: a Gaussian density estimate, by Silverman's rule."""
    values = np.clip(values, y.low, y.high)
    bandwidth = max(1.06 * values.std() * len(values) ** -0.2, (y.high - y.low) / 200)
    heights = np.linspace(max(values.min() - bandwidth, y.low), min(values.max() + bandwidth, y.high), 40)
    density = np.exp(-0.5 * ((heights[:, None] - values) / bandwidth) ** 2).sum(axis=1)
    return heights, 0.42 * density / density.max()


def pairs(overview: Overview, named: Named) -> Html | None:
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
            plot.dots(columns[across][members], columns[up][members], named.paint(cluster), size=4)
        return plot.html(f"{names[up]} against {names[across]}", kind="pair")

    side = range(len(names) - 1)
    cells: list[Content] = [[tag("span.up", names[up + 1]), [panel(at, up + 1) for at in side]] for up in side]
    cells += [tag("span"), [tag("span", names[at]) for at in side]]
    note = (
        f"The {len(names)} features that set the clusters apart most." if len(names) < len(overview.features) else None
    )
    return figure("Features in pairs", tag("div.pairs", cells, style=f"--side:{len(side)}"), note=note)
