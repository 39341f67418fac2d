"""Files with a class for each row: true classes, or the labels of an earlier run."""

import numpy as np

from osdsc.data.arrays import StoredArray, as_classes
from osdsc.data.table import Table
from osdsc.errors import InputError


def check_length(uri: str, n_rows: int, is_subset: bool) -> None:
    length = StoredArray(uri).header().shape[0]
    if length < n_rows or (length > n_rows and not is_subset):
        raise InputError(f"{uri} has {length:,} rows, but the data has {n_rows:,}")


def classes_for(table: Table, uri: str) -> np.ndarray:
    return as_classes(StoredArray(uri).rows(table.first_row, table.first_row + len(table)), uri)
