"""Formats that hold arrays: one, as .npy does, or several with names, as .npz does."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from osdsc.errors import InputError
from osdsc.features.columns import TABLE_COLUMNS
from osdsc.io import names, storage
from osdsc.io.formats.reader import WHOLE, Reader, Span
from osdsc.io.formats.stored import Header, StoredArray, ZippedArray
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.file_rows import FileRows, Part, workable
from osdsc.runtime.wording import listed

ARRAY_FORMATS = ("npy", "npz", "fvecs", "bvecs", "safetensors", "hdf5")


def array_type(form: str) -> type[StoredArray]:
    if form in ("npy", "npz"):
        return ZippedArray if form == "npz" else StoredArray
    from osdsc.io.formats.tensors import ARRAYS

    return ARRAYS[form]


def as_classes(values: np.ndarray, origin: str) -> np.ndarray:
    """One class for each row, as integers or strings."""
    if values.size != len(values):
        raise InputError(f"{origin} must hold one class for each row, but its shape is {values.shape}")
    values = values.reshape(-1)
    if values.dtype.kind in "iub":
        return values
    from osdsc.io.formats.values import name_classes

    # Whole floats become strings too, since another piece may have a gap.
    classes, codes = np.unique(values, return_inverse=True)
    return name_classes(classes.astype(str).tolist(), origin)[codes]


class ArrayReader(Reader):
    """Rows along the first axis; images and other deeper arrays are flattened.

    The options name a file's arrays, and otherwise columns by position.
    """

    def __init__(self, files: list[File], form: str, spec: DataSpec) -> None:
        names.refuse_options(spec, "an array", ("categories",))
        self._spec, self._array, uri = spec, array_type(form), files[0].uri
        arrays = self._array(uri).members()
        ends = Counter(name.rpartition("/")[2] for name in arrays)  # The end of a path will do, as for obs/cell_type.
        paths = {end: name for name in arrays if ends[end := name.rpartition("/")[2]] == 1}
        paths |= {name: name for name in arrays}
        usual, row_names, column_names = self._array(uri).usual_members()
        self._id_member = paths.get(spec.id) if spec.id else row_names
        self._truth_member = paths.get(spec.truth or "")
        self._member = self._feature_member(uri, paths, usual) if arrays else None
        if arrays:
            unused = [name for name in arrays if name not in (self._member, self._id_member, self._truth_member)]
            self.notes = (f"Features: array {self._member}." + (f" Left out: {listed(unused)}." * bool(unused)),)
        self._titles_member = column_names if str(self._member).startswith(("X", "layers/")) else None
        self._titles, header = self._read_titles(uri), self._header(uri)
        self._width = math.prod(header.shape[1:])
        id_name, truth = (None if name in paths else name for name in (spec.id, spec.truth))
        columns, exclude = ([name for name in given if name not in paths] for given in (spec.columns, spec.exclude))
        self._id_column = names.require(id_name, self._every, "--id") if id_name else None
        self._truth_column = names.locate(truth, self._every) if truth and not storage.exists(truth) else None
        self.has_truth_column = self._truth_member is not None or self._truth_column is not None
        self._features: list[int] | None = None
        self.n_features, self.feature_names = self._width, self._titles
        if columns or exclude or id_name or self._truth_column is not None:
            chosen = names.choose(self._every, columns, exclude)
            self._use(places := [place for place in chosen if place not in (self._id_column, self._truth_column)])
            self.notes += (f"Features: {listed(self._every[place] for place in places)}.",)
        self.is_sparse = header.n_stored is not None
        dense_bytes = self.n_features * header.dtype.itemsize
        self.row_bytes = max(1, dense_bytes if header.n_stored is None else 12 * header.n_stored / header.shape[0])

    def _feature_member(self, uri: str, paths: dict[str, str], usual: str | None) -> str:
        arrays = list(dict.fromkeys(paths.values()))
        barred = {self._id_member, self._truth_member, *map(paths.get, self._spec.exclude)}
        spare = [name for name in arrays if name not in barred]
        candidates = [paths[name] for name in self._spec.columns if name in paths]
        candidates = candidates or [name for name in spare if name == usual]
        candidates = candidates or [name for name in spare if len(self._array(uri, name).header().shape) > 1] or spare
        if len(candidates) != 1:
            raise InputError(f"{uri} holds the arrays {listed(arrays)}: name one as features with --columns")
        return candidates[0]

    def _read_titles(self, uri: str) -> tuple[str, ...] | None:
        if self._titles_member is None:
            return None
        return tuple(names.distinct(self._array(uri, self._titles_member).rows(0, 1 << 31).astype(str).tolist()))

    @cached_property
    def _every(self) -> Sequence[str]:
        return self._titles or names.numbered(self._width)

    def _use(self, places: list[int]) -> None:
        self._features, self.n_features = places, len(places)
        self.feature_names = self._titles and tuple(self._titles[place] for place in places)

    def whole_numbers(self, file: File) -> dict[int, Sequence[float]]:
        if self._width > TABLE_COLUMNS:
            return {}
        cells = self.read(Span(file.uri, 0, 200)).points.T
        return {place: column.tolist() for place, column in enumerate(cells) if (column == np.rint(column)).all()}

    def leave_out(self, ids: list[int]) -> None:
        places = self._features or range(self._width)
        self._use([column for place, column in enumerate(places) if place not in ids])
        self.notes += (f"Left out: {listed(self._every[places[place]] for place in ids)} (row numbers).",)

    def _header(self, uri: str) -> Header:
        header = self._array(uri, self._member).header()
        if header.dtype.kind not in "iubf" or not header.shape:
            raise InputError(f"{uri} holds {header.dtype} of shape {header.shape}, not rows of real numbers")
        return header

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        shape = self._header(file.uri).shape
        if math.prod(shape[1:]) != self._width:
            raise InputError(f"{file.uri} has {math.prod(shape[1:])} columns, but the first file has {self._width}")
        if self._read_titles(file.uri) != self._titles:
            raise InputError(f"{file.uri} names its columns otherwise than the first file")
        for member in filter(None, (self._id_member, self._truth_member)):
            if self._array(file.uri, member).header().shape[:1] != shape[:1]:
                raise InputError(f"{file.uri}: array {member!r} does not have one value for each of {shape[0]:,} rows")
        return self.row_spans(file.uri, shape[0], span_bytes)

    def stream_all(self, files: list[File], limit: int | None) -> Table | None:
        has_other_columns = self._spec.keep_columns or self.has_truth_column or self._id_column is not None
        if self._array is not StoredArray or has_other_columns or storage.is_remote(files[0].uri):
            return None
        headers, parts, left = [self._header(file.uri) for file in files], [], limit or WHOLE
        for file, header in zip(files, headers, strict=True):
            if header.fortran_order or header.dtype != headers[0].dtype:
                return None
            parts.append(Part(file.uri, header.offset, min(self.estimate_rows(file), left)))
            left -= parts[-1].n_rows
        return Table(FileRows(parts, headers[0].dtype, self._width, self._features))

    def read(self, span: Span) -> Table:
        cells = self._array(span.uri, self._member).rows(span.start, span.stop)
        cells = workable(cells.reshape(cells.shape[0], self._width))

        def beside(member: str | None, column: int | None) -> np.ndarray | None:
            if member is not None:
                return self._array(span.uri, member).rows(span.start, span.stop)
            return None if column is None else cells[:, column].toarray() if self.is_sparse else cells[:, column]

        truth = beside(self._truth_member, self._truth_column)
        ids, kept = beside(self._id_member, self._id_column), None
        if ids is not None or self._spec.keep_columns:
            import pyarrow as pa

            if ids is not None:
                ids = pa.chunked_array([(ids.astype(str) if ids.dtype.kind == "S" else ids).reshape(-1)])
            if self._spec.keep_columns:
                kept = pa.table(list((cells.toarray() if self.is_sparse else cells).T), list(self._every))
        return Table(
            cells if self._features is None else cells[:, self._features],
            ids=ids,
            truth=None if truth is None else as_classes(truth, f"--truth {self._spec.truth}"),
            kept=kept,
            id_name=(self._id_member or "").rpartition("/")[2].removeprefix("_index") or "id",
        )
