"""A user's edge list on Spark. Its labels, one for each node, end on the driver, which saves and scores them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.io import Source
from osdsc.io.formats.edges import PIECE_EDGES, EdgeList
from osdsc.io.table import skipped_notes
from osdsc.labels.votes import count_votes
from osdsc.levels import shown
from osdsc.pipeline import cluster_given
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.spark.edges import read_graph
from osdsc.spark.exchange import Keep
from osdsc.spark.memory import driver_memory
from osdsc.spark.strips import Level, Strip, shrink, with_labels
from osdsc.trials.in_process import LabeledTable
from osdsc.trials.trial import Trial
from osdsc.trust import Remoteness, Trust

if TYPE_CHECKING:
    from pyspark import SparkContext


def fit_graph(
    context: SparkContext, trial: Trial, source: Source, edges: EdgeList, watch: Stopwatch, piece_bytes: int | None
) -> LabeledTable:
    settings, memory = trial.clustering, driver_memory(context)
    with thread_pool(settings.threads), Keep() as keep:
        with watch.stage("read"):
            piece_edges = piece_bytes // 16 if piece_bytes else PIECE_EDGES
            table, finest = read_graph(context, edges, memory, settings.seed, keep, piece_edges)
            table = source.with_classes(table.noting([*skipped_notes(table.skipped)]))
        with watch.stage("affinity"):
            shrunk = shrink(finest, memory, settings, keep)
        if shrunk.descent and trial.output.embedding:
            raise InputError("a graph that is coarsened on Spark has no embedding of each node: give it more memory")
        nodes_per_edge = 2 * np.count_nonzero(finest.lengths) / max(finest.n_edges, 1)
        fit = replace(cluster_given(shrunk.graph, settings, watch, nodes_per_edge), network=None)
        if shrunk.descent:
            with watch.stage("labels"):
                labels = shrunk.carry_down(fit.labels, settings, by_modularity=True)
            fit = replace(with_labels(fit, labels), embedding=lambda: None, notes=shrunk.notes + fit.notes)
        with watch.stage("labels"):
            trust = _trust(finest, shown(fit.levels, fit.labels)) if trial.confidence else None
    return LabeledTable(trial, source, table, fit.labels, fit, fit.feature_map, fit.levels, trust)


def _trust(level: Level, labels: NDArray[np.int32]) -> Trust:
    """As in one process: a node's edges vote, and it is remote when little ties it to the others."""
    shares, rivals = map(np.concatenate, zip(*level.each(_votes, labels, 2 * labels.nbytes), strict=True))
    kept, volumes = labels >= 0, level.volumes
    outliers = Remoteness.of(volumes[volumes > 0] ** -0.5).outlier(volumes[kept] ** -0.5)
    return Trust(shares[kept], rivals[kept], outliers).among(kept)


def _votes(labels: NDArray[np.int32], strip: Strip) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    rows = strip.rows
    edges = rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data
    return count_votes(edges, labels, labels[strip.nodes])
