"""A config, and the trials that it stands for."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from osdsc.describe import EXAMPLES
from osdsc.errors import InputError
from osdsc.io.spec import DataSpec
from osdsc.runtime.wording import choices_text
from osdsc.settings import Clustering, Section
from osdsc.trials.trial import Output, Trial, absolute
from osdsc_cli.config.emr import Emr
from osdsc_cli.config.master import NO_MASTER
from osdsc_cli.config.yaml_tree import Node, entries_of, locate, node_at, read_yaml, section_of, validate, with_value

MAX_TRIALS = 10_000
EMR = "emr"

_PLAN_KEYS = ("name", "sweep", "trials", "repeats")
# Keys that only some choices of another setting use.
_NEEDS = {
    "clustering.min_clusters": ("n_clusters", ("auto",)),
    "clustering.max_clusters": ("n_clusters", ("auto",)),
    "clustering.probes": ("search", ("auto", "cells")),
    "clustering.search_k": ("search", ("annoy",)),
    "clustering.trees": ("search", ("annoy", "lsh")),
}

Combination = dict[str, Node]


class Config(Section):
    """An osdsc experiment."""

    name: Annotated[str, Field(min_length=1, max_length=100)] | None = Field(
        default=None, description="Names the run folder and the report; unset, the config file's name."
    )
    data: DataSpec = Field(description="The rows to cluster.")
    clustering: Clustering = Field(default_factory=Clustering, description="How to cluster them.")
    sweep: dict[str, list[Any]] = Field(
        default={}, description="Dotted keys, each with a list of values. Every combination is a trial."
    )
    trials: list[dict[str, Any]] = Field(
        default=[], description="The combinations themselves, each a mapping of dotted keys. Crossed with any sweep."
    )
    repeats: PositiveInt = Field(default=1, description="Runs of each combination, with seeds seed, seed + 1, ...")
    output: Output = Field(default_factory=Output, description="What to save, and where.")
    model: str | None = Field(default=None, description="A saved model. The run then predicts instead of fitting.")
    previous: str | None = Field(
        default=None, description="A model to carry on from, keeping its numbers. With *, the latest."
    )
    confidence: bool = Field(
        default=False, description="Add the columns confidence, runner_up and outlier to the labels."
    )
    examples: NonNegativeInt = Field(
        default=EXAMPLES, description="Typical rows of each cluster to show; 0 shows no row's text or id."
    )
    emr: Emr | None = Field(default=None, description="Run on AWS EMR.")

    @model_validator(mode="after")
    def _saves_only_what_it_makes(self) -> Self:
        if self.model and (self.output.model or self.output.embedding):
            raise ValueError("a run that predicts with `model` saves only labels, not a model or an embedding")
        if self.model and self.previous:
            raise ValueError("`model` predicts and `previous` fits again: give one")
        return self


class PlannedTrial(Section):
    """A trial's place in its experiment."""

    id: str
    swept: dict[str, Any]  # The value of every swept key.
    chosen: dict[str, Any]  # Those that this trial names itself. Under `trials`, it may name only some.
    repeat: int
    trial: Trial  # Outputs are as the config gave them; `RunFolder.start` places them.
    emr: Emr | None = None

    @property
    def label(self) -> str:
        return choices_text(self.chosen, "{}={}", " ")


class Experiment(Section):
    """Everything that a run will do."""

    name: str
    target: str  # NO_MASTER, EMR or a Spark master.
    trials: list[PlannedTrial]

    @property
    def swept_keys(self) -> list[str]:
        return list(self.trials[0].swept)


def load_experiment(path: Path, overrides: Mapping[str, Node] = {}, master: str | None = None) -> Experiment:
    """Check every trial of a config. An override replaces the value of its dotted key, and any sweep over it."""
    tree = read_yaml(path)
    entries_of(tree, "")
    tree = _apply(tree, overrides)
    entries = entries_of(tree, "")
    combinations = _combinations(entries, fixed=overrides)
    base = replace(tree, value={key: node for key, node in entries.items() if key not in ("sweep", "trials")})
    swept = {key: node for combination in combinations for key, node in combination.items()}

    planned: list[PlannedTrial] = []
    for combination in combinations:
        variant = _apply(base, combination | {key: node for key, node in overrides.items() if _is_setting(key)})
        config = validate(Config, variant)
        _check_count(len(combinations) * config.repeats, node_at(tree, ["repeats"]))
        target = master or (EMR if config.emr else NO_MASTER)
        values = {key: _value_at(config, key) for key in swept}
        chosen, emr = {key: values[key] for key in combination}, config.emr if target == EMR else None
        for repeat, trial in enumerate(_repeats(config, variant)):
            number = f"{len(planned) + 1:04}"
            planned.append(PlannedTrial(id=number, swept=values, chosen=chosen, repeat=repeat, trial=trial, emr=emr))
    experiment = Experiment(name=config.name or path.stem, target=target, trials=planned)
    for key, node in swept.items():
        if reason := _why_ignored(key, experiment):
            raise InputError(f"{node.where}: {key} is swept, but {reason}")
    return experiment


def _is_setting(key: str) -> bool:
    return key.partition(".")[0] not in _PLAN_KEYS


def _apply(tree: Node, values: Mapping[str, Node]) -> Node:
    # A whole section goes in before any key inside it, which it would otherwise wipe out.
    for key, node in sorted(values.items(), key=lambda item: item[0].count(".")):
        tree = with_value(tree, locate(Config, key, node.where)[0], node)
    return tree


def _combinations(entries: dict[str, Node], fixed: Mapping[str, Node]) -> list[Combination]:
    def swept_in(node: Node, name: str) -> Combination:
        values: Combination = {}
        for key, value in _flatten(node, name):
            if key in values:
                raise InputError(f"{value.where}: {key} is given twice")
            values[key] = value
        return {key: value for key, value in values.items() if key not in fixed}

    axes: list[list[Combination]] = []
    if trials := entries.get("trials"):
        axes.append([swept_in(trial, "each of trials") for trial in _items(trials, "trials")])
    if sweep := entries.get("sweep"):
        for key, values in swept_in(sweep, "sweep").items():
            if trials and any(key in trial for trial in axes[0]):
                raise InputError(f"{values.where}: {key} is in both sweep and trials")
            axes.append([{key: value} for value in _items(values, f"sweep.{key}")])
    if listed := sweep or trials:
        _check_count(math.prod(map(len, axes)), listed)
    return [{key: node for part in parts for key, node in part.items()} for parts in itertools.product(*axes)]


def _flatten(node: Node, name: str, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Dotted keys with their values, whether they were written with dots or nested."""
    for key, child in entries_of(node, name).items():
        key = prefix + key
        annotation = locate(Config, key, child.where)[1]
        if not _is_setting(key):
            raise InputError(f"{child.where}: {key} is the same for the whole run, and cannot be swept")
        if section_of(annotation) and isinstance(child.value, dict):
            yield from _flatten(child, key, f"{key}.")
        else:
            yield key, child


def _items(node: Node, key: str) -> list[Node]:
    if not isinstance(node.value, list) or not node.value:
        raise InputError(f"{node.where}: {key} must be a list with at least one item")
    return node.value


def _check_count(n_trials: int, cause: Node) -> None:
    if n_trials > MAX_TRIALS:
        raise InputError(f"{cause.where}: this makes {n_trials:,} trials, and a run may have {MAX_TRIALS:,}")


def _value_at(config: Config, key: str) -> Any:
    path = locate(Config, key, "")[0]
    value: Any = config.model_dump(mode="json", include={path[0]})
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _repeats(config: Config, tree: Node) -> Iterator[Trial]:
    """The trials of one combination, with paths made absolute from wherever each was written."""

    def folder(*path: str) -> Path:
        return node_at(tree, path).folder

    truth = config.data.relative_to(folder("data", "truth").resolve()).truth
    data = config.data.model_copy(update={"path": absolute(config.data.path, folder("data", "path")), "truth": truth})
    output = Output(**{name: absolute(address, folder("output", name)) for name, address in config.output})
    model, previous = absolute(config.model, folder("model")), absolute(config.previous, folder("previous"))
    task: Literal["fit", "predict"] = "predict" if model else "fit"
    for repeat in range(config.repeats):
        clustering = config.clustering.model_copy(update={"seed": config.clustering.seed + repeat})
        # Repeats differ only by their seeds, so the first one stands for them all in the report.
        yield Trial(
            task=task,
            data=data,
            clustering=clustering,
            output=output,
            model=model,
            previous=previous,
            confidence=config.confidence,
            overview=repeat == 0,
            examples=config.examples,
        )


def _why_ignored(key: str, experiment: Experiment) -> str | None:
    section = key.partition(".")[0]
    if section == "emr" and experiment.target != EMR:
        return f"--master {experiment.target} does not use EMR"
    if key == "clustering.coarsen" and experiment.target == NO_MASTER:
        return "only a run on Spark uses it"
    predicts = all(planned.trial.model for planned in experiment.trials)
    if section == "clustering" and predicts and key != "clustering.threads":
        return "a run with `model` predicts with the model's own settings"
    if key in _NEEDS:
        setting, values = _NEEDS[key]
        if not any(getattr(planned.trial.clustering, setting) in values for planned in experiment.trials):
            return f"it has no effect unless clustering.{setting} is {' or '.join(values)}"
    return None
