"""From Arrow's batches to matrices. Spark runs this in workers of their own, so it imports as little as it can."""

import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from osdsc.errors import InputError

_BLOCK_BYTES = 2**23  # The JVM copies a block many times on its way to Python, and its heap may be 1 GB.


def to_matrix(arrays: pa.Array, dims: int) -> np.ndarray:
    """(rows, dims). A null array, or a null in one, becomes NaN."""
    lengths = arrays.value_lengths().fill_null(-1).to_numpy()
    _check_lengths(lengths[lengths >= 0], dims)
    values = arrays.flatten().to_numpy(zero_copy_only=False).reshape(-1, dims)
    if not arrays.null_count:
        return values
    points = np.full((len(arrays), dims), np.nan, values.dtype)
    points[lengths >= 0] = values
    return points


def stack_cells(cells: np.ndarray, dims: int) -> np.ndarray:
    """The same, from the arrays or Nones that pandas holds."""
    is_given = np.fromiter((cell is not None for cell in cells), bool, len(cells))
    _check_lengths(np.fromiter(map(len, given := cells[is_given]), int, len(given)), dims)
    values = np.concatenate([np.empty(0, np.float32), *given]).reshape(-1, dims)
    points = np.full((len(cells), dims), np.nan, values.dtype)
    points[is_given] = values
    return points


def _check_lengths(lengths: np.ndarray, dims: int) -> None:
    if len(wrong := lengths[lengths != dims]):
        raise InputError(f"every row needs {dims:,} features, and one has {wrong[0]:,}")


def pack_batches(dims: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    def packed(pending: list[pa.RecordBatch]) -> pa.RecordBatch:
        arrays, *others = (part.combine_chunks() for part in pa.Table.from_batches(pending).columns)
        block = [to_matrix(arrays, dims), *(other.to_numpy(zero_copy_only=False) for other in others)]
        return pa.record_batch({"block": pa.array([pickle.dumps(block)], pa.binary())})

    pending: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        pending.append(batch)
        if sum(part.nbytes for part in pending) >= _BLOCK_BYTES:
            yield packed(pending)
            pending = []
    if pending:
        yield packed(pending)
