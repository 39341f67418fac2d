"""What YARN gives a step on a cluster's machines."""

from itertools import pairwise

# From the EMR Release Guide's "Task configuration" page. Other types are taken to have room.
NODE_MIB = {
    "m5.xlarge": 12288,
    "m5.4xlarge": 57344,
    "m7g.2xlarge": 23424,
    "c7g.xlarge": 5632,
    "c7g.2xlarge": 11712,
    "r5.4xlarge": 122880,
}
APPLICATION_MASTER_MIB = 896
MOST_VCORES = 128
SHARED_PAGES_ONCE = "yarn.nodemanager.container-monitor.procfs-tree.smaps-based-rss.enabled"


class Application:
    def __init__(self, cluster, arguments):
        pairs = (text for flag, text in pairwise(arguments) if flag == "--conf")
        self.conf, self._cluster = dict(pair.split("=", 1) for pair in pairs), cluster
        self.asked = int(self.conf["spark.executor.instances"])
        self.cores = int(self.conf["spark.executor.cores"])
        self._heap, self._overhead = (int(self.conf[f"spark.executor.{n}"][:-1]) for n in ("memory", "memoryOverhead"))

    def executor_hosts(self):
        """The node of each executor that starts."""
        nodes = [
            NODE_MIB.get(group["InstanceType"], 2**30)
            for group in self._cluster.groups[1:]
            for _ in range(self._cluster.running_count(group))
        ]
        nodes[0] -= APPLICATION_MASTER_MIB
        room = [mib // (self._heap + self._overhead) for mib in nodes]
        hosts = [f"node{node}" for turn in range(self.asked) for node, fits in enumerate(room) if turn < fits]
        # Unless it is told not to, EMR merges the executors of a node into one.
        merges = self.conf.get("spark.yarn.heterogeneousExecutors.enabled") != "false"
        return list(dict.fromkeys(hosts[: self.asked])) if merges else hosts[: self.asked]

    def killed(self, mapped_mib):
        """The log of an application that YARN ends, when each of its Python workers maps the same file."""
        if self.cores > MOST_VCORES:
            return f"InvalidResourceRequestException: Invalid resource request, <vCores:{self.cores}>\n"
        if self._cluster.properties("yarn-site").get(SHARED_PAGES_ONCE) != "true":
            mapped_mib *= self.cores
        return "Container killed by YARN for exceeding physical memory limits.\n" * (mapped_mib > self._overhead)
