"""Refusing settings that cannot finish, before any row is read."""

from osdsc.errors import InputError
from osdsc.runtime.memory import require_bytes
from osdsc.runtime.threads import thread_count
from osdsc.settings import Clustering

_EDGE_BYTES = 32  # Its place in a list, its weight, and both directions in the graph.
_VECTOR_BYTES = 24  # A solver holds three float64 copies.
_OPERATIONS_A_SECOND = 5e10  # More than a core does, so that nothing is refused that would finish.
_LONGEST_HOURS = 48


def check_feasible(n_rows: int, n_features: int, settings: Clustering, with_embedding: bool = False) -> None:
    """By lower bounds on the memory and time that one process would need."""
    if settings.method != "spectral":
        return
    rows, k, length = f"{n_rows:,} rows", settings.fewest_clusters, settings.neighbor_count(n_rows)
    costs = []  # What costs, its bytes and operations for each row, and the cure.
    if n_features and settings.n_neighbors != "auto":
        costs.append((f"{length:,} neighbours for each of {rows}", _EDGE_BYTES * length, 8 * length**2, "use fewer"))
    if n_features and settings.search == "exact":
        costs.append((f"an exact search of {rows}", 0, n_rows * min(n_features, 16), "leave search at auto"))
    if n_features and settings.probes != "auto":
        probes = min(settings.probes, n_rows // 40)
        costs.append((f"{probes:,} probes for each of {rows}", 8 * probes, probes**2, "leave probes at auto"))
    if with_embedding or settings.assign_labels != "cut":
        cure = "do without the embedding" if settings.assign_labels == "cut" else "leave assign_labels at cut"
        costs.append((f"{k:,} eigenvectors of {rows}", _VECTOR_BYTES * k, 10 * k**2, cure))
    for what, n_bytes, operations, cure in costs:
        require_bytes(n_rows * n_bytes, what, cure)
        hours = n_rows * operations / _OPERATIONS_A_SECOND / thread_count(settings.threads) / 3600
        if hours > _LONGEST_HOURS:
            raise InputError(f"{what} would take over {hours:,.0f} hours: {cure}")
