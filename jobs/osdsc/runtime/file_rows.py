"""Dense rows that stay in their files, and are read a block at a time. Mapping a file would keep it all resident."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError, OsdscError
from osdsc.runtime.threads import in_blocks

STREAMED_VALUES = 2**24
"""A smaller input is simply held."""
_BLOCK_BYTES = 2**22
_GAP_BYTES = 2**14  # Reading through a gap this long costs about what one more call would.


class Part(NamedTuple):
    """Consecutive rows, from a byte of a file on."""

    file: str | IO[bytes]
    offset: int
    n_rows: int


@dataclass(frozen=True, eq=False)
class FileRows:
    """Indexed by a slice, row numbers or a mask, it gives an array, as a 2-d array would."""

    parts: Sequence[Part]
    stored: np.dtype
    stored_width: int
    features: list[int] | None = None
    numbers: NDArray[np.int64] | None = field(default=None, repr=False)  # Of the stored rows, if only some are meant.

    @classmethod
    def spare(cls, shape: tuple[int, int], dtype: Any) -> "FileRows | None":
        """Rows to be written, in a file with no name, which no crash can leave behind. None if there is no room."""
        if shutil.disk_usage(tempfile.gettempdir()).free < 2 * shape[0] * shape[1] * np.dtype(dtype).itemsize:
            return None
        return cls([Part(tempfile.TemporaryFile(), 0, shape[0])], np.dtype(dtype), shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        n_rows = sum(part.n_rows for part in self.parts) if self.numbers is None else len(self.numbers)
        return n_rows, self.stored_width if self.features is None else len(self.features)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return workable(np.empty(0, self.stored)).dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        rows = rows if self.numbers is None else self.numbers[rows]
        if len(rows) <= (block := _BLOCK_BYTES // self._row_bytes + 1) and (np.diff(rows) > 0).all():
            return self._read(rows)
        order, found = np.argsort(rows, kind="stable"), np.empty((len(rows), self.shape[1]), self.dtype)

        def read_block(start: int, stop: int) -> None:
            found[order[start:stop]] = self._read(rows[order[start:stop]])

        in_blocks(read_block, len(rows), block)
        return found

    def __setitem__(self, rows: slice, cells: np.ndarray) -> None:
        (file, _, _), left = self.parts[0], np.ascontiguousarray(cells, self.stored).data.cast("B")
        assert not isinstance(file, str)
        try:
            while left:
                left = left[os.pwrite(file.fileno(), left, rows.stop * self._row_bytes - len(left)) :]
        except OSError as error:
            raise OsdscError(f"cannot write to {tempfile.gettempdir()} ({error.strerror}): set TMPDIR") from error

    @property
    def _row_bytes(self) -> int:
        return self.stored_width * self.stored.itemsize

    def _read(self, rows: np.ndarray) -> np.ndarray:
        """The rows ascend."""
        cells, first = np.empty((len(rows), self.stored_width), self.stored), 0
        for part in self.parts:
            start, stop = rows.searchsorted([first, first + part.n_rows])
            if start < stop:
                _read_part(part, rows[start:stop] - first, cells[start:stop])
            first += part.n_rows
        return workable(cells if self.features is None else cells[:, self.features])


def _read_part(part: Part, rows: np.ndarray, cells: np.ndarray) -> None:
    row_bytes, is_named = cells[0].nbytes, isinstance(part.file, str)
    is_apart = (np.diff(rows) * row_bytes > _GAP_BYTES + row_bytes) | (np.diff(rows * row_bytes // _BLOCK_BYTES) > 0)
    numbers, has_repeats = rows.tolist(), not np.diff(rows).all()
    with open(part.file if isinstance(part.file, str) else part.file.fileno(), "rb", 0, closefd=is_named) as file:
        for start, stop in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(rows)]):
            first, count = numbers[start], numbers[stop - 1] + 1 - numbers[start]
            is_whole = count == stop - start and not has_repeats
            run = cells[start:stop] if is_whole else np.empty((count, cells.shape[1]), cells.dtype)
            if os.preadv(file.fileno(), [run.data], part.offset + first * row_bytes) < run.nbytes:
                raise InputError(f"{part.file} is shorter than its header says, or changed while it was being read")
            if not is_whole:
                cells[start:stop] = run[rows[start:stop] - first]


def kept_rows(rows: Any, kept: NDArray[np.bool_]) -> Any:
    """`rows[kept]`, with no copy if that is all of them or if they are in files."""
    return rows if kept.all() else some_rows(rows, np.flatnonzero(kept))


def some_rows(rows: Any, numbers: np.ndarray) -> Any:
    """`rows[numbers]`, left in their files if they are there."""
    if isinstance(rows, FileRows):
        return replace(rows, numbers=numbers if rows.numbers is None else rows.numbers[numbers])
    return rows[numbers]


def workable(cells: Any) -> Any:
    """In a type that numba takes: neither half floats nor a foreign byte order."""
    if cells.dtype == np.float16 and cells.nbytes > _GAP_BYTES:
        from osdsc.runtime.halves import widened

        return widened(cells)
    return cells.astype({"e": "f4", "g": "f8", "?": "u1"}.get(cells.dtype.char, cells.dtype.char), copy=False)
