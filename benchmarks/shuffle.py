"""Shuffle the same rows twice: in a few large pieces and regions, and in as many as a billion rows have.

    python benchmarks/shuffle.py                                      2,000,000 x 64; 30,000 pieces, 10,000 regions
    python benchmarks/shuffle.py --rows 400000 --pieces 6000 --regions 2000

Each run searches, builds and coarsens the graph in its regions, and sends labels back to the pieces. The script exits
with 1 if the second shuffles twice the bytes of the first, or takes twice its CPU time. That leaves out Spark's own
cost for each task, and the planning, whose sample is most of the rows once regions are this small.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits
from without_jvm import without_jvm

from osdsc.features.feature_map import FeatureMap
from osdsc.io.formats.generators import generate
from osdsc.io.source import Piece, open_source
from osdsc.io.spec import DataSpec, Generate
from osdsc.settings import Clustering
from osdsc.spark import regions, sizing
from osdsc.spark.coarsening import coarsen_on_spark, label_tables
from osdsc.spark.parcels import task_count
from osdsc.spark.rows import Rows
from osdsc.spark.search import Probes, search_regions
from osdsc.spark.shards import shard_lists
from osdsc.spark.warm_up import warm_up

CLUSTERS, FEW_PIECES, MOST_RATIO = 20, 8, 2


def spent(context: Any) -> np.ndarray:
    return np.array([context.shuffled["packets"], context.shuffled["bytes"], time.process_time()])


def measure(context: Any, path: Path, truth: np.ndarray, n_pieces: int, n_regions: int) -> np.ndarray:
    """The bytes shuffled, and the CPU seconds."""
    points, settings = np.load(path, "r"), Clustering(n_clusters=CLUSTERS).for_search(len(truth))
    pieces = open_source(DataSpec(path=str(path))).pieces(-(-points.nbytes // n_pieces))
    tables = context.parallelize(pieces, task_count(len(pieces), context.defaultParallelism)).map(Piece.read)
    rows = Rows(tables, np.array([0, *(piece.stop for piece in pieces)]), points.shape[1])

    started = time.process_time()
    with mock.patch.object(sizing, "_REGION_ROWS", (-(-len(points) // n_regions),) * 2):
        sample = np.array(points[: sizing.planning_rows(*points.shape)])
        region_map = regions.plan_regions(sample, len(points), settings)
    print(f"{len(pieces):,} pieces, {region_map.n_regions:,} regions")
    print(f"  planned from {len(sample):,} rows in {time.process_time() - started:.1f} CPU s", flush=True)

    marks = [spent(context)]
    lists = search_regions(rows, FeatureMap(), region_map, Probes(np.arange(96), sample[:96]), settings).lists
    sharded = shard_lists(lists, region_map.n_regions, rows.n_rows, settings)
    marks.append(spent(context))
    coarse = coarsen_on_spark(sharded, 2**32, settings)
    marks.append(spent(context))
    sizes = label_tables(coarse, truth[coarse.rows].astype(np.int32), rows.bounds)[1]
    marks.append(spent(context))
    assert sizes.sum() == rows.n_rows

    costs = np.diff(marks, axis=0)
    for title, (packets, n_bytes, seconds) in zip(("search", "coarsen", "labels"), costs, strict=True):
        print(f"  {title:<8} {packets:8,.0f} packets, {n_bytes / rows.n_rows:6,.0f} bytes a row, {seconds:6.1f} CPU s")
    print(f"  recall {sharded.recall:.3f}", flush=True)
    return costs.sum(axis=0)[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--dims", type=int, default=64)
    parser.add_argument("--pieces", type=int, default=30_000)
    parser.add_argument("--regions", type=int, default=10_000)
    options = parser.parse_args()
    recipe = Generate(kind="subspaces", n=options.rows, dims=options.dims, sizes=(1,) * CLUSTERS, rank=12, spread=0.35)
    table = generate(recipe, 0, options.rows)
    order = np.random.default_rng(0).permutation(options.rows)  # So every piece has rows for regions all over.
    warm_up()
    with tempfile.TemporaryDirectory() as scratch, without_jvm() as context, threadpool_limits(1):  # As in a task.
        np.save(path := Path(scratch, "points.npy"), table.points[order])
        counts = (FEW_PIECES, sizing.region_count(options.rows, options.dims)), (options.pieces, options.regions)
        few, many = (measure(context, path, table.truth[order], *count) for count in counts)
    ratios = many / few
    print("many over few: {:.2f} x the bytes, {:.2f} x the CPU time".format(*ratios))
    if max(ratios) > MOST_RATIO:
        sys.exit("missed")


if __name__ == "__main__":
    main()
