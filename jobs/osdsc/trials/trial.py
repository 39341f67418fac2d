"""One piece of work, as trial.json holds it."""

import os
from collections import Counter
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from osdsc.describe import EXAMPLES
from osdsc.errors import InputError
from osdsc.io import DataSpec, Source
from osdsc.io.label_files import check_clusters_output, check_labels_output, check_output
from osdsc.settings import Clustering, Section
from osdsc.trials.stored import FORMAT, read_record


def absolute(address: str | None, folder: Path = Path()) -> str | None:
    """Where a path that starts at `folder` leads. A closing slash, which marks a folder, is kept."""
    if not address or "://" in address:
        return address
    return os.path.normpath(folder.resolve() / Path(address).expanduser()) + "/" * address.endswith("/")


class Output(Section):
    """What a trial saves."""

    labels: str | None = Field(
        default=None, description="A .npy, .csv or .parquet file, or a folder ending in /; unset, in the run folder."
    )
    model: str | None = Field(default=None, description="A file for a model that can label new rows.")
    embedding: str | None = Field(default=None, description="A .npz file for the embedding and its eigenvalues.")
    clusters: str | None = Field(default=None, description="A .csv or .parquet file with a row for each cluster.")


class Trial(Section):
    """One piece of work. `model`, `previous` and `labels` are inputs: what the trial writes is under `output`."""

    format: int = FORMAT
    task: Literal["fit", "predict", "score"] = "fit"
    data: DataSpec
    clustering: Clustering = Field(default_factory=Clustering)
    output: Output = Field(default_factory=Output)
    model: str | None = None  # To predict with.
    labels: str | None = None  # To score.
    previous: str | None = None  # A model to carry on from.
    confidence: bool = False
    overview: bool = False  # Whether to describe the clusters for a report.
    examples: NonNegativeInt = EXAMPLES

    @classmethod
    def parse(cls, content: bytes, origin: str) -> Self:
        return read_record(cls, "trial", content, origin)

    @model_validator(mode="after")
    def _has_the_inputs_of_its_task(self) -> Self:
        if (bool(self.model), bool(self.labels)) != (self.task == "predict", self.task == "score"):
            raise ValueError("task: predict takes a model, task: score takes labels, and task: fit takes neither")
        return self

    @property
    def describes(self) -> bool:
        """Whether anything needs to know what the clusters are like."""
        return self.task != "score" and bool(self.overview or self.output.clusters or self.data.text)

    @property
    def data_to_read(self) -> DataSpec:
        return self.data.described() if self.overview or self.output.clusters else self.data

    @property
    def precise_scores(self) -> bool:
        """Beside a clustering, the silhouette settles for a small sample, so that it adds little to the time."""
        return self.task == "score"

    def with_absolute_paths(self) -> Self:
        """The same trial, for processes that start in another folder."""
        output = Output(**{name: absolute(address) for name, address in self.output})
        files = {"output": output} | {name: absolute(getattr(self, name)) for name in ("model", "previous", "labels")}
        return self.model_copy(update={"data": self.data.relative_to(Path()), **files})

    def check_outputs(self, source: Source, *others: str) -> None:
        """Refuse, before any work, an output that cannot be written or would replace an input or another output."""
        if self.output.model and self.data.graph:
            raise InputError("a model labels new rows by their features, and a graph has none: leave out the model")
        if self.previous and self.data.graph:
            raise InputError("a previous model places rows by their features, and a graph has none: leave it out")
        if self.output.embedding and (self.clustering.method == "kmeans" or self.clustering.solver == "none"):
            raise InputError("there is no embedding to save under method: kmeans or solver: none")
        outputs = [*(address for _, address in self.output if address), *others]
        for address in outputs:
            if address == self.output.labels:
                check_labels_output(address, source, self.confidence)
            else:
                (check_clusters_output if address == self.output.clusters else check_output)(address, source)
        # A model may replace the one that it carries on from, since it appears whole or not at all.
        renews = self.previous and os.path.realpath(self.previous) == os.path.realpath(self.output.model or "")
        files = [*outputs, *filter(None, [self.model, None if renews else self.previous])]
        for address, count in Counter(map(os.path.realpath, files)).items():
            if count > 1:
                raise InputError(f"{address} is named twice: the model and each output need a file of their own")
