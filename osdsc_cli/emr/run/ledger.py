"""A run's files on S3, which are all that another machine needs to follow, cancel or collect it.

<emr.s3>/runs/<run id>/run.json                 the same record as in the run folder
                       launches.json            every request that was sent to EMR, noted before it was sent
                       trials/0001/saved.json   which outputs the trial's attempts have written
                       trials/0001/<launch>/    trial.json, result.json, and the outputs that have no other place
"""

from typing import Self

from pydantic import BaseModel

from osdsc.errors import InputError
from osdsc.trials.receipt import RECEIPT
from osdsc.trials.stored import FORMAT, read_record
from osdsc_cli.config.emr import Emr
from osdsc_cli.emr.aws.account import Account, split
from osdsc_cli.emr.aws.errors import AwsError, Refused
from osdsc_cli.emr.plan.machines import Price
from osdsc_cli.runs.folder import RECORD
from osdsc_cli.runs.record import RunRecord

LAUNCHES = "launches.json"


class Launch(BaseModel):
    """One request: a new cluster with its steps, or steps for a long-lived cluster."""

    token: str
    name: str  # Unique, so that the cluster and the steps can be found when the reply is lost.
    trials: list[str]
    emr: Emr
    price: Price
    shared: bool = False  # The cluster outlives the run.
    cluster_id: str | None = None
    sent: float | None = None

    def step_name(self, trial_id: str) -> str:
        return f"{self.name} trial {trial_id}"


class Entries(BaseModel):
    format: int = FORMAT
    account: str
    region: str
    launches: list[Launch] = []


class LedgerChanged(AwsError):
    """Another process is starting the same run."""


def attempt_folder(run_address: str, launch: Launch, trial_id: str) -> str:
    """Each attempt has its own, so that an earlier failure is never taken for its result."""
    return f"{run_address}/trials/{trial_id}/{launch.token}"


def receipt_address(run_address: str, trial_id: str) -> str:
    return f"{run_address}/trials/{trial_id}/{RECEIPT}"


class Ledger:
    def __init__(self, account: Account, address: str, entries: Entries, version: str | None = None) -> None:
        self.account, self.address, self.entries, self._version = account, address, entries, version

    @classmethod
    def load(cls, account: Account, address: str) -> Self | None:
        if not (reply := account.fetch(origin := f"{address}/{LAUNCHES}")):
            return None
        entries = read_record(Entries, "launches", reply["Body"], origin)
        if entries.account != account.id:
            raise InputError(f"{address} ran in account {entries.account}, and these credentials are for {account.id}")
        if any(launch.sent for launch in entries.launches):
            account.region = entries.region
        return cls(account, address, entries, reply["ETag"])

    @classmethod
    def open(cls, account: Account, address: str, record: RunRecord) -> Self:
        """The ledger of this same run, or an empty one. Nothing is written until `save`."""
        try:
            ledger = cls.load(account, address)
        except Refused as refusal:
            if refusal.code != "NoSuchBucket":  # That is reported with the config's other problems.
                raise
            ledger = None
        if ledger and ledger.has_sent:
            ledger.record().check_same(record, address)
        return ledger or cls(account, address, Entries(account=account.id, region=account.region))

    def reload(self) -> None:
        if fresh := self.load(self.account, self.address):
            self.entries, self._version = fresh.entries, fresh._version

    @property
    def has_sent(self) -> bool:
        return any(launch.sent for launch in self.launches)

    @property
    def run_id(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def launches(self) -> list[Launch]:
        return self.entries.launches

    def record(self) -> RunRecord:
        return RunRecord.parse(self.account.read(origin := f"{self.address}/{RECORD}") or b"", origin)

    def publish(self, record: RunRecord) -> None:
        """Claim the run's id for this record. An id whose every request was refused is free again."""
        try:
            is_free = self._version and not self.has_sent
            self._write(RECORD, record.model_dump_json(), {} if is_free else {"IfNoneMatch": "*"})
        except LedgerChanged:
            self.record().check_same(record, self.address)

    def save(self) -> None:
        """Succeeds only if nobody else has written since this was read: two processes never both start a trial."""
        self.entries.region = self.account.region
        condition = {"IfMatch": self._version} if self._version else {"IfNoneMatch": "*"}
        self._version = self._write(LAUNCHES, self.entries.model_dump_json(), condition)

    def _write(self, name: str, text: str, condition: dict[str, str]) -> str:
        place = split(f"{self.address}/{name}")
        try:
            return self.account.call("s3", "PutObject", Body=text.encode(), **place, **condition)["ETag"]
        except Refused as refusal:
            if refusal.code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise LedgerChanged(f"another osdsc is starting {self.address}") from refusal
            raise
