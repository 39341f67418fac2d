"""The table with a row for each cluster, largest first."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from osdsc.describe.records import Overview, Profile, Trait, largest_first
from osdsc.io.table import as_arrow
from osdsc.levels import CLUSTER
from osdsc.runtime import wording

if TYPE_CHECKING:
    import pyarrow as pa

    from osdsc.changes import Change

_SEPARATORS = {"examples": "\n", "traits": "\n"}


def trait_parts(trait: Trait) -> tuple[str, str]:
    """What the cluster's rows have, and what the others have."""
    if trait.value is None:
        return wording.contrasted(trait.inside, trait.outside)
    return f"{wording.percent(trait.inside, 0)} {trait.value}", wording.percent(trait.outside, 0)


def trait_text(trait: Trait) -> str:
    return "{}: {}, against {} elsewhere".format(trait.feature, *trait_parts(trait))


def cluster_names(overview: Overview) -> dict[int, str]:
    """A few keywords, for each cluster that has any."""
    return {profile.cluster: ", ".join(profile.keywords[:3]) for profile in overview.profiles if profile.keywords}


def cluster_columns(overview: Overview, changes: list[Change]) -> dict[str, list[Any]]:
    """A coarser level's column holds the parent, and a finer one's lists the parts. With no text, examples are ids."""
    clusters, by_cluster = largest_first(overview.sizes), {profile.cluster: profile for profile in overview.profiles}
    profiles = [by_cluster.get(cluster) or Profile(cluster=cluster) for cluster in clusters]
    columns: dict[str, list[Any]] = {
        CLUSTER: clusters,
        "size": [overview.sizes[cluster] for cluster in clusters],
        "keywords": [profile.keywords for profile in profiles],
        "examples": [profile.examples or profile.typical for profile in profiles],
        "traits": [list(map(trait_text, profile.traits)) for profile in profiles],
    }
    levels = overview.levels
    own = [level.column for level in levels].index(CLUSTER)
    for depth in range(own - 1, -1, -1):
        columns[levels[depth].column] = [
            levels[depth + 1].parents[below] for below in columns[levels[depth + 1].column]
        ]
    parts = [[cluster] for cluster in clusters]
    for level in levels[own + 1 :]:
        children = defaultdict(list)
        for child, parent in enumerate(level.parents):
            children[parent].append(child)
        columns[level.column] = parts = [[child for part in some for child in children[part]] for some in parts]
    if changes:
        kinds = {change.cluster: change.kind for change in changes}
        columns["change"] = [kinds[cluster] for cluster in clusters]
    return columns


def cluster_frame(overview: Overview, changes: list[Change]) -> pa.Table:
    """With each list as text, so that a spreadsheet can show it."""
    import pyarrow as pa

    def column(name: str, cells: list[Any]) -> pa.Array:
        if all(isinstance(cell, int) for cell in cells):
            return as_arrow(np.array(cells, np.int64))
        joined = [cell if isinstance(cell, str) else _SEPARATORS.get(name, ", ").join(map(str, cell)) for cell in cells]
        return as_arrow(np.array(joined, object))

    columns = cluster_columns(overview, changes)
    return pa.Table.from_arrays([column(*pair) for pair in columns.items()], list(columns))
