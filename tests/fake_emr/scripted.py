"""A node that runs nothing, and acts out what a test asks for."""

import threading
from collections import defaultdict

from osdsc.errors import InputError
from osdsc.scores import Scores
from osdsc.spark.executors import Executors
from osdsc.spark.probe import Probe, Sight
from osdsc.trials.receipt import Receipt
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Trial
from tests.fake_emr.yarn import Application


class ScriptedNode:
    """`outcomes` maps a trial's id to a list with an item for each attempt; any other attempt succeeds.

    An item is an exception for the job to report, or the (exit code, stdout, stderr) of a job that leaves no result.
    """

    def __init__(self, s3):
        self._s3 = s3
        self.bootstrap_outcome = 0, "", "osdsc: this node is ready\n"
        self.outcomes = defaultdict(list)
        self.saves_before_failing = False
        self.mapped_mib = 0  # The size of a file that every Python worker maps.
        self.running = set()
        self.sight = {"python": "/opt/osdsc/venv/bin/python", "root_free_gib": 5, "credentials": "iam-role"}
        self.held = set()  # Trials, or "bootstrap", that run until they are released or stopped.
        self.started = []  # (trial id, Trial)
        self._released = threading.Event()

    def release(self):
        self._released.set()

    def bootstrap(self, script, arguments, stop):
        self._s3.head_object(**_place(script))
        self._hold("bootstrap", stop)
        return self.bootstrap_outcome

    def guard(self, arguments):
        return ScriptedGuard(float(arguments[3]))

    def step(self, arguments, stop, cluster):
        application = Application(cluster, arguments)
        trial_address, result_address, receipt_address, *probes = (text for text in arguments if text.endswith(".json"))
        trial = Trial.model_validate_json(self._s3.get_object(**_place(trial_address))["Body"].read())
        trial_id = trial_address.split("/")[-3]
        self.running.add(trial_id)
        self.started.append((trial_id, trial))
        self._hold(trial_id, stop)
        self.running.discard(trial_id)
        if stop.is_set():
            return 137, "", ""
        if log := application.killed(self.mapped_mib):
            return 1, "", log
        executors = Executors(application.asked, application.executor_hosts())
        outcome = self.outcomes[trial_id].pop(0) if self.outcomes[trial_id] else None
        try:
            with Receipt(receipt_address).enforced(trial.output, lambda step: None) as on_step:
                if not outcome or self.saves_before_failing:
                    on_step("save")
                    self._save(trial)
        except InputError as error:
            outcome = error
        if isinstance(outcome, tuple):
            return outcome
        for address in probes:
            sight = Sight(**{"s3_error": None} | self.sight)
            probe = Probe(driver=sight, task=sight, has_idle_guard=cluster.guard is not None)
            self._s3.put_object(Body=probe.model_dump_json(), **_place(address))
        result = TrialResult.of_failure(outcome, trial) if outcome else self._succeed(trial)
        if "--executors" in arguments:
            executors.add_to(result)
        self._s3.put_object(Body=result.model_dump_json(), **_place(result_address))
        return int(bool(outcome)), "", f"the log of trial {trial_id}\n"

    def _hold(self, name, stop):
        while name in self.held and not self._released.is_set() and not stop.wait(0.01):
            pass

    def _save(self, trial):
        for kind, address in trial.output:
            for name in ("part.parquet", "_SUCCESS") if address and address.endswith("/") else ("",) * bool(address):
                self._s3.put_object(Body=kind, **_place(address + name))

    def _succeed(self, trial):
        return TrialResult(
            status="ok", trial=trial, seconds=1, total_seconds=2, n_rows=3, sizes=[2, 1], scores=Scores(ari=1)
        )


class ScriptedGuard:
    def __init__(self, idle_seconds):
        self._idle_seconds = idle_seconds

    def has_powered_off(self, idle_seconds):
        return idle_seconds > self._idle_seconds

    def stop(self):
        pass


def _place(address):
    bucket, _, key = address.removeprefix("s3://").partition("/")
    assert address.startswith("s3://"), f"a node cannot reach {address}"
    return {"Bucket": bucket, "Key": key}
