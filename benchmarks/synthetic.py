"""Write generated labelled sets for accuracy.py:  python benchmarks/synthetic.py FOLDER [SEED]

Each family stands for a kind of data that people cluster, or for a way in which clustering goes wrong.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import make_moons

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.core import shapes


def mixture(rng):
    """Gaussians of random number, dimension, size, shape and overlap."""
    k, dims = int(rng.choice([2, 3, 4, 6, 10, 20, 40])), int(rng.choice([2, 3, 5, 10, 30, 100]))
    shares = rng.lognormal(0, rng.choice([0.1, 0.5, 1.0]), k)
    sizes = np.maximum(shares / shares.sum() * k * rng.choice([60, 200, 800]), 25).astype(int)
    centers = rng.normal(size=(4 * k, dims))
    while len(centers) > k:
        gaps = np.linalg.norm(centers[:, None] - centers, axis=2) + np.diag(np.full(len(centers), np.inf))
        centers = np.delete(centers, gaps.min(axis=1).argmin(), 0)
    gaps = np.linalg.norm(centers[:, None] - centers, axis=2) + np.diag(np.full(k, np.inf))
    centers *= rng.uniform(4, 7) * (1 + dims / 200) / np.median(gaps.min(axis=1))
    bends = np.eye(dims) + rng.uniform(0, 0.5) * rng.normal(size=(k, dims, dims)) / dims**0.5
    points = [
        center + rng.normal(size=(size, dims)) @ bend for center, size, bend in zip(centers, sizes, bends, strict=True)
    ]
    return np.concatenate(points), np.arange(k).repeat(sizes)


def one_cluster(rng):
    rows, dims = int(rng.choice([200, 2000, 10_000])), int(rng.choice([1, 2, 3, 8, 50, 192]))
    draw = rng.random if rng.random() < 0.4 else rng.standard_normal
    return draw((rows, dims)) * np.geomspace(1, rng.choice([1, 0.4]), dims), np.zeros(rows, int)


def network(rng):
    """Communities of unequal size, among nodes of unequal degree."""
    k, n = int(rng.choice([1, 2, 5, 12, 30, 80])), int(rng.choice([1500, 6000]))
    shares = rng.lognormal(0, rng.choice([0.1, 0.7]), k)
    truth = np.sort(rng.choice(k, n, p=shares / shares.sum()))
    degree, mixing = [(6, 0.1), (10, 0.25), (30, 0.45)][rng.integers(3)]
    reach = np.cumsum(np.minimum(rng.pareto(rng.choice([2, 10]), n) + 1, 20))
    sources = np.searchsorted(reach, rng.random(n * degree // 2) * reach[-1])
    bounds = np.r_[0, reach][np.searchsorted(truth, np.arange(k + 1))]
    outside = rng.random(len(sources)) < mixing
    low, high = np.where(outside, 0, bounds[truth[sources]]), np.where(outside, reach[-1], bounds[truth[sources] + 1])
    return np.c_[sources, np.searchsorted(reach, rng.uniform(low, high))], truth


def moons(rng):
    return make_moons(int(rng.choice([500, 5000, 40_000])), noise=rng.uniform(0.05, 0.1), random_state=rng.integers(99))


def noisy_topics(rng):
    count = int(rng.choice([3, 6, 15, 40]))
    return shapes.topics(rng, count, max(150 * count, int(rng.choice([800, 6000]))), noise=rng.uniform(1.2, 2.2))


FAMILIES = {
    "mixture": (mixture, 30),
    "one": (one_cluster, 10),
    "network": (network, 14),
    "moons": (moons, 3),
    "topics": (noisy_topics, 10),
}


def main(folder, seed=0):
    makers = {f"{name}/{turn}": make for name, (make, count) in FAMILIES.items() for turn in range(count)}
    makers |= {
        f"hard/{name.replace(' ', '_').replace(',', '')}": make for name, make in (shapes.HARD | shapes.GOALS).items()
    }
    for number, (name, make) in enumerate(makers.items()):
        data, truth = make(np.random.default_rng([seed, number]))
        path = Path(folder, f"{name}.npz")
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.startswith("network"):
            np.savez(path, edges=data, y=truth)
        else:
            np.savez(path, X=data, y=np.pad(truth, (0, len(data) - len(truth)), constant_values=-1))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
