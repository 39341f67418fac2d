"""What each cluster is like, from a bounded sample of its rows: keywords, typical rows and traits."""

EXAMPLES = 5
"""Typical rows of each cluster, unless another number is asked for."""
