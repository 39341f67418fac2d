"""A model on disk: a .npz archive of plain arrays and one JSON header, so loading it runs no code."""

import json
import zipfile
from typing import Any

import numpy as np

from osdsc.errors import InputError
from osdsc.features.feature_map import FeatureMap
from osdsc.features.reshaping import Reshaping
from osdsc.io import storage
from osdsc.levels import Levels

FORMAT = 2
EMBEDDING_FORMAT = 1
# What a file of this format holds, whatever fields the classes gain.
_STORED = (
    *("points", "labels", "n_features", "medians", "feature_names", "seed"),
    *("donors", "missing", "kinds", "vector_columns", "sizes", "numbers_used"),
)
_STORED_OF_MAP = ("cosine", "center", "scales", "axes", "reshaping")
_ADDED_IN_FORMAT_2: dict[str, Any] = {
    **dict.fromkeys(("missing", "kinds", "map_reshaping", "vector_columns", "levels", "names"), ()),
    **dict.fromkeys(("donors", "sizes", "chosen_level")),
    "numbers_used": 0,
}


def save_fields(model: Any, uri: str) -> None:
    fields = {name: getattr(model, name) for name in _STORED}
    fields |= {f"map_{name}": getattr(model.feature_map, name) for name in _STORED_OF_MAP}
    fields |= {
        "levels": list(model.levels.parents),
        "chosen_level": model.levels.chosen,
        "names": list(model.names.items()),
    }
    fields |= {f"parents_{k}": parents for k, parents in model.levels.parents.items()}
    if model.feature_map.sparse:
        fields |= {name: getattr(model.points, name) for name in ("data", "indices", "indptr")} | {"points": None}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in fields.items() if name not in arrays}
    _write(uri, **arrays, osdsc_model=json.dumps({"format": FORMAT, **header}, default=np.generic.item))


def load_fields(uri: str) -> dict[str, Any]:
    """Those of a `Model`, from a file of any format so far."""
    with storage.open_file(uri) as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            header = json.loads(str(archive["osdsc_model"]))
            if header["format"] in (1, FORMAT):
                return _checked(_ADDED_IN_FORMAT_2 | header | dict(archive))
        except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{uri} is not an osdsc model, or is damaged: `fit --model` writes one") from error
    raise InputError(f"{uri} is a model of format {header['format']}, and this osdsc reads formats up to {FORMAT}")


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    is_sparse = "indptr" in fields
    fields["map_reshaping"] = Reshaping(*map(tuple, fields["map_reshaping"]))
    feature_map = FeatureMap(**{name: fields[f"map_{name}"] for name in _STORED_OF_MAP}, sparse=is_sparse)
    points, labels, n_features = fields["points"], fields["labels"].astype(np.int32), fields["n_features"]
    if is_sparse:
        from scipy import sparse

        points = sparse.csr_array((fields["data"], fields["indices"], fields["indptr"]), (len(labels), n_features))
        points.check_format()
    titles = fields["feature_names"] and tuple(fields["feature_names"])
    # The kernels check no bounds.
    if points.shape != (len(labels), feature_map.transform(np.ones((1, n_features)))[1].shape[1]):
        raise ValueError("the arrays' shapes disagree")
    parents = {k: fields[f"parents_{k}"].astype(np.int32) for k in fields["levels"]}
    if labels.min() < 0 or any(above[labels].min() < 0 for above in parents.values()):
        raise ValueError("a row has no cluster")
    return {name: fields[name] for name in _STORED} | {
        "feature_map": feature_map,
        "points": points,
        "labels": labels,
        "feature_names": titles,
        "missing": tuple(fields["missing"]),
        "kinds": tuple(map(tuple, fields["kinds"])),
        "vector_columns": tuple(fields["vector_columns"]),
        "levels": Levels(parents, fields["chosen_level"]),
        "names": dict(fields["names"]),
    }


def save_embedding(uri: str, embedding: np.ndarray, eigenvalues: np.ndarray) -> None:
    """Write `embedding` and `eigenvalues` to a .npz file."""
    _write(uri, format=EMBEDDING_FORMAT, embedding=embedding, eigenvalues=eigenvalues)


def _write(uri: str, **arrays: Any) -> None:
    with storage.replacing(uri) as file:
        np.savez(file, **arrays)
