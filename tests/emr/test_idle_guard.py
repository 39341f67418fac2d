"""What ends a cluster that EMR's own idle timer misses."""

import subprocess
import sys

import pytest

from osdsc.spark import idle_guard


@pytest.mark.parametrize(("busy", "end"), [((), 2400), ((300, 9000), 9600), ((1900, 2000), 2600)])
def test_the_guard_waits_for_the_start_and_for_work_and_then_for_the_idle_time(monkeypatch, busy, end):
    clock = [0]
    monkeypatch.setattr(idle_guard, "time", type("Clock", (), {"monotonic": lambda: sum(clock), "sleep": clock.append}))
    idle_guard.wait_until_idle(lambda: bool(busy) and busy[0] <= sum(clock) <= busy[1], 1800, 600)
    assert end < sum(clock) <= end + 10


def test_the_guard_sees_a_step_and_a_yarn_application_but_not_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    guard = [sys.executable, "-m", "osdsc.spark.idle_guard", str(tmp_path), "0", "0.1"]
    subprocess.run(guard, check=True, timeout=60)

    with subprocess.Popen([sys.executable, "-c", "input()", f"{tmp_path}/venv"], stdin=subprocess.PIPE) as step:
        assert idle_guard.runs_step(str(tmp_path))
        step.communicate(b"\n")
    assert not idle_guard.runs_step(str(tmp_path))

    for listing, busy in ("Total number of applications:0", False), ("application_1_0001 RUNNING", True):
        (tmp_path / "yarn").write_text(f"#!/bin/sh\necho '{listing}'\n")
        (tmp_path / "yarn").chmod(0o755)
        assert idle_guard.has_other_work() == busy
