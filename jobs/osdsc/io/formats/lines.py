"""Text files in chunks of whole lines, which threads or Spark tasks parse on their own."""

import bz2
import codecs
import gzip
import io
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
from osdsc.io.formats.reader import ENCODING_ADVICE, WHOLE, Reader, Span, reading
from osdsc.io.formats.values import CellError
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table, concatenate
from osdsc.runtime.threads import Result, each

COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
HEAD_BYTES = 1 << 17
HEAD_LINES = 40
CHUNK_BYTES = 1 << 21
CHUNKS_AT_ONCE = 16
COLUMNS_AT_ONCE = 20_000
"""Arrow takes about 10 KB for each column of a chunk, and a thread never gives it back."""
LONGEST_QUOTE = 1 << 19
"""Past this, an unmatched quote is taken for an inch mark."""
LONGEST_LINE = 1 << 26
MOST_BYTES_RECOUNTED = 1 << 30
"""Further in, an error does not wait for the file to be read again, only to number its line."""


@contextmanager
def open_text(uri: str, spec: DataSpec) -> Iterator[tuple[Any, Any]]:
    """The text as a stream of UTF-8, and the stored bytes under it: the same stream, if the file is plain."""
    with storage.open_file(uri) as stored:
        decompress = COMPRESSIONS.get(Path(uri).suffix.lower())
        text = decompress(stored) if decompress else stored
        if spec.format == "xlsx":
            from osdsc.io.formats.workbooks import sheet_as_csv

            text = io.BytesIO(sheet_as_csv(stored.read(), spec.sheet, spec.decimal or "."))
        elif codecs.lookup(spec.encoding).name != "utf-8":
            text = codecs.EncodedFile(text, "utf-8", spec.encoding)
        yield text, stored


class Head(NamedTuple):
    """The first lines of a file, with their line ends."""

    lines: list[bytes]
    is_whole: bool
    is_plain: bool
    lines_per_byte: float


def read_head(uri: str, spec: DataSpec) -> Head:
    with open_text(uri, spec) as (text, stored):
        head = b""
        while more := text.read(max(HEAD_BYTES, len(head))):
            head += more
            if len(more) >= HEAD_BYTES // 2 and len(head.splitlines()) > HEAD_LINES + (spec.skip_rows or 0):
                break
            if len(head) > LONGEST_LINE:
                raise InputError(f"{uri}: its first {HEAD_LINES} lines take more than {LONGEST_LINE >> 20} MB")
        lines = head.splitlines(keepends=True)
        head_of = Head(lines[:-1] if more else lines, not more, text is stored, len(lines) / max(1, stored.tell()))
    return next(parse_chunks(lambda _: head_of, iter([Chunk(uri, spec, 0, b"".join(head_of.lines), False)])))


class Chunk(NamedTuple):
    uri: str
    spec: DataSpec
    offset: int
    content: bytes
    is_last: bool


def read_chunks(span: Span, spec: DataSpec, skip_bytes: int = 0, n_columns: int = 0) -> Iterator[Chunk]:
    """The lines that start within the span's bytes. In a table of `n_columns`, a quoted line break ends no chunk."""
    size = max(CHUNK_BYTES, min(CHUNK_BYTES // 256 * n_columns, 4 * CHUNK_BYTES))  # Each column has a fixed cost.
    with open_text(span.uri, spec) as (text, _):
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
                yield Chunk(span.uri, spec, offset, content, is_last=False)
                offset, content = offset + len(content), b""
            content += more
        yield Chunk(span.uri, spec, offset, content, is_last=span.stop == WHOLE)


def count_byte(content: bytes, character: str) -> int:
    """Several times faster than `bytes.count`, and other threads can run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def count_lines(content: bytes) -> int:
    ends = count_byte(content, "\n") or count_byte(content, "\r")
    return ends + (content[-1:] not in (b"", b"\n", b"\r"))


def _rest_of_quote(content: bytes, text: Any, most_bytes: int) -> bytes:
    quotes, rest = count_byte(content, '"'), bytearray()
    while quotes % 2 and len(rest) < most_bytes and (line := text.readline()):
        quotes += line.count(b'"')
        rest += line
    return bytes(rest)


def _at_line(chunk: Chunk, line: int, problem: str) -> InputError:
    """An error that names a line of the file, given a line of the chunk."""
    line, remaining = line + 1, chunk.offset
    if remaining > MOST_BYTES_RECOUNTED:
        return InputError(f"{chunk.uri}, line {line} after byte {remaining:,}: {problem}")
    with open_text(chunk.uri, chunk.spec) as (text, _):
        while remaining > 0 and (block := text.read(min(remaining, 1 << 24))[:remaining]):
            line += block.count(b"\n") or block.count(b"\r")
            remaining -= len(block)
    return InputError(f"{chunk.uri}, line {line}: {problem}")


def line_spans(file: File, spec: DataSpec, span_bytes: int) -> list[Span]:
    """The last is the longest, so that a footer is seen with the rows above it."""
    can_split = file.size >= 2 * span_bytes and read_head(file.uri, spec).is_plain
    cuts = list(range(0, file.size - span_bytes + 1, span_bytes)) if can_split else [0]
    return [Span(file.uri, start, stop) for start, stop in zip(cuts, [*cuts[1:], WHOLE], strict=True)]


def estimate_lines(file: File, spec: DataSpec) -> int:
    return round(file.size * read_head(file.uri, spec).lines_per_byte)


class TextReader(Reader):
    """A format with a row on each line."""

    spec: DataSpec
    can_split = True

    @abstractmethod
    def tables(self, span: Span) -> Iterator[Table]: ...

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        return line_spans(file, self.spec, span_bytes if self.can_split else WHOLE)

    def estimate_rows(self, file: File) -> int:
        return estimate_lines(file, self.spec)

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


def parse_chunks(parse: Callable[[Chunk], Result], chunks: Iterator[Chunk], n_columns: int = 0) -> Iterator[Result]:
    """In order, on the pool's threads, with a bounded amount of text in memory. A `CellError` gets its line."""

    def checked(chunk: Chunk) -> Result:
        try:
            if not chunk.content.isascii():
                chunk.content.decode()
            return parse(chunk)
        except UnicodeDecodeError as error:
            line = count_lines(chunk.content[: error.start + 1]) - 1
            raise _at_line(chunk, line, f"not UTF-8: {ENCODING_ADVICE}") from None
        except CellError as error:
            raise _at_line(chunk, error.row, str(error)) from None

    group: list[Chunk] = []
    for chunk in chunks:
        group.append(chunk)
        n_bytes = sum(len(member.content) for member in group)
        if n_bytes >= CHUNKS_AT_ONCE * CHUNK_BYTES or len(group) * n_columns >= COLUMNS_AT_ONCE:
            yield from each(checked, group)
            group = []
    yield from each(checked, group)
