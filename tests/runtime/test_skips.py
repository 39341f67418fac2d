"""The suite's own rules, on a machine without Java or Chromium."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import subprocess, os, pytest

@pytest.fixture
def spark(): raise AssertionError

def test_by_fixture(spark): ...

@pytest.mark.spark
def test_by_marker(): raise AssertionError

@pytest.mark.browser
def test_browser(): raise AssertionError

@pytest.mark.xfail
def test_known_fault(): raise AssertionError

def test_unmarked():
    assert b"mark.spark" in subprocess.run([os.environ["JAVA_HOME"] + "/bin/java"], capture_output=True).stderr
"""


@pytest.mark.parametrize(
    ("ci", "code", "summary"), [("", 0, "1 passed, 4 skipped, 1 xfailed"), ("true", 1, "1 passed, 1 xfailed, 4 errors")]
)
def test_a_missing_program_is_a_skip_with_its_reason_and_fails_in_ci(tmp_path, ci, code, summary):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers =\n  spark\n  browser\n")
    (tmp_path / "test_programs.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    environment = os.environ | {"PATH": "", "JAVA_HOME": "", "CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-rs", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == code
    for text in summary, "needs Java", "needs chromium":
        assert text in done.stdout
