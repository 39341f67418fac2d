"""Text files in chunks of whole lines, which threads or Spark tasks parse on their own."""

import bz2
import codecs
import gzip
import lzma
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.io.formats.reader import WHOLE, Reader, Span, reading
from osdsc.io.formats.values import CellError
from osdsc.io.storage import File
from osdsc.io.table import Table, concatenate
from osdsc.runtime.threads import Result, each

COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
HEAD_BYTES = 1 << 17
HEAD_LINES = 40
CHUNK_BYTES = 1 << 21
CHUNKS_AT_ONCE = 16
LONGEST_QUOTE = 1 << 19
"""Past this, an unmatched quote is taken for an inch mark."""
LONGEST_LINE = 1 << 26
MOST_BYTES_RECOUNTED = 1 << 30
"""Further in, an error does not wait for the file to be read again, only to number its line."""


@contextmanager
def open_text(uri: str, encoding: str) -> Iterator[tuple[Any, Any]]:
    """The text as a stream of UTF-8, and the stored bytes under it: the same stream, if the file is plain."""
    with storage.open_file(uri) as stored:
        decompress = COMPRESSIONS.get(Path(uri).suffix.lower())
        text = decompress(stored) if decompress else stored
        if codecs.lookup(encoding).name != "utf-8":
            text = codecs.EncodedFile(text, "utf-8", encoding)
        yield text, stored


class Head(NamedTuple):
    """The first lines of a file, with their line ends."""

    lines: list[bytes]
    is_whole: bool
    is_plain: bool
    lines_per_byte: float

    @property
    def text(self) -> list[str]:
        # Only cells that are passed on must be valid text, and `Selection` checks those.
        return [line.decode("utf-8-sig", "replace") for line in self.lines]


def read_head(uri: str, encoding: str, skip: int = 0) -> Head:
    with open_text(uri, encoding) as (text, stored):
        head = b""
        while more := text.read(max(HEAD_BYTES, len(head))):
            head += more
            if len(more) >= HEAD_BYTES // 2 and len(head.splitlines()) > HEAD_LINES + skip:
                break
            if len(head) > LONGEST_LINE:
                raise InputError(f"{uri}: its first {HEAD_LINES} lines take more than {LONGEST_LINE >> 20} MB")
        if head[:200].count(0) > len(head[:200]) / 5 or head.startswith(b"PK\3\4"):
            raise InputError(
                f"{uri} is not UTF-8 text: give its --format, or its --encoding (utf-16 for Excel's Unicode text)"
            )
        lines = head.splitlines(keepends=True)
        is_whole, is_plain = not more, text is stored
        return Head(lines if is_whole else lines[:-1], is_whole, is_plain, len(lines) / max(1, stored.tell()))


class Chunk(NamedTuple):
    uri: str
    offset: int
    content: bytes
    is_last: bool


def read_chunks(span: Span, encoding: str, skip_bytes: int = 0, n_columns: int = 0) -> Iterator[Chunk]:
    """The lines that start within the span's bytes. In a table of `n_columns`, a quoted line break ends no chunk."""
    size = max(CHUNK_BYTES, min(CHUNK_BYTES // 256 * n_columns, 8 * CHUNK_BYTES))  # Each column has a fixed cost.
    with open_text(span.uri, encoding) as (text, _):
        if span.start > skip_bytes:
            text.seek(span.start - 1)
            offset, content = span.start - 1 + len(text.readline()), b""
        else:
            offset, content = skip_bytes, text.read(skip_bytes)[skip_bytes:] if skip_bytes else b""
        while (wanted := min(size, span.stop - offset - len(content))) > 0 and (more := text.read(wanted)):
            if not more.endswith(b"\n"):
                more += text.readline()
            if n_columns and b'"' in more:
                more += _rest_of_quote(more, text, min(LONGEST_QUOTE, span.stop - offset - len(content) - len(more)))
            # A short tail joins the chunk before it, so that a footer is seen with the rows above it.
            if len(more) >= size and content.endswith((b"\n", b"\r")):
                yield Chunk(span.uri, offset, content, is_last=False)
                offset, content = offset + len(content), b""
            content += more
        yield Chunk(span.uri, offset, content, is_last=span.stop == WHOLE)


def count_byte(content: bytes, character: str) -> int:
    """Several times faster than `bytes.count`, and other threads can run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def _rest_of_quote(content: bytes, text: Any, most_bytes: int) -> bytes:
    quotes, rest = count_byte(content, '"'), bytearray()
    while quotes % 2 and len(rest) < most_bytes and (line := text.readline()):
        quotes += line.count(b'"')
        rest += line
    return bytes(rest)


@contextmanager
def naming_lines(chunk: Chunk, encoding: str, lines: list[int] | None = None) -> Iterator[None]:
    """Give a `CellError` its line in the file. `lines` has each row's line in the chunk, if those differ."""
    try:
        yield
    except CellError as error:
        line, remaining = 1 + (lines[error.row] if lines else error.row), chunk.offset
        if remaining > MOST_BYTES_RECOUNTED:
            raise InputError(f"{chunk.uri}, line {line} after byte {remaining:,}: {error}") from None
        with open_text(chunk.uri, encoding) as (text, _):
            while remaining > 0 and (block := text.read(min(remaining, 1 << 24))[:remaining]):
                line += block.count(b"\n") or block.count(b"\r")
                remaining -= len(block)
        raise InputError(f"{chunk.uri}, line {line}: {error}") from None


class TextReader(Reader):
    """A format with a row on each line."""

    encoding: str
    can_split = True

    @abstractmethod
    def tables(self, span: Span) -> Iterator[Table]: ...

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        is_plain = Path(file.uri).suffix.lower() not in COMPRESSIONS and codecs.lookup(self.encoding).name == "utf-8"
        cuts = list(range(0, file.size, span_bytes)) if is_plain and self.can_split else [0]
        return [Span(file.uri, start, stop) for start, stop in zip(cuts, [*cuts[1:], WHOLE], strict=True)]

    def estimate_rows(self, file: File) -> int:
        return round(file.size * read_head(file.uri, self.encoding).lines_per_byte)

    def read(self, span: Span) -> Table:
        return concatenate(list(self.tables(span)))

    def read_all(self, files: list[File], limit: int | None) -> Table:
        """Rows go straight into one array. Its spare end is never touched, so it takes no memory."""
        expected = self.estimate_rows(files[0]) * sum(file.size for file in files) // files[0].size
        points = np.empty((min(expected, limit or expected) * 5 // 4, self.n_features))
        beside, n_rows = [], 0
        for table in self._every_table(files):
            if n_rows + len(table) > len(points):
                filled, points = points[:n_rows], np.empty((2 * (n_rows + len(table)), self.n_features))
                points[:n_rows] = filled
                del filled
            points[n_rows : n_rows + len(table)] = table.points
            beside.append(replace(table, points=np.empty((len(table), 0))))
            n_rows += len(table)
            if limit and n_rows >= limit:
                break
        return replace(concatenate(beside), points=points[:n_rows])

    def _every_table(self, files: list[File]) -> Iterator[Table]:
        for file in files:
            with reading(file.uri):
                yield from self.tables(Span(file.uri))


def parse_chunks(parse: Callable[[Chunk], Result], chunks: Iterator[Chunk]) -> Iterator[Result]:
    """In order, on the pool's threads, with a bounded amount of text in memory."""
    group: list[Chunk] = []
    for chunk in chunks:
        group.append(chunk)
        if len(group) == CHUNKS_AT_ONCE:
            yield from each(parse, group)
            group = []
    yield from each(parse, group)
