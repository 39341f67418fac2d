"""Putting on S3 what the cluster needs, and pointing each trial at it."""

import io
import os
import platform
from pathlib import Path, PurePosixPath

import numpy as np

from osdsc.io import open_source, storage
from osdsc.io.formats.datasets import OPENML_IDS
from osdsc.io.label_files import COMPLETE, is_folder
from osdsc.io.spec import DataSpec
from osdsc.trials.trial import Trial
from osdsc_cli.console import say
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.plan.package import digest, package_address, package_files


def upload_package(account: Account, s3: str) -> None:
    for name, content in package_files().items():
        account.upload(content, f"{package_address(s3)}/{name}")


class Stager:
    """Uploads each local input once. One that an earlier run left on S3, unchanged since, is not sent again."""

    def __init__(self, account: Account, s3: str) -> None:
        self._account, self._s3 = account, s3
        self._addresses: dict[str, str] = {}
        self._specs: dict[DataSpec, DataSpec] = {}

    def stage(self, trial: Trial, attempt: str) -> Trial:
        """The trial with S3 addresses only. Outputs that are bound for this machine wait in the attempt's folder."""
        waiting = {
            kind: f"{attempt}/{kind}" + ("/" if is_folder(place) else PurePosixPath(place).suffix)
            for kind, place in trial.output
            if place and not storage.is_remote(place)
        }
        if trial.data not in self._specs:
            self._specs[trial.data] = self._on_s3(trial.data)
        return trial.model_copy(
            update={
                "data": self._specs[trial.data],
                "model": trial.model and self._address(trial.model),
                "previous": trial.previous and self._address(trial.previous),
                "output": trial.output.model_copy(update=waiting),
            }
        )

    def _on_s3(self, data: DataSpec) -> DataSpec:
        if data.dataset in OPENML_IDS:  # This machine has it cached, and the nodes may have no way to OpenML.
            table, packed = open_source(data).read(), io.BytesIO()
            np.savez(packed, points=table.points, classes=np.asarray(table.truth))
            address = f"{self._s3}/inputs/{digest(packed.getvalue())}/{data.dataset}.npz"
            if not self._account.sizes(address):
                self._account.upload(packed.getvalue(), address)
            return DataSpec(path=address, truth="classes")
        files = {"path": data.path, "truth": open_source(data).truth_file}
        return data.model_copy(update={key: self._address(path) for key, path in files.items() if path})

    def _address(self, pattern: str) -> str:
        if pattern not in self._addresses:
            self._addresses[pattern] = pattern if storage.is_remote(pattern) else self._upload(pattern)
        return self._addresses[pattern]

    def _upload(self, pattern: str) -> str:
        files = storage.find(pattern)
        folder = f"{self._s3}/inputs/{digest(repr((platform.node(), pattern, files)).encode())}"
        # Names below the pattern's fixed part are kept: a suffix is a format, and a key=value folder is a column.
        root = Path(os.path.commonpath([pattern, *(Path(file.uri).parent for file in files)]))
        # Without its marker, a folder of labels would pass for that of a run that did not finish.
        markers = dict.fromkeys(str(Path(file.uri).with_name(COMPLETE)) for file in files)
        files += filter(None, map(storage.stat, markers))
        addresses = {f"{folder}/{Path(file.uri).relative_to(root).as_posix()}": file for file in files}
        present = self._account.sizes(f"{folder}/")
        if missing := {address: file for address, file in addresses.items() if present.get(address) != file.size}:
            say(f"uploading {pattern} ({sum(file.size for file in missing.values()) / 1e6:,.1f} MB)")
        for address, file in missing.items():
            self._account.upload(Path(file.uri), address)
        return next(iter(addresses)) if Path(pattern).is_file() else f"{folder}/"
