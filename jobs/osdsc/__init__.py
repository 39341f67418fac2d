"""Spectral clustering: the stages, the readers, the scores and the job that Spark runs."""

__version__ = "0.1.0"
