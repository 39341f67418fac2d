"""Generated rows with the spectrum of sentence embeddings, written a block at a time so that any number will do."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DIMS, RANK, BLOCK_ROWS = 384, 10, 50_000
SPREADS = (np.arange(DIMS, dtype=np.float32) + 10) ** -0.6


def classes(n_rows: int, k: int) -> np.ndarray:
    """Clusters of unequal size, in random order. None is empty."""
    rng = np.random.default_rng(7)
    shares = rng.gamma(2, size=k)
    return rng.permutation(np.r_[np.arange(k), rng.choice(k, n_rows - k, p=shares / shares.sum())])


def blocks(truth: np.ndarray) -> Iterator[np.ndarray]:
    """Unit rows. Thirty clusters make a family, and each spreads along some of a common stock of directions."""
    rng, k = np.random.default_rng(8), int(truth.max()) + 1

    def directions(count: int) -> np.ndarray:
        return rng.standard_normal((count, DIMS), np.float32) * SPREADS

    centers = directions(k // 30 + 1)[np.arange(k) // 30] + 0.7 * directions(k)
    stock, chosen = directions(256), rng.integers(256, size=(k, RANK))
    rotation = np.linalg.qr(rng.standard_normal((DIMS, DIMS), np.float32))[0]
    for own in np.split(truth, range(BLOCK_ROWS, len(truth), BLOCK_ROWS)):
        along = np.zeros((len(own), len(stock)), np.float32)
        np.put_along_axis(along, chosen[own], rng.standard_normal((len(own), RANK), np.float32) / RANK**0.5, 1)
        rows = (centers[own] + along @ stock + directions(len(own))) @ rotation
        yield rows / np.linalg.norm(rows, axis=1, keepdims=True)


def write(path: Path, truth: np.ndarray, dtype: str = "float32") -> None:
    """A .npy or .parquet file."""
    path.parent.mkdir(exist_ok=True)
    typed = ((np.rint(400 * rows).clip(-127, 127) if dtype == "int8" else rows).astype(dtype) for rows in blocks(truth))
    if path.suffix == ".npy":
        with path.open("wb") as file:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (len(truth), DIMS)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(typed)
        return
    schema = pa.schema({"embedding": pa.list_(pa.from_numpy_dtype(dtype), DIMS)})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for rows in typed:
            writer.write(pa.table([pa.FixedSizeListArray.from_arrays(rows.ravel(), DIMS)], schema=schema))
