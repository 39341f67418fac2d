"""A user's edge list on Spark. Its labels, one for each node, end on the driver, which saves and scores them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from osdsc.errors import InputError
from osdsc.io import Source
from osdsc.io.formats.edges import EdgeList
from osdsc.io.table import skipped_notes
from osdsc.pipeline import cluster_given
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.spark.edges import read_graph
from osdsc.spark.exchange import Keep
from osdsc.spark.memory import driver_memory
from osdsc.spark.strips import shrink, with_labels
from osdsc.trials.in_process import LabeledTable
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    from pyspark import SparkContext


def fit_graph(
    context: SparkContext, trial: Trial, source: Source, edges: EdgeList, watch: Stopwatch, piece_bytes: int | None
) -> LabeledTable:
    settings, memory = trial.clustering, driver_memory(context)
    with thread_pool(settings.threads), Keep() as keep:
        with watch.stage("read"):
            table, finest = read_graph(context, edges, memory, settings.seed, keep, piece_bytes and piece_bytes // 16)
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
    return LabeledTable(trial, source, table, fit.labels, fit, fit.feature_map, fit.levels)
