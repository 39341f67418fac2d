"""Named data sets. Two come with scikit-learn; the others are fetched from OpenML once, then read from a cache."""

import os
import zipfile
import zlib
from dataclasses import replace
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import numpy as np

from osdsc.io import names, storage
from osdsc.io.formats.in_memory import InMemoryReader
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table
from osdsc.runtime.wording import listed

OPENML_IDS = {"mnist": 554, "fashion-mnist": 40996, "cifar10": 40927}
CLASS = "class"


def cache_file(dataset: str) -> Path:
    root = os.environ.get("OSDSC_DATA") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "osdsc", "datasets")
    return Path(root, f"{dataset}.v1.npz").expanduser()


def open_dataset(spec: DataSpec) -> InMemoryReader:
    names.refuse_options(spec, "a named data set", ("id", "keep_columns", "categories"))
    points, classes, titles = _load(str(spec.dataset))
    titles = titles or names.numbered(points.shape[1])
    places = names.choose(titles, spec.columns, spec.exclude)
    table = Table(points, truth=classes, feature_names=tuple(titles[place] for place in places))
    if spec.columns or spec.exclude:
        notes = (f"Features: {listed(titles[place] for place in places)}.",)
        table = replace(table, points=points[:, places], notes=notes)
    return InMemoryReader(table, spec.truth is None or names.locate_truth(spec.truth, [CLASS]) is not None)


def in_scikit_learn(path: str) -> Path:
    """One of its files. Importing it would take far longer than a small run."""
    return Path(str(cast(ModuleSpec, find_spec("sklearn")).origin)).parent / path


def _load(dataset: str) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    if dataset in OPENML_IDS:
        return *_cached(dataset), None
    folder = in_scikit_learn("datasets/data")
    if dataset == "digits":
        rows = np.loadtxt(folder / "digits.csv.gz", delimiter=",")
        return rows[:, :-1].copy(), rows[:, -1].astype(int), [f"pixel_{y}_{x}" for y, x in np.ndindex(8, 8)]
    rows = np.loadtxt(folder / "iris.csv", delimiter=",", skiprows=1)
    species = np.array(["setosa", "versicolor", "virginica"])[rows[:, -1].astype(int)]
    return rows[:, :-1].copy(), species, ["sepal_length", "sepal_width", "petal_length", "petal_width"]


def _cached(dataset: str) -> tuple[np.ndarray, np.ndarray]:
    path = cache_file(dataset)
    if zipfile.is_zipfile(path):
        with np.load(path) as stored:
            return stored["points"], stored["classes"]
    bunch = _download(dataset, path)
    points, classes = bunch.data.astype(np.uint8), bunch.target.astype(int)
    with storage.replacing(str(path)) as stream:
        np.savez(stream, points=points, classes=classes)
    return points, classes


def _download(dataset: str, path: Path) -> Any:
    from http.client import HTTPException, IncompleteRead
    from tempfile import TemporaryDirectory

    from sklearn.datasets import fetch_openml

    try:
        # With no cache of its own, scikit-learn downloads the file once to check it, and again to read it.
        with TemporaryDirectory() as folder:
            return fetch_openml(data_id=OPENML_IDS[dataset], as_frame=False, parser="liac-arff", data_home=folder)
    except (OSError, ValueError, EOFError, HTTPException, zlib.error) as error:
        is_cut = isinstance(error, EOFError | IncompleteRead | ConnectionResetError) or "md5" in str(error)
        cause = "the connection was cut" if is_cut else error
        raise storage.StorageError(
            f"cannot download {dataset} from OpenML ({cause}); try again, or copy {path} from another machine"
        ) from error
