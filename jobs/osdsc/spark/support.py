"""What Spark's tasks can do. Free of numba and pyspark, so that the command can ask before it starts a job."""

from osdsc.errors import InputError
from osdsc.io import Source
from osdsc.settings import Clustering
from osdsc.trials.trial import Trial

DISTRIBUTED_SEARCHES = ("auto", "cells", "annoy")


def is_distributed(trial: Trial, source: Source) -> bool:
    """Whether the rows are spread over tasks. The driver takes a graph or a sparse input alone, with any settings."""
    return not (trial.data.graph or source.is_sparse)


def check_trial(trial: Trial, source: Source) -> None:
    """Refuse a trial that Spark cannot run."""
    if trial.task == "fit" and is_distributed(trial, source):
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
