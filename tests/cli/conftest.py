import csv
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from osdsc_cli.main import cli


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def osdsc():
    """Run a command line, and require its exit code."""

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def blobs(in_scratch_folder):
    """x.npy and x.csv hold three far blobs, of 150, 100 and 50 rows. Returns their labels, as does truth.npy."""
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat([0, 1, 2], [150, 100, 50]))
    points = rng.normal(size=(300, 3)) + 20 * np.eye(3)[truth]
    np.save("x.npy", points)
    np.save("truth.npy", truth)
    with Path("x.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["name", "a", "b", "c", "kind"])
        writer.writerows([f"{row:05}", *points[row], "xyz"[truth[row]]] for row in range(300))
    return truth


@pytest.fixture
def config():
    def write(text, name="c.yaml"):
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def read_csv():
    return lambda path: list(csv.DictReader(Path(path).read_text().splitlines()))
