"""Run a trial under spark-submit from this machine, through the same job package and entry as an EMR step."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO

import psutil

from osdsc.errors import InputError
from osdsc.runtime.memory import available_memory
from osdsc.runtime.threads import thread_count
from osdsc.spark.package import STAGE_PREFIX, job_files, submit_arguments
from osdsc.trials.result import TrialResult
from osdsc.trials.runner import OnStep
from osdsc.trials.trial import Trial

_LOCAL = re.compile(r"local(?:\[(\d+|\*)(?:\s*,\s*\d+)?\])?")
_REMOTE = re.compile(r"yarn|(spark|k8s)://.+|local-cluster\[.+\]")
_STOP_SECONDS = 10


def check_master(master: str) -> None:
    """Refuse, before any work, a mistyped master or a missing Java."""
    if not (_LOCAL.fullmatch(master) or _REMOTE.fullmatch(master)):
        raise InputError(f"--master {master}: give local[N], local[*], spark://HOST:PORT or yarn")
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(Path(home, "bin", "java") if home else "java"):
        where = f"JAVA_HOME ({home}) has no bin/java" if home else "there is no java on the PATH"
        raise InputError(f"--master needs Java 17 or later, and {where}: install it, or run without --master")


def submit(trial: Trial, master: str, on_stage: OnStep, log: Path | None = None) -> TrialResult:
    """Run the trial and wait for its result. Spark's own output goes to `log`."""
    with tempfile.TemporaryDirectory(prefix="osdsc-") as name:
        folder = Path(name)
        trial_file, result_file, log = folder / "trial.json", folder / "result.json", log or folder / "spark.log"
        for file_name, content in job_files().items():
            (folder / file_name).write_bytes(content)
        trial_file.write_text(trial.model_dump_json())
        python = sys.executable if _LOCAL.fullmatch(master) else os.environ.get("PYSPARK_PYTHON", sys.executable)
        arguments = submit_arguments(
            name, str(trial_file), str(result_file), master=master, python=python, conf=_conf(trial, master)
        )
        arguments += ["--owner", str(os.getpid())]
        with log.open("wb", buffering=0) as copy, _running(arguments, _environment(trial, master)) as output:
            for line in output:
                copy.write(line)
                if line.startswith(STAGE_PREFIX.encode()):
                    on_stage(line.decode().removeprefix(STAGE_PREFIX).strip())
        if result_file.exists():
            return TrialResult.model_validate_json(result_file.read_bytes())
        return TrialResult.of_failure(f"Spark ended with no result: {_cause(log)}", trial)


def _conf(trial: Trial, master: str) -> dict[str, str]:
    conf = {"spark.pyspark.driver.python": sys.executable}
    if _LOCAL.fullmatch(master):
        conf["spark.ui.enabled"] = "false"
        if not _computes_in_java(trial):  # The JVM then only passes bytes on, and these halve its start-up.
            conf["spark.driver.defaultJavaOptions"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    return conf


def _computes_in_java(trial: Trial) -> bool:
    return trial.clustering.solver == "svd" or trial.clustering.method == "kmeans"


def _environment(trial: Trial, master: str) -> dict[str, str]:
    """Defaults that the user's own environment and spark-defaults.conf outrank."""
    spec = find_spec("pyspark")
    defaults = {"SPARK_HOME": str(Path(spec.origin).parent)} if spec and spec.origin else {}
    heap_mib = 1024
    if local := _LOCAL.fullmatch(master):
        defaults["SPARK_LOCAL_IP"] = "127.0.0.1"
        heap_mib = max(heap_mib, 256 * (thread_count("auto") if local[1] == "*" else int(local[1] or 1)))
    if _computes_in_java(trial):
        heap_mib = max(heap_mib, available_memory() // 2**21)
    return defaults | {"SPARK_DRIVER_MEMORY": f"{heap_mib}m"} | os.environ


@contextlib.contextmanager
def _running(arguments: list[str], environment: dict[str, str]) -> Iterator[IO[bytes]]:
    """spark-submit's output. However the block ends, no process of the job outlives it."""
    program = Path(environment.get("SPARK_HOME", ""), "bin", "spark-submit")
    if not program.is_file():
        raise InputError(f"there is no {program}: install pyspark, or correct SPARK_HOME")
    with psutil.Popen([program, *arguments], env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT) as child:
        try:
            yield child.stdout
        except BaseException:
            _stop(child)
            raise


def _stop(child: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        processes = [*child.children(recursive=True), child]
        child.terminate()  # The JVM's shutdown hook releases the executors and deletes the shuffle files.
        for process in processes[:-1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        if psutil.wait_procs([child], _STOP_SECONDS)[1]:
            child.kill()


def _cause(log: Path) -> str:
    text = log.read_text(errors="replace")
    if "UnsupportedClassVersionError" in text:
        return "this Java is too old for Spark, which needs Java 17 or later"
    errors = re.findall(r"^\S.*(?:Error|Exception)\b.*", text, re.MULTILINE)
    return errors[-1][:600] if errors else "it was killed, perhaps for lack of memory"
