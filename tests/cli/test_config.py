from pathlib import Path

import pytest

from osdsc.errors import InputError
from osdsc_cli.config.experiment import load_experiment
from osdsc_cli.config.yaml_tree import parse_option
from osdsc_cli.runs.record import RunRecord

IRIS = "data: {dataset: iris}\n"
EMR = "emr: {s3: s3://bucket/osdsc}\n"


def overrides(**values):
    return {key: parse_option(text, "--set") for key, text in values.items()}


def test_a_sweep_is_the_product_and_repeats_change_the_seed(config):
    text = (
        IRIS + "clustering: {seed: 5}\nsweep:\n  data.rows: [1e2, 1_20]\n  clustering: {metric: [euclidean, cosine]}\n"
    )
    trials = load_experiment(config(text + "repeats: 2")).trials
    expected = [(rows, metric, seed) for rows in (100, 120) for metric in ("euclidean", "cosine") for seed in (5, 6)]
    assert [(t.trial.data.rows, t.trial.clustering.metric, t.trial.clustering.seed) for t in trials] == expected
    assert (trials[-1].id, trials[-1].repeat) == ("0008", 1)
    assert trials[-1].swept == {"data.rows": 120, "clustering.metric": "cosine"}


def test_listed_trials_do_not_leak_into_each_other(config):
    text = IRIS + "trials:\n- {clustering.preset: thesis}\n- {clustering: {n_neighbors: 7}}\n- {}\n"
    first, second, third = load_experiment(config(text)).trials
    assert (first.trial.clustering.search, second.trial.clustering.search) == ("annoy", "auto")
    assert third.swept == {"clustering.preset": None, "clustering.n_neighbors": "auto"}
    assert [each.label for each in (first, second, third)] == ["preset=thesis", "n_neighbors=7", "the base config"]


@pytest.mark.parametrize(
    ("plan", "given"),
    [
        ("sweep: {data.rows: [10, 20], data: [{dataset: digits}]}", {}),
        ("trials: [{data.rows: 10}, {data.rows: 20}]\nsweep: {data: [{dataset: digits}]}", {}),
        ("sweep: {data.rows: [10, 20]}", {"data": "{dataset: digits}"}),
    ],
)
def test_a_replaced_section_keeps_the_keys_swept_inside_it(config, plan, given):
    trials = load_experiment(config(IRIS + plan), overrides(**given)).trials
    assert [(each.trial.data.dataset, each.trial.data.rows) for each in trials] == [("digits", 10), ("digits", 20)]


def test_a_swept_section_is_replaced_whole(config):
    trials = load_experiment(config(IRIS + "sweep: {data: [{path: a.npy}, {dataset: digits}]}")).trials
    assert [(each.trial.data.dataset, bool(each.trial.data.path)) for each in trials] == [
        (None, True),
        ("digits", False),
    ]


def test_set_wins_over_the_file_and_its_sweep(config):
    path = config(IRIS + EMR + "sweep: {clustering.seed: [1, 2]}")
    given = overrides(**{"clustering.seed": "9", "sweep.data.rows": "[10, 20]", "emr.spark_conf.spark.a.b": "1"})
    trials = load_experiment(path, given).trials
    assert [(each.trial.clustering.seed, each.swept) for each in trials] == [(9, {"data.rows": n}) for n in (10, 20)]
    assert trials[0].emr.spark_conf == {"spark.a.b": "1"}


@pytest.mark.parametrize(("master", "target"), [(None, "emr"), ("none", "none"), ("local[2]", "local[2]")])
def test_master_wins_over_emr(config, master, target):
    experiment = load_experiment(config(IRIS + EMR), master=master)
    assert (experiment.target, experiment.trials[0].emr is not None) == (target, target == "emr")


def test_paths_start_where_they_were_written(config):
    config("", "sub/truth.csv")
    path = config("data: {path: x.npy, truth: truth.csv}\noutput: {labels: out/}", "sub/c.yaml")
    trial = load_experiment(path, overrides(**{"output.model": "m.npz"})).trials[0].trial
    here = Path.cwd()
    assert (trial.data.path, trial.data.truth) == (f"{here}/sub/x.npy", f"{here}/sub/truth.csv")
    assert (trial.output.labels, trial.output.model) == (f"{here}/sub/out/", f"{here}/m.npz")


@pytest.mark.parametrize("word", ["no", "on", "2024-01-02", "007", "1.10", "1e6", "12:30", "true"])
def test_a_name_stays_as_written(config, word):
    experiment = load_experiment(config(f"name: {word}\ndata:\n  path: x.csv\n  columns:\n  - {word}\n  header: no"))
    data = experiment.trials[0].trial.data
    assert (experiment.name, data.columns, data.header) == (word, (word,), False)


@pytest.mark.parametrize("count", ["1e6", "1E6", "1.0e+6", "1_000_000", "1000000.0", "'1000000'", "01000000"])
def test_a_count_may_be_typed_in_any_way(config, count):
    assert load_experiment(config(f"data: {{dataset: iris, rows: {count}}}")).trials[0].trial.data.rows == 1_000_000


def test_a_choice_may_be_typed_in_any_case(config):
    trial = load_experiment(config("data: {dataset: MNIST}\nclustering: {scale: None, preset: juPSC}")).trials[0].trial
    assert (trial.data.dataset, trial.clustering.scale, trial.clustering.preset) == ("mnist", "none", "jupsc")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(config, encoding):
    text = "name: café\ndata:\n  dataset: iris\nclustering:\n"
    clean = load_experiment(config(text))
    assert load_experiment(config(text.replace("\n", "\r\n").encode(encoding))) == clean


def test_anchors_and_merges_work(config):
    text = IRIS + "trials:\n- &a {clustering.seed: 1, data.rows: 50}\n- {<<: *a, clustering.seed: 2}"
    assert load_experiment(config(text)).trials[1].swept == {"clustering.seed": 2, "data.rows": 50}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
BAD_CONFIGS = [
    (
        IRIS + "clustering:\n  n_cluster: 3",
        "line 3: unknown key clustering.n_cluster; did you mean clustering.n_clusters",
    ),
    (IRIS + "n_clusters: 3", "line 2: unknown key n_clusters; did you mean clustering.n_clusters?"),
    (IRIS + "sweep:\n  clustering.sead: [1]", "line 3: unknown key clustering.sead; did you mean clustering.seed?"),
    (IRIS + "repeats: 1\nrepeats: 2", "line 3: the key repeats is given twice"),
    (IRIS + "clustering:\n  n_clusters: 2.5", "line 3: clustering.n_clusters: should be a valid integer"),
    (IRIS + "clustering:\n  n_clusters: true", "line 3: clustering.n_clusters: should be a valid integer or 'auto'"),
    (IRIS + "sweep:\n  data.rows:\n  - 5\n  - many", "line 5: data.rows: should be a valid integer, not 'many'"),
    (IRIS + "sweep:\n  data.rows: []", "line 3: sweep.data.rows must be a list"),
    (IRIS + "sweep:\n  data.rows: [5]\n  data: {rows: [6]}", "line 4: data.rows is given twice"),
    (IRIS + "sweep:\n  data.rows: [5]\ntrials: [{data.rows: 6}]", "line 3: data.rows is in both sweep and trials"),
    (IRIS + "sweep:\n  repeats: [1, 2]", "line 3: repeats is the same for the whole run"),
    (IRIS + "sweep:\n  clustering.coarsen: [driver]", "line 3: clustering.coarsen is swept, but only a run on Spark"),
    (IRIS + "model: m.npz\nsweep:\n  clustering.n_clusters: [2]", "line 4: clustering.n_clusters is swept, but"),
    (IRIS + "sweep:\n  clustering.trees: [5, 50]", "line 3: clustering.trees is swept, but it has no effect unless"),
    (IRIS + "clustering.seed: 3", "line 2: unknown key clustering.seed; write seed inside `clustering:`"),
    (IRIS + "emr:\n", "line 2: emr.s3 is required"),
    (IRIS + "clustering: 3", "line 2: clustering: must hold `key: value` pairs"),
    ("name: x\ndata:\n  rows: 5", "line 2: data: give exactly one of path, dataset and generate"),
    ("data:\n\tdataset: iris", "spaces, not tabs"),
    ("data:\N{NO-BREAK SPACE}\n  dataset: iris", "line 1 has a no-break space"),
    (IRIS + "sweep: {data.rows: [1, 2\n", "line 3: not valid YAML"),
    (b"data: {dataset: iris}\nname: caf\xe9s", "line 2: not UTF-8 text"),
    ("", "line 1: data is required"),
    ("- a", "a config must hold `key: value` pairs"),
    ("#" * 1_000_001, "1,000,000 bytes"),
    (ALIAS_BOMB, "200,000 values"),
    ("a: &a [*a]", "32 levels"),
    ("a: " + "[" * 5000, "32 levels"),
    (IRIS + "repeats: 1e9", "line 2: this makes 1,000,000,000 trials"),
    (IRIS + f"sweep: {{data.rows: &a {list(range(1, 1001))}, clustering.seed: *a}}", "1,000,000 trials"),
]


@pytest.mark.parametrize(("text", "message"), BAD_CONFIGS, ids=[message for _, message in BAD_CONFIGS])
def test_an_error_gives_the_file_the_line_and_the_key(config, text, message):
    with pytest.raises(InputError) as refusal:
        load_experiment(config(text))
    assert str(refusal.value).startswith("c.yaml") and message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_sweep_over_machines_needs_emr(config):
    path = config(IRIS + EMR + "sweep: {emr.workers: [4, 5]}")
    assert [each.emr.workers for each in load_experiment(path).trials] == [4, 5]
    with pytest.raises(InputError, match=r"emr\.workers is swept, but --master local does not use EMR"):
        load_experiment(path, master="local")


def test_a_search_that_spark_lacks_is_refused_before_any_trial(config):
    path = config(IRIS + "sweep:\n  clustering.search: [cells, kdtree]")
    assert len(RunRecord.of(load_experiment(path)).experiment.trials) == 2
    with pytest.raises(InputError, match=r"search: kdtree .* cannot run on Spark"):
        RunRecord.of(load_experiment(path, master="local"))


@pytest.mark.parametrize(
    ("data", "content"),
    [("path: x.edges, graph: true", "a b\nb c\n"), ("path: x.libsvm", "".join(f"0 {n}:1\n" for n in range(1, 2000)))],
    ids=["graph", "sparse"],
)
def test_an_input_that_stays_on_the_driver_takes_any_search(config, data, content):
    config(content, data.split()[1].rstrip(","))
    path = config(f"data: {{{data}}}\nclustering: {{search: exact}}")
    assert RunRecord.of(load_experiment(path, master="local")).experiment.target == "local"
