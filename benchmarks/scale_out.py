"""Cluster a large input on two Spark workers, and report accuracy, memory, disk and the sizing model's guess.

    python benchmarks/scale_out.py                                  5,000,000 x 128, coarsened on Spark
    python benchmarks/scale_out.py --kind topics --rows 20000000 --kill   20,000,000 x 384 in float16, k = 1,000
    python benchmarks/scale_out.py --kind even skewed --rows 1000000 --coarsen driver spark

`even` is 20 clusters of unequal size, each spread over its own 12 dimensions, and `skewed` has every other row in one
tight clump instead. The script exits with 1 if a run misses a target: ARI 0.95, 2.5 GB for any one process when
coarsening on Spark, no more disk than the model says, and CPU time within 30% of what it says.
"""

import argparse
import re
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import on_spark
import pyarrow as pa
import pyarrow.parquet as pq

from osdsc.io.formats.generators import generate
from osdsc.io.spec import Generate
from osdsc.runtime.threads import thread_pool
from osdsc.scores import score
from osdsc.settings import Clustering
from osdsc.spark import sizing

FILE_ROWS, LEAST_ARI, MOST_BYTES, MOST_ERROR = 100_000, 0.95, 2.5e9, 0.3
EVEN = {"dims": 128, "sizes": tuple(range(10, 30)), "rank": 12, "spread": 0.35}
KINDS = {"even": EVEN, "skewed": EVEN, "topics": {"dims": 384, "centers": 1000, "rank": 10, "spread": 0.25, "seed": 7}}


def write_input(folder: Path, kind: str, n_rows: int) -> np.ndarray:
    """A file at a time, so that the rows are never held. Returns the true clusters."""
    recipe, truths = Generate(kind="subspaces", n=n_rows, **KINDS[kind]), []
    for start in range(0, n_rows, FILE_ROWS):
        table = generate(recipe, start, min(start + FILE_ROWS, n_rows))
        points, truth = table.points, table.truth
        if kind == "skewed":
            points[::2] = 1 + 1e-3 * np.random.default_rng(start).standard_normal(points[::2].shape, np.float32)
            truth[::2] = recipe.n_clusters
        values = points.astype(np.float16 if kind == "topics" else np.float32).ravel()
        frame = pa.table({"vector": pa.FixedSizeListArray.from_arrays(values, recipe.dims)})
        pq.write_table(frame, folder / f"part-{start:010}.parquet", 20_000, use_dictionary=False, compression="none")
        truths.append(truth)
    return np.concatenate(truths)


def modelled(run: on_spark.Run, k: int, coarsens: bool) -> sizing.Estimate:
    n_rows, dims = run.summary["n_rows"], run.summary["n_features"]
    projected = re.search(r"onto (\d+) principal", " ".join(run.summary["notes"]))
    n_neighbors, width = Clustering().neighbor_count(n_rows), projected and int(projected[1]) + 1
    workload = sizing.Workload(n_rows, dims, k, n_neighbors, width, coarsens)
    return sizing.estimate(workload, sizing.Node(1, 2730, 2**20), 2)  # The driver then has 2 GiB for the graph.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=["even"])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000])
    parser.add_argument("--coarsen", nargs="+", choices=["spark", "driver"], default=["spark"])
    parser.add_argument("-k", type=int, nargs="+", help="other than the true number, so accuracy is not judged")
    parser.add_argument("--kill", action="store_true", help="kill an executor in the middle of a task")
    options = parser.parse_args()
    misses = []
    for kind, n_rows in product(options.kind, options.rows):
        with tempfile.TemporaryDirectory() as source, thread_pool("auto"):
            truth = write_input(Path(source), kind, n_rows)
            for coarsen, k in product(options.coarsen, options.k or [int(truth.max()) + 1]):
                conf = {"spark.osdsc.driverMemory": "2g"}
                run = on_spark.run([source, "-k", k, "--set", f"coarsen={coarsen}"], conf, kills=options.kill)
                ari, model = score(run.labels, truth).ari, modelled(run, k, coarsen == "spark")
                run.show(title := f"{kind}, {n_rows:,} rows, k = {k:,}, coarsen={coarsen}")
                print(f"  ARI {ari:.4f}, recall {run.summary['recall']:.2f}")
                spent = sum(seconds for role, seconds in run.cpu_seconds.items() if role != "other")
                print(f"  {spent:.0f} CPU s; modelled {model.cpu_seconds:.0f}, and {model.shuffle_bytes / 1e9:.2f} GB")
                missed = {
                    "accuracy": ari < LEAST_ARI and not options.k,
                    "memory": coarsen == "spark" and max(run.peak_bytes.values()) > MOST_BYTES,
                    "modelled time": abs(model.cpu_seconds / spent - 1) > MOST_ERROR and not options.k,
                    "disk": run.disk_bytes > model.shuffle_bytes,
                }
                misses += [f"{title}: {target}" for target, is_missed in missed.items() if is_missed]
    if misses:
        sys.exit("missed: " + "; ".join(misses))


if __name__ == "__main__":
    main()
