"""What the report is told about each trial, and the trials grouped by setting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from osdsc.report.spread import Spread, spread_of
from osdsc.runtime import wording
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Trial


class Entry(NamedTuple):
    """One planned trial. `varied` holds its swept keys under their dotted names; `result` is None until it has run."""

    varied: Mapping[str, Any]
    repeat: int
    trial: Trial
    result: TrialResult | None


class Measure(NamedTuple):
    """A number that a finished trial may have."""

    title: str
    read: Callable[[TrialResult], float | None]
    show: Callable[[float], str]
    meaning: str
    unit: str | None = None  # set for what is spent, as opposed to a score
    key: str = ""  # a score's name in `Scores`


def _score(title: str, key: str, meaning: str, show: Callable[[float], str] = wording.score) -> Measure:
    return Measure(title, lambda result: getattr(result.scores, key, None), show, meaning, key=key)


TIME = Measure("Time", attrgetter("seconds"), wording.duration, "from reading to labels", "seconds")
TOTAL = Measure("Whole program", attrgetter("total_seconds"), wording.duration, "start-up and scores too", "seconds")
MEMORY = Measure("Peak memory", attrgetter("peak_mb"), wording.memory, "on the main machine", "MB")
MB_SECONDS = Measure("MB-seconds", attrgetter("mb_seconds"), wording.number, "mean memory times time", "MB·s")
COST = Measure("Cost", attrgetter("cost"), wording.dollars, "an estimate", "US dollars")
ARI = _score("Adjusted Rand", "ari", "1 is perfect, 0 is chance")
ACCURACY = _score("Accuracy", "accuracy", "one class for each cluster", wording.percent)
NMI = _score("NMI", "nmi", "shared information")
RAND = _score("Rand", "rand", "even chance scores high")
SILHOUETTE = _score("Silhouette", "silhouette", "near 1 is far apart")
COVERAGE = Measure(
    "Rows scored",
    lambda result: min(result.scores.coverage.values(), default=None) if result.scores else None,
    wording.percent,
    "the least that any score covers",
)
RECALL = Measure("Recall", attrgetter("recall"), wording.percent, "true neighbours found")
CLUSTERS = Measure("Clusters", attrgetter("n_clusters"), wording.number, "how many were found")


@dataclass(eq=False)
class Setting:
    """The trials that share the values of some swept keys."""

    choices: Mapping[str, Any]
    entries: list[Entry] = field(default_factory=list)

    @property
    def label(self) -> str:
        return wording.choices_text(self.choices)

    @property
    def results(self) -> list[TrialResult]:
        """Of the trials that succeeded."""
        return [entry.result for entry in self.entries if entry.result and entry.result.status == "ok"]

    def spread(self, measure: Measure) -> Spread | None:
        return spread_of(map(measure.read, self.results))


def group(entries: Iterable[Entry], keys: Sequence[str]) -> list[Setting]:
    """The settings of `keys`, in the order that they were planned."""
    settings: dict[str, Setting] = {}
    for entry in entries:
        choices = {key: entry.varied[key] for key in keys if key in entry.varied}
        settings.setdefault(repr(choices), Setting(choices)).entries.append(entry)
    return list(settings.values())


def swept_keys(entries: Sequence[Entry]) -> list[str]:
    """The keys that take more than one value."""
    keys = dict.fromkeys(key for entry in entries for key in entry.varied)
    return [key for key in keys if len(group(entries, [key])) > 1]


def measured(settings: Iterable[Setting], measure: Measure) -> dict[Setting, Spread]:
    return {setting: spread for setting in settings if (spread := setting.spread(measure))}


def is_number(value: object) -> bool:
    return type(value) in (int, float)
