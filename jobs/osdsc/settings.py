"""Every clustering setting, defined once for YAML, `--set`, the estimators and the docs."""

import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from osdsc.errors import InputError

Auto = Literal["auto"]

_NEIGHBORS = (10, 15)
_FEW_ROWS = 100_000
_PLANNED_CLUSTERS = 250
_AS_PUBLISHED = {"scale": "none", "project": "none", "n_neighbors": 10, "kernel": "gaussian", "assign_labels": "kmeans"}
PRESETS: dict[str, dict[str, object]] = {
    "thesis": {**_AS_PUBLISHED, "search": "annoy", "solver": "svd"},
    "jupsc": {**_AS_PUBLISHED, "search": "exact", "solver": "arpack"},
}


def _listed_counts(value: Any) -> list[int]:
    """The distinct numbers, ascending, of a list or of text such as 25,1000. Nothing for any other value."""
    parts = (
        value.split(",")
        if isinstance(value, str) and "," in value
        else value
        if isinstance(value, list | tuple)
        else ()
    )
    if not all(re.fullmatch(r"\s*[1-9]\d{0,9}\s*", str(part)) for part in parts):
        raise ValueError(f"n_clusters: {value} is no list of levels such as 25,1000; write one number without commas")
    return sorted({int(part) for part in parts})


class Section(BaseModel):
    """A block of settings: immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Clustering(Section):
    """How rows are clustered."""

    n_clusters: PositiveInt | Auto = Field(
        default="auto",
        description="Number of clusters; auto or a range such as 20-100 chooses it, and 25,1000 gives nested levels.",
    )
    min_clusters: PositiveInt = Field(default=1, description="The fewest clusters that auto considers.")
    max_clusters: PositiveInt | None = Field(default=None, description="The most that it considers; unset, no limit.")
    min_cluster_size: PositiveInt = Field(default=1, description="Smaller groups join a neighbouring cluster.")
    max_cluster_size: PositiveInt | None = Field(
        default=None, description="Larger clusters are split; unset, no limit."
    )
    levels: bool | tuple[PositiveInt, ...] = Field(
        default=False, description="With auto, true adds the coarser and finer levels that the data supports."
    )
    seed: NonNegativeInt = Field(default=0, description="Fixes the labels, whatever the thread count.")
    threads: PositiveInt | Auto = Field(default="auto", description="Threads in this process; auto uses every core.")
    preset: Literal["thesis", "jupsc"] | None = Field(
        default=None, description="A paper's method. Settings given beside it win."
    )
    method: Literal["spectral", "kmeans"] = Field(
        default="spectral", description="kmeans skips the graph: a baseline to compare against."
    )

    metric: Literal["euclidean", "cosine"] = Field(default="euclidean", description="Distance between rows.")
    scale: Literal["auto", "none", "standard"] = Field(
        default="auto", description="Standardise the columns; auto does when they are in different units."
    )
    project: PositiveInt | Literal["auto", "none"] = Field(
        default="auto", description="Principal components to keep; auto cuts wide data at its noise floor."
    )

    n_neighbors: PositiveInt | Auto = Field(
        default="auto", description="Neighbours of each row in the graph; auto is 15, falling to 10 on large data."
    )
    search: Literal["auto", "exact", "kdtree", "cells", "annoy", "hnsw", "lsh"] = Field(
        default="auto", description="Neighbour search; auto is exact for few rows and cells for many."
    )
    probes: PositiveInt | Auto = Field(
        default="auto", description="Cells searched for each row; auto measures what a sample needs."
    )
    trees: PositiveInt = Field(default=10, description="Trees in an Annoy index, or hash tables for lsh.")
    search_k: PositiveInt | Auto = Field(default="auto", description="Nodes that an Annoy query inspects.")

    kernel: Literal["local", "gaussian", "laplacian", "cosine", "connectivity"] = Field(
        default="local", description="Edge weights; local is a Gaussian scaled by each row's own neighbours."
    )
    sigma: PositiveFloat | None = Field(
        default=None, description="Width of the gaussian or laplacian kernel; unset, it comes from the distances."
    )
    gamma: PositiveFloat | None = Field(default=None, description="The kernel's coefficient, instead of sigma.")
    symmetrize: Literal["union", "mutual"] = Field(
        default="union", description="Keep an edge that either end lists, or only one that both list."
    )

    laplacian: Literal["symmetric", "random_walk", "unnormalized"] = Field(
        default="symmetric", description="The graph Laplacian whose eigenvectors embed the rows."
    )
    solver: Literal["multilevel", "arpack", "lobpcg", "svd", "nystrom", "none"] = Field(
        default="multilevel", description="Eigensolver; none cuts the graph without eigenvectors."
    )
    assign_labels: Literal["cut", "qr", "kmeans"] = Field(
        default="cut", description="From eigenvectors to labels: cut search, pivoted QR, or k-means++ on unit rows."
    )
    coarsen: Literal["auto", "driver", "spark"] = Field(
        default="auto", description="Where a Spark run shrinks the graph; auto uses the driver while it fits."
    )

    def neighbor_count(self, n_rows: int) -> int:
        """The length of each list among this many rows. More rows average out the noise of shorter lists."""
        usual = max(min(round(_NEIGHBORS[1] * (_FEW_ROWS / max(n_rows, 1)) ** 0.5), _NEIGHBORS[1]), _NEIGHBORS[0])
        return min(usual if self.n_neighbors == "auto" else self.n_neighbors, n_rows - 1)

    def for_search(self, n_rows: int) -> Self:
        """With the lists' length fixed by the whole input, whatever share of it one search sees."""
        return self.model_copy(update={"n_neighbors": max(self.neighbor_count(n_rows), 1)})

    @property
    def fewest_clusters(self) -> int:
        return self.min_clusters if self.n_clusters == "auto" else self.n_clusters

    @property
    def has_ceiling(self) -> bool:
        return self.n_clusters != "auto" or self.max_clusters is not None

    @property
    def most_clusters(self) -> int:
        """How many clusters to plan for. With no ceiling, more may yet be found."""
        return (
            self.max_clusters or max(_PLANNED_CLUSTERS, self.min_clusters)
            if self.n_clusters == "auto"
            else self.n_clusters
        )

    def check_count(self, count: int, things: str) -> None:
        """Refuse more clusters than there are things to put in them."""
        if count < (k := self.fewest_clusters):
            raise InputError(f"cannot make k = {k:,} clusters from {count:,} {things}")

    def check_graph(self) -> None:
        if self.method == "kmeans":
            raise InputError("method: kmeans needs features, and this input is a graph")

    def check_distinct_count(self, count: int) -> None:
        self.check_count(count, "distinct row" + "s" * (count != 1))

    def check_row_count(self, n_rows: int) -> None:
        self.check_count(n_rows, "rows")
        if self.has_ceiling and n_rows > self.most_clusters * (self.max_cluster_size or n_rows):
            raise InputError(
                f"{n_rows:,} rows are too many for {self.most_clusters:,} clusters "
                f"of max_cluster_size {self.max_cluster_size:,}"
            )
        if n_rows < (k := self.fewest_clusters) * self.min_cluster_size:
            raise InputError(
                f"{n_rows:,} rows are too few for {k:,} clusters of min_cluster_size {self.min_cluster_size:,}"
            )

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        """A preset, a range of k and a list of k each stand for several settings."""
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("preset"), str):
            given = PRESETS.get(given["preset"], {}) | given
        if ends := re.fullmatch(r"\s*(\d{1,10})\s*-\s*(\d{1,10})\s*", str(given.get("n_clusters"))):
            if given.get("min_clusters", 1) != 1 or given.get("max_clusters") is not None:
                raise ValueError("a range of n_clusters sets min_clusters and max_clusters; give one or the other")
            if not 0 < int(ends[1]) <= int(ends[2]):
                raise ValueError(f"n_clusters: the range {ends[0].strip()} must rise from 1 or more, as 20-100 does")
            given = given | {"n_clusters": "auto", "min_clusters": int(ends[1]), "max_clusters": int(ends[2])}
        if len(ks := _listed_counts(given.get("n_clusters"))):
            if given.get("levels"):
                raise ValueError("a list of n_clusters sets levels; give one or the other")
            given = given | {"n_clusters": ks[-1], "levels": tuple(ks[:-1]) or False}
        return given

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if self.method == "kmeans" and self.n_clusters == "auto":
            raise ValueError("method: kmeans cannot choose the number of clusters; give n_clusters")
        if self.max_clusters is not None and self.min_clusters > self.max_clusters:
            raise ValueError(f"no k is at least {self.min_clusters:,} and at most {self.max_clusters:,}")
        if self.levels and (self.levels is True) != (self.n_clusters == "auto"):
            raise ValueError("levels: true needs n_clusters: auto; with a given k, list the levels, as in 25,1000")
        if isinstance(self.levels, tuple) and max(self.levels, default=0) >= self.most_clusters:
            raise ValueError("levels lists coarser levels, so each must be less than n_clusters")
        if self.min_cluster_size > (self.max_cluster_size or self.min_cluster_size):
            raise ValueError("min_cluster_size is more than max_cluster_size")
        if self.sigma and self.gamma:
            raise ValueError("sigma and gamma both set the kernel's width; give one")
        if (self.sigma or self.gamma) and self.kernel not in ("gaussian", "laplacian"):
            raise ValueError(f"kernel: {self.kernel} takes no sigma or gamma; they need kernel: gaussian or laplacian")
        if self.kernel == "cosine" and self.metric != "cosine":
            raise ValueError("kernel: cosine needs metric: cosine")
        shaping = {
            "min_cluster_size": self.min_cluster_size > 1,
            "max_cluster_size": self.max_cluster_size,
            "levels": self.levels,
        }
        for name, is_set in shaping.items():
            if is_set and (self.assign_labels != "cut" or self.method == "kmeans"):
                raise ValueError(f"{name} needs method: spectral and assign_labels: cut")
        if self.solver == "none" and self.assign_labels != "cut":
            raise ValueError(f"assign_labels: {self.assign_labels} needs eigenvectors, and solver: none finds none")
        if self.solver == "none" and self.laplacian == "unnormalized":
            raise ValueError("solver: none minimises the normalised cut; laplacian: unnormalized needs an eigensolver")
        return self
