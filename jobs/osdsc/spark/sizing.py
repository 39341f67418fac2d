"""Memory, disk and time of a Spark run, projected from per-row costs. docs/sizing.md explains the figures."""

import math
from typing import NamedTuple

MIB = 2**20
PROJECTED_DIMS = 128  # The job's first guess at the width, to draw its planning sample in the same pass.
LARGEST_HALO = 3  # times the rows of an average region
_REGION_BYTES = 48 * MIB
_REGION_ROWS = (2**13, 2**18)
_FEWEST_REGIONS = 4
_BLOCK_VALUES = 2**21
FEWEST_SAMPLED_PER_REGION = 96
_SAMPLED_PER_REGION = (128, 576)  # The lower leaves room for equal and unusable rows.
_CELLS_PER_REGION = (3, 24)
_SAMPLED_PER_CELL = 24
_CENTER_BYTES = 256 * MIB
_FEWEST_SAMPLED = 2**14
_PLANNING_BYTES = 256 * MIB
TASK_BYTES = 1024 * MIB
_REGION_TASK_BYTES = 700 * MIB  # of those, without the centres
SOLVE_BYTES_PER_EDGE = 90
SOLVE_BYTES_PER_COARSE_EDGE = 40
DRIVER_BYTES_PER_NODE = 240  # of a graph in strips
TASKS_PER_CORE = 4
_ROW_HEADER_BYTES = 10
_COARSENING_BYTES = (150, 125)  # for each row, and for each of its neighbours when nearly all lie across a border
_STRIP_BYTES_PER_EDGE = 300
_SPARSE_COPIES = 5  # shuffled, sorted, indexed twice over, and beside the lists
_PLANNING_COPIES = 5  # of the centres

# CPU seconds of the JVMs and Python together, fitted to the runs in docs/sizing.md.
_START_SECONDS = 33
_READ_SECONDS_PER_VALUE = 1.5e-8  # in all passes
_SEARCH_SECONDS_PER_VALUE = 3.2e-8  # among a million rows
_SEARCH_GROWTH = 0.25  # Routes and halos lengthen as this power of the rows.
_SEARCH_OVERHEAD_VALUES = 128
_COARSEN_SECONDS_PER_EDGE = 1.2e-6
_SOLVE_SECONDS_PER_EDGE = 5e-7
_SOLVE_SECONDS_PER_CLUSTER = 1e-3
# Assumed, not measured.
_CLOUD_SLOWNESS = 2  # A vCPU is half a core.
_PASSES = 4  # over the input, at most
_FETCH_SECONDS_PER_VALUE = 5e-8  # float32 from S3 at 80 MB/s a task


class Workload(NamedTuple):
    n_rows: int
    dims: int
    n_clusters: int = 10
    n_neighbors: int = 10
    width: int | None = None  # the columns after projection; unknown, all of them
    always_coarsens: bool = False


class Node(NamedTuple):
    cores: int
    memory_mib: int  # what YARN may hand out, not what the machine has
    disk_gib: int


class Estimate(NamedTuple):
    seconds: float  # of the job, without starting the machines
    task_seconds: float  # of all tasks together
    cpu_seconds: float  # of every process, on the measured machine and from its own disk
    shuffle_bytes: int
    coarsens_on_spark: bool
    problems: tuple[str, ...]  # why the run would not fit; empty when it does


def region_count(n_rows: int, dims: int) -> int:
    """Enough regions that a task's rows, with their halo and its index, stay within TASK_BYTES."""
    fewest, most = _REGION_ROWS
    return max(_FEWEST_REGIONS, math.ceil(n_rows / min(max(_REGION_BYTES // (4 * dims), fewest), most)))


def block_count(n_stored: int) -> int:
    """Enough blocks of sparse rows that a task can hold two, with their indexes."""
    return max(_FEWEST_REGIONS, math.ceil(n_stored / _BLOCK_VALUES))


def planning_rows(n_rows: int, dims: int) -> int:
    """The size of the sample that regions are planned from. A large one is thinned, and regions have fewer cells."""
    n_regions = region_count(n_rows, dims)
    each = min(max(_PLANNING_BYTES // (4 * dims * n_regions), _SAMPLED_PER_REGION[0]), _SAMPLED_PER_REGION[1])
    return min(n_rows, max(_FEWEST_SAMPLED, each * n_regions))


def cell_count(n_regions: int, n_sampled: int, dims: int) -> int:
    """Every task holds the cells' centres, so very many regions get few cells each."""
    affordable = max(_CENTER_BYTES // (4 * dims), _CELLS_PER_REGION[0] * n_regions)
    return max(1, min(_CELLS_PER_REGION[1] * n_regions, n_sampled // _SAMPLED_PER_CELL, affordable))


def coarse_node_count(n_nodes: int, n_clusters: int) -> int:
    """How far Spark shrinks a graph: far enough to drop most edges, and not so far that groups span clusters."""
    return min(n_nodes, max(min(n_nodes // 8, 50_000), n_nodes // 2000, 100 * n_clusters))


def solve_bytes(n_rows: int, n_neighbors: int) -> int:
    """Memory that one process needs to build the graph of this many rows and cut it."""
    return n_rows * n_neighbors * SOLVE_BYTES_PER_EDGE


def svd_heap_bytes(n_rows: int, n_clusters: int) -> int:
    """What MLlib's computeSVD holds in the driver's JVM."""
    return 8 * n_rows * (4 * n_clusters + 4)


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
    return max(1, min(node.cores, _task_room(node) // TASK_BYTES))


def _task_room(node: Node) -> int:
    return (node.memory_mib - 1024) * MIB * 3 // 4


def estimate(workload: Workload, node: Node, workers: int) -> Estimate:
    """Project a run of the default method on `workers` such nodes and a primary node of the same type."""
    n_rows, dims, n_clusters, n_neighbors, width, always_coarsens = workload
    width = width or dims
    solvable_rows = _driver_bytes(node) // solve_bytes(1, max(n_neighbors, 1))
    coarsens = always_coarsens or n_rows > solvable_rows
    # Byte codes are not counted on. The running tasks, a share of all, also keep what they received on disk.
    row_bytes = (1 + LARGEST_HALO) * (4 * width + _ROW_HEADER_BYTES) * (TASKS_PER_CORE + 1) // TASKS_PER_CORE + 8
    searching = (width + _SEARCH_OVERHEAD_VALUES) * _SEARCH_SECONDS_PER_VALUE * (n_rows / 1e6) ** _SEARCH_GROWTH
    row_cpu = dims * _READ_SECONDS_PER_VALUE + searching
    if coarsens:
        row_bytes += _COARSENING_BYTES[0] + _COARSENING_BYTES[1] * n_neighbors
        row_cpu += n_neighbors * _COARSEN_SECONDS_PER_EDGE
    busy_slots = min(workers * _task_slots(node), region_count(n_rows, width))
    solved = min(n_rows, solvable_rows)
    serial = _START_SECONDS + solved * n_neighbors * _SOLVE_SECONDS_PER_EDGE + n_clusters * _SOLVE_SECONDS_PER_CLUSTER
    row_seconds = _CLOUD_SLOWNESS * row_cpu + _PASSES * dims * _FETCH_SECONDS_PER_VALUE
    seconds, cpu_seconds = serial + n_rows * row_seconds / busy_slots, serial + n_rows * row_cpu
    disk = n_rows * row_bytes  # Shuffle files stay until the job ends.
    problems = disk_problems(disk, node, workers)
    if (task := _REGION_TASK_BYTES + 2 * center_bytes(workload)) > max(
        _task_room(node) / _task_slots(node), TASK_BYTES
    ):
        problems += (f"a task needs about {task / 2**30:.1f} GiB: use workers with more memory for each core",)
    return Estimate(seconds, n_rows * row_seconds, cpu_seconds, disk, coarsens, problems)


def strip_bytes(n_edges: int) -> int:
    """The disk that a graph in strips takes, on all its levels."""
    return n_edges * _STRIP_BYTES_PER_EDGE


def sparse_bytes(workload: Workload, row_bytes: float) -> int:
    """The disk for sparse rows that take `row_bytes` in memory."""
    lists = _COARSENING_BYTES[0] + (_COARSENING_BYTES[1] + _STRIP_BYTES_PER_EDGE) * workload.n_neighbors
    return round(workload.n_rows * (_SPARSE_COPIES * row_bytes + lists))


def disk_problems(n_bytes: int, node: Node, workers: int) -> tuple[str, ...]:
    problem = (
        f"the run spills about {n_bytes / 2**30:,.0f} GiB, and {workers} workers with {node.disk_gib} GiB of disk "
        f"each hold {workers * _usable_disk(node) / 2**30:,.0f} GiB: add workers or disk"
    )
    return (problem,) * (n_bytes > workers * _usable_disk(node))


def driver_problems(n_bytes: int, primary: Node) -> tuple[str, ...]:
    """`n_bytes` is what the driver must hold of the graph."""
    problem = f"the graph needs about {n_bytes / 2**30:,.0f} GiB on one node: use a larger emr.primary_type"
    return (problem,) * (n_bytes > _driver_bytes(primary))


def planning_problems(workload: Workload, primary: Node) -> tuple[str, ...]:
    """The sample that regions are planned from lies on the driver's disk, and their centres in its memory."""
    width = workload.width or workload.dims
    disk, memory = 4 * width * planning_rows(workload.n_rows, width), _PLANNING_COPIES * center_bytes(workload)
    problem = (
        f"planning the search takes about {memory / 2**30:,.0f} GiB of memory and {disk / 2**30:,.0f} GiB of disk on "
        "the driver: use a larger emr.primary_type or emr.ebs_gib"
    )
    return (problem,) * (disk > _usable_disk(primary) or memory > _driver_bytes(primary))


def center_bytes(workload: Workload) -> int:
    """Of the cells' centres, which every task holds with an index of them."""
    n_rows, width = workload.n_rows, workload.width or workload.dims
    return 4 * width * cell_count(region_count(n_rows, width), planning_rows(n_rows, width), width)


def _driver_bytes(primary: Node) -> int:
    return primary.memory_mib * MIB * 3 // 4


def _usable_disk(node: Node) -> int:
    # YARN retires a node whose disk passes 90%, and HDFS and logs take their share.
    return node.disk_gib * 2**30 * 3 // 4


def recommend_workers(workload: Workload, node: Node, *, target_seconds: float = 1800) -> int:
    """The fewest workers that hold the run and finish its parallel part in about `target_seconds`."""
    alone = estimate(workload, node, 1)
    for_time = alone.task_seconds / _task_slots(node) / target_seconds
    return max(1, math.ceil(for_time), math.ceil(alone.shuffle_bytes / _usable_disk(node)))
