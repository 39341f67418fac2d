"""The rows that a description is made from. Their number is bounded, so describing costs the same at any size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from osdsc.features import Matrix
from osdsc.io.table import Table, cells_at
from osdsc.runtime.streams import stream

_MOST_ROWS = 20_000
_MOST_VALUES = 2**23
_ROWS_OF_A_CLUSTER = (8, 2000)


class Sample(NamedTuple):
    """Clustered rows as they were read. `names`, `texts` and the `beside` columns hold strings, or None for a gap."""

    labels: np.ndarray
    rows: np.ndarray
    points: Matrix | None
    names: np.ndarray
    truth: np.ndarray | None = None
    texts: np.ndarray | None = None
    beside: dict[str, np.ndarray] = {}  # noqa: RUF012

    @classmethod
    def of(cls, table: Table, labels: np.ndarray, rows: np.ndarray) -> "Sample":
        def strings(column: Any) -> np.ndarray:
            return as_strings(cells_at(column, rows))

        return cls(
            labels[rows],
            rows + table.first_row,
            table.points[rows],
            as_strings(table.row_names(rows)),
            None if table.truth is None else table.truth[rows],
            None if table.text is None else strings(table.text),
            {} if table.beside is None else {name: strings(table.beside[name]) for name in table.beside.column_names},
        )

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> "Sample":
        *columns, besides = zip(*samples, strict=True)
        joined: list[Any] = [None if parts[0] is None else join_rows(parts) for parts in columns]
        return cls._make([*joined, {name: join_rows([some[name] for some in besides]) for name in besides[0]}])

    def take(self, places: np.ndarray) -> "Sample":
        columns: list[Any] = [None if column is None else column[places] for column in self[:-1]]
        return Sample._make([*columns, {name: cells[places] for name, cells in self.beside.items()}])


def join_rows(parts: Sequence[Any]) -> Any:
    """Of arrays that are plain, masked or sparse."""
    if hasattr(parts[0], "nnz"):
        from scipy import sparse

        return sparse.vstack(parts, format="csr")
    return (np.ma if any(hasattr(part, "mask") for part in parts) else np).concatenate(parts)


def as_strings(values: Sequence[object]) -> np.ndarray:
    return np.array([None if value is None or value != value else str(value) for value in values], object)


def sample_quotas(sizes: np.ndarray, row_values: float) -> np.ndarray:
    """How many rows of each cluster to sample: the same for all, as far as they have them."""
    budget = min(_MOST_ROWS, _MOST_VALUES / max(row_values, 1))
    return np.minimum(sizes, int(np.clip(budget / (np.count_nonzero(sizes) or 1), *_ROWS_OF_A_CLUSTER)))


def draw(labels: np.ndarray, quotas: np.ndarray, seed: int) -> np.ndarray:
    """Sorted places of `quotas[c]` random rows of each cluster c. Rows labelled -1 are left out."""
    uniforms = stream(seed, "description").random(len(labels), np.float32)
    sizes = np.bincount(labels + 1, minlength=len(quotas) + 1)[1:]
    # Only rows that have a chance are sorted.
    rates = np.append((quotas + 4 * np.sqrt(quotas) + 4) / np.maximum(sizes, 1), 0)
    rows = np.flatnonzero(uniforms < rates[labels])
    rows = rows[np.lexsort((uniforms[rows], labels[rows]))]
    return np.sort(rows[ranks_in_runs(labels[rows]) < quotas[labels[rows]]])


def sample_table(table: Table, labels: np.ndarray, seed: int) -> Sample:
    """From a table that holds every row."""
    row_values = 2 * table.points.nnz / len(table) if table.is_sparse else table.points.shape[1]
    return Sample.of(table, labels, draw(labels, sample_quotas(np.bincount(labels + 1)[1:], row_values), seed))


def ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """Each key's place among its equals, where the keys are sorted."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def best_of_each(groups: np.ndarray, merits: np.ndarray, most: int) -> dict[int, list[int]]:
    """The places of each group's highest merits, best first."""
    order = np.lexsort((-merits, groups))
    order = order[ranks_in_runs(groups[order]) < most]
    best: dict[int, list[int]] = {}
    for group, place in zip(groups[order].tolist(), order.tolist(), strict=True):
        best.setdefault(group, []).append(place)
    return best
