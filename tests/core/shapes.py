import numpy as np
from scipy import sparse
from sklearn.datasets import make_moons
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


def with_far_clumps(rng, count):
    points, truth = blobs(rng, [2000] * 3, apart=4.5)
    return np.r_[points, 1e3 * rng.normal(size=(count, 8)).repeat(12, 0) + rng.normal(size=(count * 12, 8))], truth


def with_outliers(rng):
    points, truth = blobs(rng, [300] * 3, apart=10)
    return np.r_[points, 1e4 * rng.normal(size=(3, 8))], truth


def with_hubs(rng):
    points, truth = blobs(rng, [1000] * 4, 128, apart=8)
    return np.r_[points, np.tile(points.mean(axis=0), (10, 1))], truth


def with_near_duplicate_clumps(rng):
    points, truth = blobs(rng, [2000] * 3, 12, apart=5)
    return np.r_[points, points[::200].repeat(30, 0) + 1e-3 * rng.normal(size=(900, 12))], truth


def with_tight_specks(rng):
    specks = 20 * np.eye(2, 64, 60).repeat(20, 0) + 0.1 * rng.normal(size=(40, 64))
    return np.r_[rng.normal(size=(5000, 64)) * np.geomspace(3, 0.1, 64), specks], np.repeat([0, 1, 2], [5000, 20, 20])


def with_extreme_rows(rng, dims, largest):
    points, truth = blobs(rng, [6000] * 3, dims)
    return np.r_[points.astype(largest.dtype), np.full((2, dims), [[largest], [-largest]])], truth


def tiny_clusters(rng, count, size):
    truth = np.arange(count).repeat(size)
    return 30 * rng.normal(size=(count, 8))[truth] + rng.normal(size=(len(truth), 8)), truth


def communities(rng, sizes, inside, between):
    truth = np.arange(len(sizes)).repeat(sizes)
    chances = np.where(truth[:, None] == truth, inside, between)
    return sparse.csr_array(np.triu(rng.random(chances.shape) < chances, 1), dtype=float), truth


def rings(rng):
    truth, angles = rng.integers(2, size=50_000), rng.random(50_000) * 2 * np.pi
    return np.c_[np.cos(angles), np.sin(angles)] * (1 + truth[:, None]), truth


def spirals(rng):
    truth, turn = np.arange(330) % 3, np.sqrt(np.linspace(1, 40, 330))
    angles = turn + truth * 2 * np.pi / 3
    return np.c_[np.cos(angles), np.sin(angles)] * turn[:, None] + 0.02 * rng.normal(size=(330, 2)), truth


def islands(rng, count):
    truth = rng.choice(4, count, p=[0.1, 0.15, 0.25, 0.5])
    centers, sizes = 30 * rng.normal(size=(count, 8)) + 1000 * np.eye(4, 8)[truth], rng.integers(15, 31, count)
    return centers.repeat(sizes, 0) + 0.1 * rng.normal(size=(sizes.sum(), 8)), truth.repeat(sizes)


def uneven_noise(rng):
    truth = np.repeat([0, 1, 2], 1000)
    return rng.normal(size=(3000, 128)) * (1 + truth[:, None] / 2) + 8.5 * np.eye(3, 128)[truth], truth


def signal_under_noise(rng):
    truth = np.arange(4000) % 20
    signal = rng.normal(size=(20, 131))[truth] + 0.1 * rng.normal(size=(4000, 131))
    return np.c_[3 * rng.normal(size=(4000, 70)), signal], truth


def changed(sizes, dims, change):
    def make(rng):
        points, truth = blobs(rng, sizes, dims, apart=8)
        change(points, truth)
        return points, truth

    return make


def repeated(times, jitter):
    def make(rng):
        points, truth = blobs(rng, [40] * 3)
        return points.repeat(times, 0) + jitter * rng.normal(size=(120 * times, 8)), truth.repeat(times)

    return make


def bumps(rng, rows, count):
    truth = np.arange(rows) % count
    return (8 * truth + rng.normal(size=rows))[:, None], truth


def grid(rng, count, size):
    truth = np.arange(count).repeat(size)
    return 14 * np.c_[truth // 9, truth % 9] + rng.normal(size=(len(truth), 2)), truth


def with_flag(rng, rows):
    points, truth = blobs(rng, [rows // 2] * 2, 2, apart=7)
    return np.c_[100 * points, rng.random(rows) < 0.4], truth


def with_rating(rng):
    points, truth = blobs(rng, [5000, 3000, 2000], 3, apart=7)
    return np.c_[points, 2 * rng.integers(1, 6, len(truth))], truth


def shoppers(rng, rows=6000):
    """Logs of three counts and two amounts, standardised."""
    truth = rng.choice(4, rows, p=[0.45, 0.3, 0.17, 0.08])
    counts = rng.poisson(np.array([[0.5, 1, 0.2], [5, 12, 0.3], [20, 3, 1], [50, 60, 5]])[truth])
    amounts = np.array([[20, 200], [90, 40], [60, 8], [900, 5]])[truth] * rng.lognormal(0, 0.45, (rows, 2))
    table = np.log1p(np.c_[counts, amounts])
    return table / table.std(axis=0), truth


def segments(rng):
    truth = np.arange(5).repeat([75, 42, 36, 25, 22])
    centers = np.array([[50, 50], [85, 84], [85, 15], [20, 18], [20, 82]])
    return (centers[truth] + rng.uniform(7, 12, (5, 2))[truth] * rng.normal(size=(200, 2))).round(), truth


def with_loud_columns(rng, count):
    truth = np.arange(2000) % 4
    return np.c_[
        2 * rng.normal(size=(4, 30))[truth] + rng.normal(size=(2000, 30)), 25 * rng.normal(size=(2000, count))
    ], truth


def touching(rng):
    truth = np.arange(30_000) % 300
    return rng.normal(size=(300, 32))[truth] + rng.normal(size=(30_000, 32)), truth


def topics(rng, count, rows, noise=0.5):
    """Unit rows like embedded text: topics of unequal size, in families, each spread along axes of its own."""
    shares, spreads = rng.lognormal(0, 0.5, count), 1 / np.sqrt(np.arange(96) + 8)
    truth = rng.choice(count, rows, p=shares / shares.sum())
    centers = 0.6 * rng.normal(size=(count // 6 + 1, 96))[np.arange(count) // 6] + 0.5 * rng.normal(size=(count, 96))
    along = np.einsum("ra,rad->rd", rng.normal(size=(rows, 5)), rng.normal(size=(count, 5, 96))[truth])
    points = (centers[truth] + 0.25 * along + noise * rng.normal(size=(rows, 96))) * spreads
    return points / np.linalg.norm(points, axis=1, keepdims=True), truth


def stripes(rng, count, length, apart, draw):
    truth = np.arange(count).repeat(1500)
    return np.c_[length * draw(len(truth)), apart * truth + rng.normal(size=len(truth))], truth


def moons_in_noise(rng):
    points, truth = make_moons(3000, noise=0.06, random_state=rng.integers(99))
    return np.r_[points, rng.uniform([-1.5, -1], [2.5, 1.5], (3000, 2))], truth


HARD = {
    "a speck beside a blob": lambda rng: blobs(rng, [20_000, 20], 2, apart=30),
    "five specks beside a blob": lambda rng: blobs(rng, [8000, 20, 25, 30, 35, 40], apart=30),
    "two tight specks beside a blob": with_tight_specks,
    "two hundred clusters of three": lambda rng: tiny_clusters(rng, 200, 3),
    "sizes from 10,000 to 30": lambda rng: blobs(rng, [10_000, 3000, 1000, 300, 100, 30], apart=6),
    "a small blob touching a large one": lambda rng: blobs(rng, [9500, 500], 2, apart=5),
    "two far clumps": lambda rng: with_far_clumps(rng, 2),
    "twenty far clumps": lambda rng: with_far_clumps(rng, 20),
    "far outliers": with_outliers,
    "noise-free rings": rings,
    "spirals": spirals,
    "moons": lambda _: make_moons(5000, noise=0.08, random_state=0),
    "sixty islands in four groups": lambda rng: islands(rng, 60),
    "1,500 islands in four groups": lambda rng: islands(rng, 1500),
    "uneven noise in many dimensions": uneven_noise,
    "hubs": with_hubs,
    "signal under louder noise": signal_under_noise,
    "2,000 dimensions": lambda rng: blobs(rng, [100] * 5, 2000, apart=80),
    "one wild cell": changed([1500] * 3, 32, lambda points, _: points.__setitem__((5, 3), 999_999_999)),
    "a cell beyond float32": changed([500] * 3, 12, lambda points, _: points.__setitem__((5, 3), 1e200)),
    "the largest float32": lambda rng: with_extreme_rows(rng, 8, np.finfo("f4").max),
    "wide rows beyond float32": lambda rng: with_extreme_rows(rng, 40, np.float64(1e200)),
    "one blob far away": changed(
        [1500] * 3, 32, lambda points, truth: points.__setitem__(truth == 1, points[truth == 1] + 1e5)
    ),
    "one cluster of equal rows": changed(
        [1500] * 3, 8, lambda points, truth: points.__setitem__(truth == 1, points[1500])
    ),
    "every row repeated": repeated(50, 0),
    "every row nearly repeated": repeated(50, 1e-5),
    "every row nearly repeated a few times": repeated(8, 1e-5),
    "clumps of near-duplicates": with_near_duplicate_clumps,
    "a hundred rows beside a hundred thousand": lambda rng: blobs(rng, [100_000, 100], 2, apart=30),
    "ten rows far from a thousand": lambda rng: blobs(rng, [1000, 10], 2, apart=60),
    "ten clusters of ten": lambda rng: tiny_clusters(rng, 10, 10),
    "two bumps on a line": lambda rng: bumps(rng, 40_000, 2),
    "four bumps on a line": lambda rng: bumps(rng, 3000, 4),
    "two long stripes": lambda rng: stripes(rng, 2, 300, 6, rng.random),
    "seventy blobs on a grid": lambda rng: grid(rng, 70, 80),
    "a yes or no column": lambda rng: with_flag(rng, 20_000),
    "a rating column": with_rating,
    "counts and amounts": shoppers,
    "thirty loud columns": lambda rng: with_loud_columns(rng, 30),
    "three cigars": lambda rng: stripes(rng, 3, 30, 8, rng.standard_normal),
}
# These are tried for, and scored by the benchmarks alone.
GOALS = {
    "three hundred touching clusters": touching,
    "five small segments": segments,
    "moons in as much noise": moons_in_noise,
}
