"""Checks of a user's matrix of affinities: its shape, its names, and that it does not hold distances."""

from dataclasses import replace
from typing import Any

import numpy as np

from osdsc.errors import InputError
from osdsc.io.spec import DataSpec
from osdsc.io.table import Table

_JUDGED_NODES = 100


def sided_names(left: str, ours: Any, right: str, theirs: Any) -> Any:
    """The nodes of a bipartite graph, as in user:7 and film:7."""
    import pyarrow as pa
    import pyarrow.compute as pc

    sides = (left, pa.array(ours)), (right, pa.array(theirs))
    return pa.concat_arrays([pc.binary_join_element_wise(side, nodes.cast("string"), ":") for side, nodes in sides])


def from_matrix(table: Table, spec: DataSpec) -> Table:
    """A graph whose nodes are the table's rows, named by its ids or else by its columns."""
    matrix, (n_rows, n_columns) = table.points, table.points.shape
    if n_rows != n_columns and not spec.bipartite:
        raise InputError(
            f"{spec.path} is {n_rows:,} x {n_columns:,}: an affinity matrix must be square, unless it is --bipartite. "
            "For an edge list, give --columns SOURCE,TARGET or SOURCE,TARGET,WEIGHT"
        )
    if not table.usable.all():
        raise InputError(f"{spec.path}: row {table.usable.argmin() + 1} has a missing or infinite affinity")
    if table.ids is None and table.feature_names is None and not spec.bipartite:
        return table
    import pyarrow as pa

    rows = None if table.ids is None else [str(name).strip() for name in table.ids.to_pylist()]
    columns = table.feature_names
    if spec.bipartite:
        from scipy import sparse

        nodes = sided_names("row", rows or range(n_rows), "column", columns or range(n_columns))
        matrix = sparse.csr_array(matrix, dtype=np.float64)
        table = replace(table, points=sparse.block_array([[None, matrix], [matrix.T, None]], format="csr"), truth=None)
    elif rows and columns and set(rows) == set(columns):
        places = {name: place for place, name in enumerate(columns)}
        nodes, table = rows, replace(table, points=matrix[:, [places[name] for name in rows]])
    else:
        # Names may be spelt otherwise above than beside, as R makes X1 of 1, so long as none is out of place.
        pairs = zip(rows or (), columns or (), strict=False)
        if moved := {row for row, column in pairs if row != column} & set(columns or ()):
            problem = f"its rows and columns differ in their names, and in where {min(moved)!r} stands"
            raise InputError(f"{spec.path}: {problem}")
        nodes = rows or list(columns or ())
    if not spec.bipartite and nodes == list(map(str, range(n_rows))):  # pandas' names for rows that have none.
        return replace(table, ids=None, feature_names=None)
    return replace(table, ids=pa.chunked_array([nodes]), id_name="node", feature_names=None)


def refuse_distances(matrix: Any, spec: DataSpec) -> None:
    if not spec.affinities and holds_distances(matrix):
        raise InputError(
            f"{spec.path} seems to hold distances, and a graph's weights say how alike two nodes are: convert them, "
            "as with exp(-(d / median) ** 2), or give --affinities if large values do mean alike"
        )


def judged_nodes(n_nodes: int, n_stored: int) -> np.ndarray:
    """Those that show whether a matrix holds distances: none, unless nearly every pair has a value."""
    if n_nodes < 6 or n_stored < 0.8 * n_nodes * (n_nodes - 1):
        return np.empty(0, int)
    return np.sort(np.random.default_rng(0).permutation(n_nodes)[:_JUDGED_NODES])


def holds_distances(matrix: Any) -> bool:
    """Zero on the diagonal alone, and the larger a pair's value, the less alike their values with other nodes."""
    if not len(some := judged_nodes(matrix.shape[0], getattr(matrix, "nnz", matrix.size))):
        return False
    cells = matrix[np.ix_(some, some)]
    cells = np.array(cells if isinstance(cells, np.ndarray) else cells.toarray(), np.float64)
    cells, pairs = np.maximum(cells, cells.T), np.triu_indices(len(some), 1)
    values = cells[pairs]
    if (
        (values > 0).mean() < 0.8
        or values.min() < -1e-6 * values.max()
        or cells.diagonal().max() > 1e-3 * np.median(values)
        or not np.ptp(values)
    ):
        return False
    cells, values = cells / values.max(), values / values.max()
    # Roots make the test hold for squared and cosine distances too.
    roots = np.sqrt(np.abs(cells))
    if (roots[:, None] > roots[:, :, None] + roots + 1e-3).mean() > 1e-3:
        return False
    unlikeness = ((cells[:, None] - cells) ** 2).sum(axis=2)[pairs] - 2 * values**2
    return bool(np.ptp(unlikeness) > 0 and np.corrcoef(values, np.sqrt(np.abs(unlikeness)))[0, 1] > 0.05)
