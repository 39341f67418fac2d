"""The two files that spark-submit is given, and its arguments: the same on a laptop and on EMR."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

PACKAGE_NAME = "osdsc.zip"
LAUNCHER_NAME = "osdsc_job.py"
# Spark puts the script's folder on sys.path, so a script inside the package would shadow other modules.
LAUNCHER = b"from osdsc.spark.job import main\n\nraise SystemExit(main())\n"
# The job prints this, then a stage's name, as each stage starts.
STAGE_PREFIX = "osdsc stage: "

JOB_CONF = {
    "spark.ui.showConsoleProgress": "false",
    # Shuffles carry packed floats, which do not compress.
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    "spark.broadcast.compress": "false",
    # Results reach the driver in batches that are sized by its heap.
    "spark.driver.maxResultSize": "0",
    # Every task reads from all over the cluster, so none gains by waiting for one executor.
    "spark.locality.wait": "0",
    # Executors report the memory of their Python workers too, with each heartbeat.
    "spark.executor.processTreeMetrics.enabled": "true",
    "spark.executor.heartbeatInterval": "3s",
    # A second attempt would pay for a failed job twice, and overwrite its error.
    "spark.yarn.maxAppAttempts": "1",
}


def package_bytes() -> bytes:
    """Zip the imported `osdsc` folder. The same sources always give the same bytes."""
    root, packed = Path(__file__).resolve().parents[1], io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(root.rglob("*.py")):
            entry = zipfile.ZipInfo(f"osdsc/{path.relative_to(root).as_posix()}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, path.read_bytes())
    return packed.getvalue()


def job_files() -> dict[str, bytes]:
    """What to save or upload, side by side in one folder, by file name."""
    return {PACKAGE_NAME: package_bytes(), LAUNCHER_NAME: LAUNCHER}


def submit_arguments(
    folder: str,
    trial: str,
    result: str,
    *,
    master: str,
    python: str,
    deploy_mode: str = "client",
    conf: Mapping[str, str] | None = None,
    deadline_seconds: float | None = None,
) -> list[str]:
    """The arguments that follow `spark-submit`.

    `folder` holds the `job_files`. The job reads the trial's JSON from `trial`, and writes a result's JSON to
    `result` whether it succeeds, fails or passes its deadline. All three are paths or s3:// addresses.
    """
    settings = {**JOB_CONF, "spark.pyspark.python": python, **(conf or {})}
    return [
        *("--master", master, "--deploy-mode", deploy_mode, "--name", "osdsc"),
        *(part for name, value in settings.items() for part in ("--conf", f"{name}={value}")),
        *("--py-files", f"{folder}/{PACKAGE_NAME}", f"{folder}/{LAUNCHER_NAME}", trial, result),
        *(() if deadline_seconds is None else ("--deadline", f"{deadline_seconds:g}")),
    ]
