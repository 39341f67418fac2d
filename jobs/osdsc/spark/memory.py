"""The memory that the driver is given, and the memory that the executors take."""

from typing import Any

import psutil

from osdsc.runtime.memory import within_container

MEMORY_CONF = "spark.osdsc.driverMemory"
_PROCESS_KINDS = ("JVM", "Python", "Other")


def driver_memory(context: Any) -> int:
    """Bytes for the driver's Python process. What happens to be free plays no part, or labels would depend on it."""
    conf, machine = context._jsc.sc().conf(), within_container(psutil.virtual_memory().total)
    limits = [machine * 3 // 4, conf.getSizeAsBytes(MEMORY_CONF, f"{2**62}b")]
    if conf.get("spark.submit.deployMode", "client") == "cluster":  # Python then lives in a container's overhead.
        overhead = conf.get("spark.driver.memoryOverhead", "384")
        limits.append(context._jvm.org.apache.spark.network.util.JavaUtils.byteStringAsMb(overhead) << 20)
    return min(limits)


def executor_bytes(context: Any) -> int:
    """The most that each executor's JVM and Python workers have held, as of its last heartbeat, added up."""
    listed = context._jsc.sc().statusStore().executorList(True)
    running = (listed.apply(place) for place in range(listed.size()))
    peaks = [each.peakMemoryMetrics() for each in running if each.id() != "driver"]
    known = [peak.get() for peak in peaks if peak.isDefined()]
    return sum(peak.getMetricValue(f"ProcessTree{kind}RSSMemory") for peak in known for kind in _PROCESS_KINDS)
