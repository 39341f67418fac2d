"""A column with a whole vector in each row: Arrow lists, Spark ML vectors, or text such as [1.5, 2]."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osdsc.features import stays_sparse
from osdsc.io.formats.values import MISSING, WRAPPING, CellError, Column, describe, describe_vector, parse_cells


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
    if _is_spark_vector(kind):
        sizes, lengths = _spark_sizes(sample)
        column = describe_vector(name, sizes.tolist(), has_fractions=True)
        return column._replace(is_sparse=stays_sparse(column.width, sizes.sum(), lengths.sum()))
    lengths, values = _unnested(sample)
    if lengths is not None and is_real(values.type):
        return describe_vector(name, lengths.tolist(), pa.types.is_floating(values.type))
    column = describe(name, [json.dumps(value, default=str) for value in sample[:50].to_pylist() if value])
    if column.kind != "vector":
        return Column(name, "other", "nested values")
    return column if is_text(values.type) else column._replace(width=0)  # Such as a map of weights.


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]


def inner_vectors(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """The lists and vectors inside a struct, under names such as model.embedding."""
    if pa.types.is_struct(values.type) and values.type.get_field_index("indices") < 0:
        for field, inner in zip(values.type, values.flatten(), strict=True):
            if _is_spark_vector(inner.type) or hasattr(inner.type, "value_field"):
                yield f"{name}.{field.name}", inner
            yield from inner_vectors(f"{name}.{field.name}", inner)


def _unnested(lists: pa.Array) -> tuple[Any, pa.Array]:
    """How many values each row has, at any depth, and all of them."""
    lengths = None
    while hasattr(lists.type, "value_field"):
        inner = _lengths(lists)
        lengths = inner if lengths is None else np.diff(np.r_[0, np.cumsum(inner)][np.r_[0, np.cumsum(lengths)]])
        lists = lists.flatten()
    return lengths, lists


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
        inside = pc.utf8_trim(pc.replace_substring(vectors, ",", " "), "[]{} \t\r\n")
        if pc.any(pc.match_substring_regex(inside, r"""[\[(;|'"]""")).as_py():
            inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(vectors, WRAPPING, " "))
        is_absent = pc.match_substring_regex(inside, f"^({'|'.join(map(re.escape, MISSING))})$")
        vectors = pc.ascii_split_whitespace(pc.if_else(is_absent, None, inside))
    lengths, values = _unnested(vectors)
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
