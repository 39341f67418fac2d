"""Rows from the middle of a .npz file."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from osdsc.io import storage
from osdsc.io.formats.stored import StoredArray, ZippedArray

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the two fields that come before the data.


class NpzArray(ZippedArray):
    """Before Python 3.12, zipfile seeks by reading all that comes before, even in a member that is not compressed."""

    def rows(self, start: int, stop: int) -> Any:
        if start:  # A read from the top goes through zipfile, which checks the sum at the end.
            with storage.open_file(self.uri) as stream, zipfile.ZipFile(stream) as archive:
                entry = archive.getinfo(f"{self.require_member()}.npy")
            if entry.compress_type == zipfile.ZIP_STORED:
                return _PlainMember(self.uri, self.member, entry.header_offset).rows(start, stop)
        return super().rows(start, stop)


@dataclass(frozen=True)
class _PlainMember(StoredArray):
    entry_offset: int = 0
    can_map = False  # Its values are not aligned.

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        with storage.open_file(self.uri) as stream:
            stream.seek(self.entry_offset)
            stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), 1)
            yield stream
