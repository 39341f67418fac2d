"""How a trial went, as result.json holds it."""

import traceback
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from osdsc.changes import Change
from osdsc.describe.records import Overview
from osdsc.errors import InputError, OsdscError
from osdsc.levels import CLUSTER, Levels, level_sizes
from osdsc.runtime.stopwatch import Stage
from osdsc.scores import Scores
from osdsc.trials.stored import FORMAT, read_record
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    from osdsc.result import Fit


class Findings(BaseModel):
    """What an engine learnt while labelling the rows."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    n_rows: int | None = None
    n_features: int | None = None
    sizes: list[int] = []  # Rows in cluster 0, 1, ... A number that is not in use has none.
    levels: dict[str, int] = {}  # With several, the clusters in each column of the labels, coarsest first.
    changes: list[Change] = []  # Since a previous model.
    unclustered: int = 0
    recall: float | None = None
    n_components: int | None = None
    residual: float | None = None
    eigenvalues: list[float] = []
    k_evidence: list[tuple[int, float]] = []  # Under n_clusters: auto, each k considered and its score.
    is_k_weak: bool = False
    notes: list[str] = []  # What was done to the data.
    doubts: list[str] = []  # Why the answer may be poor.

    @property
    def n_clusters(self) -> int:
        return sum(map(bool, self.sizes))

    def with_sizes(self, sizes: np.ndarray, levels: Levels) -> Self:
        """From those of the finest level."""
        by_level = level_sizes(levels, sizes)
        counts = {column: int(np.count_nonzero(some)) for column, some in by_level.items() if levels.parents}
        return self.model_copy(update={"sizes": by_level[CLUSTER].tolist(), "levels": counts})

    def with_fit(self, fit: "Fit") -> Self:
        learnt = {
            name: getattr(fit, name) for name in ("recall", "n_components", "residual", "k_evidence", "is_k_weak")
        }
        told = {"notes": self.notes + fit.notes, "doubts": self.doubts + fit.doubts}
        return self.model_validate(dict(self) | learnt | told | {"eigenvalues": fit.eigenvalues.tolist()})


class TrialResult(Findings):
    """How a trial went. Whatever it did not reach stays empty."""

    format: int = FORMAT
    status: Literal["ok", "failed"]
    error: str | None = None
    bad_input: bool = False  # Trying again cannot help.
    traceback: str | None = None  # Only for an error that osdsc did not expect.
    trial: Trial | None = None
    engine: str | None = None

    seconds: float | None = None  # From reading to labels, without compiling.
    stage_seconds: dict[Stage, float] = {}
    compile_seconds: float | None = None
    startup_seconds: float | None = None  # Interpreter, imports and Spark session.
    total_seconds: float | None = None  # The whole program but for the overview.
    provisioning_seconds: float | None = None
    queue_seconds: float | None = None
    peak_mb: float | None = None
    mb_seconds: float | None = None
    cost: float | None = None  # Estimated dollars.

    scores: Scores | None = None
    overview: Overview | None = None
    versions: dict[str, str] = {}
    hardware: dict[str, str | int | float] = {}

    @classmethod
    def parse(cls, content: bytes, origin: str) -> Self:
        return read_record(cls, "result", content, origin)

    @classmethod
    def of_failure(cls, error: BaseException | str, trial: Trial | None = None) -> Self:
        """Record an exception, or the cause that a target found for a job that left no result."""
        if isinstance(error, str | OsdscError):
            return cls(status="failed", trial=trial, error=str(error), bad_input=isinstance(error, InputError))
        return cls(
            status="failed",
            trial=trial,
            error=f"{type(error).__name__}: {error}",
            traceback=None if isinstance(error, OSError | MemoryError) else "".join(traceback.format_exception(error)),
        )
