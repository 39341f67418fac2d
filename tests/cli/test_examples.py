import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import jsonschema
import pytest
import yaml

from osdsc_cli.commands.init import examples
from osdsc_cli.config.experiment import load_experiment
from tests.cli import reference

STALE = "run `python -m tests.cli.reference`"


@pytest.mark.parametrize("name", examples())
def test_every_example_loads_and_fits_the_schema(name):
    path = examples()[name]
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(reference.SCHEMA.read_text()))
    on_emr = load_experiment(path).target == "emr"
    assert on_emr == (name.startswith("emr") or name == "papers/thesis-workers")


@pytest.mark.parametrize("clustering", [{"n_cluster": 3}, {"n_clusters": "many"}, {"n_neighbors": 0}])
def test_the_schema_catches_mistakes(clustering):
    with pytest.raises(jsonschema.ValidationError):
        config = {"data": {"dataset": "iris"}, "clustering": clustering}
        jsonschema.validate(config, json.loads(reference.SCHEMA.read_text()))


def test_the_schema_and_the_reference_are_current():
    assert reference.SCHEMA.read_text() == reference.schema(), STALE
    assert reference.PAGE.read_text() == reference.page(), STALE


def test_a_starter_config_says_how_to_run_itself(osdsc):
    osdsc("init", "my sweep.yaml", "--example", "sweep")
    assert "osdsc run 'my sweep.yaml' --out" in Path("my sweep.yaml").read_text()


def test_init_spares_an_existing_config(osdsc):
    Path("osdsc.yaml").write_text("mine")
    assert "already exists" in osdsc("init", code=2).stderr
    assert Path("osdsc.yaml").read_text() == "mine"


def test_the_model_examples_run_one_after_the_other(osdsc):
    for name in ("save-model", "predict"):
        osdsc("init", f"{name}.yaml", "--example", name)
        outcome = json.loads(osdsc("run", f"{name}.yaml", "--set", "data.generate.n=3000", "--json").stdout)
    assert outcome["trials"][0]["ari"] > 0.99


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The built wheel, unpacked, and an environment in which Python sees it and the libraries but not the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=reference.ROOT, check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    libraries = [entry for entry in sys.path if Path(entry).name == Path(sysconfig.get_path("purelib")).name]
    return folder / "site", os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), *libraries])}


@pytest.mark.parametrize("master", ["none", pytest.param("local[2]", marks=pytest.mark.spark)])
def test_the_wheel_holds_the_examples_and_runs_outside_the_checkout(installed, master):
    site, environment = installed
    shipped = site / "osdsc_cli" / "bundled" / "configs"
    assert {str(path.relative_to(shipped).with_suffix("")) for path in shipped.rglob("*.yaml")} == examples().keys()
    if master == "none":
        environment = environment | {"PATH": "", "JAVA_HOME": ""}
    for arguments in ["init"], ["run", "osdsc.yaml", "--json", "--master", master]:
        # -S skips the .pth file through which an editable install finds the checkout.
        command = [sys.executable, "-S", "-m", "osdsc_cli", *arguments]
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(output)["trials"][0]["ari"] >= 0.7
    assert Path("osdsc.schema.json").read_text() == reference.SCHEMA.read_text()
