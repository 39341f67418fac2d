"""What one clustering found: its map, what has changed, and every cluster under its parents."""

from collections import defaultdict
from collections.abc import Sequence

from osdsc.changes import Change, by_kind, tally
from osdsc.describe.records import Overview, Trait
from osdsc.describe.table import trait_parts
from osdsc.levels import CLUSTER
from osdsc.report import charts, scatter
from osdsc.report.markup import Content, Html, folded, section, tag
from osdsc.report.names import Named
from osdsc.runtime import wording
from osdsc.runtime.wording import counted
from osdsc.trials.result import TrialResult

_ALL_OPEN = 20
_OPEN = 3  # Among more clusters than that.
_UNFOLDED = 100
_DETAILED = 2000
_CHANGES_SHOWN = 6
_LONGEST_EXAMPLE = 5000


def overview_of(result: TrialResult) -> Overview:
    return result.overview or Overview(sizes=result.sizes)


def named_clusters(result: TrialResult) -> Named:
    return next(Named(level) for level in overview_of(result).levels if level.column == CLUSTER)


def findings(result: TrialResult) -> Content:
    overview = overview_of(result)
    return [
        _changes(result.changes, named_clusters(result)) if result.changes else None,
        tag("div.overview", scatter.cluster_map(overview)),
        _Listing(overview, result.changes).html() if overview.sizes else None,
    ]


def _changes(changes: list[Change], named: Named) -> Html:
    n_before, n_now = sum(change.rows_before for change in changes), sum(change.rows for change in changes)

    def item(change: Change) -> Html:
        before, now = wording.percent(change.rows_before / n_before), wording.percent(change.rows / n_now)
        facts = f"{before} to {now} of rows" if change.rows_before else counted(change.rows, "row")
        facts = facts if change.rows else f"had {counted(change.rows_before, 'row')}"
        return tag(
            "li",
            charts.swatch(named.paint(change.cluster), tag("b", str(change.cluster))),
            " ",
            named.name(change.cluster) or change.name_before,
            tag("small", facts if change.other is None else f"{change.relation}; {facts}"),
        )

    cards = [
        tag("article", tag("h3", f"{len(some):,} {kind}"), folded(list(map(item, some)), _CHANGES_SHOWN, "ul"))
        for kind, some in by_kind(changes).items()
    ]
    intro = f"{tally(changes)}. A cluster has grown or shrunk when its share of the rows has."
    return section("Since the previous model", tag("div.cards", cards), intro=intro)


class _Listing:
    """Every cluster as a line that opens, largest first, inside its parent."""

    def __init__(self, overview: Overview, changes: Sequence[Change]) -> None:
        self._levels, self._n_rows = [Named(level) for level in overview.levels], sum(overview.sizes)
        self._changes = {change.cluster: change for change in changes if change.kind != "steady"}
        self._classes = {cluster: (rows, name) for cluster, name, rows in overview.overlaps[::-1]}
        self._children: dict[tuple[int, int], list[int]] = defaultdict(list)
        for depth, named in enumerate(self._levels[1:]):
            for cluster in named.clusters:
                self._children[depth, named.level.parents[cluster]].append(cluster)

    def html(self) -> Html:
        profiles = [profile for named in self._levels for profile in named.level.profiles]
        notes = {
            "Keywords are much commoner in a cluster than elsewhere.": any(profile.keywords for profile in profiles),
            "Typical rows lie nearest its centre.": any(profile.typical for profile in profiles),
            "A column shows its mean or share inside the cluster, then in all other rows.": any(
                profile.traits for profile in profiles
            ),
            f"The {_DETAILED:,} largest of a level are described.": len(self._levels[-1].clusters) > _DETAILED,
        }
        intro = " ".join(["Largest first; click one to open it.", *(note for note, holds in notes.items() if holds)])
        return section("The clusters", self._lines(0, self._levels[0].clusters), intro=intro)

    def _lines(self, depth: int, clusters: list[int]) -> Content:
        largest = self._levels[depth].sizes[clusters[0]]
        return folded([self._line(depth, cluster, largest) for cluster in clusters], _UNFOLDED, "div.listing")

    def _line(self, depth: int, cluster: int, largest: int) -> Html:
        named, children = self._levels[depth], self._children.get((depth, cluster))
        size, rank, is_own = named.sizes[cluster], named.ranks[cluster], named.level.column == CLUSTER
        change = self._changes.get(cluster) if is_own else None
        summary = tag(
            "summary",
            tag("b.swatch", str(cluster), title=None if is_own else named.level.column),
            tag(
                "span.words",
                named.name(cluster, 6),
                tag("mark", change.relation) if change else None,
                tag("small", f" {counted(len(children), 'cluster')}") if children else None,
            ),
            tag("span.track", tag("i", style=f"width:{size / largest:.0%}")),
            tag("span.size", f"{size:,} ", tag("small", wording.percent(size / self._n_rows))),
        )
        is_open = len(self._levels) == 1 and (len(named.clusters) <= _ALL_OPEN or rank < _OPEN)
        return tag(
            "details.cluster",
            summary,
            self._profile(named, cluster) if rank < _DETAILED and (is_own or not children) else None,
            self._lines(depth + 1, children) if children else None,
            open="" if is_open or (children and not depth and not rank) else None,
            style=f"--c:{named.paint(cluster)}",
        )

    def _profile(self, named: Named, cluster: int) -> Html:
        profile, facts = named.profile(cluster), list[Content]()
        if named.level.column == CLUSTER and cluster in self._classes:
            rows, name = self._classes[cluster]
            facts.append(tag("p", f"{wording.percent(rows / named.sizes[cluster])} are of class ", tag("b", name)))
        if profile.silhouette is not None:
            facts.append(tag("p", f"Silhouette {profile.silhouette:z.2f}", title="Near 1 stands well apart."))
        if profile.typical and not profile.examples:
            facts.append(tag("p", "Typical rows ", ([tag("code", name), " "] for name in profile.typical)))
        examples = [
            tag("li", tag("span", _shortened(text), dir="auto"), " ", tag("code", name))
            for text, name in zip(profile.examples, profile.typical, strict=False)
        ]
        traits = tag("div.traits", map(_trait, profile.traits)) if profile.traits else None
        about = tag("div.about", facts) if facts else None
        return tag(
            "div.profile", (tag("ul.examples", examples), tag("div", traits, about)) if examples else (traits, about)
        )


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_EXAMPLE else f"{text[:_LONGEST_EXAMPLE]}…"


def _trait(trait: Trait) -> Content:
    arrow = tag("i.higher", "▲") if trait.effect > 0 else tag("i.lower", "▼")
    inside, outside = trait_parts(trait)
    tip = f"{trait.effect:+.1f} standard deviations"
    return [tag("span", arrow, trait.feature, title=tip), tag("b", inside), tag("small", f"against {outside}")]
