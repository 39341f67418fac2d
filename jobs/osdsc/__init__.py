"""Spectral clustering: the stages, the readers, the scores and the job that Spark runs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from osdsc.estimator import SpectralClustering

__version__ = "0.2.0"
__all__ = ["SpectralClustering"]


def __getattr__(name: str) -> type:
    # On first use, since scikit-learn takes longer to import than a small input takes to cluster.
    if name == "SpectralClustering":
        return import_module("osdsc.estimator").SpectralClustering
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
