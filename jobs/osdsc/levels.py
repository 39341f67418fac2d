"""Nested levels of clusters, and the columns that show them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CLUSTER = "cluster"


class Levels(NamedTuple):
    """`parents` maps each level's k, but the finest's, to the cluster there of each finest cluster.

    `chosen` is the k of the level that the column `cluster` shows. An ordinary fit has neither.
    """

    parents: Mapping[int, NDArray[np.int32]] = {}
    chosen: int | None = None


NO_LEVELS = Levels()


def level_maps(levels: Levels, n_finest: int) -> dict[str, NDArray[np.int32]]:
    """By column, coarsest first: the cluster there of each of the first `n_finest` finest clusters."""
    maps = {f"{CLUSTER}_{k}" if k != levels.chosen else CLUSTER: levels.parents[k] for k in sorted(levels.parents)}
    # A number that is no longer in use has the parent -1.
    finest = f"{CLUSTER}_{np.count_nonzero(maps[CLUSTER] >= 0)}" if CLUSTER in maps else CLUSTER
    return {column: parents[:n_finest] for column, parents in maps.items()} | {
        finest: np.arange(n_finest, dtype=np.int32)
    }


def level_columns(levels: Levels, finest: np.ndarray) -> dict[str, np.ndarray]:
    """The rows' labels on every level, `cluster` first. -1 stays -1."""
    if not levels.parents:
        return {CLUSTER: finest}
    maps = level_maps(levels, int(finest.max(initial=-1)) + 1)
    return {column: np.append(maps[column], np.int32(-1))[finest] for column in dict.fromkeys([CLUSTER, *maps])}


def shown(levels: Levels, finest: np.ndarray) -> np.ndarray:
    """The labels in the column `cluster`."""
    parents = levels.parents.get(levels.chosen or 0)
    return finest if parents is None else np.append(parents, np.int32(-1))[finest]


def summed(sizes: np.ndarray, parents: np.ndarray) -> NDArray[np.int64]:
    """The sizes of a level, from those of the finest."""
    return np.bincount(parents[sizes > 0], sizes[sizes > 0]).astype(np.int64)


def level_sizes(levels: Levels, sizes: np.ndarray) -> dict[str, NDArray[np.int64]]:
    return {column: summed(sizes, parents) for column, parents in level_maps(levels, len(sizes)).items()}
