"""Which files a trial saved, so that its next attempt replaces those and never what another run put in their place."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel, ValidationError

from osdsc.errors import InputError, OsdscError
from osdsc.io import storage
from osdsc.io.label_files import COMPLETE, is_folder
from osdsc.trials.runner import OnStep, Step
from osdsc.trials.trial import Output

RECEIPT = "saved.json"
_LOOK_SECONDS = 0.5


class Saved(BaseModel):
    format: Literal[1] = 1
    versions: dict[str, str] = {}  # By address.


class Receipt:
    """Kept at `address`, for all attempts at one trial."""

    def __init__(self, address: str) -> None:
        self._address = address

    def versions(self) -> dict[str, str]:
        if not storage.exists(self._address):
            return {}
        try:
            return Saved.model_validate_json(storage.read_bytes(self._address)).versions
        except ValidationError as error:
            raise InputError(f"{self._address} is damaged, or is from a later version of osdsc") from error

    def add(self, versions: dict[str, str]) -> None:
        if not versions.items() <= (known := self.versions()).items():
            storage.write_bytes(self._address, Saved(versions=known | versions).model_dump_json().encode())

    def note(self, output: Output) -> None:
        """Take the outputs that exist now for this trial's."""
        self.add({address: version for _, address in output if address and (version := _version(address))})

    def owns(self, address: str) -> bool:
        return bool(version := _version(address)) and version == self.versions().get(address)

    def is_free(self, address: str) -> bool:
        return not _version(address) or self.owns(address)

    def check(self, output: Output) -> None:
        for name, address in output:
            if address and not self.is_free(address):
                raise InputError(f"{address} already exists: move it, or change output.{name}")

    def reopen(self, output: Output) -> None:
        """Parts go only into a folder that is not marked as complete."""
        if output.labels and is_folder(output.labels) and self.owns(output.labels):
            storage.delete(output.labels + COMPLETE)

    @contextmanager
    def kept(self, output: Output, on_step: OnStep) -> Iterator[OnStep]:
        """Yield what a trial tells its steps to. Outputs are noted as they appear, since it may be killed outright."""
        saved = threading.Event()

        def keep_noting() -> None:
            last = False
            while not last:
                last = saved.wait(_LOOK_SECONDS)
                with suppress(OsdscError):  # A full disk must not hide the trial's own failure.
                    self.note(output)

        noter = threading.Thread(target=keep_noting, daemon=True)

        def follow(step: Step) -> None:
            on_step(step)
            if step == "save":
                noter.start()
            elif noter.is_alive():
                saved.set()

        try:
            yield follow
        finally:
            saved.set()
            if noter.is_alive():
                noter.join()

    @contextmanager
    def enforced(self, output: Output, on_step: OnStep) -> Iterator[OnStep]:
        """`kept`, in the trial's own process, where it can also be stopped just before it would replace a file."""

        def check_first(step: Step) -> None:
            if step == "save":
                self.check(output)
            on_step(step)

        self.check(output)
        with self.kept(output, check_first) as follow:
            yield follow


def _version(address: str) -> str | None:
    file = storage.stat(address + COMPLETE * is_folder(address))
    return f"{file.size}-{file.modified}" if file else None
