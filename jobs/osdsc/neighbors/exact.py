"""Exact neighbours: a scan of one cell that holds every point."""

import numpy as np

from osdsc.features.rounding import Points
from osdsc.neighbors import Neighbors
from osdsc.neighbors.scan import PackedCells
from osdsc.runtime.grouping import Groups
from osdsc.runtime.threads import in_blocks

_SLICE_ROWS = 2**14  # With too few queries to share out, the threads share out the points.
_FEW_QUERIES = 256


def nearest(points: Points, queries: Points, k: int) -> Neighbors:
    """The k nearest points to each query."""
    if len(queries) > _FEW_QUERIES or len(points) <= _SLICE_ROWS:
        return _scan_all(points, queries, k)

    def search_slice(start: int, stop: int) -> Neighbors:
        ids, distances = _scan_all(points[start:stop], queries, k)
        return Neighbors(np.where(ids < 0, -1, ids + start), distances)

    return merge(in_blocks(search_slice, len(points), _SLICE_ROWS), k)


def nearest_others(points: Points, k: int, n_asking: int | None = None) -> Neighbors:
    """The k nearest other points to each point, or to each of the first `n_asking`."""
    rows = np.arange(n_asking or len(points), dtype=np.int32)
    return _one_cell(points).scan_own(rows, np.zeros((len(rows), 1), np.int32), k)


def merge(parts: list[Neighbors], k: int) -> Neighbors:
    """The best k from searches of disjoint sets of points."""
    ids, distances = (np.concatenate(columns, axis=1) for columns in zip(*parts, strict=True))
    keys = distances.view(np.int32).astype(np.int64) << 32 | ids.view(np.uint32)
    best = np.sort(keys, axis=1)[:, :k]
    return Neighbors(best.astype(np.int32), (best >> 32).astype(np.int32).view(np.float32))


def _scan_all(points: Points, queries: Points, k: int) -> Neighbors:
    rows = np.arange(len(queries), dtype=np.int32)
    return _one_cell(points).scan(queries, rows, np.zeros((len(rows), 1), np.int32), k)


def _one_cell(points: Points) -> PackedCells:
    return PackedCells(points, Groups(np.arange(len(points), dtype=np.int32), np.array([0, len(points)])))
