"""The executors that a job really had. A cluster carries on with fewer when Spot nodes are scarce or some fail."""

from typing import Any, NamedTuple, Self

from osdsc.trials.result import TrialResult

# With these, Spark's context is ready once every executor has joined, or else after this long.
WAIT_CONF = {
    "spark.scheduler.minRegisteredResourcesRatio": "1.0",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "180s",
}
NONE_STARTED = "no executor started: the workers were lost, or another job holds them"


class Executors(NamedTuple):
    asked: int
    hosts: list[str]  # The machine of each that is running.

    @classmethod
    def of(cls, context: Any, asked: int) -> Self:
        spark = context._jsc.sc()
        hosts = [executor.host() for executor in spark.statusTracker().getExecutorInfos()]
        if not spark.isLocal():  # The driver is listed too, and works only under a local master.
            hosts.remove(spark.env().blockManager().blockManagerId().host())
        return cls(asked, hosts)

    def still_in(self, context: Any) -> Self:
        """These, or those that are left if some have been lost since."""
        if context._jsc is None or context._jsc.sc().isStopped():
            return self
        now = self.of(context, self.asked)
        return now if 0 < len(now.hosts) < len(self.hosts) else self

    def add_to(self, result: TrialResult) -> None:
        result.hardware |= {"executors": len(self.hosts), "workers": len(set(self.hosts))}
        if 0 < len(self.hosts) < self.asked:
            result.doubts.append(
                f"Only {len(self.hosts)} of {self.asked} executors ran throughout, so the times are those of a "
                "smaller cluster than the config names."
            )
