"""A run on disk. Results are recorded one by one, each whole, so that a run can stop anywhere and carry on.

run.json                   the format's version, every trial's settings and the inputs' fingerprints
trials/0001/trial.json     the trial as it was started
trials/0001/.saving        there from when the trial begins to write its outputs until it has a result
trials/0001/result.json    its result, beside its labels and Spark's log
results.csv, summary.csv   a row for each trial, and for each combination
report.html
"""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Self

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.io.label_files import COMPLETE, is_folder
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Output, Trial
from osdsc_cli.config.experiment import EMR, PlannedTrial
from osdsc_cli.runs.record import RunRecord
from osdsc_cli.runs.tables import Row, result_row, summary_rows, to_csv

RECORD, RESULTS, SUMMARY, REPORT, TRIALS = "run.json", "results.csv", "summary.csv", "report.html", "trials"
OWN_NAMES = (RECORD, RESULTS, SUMMARY, REPORT, TRIALS)
LABELS = "labels.parquet"
_SAVING = ".saving"


def default_path(name: str) -> Path:
    """runs/<name>-<time>, to a fraction of a second so that runs started together get a folder each."""
    safe_name = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "run"
    return Path("runs", f"{safe_name}-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-2])


class RunFolder:
    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path, self.run_record, self.experiment = path, record, record.experiment
        self._results = {planned.id: self._read_result(planned) for planned in self.experiment.trials}

    @classmethod
    def load(cls, path: Path) -> Self:
        if not (path / RECORD).is_file():
            raise InputError(f"{path} is not a run folder: it has no {RECORD}")
        return cls(path, RunRecord.parse(storage.read_bytes(str(path / RECORD)), str(path / RECORD)))

    @classmethod
    def open(cls, path: Path, record: RunRecord) -> Self:
        """Create the run's folder, or carry on in one that holds this same run."""
        folder = cls.look(path, record)
        if not (path / RECORD).exists():
            storage.write_bytes(str(path / RECORD), record.model_dump_json(indent=1).encode())
        return folder

    @classmethod
    def look(cls, path: Path, record: RunRecord) -> Self:
        """What `open` would give or refuse, with nothing written."""
        if (path / RECORD).exists():
            folder = cls.load(path)
            folder.run_record.check_same(record, str(path))
            return folder
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and a run needs a folder")
        if taken := [name for name in OWN_NAMES if (path / name).exists()]:
            raise InputError(f"{path} is not a run folder, and a run would replace its {taken[0]}")
        return cls(path, record)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process from running the same trials. The lock ends with this process, however that ends."""
        with (self.path / RECORD).open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another osdsc is running in {self.path}") from None
            yield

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
        """The outputs that the config names. Among several trials, each has its id in their names."""
        if len(self.experiment.trials) == 1:
            return planned.trial.output
        return Output(**{name: _numbered(address, planned.id) for name, address in planned.trial.output if address})

    def check_outputs(self) -> None:
        """Refuse, before any work, to replace something that this run did not write."""
        own = [self.path.resolve() / name for name in OWN_NAMES]
        for planned in self.pending():
            for name, address in self.outputs(planned):
                if not address:
                    continue
                if any(map(Path(address).resolve().is_relative_to, own)):
                    raise InputError(f"{address} is a name that the run folder needs: change output.{name}")
                if not self._stopped_while_saving(planned) and storage.exists(address + COMPLETE * is_folder(address)):
                    raise InputError(f"{address} already exists: move it, or change output.{name}")

    def start(self, planned: PlannedTrial, default_labels: str | None = None) -> Trial:
        """The trial to run, with its outputs placed. Unless told otherwise, labels go to its own folder."""
        folder, output = self.trial_folder(planned), self.outputs(planned)
        labels = output.labels or default_labels or str(folder / LABELS)
        trial = planned.trial.model_copy(update={"output": output.model_copy(update={"labels": labels})})
        if is_folder(labels) and self._stopped_while_saving(planned) and storage.exists(labels + COMPLETE):
            storage.delete(labels + COMPLETE)
        storage.write_bytes(str(folder / "trial.json"), trial.model_dump_json(indent=1).encode())
        (folder / "result.json").unlink(missing_ok=True)
        self._results[planned.id] = None
        return trial

    def note_saving(self, planned: PlannedTrial) -> None:
        (self.trial_folder(planned) / _SAVING).touch()

    def record(self, planned: PlannedTrial, result: TrialResult) -> None:
        storage.write_bytes(str(self.trial_folder(planned) / "result.json"), result.model_dump_json().encode())
        (self.trial_folder(planned) / _SAVING).unlink(missing_ok=True)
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
        from osdsc_cli.report import Entry, write_report

        entries = [Entry(each.chosen, each.repeat, each.trial, self.result(each)) for each in self.experiment.trials]
        write_report(self.path / REPORT, self.experiment.name, entries)
        return self.path / REPORT

    def _stopped_while_saving(self, planned: PlannedTrial) -> bool:
        """Whether outputs that exist may be this trial's own. On EMR it goes on to save with nobody watching."""
        sign = "trial.json" if self.experiment.target == EMR else _SAVING
        return self.result(planned) is None and (self.trial_folder(planned) / sign).exists()

    def _read_result(self, planned: PlannedTrial) -> TrialResult | None:
        path = self.trial_folder(planned) / "result.json"
        try:
            return TrialResult.parse(path.read_bytes(), str(path)) if path.exists() else None
        except InputError as error:
            raise InputError(f"{error}: delete it to run that trial again") from error


def _numbered(address: str, trial_id: str) -> str:
    if is_folder(address):
        return f"{address}{trial_id}/"
    suffix = PurePosixPath(address).suffix
    return f"{address.removesuffix(suffix)}-{trial_id}{suffix}"
