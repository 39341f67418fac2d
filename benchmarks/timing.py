"""Time whole processes and single calls, and print Markdown tables."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from inputs import SCRATCH, Input

from osdsc.scores import score

OSDSC = [sys.executable, "-m", "osdsc_cli"]
LABELS = Path(SCRATCH.name, "labels.npy")
# A child's peak memory starts from its parent's, so a bare interpreter stands between it and this large process.
_LAUNCHER = """
import json, os, resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.call(sys.argv[2:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
with open(sys.argv[1], "w") as file:
    json.dump([code, time.perf_counter() - started, peak], file)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    ari: float | None = None


def process(command: list[Any], timeout: float = 3600, **environment: str) -> Run | None:
    """None if it was stopped at the timeout. A command that fails raises ChildProcessError."""
    with tempfile.NamedTemporaryFile("r") as record:
        child = subprocess.Popen(
            [sys.executable, "-c", _LAUNCHER, record.name, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | environment,
            start_new_session=True,
        )
        try:
            output = child.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            return None
        finally:
            if child.returncode is None:  # Also on Ctrl-C, which does not reach another process group.
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        code, seconds, megabytes = json.load(record)
    if code:
        raise ChildProcessError(f"{command} failed with code {code}:\n{output}")
    return Run(seconds, megabytes, output)


def finished(command: list[Any], repeats: int = 1, **environment: str) -> Run:
    """The quickest of some runs."""
    return min(process(command, **environment) or sys.exit(f"{command} ran for an hour") for _ in range(repeats))


def scored(run: Run, data: Input) -> Run:
    return run._replace(ari=score(np.load(LABELS), data.truth).ari)


def fit(data: Input, *options: Any, repeats: int = 1, **environment: str) -> Run:
    return scored(
        finished([*OSDSC, "fit", data.path, "-k", data.k, "-o", LABELS, *options], repeats, **environment), data
    )


def call(work: Callable[[], object], repeats: int = 1) -> float:
    """Seconds of the quickest of some calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
