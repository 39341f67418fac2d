"""Rows from all over an input that may be far too large to read, or even to count."""

import time

import numpy as np

from osdsc.io.formats.reader import Span, reading
from osdsc.io.source import Source

_PLACES = 256  # An input may be sorted by cluster, and then each place shows only one.
_MOST_SPANS = 100_000
_SMALLEST_SPAN_BYTES = 1 << 16
_LARGEST_READ_BYTES = 1 << 30
_SECONDS = 20  # For formats in which reaching a row means decoding many others.


def spread_sample(source: Source, n_rows: int) -> np.ndarray:
    """Up to about `n_rows` finite rows of a dense input; none if it cannot be read in parts that fit in memory."""
    reader, rng, deadline = source._reader, np.random.default_rng(0), time.monotonic() + _SECONDS
    is_small = source.estimated_rows * source.row_bytes <= _LARGEST_READ_BYTES
    if is_small and (source.spec.rows or source.estimated_rows <= n_rows):  # Spans know nothing of `rows`.
        return _finite(source.read().points, n_rows, rng)

    files = [source._files[place] for place in rng.permutation(len(source._files))[:_PLACES]]
    places_a_file, rows_a_place = _PLACES // len(files), -(-n_rows // (_PLACES // len(files) * len(files)))
    bytes_read_a_byte = source.estimated_rows * source.row_bytes / sum(file.size for file in source._files)
    parts = [np.empty((0, source.n_features), np.float32)]
    for file in files:
        file_bytes = file.size * bytes_read_a_byte
        with reading(file.uri):
            spans = reader.spans(file, max(_SMALLEST_SPAN_BYTES, int(file_bytes * len(files) / _MOST_SPANS)))
            chosen = rng.permutation(len(spans))[:places_a_file]
            share = rows_a_place * places_a_file // max(1, len(chosen))
            for place in chosen:
                span = _head(spans[place], share)
                if span.rows is not None or file_bytes / len(spans) <= _LARGEST_READ_BYTES:
                    parts.append(_finite(reader.read(span).points, share, rng))
                if time.monotonic() > deadline:
                    return np.concatenate(parts)
    return np.concatenate(parts)


def _head(span: Span, n_rows: int) -> Span:
    """Only a span that is measured in rows can be cut short."""
    if span.table is None and span.rows == span.stop - span.start > n_rows:
        return span._replace(stop=span.start + n_rows, rows=n_rows)
    return span


def _finite(points: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    points = points[rng.permutation(len(points))[:n_rows]]
    return points[np.isfinite(points).all(axis=1)]
