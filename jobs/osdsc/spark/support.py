"""What Spark's tasks can do. Free of numba and pyspark, so that the command can ask before it starts a job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from osdsc.errors import InputError
from osdsc.features import stays_sparse
from osdsc.io import Source
from osdsc.settings import Clustering
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    from osdsc.io.formats.edges import EdgeList

_STORED_BYTES = 12
DISTRIBUTED_SEARCHES = ("auto", "cells", "annoy")


def edge_list(trial: Trial, source: Source) -> EdgeList | None:
    """The graph to cluster, if tasks can read it."""
    if not trial.data.graph or trial.task != "fit" or trial.clustering.coarsen == "driver":
        return None
    from osdsc.io.formats.edges import EdgeList

    return source.reader if isinstance(source.reader, EdgeList) else None


def works_sparse(source: Source) -> bool:
    """Whether the rows are stored as sparse, and are clustered so."""
    return source.is_sparse and stays_sparse(source.n_features, source.n_features, source.row_bytes / _STORED_BYTES)


def is_distributed(trial: Trial, source: Source) -> bool:
    """Whether rows are spread over tasks. Sparse ones are under the usual settings; the driver takes the others."""
    settings = trial.clustering
    is_usual = settings.method == "spectral" and settings.scale != "standard" and settings.search in ("auto", "exact")
    return not trial.data.graph and (trial.task == "predict" or is_usual or not works_sparse(source))


def check_trial(trial: Trial, source: Source) -> None:
    """Refuse a trial that Spark cannot run."""
    if trial.task == "fit" and trial.data.graph:
        trial.clustering.check_graph()
    elif trial.task == "fit" and is_distributed(trial, source):
        if not works_sparse(source):
            check_search(trial.clustering)
        check_previous(trial.clustering, bool(trial.previous))


def check_previous(settings: Clustering, has_previous: bool) -> None:
    if has_previous and settings.method == "kmeans":
        raise InputError("on Spark, method: kmeans cannot carry on from a previous model: leave out one or the other")


def check_search(settings: Clustering) -> None:
    """Refuse a search that cannot be spread over tasks."""
    if settings.search not in DISTRIBUTED_SEARCHES:
        raise InputError(
            f"search: {settings.search} needs every row in one process, so it cannot run on Spark: "
            "use search: cells or annoy, or run without a master"
        )
