"""A node that really runs bootstrap actions and steps, inside one folder and without root."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.fake_emr.server import OWN_KEY

AWS_COPY = """
import pathlib, sys, boto3
source, target = sys.argv[-2:]
assert sys.argv[1:3] == ["s3", "cp"] and "--recursive" in sys.argv, "this stub only copies folders from S3"
bucket, _, prefix = source.removeprefix("s3://").partition("/")
for item in boto3.resource("s3").Bucket(bucket).objects.filter(Prefix=prefix):
    path = pathlib.Path(target, item.key.removeprefix(prefix))
    path.parent.mkdir(parents=True, exist_ok=True)
    item.Object().download_file(path)
"""
COMMANDS = {
    "sudo": 'exec "$@"',
    "dnf": 'echo "dnf stub: $*"',
    # Only noted, so that no test can power off this machine. `RealGuard` runs it for each cluster.
    "systemd-run": 'printf "%s\\n" "$@" > "$(dirname "$0")/../service"',
    "aws": f'exec {shlex.join([sys.executable, "-c", AWS_COPY])} "$@"',
    "python3.11": f'exec {shlex.quote(sys.executable)} "$@"',
}


class RealGuard:
    def __init__(self, command, environment):
        self._process = subprocess.Popen(command, env=environment)

    def has_powered_off(self, idle_seconds):
        return self._process.poll() == 0

    def stop(self):
        self._process.kill()
        self._process.wait()


class RealNode:
    """Serves every cluster, as a machine image would: a bootstrap action that has succeeded is not run again."""

    def __init__(self, folder, stand_in):
        self.folder, self._s3 = folder, stand_in.s3
        self._finished = {}
        self._lock = threading.Lock()
        for name in ("bin", "opt", "tmp", "info"):
            (folder / name).mkdir()
        (folder / "info/instance.json").write_text('{\n  "instanceGroupId": "ig-1",\n  "isMaster": true\n}')
        self.master = "local[2]"
        for name, line in COMMANDS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
            (folder / "bin" / name).chmod(0o755)
        spark_home = Path(find_spec("pyspark").origin).parent
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "PYTHON", "PYSPARK", "OSDSC", "NUMBA", "VIRTUAL_ENV"))
        }
        self._environment = {
            **inherited,
            **stand_in.environment,
            "AWS_ACCESS_KEY_ID": OWN_KEY,
            "PATH": os.pathsep.join([str(folder / "bin"), str(spark_home / "bin"), os.environ["PATH"]]),
            "SPARK_HOME": str(spark_home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "TMPDIR": str(folder / "tmp"),
        }

    def bootstrap(self, script, arguments, stop):
        with self._lock, tempfile.TemporaryDirectory(dir=self.folder) as work:
            path = self._download(script, work)
            # A package folder is named by its content, so its bucket and the time limit make no difference.
            action = (Path(path).read_text(), *(text.rpartition("/")[2] for text in arguments if "/" in text))
            if action in self._finished:
                return self._finished[action]
            Path(path).write_text(action[0].replace("/mnt/var/lib/info", f"{self.folder}/info"))
            outcome = self._run(["bash", path, *arguments], work, stop)
            if outcome[0] == 0:
                self._finished[action] = outcome
            return outcome

    def guard(self, arguments):
        service = (self.folder / "service").read_text().splitlines()
        assert "--property=SuccessAction=poweroff" in service
        environment = dict(text.removeprefix("--setenv=").split("=", 1) for text in service if "--setenv" in text)
        *command, _, _ = (text for text in service if not text.startswith("--"))
        # The limits are this cluster's, though the action ran for an earlier one.
        return RealGuard([*command, *arguments[2:4]], {"PATH": str(self.folder / "bin")} | environment)

    def step(self, arguments, stop, cluster):
        """Local Spark has no YARN and cannot open s3://, so it gets a local master and copies of the job's files."""
        with tempfile.TemporaryDirectory(dir=self.folder) as work:
            command = [
                self._download(text, work) if text.startswith("s3://") and text.endswith((".zip", ".py")) else text
                for text in arguments
            ]
            if "--master" in command:
                at = command.index("--master") + 1
                command[at : at + 1] = [self.master, "--conf=spark.ui.enabled=false", f"--conf=spark.local.dir={work}"]
            return self._run(command, work, stop, HOME=work)

    def _download(self, address, folder):
        bucket, _, key = address.removeprefix("s3://").partition("/")
        path = str(Path(folder, Path(key).name))
        self._s3.download_file(bucket, key, path)
        return path

    def _run(self, command, work, stop, **environment):
        command = [text.replace("/opt/osdsc", f"{self.folder}/opt/osdsc") for text in command]
        stdout, stderr = Path(work, "stdout"), Path(work, "stderr")
        with stdout.open("w") as out, stderr.open("w") as err:
            process = subprocess.Popen(
                command,
                cwd=work,
                env=self._environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        while process.poll() is None and not stop.wait(0.1):
            pass
        if process.poll() is None:  # As TERMINATE_PROCESS does.
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        code = process.wait()
        return code if code >= 0 else 128 - code, stdout.read_text(), stderr.read_text()
