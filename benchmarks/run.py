"""Print the tables of docs/performance.md:  python benchmarks/run.py [SECTION]...

It needs `pip install -e '.[bench]'` and a machine with nothing else running. Only ratios within one run mean much.
With no section it runs them all, in one to two hours on two cores.
"""

import copy
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from inputs import SCRATCH, Input, embedded, make
from limits import limits
from timing import LABELS, OSDSC, Run, call, finished, fit, header, process, row, scored

from osdsc.runtime.machine import hardware
from osdsc.spark.warm_up import warm_up

HERE = Path(__file__).parent
PATIENCE = 10  # A peer is stopped once it has taken this many times as long.
SLOWEST_SETTING = 60  # Seconds, after which an alternative method is stopped.
IMPORTS = "import numpy; from osdsc import SpectralClustering; "
COMPARED = [
    "iris", "digits", "mnist", "fashion-mnist", "blobs:20000", "blobs:400000", "moons:1000000", "subspaces:500000",
    "wide:20000", "many:100000", "skewed:200000", "repeated:400000", "documents:30000",
]  # fmt: skip
ALTERNATIVES = {
    "search": ["exact", "kdtree", "annoy", "hnsw", "lsh"],
    "solver": ["arpack", "lobpcg", "svd", "nystrom", "none"],
    "assign_labels": ["qr", "kmeans"],
    "preset": ["thesis", "jupsc"],
    "method": ["kmeans"],
    "n_clusters": ["auto"],
}


def run_peer(name: str, data: Input, timeout: float) -> Run | None:
    run = process([sys.executable, HERE / "peer.py", name, data.path, data.k, LABELS], timeout)
    return run and scored(run, data)


def rivals(data: Input) -> list[str]:
    """The peers that could be the fastest on such data, the likeliest first."""
    if data.path.suffix == ".npz":
        return ["lobpcg"]
    if data.dims == 2:
        return ["amg", "kdtree"]
    return ["kdtree" if data.dims <= 8 else "faiss", "amg" if data.dims <= 16 else "pynndescent", "lobpcg"]


def fastest_peer(data: Input, our_seconds: float) -> list[str]:
    """Its cells of the table. A peer that fails is named, and is not counted as slow."""
    limit, failed = PATIENCE * our_seconds, []
    name, cells = "none finished", ["", "", f"over {PATIENCE}"]
    for rival in rivals(data):
        try:
            if theirs := run_peer(rival, data, limit):
                name, limit = rival, theirs.seconds
                cells = [f"{limit:.1f}", f"{theirs.ari:.3f}", f"{limit / our_seconds:.1f}"]
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            failed.append(rival)
    if failed == rivals(data):
        cells = ["", "", ""]
    return [name + "".join(f"; {rival} failed" for rival in failed), *cells]


def peers() -> None:
    # Untimed, so that neither side pays for its libraries' first import.
    fit(make("iris"))
    for rival in ("amg", "faiss", "pynndescent"):
        run_peer(rival, make("iris"), 600)
    header("input", "k", "osdsc, s", "MB", "recall", "ARI", "fastest peer", "s", "ARI", "times faster")
    for name in COMPARED:
        data = make(name)
        ours = fit(data)
        verdict = fastest_peer(data, ours.seconds)
        recall = re.findall(r"recall +([\d.]+)", ours.output)[0]
        measured = [f"{ours.seconds:.1f}", f"{ours.megabytes:,.0f}", recall, f"{ours.ari:.3f}"]
        row(data.title, data.k, *measured, *verdict)


def kmeans() -> None:
    names = {"superkmeans": "SuperKMeans", "kmeans": "scikit-learn's k-means", "evoc": "EVoC"}
    for rival in names:
        run_peer(rival, make("digits"), 600)
    header("input", "k", "osdsc", *names.values())
    for name in ("mnist", "subspaces:500000", "topics:1000000", "embeddings:1000000", "entities:500000"):
        ours = fit(data := make(name))
        limit = max(PATIENCE / 3 * ours.seconds, 30)
        runs = [ours, *(run_peer(rival, data, limit) for rival in names)]
        cells = [f"{run.seconds:.1f} s, ARI {run.ari:.3f}" if run else f"over {limit:.0f} s" for run in runs]
        row(data.title, f"{data.k:,}", *cells)


def any_k() -> None:
    header("`-k`, on embeddings, 1,000,000 x 384", "s", "MB")
    for k in ("100", "1000", "34,1000", "auto", "10000", "100000"):
        run = finished([*OSDSC, "fit", make("embeddings:1000000").path, "-k", k, "-o", LABELS.with_suffix(".parquet")])
        row(f"`{k}`", f"{run.seconds:.1f}", f"{run.megabytes:,.0f}")


def memory() -> None:
    header("embeddings, rows x 384", "file", "its MB", "s", "ARI", "peak MB", "bound")
    forms = [(10**6, dtype, suffix) for suffix in (".npy", ".parquet") for dtype in ("float32", "float16", "int8")]
    for n, dtype, suffix in [*forms, (10**7, "float16", ".npy")]:
        run = fit(data := embedded("embeddings", n, dtype, suffix))
        bound = 400 + n * (500 + 2 * int(re.findall(r"onto (\d+)", run.output)[0])) / 1e6
        sizes = [f"{size:,.0f}" for size in (data.path.stat().st_size / 1e6, run.megabytes, bound)]
        row(f"{n:,}", f"{suffix}, {dtype}", sizes[0], f"{run.seconds:.1f}", f"{run.ari:.3f}", *sizes[1:])
        data.path.unlink()
    make.cache_clear()


def scaling() -> None:
    header("input", "rows", "s", "MB", "ten times the rows, s", "MB", "time", "memory", "one thread, s", "speed-up")
    for kind, n in [("moons", 1_000_000), ("blobs", 400_000), ("subspaces", 200_000)]:
        small, large = fit(make(f"{kind}:{n}")), fit(make(f"{kind}:{10 * n}"))
        serial = fit(make(f"{kind}:{10 * n}"), "--set", "threads=1")
        both = [cell for run in (small, large) for cell in (f"{run.seconds:.1f}", f"{run.megabytes:,.0f}")]
        growth = [f"{large.seconds / small.seconds:.1f}x", f"{large.megabytes / small.megabytes:.1f}x"]
        row(kind, f"{n:,}", *both, *growth, f"{serial.seconds:.1f}", f"{serial.seconds / large.seconds:.2f}x")


def commands() -> None:
    header("command", "digits, s", "subspaces, 500,000 x 96, s")
    inputs, model, report = [make("digits"), make("subspaces:500000")], f"{SCRATCH.name}/m", f"{SCRATCH.name}/r.html"

    def seconds(data: Input) -> dict[str, float]:
        config = Path(SCRATCH.name, f"{data.path.stem}.yaml")
        config.write_text(f"name: timed\ndata: {{path: {data.path}}}\nclustering: {{n_clusters: {data.k}}}\n")
        estimator = f"SpectralClustering({data.k}).fit(numpy.load({str(data.path)!r}))"
        spark_estimator = [sys.executable, HERE / "spark_estimator.py", data.path, data.k]
        times = {
            "`fit`": fit(data).seconds,
            "`fit --model --report`": fit(data, "--model", model, "--report", report).seconds,
            "`fit --master 'local[2]'`": fit(data, "--master", "local[2]").seconds,
            "`run`, with its report": finished([*OSDSC, "run", config, "--out", config.with_suffix("")]).seconds,
            "`report`": finished([*OSDSC, "report", config.with_suffix("")]).seconds,
            "scikit-learn estimator": finished([sys.executable, "-c", IMPORTS + estimator]).seconds,
            "pyspark.ml estimator, `local[2]`": finished(spark_estimator).seconds,
        }
        for where in ([], ["--master", "local[2]"]):
            on = " --master 'local[2]'" * bool(where)
            times[f"`predict{on}`"] = finished([*OSDSC, "predict", model, data.path, "-o", LABELS, *where]).seconds
            times[f"`score{on}`"] = finished([*OSDSC, "score", LABELS, data.path, *where]).seconds
        return times

    small, large = map(seconds, inputs)
    for title in small:
        row(title, f"{small[title]:.1f}", f"{large[title]:.1f}")


def libraries() -> None:
    from sklearn import metrics
    from sklearn.neighbors import KNeighborsClassifier

    from osdsc import SpectralClustering
    from osdsc.runtime.threads import thread_pool
    from osdsc.scores import EXACT, score

    def compare(title: str, ours: float, theirs: float) -> None:
        row(title, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}")

    header("call", "osdsc, s", "scikit-learn, s", "times faster")
    labels, truth = np.random.default_rng(0).integers(50, size=(2, 5_000_000))
    theirs = [metrics.rand_score, metrics.adjusted_rand_score, metrics.normalized_mutual_info_score]
    compare(
        "Rand, ARI and NMI of 5,000,000 labels",
        call(lambda: score(labels, truth), 2),
        call(lambda: [f(truth, labels) for f in theirs], 2),
    )
    for name in ("moons:1000000", "subspaces:500000"):
        data = make(name)
        points, title = data.points(), f"x {data.dims}"
        few, classes = points[:20_000], data.truth[:20_000]
        with thread_pool("auto"):
            ours = call(partial(score, classes, None, few, budget=EXACT))
        compare(f"exact silhouette, 20,000 {title}", ours, call(partial(metrics.silhouette_score, few, classes)))
        # No more rows than a model keeps, so that both sides search the same ones.
        old, new = points[:100_000], points[100_000:]
        model = SpectralClustering(data.k).fit(old)
        voter = KNeighborsClassifier(n_jobs=-1).fit(old, model.labels_)
        for batch in [new[:100_000], new] if data.dims == 2 else [new[:100_000]]:
            ours = call(partial(copy.deepcopy(model).predict, batch))  # A copy has not built its index yet.
            compare(f"predict {len(batch):,} {title} from 100,000", ours, call(partial(voter.predict, batch)))


def methods() -> None:
    header("setting, on subspaces, 30,000 x 96", "s", "ARI")
    data = make("subspaces:30000")
    for options in [[], *(["--set", f"{key}={value}"] for key, values in ALTERNATIVES.items() for value in values)]:
        command = [*OSDSC, "fit", data.path, "-o", LABELS, *options]
        run = process(command if "n_clusters=auto" in options else [*command, "-k", data.k], SLOWEST_SETTING)
        cells = [f"{run.seconds:.1f}", f"{scored(run, data).ari:.3f}"] if run else [f"over {SLOWEST_SETTING}", ""]
        row(f"`{options[1]}`" if options else "default", *cells)


def startup() -> None:
    header("start-up", "s")
    row("`python -c 'import click'`", f"{finished([sys.executable, '-c', 'import click'], 5).seconds:.3f}")
    row("`osdsc --help`", f"{finished([*OSDSC, '--help'], 5).seconds:.3f}")
    with tempfile.TemporaryDirectory() as cache:
        for title in ("first `fit` of MNIST, which compiles", "second"):
            row(title, f"{fit(make('mnist'), OSDSC_KERNEL_CACHE=cache).seconds:.1f}")


def script(name: str, *arguments: str) -> None:
    print(flush=True)
    subprocess.run([sys.executable, HERE / name, *arguments], check=True)


SECTIONS = {
    **{
        section.__name__: section for section in (peers, kmeans, scaling, commands, libraries, methods, startup, limits)
    },
    "any-k": any_k,
    "memory": memory,
    "serial": partial(script, "serial.py"),
    "readers": partial(script, "readers.py", "--megabytes", "1000"),
    "scale-out": partial(script, "scale_out.py"),
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"{__doc__}\nSections: {', '.join(SECTIONS)}")
    print(hardware())
    warm_up()
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
