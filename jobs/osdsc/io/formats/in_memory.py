"""Formats that their libraries read only whole: LIBSVM, ARFF, Matrix Market and scipy's sparse .npz."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from osdsc.errors import InputError
from osdsc.features import in_working_form
from osdsc.io import names
from osdsc.io.formats.arrays import as_classes
from osdsc.io.formats.lines import open_text
from osdsc.io.formats.reader import Reader, Span
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table, concatenate
from osdsc.runtime.memory import require_bytes

LABEL = "label"


class InMemoryReader(Reader):
    """Rows that are already in memory. Spark tasks get theirs inside their spans."""

    def __init__(self, table: Table, has_truth_column: bool = False) -> None:
        self._table = replace(table, notes=(), feature_names=None)
        self.notes, self.feature_names, self.has_truth_column = table.notes, table.feature_names, has_truth_column
        self.n_features, self.is_sparse = table.points.shape[1], table.is_sparse
        self.row_bytes = max(1, (12 * table.points.nnz if self.is_sparse else table.points.nbytes) / max(1, len(table)))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def estimate_rows(self, file: File) -> int:
        return len(self._table)

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        spans = self.row_spans(file.uri, len(self._table), span_bytes)
        return [span._replace(table=self._table.slice(span.start, span.stop)) for span in spans]

    def read(self, span: Span) -> Table:
        assert span.table is not None
        return span.table

    def read_all(self, files: list[File], limit: int | None) -> Table:
        return self._table

    def stands_for(self, files: list[File]) -> list[File]:
        return files[:1]


def _check_size(files: list[File]) -> None:
    require_bytes(4 * sum(file.size for file in files), files[0].uri, "save it as Parquet and give --master")


def read_matrix(file: File, form: str, spec: DataSpec) -> Any:
    """A Matrix Market or sparse .npz file: a CSR array, or a dense one if the file lists every cell."""
    from scipy import sparse
    from scipy.io import mmread

    _check_size([file])
    with open_text(file.uri, spec.encoding) as (text, stored):
        matrix = mmread(io.BytesIO(text.read())) if form == "mtx" else sparse.load_npz(stored)
    if matrix.dtype.kind not in "iubf" or matrix.ndim != 2:
        raise InputError(f"{file.uri} holds {matrix.dtype} of shape {matrix.shape}, not rows of real numbers")
    if not sparse.issparse(matrix):
        return matrix
    require_bytes(8 * matrix.shape[0], file.uri, "check the size that it declares")
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # scipy's kernels trust the indices.
    matrix = sparse.csr_array(matrix, dtype=np.result_type(matrix.dtype, np.float32))
    matrix.sum_duplicates()
    return matrix


def open_matrices(files: list[File], form: str, spec: DataSpec) -> InMemoryReader:
    names.refuse_options(spec, "a sparse matrix")
    table = concatenate([Table(read_matrix(file, form, spec)) for file in files])
    return InMemoryReader(replace(table, points=in_working_form(table.points)))


def open_libsvm(files: list[File], spec: DataSpec) -> InMemoryReader:
    """Features are named by their indices, so that a file which lacks some still lines up with a model."""
    from scipy import sparse
    from sklearn.datasets import load_svmlight_files

    names.refuse_options(spec, "a LIBSVM file", ("id", "keep_columns"))
    _check_size(files)
    streams = []
    for file in files:
        with open_text(file.uri, spec.encoding) as (text, _):
            streams.append(io.BytesIO(text.read().removeprefix(b"\xef\xbb\xbf")))
    loaded = load_svmlight_files(streams, zero_based=True)
    rows, labels = sparse.vstack(loaded[::2], format="csr"), np.concatenate(loaded[1::2])
    if not all(name.isdecimal() or name == LABEL for name in spec.columns + spec.exclude):
        raise InputError("the columns of a LIBSVM file are named by their indices, such as 1,2,5")
    wanted, barred = ([int(name) for name in given if name != LABEL] for given in (spec.columns, spec.exclude))
    indices = np.setdiff1d(wanted or rows.indices, barred).astype(np.int64)
    listed = np.isin(rows.indices, indices)
    offsets = np.r_[0, np.cumsum(listed)][rows.indptr]
    places = np.searchsorted(indices, rows.indices[listed])
    points = sparse.csr_array((rows.data[listed], places, offsets), (len(labels), len(indices)))
    are_classes = spec.truth is None and np.array_equal(labels, labels.round()) and len(np.unique(labels)) > 1
    is_truth = are_classes or names.locate_truth(spec.truth, [LABEL]) is not None
    table = Table(
        in_working_form(points),
        truth=as_classes(labels, "the label") if is_truth else None,
        feature_names=tuple(map(str, indices)),
        notes=(f"Features: {len(indices):,} indices. Left out: {LABEL}{' (truth)' * is_truth}.",),
    )
    return InMemoryReader(table, is_truth)


def open_arff(files: list[File], spec: DataSpec) -> InMemoryReader:
    import pyarrow as pa
    from scipy.io import arff

    from osdsc.io.formats.columns import Selection
    from osdsc.io.formats.values import Column, identifies_rows

    _check_size(files)
    frames = []
    for file in files:
        with open_text(file.uri, spec.encoding) as (text, _):
            try:
                records, meta = arff.loadarff(io.StringIO(text.read().decode("utf-8-sig"), newline=None))
            except (NotImplementedError, StopIteration, IndexError, UnicodeEncodeError) as error:
                problem = str(error) or "it has no @data line"
                raise InputError(f"cannot read {file.uri} as ARFF ({problem}): save it as CSV") from error
        is_numeric = dict(zip(meta.names(), (kind == "numeric" for kind in meta.types()), strict=True))
        frames.append(pa.table({name: records[name].astype(float if is_numeric[name] else str) for name in is_numeric}))
    frame = pa.concat_tables(frames).combine_chunks()
    if not frame.num_rows:
        raise InputError(f"{spec.path} has no rows")
    columns = [
        Column(name, "number", identifies_rows(name, [f"{value:.17g}" for value in records[name][:200]], place == 0))
        if is_numeric[name]
        else Column(name, "other", "nominal")
        for place, name in enumerate(is_numeric)
    ]
    selection = Selection(columns, spec)
    points = selection.points(frame.to_batches()[0]) if selection.features else np.empty((frame.num_rows, 0))
    table = replace(selection.with_points(points, frame), feature_names=selection.feature_names, notes=selection.notes)
    return InMemoryReader(table, selection.truth is not None)
