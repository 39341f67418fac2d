"""A column with a whole vector in each row: Arrow lists, Spark ML vectors, or text such as [1.5, 2]."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osdsc.features import stays_sparse
from osdsc.io.formats.values import CellError, Column, describe_vector, parse_cells


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_real(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def plain(values: pa.Array) -> pa.Array:
    """Without the dictionary or extension type that wraps the values."""
    if isinstance(values, pa.ExtensionArray):
        return values.storage
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def describe_nested(name: str, sample: pa.Array) -> Column:
    kind = sample.type
    if pa.types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]:
        sizes, lengths = _spark_sizes(sample)
        column = describe_vector(name, sizes.tolist(), has_fractions=True)
        return column._replace(is_sparse=stays_sparse(column.width, sizes.sum(), lengths.sum()))
    if hasattr(kind, "value_type") and is_real(kind.value_type):
        return describe_vector(name, _lengths(sample).tolist(), pa.types.is_floating(kind.value_type))
    return Column(name, "other", "nested values")


def _lengths(lists: pa.Array) -> np.ndarray:
    return _counts(pc.list_value_length(lists))


def _counts(values: pa.Array) -> np.ndarray:
    return _to_numpy(values.fill_null(0) if values.null_count else values)


def _to_numpy(values: pa.Array) -> np.ndarray:
    """NaN for null. Arrow's own conversion imports pandas, which takes longer than a small run."""
    return values.to_numpy(zero_copy_only=False) if values.null_count else np.from_dlpack(values)


def _spark_sizes(vectors: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's length, and how many values it stores."""
    _, size, _, values = vectors.flatten()
    lengths = _lengths(values)
    return np.maximum(_counts(size), lengths), lengths


def _check_width(lengths: np.ndarray, column: Column) -> None:
    if (wrong := np.flatnonzero((lengths != column.width) & (lengths > 0))).size:
        problem = f"column {column.name!r} has {lengths[wrong[0]]:,} values where other rows have {column.width:,}"
        raise CellError(int(wrong[0]), problem)


def to_matrix(vectors: pa.Array, column: Column) -> Any:
    """(rows, width), with NaN for a missing vector."""
    if pa.types.is_struct(vectors.type):
        return _from_spark(vectors, column)
    if is_text(vectors.type):
        inside = pc.utf8_trim(pc.replace_substring(vectors, ",", " "), "[] \t\r\n")
        vectors = pc.ascii_split_whitespace(pc.if_else(pc.equal(inside, ""), None, inside))
    lengths, values = _lengths(vectors), vectors.flatten()
    _check_width(lengths, column)
    if is_text(values.type):
        try:
            values = values.cast(pa.float64())
        except pa.ArrowInvalid:
            try:
                values = pa.array(parse_cells(values.to_pylist(), column, "."))
            except CellError as error:
                raise CellError(int(np.flatnonzero(lengths)[error.row // column.width]), str(error)) from None
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    present = _to_numpy(values).reshape(-1, column.width)
    if len(present) == len(vectors):
        return present
    matrix = np.full((len(vectors), column.width), np.nan, np.result_type(present, np.float32))
    matrix[lengths > 0] = present
    return matrix


def _from_spark(vectors: pa.StructArray, column: Column) -> Any:
    sizes, lengths = _spark_sizes(vectors)
    _check_width(sizes, column)
    _, _, indices, values = vectors.flatten()
    cells, is_listed = _to_numpy(values.flatten()), _lengths(indices) > 0
    if not is_listed.any() and len(cells) == len(vectors) * column.width and not column.is_sparse:
        return cells.reshape(-1, column.width)
    from scipy.sparse import csr_array

    offsets = np.r_[0, np.cumsum(lengths)]
    places = np.arange(len(cells)) - np.repeat(offsets[:-1], lengths)
    places[np.repeat(is_listed, lengths)] = indices.flatten().to_numpy()
    shape, missing = (len(vectors), column.width), np.flatnonzero(sizes == 0)
    matrix = csr_array((cells, places, offsets), shape)
    matrix.check_format()
    matrix += csr_array((np.full(len(missing), np.nan), (missing, np.zeros_like(missing))), shape)
    return matrix if column.is_sparse else matrix.toarray()
