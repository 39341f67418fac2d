""".npy and .npz files. A local .npy is memory-mapped; elsewhere only a span's own bytes are fetched."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from osdsc.errors import InputError
from osdsc.io import names, storage
from osdsc.io.formats.reader import Reader, Span
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.wording import listed


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int


class StoredArray(NamedTuple):
    """A .npy file, or one member of a .npz file."""

    uri: str
    member: str | None = None

    @contextmanager
    def _stream(self) -> Iterator[IO[bytes]]:
        with storage.open_file(self.uri) as stream:
            if self.member is None:
                yield stream
            else:
                with zipfile.ZipFile(stream) as archive:
                    if f"{self.member}.npy" not in archive.namelist():
                        raise InputError(f"{self.uri} has no array {self.member!r}")
                    yield archive.open(f"{self.member}.npy")

    def header(self) -> Header:
        with self._stream() as stream:
            read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            return Header(*read(stream), stream.tell())

    def rows(self, start: int, stop: int) -> np.ndarray:
        shape, fortran_order, dtype, offset = self.header()
        if dtype.hasobject:
            raise InputError(f"{self.uri} holds pickled objects, which can run code: save it with a plain dtype")
        if self.member is None and not storage.is_remote(self.uri):
            return np.asarray(np.load(self.uri, mmap_mode="r"))[start:stop]
        count, width = max(0, min(stop, shape[0]) - start), math.prod(shape[1:])
        runs = [(column * shape[0] + start, count) for column in range(width)]
        with self._stream() as stream:
            chunks = []
            for first, length in runs if fortran_order else [(start * width, count * width)]:
                stream.seek(offset + first * dtype.itemsize)
                chunks.append(stream.read(length * dtype.itemsize))
        return np.frombuffer(b"".join(chunks), dtype).reshape((count, *shape[1:]), order="F" if fortran_order else "C")


def members(uri: str) -> list[str]:
    with storage.open_file(uri) as stream, zipfile.ZipFile(stream) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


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

    In a .npz file the options name arrays, and otherwise columns by position.
    """

    def __init__(self, file: File, spec: DataSpec, is_archive: bool) -> None:
        self._spec = spec
        self._member: str | None = None
        self._id_member: str | None = None
        self._truth_member: str | None = None
        self._id_column: int | None = None
        self._truth_column: int | None = None
        columns, exclude, id_name, truth = spec.columns, spec.exclude, spec.id, spec.truth
        if is_archive:
            arrays = members(file.uri)
            if truth in arrays:
                self._truth_member, truth = truth, None
            if id_name in arrays:
                self._id_member, id_name = id_name, None
            self._member = self._feature_member(file.uri, arrays)
            columns, exclude = (tuple(name for name in given if name not in arrays) for given in (columns, exclude))
            unused = [name for name in arrays if name not in (self._member, self._id_member, self._truth_member)]
            self.notes = (f"Features: array {self._member}." + (f" Left out: {listed(unused)}." * bool(unused)),)

        header = self._header(file.uri)
        self._width = math.prod(header.shape[1:])
        self._features: list[int] | None = None
        if columns or exclude or id_name or (truth and not storage.exists(truth)):
            self._choose_columns(columns, exclude, id_name, truth)
        self.has_truth_column = self._truth_member is not None or self._truth_column is not None
        self.n_features = self._width if self._features is None else len(self._features)
        self.row_bytes = max(1, self.n_features * header.dtype.itemsize)

    def _feature_member(self, uri: str, arrays: list[str]) -> str:
        spare = [name for name in arrays if name not in (self._id_member, self._truth_member, *self._spec.exclude)]
        matrices = [name for name in spare if len(StoredArray(uri, name).header().shape) > 1]
        candidates = [name for name in self._spec.columns if name in arrays] or matrices or spare
        if len(candidates) != 1:
            raise InputError(f"{uri} holds the arrays {listed(arrays)}: name one as features with --columns")
        return candidates[0]

    def _choose_columns(
        self, columns: tuple[str, ...], exclude: tuple[str, ...], id_name: str | None, truth: str | None
    ) -> None:
        every = names.numbered(self._width)
        self._id_column = names.require(id_name, every, "--id") if id_name else None
        self._truth_column = names.locate(truth, every) if truth else None
        barred = {self._id_column, self._truth_column, *(names.require(name, every, "--exclude") for name in exclude)}
        wanted = [names.require(name, every, "--columns") for name in columns] or range(self._width)
        self._features = [column for column in dict.fromkeys(wanted) if column not in barred]
        self.notes += (f"Features: {listed(every[column] for column in self._features)}.",)

    def _header(self, uri: str) -> Header:
        header = StoredArray(uri, self._member).header()
        if header.dtype.kind not in "iubf" or not header.shape:
            raise InputError(f"{uri} holds {header.dtype} of shape {header.shape}, not rows of real numbers")
        return header

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        shape = self._header(file.uri).shape
        if math.prod(shape[1:]) != self._width:
            raise InputError(f"{file.uri} has {math.prod(shape[1:])} columns, but the first file has {self._width}")
        for member in filter(None, (self._id_member, self._truth_member)):
            if StoredArray(file.uri, member).header().shape[:1] != shape[:1]:
                raise InputError(f"{file.uri}: array {member!r} does not have one value for each of {shape[0]:,} rows")
        return self.row_spans(file.uri, shape[0], span_bytes)

    def read(self, span: Span) -> Table:
        cells = StoredArray(span.uri, self._member).rows(span.start, span.stop)
        cells = cells.reshape(len(cells), self._width)
        # Numba takes neither half floats nor a foreign byte order.
        cells = cells.astype({"e": "f4", "g": "f8", "?": "u1"}.get(cells.dtype.char, cells.dtype.char), copy=False)

        def beside(member: str | None, column: int | None) -> np.ndarray | None:
            if member is not None:
                return StoredArray(span.uri, member).rows(span.start, span.stop)
            return None if column is None else cells[:, column]

        truth = beside(self._truth_member, self._truth_column)
        ids, kept = beside(self._id_member, self._id_column), None
        if ids is not None or self._spec.keep_columns:
            import pyarrow as pa

            if ids is not None:
                ids = pa.chunked_array([(ids.astype(str) if ids.dtype.kind == "S" else ids).reshape(-1)])
            if self._spec.keep_columns:
                kept = pa.table(list(cells.T), names.numbered(self._width))
        return Table(
            cells if self._features is None else cells[:, self._features],
            ids=ids,
            truth=None if truth is None else as_classes(truth, f"--truth {self._spec.truth}"),
            kept=kept,
            id_name=self._id_member or "id",
        )
