"""Cluster a large edge list on two Spark workers with a small driver.

    python benchmarks/spark_graph.py                        100,000,000 edges between 5,000,000 nodes
    python benchmarks/spark_graph.py --edges 10000000 --nodes 500000 --memory 250m --words --alone

The communities and the degrees are unequal, a quarter of the edges lead anywhere, and a node's id says nothing of its
community. The script exits with 1 if the driver's Python and JVM together pass 2 GB, or if the ARI is more than 0.02
below that of one process, which without `--alone` is taken to be perfect.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import on_spark
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from osdsc.scores import score

FILE_EDGES, MOST_BYTES, MOST_LOSS = 2_000_000, 2e9, 0.02


def write_input(folder: Path, n_edges: int, n_nodes: int, k: int, mixing: float, words: bool) -> np.ndarray:
    """A file at a time, so that the edges are never held. Returns the communities of the nodes that have an edge."""
    rng = np.random.default_rng(7)
    shares, ids, is_linked = rng.lognormal(0, 0.5, k), rng.permutation(n_nodes), np.zeros(n_nodes, bool)
    truth = np.sort(rng.choice(k, n_nodes, p=shares / shares.sum()))
    stubs = np.arange(n_nodes, dtype=np.int32).repeat(np.minimum(rng.pareto(2, n_nodes) + 1, 100).round().astype(int))
    bounds = np.searchsorted(truth[stubs], np.arange(k + 1))
    for start in range(0, n_edges, FILE_EDGES):
        sources = rng.choice(stubs, min(FILE_EDGES, n_edges - start))
        strays, own = rng.random(len(sources)) < mixing, truth[sources]
        targets = stubs[rng.integers(np.where(strays, 0, bounds[own]), np.where(strays, len(stubs), bounds[own + 1]))]
        is_linked[sources] = is_linked[targets] = True
        ends = [pa.array(ids[side]) for side in (sources, targets)]
        ends = [pc.utf8_lpad(side.cast(pa.string()), 12, "-") for side in ends] if words else ends
        pq.write_table(pa.table(ends, ["source", "target"]), folder / f"part-{start}.parquet", use_dictionary=False)
    return truth[is_linked][np.argsort(ids[is_linked])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--nodes", type=int, default=5_000_000)
    parser.add_argument("-k", type=int, default=100)
    parser.add_argument("--mixing", type=float, default=0.25)
    parser.add_argument("--words", action="store_true", help="name the nodes by strings")
    parser.add_argument("--memory", default="1200m", help="for the driver's Python process")
    parser.add_argument("--alone", action="store_true", help="also in one process, which takes 300 bytes an edge")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "edges")).mkdir()
        truth = write_input(source, options.edges, options.nodes, options.k, options.mixing, options.words)
        arguments = [str(source), "--graph", "-k", str(options.k)]
        run = on_spark.run(arguments, {"spark.osdsc.driverMemory": options.memory, "spark.driver.memory": "450m"})
        run.show(f"{options.edges:,} edges")
        print(f"  ARI {(ari := score(run.labels, truth).ari):.4f}", flush=True)
        alone = 1.0
        if options.alone:
            started = time.perf_counter()
            subprocess.run([*on_spark.FIT, *arguments, "-o", f"{name}/labels.npy"], check=True)
            alone = score(np.load(f"{name}/labels.npy"), truth).ari
            print(f"one process: {time.perf_counter() - started:.0f} s, ARI {alone:.4f}")
    if ari < alone - MOST_LOSS or run.peak_bytes["Python driver"] + run.peak_bytes["driver JVM"] > MOST_BYTES:
        sys.exit("missed")


if __name__ == "__main__":
    main()
