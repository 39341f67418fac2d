"""Memory, disk and time of a Spark run, projected from per-row costs. docs/sizing.md explains the figures."""

import math
from typing import NamedTuple

MIB = 2**20
# Wide rows are projected before they are stored or shuffled; this allows for a generous number of components.
PROJECTED_DIMS = 128
LARGEST_HALO = 3  # times the rows of an average region
_REGION_BYTES = 48 * MIB
_REGION_ROWS = (2**13, 2**18)
_FEWEST_REGIONS = 4
SOLVE_BYTES_PER_EDGE = 50
SOLVE_BYTES_PER_COARSE_EDGE = 30
TASK_BYTES = 1024 * MIB
START_SECONDS = 20
READ_SECONDS_PER_VALUE = 2e-8
SEARCH_SECONDS_PER_ROW = 6e-5
SOLVE_SECONDS_PER_ROW = 1e-5


class Workload(NamedTuple):
    n_rows: int
    dims: int
    n_clusters: int = 10
    n_neighbors: int = 10


class Node(NamedTuple):
    cores: int
    memory_mib: int  # what YARN may hand out, not what the machine has
    disk_gib: int


class Estimate(NamedTuple):
    seconds: float  # of the job, without starting the machines
    shuffle_bytes: int
    disk_bytes: int  # over all workers
    coarsens_on_spark: bool
    problems: tuple[str, ...]  # why the run would not fit; empty when it does


def region_count(n_rows: int, dims: int) -> int:
    """Enough regions that a task's rows, with their halo and its index, stay within TASK_BYTES."""
    fewest, most = _REGION_ROWS
    return max(_FEWEST_REGIONS, math.ceil(n_rows / min(max(_REGION_BYTES // (4 * dims), fewest), most)))


def coarse_node_count(n_nodes: int, n_clusters: int) -> int:
    """How far Spark shrinks a graph: far enough to drop most edges, and not so far that groups span clusters."""
    return min(n_nodes, max(min(n_nodes // 8, 50_000), n_nodes // 2000, 100 * n_clusters))


def solve_bytes(n_rows: int, n_neighbors: int) -> int:
    """Memory that one process needs to build the graph of this many rows and cut it."""
    return n_rows * n_neighbors * SOLVE_BYTES_PER_EDGE


def cluster_conf(node: Node, workers: int) -> dict[str, str]:
    """Spark settings for YARN in client mode: an executor a worker, and the driver alone on the primary node.

    The arrays live in Python processes, so most of a container is overhead and little is heap.
    """
    container = node.memory_mib - 1024  # leaves room for YARN's application master
    heap = container // 4
    return {
        "spark.dynamicAllocation.enabled": "false",
        "spark.executor.instances": str(workers),
        "spark.executor.cores": str(_task_slots(node)),
        "spark.executor.memory": f"{heap}m",
        "spark.executor.memoryOverhead": f"{container - heap}m",
        "spark.default.parallelism": str(workers * _task_slots(node)),
        "spark.driver.memory": f"{max(2048, heap)}m",
    }


def _task_slots(node: Node) -> int:
    return max(1, min(node.cores, (node.memory_mib - 1024) * MIB * 3 // 4 // TASK_BYTES))


def estimate(workload: Workload, node: Node, workers: int) -> Estimate:
    """Project a run of the default method on `workers` such nodes and a primary node of the same type."""
    n_rows, dims, _, n_neighbors = workload
    row_bytes, list_bytes = 4 * min(dims, PROJECTED_DIMS) + 4, 8 * n_neighbors + 4
    solvable_rows = node.memory_mib * MIB // 2 // solve_bytes(1, n_neighbors)
    shuffle = n_rows * (1 + LARGEST_HALO) * (row_bytes + list_bytes)
    disk = shuffle + n_rows * (row_bytes + list_bytes)
    task_seconds = n_rows * (dims * READ_SECONDS_PER_VALUE + SEARCH_SECONDS_PER_ROW)
    seconds = START_SECONDS + task_seconds / (workers * _task_slots(node))
    seconds += min(n_rows, solvable_rows) * SOLVE_SECONDS_PER_ROW
    problems = []
    if disk > workers * _usable_disk(node):
        problems.append(
            f"the run spills about {disk / 2**30:,.0f} GiB, and {workers} workers with {node.disk_gib} GiB of disk "
            f"each hold {workers * _usable_disk(node) / 2**30:,.0f} GiB: add workers or disk"
        )
    return Estimate(seconds, shuffle, disk, n_rows > solvable_rows, tuple(problems))


def _usable_disk(node: Node) -> int:
    # YARN retires a node whose disk passes 90%, and HDFS and logs take their share.
    return node.disk_gib * 2**30 * 3 // 4


def recommend_workers(workload: Workload, node: Node, *, target_seconds: float = 1800) -> int:
    """The fewest workers that hold the run and finish its parallel part in about `target_seconds`."""
    alone, pair = estimate(workload, node, 1), estimate(workload, node, 2)
    parallel_seconds = 2 * (alone.seconds - pair.seconds)
    return max(1, math.ceil(parallel_seconds / target_seconds), math.ceil(alone.disk_bytes / _usable_disk(node)))
