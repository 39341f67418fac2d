"""One tiny trial on the fewest machines that a config allows, and the evidence that it leaves."""

import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from osdsc.io.spec import DataSpec, Generate
from osdsc.settings import Clustering
from osdsc.spark.probe import Probe
from osdsc.trials.trial import Trial
from osdsc_cli.config.emr import Emr
from osdsc_cli.config.experiment import EMR, Experiment, PlannedTrial
from osdsc_cli.console import progress, say, warn
from osdsc_cli.emr import diagnosis
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.describe import ClusterStatus
from osdsc_cli.emr.aws.errors import Denied
from osdsc_cli.emr.aws.polling import polled
from osdsc_cli.emr.check.assumptions import Evidence
from osdsc_cli.emr.plan.requests import GRACE_SECONDS, spark_conf
from osdsc_cli.emr.run.collect import Collector
from osdsc_cli.emr.run.launch import new_run_id, send_all
from osdsc_cli.emr.run.ledger import Ledger, attempt_folder
from osdsc_cli.emr.run.planning import PROBE, Planner
from osdsc_cli.emr.run.watch import Watcher
from osdsc_cli.runs.folder import RunFolder
from osdsc_cli.runs.record import RunRecord

DEADLINE_MINUTES = 10
USUAL_MINUTES = 15  # A guess: starting, the bootstrap, the trial and shutting down.
_TRIAL = Trial(
    data=DataSpec(generate=Generate(kind="blobs", n=2000, dims=32, centers=3)), clustering=Clustering(n_clusters=3)
)


def smallest(emr: Emr) -> Emr:
    """The config's own machines, network and roles, since those are on trial: one worker, and one more for Spot."""
    workers = 2 if emr.spot else 1
    executors = emr.executors and workers * -(-emr.executors // emr.workers)
    return emr.model_copy(update={"workers": workers, "executors": executors, "deadline_minutes": DEADLINE_MINUTES})


class TrialRun:
    """Making one only reads from AWS."""

    def __init__(self, account: Account, emr: Emr) -> None:
        emr = smallest(emr)
        self._planned = PlannedTrial(id="0001", swept={}, chosen={}, repeat=0, trial=_TRIAL, emr=emr)
        experiment = Experiment(name="check", target=EMR, trials=[self._planned])
        self._record, address = RunRecord.of(experiment), f"{emr.s3}/runs/{new_run_id(experiment)}"
        planner = Planner(account, address, None, probes=True)
        (self.plan,) = planner.plan([self._planned])
        planner.preflight.conclude()
        self.watcher = Watcher(Ledger.open(account, address, self._record))
        worker, primary = planner.catalog.nodes(emr)
        asked = int(spark_conf(emr, worker, primary)["spark.executor.instances"])
        self._evidence = Evidence(self.plan.launch, account.caller, worker.cores, asked)

    @property
    def most_seconds(self) -> float:
        return (self.plan.launch.emr.start_minutes + DEADLINE_MINUTES) * 60 + GRACE_SECONDS

    @property
    def terms(self) -> str:
        launch = self.plan.launch
        usual, most = map(launch.price.span, (USUAL_MINUTES * 60, self.most_seconds))
        return f"{launch.emr.machines}, at {launch.price}\nExpect about {usual}, and at most {most}."

    def run(self) -> Evidence:
        seen = self._evidence
        with (
            tempfile.TemporaryDirectory(prefix="osdsc-check-") as path,
            RunFolder.claim(Path(path), self._record) as folder,
            self._ending_the_cluster(),
        ):
            collector = Collector(self.watcher, folder, away=True)
            try:
                send_all(collector, [self.plan])
            except Denied as denial:
                if self.plan.launch not in self.watcher.ledger.launches or self.plan.launch.sent:
                    raise
                seen.refusal = str(denial)
                return seen
            collector.follow()
            seen.result = folder.result(self._planned)
        (state,) = self.watcher.states
        ledger, seen.cluster = self.watcher.ledger, state.cluster
        if content := ledger.account.read(f"{attempt_folder(ledger.address, state.launch, self._planned.id)}/{PROBE}"):
            seen.probe = Probe.model_validate_json(content)
        if state.cluster and (seen.booted or state.cluster.reason_code == "BOOTSTRAP_FAILURE"):
            with suppress(Denied):
                seen.bootstrap_logs = self._bootstrap_logs(state.cluster)
                seen.logs = "\n".join(
                    diagnosis.read_log(ledger.account, address) or "" for address in state.logs(self._planned.id)
                )
        return seen

    @contextmanager
    def _ending_the_cluster(self) -> Iterator[None]:
        """Unlike a run, a check has nothing worth carrying on for."""
        try:
            yield
        finally:
            try:
                for state in self.watcher.cancel():
                    say(f"{state.launch.cluster_id}: terminating")
            except BaseException:
                warn(f"the cluster ends after its one trial. To make sure: osdsc cancel {self.watcher.ledger.address}")
                raise

    def _bootstrap_logs(self, cluster: ClusterStatus) -> tuple[str, ...]:
        number, account = len(self.plan.request["BootstrapActions"]), self.watcher.ledger.account
        pattern = rf"{re.escape(cluster.logs)}/node/i-[0-9a-f]+/bootstrap-actions/{number}/stderr\.gz"
        patience = time.monotonic() + diagnosis.LOG_WAIT_SECONDS
        with progress() as show:
            for addresses in polled(lambda: account.sizes(f"{cluster.logs}/node/")):
                found = tuple(address for address in addresses if re.fullmatch(pattern, address))
                if found or time.monotonic() > patience:
                    break
                show("the cluster has ended; waiting for its logs to reach S3")
        return found
