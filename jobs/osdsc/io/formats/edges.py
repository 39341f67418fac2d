"""An edge list, read whole in this process or in pieces by Spark's tasks, with the same nodes and notes either way."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from osdsc.errors import InputError
from osdsc.io.formats.matrices import refuse_distances, sided_names
from osdsc.io.formats.reader import Reader, Span, reading
from osdsc.io.formats.vectors import plain
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.io.table import Table
from osdsc.runtime.memory import require_bytes
from osdsc.runtime.wording import counted

_BYTES_PER_EDGE = 300  # Measured on communities in no order, whose coarser graphs keep most of the edges.
EDGES_PER_NODE = 10  # A guess, since only reading tells.
PIECE_EDGES = 2**21  # What a task reads at once.
_LINE_BYTES = 16
_ROLE = re.compile(r"source|src|from|target|dst|to|\d|[\W_][abij]$|[\W_]")
_WHOLE = r"^(0|[1-9]\d{0,17})$"
_WHOLE_AS_FLOAT = r"^((0|[1-9]\d{0,14})(\.0+)?|\d(\.\d+)?[eE]\+0\d)$"


@dataclass(frozen=True)
class EdgeFile(ABC):
    """Small and picklable. `schema` has the two ends, and the weight if there is one. Text estimates `n_edges`."""

    file: File
    schema: pa.Schema
    n_edges: int

    @abstractmethod
    def spans(self, n_edges: int) -> list[Span]:
        """Consecutive spans of about this many edges, as far as the format allows."""

    @abstractmethod
    def read(self, span: Span) -> tuple[pa.Table, Counter[str]]:
        """The edges, and the lines that are none."""

    def settled(self, span: Span) -> "EdgeFile":
        """The file as it is to be read, once its first span has shown whether it starts with column names."""
        return self


class EdgeList(Reader):
    """Its rows are the nodes, which are known only once every edge has been seen."""

    n_features, row_bytes, is_sparse = 1, 24 * EDGES_PER_NODE, True

    def __init__(self, parts: list[EdgeFile], spec: DataSpec) -> None:
        parts = [_in_order_of(parts[0].schema.names, part) for part in parts]
        self.parts, self.spec, self.n_edges = parts, spec, sum(part.n_edges for part in parts)
        sides = [
            pa.schema([(str(side), plain(pa.nulls(0, part.schema.types[side])).type) for side in range(2)])
            for part in parts
        ]
        ours, theirs = pa.unify_schemas(sides, promote_options="permissive").types
        self.name_type = ours if ours == theirs else pa.string()
        if len({len(part.schema) for part in parts}) > 1:
            raise InputError(f"{spec.path}: some of its files have weights, and others have none")

    @property
    def needed_bytes(self) -> int:
        """For one process to read the graph and cut it."""
        return _BYTES_PER_EDGE * self.n_edges

    def check_head(self) -> None:
        """Refuse what is wrong with the first edges, without reading the rest."""
        n_read = 0
        for part in self.parts:
            for span in part.spans(PIECE_EDGES)[:1]:
                if span == Span(span.uri) and part.n_edges > 2 * PIECE_EDGES:  # Text that cannot be split.
                    span = span._replace(stop=_LINE_BYTES * PIECE_EDGES)
                read_edges(part.settled(span), span, self.name_type)
            if (n_read := n_read + part.n_edges) >= PIECE_EDGES:
                break

    def estimate_rows(self, file: File) -> int:
        return self.n_edges // EDGES_PER_NODE + 1

    def stands_for(self, files: list[File]) -> list[File]:
        return files[:1]

    def spans(self, file: File, span_bytes: int) -> list[Span]:
        return [Span(file.uri)]

    def read(self, span: Span) -> Table:
        require_bytes(self.needed_bytes, str(self.spec.path), "run on Spark with --master")
        parts = [part.settled(Span(part.file.uri)) for part in self.parts]
        read = (read_edges(part, Span(part.file.uri), self.name_type) for part in parts)
        ones, others, weighed, skipped = zip(*read, strict=True)
        titles, weights = parts[0].schema.names, np.concatenate(weighed)
        nodes, starts, stops = number_nodes(pa.concat_arrays(ones), pa.concat_arrays(others), titles, self.spec)
        directed = sparse.csr_array((weights, (starts, stops)), (len(nodes), len(nodes)))
        refuse_distances(matrix := directed.maximum(directed.T), self.spec)
        notes = edge_notes(len(weights), len(nodes), titles, self.spec, lambda: len(np.intersect1d(starts, stops)))
        return node_table(matrix, nodes, notes, sum(skipped, Counter[str]()))


def _in_order_of(titles: list[str], part: EdgeFile) -> EdgeFile:
    """Files that have the same columns are matched by name, and others by position."""
    is_same = sorted(titles) == sorted(part.schema.names)
    return replace(part, schema=pa.schema(map(part.schema.field, titles))) if is_same else part


def node_table(points: object, nodes: pa.Array, notes: list[str], skipped: Counter[str]) -> Table:
    return Table(points, ids=pa.chunked_array([nodes]), id_name="node", notes=tuple(notes), skipped=skipped)


def read_edges(
    part: EdgeFile, span: Span, name_type: pa.DataType
) -> tuple[pa.Array, pa.Array, np.ndarray, Counter[str]]:
    """The sources, targets and weights, all sound, and the lines that are no edges."""
    with reading(span.uri):
        edges, skipped = part.read(span)
        sources, targets = (plain(column.combine_chunks()).cast(name_type) for column in edges.columns[:2])
        weights = edges[2].cast(pa.float64()).to_numpy() if edges.num_columns > 2 else np.ones(len(edges))
    is_text = pa.types.is_string(name_type) or pa.types.is_large_string(name_type)
    if any(ends.null_count or (is_text and pc.index(ends, "").as_py() >= 0) for ends in (sources, targets)):
        raise InputError(f"{span.uri}: an edge lacks one of its two nodes")
    if (wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        edge = f"{sources[wrong[0]]} - {targets[wrong[0]]}"
        raise InputError(
            f"{span.uri}: edge {edge} weighs {weights[wrong[0]]}; affinities must be finite and non-negative"
        )
    return sources, targets, weights, skipped


def number_nodes(
    sources: pa.Array, targets: pa.Array, titles: list[str], spec: DataSpec, *, are_distinct: bool = False
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The nodes in sorted order, and the place among them of each source and each target."""
    if not len(sources):
        raise InputError(f"{spec.path} has no edges")

    def in_order(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        if are_distinct:  # A hash table would take ten times their memory.
            return _in_order(cells)
        ends = cells.dictionary_encode()
        nodes, places = _in_order(ends.dictionary)
        return nodes, places[ends.indices.to_numpy()]

    if spec.bipartite:
        (ours, starts), (theirs, stops) = in_order(sources), in_order(targets)
        return sided_names(titles[0], ours, titles[1], theirs), starts, stops + len(ours)
    nodes, numbers = in_order(pa.concat_arrays([sources, targets]))
    return nodes, numbers[: len(sources)], numbers[len(sources) :]


def _in_order(written: pa.Array) -> tuple[pa.Array, np.ndarray]:
    names = _as_whole_numbers(written)
    places = pc.rank(names, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    one_each = np.empty(places.max() + 1, np.int32)
    one_each[places] = np.arange(len(places))
    return names.take(one_each), places


def _as_whole_numbers(nodes: pa.Array) -> pa.Array:
    """If all of them are: 3, 3.0 and 3e+00 are one node, but 007 is a name."""
    if pa.types.is_signed_integer(nodes.type):
        return nodes.cast("int64")
    written = nodes.cast("string")
    if pc.all(pc.match_substring_regex(written, _WHOLE)).as_py():
        return written.cast("int64")
    if pc.all(pc.match_substring_regex(written, _WHOLE_AS_FLOAT)).as_py():
        return written.cast("float64").cast("int64")
    return nodes


def edge_notes(
    n_edges: int, n_nodes: int, titles: list[str], spec: DataSpec, count_shared: Callable[[], int]
) -> list[str]:
    """`count_shared` gives the number of nodes that are both a source and a target."""
    weighted = f"weighted by {titles[2]}" if len(titles) > 2 else "unweighted"
    notes = [f"Read {counted(n_edges, 'edge')} between {n_nodes:,} nodes, undirected and {weighted}."]
    kinds = {_ROLE.sub("", title.lower()) for title in titles[:2]}
    may_be_two_kinds = not spec.bipartite and len(kinds) > 1 and max(map(len, kinds)) > 1
    if may_be_two_kinds and (shared := count_shared()):
        notes.append(
            f"{titles[0]} and {titles[1]} share {counted(shared, 'id')}, each taken for one node. "
            "If they name different things, give --bipartite."
        )
    return notes
