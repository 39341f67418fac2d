"""Whether columns are in different units, judged from their values alone."""

from typing import Literal

import numpy as np


def column_scales(sample: np.ndarray, mode: Literal["auto", "none", "standard"]) -> np.ndarray | None:
    """What to divide each column by, or None to keep the geometry. `sample` is (rows, columns), dense and finite."""
    if mode == "none":
        return None
    low, center, high = np.quantile(np.asarray(sample, float), [0.01, 0.5, 0.99], axis=0)
    spreads = np.clip(sample, low, high).std(axis=0)
    varied = spreads > 0
    if mode == "auto":
        if not 4 <= varied.sum() <= 100 or spreads.max() < 10 * spreads[varied].min():
            return None
        if (low[varied] < 0).all() or np.ptp(center[varied]) == 0:
            return None
    return np.where(varied, spreads, 1.0)
