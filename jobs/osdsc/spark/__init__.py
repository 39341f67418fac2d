"""Clustering on Spark. `package`, `sizing` and `warm_up` work where Spark is not installed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from osdsc.spark.estimator import SpectralClustering, SpectralClusteringModel

__all__ = ["SpectralClustering", "SpectralClusteringModel"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("osdsc.spark.estimator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
