"""From what a user calls a run, a folder or an s3:// address, to its folder and its ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc_cli.emr.aws.account import Account, known_profile
from osdsc_cli.emr.run.ledger import Ledger
from osdsc_cli.runs.folder import RunFolder

POINTER = "emr.json"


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
        path = None if storage.is_remote(run) else Path(run)
        pointer = Pointer.read(path) if path else Pointer(address=run.rstrip("/"), profile=profile, away=True)
        if not pointer:
            RunFolder.load(Path(run))
            raise InputError(f"{run} holds a run that was never started on EMR")
        if not (ledger := Ledger.load(Account(None, profile or known_profile(pointer.profile)), pointer.address)):
            raise InputError(f"no run was started at {pointer.address}: an address looks like <emr.s3>/runs/<run id>")
        return cls(ledger, path, pointer)

    @contextmanager
    def claim_folder(self, out: Path | None = None) -> Iterator[tuple[RunFolder, Pointer]]:
        """The run's own folder, or one that is built from its record on S3."""
        path = out or self.path or Path("runs", self.ledger.run_id)
        pointer = Pointer.read(path) or self.pointer
        if pointer.address != self.ledger.address:
            raise InputError(f"{path} holds the run at {pointer.address}: choose another folder with --out")
        with RunFolder.claim(path, self.ledger.record()) as folder:
            pointer.write(path)
            yield folder, pointer
