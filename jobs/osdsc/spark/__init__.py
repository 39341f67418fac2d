"""Clustering on Spark. `package`, `sizing` and `warm_up` work where Spark is not installed."""
