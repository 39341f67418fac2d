"""ARFF, dense or sparse, through the copy of liac-arff that comes with scikit-learn."""

import re
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from osdsc.errors import InputError
from osdsc.features import in_working_form
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.datasets import in_scikit_learn
from osdsc.io.formats.in_memory import InMemoryReader, check_size
from osdsc.io.formats.lines import open_text
from osdsc.io.formats.parquet import describe_typed
from osdsc.io.formats.values import CellError, Column
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table

_SAMPLE_ROWS = 200
_module: Any = spec_from_file_location("arff", in_scikit_learn("externals/_arff.py"))
_module.loader.exec_module(_arff := module_from_spec(_module))


def _load(uri: str, spec: DataSpec) -> tuple[list[tuple[str, Any]], list[dict[int, Any]]]:
    """The attributes, and each row's values by their places."""
    with open_text(uri, spec) as (stream, _):
        text = "\n".join(stream.read().decode("utf-8-sig").replace("\r\n", "\n").split("\r"))
    # The library knows no dates, and would cut the fraction off a value declared as an integer.
    text = re.sub(r"""(?im)^(\s*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*""", r"\1string", text)
    text = re.sub(r"(?im)^(\s*@attribute\s.*\s)integer\s*$", r"\1numeric", text)
    is_sparse = bool(re.search(r"(?im)^\s*@data\s*(^\s*%.*\s*)*\{", text))
    try:
        loaded = _arff.loads(text, return_type=_arff.LOD if is_sparse else _arff.DENSE)
    except _arff.ArffException as error:
        raise InputError(f"cannot read {uri} as ARFF: {error}") from error
    return loaded["attributes"], loaded["data"] if is_sparse else [dict(enumerate(row)) for row in loaded["data"]]


def open_arff(files: list[File], form: str, spec: DataSpec) -> InMemoryReader:
    check_size(files)
    loaded = [_load(file.uri, spec) for file in files]
    attributes, rows = loaded[0][0], [row for _, own in loaded for row in own]
    places = {name: place for place, (name, _) in enumerate(attributes)}
    if any([name for name, _ in others] != list(places) for others, _ in loaded):
        raise InputError(f"the files of {spec.path} have different attributes")
    if not rows:
        raise InputError(f"{spec.path} has no rows")

    def cells(name: str, stop: int | None = None) -> pa.Array:
        """What a sparse row leaves out is 0, or a nominal attribute's first value."""
        place = places[name]
        kind = attributes[place][1]
        absent = kind[0] if isinstance(kind, list) else "" if kind == "STRING" else 0.0
        return pa.array([row.get(place, absent) for row in rows[:stop]], pa.string() if absent != 0 else pa.float64())

    columns = [
        Column(name, "text", "nominal", sample=tuple(kind) * 2)
        if isinstance(kind, list)
        else describe_typed(name, cells(name, _SAMPLE_ROWS), spec)
        for name, kind in attributes
    ]
    selection = Selection(columns, spec)
    chosen = [places[column.name] for column in selection.features]
    if all(column.kind == "number" and attributes[places[column.name]][1] != "STRING" for column in selection.features):
        values = [0 if isinstance(value, str) else value for row in rows for value in row.values()]
        offsets, indices = np.cumsum([0, *map(len, rows)]), [place for row in rows for place in row]
        points = in_working_form(
            sparse.csr_array((np.array(values, float), indices, offsets), (len(rows), len(places)))[:, chosen]
        )
    else:
        try:
            points = selection.points(
                pa.record_batch({column.name: cells(column.name) for column in selection.features})
            )
        except CellError as error:
            raise InputError(f"{spec.path}, row {error.row + 1}: {error}") from None
    table: Table = selection.with_points(points, pa.table({name: cells(name) for name in selection.passed_on}))
    reader = InMemoryReader(replace(table, feature_names=selection.feature_names))
    reader.adopt(selection)
    return reader
