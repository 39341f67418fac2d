"""An array in a file. A local one is memory-mapped; elsewhere only the bytes of the wanted rows are fetched."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from osdsc.errors import InputError
from osdsc.io import storage


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int
    n_stored: int | None = None
    """Of a sparse matrix."""


@dataclass(frozen=True)
class StoredArray:
    """A .npy file. Other formats derive from it, and may hold several arrays, their members."""

    uri: str
    member: str | None = None
    can_map = True

    def members(self) -> list[str]:
        return []

    def usual_members(self) -> tuple[str | None, str | None, str | None]:
        """The features, the rows' names and the columns' names, where the format says which those are."""
        return None, None, None

    def require_member(self) -> str:
        if self.member is None or self.member not in self.members():
            raise InputError(f"{self.uri} has no array {self.member!r}")
        return self.member

    def stream(self) -> AbstractContextManager[IO[bytes]]:
        return storage.open_file(self.uri)

    def header(self) -> Header:
        with self.stream() as stream:
            read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            return Header(*read(stream), stream.tell())

    def rows(self, start: int, stop: int) -> Any:
        return self.stored_rows(self.header(), start, stop)

    def stored_rows(self, header: Header, start: int, stop: int) -> np.ndarray:
        shape, fortran_order, dtype, offset, _ = header
        order: Any = "F" if fortran_order else "C"
        if dtype.hasobject:
            raise InputError(f"{self.uri} holds pickled objects, which can run code: save it with a plain dtype")
        if self.can_map and not storage.is_remote(self.uri):
            return np.asarray(np.memmap(self.uri, dtype, "r", offset, shape, order))[start:stop]
        count, width = max(0, min(stop, shape[0]) - start), math.prod(shape[1:])
        runs = [(column * shape[0] + start, count) for column in range(width)]
        with self.stream() as stream:
            chunks = []
            for first, length in runs if fortran_order else [(start * width, count * width)]:
                stream.seek(offset + first * dtype.itemsize)
                chunks.append(stream.read(length * dtype.itemsize))
        return np.frombuffer(b"".join(chunks), dtype).reshape((count, *shape[1:]), order=order)


class ZippedArray(StoredArray):
    """A member of a .npz file."""

    can_map = False

    def members(self) -> list[str]:
        with storage.open_file(self.uri) as stream, zipfile.ZipFile(stream) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        with storage.open_file(self.uri) as stream, zipfile.ZipFile(stream) as archive:
            yield archive.open(f"{self.require_member()}.npy")
