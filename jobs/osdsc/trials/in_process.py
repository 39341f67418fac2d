"""The engine that holds every row in this process."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from osdsc import scores
from osdsc.changes import Change
from osdsc.describe.records import Overview
from osdsc.errors import InputError
from osdsc.feasibility import check_feasible
from osdsc.features import Matrix
from osdsc.features.imputation import Imputer
from osdsc.features.missing_codes import suspect_codes
from osdsc.io import DataSpec, Source, Table, open_source, read_labels, storage, write_labels
from osdsc.io.label_files import write_frames
from osdsc.levels import NO_LEVELS, Levels, level_columns, shown
from osdsc.runtime.machine import resident_bytes
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.trials.result import Findings, TrialResult
from osdsc.trials.runner import OnStep, run_trial
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    from osdsc.features.feature_map import FeatureMap
    from osdsc.model import Model
    from osdsc.previous import Previous
    from osdsc.result import Fit
    from osdsc.trust import Trust

_MODULE_OF_TASK = {"fit": "osdsc.trials.fitting", "predict": "osdsc.model", "score": "osdsc.features.feature_map"}


def run_in_process(trial: Trial, on_stage: OnStep = lambda step: None, launched: float | None = None) -> TrialResult:
    import_module(_MODULE_OF_TASK[trial.task])  # Here it counts as start-up, not as work.
    with thread_pool(trial.clustering.threads):
        return run_trial(trial, InProcess(), on_stage, launched=launched)


class InProcess:
    name = "in-process"

    def memory_bytes(self) -> int:
        return resident_bytes()

    def label(self, trial: Trial, watch: Stopwatch) -> LabeledTable:
        if trial.labels:
            return _read_labeled(trial, trial.labels)
        return _predict(trial, trial.model, watch) if trial.model else _fit(trial, watch)


def _read_labeled(trial: Trial, labels_uri: str) -> LabeledTable:
    from osdsc.features.feature_map import scoring_space

    source = open_for_trial(trial)
    table = source.read(for_graph=False, streamed=True)
    labels = read_labels(labels_uri, table)
    if trial.data.graph:
        return LabeledTable(trial, source, table, labels)
    space = scoring_space(table.usable_points(), trial.clustering, source.columns)
    return LabeledTable(trial, source, table.noting(space.notes), labels, feature_map=space)


def _fit(trial: Trial, watch: Stopwatch) -> LabeledTable:
    from osdsc.trials.fitting import fit_rows

    with watch.stage("read"):
        source = open_for_trial(trial)
        trial.check_outputs(source)
        n_features = 0 if trial.data.graph else source.n_features
        check_feasible(source.estimated_rows, n_features, trial.clustering, bool(trial.output.embedding))
        previous, table = load_previous(trial, source), source.read(streamed=True)
    points, columns = (table.points, None) if trial.data.graph else (table.usable_points(), source.columns)
    fit, trust, changes = fit_rows(
        points, columns, trial.clustering, watch, previous=previous, confidence=trial.confidence
    )
    if trust and len(fit.labels) < len(table):
        trust = trust.among(table.usable)
    labels = fit.labels if len(fit.labels) == len(table) else table.all_labels(fit.labels)
    return LabeledTable(trial, source, table, labels, fit, fit.feature_map, fit.levels, trust, changes)


def _predict(trial: Trial, model_uri: str, watch: Stopwatch) -> LabeledTable:
    from osdsc.model import Model

    with watch.stage("read"):
        model = Model.load(model_uri)
        source = open_for_model(trial.data_to_read, model)
        trial.check_outputs(source)
        table = source.read(for_graph=False, streamed=True)
    with watch.stage("labels"):
        threads = trial.clustering.threads
        labels, trust = model.assign(table.points, table.feature_names, confidence=trial.confidence, threads=threads)
    return LabeledTable(trial, source, table, labels, None, model.feature_map, model.levels, trust)


def open_for_trial(trial: Trial) -> Source:
    return open_source(trial.data_to_read, fill=trial.clustering.scale != "none")


def load_previous(trial: Trial, source: Source) -> Previous | None:
    if not trial.previous:
        return None
    from osdsc.model import Model
    from osdsc.previous import Previous

    return Previous.for_rows(Model.load(trial.previous), source.n_features, source.columns, is_sparse=source.is_sparse)


def open_for_model(data: DataSpec, model: Model) -> Source:
    """The input's columns that the model was fitted to, in the model's order, read and filled as those were."""
    titles, imputer = model.feature_names or (), Imputer(model.medians, model.donors)
    data = data.model_copy(
        update={"missing": data.missing or model.missing, "categories": data.categories or model.categories}
    )
    # By default a date is no feature, so a file that has nothing else could not be opened without the names.
    source = open_source(data.model_copy(update={"columns": data.columns or titles}) if model.kinds else data, imputer)
    if titles and source.feature_names and source.feature_names != titles:
        if data.columns and len(source.feature_names) != len(titles):
            raise InputError("a model chooses its own columns: leave out --columns")
        source = open_source(data.model_copy(update={"columns": titles}), imputer)
    elif not titles and source.n_features < source.stored_width == model.n_features:  # The fit left no id out.
        source = open_source(data, imputer, keeps_ids=True)
    model.find_columns(source.n_features, source.feature_names or (), is_sparse=source.is_sparse)
    model.check_kinds(source.columns)
    return source


def input_doubts(trial: Trial, source: Source, rows: Matrix) -> list[str]:
    """Signs, in all the rows or a sample, that the input was not read as it was meant."""
    return [] if trial.data.graph else [*source.doubts * (trial.task == "fit"), *suspect_codes(rows, source.columns)]


def save_model(uri: str, model: Model, source: Source, overview: Overview | None) -> None:
    """With the keywords of `overview`, by which a later fit can name a cluster that is gone."""
    from osdsc.describe.table import cluster_names

    replace(model.as_read_from(source), names=cluster_names(overview) if overview else {}).save(uri)


def save_clusters(uri: str, overview: Overview, changes: list[Change]) -> list[str]:
    from osdsc.describe.table import cluster_frame

    return write_frames(uri, [cluster_frame(overview, changes)])


@dataclass(frozen=True, eq=False)
class LabeledTable:
    trial: Trial
    source: Source
    table: Table
    labels: NDArray[np.int32]  # One for each row of the table, on the finest level.
    fit: Fit | None = None
    feature_map: FeatureMap | None = None
    levels: Levels = NO_LEVELS
    trust: Trust | None = None
    changes: list[Change] = field(default_factory=list)
    saving_notes: list[str] = field(default_factory=list)

    @property
    def findings(self) -> Findings:
        findings = Findings(
            n_rows=len(self.table),
            n_features=None if self.trial.data.graph else self.table.points.shape[1],
            changes=self.changes,
            unclustered=int(np.count_nonzero(self.labels < 0)),
            notes=[*self.table.notes, *self.saving_notes],
            doubts=input_doubts(self.trial, self.source, self.table.points),
        )
        if not self.trial.labels:  # Another tool's labels may be huge.
            findings = findings.with_sizes(self._sizes, self.levels)
        return findings.with_fit(self.fit) if self.fit else findings

    @cached_property
    def _sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.labels + 1)[1:]

    @storage.together()
    def save(self) -> None:
        output, table, fit = self.trial.output, self.table, self.fit
        if fit and output.model:
            from osdsc.model import Model

            seed, names = self.trial.clustering.seed, table.feature_names
            model = Model.build(table.usable_points(), fit.labels, fit.feature_map, seed=seed, feature_names=names)
            overview = self.overview if self.trial.data.text else None
            save_model(output.model, model.of_fit(fit, self._sizes), self.source, overview)
        if fit and output.embedding:
            from osdsc.model_file import save_embedding
            from osdsc.result import RowMap

            if (embedding := fit.embedding()) is None:
                raise InputError("there is no embedding to save: these rows were clustered without eigenvectors")
            save_embedding(output.embedding, RowMap.keeping(table.usable, "row").spread(embedding, 0), fit.eigenvalues)
        if output.clusters:
            self.saving_notes.extend(save_clusters(output.clusters, self.overview, self.changes))
        if output.labels:
            columns = level_columns(self.levels, self.labels) | (self.trust._asdict() if self.trust else {})
            self.saving_notes.extend(write_labels(output.labels, columns, table))

    def score(self) -> scores.Scores:
        table, is_graph, labels = self.table, self.trial.data.graph, shown(self.levels, self.labels)
        # Another tool may have labelled a row that has no finite features to measure.
        labels = np.where(table.usable, labels, -1) if self.trial.labels else labels
        found = scores.score(
            labels,
            table.truth,
            None if is_graph else table.points,
            self.trial.clustering.seed,
            budget=scores.THOROUGH if self.trial.precise_scores else scores.QUICK,
            space=self.feature_map,
            threads=self.trial.clustering.threads,
        )
        return scores.with_cuts(found, table.points, labels) if is_graph and self.trial.labels else found

    @cached_property
    def overview(self) -> Overview:
        from osdsc.describe.overview import Describer
        from osdsc.describe.sample import sample_table

        trial, table, space = self.trial, self.table, self.feature_map
        if trial.data.graph:
            embedding = self.fit and self.fit.embedding()
            table, space = replace(table, points=np.empty((len(table), 0)) if embedding is None else embedding), None
        sample = sample_table(table, self.labels, trial.clustering.seed)
        overlaps = None if table.truth is None else scores.contingency(shown(self.levels, self.labels), table.truth)
        describer = Describer(sample, self._sizes, space, self.source.columns, self.levels, overlaps)
        return describer.overview(trial.examples, with_map=trial.overview)
