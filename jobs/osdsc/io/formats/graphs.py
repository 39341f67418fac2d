"""A user's own graph in a table or an array: an edge list, or a matrix of affinities. Its rows are its nodes."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.arrays import ARRAY_FORMATS, ArrayReader
from osdsc.io.formats.columns import Selection
from osdsc.io.formats.delimited import DelimitedFile, DelimitedReader
from osdsc.io.formats.matrices import from_matrix, sided_names
from osdsc.io.formats.reader import Reader, Span
from osdsc.io.formats.values import Column, is_number
from osdsc.io.formats.vectors import is_real, plain
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import HEADER, Table
from osdsc.runtime.wording import counted, listed

SOURCES = ("source", "src", "from", "u", "node1", "from_node", "FromNodeId")
TARGETS = ("target", "dst", "to", "v", "node2", "to_node", "ToNodeId")
WEIGHTS = ("weight", "w", "similarity", "affinity")
_NO_AFFINITY = re.compile(r"(.*[\W_])?(dist|distance|cost|length|time|timestamp|date|year|id)([\W_].*)?", re.IGNORECASE)
_ROLE = re.compile(r"source|src|from|target|dst|to|\d|[\W_][abij]$|[\W_]")
_WHOLE = r"^(0|[1-9]\d{0,17})$"
_WHOLE_AS_FLOAT = r"^((0|[1-9]\d{0,14})(\.0+)?|\d(\.\d+)?[eE]\+0\d)$"


def read_graph(files: list[File], form: str, spec: DataSpec) -> Table:
    if form in ARRAY_FORMATS:
        return _from_array(files, form, spec)
    if form in ("csv", "edges", "xlsx"):
        return _from_text(files, form, spec)
    if form in ("parquet", "arrow"):
        return _from_parquet(files, form, spec)
    raise InputError(f"{spec.path}: a graph is an edge list, or one matrix in a .mtx, .npy, .npz or CSV file")


def _from_array(files: list[File], form: str, spec: DataSpec) -> Table:
    table = ArrayReader(files, form, spec).read_all(files, None)
    cells = table.points
    if cells.shape[1] not in (2, 3) or len(table) == cells.shape[1]:
        return from_matrix(table, spec)
    ends = np.nan_to_num(cells[:, :2]).astype(np.int64)
    if not np.array_equal(ends, cells[:, :2]):
        raise InputError(f"{spec.path} is neither square nor an edge list, whose nodes would be whole numbers")
    columns = [*ends.T, *cells.T[2:].astype(float)]
    return _from_edges(pa.table(columns, names.numbered(len(columns))), spec)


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


def _from_parquet(files: list[File], form: str, spec: DataSpec) -> Table:
    from osdsc.io.formats.parquet import ParquetReader, open_parquet

    frames = []
    for file in files:
        with open_parquet(file.uri, form) as stored:
            titles = [title for title in stored.schema.names if not title.startswith("__index_level")]
            numeric = [title for title in titles if is_real(stored.schema.field(title).type)]
            if len(numeric) > 3 and not spec.columns and (spec.bipartite or len(numeric) == stored.starts[-1]):
                others = [title for title in stored.schema.names if title not in numeric]
                return _named_matrix(ParquetReader(files, form, _for_matrix(spec, numeric, others)), files, spec, True)
            batches = stored.batches(0, stored.starts[-1], wanted := _edge_columns(titles, spec), 1 << 20)
            frames.append(pa.Table.from_batches(batches, pa.schema(map(stored.schema.field, wanted))))
    return _from_edges(pa.concat_tables(frames, promote_options="permissive"), spec)


def _for_matrix(spec: DataSpec, cells: list[str], others: list[str]) -> DataSpec:
    return spec.model_copy(update={"truth": None, "columns": tuple(cells), "id": others[0] if others else None})


def _named_matrix(reader: Reader, files: list[File], spec: DataSpec, has_header: bool) -> Table:
    titles = reader.feature_names if has_header else None
    return from_matrix(replace(reader.read_all(files, None), feature_names=titles), spec)


def _has_numbered_header(file: DelimitedFile) -> bool:
    """pandas calls columns 0,1,2. That is an edge too, unless the cells below are not whole numbers."""
    if file.layout.has_header or file.layout.delimiter != ",":
        return False
    is_numbered = all(cells[:1] == [str(place)] for place, cells in enumerate(file.sample))
    return is_numbered and any(cells[1:] and not any(map(str.isdecimal, cells[1:])) for cells in file.sample)


def _from_text(files: list[File], form: str, spec: DataSpec) -> Table:
    known = [word for word in SOURCES + TARGETS + WEIGHTS if len(word) > 1] + [*spec.columns]  # A node may be "u".
    frames, skipped = list[Any](), Counter[str]()
    for stored in files:
        file = DelimitedFile(stored.uri, spec, known, numbered_header=False)
        with_header = spec.model_copy(update={"header": True, "skip_rows": file.layout.skip_lines})
        is_open = spec.header is None and not file.layout.has_header
        if is_open and (_has_numbered_header(file) or (file.sample[0][:1] == [""] and len(file.columns) > 3)):
            file = DelimitedFile(stored.uri, with_header, known)
        numeric = [column.name for column in file.columns if column.kind == "number"]
        if form != "edges" and not spec.columns and _may_be_matrix(file, numeric):
            has_row_names = file.titles[0] not in numeric or (file.layout.has_header and not file.layout.titles[0])
            row_names = file.titles[:has_row_names]
            own = _for_matrix(file.spec, [title for title in numeric if title not in row_names], row_names)
            return _named_matrix(DelimitedReader([stored], form, own), files, spec, file.layout.has_header)
        edges, others = _read_edges(file)
        if is_open and not file.layout.has_header and _starts_with_names(edges, stored.uri):
            edges, others = _read_edges(DelimitedFile(stored.uri, with_header, known))
            others = others + Counter({"taken for a header (--no-header makes it an edge)": 1}) - Counter({HEADER: 1})
        frames.append(edges.rename_columns(frames[0].column_names) if frames else edges)
        skipped += others
    return replace(_from_edges(pa.concat_tables(frames), spec), skipped=skipped)


def _may_be_matrix(file: DelimitedFile, numeric: list[str]) -> bool:
    """A narrow table is one only if its header names its rows, and a wide one unless it names an edge's ends."""
    if len(numeric) <= 3:
        return len(file.sample[0]) > 1 and set(file.sample[0]) == set(file.layout.titles[1:])
    return len(file.sample[0]) <= len(numeric) + 1 or (
        file.spec.bipartite
        and not any(names.find(word, file.titles) is not None for word in (*SOURCES, *WEIGHTS, "rating", "timestamp"))
    )


def _read_edges(file: DelimitedFile) -> tuple[pa.Table, Counter[str]]:
    # networkx ends an edge with {} or {'weight': 2}, and pandas starts it with an index that has no name.
    titles = [
        column.name
        for column, cells, title in zip(file.columns, file.sample, file.layout.titles, strict=False)
        if set(cells) not in ({"{}"}, {"{'weight':"}) and (title or not file.layout.has_header)
    ]
    wanted = _edge_columns(titles, file.spec)
    weights = [Column(title, "number", unit="}") for title in wanted[2:]]
    weight = Selection(weights, DataSpec(path=file.uri), file.decimal)

    def convert(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [pc.ascii_trim_whitespace(ends) for ends in batch.columns[:2]]
        return pa.record_batch(columns + ([weight.points(batch)[:, 0]] if weight.features else []), wanted)

    types = dict(zip(wanted, (pa.string(), pa.string(), pa.float64()), strict=False))
    batches, skipped = zip(*file.batches(Span(file.uri), types, convert), strict=True)
    return pa.Table.from_batches(batches), sum(skipped, Counter[str]())


def _starts_with_names(edges: pa.Table, uri: str) -> bool:
    """Above unweighted edges between words, a header differs only in that its words are in no other edge."""
    if edges.num_columns > 2 or len(edges) < 2 or any(is_number(column[0].as_py()) for column in edges.columns):
        return False
    ends: Any = np.from_dlpack(pa.concat_arrays([*edges[0].chunks, *edges[1].chunks]).dictionary_encode().indices)
    is_alone = (np.bincount(ends)[ends] == 1).reshape(2, -1).all(axis=0)
    if is_alone[0] and (is_alone[1:].mean() > 0.02 or len(edges) < 10):
        first = listed(column[0].as_py() for column in edges.columns)
        raise InputError(f"{uri}: {first} could be column names or an edge; give --header or --no-header")
    return bool(is_alone[0])


def _as_whole_numbers(nodes: pa.Array) -> pa.Array:
    """If all of them are: 3, 3.0 and 3e+00 are one node, but 007 is a name."""
    written = nodes.cast("string")
    if pc.all(pc.match_substring_regex(written, _WHOLE)).as_py():
        return written.cast("int64")
    if pc.all(pc.match_substring_regex(written, _WHOLE_AS_FLOAT)).as_py():
        return written.cast("float64").cast("int64")
    return nodes


def _from_edges(edges: pa.Table, spec: DataSpec) -> Table:
    """Repeated edges add up; of an edge's two directions, the heavier counts. Nodes are in sorted order."""
    count, origin, titles = edges.num_rows, spec.path, edges.column_names
    if not count:
        raise InputError(f"{origin} has no edges")
    sources, targets = (plain(column.combine_chunks()) for column in edges.columns[:2])
    if spec.bipartite:
        (ours, starts), (theirs, stops) = _number_nodes([sources], spec), _number_nodes([targets], spec)
        nodes, stops = sided_names(titles[0], ours, titles[1], theirs), stops + len(ours)
    else:
        ends = [sources, targets] if sources.type == targets.type else [sources.cast("string"), targets.cast("string")]
        nodes, numbers = _number_nodes(ends, spec)
        starts, stops = numbers[:count], numbers[count:]
    weights = edges[2].cast(pa.float64()).to_numpy() if edges.num_columns > 2 else np.ones(count)
    if (wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        edge = f"{sources[wrong[0]]} - {targets[wrong[0]]}"
        raise InputError(
            f"{origin}: edge {edge} weighs {weights[wrong[0]]}; affinities must be finite and non-negative"
        )
    directed = sparse.csr_array((weights, (starts, stops)), (len(nodes), len(nodes)))
    weighted = f"weighted by {edges.column_names[2]}" if edges.num_columns > 2 else "unweighted"
    notes = [f"Read {counted(count, 'edge')} between {len(nodes):,} nodes, undirected and {weighted}."]
    kinds = {_ROLE.sub("", title.lower()) for title in titles[:2]}
    may_be_two_kinds = not spec.bipartite and len(kinds) > 1 and max(map(len, kinds)) > 1
    if may_be_two_kinds and (shared := len(np.intersect1d(starts, stops))):
        notes.append(
            f"{titles[0]} and {titles[1]} share {counted(shared, 'id')}, each taken for one node. "
            "If they name different things, give --bipartite."
        )
    return Table(directed.maximum(directed.T), ids=pa.chunked_array([nodes]), id_name="node", notes=tuple(notes))


def _number_nodes(columns: list[pa.Array], spec: DataSpec) -> tuple[pa.Array, np.ndarray]:
    """The nodes in sorted order, and the place among them of each cell."""
    ends = pa.chunked_array(columns).combine_chunks().dictionary_encode()
    if ends.null_count or "" in ends.dictionary.cast(pa.string()).to_pylist():
        raise InputError(f"{spec.path}: an edge lacks one of its two nodes")
    written = _as_whole_numbers(ends.dictionary)
    nodes = pc.unique(written).sort()
    return nodes, pc.index_in(written, nodes).to_numpy()[ends.indices.to_numpy()]
