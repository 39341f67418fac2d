"""What a user would run instead of `osdsc fit`:  python benchmarks/peer.py NAME POINTS K LABELS.npy

lobpcg, amg                  scikit-learn's SpectralClustering on 10 neighbours, with that solver
faiss, kdtree, pynndescent   that search for 10 neighbours, then scipy's eigsh and scikit-learn's KMeans
superkmeans, kmeans          no spectral methods: the fastest k-means that we know of, and scikit-learn's
evoc                         EVoC, asked for about k clusters

eigsh can miss copies of a repeated eigenvalue. On a graph of several components, the ARI of those that use it
therefore shows that fault, and not the best that spectral clustering can do.
"""

import sys
from typing import Any

import numpy as np
from scipy import sparse

NEIGHBORS = 10


def search(name: str, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances and row numbers; the first column is the row itself."""
    if name == "kdtree":
        from scipy.spatial import KDTree

        distances, rows = KDTree(points).query(points, NEIGHBORS + 1, workers=-1)
        return distances**2, rows
    if name == "pynndescent":
        from pynndescent import NNDescent

        rows, distances = NNDescent(points, n_neighbors=NEIGHBORS + 1, random_state=0, n_jobs=-1).neighbor_graph
        return distances**2, rows
    import faiss

    index = faiss.index_factory(points.shape[1], "HNSW16")
    index.add(points)
    return index.search(points, NEIGHBORS + 1)


def assembled(name: str, points: np.ndarray, k: int) -> np.ndarray:
    from scipy.sparse.linalg import eigsh
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    squared, rows = (part[:, 1:] for part in search(name, points))
    weights = np.exp(-squared.astype(float) / (2 * np.median(squared[:, -1]) or 1)).clip(1e-8)
    starts = np.arange(0, rows.size + 1, NEIGHBORS)
    listed = sparse.csr_array((weights.ravel(), rows.ravel().clip(0), starts), (len(rows), len(rows)))
    affinity = listed.maximum(listed.T)
    roots = np.sqrt(affinity.sum(axis=1))
    start = np.random.default_rng(0).uniform(-1, 1, len(rows))
    vectors = eigsh((affinity / roots / roots[:, None]).tocsr(), k, which="LA", tol=1e-5, v0=start)[1]
    return KMeans(k, n_init=3, random_state=0).fit_predict(normalize(vectors))


def scikit_learn(solver: str, points: Any, k: int) -> np.ndarray:
    from sklearn.cluster import SpectralClustering

    settings = {"affinity": "nearest_neighbors", "n_neighbors": NEIGHBORS, "n_jobs": -1, "random_state": 0}
    return SpectralClustering(k, eigen_solver=solver, **settings).fit_predict(points)


def superkmeans(name: str, points: np.ndarray, k: int) -> np.ndarray:
    import superkmeans as library

    solver = library.SuperKMeans(k, points.shape[1])
    centers = solver.train(points)
    return solver.assign_training_points(points, centers)


def kmeans(name: str, points: np.ndarray, k: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    return KMeans(k, random_state=0).fit_predict(points)


def evoc(name: str, points: np.ndarray, k: int) -> np.ndarray:
    from evoc import EVoC

    return EVoC(approx_n_clusters=k, random_state=0).fit_predict(points)


PEERS = {
    "lobpcg": scikit_learn,
    "amg": scikit_learn,
    "faiss": assembled,
    "kdtree": assembled,
    "pynndescent": assembled,
    "superkmeans": superkmeans,
    "kmeans": kmeans,
    "evoc": evoc,
}

if __name__ == "__main__":
    name, source, k, target = sys.argv[1:]
    points = sparse.load_npz(source) if source.endswith(".npz") else np.load(source)
    np.save(target, PEERS[name](name, points, int(k)))
