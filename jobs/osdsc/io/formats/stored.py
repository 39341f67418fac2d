"""An array in a file. A local one is memory-mapped; elsewhere only the bytes of the wanted rows are fetched."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from osdsc.errors import InputError
from osdsc.io import storage

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the two fields that come before the data.
_MOST_PAUSED = 4
_paused: dict[tuple[str, str, int], tuple[IO[bytes], ExitStack]] = {}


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

    def row_stream(self, start: int) -> AbstractContextManager[IO[bytes]]:
        """The same bytes, to seek in for the rows from `start` on."""
        return self.stream()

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
        with self.row_stream(start) as stream:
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

    @contextmanager
    def row_stream(self, start: int) -> Iterator[Any]:
        """zipfile seeks by unpacking all that comes before, and until Python 3.12 by reading it even if it is plain."""
        with ExitStack() as opened:
            stream = opened.enter_context(storage.open_file(self.uri))
            archive = opened.enter_context(zipfile.ZipFile(stream))
            entry = archive.getinfo(f"{self.require_member()}.npy")
            if start and entry.compress_type == zipfile.ZIP_STORED:  # From the top, zipfile checks the sum at the end.
                stream.seek(entry.header_offset)
                yield _Shifted(stream, sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))) + stream.tell())
                return
            # A Spark worker reads its pieces in order, so the next goes on from where this one ends.
            key = self.uri, entry.filename, entry.CRC
            paused = _paused.pop(key, None)
            member, files = paused if paused else (archive.open(entry), opened.pop_all())
            with files:
                yield member
                if member.tell() < entry.file_size:
                    if rival := _paused.pop(key, None):  # From another thread.
                        rival[1].close()
                    _paused[key] = member, files.pop_all()
            while len(_paused) > _MOST_PAUSED:
                _paused.pop(next(iter(_paused)))[1].close()


class _Shifted(NamedTuple):
    """A plain member, within the archive's own bytes."""

    stream: IO[bytes]
    offset: int

    def seek(self, place: int) -> None:
        self.stream.seek(self.offset + place)

    def read(self, size: int) -> bytes:
        return self.stream.read(size)
