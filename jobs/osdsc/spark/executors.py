"""The executors that a job really had. A cluster carries on with fewer when Spot nodes are scarce or some fail."""

import re
from contextlib import suppress
from typing import Any, NamedTuple, Self

from osdsc.trials.result import TrialResult

# With these, Spark's context is ready once every executor has joined, or else after this long.
WAIT_CONF = {
    "spark.scheduler.minRegisteredResourcesRatio": "1.0",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "180s",
}
NONE_STARTED = "no executor started: the workers were lost, or another job holds them"
_EVENT_WAIT_MS = 60_000


class Executors(NamedTuple):
    asked: int
    hosts: list[str]  # The machine of each that is running.

    @classmethod
    def of(cls, context: Any, asked: int) -> Self:
        context._jsc.sc().listenerBus().waitUntilEmpty(_EVENT_WAIT_MS)  # The last may have joined a moment ago.
        return cls(asked, _hosts(context))

    def still_in(self, context: Any) -> Self:
        """These, or those that are left if some have been lost since."""
        with suppress(Exception):  # The trial may have failed because Spark did, and its result says why.
            if 0 < len(hosts := _hosts(context)) < len(self.hosts):
                return self._replace(hosts=hosts)
        return self

    def add_to(self, result: TrialResult) -> None:
        result.hardware |= {"executors": len(self.hosts), "workers": len(set(self.hosts))}
        if 0 < len(self.hosts) < self.asked:
            result.doubts.append(
                f"Only {len(self.hosts)} of {self.asked} executors ran throughout, so the times are those of a "
                "smaller cluster than the config names."
            )


def _hosts(context: Any) -> list[str]:
    spark = context._jsc.sc()
    listed = spark.statusStore().executorList(True)
    running = [listed.apply(place) for place in range(listed.size())]
    # The driver is listed too, and works only under a local master.
    places = [each.hostPort() for each in running if each.id() != "driver" or spark.isLocal()]
    return [re.sub(r":\d+$", "", place) for place in places]  # One that has only just joined has no port yet.
