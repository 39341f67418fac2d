"""Inputs that are read only whole: affinity matrices, Matrix Market and scipy's sparse .npz."""

import io
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from osdsc.errors import InputError
from osdsc.features import in_working_form
from osdsc.io import names
from osdsc.io.formats.lines import open_text
from osdsc.io.formats.reader import Reader, Span
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table, concatenate, skipped_notes
from osdsc.runtime.memory import require_bytes


class InMemoryReader(Reader):
    """Rows that are already in memory. Spark tasks get theirs inside their spans."""

    def __init__(self, table: Table, has_truth_column: bool = False) -> None:
        self._table = replace(table, notes=(), feature_names=None, skipped=Counter())
        self.notes, self.feature_names = table.notes + skipped_notes(table.skipped), table.feature_names
        self.has_truth_column = has_truth_column
        self.n_features, self.is_sparse = table.points.shape[1], table.is_sparse
        self.row_bytes = max(1, (12 * table.points.nnz if self.is_sparse else table.points.nbytes) / max(1, len(table)))

    def adopt(self, selection: Any) -> None:
        """The rows are of the features that were first chosen, of which some may since have been left out."""
        held, wanted = self.feature_names or (), set(selection.feature_names or ())
        points = self._table.points
        if len(wanted) < len(held):
            self._table = replace(self._table, points=points[:, [title in wanted for title in held]])
        is_sparse, row_bytes = self.is_sparse, self.row_bytes
        super().adopt(selection)
        self.is_sparse, self.row_bytes = is_sparse, row_bytes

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


def check_size(files: list[File]) -> None:
    require_bytes(4 * sum(file.size for file in files), files[0].uri, "save it as Parquet and give --master")


def read_matrix(file: File, form: str, spec: DataSpec) -> Any:
    """A Matrix Market or sparse .npz file: a CSR array, or a dense one if the file lists every cell."""
    from scipy import sparse
    from scipy.io import mmread

    check_size([file])
    with open_text(file.uri, spec) as (text, stored):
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
