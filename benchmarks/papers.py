"""Run the papers' experiments from configs/papers, and print the Markdown tables of docs/papers.md.

    python benchmarks/papers.py timings            the subset named below, once each: under 4 minutes on two cores
    python benchmarks/papers.py timings --full     every size and three repeats, for hours
    python benchmarks/papers.py accuracy

MNIST and CIFAR-10 are downloaded from OpenML the first time.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import click

from osdsc.runtime.machine import hardware

CONFIGS = Path(__file__).parents[1] / "configs" / "papers"
Row = dict[str, Any]


class Timing(NamedTuple):
    config: str
    key: str
    unit: str
    preset: str
    published: dict[int, float]  # Whole-program seconds, where the paper gives a number.
    subset: list[int]
    preset_subset: list[int]


TIMINGS = [
    Timing(
        "thesis-size", "data.generate.n", "points", "thesis", {1024: 78, 2048: 86, 4096: 92, 8192: 104, 16384: 120},
        [1024, 2048, 4096, 8192, 16384, 131072, 1048576], [1024, 2048, 4096, 8192, 16384],
    ),
    Timing("thesis-dimensions", "data.generate.dims", "dimensions", "thesis", {}, [16, 64, 256], [16]),
    Timing(
        "thesis-cifar10", "data.rows", "images", "thesis", {5000: 114, 8000: 132, 50000: 1500},
        [5000, 8000, 50000], [5000],
    ),
    # juPSC's are the sums of its three procedures: in parallel by size, and serial and parallel by threads.
    Timing(
        "jupsc-size", "data.generate.n", "points", "jupsc",
        {100_000: 33.75, 200_000: 62.32, 300_000: 97.91, 400_000: 113.29},
        [100_000, 200_000, 300_000, 400_000], [100_000],
    ),
    Timing("jupsc-threads", "clustering.threads", "threads", "jupsc", {1: 321.46, 24: 113.29}, [1, 2], []),
]  # fmt: skip


@cache
def run(config: str, *options: str) -> list[Row]:
    """The rows of results.csv."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "osdsc_cli", "run", f"{CONFIGS / config}.yaml", "--json", "--out", folder]
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(f"{config}: {done.stderr.splitlines()[-1]}")
    return json.loads(done.stdout)["trials"]


def mean(rows: list[Row], column: str, form: str = ".1f") -> str:
    return format(statistics.fmean(row[column] for row in rows), form) if rows else ""


def mean_and_spread(rows: list[Row], column: str) -> str:
    spread = f" ± {statistics.stdev(row[column] for row in rows):.3f}" if len(rows) > 1 else ""
    return mean(rows, column, ".3f") + spread


def print_table(header: list[str], lines: list[list[str]]) -> None:
    for cells in header, ["---"] * len(header), *lines:
        print("|", " | ".join(cells), "|")
    print(flush=True)


@click.group(help=__doc__)
def main() -> None:
    print("{cpu}, {cores} cores, {memory_gb} GB, {system}\n".format(**hardware()))


@main.command()
@click.option("--full", is_flag=True)
def timings(full: bool) -> None:
    run("jupsc-iris", "--set=repeats=1")  # Compiles the kernels, which only a first run pays for.
    for timing in TIMINGS:
        default = timed(timing, None if full else timing.subset)
        preset = timed(timing, None if full else timing.preset_subset, "--preset", timing.preset)
        lines = []
        for value in sorted({row[timing.key] for row in default} | timing.published.keys()):
            ours, theirs = ([row for row in rows if row[timing.key] == value] for rows in (default, preset))
            published = f"{timing.published[value]:,.0f}" if value in timing.published else ""
            seconds = [published, mean(theirs, "total_seconds"), mean(ours, "total_seconds")]
            lines.append([f"{value:,}", *seconds, mean(ours, "mb_seconds", ",.0f"), mean(ours, "recall", ".2f")])
        print(f"`{timing.config}`\n")
        methods = ["published, s", f"`--preset {timing.preset}`, s", "default, s"]
        print_table([timing.unit, *methods, "default, MB-seconds", "default, neighbour recall"], lines)


def timed(timing: Timing, subset: list[int] | None, *options: str) -> list[Row]:
    if subset is None:
        return run(timing.config, *options)
    return run(timing.config, f"--set=sweep.{timing.key}={subset}", "--set=repeats=1", *options) if subset else []


@main.command()
def accuracy() -> None:
    lines = []
    for title, config, options, n_rows, k, published in [
        ("5,000 x 100", "thesis-accuracy", [], 5000, 5, 0.8626),
        ("10,000 x 1,000", "thesis-accuracy", [], 10000, 10, 0.9419),
        ("MNIST, 60,000 images", "thesis-mnist", [], 60000, 10, 0.8126),
        ("CIFAR-10, 50,000 images", "thesis-cifar10", ["--set=data.rows=50000", "--set=repeats=1"], 50000, 10, 0.8088),
    ]:
        # Two rows share a class with chance 1/k, and a random cluster with chance 1/k.
        line = [title, f"{1 - 2 * (k - 1) / k**2:.3f}", f"{published:.3f}"]
        for method in ["--preset=thesis"], []:
            rows = [row for row in run(config, *options, *method) if row["n_rows"] == n_rows]
            line += [mean_and_spread(rows, "rand"), mean_and_spread(rows, "ari")]
        lines.append(line)
    measured = [f"{method}, {score}" for method in ("`thesis`", "default") for score in ("Rand", "ARI")]
    print_table(["data", "chance, Rand", "published, Rand", *measured], lines)

    iris, lines = run("jupsc-iris"), []
    for title, n_features, published in ("all four", 4, ["89.3%", "88.7%"]), ("petals", 2, ["95.3%", "94.7%"]):
        line = [title, *published]
        for method in ("jupsc", "spectral"), (None, "kmeans"), (None, "spectral"):
            rows = [row for row in iris if (row["clustering.preset"], row["clustering.method"]) == method]
            line.append(mean([row for row in rows if row["n_features"] == n_features], "accuracy", ".1%"))
        lines.append(line)
    print_table(["columns", "juPSC, published", "k-means, published", "`jupsc`", "k-means", "default"], lines)


if __name__ == "__main__":
    main()
