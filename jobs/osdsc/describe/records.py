"""The description of one clustering, as result.json holds it."""

import base64

import numpy as np
from pydantic import BaseModel, ConfigDict

Overlap = tuple[int, str, int]  # cluster, true class, rows in both


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Trait(_Record):
    """A column's mean inside a cluster and outside it, or with a `value`, the share of rows that have that value.

    `effect` is the gap in pooled standard deviations.
    """

    feature: str
    inside: float
    outside: float
    effect: float
    value: str | None = None


class Profile(_Record):
    """What one cluster is like. `typical` names its most central rows, and `examples` holds their text."""

    cluster: int
    silhouette: float | None = None
    typical: list[str] = []
    traits: list[Trait] = []
    keywords: list[str] = []
    examples: list[str] = []


class Level(_Record):
    """The clusters of one column of the labels. `parents` gives each one's cluster in the next coarser level."""

    column: str
    sizes: list[int]
    profiles: list[Profile] = []
    parents: list[int] = []


class Overview(_Record):
    """One clustering. `sizes` and `overlaps` count every row. `labels` and what follows are the rows on the map.

    `sizes` and `profiles` are those of the column `cluster`. With several levels, `nesting` runs from coarse to fine.
    """

    sizes: list[int]
    overlaps: list[Overlap] = []
    profiles: list[Profile] = []
    nesting: list[Level] = []
    labels: list[int] = []
    classes: list[str | None] = []
    features: list[tuple[str, list[float]]] = []
    sketch: str = ""

    @property
    def levels(self) -> list[Level]:
        """Every level with its profiles, coarsest first."""
        levels = self.nesting or [Level(column="cluster", sizes=self.sizes)]
        own = {"profiles": self.profiles}
        return [level.model_copy(update=own) if level.column == "cluster" else level for level in levels]

    def sketch_points(self) -> np.ndarray:
        """The rows on the map in a few dimensions, (rows, dims) float32."""
        return np.frombuffer(base64.b64decode(self.sketch), "<f4").reshape(len(self.labels), -1)


def largest_first(sizes: list[int] | np.ndarray) -> list[int]:
    """The clusters that have rows. Numbers that were kept from an earlier model follow no order, and leave gaps."""
    return np.argsort(-np.asarray(sizes), kind="stable")[: np.count_nonzero(sizes)].tolist()
