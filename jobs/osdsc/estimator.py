"""The pipeline as a scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from osdsc.errors import InputError
from osdsc.features.columns import Columns, DescribedRows
from osdsc.io.formats.matrices import holds_distances
from osdsc.model import Model
from osdsc.pipeline import cluster_affinity, cluster_points
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_count, thread_pool
from osdsc.settings import Clustering

_DEFAULT = Clustering()
# scikit-learn's words for settings, and for their values.
_SETTING_OF = {"eigen_solver": "solver", "random_state": "seed", "n_jobs": "threads"}
_VALUE_OF = {"amg": "multilevel", "cluster_qr": "qr", "discretize": "qr"}
_KERNEL_OF = {"nearest_neighbors": None, "precomputed": None, "rbf": "gaussian", "laplacian": "laplacian"}


class ClusteringWarning(UserWarning):
    """A reason to doubt the labels."""


class SpectralClustering(ClusterMixin, BaseEstimator):
    """Spectral clustering of dense or sparse features, or of a precomputed affinity matrix.

    Each parameter is the setting of that name in `osdsc.settings.Clustering`, but for scikit-learn's own names:
    `eigen_solver` (solver), `random_state` (seed) and `n_jobs` (threads). None leaves a setting to the preset, or
    else to its default. `affinity` is "nearest_neighbors", "precomputed", or a kernel on the neighbour graph: "rbf" or
    "laplacian". With `keep_embedding`, `embedding_` holds the eigenvectors.

    Attributes:
        labels_: (n,) clusters from 0, largest first; -1 for a row that could not be clustered.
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
        min_clusters: int = _DEFAULT.min_clusters,
        max_clusters: int | None = _DEFAULT.max_clusters,
        min_cluster_size: int = _DEFAULT.min_cluster_size,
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
        self.min_clusters = min_clusters
        self.max_clusters = max_clusters
        self.min_cluster_size = min_cluster_size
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster X: (n, features), or (n, n) affinities. `y` is ignored."""
        settings = self._settings()
        X = validate_data(self, X, accept_sparse="csr")
        names, doubts = getattr(self, "feature_names_in_", None), []
        if self._has_features():
            columns = Columns(() if names is None else tuple(names))
            fit = cluster_points(DescribedRows(X, columns), settings, Stopwatch())
        else:
            fit = cluster_affinity(X, settings, Stopwatch())
            doubts = [
                "The matrix looks like distances, not affinities: large values must mean alike."
            ] * holds_distances(X)
        self.model_ = None
        with thread_pool(settings.threads):
            self.embedding_ = fit.embedding() if self.keep_embedding else None
            if self._has_features():
                self.model_ = Model.build(X, fit.labels, fit.feature_map, seed=settings.seed, feature_names=names)
        self.labels_ = fit.labels
        self.n_clusters_ = int(fit.labels.max()) + 1
        self.k_evidence_ = fit.k_evidence
        self.eigenvalues_ = fit.eigenvalues
        self.recall_ = fit.recall
        self.n_connected_components_ = fit.n_components
        self.notes_ = fit.notes
        for doubt in doubts + fit.doubts:
            warnings.warn(doubt, ClusteringWarning, stacklevel=2)
        return self

    def _has_features(self) -> bool:
        return self.affinity != "precomputed"

    @available_if(_has_features)
    def predict(self, X: Any) -> NDArray[np.int32]:
        """The cluster of each new row, by a vote of its nearest fitted rows."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        if self.model_ is None:
            raise InputError("an estimator fitted to a precomputed affinity cannot label new rows")
        return self.model_.predict(X, threads=self._threads())

    def _threads(self) -> int:
        """As in joblib, -1 is every core and -2 all but one. None is every core too."""
        n_jobs = -1 if self.n_jobs is None else self.n_jobs
        return max(thread_count("auto") + 1 + n_jobs, 1) if n_jobs < 0 else n_jobs

    def _settings(self) -> Clustering:
        if self.affinity not in _KERNEL_OF:
            raise InputError(f"affinity must be one of {', '.join(_KERNEL_OF)}, not {self.affinity!r}")
        given = self.get_params() | {"n_jobs": self._threads()}
        del given["affinity"], given["keep_embedding"]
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
