"""What the job sees of the machines that it runs on, for `osdsc cluster check`."""

import shutil
import sys
from typing import Any

import psutil
from pydantic import BaseModel

from osdsc.io import storage


class Sight(BaseModel):
    """From one process."""

    python: str
    root_free_gib: float
    credentials: str | None  # botocore's name for where they came from.
    s3_error: str | None


class Probe(BaseModel):
    driver: Sight
    task: Sight | None  # None if no task could run.
    has_idle_guard: bool


def probe(context: Any, address: str, *, has_executors: bool) -> Probe:
    """`address` is a file on S3 to try reading."""
    commands = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    return Probe(
        driver=look(address),
        task=context.parallelize([address], 1).map(look).first() if has_executors else None,
        has_idle_guard=any("osdsc.spark.idle_guard" in command for command in commands),
    )


def look(address: str) -> Sight:
    from botocore.session import Session

    method = s3_error = None
    try:
        method = getattr(Session().get_credentials(), "method", None)
        storage.read_bytes(address)
    except Exception as error:  # Whatever it is, it is the finding.
        s3_error = str(error)
    free = shutil.disk_usage("/").free / 2**30
    return Sight(python=sys.executable, root_free_gib=free, credentials=method, s3_error=s3_error)
