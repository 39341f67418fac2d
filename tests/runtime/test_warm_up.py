import os
import subprocess
import sys
import zipfile

from osdsc.spark.package import package_bytes
from osdsc.spark.warm_up import kernel_modules

EVERY_KERNEL = """
import importlib, pkgutil, osdsc
from osdsc.runtime import kernels
declare = kernels.kernel
kernels.kernel = lambda function: print(function.__module__) or declare(function)
for module in pkgutil.walk_packages(osdsc.__path__, "osdsc."):
    importlib.import_module(module.name)
"""


def printed(program, *first_on_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*first_on_path, *sys.path])}
    return set(subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split())


def test_the_modules_found_are_those_that_declare_kernels():
    assert set(kernel_modules()) == printed(EVERY_KERNEL) != set()


def test_a_module_that_nothing_imports_is_found_in_the_job_zip(tmp_path):
    path = tmp_path / "osdsc.zip"
    path.write_bytes(package_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("osdsc/labels/added.py", "\n@kernel\ndef added() -> None: ...\n")
    found = printed("from osdsc.spark.warm_up import kernel_modules; print(*kernel_modules())", str(path))
    assert found == {*kernel_modules(), "osdsc.labels.added"}


def test_cached_kernels_load_without_scipys_linear_algebra():
    program = "import sys; from osdsc.spark.warm_up import warm_up; warm_up(); print(*sys.modules)"
    printed(program)  # Compiling does need it.
    assert "scipy.linalg" not in printed(program)
