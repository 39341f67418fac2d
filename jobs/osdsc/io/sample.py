"""Rows from all over an input that may be far too large to read, or even to count."""

import math
import time
from collections.abc import Iterator

import numpy as np

from osdsc.io.formats.reader import Span, reading
from osdsc.io.source import Source

_PLACES = 256  # An input may be sorted by cluster, and then each place shows only one.
_FEWEST_ROWS_A_PLACE = 128  # So that a few places are enough if time runs out.
_MOST_SPANS = 100_000
_SMALLEST_SPAN_BYTES = 1 << 16
_LARGEST_READ_BYTES = 1 << 30
_SECONDS = 20  # For slow links, and formats in which reaching a row means decoding many others.


def spread_sample(source: Source, n_rows: int) -> np.ndarray:
    """Up to about `n_rows` finite rows of a dense input; none if it cannot be read in parts that fit in memory."""
    rng, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
    is_small = source.estimated_rows * source.row_bytes <= _LARGEST_READ_BYTES
    if is_small and (source.spec.rows or source.estimated_rows <= n_rows):  # Spans know nothing of `rows`.
        return _finite(source.read().points, n_rows, rng)

    parts = [np.empty((0, source.n_features), np.float32)]
    with reading(source.name):
        for span, share in _places(source, n_rows, rng):
            parts.append(_finite(source._reader.read(_head(span, share)).points, share, rng))
            if time.monotonic() > deadline:
                break
    return _finite(np.concatenate(parts), n_rows, rng)


def _places(source: Source, n_rows: int, rng: np.random.Generator) -> Iterator[tuple[Span, int]]:
    """Spans in a random order, each with the rows to take from it."""
    files = [source._files[place] for place in rng.permutation(len(source._files))[:_PLACES]]
    expansion = source.estimated_rows * source.row_bytes / sum(file.size for file in source._files)
    for file in files:
        file_bytes = file.size * expansion
        spans = source._reader.spans(file, max(_SMALLEST_SPAN_BYTES, int(file_bytes * len(files) / _MOST_SPANS)))
        chosen = [spans[place] for place in rng.permutation(len(spans))[: _PLACES // len(files)]]
        for span in chosen:
            if span.rows is not None or file_bytes / len(spans) <= _LARGEST_READ_BYTES:
                yield span, max(_FEWEST_ROWS_A_PLACE, math.ceil(n_rows / len(files) / len(chosen)))


def _head(span: Span, n_rows: int) -> Span:
    """Only a span that is measured in rows can be cut short."""
    if span.table is None and span.rows == span.stop - span.start > n_rows:
        return span._replace(stop=span.start + n_rows, rows=n_rows)
    return span


def _finite(points: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    points = points[rng.permutation(len(points))[:n_rows]]
    return points[np.isfinite(points).all(axis=1)]
