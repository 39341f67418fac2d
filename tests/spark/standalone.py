"""A real standalone Spark cluster on loopback: a master and worker processes from the pyspark package."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import psutil
import pyspark

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class Standalone:
    def __init__(self, folder, workers=2):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url, self._folder, self._processes = f"spark://127.0.0.1:{port}", folder, []
        self._start("master.Master", "--port", port)
        for worker in range(workers):
            self._start("worker.Worker", "--cores", 1, "--memory", "1g", "--work-dir", folder / str(worker), self.url)

    def _start(self, role, *arguments):
        home = Path(pyspark.__file__).parent
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", "127.0.0.1"]
        environment = os.environ | {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_DIRS": str(self._folder),
            "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
        }
        with (self._folder / f"{len(self._processes)}.log").open("w") as log:
            command += ["--webui-port", "0", *map(str, arguments)]
            self._processes.append(psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT))

    def executors(self):
        children = [child for worker in self._processes[1:] for child in worker.children()]
        # The script that starts a worker may leave a dead subshell behind, which has no command line.
        return [child for child in children if "ExecutorBackend" in str(child.as_dict(["cmdline"]))]

    def close(self):
        everything = [each for top in self._processes for each in (top, *top.children(recursive=True))]
        for process in everything:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(self._processes)
