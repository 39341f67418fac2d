"""Run `osdsc fit` on a standalone Spark cluster of two workers, and watch every process and the workers' disk."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.spark.standalone import Standalone

FIT = [sys.executable, "-m", "osdsc_cli", "fit"]
ROLES = {
    "CoarseGrainedExecutorBackend": "executor JVM",
    "SparkSubmit": "driver JVM",
    "pyspark.daemon": "Python worker",
    "osdsc_job": "Python driver",
}
BUSY_SECONDS = 2  # That a task has been computing when its executor is killed.


class Run(NamedTuple):
    seconds: float
    labels: np.ndarray
    peak_bytes: dict[str, int]  # Of the largest process in each role.
    cpu_seconds: dict[str, float]
    disk_bytes: int
    events: list[dict[str, Any]]
    summary: dict[str, Any]

    def show(self, title: str) -> None:
        ended = [event for event in self.events if event["Event"] == "SparkListenerTaskEnd"]
        lost = sum(task["Task End Reason"]["Reason"] == "ExecutorLostFailure" for task in ended)
        written = defaultdict[int, float](float)
        for task in (task for task in ended if "Task Metrics" in task):
            written[task["Stage ID"]] += task["Task Metrics"]["Shuffle Write Metrics"]["Shuffle Bytes Written"] / 1e9
        jobs = sum(event["Event"] == "SparkListenerJobStart" for event in self.events)
        print(f"{title}: {self.seconds:.0f} s, {jobs} Spark jobs, {lost} running tasks lost with their executor")
        shuffled = " + ".join(f"{size:.2f}" for size in written.values() if size)
        print(f"  shuffled {shuffled} GB, disk at its fullest {self.disk_bytes / 1e9:.2f} GB")
        for kind, peak in self.peak_bytes.items():
            print(f"  {kind:<14} peak {peak / 1e6:6,.0f} MB, {self.cpu_seconds[kind]:6.1f} CPU s")
        print("  " + ", ".join(f"{stage} {took:.0f} s" for stage, took in self.summary["stage_seconds"].items()))
        print(*(f"  {note}" for note in self.summary["notes"]), sep="\n", flush=True)


def role(process: psutil.Process) -> str:
    command = " ".join(process.cmdline())
    return next((kind for word, kind in ROLES.items() if word in command), "other")


def high_water(process: psutil.Process) -> int:
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def disk_bytes(folder: Path, processes: list[psutil.Process]) -> int:
    """Of the files in the folder, and of those that tasks have opened there without a name."""
    total, opened = 0, (Path(f"/proc/{process.pid}/fd") for process in processes)
    with contextlib.suppress(OSError):
        for path in (*folder.rglob("*"), *(link for links in opened for link in links.glob("*"))):
            with contextlib.suppress(OSError):
                if not path.is_symlink() or (path.readlink().is_relative_to(folder) and not path.stat().st_nlink):
                    total += path.stat().st_size
    return total


def read_events(folder: Path) -> Iterator[dict[str, Any]]:
    for log in folder.glob("[!.]*"):
        yield from (json.loads(line) for line in log.open() if line.endswith("\n"))


def kill_in_mid_task(cluster: Standalone, events: Path) -> Iterator[None]:
    """Step through this: once the first shuffle is being read, an executor dies with a task at work."""
    while not any(event.get("Stage Info", {}).get("Parent IDs") for event in read_events(events)):
        yield
    executor = cluster.executors()[0]

    def worked() -> float:
        return sum(child.cpu_times().user for child in executor.children(recursive=True))

    enough = worked() + BUSY_SECONDS
    while worked() < enough:
        yield
    executor.kill()


def run(arguments: list[Any], conf: dict[str, str], *, kills: bool = False) -> Run:
    peaks, used, fullest = defaultdict[str, int](int), {}, 0
    with tempfile.TemporaryDirectory() as name:
        (events := Path(name, "events")).mkdir()
        (work := Path(name, "work")).mkdir()
        conf = conf | {"spark.eventLog.enabled": "true", "spark.eventLog.dir": str(events), "spark.ui.enabled": "false"}
        conf |= {"spark.eventLog.compress": "false", "spark.eventLog.rolling.enabled": "false"}
        Path(name, "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in conf.items()))
        with contextlib.closing(Standalone(work)) as cluster, Path(name, "summary").open("w+") as summary:
            command = [*FIT, *map(str, arguments), "-o", f"{name}/labels/", "--json", "--master", cluster.url]
            environment = os.environ | {"SPARK_CONF_DIR": name, "SPARK_LOCAL_IP": "127.0.0.1"}
            started, killer = time.perf_counter(), kill_in_mid_task(cluster, events) if kills else iter(())
            child = subprocess.Popen(command, env=environment, stdout=summary)
            while child.poll() is None:
                processes = psutil.Process().children(recursive=True)
                for process in processes:
                    with contextlib.suppress(psutil.Error, OSError, IndexError):
                        kind = role(process)
                        peaks[kind] = max(peaks[kind], high_water(process))
                        used[process.pid] = kind, sum(process.cpu_times()[:2])
                fullest = max(fullest, disk_bytes(work, processes))
                next(killer, None)
                time.sleep(0.5)
            seconds = time.perf_counter() - started
        if child.returncode:
            sys.exit("the run failed")
        labels = pq.read_table(Path(name, "labels"))["cluster"].to_numpy()
        cpu = {kind: sum(spent for of, spent in used.values() if of == kind) for kind in peaks}
        found = json.loads(Path(name, "summary").read_text())
        return Run(seconds, labels, dict(peaks), cpu, fullest, list(read_events(events)), found)
