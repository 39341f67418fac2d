"""Arrays in the files of other tools: .fvecs and .bvecs, safetensors, HDF5 and AnnData. Each is read by row ranges."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from osdsc.errors import InputError
from osdsc.features import stays_sparse
from osdsc.io import storage
from osdsc.io.formats.reader import import_extra
from osdsc.io.formats.stored import Header, StoredArray


class FloatVectors(StoredArray):
    """Each row is its length, in four bytes, and then its values."""

    dtype: np.dtype = np.dtype("<f4")

    def header(self) -> Header:
        with storage.open_file(self.uri) as stream:
            width, size = int.from_bytes(stream.read(4), "little"), stream.seek(0, 2)
        n_rows, spare = divmod(size, 4 + width * self.dtype.itemsize)
        if spare or not width:
            raise InputError(f"{self.uri} is cut short, or is not rows of {width:,} values")
        return Header((n_rows, width), False, self.dtype, 0)

    def rows(self, start: int, stop: int) -> np.ndarray:
        n_rows, width = self.header().shape
        record = np.dtype([("width", "<i4"), ("values", self.dtype, (width,))])
        records = self.stored_rows(Header((n_rows,), False, record, 0), start, stop)
        if (wrong := np.flatnonzero(records["width"] != width)).size:
            raise InputError(f"{self.uri}, row {start + wrong[0] + 1}: its length is not the first row's {width:,}")
        return records["values"]


class ByteVectors(FloatVectors):
    dtype = np.dtype("u1")


class SafeTensor(StoredArray):
    """The format is a JSON header over raw arrays. Its library reads neither S3 nor, into numpy, bfloat16."""

    def _entries(self) -> tuple[dict[str, Any], int]:
        with storage.open_file(self.uri) as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > 10**8 or stream.peek(1)[:1] != b"{":  # type: ignore[attr-defined]
                raise InputError(f"{self.uri} is not a safetensors file")
            return json.loads(stream.read(length)), 8 + length

    def members(self) -> list[str]:
        return [name for name in self._entries()[0] if name != "__metadata__"]

    def header(self) -> Header:
        entries, offset = self._entries()
        entry = entries[self.require_member()]
        kind = {"BF16": "U16", "BOOL": "U8"}.get(entry["dtype"], entry["dtype"])
        if not kind[1:].isdecimal():
            raise InputError(f"{self.uri}: {self.member!r} holds {kind}: save it as float16 or float32")
        dtype = np.dtype(f"<{kind[0].lower()}{int(kind[1:]) // 8}")
        return Header(tuple(entry["shape"]), False, dtype, offset + entry["data_offsets"][0])

    def rows(self, start: int, stop: int) -> np.ndarray:
        cells = super().rows(start, stop)
        is_bfloat = self._entries()[0][str(self.member)]["dtype"] == "BF16"  # The upper half of a float32.
        return (cells.astype(np.uint32) << 16).view(np.float32) if is_bfloat else cells


class Hdf5Array(StoredArray):
    """A dataset by its path. AnnData stores a sparse matrix, a categorical or a nullable column as a group."""

    @contextmanager
    def _file(self) -> Iterator[Any]:
        with storage.open_file(self.uri) as stream, import_extra("h5py", "hdf5").File(stream) as file:
            yield file

    def members(self) -> list[str]:
        def walk(group: Any, depth: int) -> Iterator[str]:
            for item in filter(None, group.values()):
                if hasattr(item, "shape") or _GROUPED & {_encoding(item)}:
                    yield item.name[1:]
                elif depth:  # Links may lead round in a circle.
                    yield from walk(item, depth - 1)

        with self._file() as file:
            return list(walk(file, 8))

    def usual_members(self) -> tuple[str | None, str | None, str | None]:
        with self._file() as file:
            if "obs" not in file or "_index" not in file["obs"].attrs:
                return None, None, None
            rows, columns = (f"{axis}/{file[axis].attrs['_index']}" for axis in ("obs", "var"))
            return "X" if "X" in file else None, rows, columns

    def header(self) -> Header:
        member = self.require_member()
        with self._file() as file:
            item = file[member]
            if hasattr(item, "shape"):
                return Header(item.shape or (), False, item.dtype, 0)
            if "indptr" not in item:
                return Header(item["codes" if "codes" in item else "values"].shape, False, np.dtype(str), 0)
            shape, n_stored = tuple(map(int, item.attrs["shape"])), len(item["data"])
            is_sparse = stays_sparse(shape[1], math.prod(shape), n_stored)
            return Header(shape, False, item["data"].dtype, 0, n_stored if is_sparse else None)

    def rows(self, start: int, stop: int) -> Any:
        header = self.header()
        with self._file() as file:
            item = file[self.member]
            if hasattr(item, "shape"):
                return _values(item, slice(start, stop))
            if "codes" in item:
                return np.append(_values(item["categories"], slice(None)).astype(str), "")[item["codes"][start:stop]]
            if "mask" in item:
                return np.where(item["mask"][start:stop], "", _values(item["values"], slice(start, stop)).astype(str))
            matrix = _sparse_rows(item, header.shape, start, stop)
        return matrix.toarray() if header.n_stored is None else matrix


_GROUPED = {"csr_matrix", "csc_matrix", "categorical", "nullable-integer", "nullable-boolean", "nullable-string-array"}


def _encoding(item: Any) -> str:
    return str(item.attrs.get("encoding-type"))


def _values(item: Any, rows: slice) -> np.ndarray:
    item = item if hasattr(item, "shape") else item["values"]
    return item.asstr("utf-8")[rows].astype(str) if item.dtype.kind in "OS" else item[rows]


def _sparse_rows(group: Any, shape: tuple[int, ...], start: int, stop: int) -> Any:
    from scipy import sparse

    if _encoding(group) == "csc_matrix":
        matrix = sparse.csc_array((group["data"][:], group["indices"][:], group["indptr"][:]), shape)
    else:
        offsets = group["indptr"][start : stop + 1]
        own, start, stop = slice(offsets[0], offsets[-1]), 0, len(offsets) - 1
        matrix = sparse.csr_array((group["data"][own], group["indices"][own], offsets - offsets[0]), (stop, shape[1]))
    matrix.check_format()  # scipy's kernels trust the indices.
    return sparse.csr_array(matrix, dtype=np.result_type(matrix.dtype, np.float32))[start:stop]


ARRAYS = {"fvecs": FloatVectors, "bvecs": ByteVectors, "safetensors": SafeTensor, "hdf5": Hdf5Array}
