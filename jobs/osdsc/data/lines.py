"""Text files in chunks of whole lines, which threads or Spark tasks parse on their own."""

import bz2
import codecs
import gzip
import lzma
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from osdsc.data import storage
from osdsc.data.cells import CellError
from osdsc.data.reader import WHOLE, Reader, Span, reading
from osdsc.data.storage import File
from osdsc.data.table import Table, concatenate
from osdsc.errors import InputError
from osdsc.threads import each

COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
HEAD_BYTES = 1 << 17
HEAD_LINES = 40
CHUNK_BYTES = 1 << 21
CHUNKS_AT_ONCE = 32
LONGEST_LINE = 1 << 26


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


def read_chunks(span: Span, encoding: str, skip_bytes: int = 0, quoted: bool = False) -> Iterator[Chunk]:
    """The lines that start within the span's bytes. With `quoted`, a line break in quotes ends no chunk."""
    with open_text(span.uri, encoding) as (text, _):

        def line_start(position: int) -> int:
            text.seek(position - 1)
            return position - 1 + len(text.readline())

        stop = WHOLE if span.stop == WHOLE else line_start(span.stop)
        if span.start > skip_bytes:
            offset, content = line_start(span.start), b""
        else:
            if span.stop != WHOLE:
                text.seek(0)
            offset, content = skip_bytes, text.read(skip_bytes)[skip_bytes:] if skip_bytes else b""
        while (wanted := min(CHUNK_BYTES, stop - offset - len(content))) > 0 and (more := text.read(wanted)):
            end = _last_line_end(content, quoted)
            if end:
                yield Chunk(span.uri, offset, content[:end], is_last=False)
            elif len(content) > LONGEST_LINE:
                raise InputError(f"{span.uri} has a line of more than {LONGEST_LINE >> 20} MB")
            offset, content = offset + end, content[end:] + more
        yield Chunk(span.uri, offset, content, is_last=span.stop == WHOLE)


def _last_line_end(content: bytes, quoted: bool) -> int:
    """The last whole line is held back, so that the file's final chunk is never only its footer."""
    newline = b"\n" if b"\n" in content else b"\r"
    last = end = content.rfind(newline, 0, max(0, content.rfind(newline))) + 1
    quotes = content.count(b'"', 0, end) if quoted and b'"' in content else 0
    while quotes % 2 and end:
        start = content.rfind(newline, 0, end - 1) + 1
        quotes -= content.count(b'"', start, end)
        end = start
        if last - end > CHUNK_BYTES // 4:  # No field is so long: the odd quote is an inch mark.
            return last
    return end


@contextmanager
def naming_lines(chunk: Chunk, encoding: str, lines: list[int] | None = None) -> Iterator[None]:
    """Give a `CellError` its line in the file. `lines` has each row's line in the chunk, if those differ."""
    try:
        yield
    except CellError as error:
        line, remaining = 1 + (lines[error.row] if lines else error.row), chunk.offset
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
        tables, n_rows = [], 0
        for file in files:
            with reading(file.uri):
                for table in self.tables(Span(file.uri)):
                    tables.append(table)
                    n_rows += len(table)
                    if limit and n_rows >= limit:
                        return concatenate(tables)
        return concatenate(tables)


def parse_chunks(parse: Any, chunks: Iterator[Chunk]) -> Iterator[Any]:
    """In order, on the pool's threads, with a bounded amount of text in memory."""
    while group := list(islice(chunks, CHUNKS_AT_ONCE)):
        yield from each(parse, group)
