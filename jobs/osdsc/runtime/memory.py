"""Refusing an input that would not fit, before the system kills the process for it."""

from pathlib import Path

from osdsc.errors import InputError

GRAPH_BYTES_PER_ROW = 400
"""Neighbours, graph, hierarchy and eigenvectors under default settings."""
LABEL_BYTES_PER_ROW = 32
_ALWAYS_FITS = 1 << 27
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def within_container(n_bytes: int) -> int:
    limits = [path.read_text().strip() for path in _CGROUP_LIMITS if path.exists()]
    return min([n_bytes, *(int(limit) for limit in limits if limit.isdecimal())])


def available_memory() -> int:
    """Bytes that this process can take, within its container's limit."""
    import psutil

    return within_container(psutil.virtual_memory().available)


def require_bytes(needed: float, what: str, remedy: str) -> None:
    if needed > _ALWAYS_FITS and needed > (free := available_memory()):
        raise InputError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free: {remedy}"
        )


def require_memory(n_rows: int, n_features: int, row_bytes: float, for_graph: bool = True) -> None:
    # The search works on a copy, which projection and rounding keep narrow. Without it, there are only labels to hold.
    beside = min(4 * n_features, 256) + GRAPH_BYTES_PER_ROW if for_graph else LABEL_BYTES_PER_ROW
    require_bytes(
        n_rows * (row_bytes + beside),
        f"about {n_rows:,} rows of {n_features:,} features",
        "run on Spark with --master, or take a subset with --rows",
    )
