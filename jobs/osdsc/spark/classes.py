"""A file of classes whose rows a task cannot find by position. The driver matches it once, for all the pieces."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from osdsc.io import Table, storage
from osdsc.io.class_files import ClassFile
from osdsc.io.source import Piece
from osdsc.runtime.memory import require_bytes
from osdsc.spark.exchange import gather
from osdsc.spark.parcels import task_count

if TYPE_CHECKING:
    from pyspark import SparkContext

_SMALL_BYTES = 2**23  # Every worker can afford to read such a file.
_PROBED_PIECES = 32
_MATCHING_BYTES = 150  # For each row: its id twice, its class, and a hash table.


class Matched(NamedTuple):
    """Stands in for a piece's truth file."""

    classes: np.ndarray

    def classes_for(self, table: Table) -> np.ndarray:
        return self.classes


def rows_to_match(context: SparkContext, pieces: list[Piece], file: ClassFile) -> Table | None:
    """The ids of all rows, as a table with no columns. None if the tasks can read the file for themselves."""
    import pyarrow as pa

    if sum(stored.size for stored in storage.find(file.uri)) <= _SMALL_BYTES:
        return None
    pieces = [replace(piece, truth_file=None) for piece in pieces]
    probed = context.parallelize(pieces[:: len(pieces) // _PROBED_PIECES + 1]).map(Piece.read)
    seen = probed.map(lambda table: (file.has_in_place(table), table.ids is not None, table.id_name)).collect()
    if all(is_in_place for is_in_place, _, _ in seen):
        return None
    advice = "save it as Parquet in the order of the input, or as .npy"
    require_bytes(_MATCHING_BYTES * file.n_rows, f"matching {file.uri} to the rows", advice)
    whole, (_, has_ids, id_name) = Table(np.empty((file.n_rows, 0))), seen[0]
    if not has_ids:
        return whole
    tables = context.parallelize(pieces, task_count(len(pieces), context.defaultParallelism)).map(Piece.read)
    found = gather(tables.map(lambda table: table.ids.combine_chunks()), _MATCHING_BYTES * file.n_rows / 3)  # type: ignore[union-attr]
    return replace(whole, ids=pa.chunked_array(list(found)), id_name=id_name)


def with_truth_matched(context: SparkContext, pieces: list[Piece]) -> list[Piece]:
    file = pieces[0].truth_file
    if file is None or (whole := rows_to_match(context, pieces, file)) is None:
        return pieces
    classes = file.classes_for(whole)
    return [replace(piece, truth_file=Matched(classes[piece.start : piece.stop])) for piece in pieces]  # type: ignore[arg-type]
