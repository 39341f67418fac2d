import pickle
from collections import Counter

import numpy as np

from osdsc.io import DataSpec, open_source


def dense(points):
    return points if isinstance(points, np.ndarray) else points.toarray()


def read(path=None, piece_bytes=150, fill=False, **options):
    """The whole table, having checked that pieces sent to other processes would give the same one."""
    source = open_source(DataSpec(path=path and str(path), **options), fill)
    table = source.read()
    pieces = [pickle.loads(pickle.dumps(piece)) for piece in source.pieces(piece_bytes)]
    parts = [piece.read() for piece in pieces]
    np.testing.assert_array_equal(np.concatenate([dense(part.points) for part in parts]), dense(table.points))
    np.testing.assert_array_equal(np.concatenate([part.row_numbers for part in parts]), np.arange(len(table)))
    if table.ids is not None:
        assert [name for part in parts for name in part.ids.to_pylist()] == table.ids.to_pylist()
    if table.truth is not None:
        assert [name for part in parts for name in part.truth.tolist()] == table.truth.tolist()
    if not source.spec.rows:
        assert sum((part.gaps().skipped for part in parts), Counter()) == table.skipped
    for subject in ("Filled missing values", "unknown class"):
        assert (subject in notes(table)) == any(subject in notes(part) for part in parts)
    return table


def notes(table):
    return " ".join(table.notes)
