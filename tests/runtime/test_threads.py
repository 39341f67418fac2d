import os
import signal
import threading
import time

import pytest

from osdsc.runtime import cgroups, progress
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import each, thread_count, thread_pool

CORES = 64
V1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n"


def v1_files(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        pytest.param(None, {}, CORES, id="not Linux"),
        pytest.param("0::/\n", {}, CORES, id="v2 without the controller"),
        pytest.param("0::/\n", {"cpu.max": "max 100000"}, CORES, id="v2 unlimited"),
        pytest.param("0::/\n", {"cpu.max": "200000 50000"}, 4, id="v2"),
        pytest.param("0::/\n", {"cpu.max": "250000 100000"}, 3, id="a part of a core is used"),
        pytest.param("0::/\n", {"cpu.max": "10000 100000"}, 1, id="less than a core"),
        pytest.param("0::/\n", {"cpu.max": "9900000 100000"}, CORES, id="more than the machine has"),
        pytest.param(
            "0::/pod/a:b\n",
            {"pod/cpu.max": "200000 100000", "pod/a:b/cpu.max": "800000 100000"},
            2,
            id="a stricter group above",
        ),
        pytest.param(V1, v1_files("cpu", "-1"), CORES, id="v1 unlimited"),
        pytest.param(V1, v1_files("cpu", "300000"), 3, id="v1 mounted at the container's group"),
        pytest.param(V1, v1_files("cpu", "-1") | v1_files("cpu/docker/abc", "500000"), 5, id="v1 on the host"),
        pytest.param(V1, v1_files("cpu/other", "100000"), CORES, id="another controller's group"),
    ],
)
def test_the_thread_count_respects_a_cpu_quota(tmp_path, monkeypatch, membership, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(CORES), raising=False)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    if membership:
        (tmp_path / "membership").write_text(membership)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert thread_count("auto") == threads
    assert thread_count(7) == 7


def test_a_loop_within_a_loop_gets_the_threads_that_come_free():
    meeting = threading.Barrier(3, timeout=30)

    def inner(item):
        if item < 200:
            time.sleep(0.001)
        else:
            meeting.wait()  # Only three threads at once can pass.
        return item

    with thread_pool(3):
        assert each(lambda count: each(inner, range(count)), [203, 0, 1]) == [list(range(203)), [], [0]]


def test_the_first_failure_in_order_is_raised():
    def work(item):
        time.sleep(0.05 * (item == 2))
        if item >= 2:
            raise ValueError(item)

    with thread_pool(4), pytest.raises(ValueError, match="2"):
        each(work, range(50))


def test_ctrl_c_stops_inner_loops_at_their_next_block():
    done = []

    def block(item):
        done.append(item)
        if item == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), thread_pool(2):
        each(lambda items: each(block, items), [range(3000), range(3000, 6000)])
    assert len(done) < 3000


def test_a_long_stage_tells_how_far_it_has_come(monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0.02)
    monkeypatch.setattr(progress, "_LOOK_SECONDS", 0.01)
    told = []

    def wait_until_told(item):
        while item == 2 and "neighbors: scanning, 50%" not in told:
            time.sleep(0.01)

    with thread_pool(1), Stopwatch(told.append).stage("neighbors"):
        each(wait_until_told, range(4), "scanning")
    assert told[0] == "neighbors"
    assert "neighbors: scanning, 50%" in told
