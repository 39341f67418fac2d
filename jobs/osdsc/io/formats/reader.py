"""What a format provides: cutting a file into spans, and reading one."""

from __future__ import annotations

import csv
import lzma
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile

from osdsc.errors import InputError
from osdsc.features.columns import Columns
from osdsc.io.storage import File, explained
from osdsc.io.table import Table, concatenate

if TYPE_CHECKING:
    from osdsc.io.formats.columns import Selection

WHOLE = 1 << 62
ENCODING_ADVICE = "give its --encoding, such as cp1252 or utf-16, or its --format if it is not text"


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InputError(f"this format needs {module}: pip install 'osdsc[{extra}]'") from None


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an error that names the file."""
    try:
        with explained("read", uri):
            yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"cannot read {uri} as text ({error}): {ENCODING_ADVICE}") from error
    except (ValueError, EOFError, BadZipFile, csv.Error, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {uri}: {str(error).strip().partition(chr(10))[0][:300]}") from error


class Span(NamedTuple):
    """Part of a file, in the format's own unit: rows, row groups or bytes."""

    uri: str
    start: int = 0
    stop: int = WHOLE
    rows: int | None = None
    """None when only reading tells."""
    table: Table | None = None
    """The rows themselves, when a task has no file to get them from."""


class Reader(ABC):
    """Made from the head of the input. It is small and picklable, since every Spark task gets one."""

    n_features: int
    row_bytes: float
    """Memory for one row's features."""
    feature_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    has_truth_column = False
    is_sparse = False
    selection: Selection
    """Only a table of named columns has one."""
    columns = Columns()
    doubts: tuple[str, ...] = ()

    def adopt(self, selection: Selection) -> None:
        """Take the features and notes of a table's chosen columns."""
        self.n_features, self.feature_names, self.notes = selection.width, selection.feature_names, selection.notes
        self.has_truth_column, self.is_sparse = selection.truth is not None, selection.is_sparse
        self.selection, self.columns, self.doubts = selection, selection.columns, selection.doubts
        self.row_bytes = selection.width * selection.dtype().itemsize

    def whole_numbers(self, file: File) -> dict[int, Sequence[float]]:
        """The first values of each feature that holds whole numbers there, and so may be an id."""
        features = self.selection.features if hasattr(self, "selection") and self.feature_names else []
        return {
            place: list(map(int, column.sample)) for place, column in enumerate(features) if column.kind == "number"
        }

    def leave_out(self, ids: list[int]) -> None:
        self.adopt(self.selection.without([self.selection.features[place].name for place in ids]))

    def stands_for(self, files: list[File]) -> list[File]:
        """The files to ask this reader about."""
        return files

    @abstractmethod
    def spans(self, file: File, span_bytes: int) -> list[Span]:
        """Cut a file into consecutive spans of about this size, as far as the format allows."""

    @abstractmethod
    def read(self, span: Span) -> Table: ...

    def estimate_rows(self, file: File) -> int:
        """Quick, and exact unless the format is text."""
        return sum(span.rows or 0 for span in self.spans(file, WHOLE))

    def read_all(self, files: list[File], limit: int | None) -> Table:
        """At least the first `limit` rows, or else all."""
        tables: list[Table] = []
        span_bytes = WHOLE if limit is None else max(1 << 20, int(limit * self.row_bytes))
        for span in (span for file in files for span in self.spans(file, span_bytes)):
            tables.append(self.read(span))
            if limit is not None and sum(map(len, tables)) >= limit:
                break
        return concatenate(tables)

    def stream_all(self, files: list[File], limit: int | None) -> Table | None:
        """Like `read_all`, with the features as `FileRows`. None if that cannot be done for this input."""
        return None

    def row_spans(self, uri: str, n_rows: int, span_bytes: int) -> list[Span]:
        """For formats in which any row can be reached directly."""
        step = max(1, int(span_bytes / self.row_bytes))
        starts = range(0, max(n_rows, 1), step)
        return [Span(uri, start, min(start + step, n_rows), min(step, n_rows - start)) for start in starts]
