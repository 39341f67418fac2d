"""The engine that keeps the rows in Spark's tasks. It reads, labels, writes and scores them there."""

from __future__ import annotations

import contextlib
import operator
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from numpy.typing import NDArray

from osdsc import scores
from osdsc.changes import Change
from osdsc.describe.overview import Describer
from osdsc.describe.records import Overview
from osdsc.describe.sample import sample_quotas
from osdsc.features.feature_map import sample_rows, scoring_space
from osdsc.io import Source, Table, label_files, read_labels, storage, write_labels
from osdsc.io.class_files import ClassFile
from osdsc.io.source import Piece
from osdsc.levels import CLUSTER, Levels
from osdsc.model import Assignment, Model, keep_rates
from osdsc.model_file import save_embedding
from osdsc.result import Fit
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.spark.classes import Matched, rows_to_match, with_truth_matched
from osdsc.spark.digest import Digest, digest_table, merge_digests, silhouette_rate
from osdsc.spark.exchange import gather, task_errors
from osdsc.spark.memory import driver_memory, executor_bytes
from osdsc.spark.models import build_model
from osdsc.spark.parcels import task_count
from osdsc.spark.pipeline import cluster_rows, count_labels
from osdsc.spark.rows import Rows, gaps_of
from osdsc.spark.support import check_trial, edge_list, is_distributed, works_sparse
from osdsc.trials.in_process import (
    InProcess,
    input_doubts,
    load_previous,
    open_for_model,
    open_for_trial,
    save_clusters,
    save_model,
)
from osdsc.trials.result import Findings
from osdsc.trials.runner import Labeled
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext

_PIECE_BYTES = (2**20, 2**26)
_ID_BYTES = 48
_PROCESS_LIST_SECONDS = 1


class Spark:
    """`piece_bytes` sets how finely the input is cut; unset, every core gets a few pieces."""

    def __init__(self, context: SparkContext, piece_bytes: int | None = None) -> None:
        self.name = f"spark {context.master}"
        self._context, self._piece_bytes = context, piece_bytes
        self._processes: list[psutil.Process] = []
        self._listed, self._executor_bytes = -np.inf, 0

    def memory_bytes(self) -> int:
        """Of the driver's JVM and the Python processes that it started, and of the executors wherever they run."""
        if time.monotonic() > self._listed + _PROCESS_LIST_SECONDS:
            top = first_process()
            self._processes, self._listed = [top, *top.children(recursive=True)], time.monotonic()
            with contextlib.suppress(Exception):  # If Spark has died, the trial's own thread will say why.
                self._executor_bytes = executor_bytes(self._context)
        total = self._executor_bytes
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def label(self, trial: Trial, watch: Stopwatch) -> Labeled:
        with task_errors():
            with watch.stage("read"):
                model = Model.load(trial.model) if trial.model else None
                source = open_for_model(trial.data_to_read, model) if model else open_for_trial(trial)
                trial.check_outputs(source)
                check_trial(trial, source)
            edges, memory = edge_list(trial, source), driver_memory(self._context)
            if edges and (trial.clustering.coarsen == "spark" or edges.needed_bytes > memory):
                from osdsc.spark.graphs import fit_graph

                return fit_graph(self._context, trial, source, edges, watch, self._piece_bytes)
            if not is_distributed(trial, source):
                return _on_driver(trial, watch)
            with watch.stage("read"):
                pieces = with_truth_matched(self._context, self._cut(source))
            if trial.labels:
                return self._read_labels(trial, source, pieces)
            if model:
                return self._predict(trial, source, pieces, model, watch)
            return self._fit(trial, source, pieces, watch)

    def _cut(self, source: Source) -> list[Piece]:
        even = source.estimated_rows * source.row_bytes / (2 * self._context.defaultParallelism)
        growth = 8 * source.n_features / source.row_bytes if source.is_sparse and not works_sparse(source) else 1
        piece_bytes = self._piece_bytes or int(np.clip(even * growth, *_PIECE_BYTES) / growth)
        return source.pieces(piece_bytes, lambda work, items: self._each(items).map(work).collect())

    def _each(self, items: list[Any]) -> RDD[Any]:
        return self._context.parallelize(items, len(items))

    def _rows(self, source: Source, pieces: list[Piece], n_tasks: int | None = None) -> Rows:
        # One piece keeps its truth file, so that a file that does not match is refused before the costly stages.
        light = [pieces[0], *(replace(piece, truth_file=None) for piece in pieces[1:])]
        bounds = np.array([0, *(piece.stop for piece in pieces)])
        runs = self._context.parallelize(light, n_tasks or task_count(len(light), self._context.defaultParallelism))
        if works_sparse(source):
            return Rows(runs.map(Piece.read), bounds, source.n_features, source.columns, source.row_bytes)
        return Rows(runs.map(_read_dense), bounds, source.n_features, source.columns)

    def _beside_tables(self, pieces: list[Piece], assigned: RDD[Any]) -> RDD[tuple[Table, Any]]:
        # Pieces that hold their rows or their truth must not all go to every worker.
        if pieces[0].span.table is not None or isinstance(pieces[0].truth_file, Matched):
            return self._each(pieces).zip(assigned).map(lambda pair: (pair[0].read(), pair[1]))
        shared = self._context.broadcast(pieces)
        return assigned.mapPartitionsWithIndex(
            lambda index, parts: [(shared.value[index].read(), own) for own in parts]
        )

    def _fit(self, trial: Trial, source: Source, pieces: list[Piece], watch: Stopwatch) -> LabeledPieces:
        # Annoy's rows all come to the driver, whose heap holds a piece but not a run of them.
        rows = self._rows(source, pieces, n_tasks=len(pieces) if trial.clustering.search == "annoy" else None)
        embedding, previous = bool(trial.output.embedding), load_previous(trial, source)
        clustered = cluster_rows(rows, trial.clustering, watch, source.review, embedding=embedding, previous=previous)
        tables = self._beside_tables(pieces, clustered.labels.map(Assignment))
        if trial.confidence:  # The graph has stayed in the tasks, in another order than the rows, so a model judges.
            with watch.stage("labels"):
                shared = self._context.broadcast(build_model(rows, clustered, trial.clustering.seed))
            tables = tables.map(lambda pair: (pair[0], _assign_table(shared.value, pair[0], True, pair[1].labels)))
        changes = previous.changes(clustered.fit, clustered.sizes) if previous else []
        return LabeledPieces(trial, source, rows.n_rows, tables, clustered.sizes, clustered.fit, changes)

    def _predict(
        self, trial: Trial, source: Source, pieces: list[Piece], model: Model, watch: Stopwatch
    ) -> LabeledPieces:
        from pyspark import StorageLevel

        rows = self._rows(source, pieces, n_tasks=len(pieces))  # Labels find their piece by their partition.
        shared, n_clusters = self._context.broadcast(model), model.labels.max() + 1
        with watch.stage("labels"):
            predicted = rows.tables.map(
                lambda table: (_assign_table(shared.value, table, trial.confidence), gaps_of(table))
            )
            predicted.persist(StorageLevel.DISK_ONLY)
            counted = predicted.map(lambda found: (count_labels(found[0].labels, n_clusters), found[1])).collect()
            sizes, gaps = (reduce(operator.add, column) for column in zip(*counted, strict=True))
        fit = Fit(np.empty(0, np.int32), feature_map=model.feature_map, levels=model.levels, notes=source.review(gaps))
        labeled = self._beside_tables(pieces, predicted.keys())
        return LabeledPieces(trial, source, rows.n_rows, labeled, np.trim_zeros(sizes, "b"), fit)

    def _read_labels(self, trial: Trial, source: Source, pieces: list[Piece]) -> LabeledPieces:
        rows = self._rows(source, pieces)
        sample = rows.take(sample_rows(rows.n_rows, trial.clustering))
        notes, space = source.review(sample.gaps), scoring_space(sample.points, trial.clustering, source.columns)
        file = ClassFile(str(trial.labels), rows.n_rows)
        if (whole := rows_to_match(self._context, pieces, file)) is None:
            read = self._each(pieces).map(Piece.read)
            labeled = read.map(lambda table: _where_usable(table, read_labels(file.uri, table, file.n_rows)))
        else:
            beside = self._beside_tables(pieces, rows.spread(read_labels(file.uri, whole)))
            labeled = beside.map(lambda pair: _where_usable(*pair))
        fit = Fit(np.empty(0, np.int32), feature_map=space, notes=notes + space.notes)
        scored = LabeledPieces(trial, source, rows.n_rows, labeled, np.empty(0, np.int64), fit)
        scored.save()  # Nothing is written, but the scores need the same pass.
        return scored


def first_process() -> psutil.Process:
    """spark-submit's JVM if that started this process, and otherwise this process."""
    return psutil.Process(os.getppid() if "PYSPARK_GATEWAY_PORT" in os.environ else os.getpid())


def _on_driver(trial: Trial, watch: Stopwatch) -> Labeled:
    labeled = InProcess().label(trial, watch)
    note = "This input, at this size and under these settings, was not spread over tasks: the driver did all the work."
    return replace(labeled, table=labeled.table.noting([note]))


def _read_dense(piece: Piece) -> Table:
    table = piece.read()
    return replace(table, points=table.points.toarray()) if table.is_sparse else table


def _assign_table(model: Model, table: Table, confidence: bool, labels: NDArray[np.int32] | None = None) -> Assignment:
    return model.assign(table.points, table.feature_names, confidence=confidence, labels=labels, threads=1)


def _where_usable(table: Table, labels: np.ndarray) -> tuple[Table, Assignment]:
    return table, Assignment(np.where(table.usable, labels, -1))


def _finish_table(
    output: str | None, rates: float | np.ndarray, seed: int, levels: Levels, labeled: tuple[Table, Assignment]
) -> tuple[Digest, Any]:
    """A table's digest, and whatever the driver needs to write its labels into one file."""
    table, assigned = labeled
    digest, columns = digest_table(table, assigned.labels, rates, seed, levels), assigned.columns(levels)
    if output and label_files.is_folder(output):
        label_files.write_part(output, columns, table)
    elif output:
        return digest, columns[CLUSTER] if _is_array(output) else label_files.label_frame(columns, table)
    return digest, None


def _is_array(output: str) -> bool:
    return output.lower().endswith(".npy")


@dataclass(eq=False)
class LabeledPieces:
    trial: Trial
    source: Source
    n_rows: int
    tables: RDD[tuple[Table, Assignment]]
    sizes: NDArray[np.int64]  # Of the finest level. Empty for another tool's labels, which may be huge numbers.
    fit: Fit
    changes: list[Change] = field(default_factory=list)
    digest: Digest = field(init=False)  # From the last pass, which `save` makes.
    saving_notes: list[str] = field(default_factory=list)

    @property
    def findings(self) -> Findings:
        findings = Findings(
            n_rows=self.n_rows,
            n_features=self.source.n_features,
            changes=self.changes,
            unclustered=self.digest.unclustered,
            notes=[*self.source.notes, *self.digest.notes, *self.saving_notes],
            doubts=input_doubts(self.trial, self.source, self.digest.sample.points),
        )
        return findings.with_sizes(self.sizes, self.fit.levels).with_fit(self.fit)

    @property
    def _budget(self) -> float:
        return scores.THOROUGH if self.trial.precise_scores else scores.QUICK

    @property
    def _row_values(self) -> int:
        """An index and a value count as two."""
        return int(self.source.row_bytes / 6) + 1 if works_sparse(self.source) else self.source.n_features

    @property
    def _silhouette_rate(self) -> float:
        return silhouette_rate(self.n_rows, self._row_values, len(self.sizes), self._budget)

    @property
    def _overview_rates(self) -> np.ndarray:
        return sample_quotas(self.sizes, self._row_values) / np.maximum(self.sizes, 1)

    @property
    def _model_rates(self) -> np.ndarray:
        space = self.fit.feature_map
        return keep_rates(self.sizes, self._row_values if space.sparse else space.width(self.source.n_features))

    def _write_and_sample(self) -> Digest:
        """The last pass over the input. It writes the labels, and draws the samples for all that follows."""
        trial, output, source = self.trial, self.trial.output.labels, self.source
        rates: Any = self._silhouette_rate
        if trial.describes and len(self.sizes):
            rates = np.maximum(rates, self._overview_rates)
        if trial.output.model:
            rates = np.maximum(rates, self._model_rates)
        in_parts = output is not None and label_files.is_folder(output)
        row_bytes = 0 if in_parts else _ID_BYTES + 2 * source.row_bytes * trial.data.keep_columns
        sampled = np.sum(rates * self.sizes) if len(self.sizes) else rates * self.n_rows
        finished = self.tables.map(partial(_finish_table, output, rates, trial.clustering.seed, self.fit.levels))
        digests = []

        def parts() -> Iterator[Any]:
            for digest, part in gather(finished, self.n_rows * row_bytes + sampled * source.row_bytes):
                digests.append(digest)
                yield part

        with task_errors():
            if output and in_parts:
                label_files.start_parts(output)
            if not output or in_parts:
                list(parts())
            elif _is_array(output):
                write_labels(output, np.concatenate(list(parts())), Table(np.empty((0, 0))))
            else:
                self.saving_notes = label_files.write_frames(output, parts())
            if output and in_parts:
                label_files.finish_parts(output)
        return merge_digests(digests)

    @storage.together()
    def save(self) -> None:
        self.digest = self._write_and_sample()
        output, fit = self.trial.output, self.fit
        if output.model:
            sample, seed = self.digest.sample_at(self._model_rates), self.trial.clustering.seed
            names = self.source.feature_names
            model = Model.build(sample.points, sample.labels, fit.feature_map, seed=seed, feature_names=names)
            overview = self.overview if self.trial.data.text else None
            save_model(output.model, model.of_fit(fit, self.sizes), self.source, overview)
        if output.embedding and (embedding := fit.embedding()) is not None:
            save_embedding(output.embedding, embedding, fit.eigenvalues)
        if output.clusters:
            self.saving_notes += save_clusters(output.clusters, self.overview, self.changes)

    def score(self) -> scores.Scores:
        seed, fit = self.trial.clustering.seed, self.fit
        return self.digest.score(self._silhouette_rate, seed, self._budget, fit.feature_map, fit.levels)

    @cached_property
    def overview(self) -> Overview:
        sample, fit = self.digest.sample_at(self._overview_rates), self.fit
        describer = Describer(
            sample, self.sizes, fit.feature_map, self.source.columns, fit.levels, self.digest.contingency
        )
        return describer.overview(self.trial.examples, with_map=self.trial.overview)
