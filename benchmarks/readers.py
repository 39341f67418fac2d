"""Time osdsc's readers against pyarrow alone, each in a fresh process, on files of a given size.

python benchmarks/readers.py --megabytes 1000
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

DIMS = 64
BLOCK_ROWS = 100_000

OSDSC = """
import sys
from osdsc.io import DataSpec, open_source
from osdsc.runtime.threads import thread_pool
with thread_pool("auto"):
    open_source(DataSpec(path=sys.argv[1], id="id")).read()
"""
PYARROW = {
    ".csv": "import sys, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1])",
    ".parquet": "import sys, pyarrow.parquet; pyarrow.parquet.read_table(sys.argv[1])",
    ".jsonl": "import sys, pyarrow.json; pyarrow.json.read_json(sys.argv[1])",
}


def blocks(as_list: bool) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    for start in range(0, sys.maxsize, BLOCK_ROWS):
        points = rng.standard_normal((BLOCK_ROWS, DIMS), np.float32)
        if as_list:
            features = {"vector": pa.FixedSizeListArray.from_arrays(points.ravel(), DIMS).cast(pa.list_(pa.float32()))}
        else:
            features = {f"x{place}": column for place, column in enumerate(points.T)}
        yield pa.table({"id": np.arange(start, start + BLOCK_ROWS), **features})


def write(path: Path, megabytes: int) -> None:
    tables = blocks(as_list=path.stem == "lists")
    if path.suffix == ".jsonl":
        lines = next(tables)[:10_000].to_pandas().to_json(orient="records", lines=True).encode()
        path.write_bytes(lines * max(1, megabytes * 10**6 // len(lines)))
        return
    with (csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter)(path, next(tables).schema) as writer:
        while path.stat().st_size < megabytes * 10**6:
            writer.write_table(next(tables))


def measure(program: str, path: Path) -> tuple[float, float]:
    """Wall and CPU seconds of the whole process."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-c", program, path], check=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest is reported")
    parser.add_argument("files", nargs="*", default=["columns.csv", "columns.parquet", "lists.parquet", "lists.jsonl"])
    options = parser.parse_args()
    print("| file | MB | pyarrow s | osdsc s | ratio | ratio of CPU time |\n|---|---|---|---|---|---|")
    for name in options.files:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path, options.megabytes)
            runs = [[measure(PYARROW[path.suffix], path), measure(OSDSC, path)] for _ in range(options.repeats)]
            (their_wall, their_cpu), (wall, cpu) = np.min(runs, axis=0)
            megabytes, ratios = path.stat().st_size / 1e6, f"{wall / their_wall:.2f} | {cpu / their_cpu:.2f}"
            print(f"| {name} | {megabytes:,.0f} | {their_wall:.2f} | {wall:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
