"""The pipeline as a scikit-learn estimator."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from osdsc.describe import EXAMPLES
from osdsc.describe.overview import Describer
from osdsc.describe.records import Overview
from osdsc.describe.sample import as_strings, sample_table
from osdsc.describe.table import cluster_columns, cluster_names
from osdsc.errors import InputError
from osdsc.features.columns import Columns
from osdsc.features.nodes import as_repeats
from osdsc.io import DataSpec, Table
from osdsc.io.formats.matrices import holds_distances
from osdsc.io.source import MOST_UNUSABLE
from osdsc.levels import CLUSTER, level_columns
from osdsc.model import Model, is_all_numbers, is_frame
from osdsc.previous import Previous
from osdsc.result import RowMap
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_count, thread_pool
from osdsc.settings import Clustering
from osdsc.trials.fitting import Fitted, fit_rows
from osdsc.trials.result import Findings, TrialResult
from osdsc.trials.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT = Clustering()
# scikit-learn's words for settings, and for their values.
_SETTING_OF = {"eigen_solver": "solver", "random_state": "seed", "n_jobs": "threads"}
_VALUE_OF = {"amg": "multilevel", "cluster_qr": "qr", "discretize": "qr"}
_NO_SETTINGS = ("affinity", "keep_embedding", "columns", "id", "text", "previous")
_REPEATED_VOTERS = 20_000
_LIGHTEST = 0.01  # Of the mean weight. A row that weighs less, but not nothing, counts as this much.
_KERNEL_OF = {"nearest_neighbors": None, "precomputed": None, "rbf": "gaussian", "laplacian": "laplacian"}


class ClusteringWarning(UserWarning):
    """A reason to doubt the labels."""


def _voters(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """The rows for a model: each at least once, and heavy ones repeated as far as there is room."""
    if weights.sum() < len(weights) + 1:
        return np.arange(len(weights))
    return np.concatenate([np.arange(len(weights)), as_repeats(weights - 1, _REPEATED_VOTERS)])


class SpectralClustering(ClusterMixin, BaseEstimator):
    """Spectral clustering of dense or sparse features, or of a precomputed affinity matrix.

    Each parameter is the setting of that name in `osdsc.settings.Clustering`, but for scikit-learn's own names:
    `eigen_solver` (solver), `random_state` (seed) and `n_jobs` (threads). None leaves a setting to the preset, or
    else to its default. `affinity` is "nearest_neighbors", "precomputed", or a kernel on the neighbour graph: "rbf" or
    "laplacian". With `keep_embedding`, `embedding_` holds the eigenvectors.

    Of a pandas or polars frame, `columns` names the features, `id` the column that names the rows, and `text` one that
    describes them. `previous` is a model, or its file, whose clusters keep their numbers.

    Attributes:
        labels_: (n,) clusters from 0, largest first; -1 for a row that could not be clustered.
        probabilities_, runner_up_, outlier_scores_: (n,) each row's confidence, second choice and outlier score.
        classes_: the clusters' numbers, as the columns of `predict_proba` have them.
        levels_: with nested levels, each other level's (n,) labels by its number of clusters.
        changes_: with `previous`, an `osdsc.changes.Change` for each cluster of either fit.
        n_clusters_: how many there are. `k_evidence_` lists (k, score), best first, when that was chosen.
        eigenvalues_: the Laplacian's lowest, ascending.
        embedding_: (n, n_clusters_) eigenvectors, or None.
        model_: the `osdsc.model.Model` behind `predict`; None for a precomputed affinity.
        recall_, n_connected_components_, notes_: the search's recall, the graph's components, and what was done.
    """

    def __init__(
        self,
        n_clusters: int | str = _DEFAULT.n_clusters,
        *,
        affinity: str = "nearest_neighbors",
        n_neighbors: int | str | None = None,
        gamma: float | None = _DEFAULT.gamma,
        eigen_solver: str | None = None,
        assign_labels: str | None = None,
        random_state: int | np.random.RandomState | None = _DEFAULT.seed,
        n_jobs: int | None = None,
        keep_embedding: bool = False,
        columns: str | Sequence[str] | None = None,
        id: str | None = None,
        text: str | None = None,
        previous: Model | str | os.PathLike[str] | None = None,
        min_clusters: int = _DEFAULT.min_clusters,
        max_clusters: int | None = _DEFAULT.max_clusters,
        min_cluster_size: int = _DEFAULT.min_cluster_size,
        max_cluster_size: int | None = _DEFAULT.max_cluster_size,
        levels: bool | tuple[int, ...] = _DEFAULT.levels,
        preset: str | None = _DEFAULT.preset,
        method: str = _DEFAULT.method,
        metric: str = _DEFAULT.metric,
        scale: str | None = None,
        project: int | str | None = None,
        search: str | None = None,
        probes: int | str = _DEFAULT.probes,
        trees: int = _DEFAULT.trees,
        search_k: int | str = _DEFAULT.search_k,
        kernel: str | None = None,
        sigma: float | None = _DEFAULT.sigma,
        symmetrize: str = _DEFAULT.symmetrize,
        laplacian: str = _DEFAULT.laplacian,
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.gamma = gamma
        self.eigen_solver = eigen_solver
        self.assign_labels = assign_labels
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.keep_embedding = keep_embedding
        self.columns = columns
        self.id = id
        self.text = text
        self.previous = previous
        self.min_clusters = min_clusters
        self.max_clusters = max_clusters
        self.min_cluster_size = min_cluster_size
        self.max_cluster_size = max_cluster_size
        self.levels = levels
        self.preset = preset
        self.method = method
        self.metric = metric
        self.scale = scale
        self.project = project
        self.search = search
        self.probes = probes
        self.trees = trees
        self.search_k = search_k
        self.kernel = kernel
        self.sigma = sigma
        self.symmetrize = symmetrize
        self.laplacian = laplacian

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X: (n, features), a frame, or (n, n) affinities. A weight counts as repeats. `y` is ignored."""
        settings, watch = self._settings(), Stopwatch()
        table, columns, vector_columns = self._read(X)
        weights = self._weights(sample_weight, len(table), settings)
        kept = table.usable if weights is None else table.usable & (weights > 0)
        points, has_features = table.points if kept.all() else table.points[kept], self._has_features()
        with thread_pool(settings.threads):
            fit, trust, changes = fit_rows(
                points,
                columns if has_features else None,
                settings,
                watch,
                weights=None if weights is None else weights[kept],
                previous=self._previous(table, columns),
                confidence=True,
            )
            assert trust
            rows = RowMap.keeping(kept, "row")
            labels, trust, self.model_ = rows.spread(fit.labels, -1), trust.among(kept), None
            if has_features:
                some = slice(None) if weights is None else _voters(weights[kept])
                model = Model.build(
                    points[some],
                    fit.labels[some],
                    fit.feature_map,
                    seed=settings.seed,
                    feature_names=columns.names or None,
                )
                if (weightless := table.usable & ~kept).any():
                    model = replace(model, levels=fit.levels)
                    labels[weightless], found = model.assign(
                        table.points[weightless], confidence=True, threads=settings.threads
                    )
                    trust.put(weightless, found or trust)
                model = model.of_fit(fit, np.bincount(labels + 1)[1:])
                self.model_ = replace(model, kinds=columns.kinds, vector_columns=vector_columns)
            embedding = fit.embedding() if self.keep_embedding else None
            self.embedding_ = None if embedding is None else rows.spread(embedding, 0)
        doubts = ["The matrix looks like distances, not affinities: large values must mean alike."]
        fit = replace(fit, doubts=doubts * (not has_features and holds_distances(points)) + fit.doubts)
        self._keep(Fitted(replace(fit, labels=labels), trust, changes), table, columns, settings, watch)
        if self.model_ and self.text is not None:  # A later fit names a cluster that is gone by its keywords.
            self.model_ = replace(self.model_, names=cluster_names(self._overview(None, 0, with_map=False)))
        for doubt in fit.doubts:
            warnings.warn(doubt, ClusteringWarning, stacklevel=2)
        return self

    def _read(self, X: Any) -> tuple[Table, Columns, tuple[str, ...]]:
        """The rows, what is known of their columns, and the names of those if one is a vector."""
        named = [name for name in ("columns", "id", "text") if getattr(self, name) is not None]
        if not (is_frame(X) and self._has_features() and (named or not is_all_numbers(X))):
            if named:
                raise InputError(f"{named[0]} needs a frame of features with named columns")
            points = validate_data(self, X, accept_sparse="csr")
            return Table(points), Columns(tuple(getattr(self, "feature_names_in_", ()))), ()
        from osdsc.io.frames import read_frame

        wanted = [self.columns] if isinstance(self.columns, str) else () if self.columns is None else self.columns
        table, selection = read_frame(X, wanted, describe=True, id=self.id, text=self.text)
        if (n_unusable := np.count_nonzero(~table.usable)) > MOST_UNUSABLE * len(table):
            raise InputError(f"{n_unusable:,} of {len(table):,} rows have a missing, NaN or infinite feature")
        self.n_features_in_ = selection.width
        self.__dict__.pop("feature_names_in_", None)
        return table.noting(list(selection.notes)), selection.columns, selection.vector_columns

    def _weights(self, sample_weight: Any, n_rows: int, settings: Clustering) -> NDArray[np.float64] | None:
        """As counts of rows, so that none is under 1 but those of 0."""
        if sample_weight is None:
            return None
        if not self._has_features() or settings.method == "kmeans":
            raise InputError("sample_weight does not apply to a precomputed affinity, or to method='kmeans'")
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != (n_rows,):
            raise InputError(f"sample_weight has the shape {weights.shape}, and there are {n_rows:,} rows")
        if weights.min() < 0 or not weights.any():
            raise InputError("sample_weight must have no negative weight, and not only weights of zero")
        positive = weights[weights > 0]
        unit = 1 if (positive % 1 == 0).all() else max(positive.min(), _LIGHTEST * positive.mean())
        return np.where(weights > 0, np.maximum(weights / unit, 1), 0)

    def _previous(self, table: Table, columns: Columns) -> Previous | None:
        if self.previous is None:
            return None
        if not self._has_features():
            raise InputError("a previous model places rows by their features, and a precomputed affinity has none")
        if not isinstance(self.previous, Model | str | os.PathLike):
            raise InputError("previous must be a fitted estimator's model_, or the file that it was saved to")
        model = self.previous if isinstance(self.previous, Model) else Model.load(os.fspath(self.previous))
        return Previous.for_rows(model, table.points.shape[1], columns, is_sparse=table.is_sparse)

    def _keep(self, fitted: Fitted, table: Table, columns: Columns, settings: Clustering, watch: Stopwatch) -> None:
        """Set the attributes, and hold a bounded sample to describe the clusters by."""
        (fit, trust, self.changes_), has_features = fitted, self._has_features()
        assert trust
        by_column, sizes = level_columns(fit.levels, fit.labels), np.bincount(fit.labels + 1)[1:]
        self.labels_ = by_column.pop(CLUSTER)
        self.levels_ = {int(column.removeprefix(f"{CLUSTER}_")): labels for column, labels in by_column.items()}
        self.classes_ = np.flatnonzero(np.bincount(self.labels_ + 1)[1:]).astype(np.int32)
        self.n_clusters_ = len(self.classes_)
        self.probabilities_, self.runner_up_, self.outlier_scores_ = trust
        self.k_evidence_ = fit.k_evidence
        self.eigenvalues_ = fit.eigenvalues
        self.recall_ = fit.recall
        self.n_connected_components_ = fit.n_components
        self._is_sparse = table.is_sparse
        self.notes_ = [*table.notes, *fit.notes]

        findings = Findings(
            n_rows=len(table),
            n_features=self.n_features_in_ if has_features else None,
            unclustered=len(table) - sizes.sum(),
            changes=self.changes_,
            notes=list(table.notes),
        )
        self._result = TrialResult(
            status="ok",
            trial=Trial(data=DataSpec(path="in memory"), clustering=settings),
            seconds=sum(watch.seconds.values()),
            stage_seconds=watch.seconds,
            **dict(findings.with_sizes(sizes, fit.levels).with_fit(fit)),
        )
        if not has_features:
            table = Table(np.empty((len(table), 0)) if self.embedding_ is None else self.embedding_)
        sample = sample_table(table, fit.labels, settings.seed)
        self._describer = Describer(sample, sizes, fit.feature_map if has_features else None, columns, fit.levels)

    def _has_features(self) -> bool:
        return self.affinity != "precomputed"

    @available_if(_has_features)
    def predict(self, X: Any) -> NDArray[np.int32]:
        """The cluster of each new row, by a vote of its nearest fitted rows. A frame's columns are found by name."""
        model, rows = self._model_and_rows(X)
        return model.predict(rows, threads=self._threads())

    def _is_fitted_to_dense_rows(self) -> bool:
        """scikit-learn takes whatever gives probabilities for sparse rows for a classifier. `model_` gives them."""
        return self._has_features() and not getattr(self, "_is_sparse", True)

    @available_if(_is_fitted_to_dense_rows)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """(n, clusters): how each new row's neighbours divide among `classes_`."""
        model, rows = self._model_and_rows(X)
        return model.predict_proba(rows, threads=self._threads())

    def _model_and_rows(self, X: Any) -> tuple[Model, Any]:
        check_is_fitted(self)
        if (model := self.model_) is None:
            raise InputError("an estimator fitted to a precomputed affinity cannot label new rows")
        if is_frame(X) and not is_all_numbers(X):
            return model, X
        if is_frame(X) and model.feature_names:
            check_array(model.features(*model.in_order(X)))
            return model, X
        return model, validate_data(self, X, accept_sparse="csr", reset=False)

    def cluster_table(self, texts: Sequence[str] | None = None, *, examples: int = EXAMPLES) -> "pd.DataFrame":
        """A row for each cluster, largest first, as `fit --clusters` writes. `texts` describe the fitted rows."""
        import pandas as pd

        return pd.DataFrame(cluster_columns(self._overview(texts, examples, with_map=False), self.changes_))

    def write_report(
        self,
        path: str | os.PathLike[str],
        texts: Sequence[str] | None = None,
        *,
        examples: int = EXAMPLES,
        title: str = "SpectralClustering",
    ) -> None:
        """Write the page that `fit --report` writes. With `examples=0` it has no row's text or id."""
        from osdsc.report.measures import Entry
        from osdsc.report.page import write_report

        overview = self._overview(texts, examples, with_map=True)
        result = self._result.model_copy(update={"overview": overview})
        assert result.trial
        write_report(os.fspath(path), title, [Entry({}, 0, result.trial, result)])

    def _overview(self, texts: Sequence[str] | None, examples: int, *, with_map: bool) -> Overview:
        check_is_fitted(self)
        sample = self._describer.sample
        if examples < 0:
            raise InputError(f"examples cannot be {examples}")
        if texts is not None:
            if isinstance(texts, str) or len(texts) != len(self.labels_):
                raise InputError(f"texts needs an entry for each of the {len(self.labels_):,} fitted rows")
            sample = sample._replace(texts=as_strings(np.array(list(texts), object)[sample.rows].tolist()))
        with thread_pool(self._threads()):
            return replace(self._describer, sample=sample).overview(examples, with_map=with_map)

    def _threads(self) -> int:
        """As in joblib, -1 is every core and -2 all but one. None is every core too."""
        n_jobs = -1 if self.n_jobs is None else self.n_jobs
        return max(thread_count("auto") + 1 + n_jobs, 1) if n_jobs < 0 else n_jobs

    def _settings(self) -> Clustering:
        if self.affinity not in _KERNEL_OF:
            raise InputError(f"affinity must be one of {', '.join(_KERNEL_OF)}, not {self.affinity!r}")
        given = self.get_params(deep=False) | {"n_jobs": self._threads()}
        for name in _NO_SETTINGS:
            del given[name]
        for name in "eigen_solver", "assign_labels":
            given[name] = _VALUE_OF.get(given[name], given[name])
        if isinstance(self.random_state, np.random.RandomState):
            given["random_state"] = self.random_state.randint(2**31)
        # As in scikit-learn, a gamma with no kernel named is the Gaussian's.
        given["kernel"] = self.kernel or _KERNEL_OF[self.affinity] or ("gaussian" if self.gamma else None)
        try:
            return Clustering(
                **{_SETTING_OF.get(name, name): value for name, value in given.items() if value is not None}
            )
        except ValidationError as error:
            problem, name_of = error.errors()[0], {setting: name for name, setting in _SETTING_OF.items()}
            where = [f"{name_of.get(str(name), name)}={problem['input']!r}" for name in problem["loc"][:1]]
            raise InputError(": ".join([*where, problem["msg"].removeprefix("Value error, ")])) from None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = not self._has_features()
        return tags
