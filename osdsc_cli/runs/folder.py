"""A run on disk. Results are recorded one by one, each whole, so that a run can stop anywhere and carry on.

run.json                   the format's version, every trial's settings and the inputs' fingerprints
trials/0001/trial.json     the trial as it was started
trials/0001/saved.json     which files outside this folder it has written
trials/0001/result.json    its result, beside its labels and Spark's log
results.csv, summary.csv   a row for each trial, and for each combination
report.html
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Self

from osdsc.errors import InputError
from osdsc.io import open_source, storage
from osdsc.io.label_files import is_folder
from osdsc.trials.receipt import RECEIPT, Receipt
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Output, Trial
from osdsc_cli.config.experiment import Experiment, PlannedTrial
from osdsc_cli.runs.record import RunRecord
from osdsc_cli.runs.tables import Row, result_row, summary_rows, to_csv

RECORD, RESULTS, SUMMARY, REPORT, TRIALS = "run.json", "results.csv", "summary.csv", "report.html", "trials"
OWN_NAMES = (RECORD, RESULTS, SUMMARY, REPORT, TRIALS)
LABELS = "labels.parquet"
RUNS = "runs"  # Where run folders go unless --out says.
RUN_ID = r"\w[\w.-]{0,127}"


def default_path(name: str, run_id: str | None) -> Path:
    """runs/<run id>, or runs/<name>-<time>, to a fraction of a second so that runs started together get one each."""
    if run_id:
        return Path(RUNS, run_id)
    safe_name = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "run"
    return Path(RUNS, f"{safe_name}-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-2])


def folder_of(run: str) -> Path | None:
    """The folder that a user's name for a run stands for. None for an address, or an id with no folder of its name."""
    if not re.fullmatch(RUN_ID, run, re.ASCII):
        return None if storage.is_remote(run) else Path(run)
    return next(filter(_holds_run, (Path(run), Path(RUNS, run))), None)


class RunFolder:
    def __init__(self, path: Path, record: RunRecord, *, is_new: bool = False) -> None:
        self.path, self.run_record, self.experiment, self.is_new = path, record, record.experiment, is_new
        self._results = {planned.id: self._read_result(planned) for planned in self.experiment.trials}

    @classmethod
    def load(cls, path: Path) -> Self:
        if not _holds_run(path):
            raise InputError(f"{path} is not a run folder: it has no {RECORD}")
        return cls(path, RunRecord.parse(storage.read_bytes(str(path / RECORD)), str(path / RECORD)))

    @classmethod
    @contextmanager
    def claim(cls, path: Path, record: RunRecord) -> Iterator[Self]:
        """Create the run's folder, or carry on in one that holds this same run. No other process can meanwhile."""
        if not (path / RECORD).exists():
            cls.look(path, record)  # A folder that is refused is left as it was.
        with storage.explained("write", str(path)):
            path.mkdir(parents=True, exist_ok=True)
            file = (path / RECORD).open("ab")
        with file:
            if not _take_lock(file, path):
                raise InputError(f"another osdsc is running in {path}")
            folder = cls.look(path, record)
            if folder.is_new:
                try:
                    file.write(record.model_dump_json(indent=1).encode())
                    file.flush()
                    os.fsync(file.fileno())
                except BaseException:
                    folder.discard()
                    raise
            yield folder

    @classmethod
    def look(cls, path: Path, record: RunRecord) -> Self:
        """What `claim` would give or refuse, with nothing written."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and a run needs a folder")
        # Listed first: whatever a rival has written by then, its record was there before.
        taken = [name for name in OWN_NAMES if name != RECORD and (path / name).exists()]
        if _holds_run(path):
            folder = cls.load(path)
            folder.run_record.check_same(record, str(path))
            return folder
        if taken:
            raise InputError(f"{path} is not a run folder, and a run would replace its {taken[0]}")
        return cls(path, record, is_new=True)

    @property
    def is_claimed(self) -> bool:
        with (self.path / RECORD).open("r+b") as file:
            return not _take_lock(file, self.path)

    def discard(self) -> None:
        """Remove a run that turned out to be impossible, and nothing else that is in its folder."""
        shutil.rmtree(self.path / TRIALS, ignore_errors=True)
        for name in (RESULTS, SUMMARY, RECORD):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def trial_folder(self, planned: PlannedTrial) -> Path:
        return self.path.absolute() / TRIALS / planned.id

    def result(self, planned: PlannedTrial) -> TrialResult | None:
        return self._results[planned.id]

    def pending(self) -> list[PlannedTrial]:
        """The trials that are missing or failed."""
        finished = {id for id, result in self._results.items() if result and result.status == "ok"}
        return [planned for planned in self.experiment.trials if planned.id not in finished]

    def outputs(self, planned: PlannedTrial) -> Output:
        return trial_outputs(self.experiment, planned)

    def receipt(self, planned: PlannedTrial) -> Receipt:
        return Receipt(str(self.trial_folder(planned) / RECEIPT))

    def check_outputs(self, trials: Iterable[PlannedTrial]) -> None:
        """Refuse, before any work, an output that cannot be written, or that these trials did not write themselves."""
        own, open_once = [self.path.resolve() / name for name in OWN_NAMES], cache(open_source)
        for planned in trials:
            output, receipt = self.outputs(planned), self.receipt(planned)
            new = Output(**{name: address for name, address in output if address and not receipt.owns(address)})
            if new != Output():
                planned.trial.model_copy(update={"output": new}).check_outputs(open_once(planned.trial.data))
            for name, address in new:
                if address and any(map(Path(address).resolve().is_relative_to, own)):
                    raise InputError(f"{address} is a name that the run folder needs: change output.{name}")
            receipt.check(new)

    def start(self, planned: PlannedTrial, default_labels: str | None = None) -> Trial:
        """The trial to run, with its outputs placed. Unless told otherwise, labels go to its own folder."""
        folder, output = self.trial_folder(planned), self.outputs(planned)
        labels = output.labels or default_labels or str(folder / LABELS)
        trial = planned.trial.model_copy(update={"output": output.model_copy(update={"labels": labels})})
        self.receipt(planned).reopen(output)
        storage.write_bytes(str(folder / "trial.json"), trial.model_dump_json(indent=1).encode())
        (folder / "result.json").unlink(missing_ok=True)
        self._results[planned.id] = None
        return trial

    def record(self, planned: PlannedTrial, result: TrialResult) -> None:
        storage.write_bytes(str(self.trial_folder(planned) / "result.json"), result.model_dump_json().encode())
        self._results[planned.id] = result
        self.write_tables()

    def rows(self) -> list[Row]:
        """The rows of results.csv: one for each trial that has ended."""
        return [result_row(planned, result) for planned in self.experiment.trials if (result := self.result(planned))]

    def write_tables(self) -> None:
        if rows := self.rows():
            storage.write_bytes(str(self.path / RESULTS), to_csv(rows))
            storage.write_bytes(str(self.path / SUMMARY), to_csv(summary_rows(rows, self.experiment.swept_keys)))

    def write_report(self) -> Path:
        from osdsc.report.measures import Entry
        from osdsc.report.page import write_report

        entries = [Entry(each.chosen, each.repeat, each.trial, self.result(each)) for each in self.experiment.trials]
        write_report(self.path / REPORT, self.experiment.name, entries)
        return self.path / REPORT

    def _read_result(self, planned: PlannedTrial) -> TrialResult | None:
        path = self.trial_folder(planned) / "result.json"
        try:
            return TrialResult.parse(path.read_bytes(), str(path)) if path.exists() else None
        except InputError as error:
            raise InputError(f"{error}: delete it to run that trial again") from error


def _holds_run(path: Path) -> bool:
    """An empty record is only the lock of a run that has yet to take the folder."""
    return (path / RECORD).is_file() and (path / RECORD).stat().st_size > 0


def _take_lock(file: IO[bytes], path: Path) -> bool:
    """The lock ends with this process, however that ends. One on a record that was just discarded is worthless."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), (path / RECORD).stat())
    except (BlockingIOError, FileNotFoundError):
        return False


def trial_outputs(experiment: Experiment, planned: PlannedTrial) -> Output:
    """The outputs that the config names. Among several trials, each has its id in their names."""
    if len(experiment.trials) == 1:
        return planned.trial.output
    return Output(**{name: _numbered(address, planned.id) for name, address in planned.trial.output if address})


def _numbered(address: str, trial_id: str) -> str:
    if is_folder(address):
        return f"{address}{trial_id}/"
    suffix = PurePosixPath(address).suffix
    return f"{address.removesuffix(suffix)}-{trial_id}{suffix}"
