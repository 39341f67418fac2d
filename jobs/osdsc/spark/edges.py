"""Tasks read an edge list twice: to find its nodes, which the driver numbers, and to send the edges to their strips."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from osdsc.errors import OsdscError
from osdsc.features.dither import scramble
from osdsc.io.formats.edges import EdgeFile, EdgeList, edge_notes, node_table, number_nodes, read_edges
from osdsc.io.formats.matrices import judged_nodes, refuse_distances
from osdsc.io.formats.reader import Span
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table
from osdsc.spark.exchange import Keep, Shuffle, gather
from osdsc.spark.parcels import DRIVER, Addressed, task_count
from osdsc.spark.strips import Edges, Level, check_nodes, in_strips

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

_NAME_BYTES = 48
_HASHED_NAMES = 2**16
_FAINTEST = 1e-30  # Of the heaviest edge, as in one process.


class EdgePiece(NamedTuple):
    part: EdgeFile
    span: Span
    name_type: pa.DataType


class Names(NamedTuple):
    """Nodes as they were written, each with a key, and the number of edges that it is the source and the target of."""

    keys: NDArray[np.uint64]
    written: pa.Array
    counts: NDArray[np.int32]


class Tally(NamedTuple):
    n_edges: int
    heaviest: float
    skipped: Counter[str]


def read_graph(
    context: SparkContext, edge_list: EdgeList, memory: int, seed: int, keep: Keep, piece_edges: int
) -> tuple[Table, Level]:
    """The nodes, as a table with no columns, and their graph."""
    firsts = [(part, spans[0]) for part in edge_list.parts if (spans := part.spans(piece_edges))]
    parts = _in_tasks(context, firsts).map(lambda first: first[0].settled(first[1])).collect() or edge_list.parts
    cut = [(part, span) for part in parts for span in part.spans(piece_edges)]
    pieces = _in_tasks(context, [EdgePiece(part, span, edge_list.name_type) for part, span in cut])
    surveyed = Shuffle(pieces.flatMap(partial(send_names, n_owners := max(len(cut), 1), seed)), n_owners)
    tallies: list[Tally] = surveyed.collect()
    n_edges, titles, spec = sum(tally.n_edges for tally in tallies), parts[0].schema.names, edge_list.spec

    owned, n_names = [Names(np.empty(0, np.uint64), pa.nulls(0, edge_list.name_type), np.empty((0, 2), np.int32))], 0
    for names in gather(surveyed.map(merge_names), _NAME_BYTES * min(2 * n_edges, memory // _NAME_BYTES)):
        owned.append(names)
        check_nodes(n_names := n_names + len(names.keys), memory)
    keys, written, counts = zip(*owned, strict=True)
    owned, keys, written, counts = [], np.concatenate(keys), pa.concat_arrays(written), np.concatenate(counts)
    nodes, numbers = _number(written, counts, titles, spec)
    ends = [np.bincount(numbers[side], counts[:, side], len(nodes)) for side in range(2)]
    notes = edge_notes(n_edges, len(nodes), titles, spec, lambda: int(np.count_nonzero(ends[0] * ends[1])))
    table = node_table(np.empty((len(nodes), 0)), nodes, notes, sum((tally.skipped for tally in tallies), Counter()))

    shared, heaviest = context.broadcast((keys, numbers)), max(tally.heaviest for tally in tallies)
    edges = pieces.map(lambda piece: numbered_edges(*shared.value, heaviest, seed, piece))
    level = in_strips(edges, keep, ends[0] + ends[1], np.ones(len(nodes)))
    if len(some := judged_nodes(len(nodes), level.n_edges)):
        among = level.strips.map(lambda own: own.rows[some[(some >= own.first) & (some < own.nodes.stop)] - own.first])
        refuse_distances(np.concatenate(among.map(lambda rows: rows[:, some].toarray()).collect()), spec)
    return table, level


def _in_tasks(context: SparkContext, items: list[Any]) -> RDD[Any]:
    return context.parallelize(items, task_count(max(len(items), 1), context.defaultParallelism))


def _number(
    written: pa.Array, counts: NDArray[np.int32], titles: list[str], spec: DataSpec
) -> tuple[pa.Array, tuple[NDArray[np.int32], NDArray[np.int32]]]:
    """The nodes, and each name's node as a source and as a target."""
    if spec.bipartite:
        numbers, (is_source, is_target) = np.zeros((2, len(written)), np.int32), counts.T > 0
        sides = written.filter(is_source), written.filter(is_target)
        nodes, numbers[0, is_source], numbers[1, is_target] = number_nodes(*sides, titles, spec, are_distinct=True)
    else:
        nodes, places, _ = number_nodes(written, written[:0], titles, spec, are_distinct=True)
    pa.default_memory_pool().release_unused()
    return nodes, (numbers[0], numbers[1]) if spec.bipartite else (places, places)


def name_keys(names: pa.Array, seed: int) -> NDArray[np.uint64]:
    """Evenly spread. Two whole numbers never share a key; two other names do once in 2^64 pairs."""
    if pa.types.is_integer(names.type):
        return scramble(names.to_numpy().astype(np.uint64))
    texts = names.cast(pa.large_binary() if "binary" in str(names.type) else pa.large_string())
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
    content, keys = np.frombuffer(texts.buffers()[2], np.uint8), np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _HASHED_NAMES):
        bounds = offsets[start : start + _HASHED_NAMES + 1]
        places = np.arange(bounds[0], bounds[-1]) - bounds[:-1].repeat(np.diff(bounds))
        marks = ((places + 1) << 8 | content[bounds[0] : bounds[-1]]).view(np.uint64) + np.uint64(seed % 2**24 << 40)
        sums = np.r_[np.uint64(0), np.cumsum(scramble(marks))]
        keys[start : start + _HASHED_NAMES] = np.diff(sums[bounds - bounds[0]])
    return keys


def _read(piece: EdgePiece) -> tuple[pa.Array, NDArray[np.int32], np.ndarray, Counter[str]]:
    """The distinct names, the sources' and the targets' places among them, the weights, and the skipped lines."""
    sources, targets, weights, skipped = read_edges(*piece)
    ends = pa.concat_arrays([sources, targets]).dictionary_encode()
    return ends.dictionary, ends.indices.to_numpy().reshape(2, len(weights)), weights, skipped


def send_names(n_owners: int, seed: int, piece: EdgePiece) -> Iterator[Addressed]:
    """Each owner has a range of keys."""
    written, ends, weights, skipped = _read(piece)
    yield DRIVER, Tally(len(weights), float(weights.max(initial=0)), skipped)
    keys, counts = name_keys(written, seed), [np.bincount(side, minlength=len(written)) for side in ends]
    yield ((keys >> 32) * n_owners >> 32).astype(np.int32), Names(keys, written, np.stack(counts, 1).astype(np.int32))


def merge_names(owner: int, messages: list[Names]) -> Iterator[Names]:
    for keys, written, counts in messages:
        keys, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        if not (pa.types.is_floating(written.type) or written.take(firsts[places]).equals(written)):
            raise OsdscError("by a rare chance, two nodes' names have the same hash: give another seed")
        totals = np.stack([np.bincount(places, side) for side in counts.T], 1)
        yield Names(keys, written.take(firsts), totals.clip(max=2**31 - 1).astype(np.int32))


def numbered_edges(
    keys: NDArray[np.uint64], numbers: tuple[np.ndarray, np.ndarray], heaviest: float, seed: int, piece: EdgePiece
) -> Edges:
    written, ends, weights, _ = _read(piece)
    order, places = np.argsort(own := name_keys(written, seed)), np.empty(len(written), np.int64)
    places[order] = np.searchsorted(keys, own[order])  # In order, the search stays in the cache.
    starts, stops = (numbers[side][places][ends[side]] for side in range(2))
    kept = (starts != stops) & (weights > 0)
    starts, stops, weights = starts[kept], stops[kept], np.maximum(weights[kept] / heaviest, _FAINTEST)
    return Edges(np.r_[starts, stops], np.r_[stops, starts], np.r_[weights, -weights].astype(np.float32))
