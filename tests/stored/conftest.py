import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import osdsc, read_csv
from tests.emr.conftest import stand_in, user

__all__ = ["osdsc", "read_csv", "stand_in", "user"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Work in a copy, since opening a run writes to its folder."""
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
