import numpy as np
from sklearn.metrics import adjusted_rand_score

from osdsc.pipeline import cluster_affinity, cluster_points
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering


def blobs(rng, sizes, dims=8, apart=40):
    """Unit Gaussians whose centres are all `apart` from each other, and their labels."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(truth), dims)) + apart / np.sqrt(2) * np.eye(len(sizes), dims)[truth], truth


def cliques(count, size):
    truth = np.repeat(np.arange(count), size)
    return (truth[:, None] == truth).astype(float), truth


def fit(points, k, **settings):
    return cluster_points(points, Clustering(n_clusters=k, **settings), Stopwatch())


def fit_graph(affinity, k, **settings):
    return cluster_affinity(affinity, Clustering(n_clusters=k, **settings), Stopwatch())


def ari(found, truth):
    """Against the first rows, which are those with a known cluster."""
    return adjusted_rand_score(truth, found.labels[: len(truth)])
