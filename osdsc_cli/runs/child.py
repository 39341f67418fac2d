"""A trial in a process of its own. This module is both the parent's side and the child's program."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

from osdsc.trials.result import TrialResult
from osdsc.trials.runner import OnStep
from osdsc.trials.trial import Trial
from osdsc_cli.process import exit_now, start_lean


def run_in_child(trial: Trial, on_step: OnStep, log: Path | None) -> TrialResult:
    # -P keeps the user's folder, which may hold a numpy.py, off the module path.
    command = [sys.executable, "-P", "-m", __name__, str(time.time())]
    result = None
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as child:
        assert child.stdin and child.stdout
        try:
            child.stdin.write(trial.model_dump_json().encode() + b"\n")
            child.stdin.flush()
            for line in child.stdout:
                if line.startswith(b"{"):
                    result = TrialResult.model_validate_json(line)
                else:
                    on_step(line.decode().strip())
        finally:
            child.stdin.close()
    return result or TrialResult.of_failure(_cause_of_death(child.returncode), trial)


def _cause_of_death(returncode: int) -> str:
    if returncode == -signal.SIGKILL:
        return "the trial was killed, most likely for lack of memory: try --master"
    return f"the trial ended with {signal.strsignal(-returncode) if returncode < 0 else f'exit code {returncode}'}"


def _serve_parent() -> None:
    """The child's side: the trial on stdin, and then each step and the result on stdout."""
    from osdsc.trials.in_process import run_in_process

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # Returns when the parent closes the pipe or dies, however it dies.
        os._exit(1)

    trial = Trial.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=end_with_parent, daemon=True).start()
    result = run_in_process(trial, partial(print, flush=True), launched=float(sys.argv[1]))
    sys.stdout.buffer.write(result.model_dump_json().encode() + b"\n")
    exit_now()


if __name__ == "__main__":
    start_lean()
    _serve_parent()
