"""CPU quotas of Linux control groups: what `docker run --cpus` and a Kubernetes CPU limit set."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def cpu_quotas() -> Iterator[float]:
    """The quota, in cores, of each group that this process is in and of each group above those."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # Version 2.
            mount, files = _MOUNT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = _MOUNT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may have its own group mounted as the top, so the levels below it need not exist.
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            match " ".join(_read(mount / level / name) for name in files).split():
                case [quota, period] if quota.isdecimal():  # No limit is "max" or "-1".
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
