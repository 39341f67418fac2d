"""A run that is one of a series: its outputs carry its id, and its model is the latest that an earlier run saved."""

from functools import cache

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.trials.trial import Trial
from osdsc_cli.config.experiment import Experiment
from osdsc_cli.console import say
from osdsc_cli.runs.folder import trial_outputs

RUN_ID = "{run_id}"


def in_series(experiment: Experiment, run_id: str) -> Experiment:
    """The experiment as this run does it. Asked again, to carry on with the run, it gives the same."""

    def with_trials(trials: list[Trial]) -> Experiment:
        pairs = zip(experiment.trials, trials, strict=True)
        return experiment.model_copy(
            update={"trials": [each.model_copy(update={"trial": trial}) for each, trial in pairs]}
        )

    experiment = with_trials([_with_run_id(planned.trial, run_id) for planned in experiment.trials])

    @cache
    def latest(pattern: str, key: str) -> str | None:
        files = storage.matching(pattern)
        own = {trial_outputs(experiment, planned).model for planned in experiment.trials}
        began = min((file.modified for file in files if file.uri in own), default=float("inf"))
        if earlier := [(file.modified, file.uri) for file in files if file.uri not in own and file.modified <= began]:
            say(f"{key}: {max(earlier)[1]}")
            return max(earlier)[1]
        if key == "model":
            raise InputError(f"{pattern}: no such model file")
        say(f"{key}: nothing matches {pattern}, so this run starts from scratch")
        return None

    def with_models(trial: Trial) -> Trial:
        named = {"model": trial.model, "previous": trial.previous}
        return trial.model_copy(update={key: latest(name, key) for key, name in named.items() if name and "*" in name})

    return with_trials([with_models(planned.trial) for planned in experiment.trials])


def _with_run_id(trial: Trial, run_id: str) -> Trial:
    named = {name: address.replace(RUN_ID, run_id) for name, address in trial.output if address and RUN_ID in address}
    return trial.model_copy(update={"output": trial.output.model_copy(update=named)}) if named else trial
