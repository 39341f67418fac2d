"""What a result records about the machine that made it."""

import os
import platform
import resource
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

import psutil

from osdsc.runtime.threads import thread_count

MB = 1e6
_SAMPLE_SECONDS = 0.05
_LIBRARIES = ("osdsc", "numpy", "numba", "scipy", "pyarrow", "sklearn", "pyspark", "faiss")


def versions() -> dict[str, str]:
    """Versions of the libraries that the trial has loaded. Nothing is imported just to ask."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"python": platform.python_version()} | {name: version for name, version in loaded.items() if version}


def hardware() -> dict[str, str | int | float]:
    return {
        "cpu": _cpu_name(),
        "cores": thread_count("auto"),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }


def _cpu_name() -> str:
    if sys.platform == "linux":
        with Path("/proc/cpuinfo").open() as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return os.uname().machine


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _high_water_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class MemoryMeter:
    """Peak and mean memory while the block runs."""

    def __init__(self, read_bytes: Callable[[], int]) -> None:
        self.peak_mb = self.mean_mb = 0.0
        self._read_bytes = read_bytes
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, daemon=True)

    def __enter__(self) -> Self:
        self._high_water = _high_water_bytes()
        self._samples = [self._read_bytes()]
        self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._sampler.join()
        self._samples.append(self._read_bytes())
        # The kernel's mark catches a spike between samples, but belongs to this block only if it rose in it.
        high_water = _high_water_bytes()
        self.peak_mb = max(*self._samples, high_water if high_water > self._high_water else 0) / MB
        self.mean_mb = sum(self._samples) / len(self._samples) / MB

    def _keep_sampling(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self._samples.append(self._read_bytes())
