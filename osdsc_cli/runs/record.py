"""What a run is, as run.json holds it, and whether a config describes the same run."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel

from osdsc.errors import InputError
from osdsc.io import open_source, storage
from osdsc.settings import Section
from osdsc.spark.support import check_trial
from osdsc.trials.stored import FORMAT, read_record
from osdsc_cli.config.experiment import Experiment, PlannedTrial
from osdsc_cli.config.master import NO_MASTER

_ABSENT = object()


class RunRecord(Section):
    """With the trials' results, this is enough to rebuild the run's folder on another machine."""

    format: int = FORMAT
    experiment: Experiment
    inputs: dict[str, str]  # The fingerprint of each input.
    defaults: dict[str, Any]  # By dotted key, the values that came from osdsc and not from the config.

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        """Opens each input, and so refuses a missing or unreadable one before any work."""
        inputs, sources = {}, {}
        for data in dict.fromkeys(planned.trial.data for planned in experiment.trials):
            source = sources[data] = open_source(data)
            inputs[" and ".join(filter(None, (source.name, source.truth_file)))] = source.fingerprint()
        if experiment.target != NO_MASTER:
            for planned in experiment.trials:
                check_trial(planned.trial, sources[planned.trial.data])
        for model in {name for each in experiment.trials if (name := each.trial.model or each.trial.previous)}:
            if not (file := storage.stat(model)):
                raise InputError(f"{model}: no such model file")
            inputs[model] = f"{file.size}-{file.modified}"
        defaults = dict(pair for planned in experiment.trials for pair in _defaults_of(planned))
        return cls(experiment=experiment, inputs=inputs, defaults=defaults)

    @classmethod
    def parse(cls, content: bytes, origin: str) -> Self:
        return read_record(cls, "run", content, origin)

    def check_same(self, other: Self, origin: str) -> None:
        """Refuse to mix the results of two different runs. A default that has changed does not make them differ."""
        ours, theirs = (record.experiment.model_dump(mode="json") for record in (self, other))
        if len(ours["trials"]) != len(theirs["trials"]):
            change = f"it has {len(ours['trials'])} trials, not {len(theirs['trials'])}"
        else:
            changes = (
                f"{key} was {old}, and is now {new}"
                for key, old, new in _differences(ours, theirs, "")
                if (old, new) != (self.defaults.get(key, _ABSENT), other.defaults.get(key, _ABSENT))
            )
            change = next(changes, "" if _swept_keys(self) == _swept_keys(other) else "the swept keys differ")
        if change:
            raise InputError(f"{origin} holds a run with other settings ({change}): choose a new folder")
        if changed := [name for name, fingerprint in other.inputs.items() if self.inputs.get(name) != fingerprint]:
            raise InputError(f"{changed[0]} has changed since the run in {origin} began: choose a new folder")


def _swept_keys(record: RunRecord) -> list[tuple[set[str], set[str]]]:
    return [(set(planned.swept), set(planned.chosen)) for planned in record.experiment.trials]


def _defaults_of(planned: PlannedTrial) -> Iterator[tuple[str, Any]]:
    def within(section: BaseModel, prefix: str) -> Iterator[tuple[str, Any]]:
        unset = section.model_dump(mode="json", exclude=section.model_fields_set)
        yield from ((prefix + name, value) for name, value in unset.items())
        for name, value in section:
            if isinstance(value, BaseModel):
                yield from within(value, f"{prefix}{name}.")

    yield from within(planned.trial, "")
    if planned.emr:
        yield from within(planned.emr, "emr.")


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key of a config whose value differs, with both values."""
    if old == new:
        return
    if key == "trials":
        for before, after in zip(old, new, strict=True):
            yield from _differences(before, after, "")
    elif isinstance(old, dict) and isinstance(new, dict):
        prefix = f"{key}." if key not in ("", "trial", "swept", "chosen") else ""
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), prefix + name)
    else:
        yield key, old, new
