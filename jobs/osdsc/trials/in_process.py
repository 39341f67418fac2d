"""The engine that holds every row in this process."""

from __future__ import annotations

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from osdsc import scores
from osdsc.errors import InputError
from osdsc.features import Matrix
from osdsc.features.columns import DescribedRows
from osdsc.features.imputation import Imputer
from osdsc.features.missing_codes import suspect_codes
from osdsc.io import DataSpec, Source, Table, open_source, read_labels, storage, write_labels
from osdsc.runtime.machine import resident_bytes
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.trials.overview import Overview, overview_of
from osdsc.trials.result import Findings, TrialResult
from osdsc.trials.runner import OnStep, run_trial
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    from osdsc.features.feature_map import FeatureMap
    from osdsc.model import Model
    from osdsc.result import Fit

_MODULE_OF_TASK = {"fit": "osdsc.pipeline", "predict": "osdsc.model", "score": "osdsc.features.feature_map"}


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
    table = source.read(for_graph=False)
    labels = read_labels(labels_uri, table)
    if trial.data.graph:
        return LabeledTable(trial, source, table, labels)
    space = scoring_space(table.usable_points(), trial.clustering, source.columns)
    return LabeledTable(trial, source, table.noting(space.notes), labels, feature_map=space)


def _fit(trial: Trial, watch: Stopwatch) -> LabeledTable:
    from osdsc import pipeline

    with watch.stage("read"):
        source = open_for_trial(trial)
        trial.check_outputs(source)
        table = source.read()
    cluster = pipeline.cluster_affinity if trial.data.graph else pipeline.cluster_points
    fit = cluster(
        table.points if trial.data.graph else DescribedRows(table.usable_points(), source.columns),
        trial.clustering,
        watch,
    )
    labels = fit.labels if len(fit.labels) == len(table) else table.all_labels(fit.labels)
    return LabeledTable(trial, source, table, labels, fit, fit.feature_map)


def _predict(trial: Trial, model_uri: str, watch: Stopwatch) -> LabeledTable:
    from osdsc.model import Model

    with watch.stage("read"):
        model = Model.load(model_uri)
        source = open_for_model(trial.data, model)
        trial.check_outputs(source)
        table = source.read(for_graph=False)
    with watch.stage("labels"):
        labels = table.all_labels(
            model.predict(table.usable_points(), table.feature_names, threads=trial.clustering.threads)
        )
    return LabeledTable(trial, source, table, labels, feature_map=model.feature_map)


def open_for_trial(trial: Trial) -> Source:
    return open_source(trial.data, fill=trial.clustering.scale != "none")


def open_for_model(data: DataSpec, model: Model) -> Source:
    """The input's columns that the model was fitted to, in the model's order, read and filled as those were."""
    titles, imputer = model.feature_names or (), Imputer(model.medians, model.donors)
    categories = tuple(titles[place] for place, kind in model.kinds if kind == "categories" and titles)
    data = data.model_copy(
        update={"missing": data.missing or model.missing, "categories": data.categories or categories}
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
    for place, _ in set(source.columns.kinds) ^ set(model.kinds):
        ours, theirs = (dict(kinds).get(place, "numbers") for kinds in (model.kinds, source.columns.kinds))
        raise InputError(f"column {source.columns.name(place)!r} holds {theirs}, and the model was fitted to {ours}")
    return source


def input_doubts(trial: Trial, source: Source, rows: Matrix) -> list[str]:
    """Signs, in all the rows or a sample, that the input was not read as it was meant."""
    return [] if trial.data.graph else [*source.doubts * (trial.task == "fit"), *suspect_codes(rows, source.columns)]


@dataclass(frozen=True, eq=False)
class LabeledTable:
    trial: Trial
    source: Source
    table: Table
    labels: NDArray[np.int32]  # One for each row of the table.
    fit: Fit | None = None
    feature_map: FeatureMap | None = None
    saving_notes: list[str] = field(default_factory=list)

    @property
    def findings(self) -> Findings:
        clustered = self.labels[self.labels >= 0]
        findings = Findings(
            n_rows=len(self.table),
            n_features=None if self.trial.data.graph else self.table.points.shape[1],
            sizes=[] if self.trial.labels else np.bincount(clustered).tolist(),  # Another tool's labels may be huge.
            unclustered=len(self.labels) - len(clustered),
            notes=[*self.table.notes, *self.saving_notes],
            doubts=input_doubts(self.trial, self.source, self.table.points),
        )
        return findings.with_fit(self.fit) if self.fit else findings

    @storage.together()
    def save(self) -> None:
        output, table, fit = self.trial.output, self.table, self.fit
        if fit and output.model:
            from osdsc.model import Model

            seed, names = self.trial.clustering.seed, table.feature_names
            model = Model.build(table.usable_points(), fit.labels, fit.feature_map, seed=seed, feature_names=names)
            model.as_read_from(self.source).save(output.model)
        if fit and output.embedding:
            from osdsc.model import save_embedding
            from osdsc.result import RowMap

            if (embedding := fit.embedding()) is None:
                raise InputError("there is no embedding to save: these rows were clustered without eigenvectors")
            save_embedding(output.embedding, RowMap.keeping(table.usable, "rows").spread(embedding, 0), fit.eigenvalues)
        if output.labels:
            self.saving_notes.extend(write_labels(output.labels, self.labels, table))

    def score(self) -> scores.Scores:
        points = (
            None
            if self.feature_map is None or self.trial.data.graph
            else self.feature_map.reshaping.apply(self.table.points)
        )
        # Another tool may have labelled a row that has no finite features to measure.
        labels = np.where(self.table.usable, self.labels, -1) if self.trial.labels else self.labels
        budget = scores.THOROUGH if self.trial.precise_scores else scores.QUICK
        return scores.score(
            labels,
            self.table.truth,
            points,
            self.trial.clustering.seed,
            budget=budget,
            space=self.feature_map,
            threads=self.trial.clustering.threads,
        )

    def overview(self) -> Overview:
        table, is_graph = self.table, self.trial.data.graph
        return overview_of(
            self.labels,
            self.fit.embedding() if is_graph and self.fit else table.points,
            seed=self.trial.clustering.seed,
            ids=table.ids,
            truth=table.truth,
            feature_names=table.feature_names,
            categories=self.source.columns.categories,
            feature_map=self.feature_map,
            is_embedding=is_graph,
        )
