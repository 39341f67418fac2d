"""Cluster a large Parquet input under spark-submit, and report accuracy, memory by process, jobs and shuffle bytes.

    python benchmarks/scale_out.py                          5,000,000 x 128, coarsened on Spark
    python benchmarks/scale_out.py --rows 1000000 --skew    even rows, then half of them in one tight clump
    python benchmarks/scale_out.py --rows 250000 1000000 --coarsen driver spark

The rows are 20 clusters of unequal size, each spread over its own 12 dimensions. The script exits with 1 if a run
misses a target: ARI 0.98, 1.5 GB for any one process when coarsening on Spark, and twice the even time under skew.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from osdsc.io.formats.generators import generate
from osdsc.io.spec import Generate
from osdsc.scores import score

DIMS, CLUSTERS, FILE_ROWS = 128, 20, 100_000
LEAST_ARI, MOST_BYTES, MOST_SKEW = 0.98, 1.5e9, 2


class Run(NamedTuple):
    seconds: float
    ari: float
    peak_bytes: dict[str, int]
    cpu_seconds: dict[str, float]
    jobs: int
    shuffle_bytes: int
    summary: str


def write_input(folder: Path, n_rows: int, skewed: bool) -> np.ndarray:
    """Returns the true clusters. A clump replaces every other row, and is one more cluster."""
    sizes = tuple(range(10, 10 + CLUSTERS))
    recipe = Generate(kind="subspaces", n=n_rows, dims=DIMS, sizes=sizes, rank=12, spread=0.35)
    folder.mkdir()
    truths = []
    for start in range(0, n_rows, FILE_ROWS):
        table = generate(recipe, start, min(start + FILE_ROWS, n_rows))
        points, truth = table.points, table.truth
        if skewed:
            points[::2] = 1 + 1e-3 * np.random.default_rng(start).standard_normal(points[::2].shape, np.float32)
            truth[::2] = CLUSTERS
        vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), DIMS)
        pq.write_table(pa.table({"vector": vectors}), folder / f"part-{start:010}.parquet", use_dictionary=False)
        truths.append(truth)
    return np.concatenate(truths)


def role(process: psutil.Process) -> str:
    command = " ".join(process.cmdline())
    if process.name() == "java":
        return "JVM"
    return "Python worker" if "daemon" in command else "Python driver" if "osdsc_job" in command else "command"


def high_water(process: psutil.Process) -> int:
    """Linux keeps the exact peak; elsewhere it is sampled."""
    if sys.platform != "linux":
        return process.memory_info().rss
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def watch(child: psutil.Popen) -> tuple[dict[str, int], dict[str, float]]:
    """Until the child ends: by role, the peak memory of the largest process, and the CPU time of all."""
    peaks, used = defaultdict(int), {}
    while child.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in [child, *child.children(recursive=True)]:
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    kind = role(process)
                    peaks[kind] = max(peaks[kind], high_water(process))
                    used[process.pid] = kind, sum(process.cpu_times()[:2])
        time.sleep(0.25)
    return dict(peaks), {kind: sum(seconds for of, seconds in used.values() if of == kind) for kind in peaks}


def measure(source: Path, truth: np.ndarray, master: str, coarsen: str) -> Run:
    with tempfile.TemporaryDirectory(dir=source.parent) as name:
        folder = Path(name)
        (folder / "events").mkdir()
        (folder / "spark-defaults.conf").write_text(
            f"spark.eventLog.enabled true\nspark.eventLog.dir {folder / 'events'}\n"
            "spark.eventLog.compress false\nspark.eventLog.rolling.enabled false\n"
        )
        command = [sys.executable, "-c", "from osdsc_cli.main import main; main()", "fit", source]
        command += ["-k", str(truth.max() + 1), "-o", f"{folder}/labels/", "--master", master]
        with (folder / "output").open("w") as output:
            started = time.perf_counter()
            child = psutil.Popen(
                [*command, "--set", f"coarsen={coarsen}"],
                env=os.environ | {"SPARK_CONF_DIR": name},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            peaks, cpu = watch(child)
            seconds = time.perf_counter() - started
        summary = (folder / "output").read_text()
        if child.returncode:
            sys.exit(summary)
        labels = pq.read_table(folder / "labels")["cluster"].to_numpy()
        events = [json.loads(line) for log in (folder / "events").glob("[!.]*") for line in log.open()]
    jobs = sum(event["Event"] == "SparkListenerJobStart" for event in events)
    tasks = [event["Task Metrics"] for event in events if "Task Metrics" in event]
    shuffled = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks)
    return Run(seconds, score(labels, truth).ari, peaks, cpu, jobs, shuffled, summary)


def show(title: str, n_rows: int, run: Run) -> None:
    print(f"{title}: {run.seconds:.1f} s, ARI {run.ari:.4f}, {run.jobs} Spark jobs")
    print(f"  shuffled {run.shuffle_bytes / 1e9:.2f} GB, {run.shuffle_bytes / n_rows:,.0f} bytes a row")
    for kind, peak in run.peak_bytes.items():
        print(f"  {kind:<14} peak {peak / 1e6:6,.0f} MB, {run.cpu_seconds[kind]:6.1f} CPU s")
    for line in run.summary.splitlines():
        if line.startswith(("seconds", "neighbour recall")) or "Coarsened" in line:
            print(f"  {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000])
    parser.add_argument("--coarsen", nargs="+", choices=["spark", "driver", "auto"], default=["spark"])
    parser.add_argument("--master", default="local[2]")
    parser.add_argument("--skew", action="store_true", help="also run with half the rows in one tight clump")
    options = parser.parse_args()
    misses = []
    for n_rows in options.rows:
        even_seconds = {}
        for shape in ["even", "skewed"][: 1 + options.skew]:
            with tempfile.TemporaryDirectory() as scratch:
                truth = write_input(source := Path(scratch, "input"), n_rows, shape == "skewed")
                for coarsen in options.coarsen:
                    title = f"{n_rows:,} x {DIMS}, {shape}, coarsen={coarsen}"
                    show(title, n_rows, run := measure(source, truth, options.master, coarsen))
                    if run.ari < LEAST_ARI:
                        misses.append(f"{title}: accuracy")
                    if coarsen == "spark" and max(run.peak_bytes.values()) > MOST_BYTES:
                        misses.append(f"{title}: memory")
                    if run.seconds > MOST_SKEW * even_seconds.setdefault(coarsen, run.seconds):
                        misses.append(f"{title}: time")
    if misses:
        sys.exit("missed: " + "; ".join(misses))


if __name__ == "__main__":
    main()
