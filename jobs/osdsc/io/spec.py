"""The `data:` section of a config, which is also the data options of every command."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from osdsc.settings import Section

Format = Literal[
    "csv", "parquet", "npy", "npz", "libsvm", "arff", "jsonl", "mtx", "edges",
    "arrow", "xlsx", "hdf5", "safetensors", "fvecs", "bvecs",
]  # fmt: skip
Dataset = Literal["iris", "digits", "mnist", "fashion-mnist", "cifar10"]


def _name(given: Any) -> Any:
    return str(given) if type(given) in (int, float) else given


def _names(given: Any) -> Any:
    given = _name(given)
    return [name.strip() for name in given.split(",") if name.strip()] if isinstance(given, str) else given


Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_names)]


class Generate(Section):
    """Synthetic rows, with their true clusters."""

    kind: Literal["uniform", "blobs", "moons", "rings", "subspaces"] = Field(description="The shape of the data.")
    n: int = Field(gt=0, le=3_000_000_000, description="Number of rows.")
    dims: int = Field(default=2, gt=0, le=100_000, description="Number of columns.")
    centers: int | None = Field(
        default=None, gt=0, le=100_000, description="Number of clusters; unset, 2 moons or rings and 3 of the others."
    )
    sizes: tuple[PositiveInt, ...] | None = Field(
        default=None, min_length=1, description="Relative size of each cluster; unset, they are equal."
    )
    spread: NonNegativeFloat | None = Field(
        default=None, description="Standard deviation of the noise; unset, 1 for blobs and 0.05 for the others."
    )
    rank: PositiveInt = Field(default=2, description="Dimensions of each cluster's subspace.")
    seed: NonNegativeInt = Field(default=0, description="Fixes the rows, however they are split among tasks.")

    @property
    def n_clusters(self) -> int:
        return self.centers or len(self.sizes or ()) or (2 if self.kind in ("moons", "rings") else 3)

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.sizes and len(self.sizes) != self.n_clusters:
            raise ValueError(f"sizes lists {len(self.sizes)} clusters but centers is {self.centers}")
        if self.kind in ("moons", "rings") and self.dims < 2:
            raise ValueError(f"{self.kind} need at least 2 dims")
        if self.kind == "subspaces" and self.rank > self.dims:
            raise ValueError(f"rank {self.rank} is more than dims {self.dims}")
        return self


class DataSpec(Section):
    """Which rows to cluster, and how to read them."""

    path: str | None = Field(default=None, min_length=1, description="A file, folder or glob, local or s3://.")
    dataset: Dataset | None = Field(default=None, description="A named data set, with its classes.")
    generate: Generate | None = Field(default=None, description="Synthetic rows.")

    id: Name | None = Field(default=None, description="The column that names each row in the labels.")
    text: Name | None = Field(
        default=None, description="A column of text that describes the rows. It is never a feature."
    )
    truth: Name | None = Field(default=None, description="A column or file of true classes, to score against.")
    columns: Names = Field(default=(), description="The feature columns; unset, the numeric ones but ids.")
    exclude: Names = Field(default=(), description="Columns that are not features.")
    categories: Names = Field(default=(), description="Feature columns whose numbers or words are categories.")
    keep_columns: bool = Field(default=False, description="Write the input's columns beside the labels.")
    rows: PositiveInt | None = Field(default=None, description="Use only this many rows, from the top.")
    graph: bool = Field(default=False, description="Read the input as an affinity matrix or an edge list.")
    bipartite: bool = Field(default=False, description="The graph's two columns, or sides, name different things.")
    affinities: bool = Field(default=False, description="The graph holds affinities, though they look like distances.")
    missing: Names = Field(default=(), description="Codes for a missing value, such as -999.")
    impute: Literal["none", "median"] = Field(
        default="none", description="median fills missing values; none gives their rows the label -1."
    )

    format: Format | None = Field(default=None, description="The file format, when its name does not tell.")
    delimiter: str | None = Field(
        default=None,
        pattern=r"^([\t -~]|tab|space|\\t)$",
        description="What separates fields: a character, tab or space.",
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    header: bool | None = Field(default=None, description="Whether the table starts with column names.")
    skip_rows: NonNegativeInt | None = Field(default=None, description="Lines above the table, such as a title.")
    quotes: bool | None = Field(default=None, description="Whether quote marks enclose fields, or are plain text.")
    sheet: Name | None = Field(default=None, description="The sheet of a workbook, by name or position.")
    encoding: str = Field(default="utf-8", description="The encoding of a text file, such as cp1252 or utf-16.")

    _is_described: bool = PrivateAttr(default=False)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding") from None
        return encoding

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.dataset, self.generate)) != 1:
            raise ValueError("give exactly one of path, dataset and generate")
        if self.graph and self.path is None:
            raise ValueError("graph needs a path")
        if (self.bipartite or self.affinities) and not self.graph:
            raise ValueError(f"{'bipartite' if self.bipartite else 'affinities'} describes a graph: give graph too")
        return self

    @property
    def named_columns(self) -> list[str]:
        return [
            name for name in (self.id, self.text, self.truth, *self.columns, *self.exclude, *self.categories) if name
        ]

    @property
    def is_described(self) -> bool:
        return self._is_described

    def described(self) -> Self:
        """The same data, read with the columns that are no features but could describe a cluster."""
        spec = self.model_copy()
        spec._is_described = True
        return spec

    def relative_to(self, folder: Path) -> Self:
        """The same data with absolute paths, given that relative ones start at `folder`."""

        def located(path: str) -> str:
            return path if "://" in path else str(folder.absolute() / Path(path).expanduser())

        changes = {"path": located(self.path)} if self.path else {}
        # A bare word may be a column, which wins over a file of that name.
        if self.truth and {".", "/"} & set(self.truth) and Path(located(self.truth)).exists():
            changes["truth"] = located(self.truth)
        return self.model_copy(update=changes)
