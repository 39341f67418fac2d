"""The first stage: from the user's columns to distinct float32 points."""

from typing import Any

Matrix = Any
"""Rows as a numpy array, as `FileRows` or as a scipy CSR array. scipy is imported only where a sparse one is met."""

SAFE_SPREADS = (1e-9, 1e9)
LARGEST = 1e17  # Squared and summed over thousands of columns, this still fits float32.
SKETCH_COLUMNS = _DENSE_COLUMNS = 256
_DENSE_SHARE = 1 / 8


def is_sparse(rows: Matrix) -> bool:
    return hasattr(rows, "nnz")


def stays_sparse(n_columns: int, n_cells: float, n_stored: float) -> bool:
    """Whether rows that were stored as sparse are clustered so. Others get the answer that a dense file would."""
    return bool(n_columns > _DENSE_COLUMNS and n_stored < _DENSE_SHARE * n_cells)


def in_working_form(rows: Matrix) -> Matrix:
    """The rows, made dense unless they stay sparse."""
    if is_sparse(rows) and not stays_sparse(rows.shape[1], rows.shape[0] * rows.shape[1], rows.nnz):
        return rows.toarray()
    return rows
