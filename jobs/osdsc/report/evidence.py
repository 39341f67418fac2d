"""The evidence for one clustering: its features, known classes, eigenvalues and the choice of k."""

from collections import Counter

import numpy as np

from osdsc.describe.records import Overview
from osdsc.report import charts, scatter
from osdsc.report.charts import Bar, Plot
from osdsc.report.markup import Content, Html, figure, section, table, tag
from osdsc.report.names import Named
from osdsc.runtime import wording
from osdsc.runtime.wording import counted
from osdsc.trials.result import TrialResult

_MATRIX_SIDE = 24
_FEW_CLUSTERS = 16


def evidence(result: TrialResult, overview: Overview, named: Named) -> Content:
    confusion = _confusion(overview, named) if overview.overlaps else None
    is_wide = min(len(named.clusters), len({name for _, name, _ in overview.overlaps})) > 12
    sizes = [named.sizes[cluster] for cluster in named.clusters]
    drawn = None if is_wide else confusion, _eigenvalues(result), _k_evidence(result), _size_curve(sizes)
    figures = [chart for chart in drawn if chart]
    violin_note = "A violin is wide where a cluster has many rows. The bar is the middle half, the dot the median."
    return [
        section(
            "Features",
            tag("div.figures", scatter.violins(overview, named)),
            scatter.pairs(overview, named),
            intro=violin_note,
        )
        if overview.features
        else None,
        section("How the rows split", confusion if is_wide else None, tag("div.figures.roomy", figures))
        if figures or confusion
        else None,
    ]


def _confusion(overview: Overview, named: Named) -> Html:
    clusters = named.clusters[:_MATRIX_SIDE]
    counts = {(named.ranks[cluster], name): rows for cluster, name, rows in overview.overlaps if cluster in clusters}
    totals: Counter[str] = Counter()
    for (_, name), rows in counts.items():
        totals[name] += rows
    # A class stands under the cluster that it is paired with, so that agreement shows as a diagonal.
    partners = scatter.pair_classes(counts)
    names = sorted((name for name, _ in totals.most_common(_MATRIX_SIDE)), key=partners.__getitem__)
    grid = np.array([[counts.get((rank, name), 0) for name in names] for rank in range(len(clusters))], np.int64)
    sizes = np.array(overview.sizes)[clusters]
    if (rest := sizes - grid.sum(axis=1)).any():
        names, grid = [*names, "rest"], np.column_stack([grid, rest])

    def cell(rows: int, size: int) -> Html:
        shade = f"--share:{(rows / size) ** 0.6:.0%}"
        return tag("span.cell.full" if rows > size / 2 else "span.cell", f"{rows:,}" if rows else "", style=shade)

    body = (
        [charts.swatch(named.paint(cluster), str(cluster)), *(cell(rows, size) for rows in cells)]
        for cluster, size, cells in zip(clusters, sizes, grid, strict=True)
    )
    upright = max(map(len, names)) <= 4 or sum(map(len, names)) <= 32
    head = ["Cluster", *(tag("span.class" if upright else "span.class.up", name, title=name) for name in names)]
    note = "A row for each cluster and a column for each class. Shading is the share of the cluster."
    if rest.any():
        note += " The rest are of other classes, or of none that is known."
    if len(clusters) < len(named.clusters):
        note += f" The {len(clusters)} largest clusters are shown."
    return figure("Clusters against known classes", tag("div.matrix", table(head, body)), note=note)


def _eigenvalues(result: TrialResult) -> Html | None:
    values = np.array([value for value in result.eigenvalues if np.isfinite(value)]).clip(0)
    if len(values) < 2:
        return None
    k = result.n_clusters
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
    chosen = result.n_clusters
    if result.is_k_weak:
        return figure(
            "Choosing the number of clusters", note=f"The choice was {chosen:,}, but the evidence for it is weak."
        )
    rows = [
        Bar(counted(k, "cluster"), share, wording.evidence(share), charts.ACCENT if k == chosen else charts.MUTED)
        for k, share in sorted(result.k_evidence[:10])
    ]
    note = f"The share of the evidence for each of the likeliest numbers. The choice was {chosen:,}."
    return figure("Choosing the number of clusters", charts.bars(rows), note=note) if rows else None


def _size_curve(sizes: list[int]) -> Html | None:
    if len(sizes) <= _FEW_CLUSTERS:
        return None
    clusters = np.unique(np.linspace(0, len(sizes) - 1, 500).astype(int))
    plot = Plot(charts.axis(clusters, whole=True), charts.axis(sizes, zero=True, log=True, whole=True))
    plot.line(clusters, np.array(sizes)[clusters], charts.ACCENT)
    note = f"Rows in each of the {len(sizes):,} clusters. The median is {wording.number(np.median(sizes))}."
    return figure("Cluster sizes", plot.html("Cluster sizes", x_title="largest first"), note=note)
