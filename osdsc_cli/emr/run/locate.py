"""From what a user calls a run, a folder, an id or an s3:// address, to its folder and its ledger."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc_cli.emr.aws.account import Account, known_profile
from osdsc_cli.emr.aws.describe import describe_cluster
from osdsc_cli.emr.aws.errors import AwsError, LoginExpired, Refused
from osdsc_cli.emr.clusters import LONG_LIVED
from osdsc_cli.emr.run.ledger import LAUNCHES, Ledger
from osdsc_cli.runs.folder import RUNS, RunFolder, folder_of

POINTER = "emr.json"
MOST_CLUSTERS_SEARCHED = 30


class Pointer(BaseModel):
    """In a run folder: where the run lives on S3."""

    format: Literal[1] = 1
    address: str
    profile: str | None = None
    away: bool = False  # The folder was rebuilt from S3, so the config's local paths may not be this machine's.

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            return cls.model_validate_json((folder / POINTER).read_bytes()) if (folder / POINTER).is_file() else None
        except ValidationError as error:
            raise InputError(f"{folder / POINTER} is damaged, or from another version of osdsc") from error

    def write(self, folder: Path) -> None:
        storage.write_bytes(str(folder / POINTER), self.model_dump_json().encode())


class RunReference(NamedTuple):
    ledger: Ledger
    path: Path | None  # None for a run that was named by its address.
    pointer: Pointer

    @classmethod
    def of(cls, run: str, profile: str | None = None) -> Self:
        path = folder_of(run)
        if not path and not storage.is_remote(run) and not (path := _folder_with_id(run)):
            run = _address_of_id(run, profile)
        pointer = Pointer.read(path) if path else Pointer(address=run.rstrip("/"), profile=profile, away=True)
        if not pointer:
            RunFolder.load(path or Path(run))
            raise InputError(f"{run} holds a run that was never started on EMR")
        if not (ledger := Ledger.load(Account(None, profile or known_profile(pointer.profile)), pointer.address)):
            raise InputError(f"no run was started at {pointer.address}: an address looks like <emr.s3>/runs/<run id>")
        return cls(ledger, path, pointer)

    @contextmanager
    def claim_folder(self, out: Path | None = None) -> Iterator[tuple[RunFolder, Pointer]]:
        """The run's own folder, or one that is built from its record on S3."""
        path = out or self.path or Path(RUNS, self.ledger.run_id)
        pointer = Pointer.read(path) or self.pointer
        if pointer.address != self.ledger.address:
            raise InputError(f"{path} holds the run at {pointer.address}: choose another folder with --out")
        with RunFolder.claim(path, self.ledger.record()) as folder:
            pointer.write(path)
            yield folder, pointer


def _folder_with_id(run_id: str) -> Path | None:
    """A folder here or in runs/ that points to this run, whatever it is called."""
    found = {}
    for file in sorted([*Path().glob(f"*/{POINTER}"), *Path(RUNS).glob(f"*/{POINTER}")]):
        with suppress(InputError, OSError):
            if (pointer := Pointer.read(file.parent)) and pointer.address.endswith(f"/{run_id}"):
                found[pointer.address] = file.parent
    if len(found) > 1:
        raise InputError(f"{run_id} is the id of several runs: name one of {', '.join(map(str, found.values()))}")
    return next(iter(found.values()), None)


def _address_of_id(run_id: str, profile: str | None) -> str:
    """From the clusters that EMR remembers: each names the emr.s3 that it logs to."""
    unknown = f"{run_id} is neither a run folder nor the id of a run"
    try:
        account = Account(None, profile)
        is_mine = _addresses_on_emr(account, run_id)
    except LoginExpired:
        raise
    except (AwsError, InputError) as error:
        raise InputError(f"{unknown} in {RUNS}/, and EMR could not be asked: {error}") from error
    if not is_mine:
        raise InputError(f"{unknown} in {RUNS}/ or in {account}: give its folder or its s3:// address")
    if len(mine := [address for address in is_mine if is_mine[address]]) != 1:
        doubt = "is the id of several runs" if mine else "may be someone else's run"
        raise InputError(f"{run_id} {doubt}, so give the address: {' or '.join(mine or is_mine)}")
    return mine[0]


def _addresses_on_emr(account: Account, run_id: str) -> dict[str, bool]:
    """Each with whether the caller started a cluster that the run used."""
    owner, is_mine = account.owner, dict[str, bool]()
    listed = account.items("emr", "ListClusters", "Clusters")
    listed = [each for each in listed if each["Name"].startswith((f"osdsc {run_id} ", LONG_LIVED))]
    listed.sort(key=lambda each: (run_id in each["Name"], each["Status"]["Timeline"]["CreationDateTime"]), reverse=True)
    for summary in listed[:MOST_CLUSTERS_SEARCHED]:
        with suppress(Refused):  # A colleague's bucket, or one that is gone.
            cluster = describe_cluster(account, summary["Id"])
            address = f"{cluster.logs.rpartition('/logs/')[0]}/runs/{run_id}"
            if cluster.id.encode() in (account.read(f"{address}/{LAUNCHES}") or b""):
                is_mine[address] = is_mine.get(address, False) or owner.owns(cluster.tags)
    return is_mine
