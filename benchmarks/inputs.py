"""The benchmark inputs, by name. The method was tuned on some of these kinds, but on none of the generated draws."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import embeddings
import numpy as np
from scipy import sparse

from osdsc.io import DataSpec, open_source

SCRATCH = tempfile.TemporaryDirectory(prefix="osdsc-benchmarks-")
Labelled = tuple[Any, np.ndarray]


class Input(NamedTuple):
    path: Path
    truth: np.ndarray
    dims: int

    @property
    def k(self) -> int:
        return int(self.truth.max()) + 1

    @property
    def title(self) -> str:
        return f"{self.path.stem.rstrip('-0123456789')}, {len(self.truth):,} x {self.dims:,}"

    def points(self) -> Any:
        return sparse.load_npz(self.path) if self.path.suffix == ".npz" else np.load(self.path)


def read(**spec: Any) -> Labelled:
    table = open_source(DataSpec(**spec)).read()
    return np.asarray(table.points, np.float32), np.unique(table.truth, return_inverse=True)[1]


def generated(kind: str, n: int, **recipe: Any) -> Labelled:
    return read(generate={"kind": kind, "n": n, "seed": 7, **recipe})


def repeated(n: int) -> Labelled:
    """Each distinct row comes about twenty times."""
    points, truth = generated("blobs", n // 20, dims=10, centers=6, spread=2.5)
    rows = np.random.default_rng(7).integers(len(truth), size=n)
    return points[rows], truth[rows]


def documents(n: int) -> Labelled:
    """Unit rows of 60 words from 50,000, a third of them from the row's topic."""
    rng, truth = np.random.default_rng(7), np.arange(n) % 12
    words = np.c_[rng.integers(400, size=(n, 20)) + 400 * truth[:, None], rng.integers(50_000, size=(n, 40))]
    counts = sparse.csr_array((np.ones(words.size, np.float32), (np.arange(n).repeat(60), words.ravel())))
    return sparse.csr_array(counts / np.sqrt(counts.power(2).sum(axis=1))[:, None]), truth


MAKERS: dict[str, Callable[..., Labelled]] = {
    **{name: partial(read, dataset=name) for name in ("iris", "digits", "mnist", "fashion-mnist")},
    "moons": partial(generated, "moons", spread=0.1),
    "blobs": partial(generated, "blobs", dims=6, centers=5, spread=2),
    "subspaces": partial(generated, "subspaces", dims=96, centers=30, rank=10, spread=0.25),
    "topics": partial(generated, "subspaces", dims=384, centers=1000, rank=10, spread=0.25),
    "wide": partial(generated, "blobs", dims=4096, centers=8, spread=40),
    "many": partial(generated, "blobs", dims=24, centers=1000, spread=3),
    "skewed": partial(generated, "blobs", dims=16, sizes=(1000, 100, 10, 3, 1), spread=3),
    "repeated": repeated,
    "documents": documents,
}


def embedded(kind: str, n: int, dtype: str = "float32", suffix: str = ".npy") -> Input:
    """`embeddings` has a thousand clusters, and `entities` one for every fifty rows."""
    truth = embeddings.classes(n, n // 50 if kind == "entities" else 1000)
    embeddings.write(path := Path(SCRATCH.name, dtype, f"{kind}-{n}{suffix}"), truth, dtype)
    return Input(path, truth, embeddings.DIMS)


@cache
def make(name: str) -> Input:
    """`mnist`, or a generator and a row count such as `moons:1000000`, saved as a file."""
    kind, *size = name.split(":")
    if kind not in MAKERS:
        return embedded(kind, int(size[0]))
    points, truth = MAKERS[kind](*map(int, size))
    path = Path(SCRATCH.name, name.replace(":", "-") + (".npz" if sparse.issparse(points) else ".npy"))
    if sparse.issparse(points):
        sparse.save_npz(path, points, compressed=False)
    else:
        np.save(path, points)
    return Input(path, truth, points.shape[1])
