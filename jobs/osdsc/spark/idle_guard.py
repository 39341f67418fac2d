"""Returns once an EMR cluster has had no work for too long. The bootstrap action then has its primary node power off.

That ends the cluster, with no permission and no network. EMR's own idle timer needs a route that some VPCs lack, and
does not run for a cluster that never finishes starting.
"""

import argparse
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil

_LOOKS_AN_IDLE_LIMIT = 50
_SLOWEST_LOOK_SECONDS = 10  # A step takes longer than this, so none is missed.
_EMR_BUSY_FILE = Path("/emr/metricscollector/isbusy")  # Touching it is EMR's way to say that other work goes on.


def wait_until_idle(is_busy: Callable[[], bool], start_seconds: float, idle_seconds: float) -> None:
    """Until its first work, a cluster also has the time that it may take to start."""
    limit = time.monotonic() + start_seconds + idle_seconds
    while True:
        if is_busy():
            limit = time.monotonic() + idle_seconds
        elif time.monotonic() > limit:
            return
        time.sleep(min(idle_seconds / _LOOKS_AN_IDLE_LIMIT, _SLOWEST_LOOK_SECONDS))


def runs_step(folder: str) -> bool:
    """Every step of osdsc's names the node's folder in its command."""
    others = (each for each in psutil.process_iter(["cmdline"]) if each != psutil.Process())
    return any(f"{folder}/" in word for process in others for word in process.info["cmdline"] or ())


def has_other_work() -> bool:
    if _EMR_BUSY_FILE.exists() and time.time() - _EMR_BUSY_FILE.stat().st_mtime < 60:
        return True
    try:
        listing = subprocess.run(["yarn", "application", "-list"], capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):  # YARN is not installed yet, or is down.
        return False
    return b"application_" in listing.stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("start_seconds", type=float)
    parser.add_argument("idle_seconds", type=float)
    options = parser.parse_args()
    wait_until_idle(lambda: runs_step(options.folder) or has_other_work(), options.start_seconds, options.idle_seconds)
