"""A user's own graph in a table or an array: an edge list, or a matrix of affinities. Its rows are its nodes."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.arrays import ARRAY_FORMATS, ArrayReader
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.delimited import DelimitedFile, DelimitedReader
from osdsc.io.formats.edges import EdgeFile, EdgeList
from osdsc.io.formats.in_memory import InMemoryReader, read_matrix
from osdsc.io.formats.lines import estimate_lines, line_spans
from osdsc.io.formats.matrices import from_matrix, refuse_distances
from osdsc.io.formats.reader import WHOLE, Reader, Span
from osdsc.io.formats.values import Column, is_number
from osdsc.io.formats.vectors import is_real
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import HEADER, Table
from osdsc.runtime.memory import require_bytes
from osdsc.runtime.wording import listed

SOURCES = ("source", "src", "from", "u", "node1", "from_node", "FromNodeId")
TARGETS = ("target", "dst", "to", "v", "node2", "to_node", "ToNodeId")
WEIGHTS = ("weight", "w", "similarity", "affinity")
_NO_AFFINITY = re.compile(r"(.*[\W_])?(dist|distance|cost|length|time|timestamp|date|year|id)([\W_].*)?", re.IGNORECASE)


def open_graph(files: list[File], form: str, spec: DataSpec) -> Reader:
    """A matrix is read at once. An edge list is only looked at, since it may be for Spark's tasks to read."""
    names.refuse_options(spec, "a graph", ("id", "exclude", "keep_columns", "rows", "categories", "missing"))
    found: Table | list[EdgeFile]
    if form in ("mtx", "sparse") and len(files) == 1:
        found = from_matrix(Table(read_matrix(files[0], form, spec)), spec)
    elif form in ARRAY_FORMATS:
        found = _from_array(files, form, spec)
    elif form in ("csv", "edges", "xlsx"):
        found = _from_text(files, form, spec)
    elif form in ("parquet", "arrow"):
        found = _from_parquet(files, form, spec)
    else:
        raise InputError(f"{spec.path}: a graph is an edge list, or one matrix in a .mtx, .npy, .npz or CSV file")
    if isinstance(found, list):
        return EdgeList(found, spec)
    refuse_distances(found.points, spec)
    return InMemoryReader(found, found.truth is not None)


def _read_cells(reader: Reader, files: list[File], spec: DataSpec) -> Table:
    require_bytes(6 * sum(file.size for file in files), str(spec.path), "save it as an edge list and give --master")
    return reader.read_all(files, None)


def _from_array(files: list[File], form: str, spec: DataSpec) -> Table | list[EdgeFile]:
    reader = ArrayReader(files, form, spec)
    width, lengths = reader.n_features, [reader.estimate_rows(file) for file in files]
    if width not in (2, 3) or sum(lengths) == width or reader.is_sparse:
        return from_matrix(_read_cells(reader, files, spec), spec)
    schema = pa.schema(zip(names.numbered(width), (pa.int64(), pa.int64(), pa.float64()), strict=False))
    return [_ArrayEdges(file, schema, length, reader) for file, length in zip(files, lengths, strict=True)]


@dataclass(frozen=True)
class _ArrayEdges(EdgeFile):
    reader: ArrayReader

    def spans(self, n_edges: int) -> list[Span]:
        return self.reader.spans(self.file, int(n_edges * self.reader.row_bytes))

    def read(self, span: Span) -> tuple[pa.Table, Counter[str]]:
        cells = self.reader.read(span).points
        ends = np.nan_to_num(cells[:, :2]).astype(np.int64)
        if not np.array_equal(ends, cells[:, :2]):
            raise InputError(f"{span.uri} is neither square nor an edge list, whose nodes would be whole numbers")
        return pa.table([*ends.T, *cells.T[2:].astype(float)], self.schema.names), Counter()


def _edge_columns(titles: list[str], spec: DataSpec) -> list[str]:
    """The two ends, and the weight if there is one."""
    if spec.columns:
        places = [names.require(name, titles, "--columns") for name in spec.columns]
    else:
        named = [[names.locate(word, titles) for word in words] for words in (SOURCES, TARGETS, WEIGHTS)]
        places = [place for found in named for place in [place for place in found if place is not None][:1]]
        if len(places) < min(3, len(titles)):
            ends = [place for place in range(len(titles)) if place not in named[2] or len(titles) == 2]
            if len(places) == 2 and not set(places) & set(named[2]):
                ends = places
            places = ends + [place for place in range(len(titles)) if place not in ends]
        if len(places) == 3 and _NO_AFFINITY.fullmatch(titles[places[2]]):
            raise InputError(
                f"{spec.path}: a weight says how alike two nodes are, and {titles[places[2]]!r} may not: "
                f"give --columns {titles[places[0]]},{titles[places[1]]}, and add it there only if it does"
            )
    if len(set(places)) not in (2, 3):
        raise InputError(
            f"{spec.path} has the columns {listed(titles)}: for an edge list, "
            "give --columns SOURCE,TARGET or SOURCE,TARGET,WEIGHT; a matrix must be square"
        )
    return [titles[place] for place in places]


def _from_parquet(files: list[File], form: str, spec: DataSpec) -> Table | list[EdgeFile]:
    from osdsc.io.formats.parquet import ParquetReader, open_parquet

    found: list[EdgeFile] = []
    for file in files:
        with open_parquet(file.uri, form) as stored:
            titles = [title for title in stored.schema.names if not title.startswith("__index_level")]
            numeric = [title for title in titles if is_real(stored.schema.field(title).type)]
            if len(numeric) > 3 and not spec.columns and (spec.bipartite or len(numeric) == stored.starts[-1]):
                others = [title for title in stored.schema.names if title not in numeric]
                return _named_matrix(ParquetReader(files, form, _for_matrix(spec, numeric, others)), files, spec, True)
            schema = pa.schema(map(stored.schema.field, _edge_columns(titles, spec)))
            found.append(_ParquetEdges(file, schema, stored.starts[-1], form))
    return found


@dataclass(frozen=True)
class _ParquetEdges(EdgeFile):
    form: str

    def spans(self, n_edges: int) -> list[Span]:
        return [Span(self.file.uri, start, start + n_edges) for start in range(0, self.n_edges, n_edges)]

    def read(self, span: Span) -> tuple[pa.Table, Counter[str]]:
        from osdsc.io.formats.parquet import open_parquet

        with open_parquet(span.uri, self.form) as stored:
            batches = stored.batches(span.start, span.stop, self.schema.names, 1 << 20)
            return pa.Table.from_batches(batches, self.schema), Counter()


def _for_matrix(spec: DataSpec, cells: list[str], others: list[str]) -> DataSpec:
    return spec.model_copy(update={"truth": None, "columns": tuple(cells), "id": others[0] if others else None})


def _named_matrix(reader: Reader, files: list[File], spec: DataSpec, has_header: bool) -> Table:
    titles = reader.feature_names if has_header else None
    return from_matrix(replace(_read_cells(reader, files, spec), feature_names=titles), spec)


def _has_numbered_header(file: DelimitedFile) -> bool:
    """pandas calls columns 0,1,2. That is an edge too, unless the cells below are not whole numbers."""
    if file.layout.has_header or file.layout.delimiter != ",":
        return False
    is_numbered = all(cells[:1] == [str(place)] for place, cells in enumerate(file.sample))
    return is_numbered and any(cells[1:] and not any(map(str.isdecimal, cells[1:])) for cells in file.sample)


def _from_text(files: list[File], form: str, spec: DataSpec) -> Table | list[EdgeFile]:
    found: list[EdgeFile] = []
    for stored in files:
        file = DelimitedFile(stored.uri, spec, _known_titles(spec), numbered_header=False)
        is_open = spec.header is None and not file.layout.has_header
        if is_open and (_has_numbered_header(file) or (file.sample[0][:1] == [""] and len(file.columns) > 3)):
            file = _with_header(file)
        numeric = [column.name for column in file.columns if column.kind == "number"]
        if form != "edges" and not spec.columns and _may_be_matrix(file, numeric):
            has_row_names = file.titles[0] not in numeric or (file.layout.has_header and not file.layout.titles[0])
            row_names = file.titles[:has_row_names]
            own = _for_matrix(file.spec, [title for title in numeric if title not in row_names], row_names)
            return _named_matrix(DelimitedReader([stored], form, own), files, spec, file.layout.has_header)
        found.append(_TextEdges.of(stored, file))
    return found


def _known_titles(spec: DataSpec) -> list[str]:
    return [word for word in SOURCES + TARGETS + WEIGHTS if len(word) > 1] + [*spec.columns]  # A node may be "u".


def _with_header(file: DelimitedFile) -> DelimitedFile:
    spec = file.spec.model_copy(update={"header": True, "skip_rows": file.layout.skip_lines})
    return DelimitedFile(file.uri, spec, _known_titles(spec))


def _may_be_matrix(file: DelimitedFile, numeric: list[str]) -> bool:
    """A narrow table is one only if its header names its rows, and a wide one unless it names an edge's ends."""
    if len(numeric) <= 3:
        return len(file.sample[0]) > 1 and set(file.sample[0]) == set(file.layout.titles[1:])
    return len(file.sample[0]) <= len(numeric) + 1 or (
        file.spec.bipartite
        and not any(names.find(word, file.titles) is not None for word in (*SOURCES, *WEIGHTS, "rating", "timestamp"))
    )


@dataclass(frozen=True)
class _TextEdges(EdgeFile):
    text: DelimitedFile
    may_start_with_names: bool
    has_guessed_header: bool = False

    @classmethod
    def of(cls, stored: File, file: DelimitedFile) -> Self:
        # networkx ends an edge with {} or {'weight': 2}, and pandas starts it with an index that has no name.
        firsts = {
            column.name: cells[:1]
            for column, cells, title in zip(file.columns, file.sample, file.layout.titles, strict=False)
            if set(cells) not in ({"{}"}, {"{'weight':"}) and (title or not file.layout.has_header)
        }
        wanted = _edge_columns(list(firsts), file.spec)
        schema = pa.schema(zip(wanted, (pa.string(), pa.string(), pa.float64()), strict=False))
        is_open = file.spec.header is None and not file.layout.has_header and len(wanted) == 2
        are_words = not any(is_number(cell.strip()) for title in wanted for cell in firsts.get(title, ()))
        return cls(stored, schema, estimate_lines(stored, file.spec), file, is_open and are_words)

    def spans(self, n_edges: int) -> list[Span]:
        span_bytes = n_edges * self.file.size // max(self.n_edges, 1) + 1
        return line_spans(self.file, self.text.spec, span_bytes if self.text.layout.can_split else WHOLE)

    def read(self, span: Span) -> tuple[pa.Table, Counter[str]]:
        titles = self.schema.names
        weights = [Column(title, "number", unit="}") for title in titles[2:]]
        weight = Selection(weights, DataSpec(path=span.uri), self.text.decimal)

        def convert(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = [pc.ascii_trim_whitespace(ends) for ends in batch.columns[:2]]
            return pa.record_batch(columns + ([weight.points(batch)[:, 0]] if weight.features else []), titles)

        types = dict(zip(titles, self.schema.types, strict=True))
        batches, counts = zip(*self.text.batches(span, types, convert), strict=True)
        skipped = sum(counts, Counter[str]())
        if self.has_guessed_header and skipped.pop(HEADER, 0):
            skipped["taken for a header (--no-header makes it an edge)"] = 1
        return pa.Table.from_batches(batches), skipped

    def settled(self, span: Span) -> EdgeFile:
        if self.may_start_with_names and _starts_with_names(self.read(span)[0], span.uri):
            return replace(self.of(self.file, _with_header(self.text)), has_guessed_header=True)
        return self


def _starts_with_names(edges: pa.Table, uri: str) -> bool:
    """Above unweighted edges between words, a header differs only in that its words are in no other edge."""
    if len(edges) < 2:
        return False
    ends: Any = np.from_dlpack(pa.concat_arrays([*edges[0].chunks, *edges[1].chunks]).dictionary_encode().indices)
    is_alone = (np.bincount(ends)[ends] == 1).reshape(2, -1).all(axis=0)
    if is_alone[0] and (is_alone[1:].mean() > 0.02 or len(edges) < 10):
        first = listed(column[0].as_py() for column in edges.columns)
        raise InputError(f"{uri}: {first} could be column names or an edge; give --header or --no-header")
    return bool(is_alone[0])
