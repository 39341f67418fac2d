"""A model from rows that Spark's tasks hold. Only its sample comes to the driver."""

import numpy as np

from osdsc.model import Model, keep_rates
from osdsc.spark.pipeline import DistributedFit
from osdsc.spark.rows import Rows, row_uniforms


def build_model(rows: Rows, clustered: DistributedFit, seed: int) -> Model:
    (labels, sizes, fit, is_held), bounds = clustered, rows.bounds
    rates = keep_rates(sizes, rows.sparse_row_bytes / 6 or fit.feature_map.width(rows.n_features))
    kept = labels.mapPartitionsWithIndex(
        lambda table, parts: [_draw(int(bounds[table]), own, rates, seed) for own in parts]
    )
    drawn = [_draw(0, fit.labels, rates, seed)] if is_held else kept.collect()
    numbers, voters = map(np.concatenate, zip(*drawn, strict=True))
    return Model.build(rows.take(numbers).points, voters, fit.feature_map, seed=seed).of_fit(fit, sizes)


def _draw(first_row: int, labels: np.ndarray, rates: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    kept = np.flatnonzero((labels >= 0) & (row_uniforms(first_row + np.arange(len(labels)), seed) < rates[labels]))
    return first_row + kept, labels[kept]
