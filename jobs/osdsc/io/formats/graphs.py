"""A user's own graph: an edge list, or a square matrix of affinities. Its rows are its nodes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from osdsc.errors import InputError
from osdsc.io import names
from osdsc.io.formats.arrays import ArrayReader
from osdsc.io.formats.in_memory import InMemoryReader, read_matrix
from osdsc.io.formats.reader import Span
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.memory import require_bytes
from osdsc.runtime.wording import counted, listed

if TYPE_CHECKING:
    import pyarrow as pa

    from osdsc.io.formats.delimited import DelimitedFile

SOURCES = ("source", "src", "from", "u", "node1", "from_node", "FromNodeId")
TARGETS = ("target", "dst", "to", "v", "node2", "to_node", "ToNodeId")
WEIGHTS = ("weight", "w", "similarity", "affinity")
_NO_AFFINITY = re.compile(r"(.*[\W_])?(dist|distance|cost|length|time|timestamp|date|year|id)([\W_].*)?", re.IGNORECASE)
_WHOLE = r"^(0|[1-9]\d{0,17})$"
_WHOLE_AS_FLOAT = r"^((0|[1-9]\d{0,14})(\.0+)?|\d(\.\d+)?[eE]\+0\d)$"


def open_graph(files: list[File], form: str, spec: DataSpec) -> InMemoryReader:
    names.refuse_options(spec, "a graph", ("id", "exclude", "keep_columns", "rows"))
    require_bytes(6 * sum(file.size for file in files), str(spec.path), "a graph needs a machine with more")
    if form in ("mtx", "sparse") and len(files) == 1:
        table = _from_matrix(read_matrix(files[0], form, spec), files[0].uri)
    elif form in ("npy", "npz"):
        table = _from_array(files, form, spec)
        return InMemoryReader(table, table.truth is not None)
    elif form in ("csv", "edges"):
        table = _from_text(files, form, spec)
    elif form == "parquet":
        table = _from_parquet(files, spec)
    else:
        raise InputError(f"{spec.path}: a graph is an edge list, or one matrix in a .mtx, .npy, .npz or CSV file")
    return InMemoryReader(table)


def _from_matrix(matrix: Any, origin: str, **beside: Any) -> Table:
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{origin} is {matrix.shape[0]:,} x {matrix.shape[1]:,}: an affinity matrix must be square")
    table = Table(matrix, **beside)
    if not table.usable.all():
        raise InputError(f"{origin}: row {table.usable.argmin() + 1} has a missing or infinite affinity")
    return table


def _from_array(files: list[File], form: str, spec: DataSpec) -> Table:
    import pyarrow as pa

    table = ArrayReader(files[0], spec, is_archive=form == "npz").read_all(files, None)
    cells = table.points
    if cells.shape[1] not in (2, 3) or len(cells) == cells.shape[1]:
        return _from_matrix(cells, files[0].uri, truth=table.truth)
    ends = np.nan_to_num(cells[:, :2]).astype(np.int64)
    if not np.array_equal(ends, cells[:, :2]):
        raise InputError(f"{spec.path} is neither square nor an edge list, whose nodes would be whole numbers")
    columns = [*ends.T, *cells.T[2:].astype(float)]
    return _from_edges(pa.table(columns, names.numbered(len(columns))), str(spec.path))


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


def _from_parquet(files: list[File], spec: DataSpec) -> Table:
    import pyarrow as pa

    from osdsc.io.formats.parquet import open_parquet

    frames = []
    for file in files:
        with open_parquet(file.uri) as stored:
            titles = [title for title in stored.schema_arrow.names if not title.startswith("__index_level")]
            frames.append(stored.read(wanted := _edge_columns(titles, spec)).select(wanted))
    return _from_edges(pa.concat_tables(frames, promote_options="permissive"), str(spec.path))


def _has_numbered_header(file: DelimitedFile) -> bool:
    """pandas calls columns 0,1,2. That is an edge too, unless the cells below are not whole numbers."""
    if file.layout.has_header or file.layout.delimiter != ",":
        return False
    is_numbered = all(cells[:1] == [str(place)] for place, cells in enumerate(file.sample))
    return is_numbered and any(cells[1:] and not any(map(str.isdecimal, cells[1:])) for cells in file.sample)


def _from_text(files: list[File], form: str, spec: DataSpec) -> Table:
    import pyarrow as pa
    import pyarrow.compute as pc

    from osdsc.io.formats.columns import Selection
    from osdsc.io.formats.delimited import DelimitedFile, DelimitedReader
    from osdsc.io.formats.values import Column

    known = [word for word in SOURCES + TARGETS + WEIGHTS if len(word) > 1] + [*spec.columns]  # A node may be "u".
    batches = []
    for stored in files:
        file = DelimitedFile(stored.uri, spec, known, numbered_header=False)
        if _has_numbered_header(file) and spec.header is None:
            file = DelimitedFile(stored.uri, spec.model_copy(update={"header": True, "skip_rows": 0}), known)
        numeric = [column for column in file.columns if column.kind == "number"]
        if form != "edges" and len(numeric) > 3 and not spec.columns:
            table = DelimitedReader(stored.uri, spec.model_copy(update={"truth": None})).read_all(files, None)
            if len(table) == table.points.shape[1]:
                return _from_matrix(table.points, stored.uri)
        # networkx ends an edge with {} or {'weight': 2}, and pandas starts it with an index that has no name.
        titles = [
            column.name
            for column, cells, title in zip(file.columns, file.sample, file.layout.titles, strict=False)
            if set(cells) not in ({"{}"}, {"{'weight':"}) and (title or not file.layout.has_header)
        ]
        wanted = _edge_columns(titles, spec)
        weights = [Column(title, "number", unit="}") for title in wanted[2:]]
        weight = Selection(weights, DataSpec(path=stored.uri), file.decimal)
        weight.kept = wanted[:2]

        def convert(batch: pa.RecordBatch, is_lenient: bool, weight: Selection = weight) -> pa.RecordBatch:
            if is_lenient:
                weight.check_text(batch)
            columns = [pc.ascii_trim_whitespace(ends) for ends in batch.columns[:2]]
            columns += [weight.points(batch)[:, 0]] if weight.features else []
            return pa.record_batch(columns, names.numbered(len(columns)))

        types = dict(zip(wanted, (pa.string(), pa.string(), pa.float64()), strict=False))
        batches += [batch for batch, _ in file.batches(Span(stored.uri), types, convert)]
    return _from_edges(pa.Table.from_batches(batches).rename_columns(wanted), str(spec.path))


def _as_whole_numbers(nodes: pa.Array) -> pa.Array:
    """If all of them are: 3, 3.0 and 3e+00 are one node, but 007 is a name."""
    import pyarrow.compute as pc

    written = nodes.cast("string")
    if pc.all(pc.match_substring_regex(written, _WHOLE)).as_py():
        return written.cast("int64")
    if pc.all(pc.match_substring_regex(written, _WHOLE_AS_FLOAT)).as_py():
        return written.cast("float64").cast("int64")
    return nodes


def _from_edges(edges: pa.Table, origin: str) -> Table:
    """Repeated edges add up; of an edge's two directions, the heavier counts. Nodes are in sorted order."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from scipy import sparse

    from osdsc.io.formats.vectors import plain

    count = edges.num_rows
    if not count:
        raise InputError(f"{origin} has no edges")
    sources, targets = (plain(column.combine_chunks()) for column in edges.columns[:2])
    ends = pa.chunked_array([sources, targets.cast(sources.type)]).combine_chunks().dictionary_encode()
    nodes = ends.dictionary
    if ends.null_count or "" in nodes.cast(pa.string()).to_pylist():
        raise InputError(f"{origin}: an edge lacks one of its two nodes")
    written = _as_whole_numbers(nodes)
    nodes = pc.unique(written).sort()
    numbers = pc.index_in(written, nodes).to_numpy()[ends.indices.to_numpy()]
    weights = edges[2].cast(pa.float64()).to_numpy() if edges.num_columns > 2 else np.ones(count)
    if (wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        edge = f"{sources[wrong[0]]} - {targets[wrong[0]]}"
        raise InputError(
            f"{origin}: edge {edge} weighs {weights[wrong[0]]}; affinities must be finite and non-negative"
        )
    directed = sparse.csr_array((weights, (numbers[:count], numbers[count:])), (len(nodes), len(nodes)))
    weighted = f"weighted by {edges.column_names[2]}" if edges.num_columns > 2 else "unweighted"
    note = f"Read {counted(count, 'edge')} between {len(nodes):,} nodes, undirected and {weighted}."
    return Table(directed.maximum(directed.T), ids=pa.chunked_array([nodes]), id_name="node", notes=(note,))
