"""Stored runs under the changes that later versions make: new settings, new defaults and new names."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import RootModel

import osdsc as package
from osdsc.trials import stored as formats


@pytest.fixture
def later_osdsc(tmp_path):
    """Run the command with a copy of the package that has one more setting, and another default."""
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "later/osdsc")
    with (copy / "settings.py").open("a") as settings:
        settings.write("\nclass Clustering(Clustering):\n    flavour: str = 'plain'\n    trees: int = 77\n")
    paths = [copy.parent, Path(__file__).parents[2]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def run(*arguments):
        command = [sys.executable, "-m", "osdsc_cli", "run", "sweep.yaml", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("folder", ["half-finished", "written-today"])
def test_a_run_resumes_with_its_own_settings(osdsc, later_osdsc, folder):
    if not Path(folder).exists():
        osdsc("run", "sweep.yaml", "--out", folder)
        Path(folder, "trials/0002/result.json").unlink()
    resumed = later_osdsc("--out", folder)
    assert resumed.returncode == 0 and "1 of 2 trials are already done" in resumed.stderr, resumed.stderr
    settings = json.loads(Path(folder, "trials/0002/result.json").read_text())["trial"]["clustering"]
    assert (settings["trees"], settings["flavour"]) == (10, "plain")


@pytest.mark.parametrize("setting", ["trees=77", "flavour=mint"])
def test_a_setting_that_the_config_names_must_be_the_runs(later_osdsc, setting):
    refused = later_osdsc("--out", "half-finished", "--set", f"clustering.{setting}")
    assert refused.returncode == 2 and f"other settings (clustering.{setting.partition('=')[0]} was" in refused.stderr


def test_a_setting_that_the_config_no_longer_names_is_a_change(osdsc):
    config = Path("finished.yaml")
    config.write_text(config.read_text().replace("clustering: {n_clusters: 3}\n", ""))
    assert "n_clusters was 3, and is now auto" in osdsc("run", config, "--out", "finished", code=2).stderr


def test_a_renamed_setting_is_renamed_wherever_it_is_stored(monkeypatch):
    renamed = {"clustering.n_neighbors": "degree", "emr.workers": "nodes"}
    monkeypatch.setitem(formats.MIGRATIONS, formats.FORMAT, formats.Migration(renamed))
    monkeypatch.setattr(formats, "FORMAT", formats.FORMAT + 1)

    def read(kind, pattern):
        return formats.read_record(RootModel, kind, next(Path("s3").rglob(pattern)).read_bytes(), kind).root

    run, launches, result = read("run", "run.json"), read("launches", "launches.json"), read("result", "0001/*/res*")
    planned = run["experiment"]["trials"][0]
    assert planned["swept"] == planned["chosen"] == {"clustering.degree": 8}
    assert planned["trial"]["clustering"]["degree"] == result["trial"]["clustering"]["degree"] == 8
    assert run["defaults"]["emr.nodes"] == planned["emr"]["nodes"] == launches["launches"][0]["emr"]["nodes"] == 2
    assert {record["format"] for record in (run, launches, result, planned["trial"])} == {formats.FORMAT}
    assert "n_neighbors" not in json.dumps([run, launches, result])
