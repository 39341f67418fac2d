"""The kernel cache, as one process leaves it for the next."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numba.core.errors import TypingError

from osdsc.runtime.kernels import Floats, kernel
from osdsc.spark.package import package_bytes

MODULE = """
from __future__ import annotations

from osdsc.runtime.kernels import Floats, kernel


@kernel
def scaled_first(values: Floats, factor: float) -> float:
    return values[0] * factor + 1234.5
"""
PROGRAM = """
import sys, numba, numpy
from numba.core import caching, event
settings = lambda: {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()}
before = settings()
%s
from sample import scaled_first
with event.install_recorder("numba:compile") as compilations:
    assert scaled_first(numpy.float32([3]), 2.0) == 1240.5
assert settings() == before
print("compiled" if compilations.buffer else "public" if "numba.np.linalg" in sys.modules else "quick")
"""
NO_LOCATOR_CLASS = "del caching._CacheLocator"
RUNTIME_FAILS = "import numba.core.runtime; numba.core.runtime.rtsys = None"


@pytest.fixture
def run(tmp_path):
    """Call the kernel in a new process, and say where its code came from: compiled, or the quick or public cache."""
    (tmp_path / "source").mkdir()
    (tmp_path / "source/sample.py").write_text(MODULE)

    def run(prelude="", first_on_path=tmp_path / "source", **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")} | {
            "PYTHONPATH": os.pathsep.join([str(first_on_path), *sys.path]),
            "OSDSC_KERNEL_CACHE": str(tmp_path / "quick"),
            "XDG_CACHE_HOME": str(tmp_path / "user"),
            **variables,
        }
        command = [sys.executable, "-c", PROGRAM % prelude]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


def job_zip(folder, edited=None):
    path = folder / "osdsc.zip"
    (folder / "plain.zip").write_bytes(package_bytes())
    with zipfile.ZipFile(folder / "plain.zip") as plain, zipfile.ZipFile(path, "w") as archive:
        for name in plain.namelist():
            archive.writestr(name, plain.read(name) + (b"# Edited.\n" if name == edited else b""))
        archive.writestr("sample.py", MODULE)
    return path


def test_a_checkout_and_the_job_zip_share_the_quick_cache(run, tmp_path):
    no_home = "import pathlib; pathlib.Path.home = None"
    assert run(no_home, XDG_CACHE_HOME="") == "compiled"
    assert run(no_home, job_zip(tmp_path), XDG_CACHE_HOME="") == "quick"


@pytest.mark.parametrize("prelude", ["", NO_LOCATOR_CLASS], ids=["quick", "public"])
def test_a_change_to_the_vector_lanes_compiles_again(run, tmp_path, prelude):
    path = job_zip(tmp_path)
    assert [run(prelude, path), run(prelude, path)] == ["compiled", "public" if prelude else "quick"]
    assert run(prelude, job_zip(tmp_path, edited="osdsc/runtime/simd.py")) == "compiled"


def other_constant(content):
    return content.replace(np.float64(1234.5).tobytes(), np.float64(4321.5).tobytes())


@pytest.mark.parametrize(
    ("prelude", "pattern", "damage"),
    [
        ("", "*.nbi", lambda content: b""),
        ("", "*.nbc", lambda content: content[: len(content) // 2]),
        ("", "*.nbc", other_constant),
        (NO_LOCATOR_CLASS, "*.nbi", lambda content: b""),
        (NO_LOCATOR_CLASS, "*.nbc", lambda content: b""),
    ],
    ids=["empty index", "half the data", "altered machine code", "empty public index", "empty public data"],
)
def test_a_damaged_file_is_compiled_again_and_healed(run, tmp_path, prelude, pattern, damage):
    run(prelude)
    (path,) = tmp_path.rglob(pattern)
    damaged = damage(path.read_bytes())
    if damaged == path.read_bytes():  # Some CPUs keep a constant inside their instructions.
        damaged = damaged.replace(b"\x7fELF", b"\x7fELG").replace(b"\xcf\xfa\xed\xfe", b"\xcf\xfa\xed\xff")
    path.write_bytes(damaged)
    assert [run(prelude), run(prelude)] == ["compiled", "public" if prelude else "quick"]


def test_the_public_cache_serves_when_the_private_interface_fails(run):
    assert [run(RUNTIME_FAILS), run(RUNTIME_FAILS)] == ["compiled", "public"]


def test_the_public_cache_serves_when_the_folder_cannot_be_written(run, tmp_path):
    (tmp_path / "quick").touch()
    assert [run(), run()] == ["compiled", "public"]


def test_a_kernel_runs_with_nowhere_to_cache_it(run, tmp_path):
    for name in "quick", "user":
        (tmp_path / name).touch()
    assert run(first_on_path=job_zip(tmp_path)) == "compiled"


def test_a_fault_in_a_kernel_is_not_taken_for_one_in_a_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("OSDSC_KERNEL_CACHE", str(tmp_path))
    monkeypatch.setattr("osdsc.runtime.kernels._loaders", [])

    @kernel
    def faulty(values: Floats) -> float:
        return values.no_such_attribute

    with pytest.raises(TypingError, match="no_such_attribute"):
        faulty(np.float32([1]))
