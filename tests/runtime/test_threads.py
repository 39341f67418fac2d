import os

import pytest

from osdsc.runtime import cgroups
from osdsc.runtime.threads import thread_count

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
