"""A node that runs nothing, and acts out what a test asks for."""

import threading
from collections import defaultdict

from osdsc.errors import InputError
from osdsc.scores import Scores
from osdsc.trials.receipt import Receipt
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Trial


class ScriptedNode:
    """`outcomes` maps a trial's id to a list with an item for each attempt; any other attempt succeeds.

    An item is an exception for the job to report, or the (exit code, stdout, stderr) of a job that leaves no result.
    """

    def __init__(self, s3):
        self._s3 = s3
        self.bootstrap_outcome = 0, "", "osdsc: this node is ready\n"
        self.outcomes = defaultdict(list)
        self.saves_before_failing = False
        self.held = set()  # Trials, or "bootstrap", that run until they are released or stopped.
        self.started = []  # (trial id, Trial)
        self._released = threading.Event()

    def release(self):
        self._released.set()

    def bootstrap(self, script, arguments, stop):
        self._s3.head_object(**_place(script))
        self._hold("bootstrap", stop)
        return self.bootstrap_outcome

    def step(self, arguments, stop):
        trial_address, result_address, receipt_address = (text for text in arguments if text.endswith(".json"))
        trial = Trial.model_validate_json(self._s3.get_object(**_place(trial_address))["Body"].read())
        trial_id = trial_address.split("/")[-3]
        self.started.append((trial_id, trial))
        self._hold(trial_id, stop)
        if stop.is_set():
            return 143, "", ""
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
        result = TrialResult.of_failure(outcome, trial) if outcome else self._succeed(trial)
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
            status="ok", trial=trial, seconds=1, total_seconds=2, n_rows=3, sizes=[2, 1], scores=Scores()
        )


def _place(address):
    bucket, _, key = address.removeprefix("s3://").partition("/")
    assert address.startswith("s3://"), f"a node cannot reach {address}"
    return {"Bucket": bucket, "Key": key}
