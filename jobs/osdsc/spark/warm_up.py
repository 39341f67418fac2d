"""Compile every kernel into the cache, so that no job pays for it: `python -m osdsc.spark.warm_up`. Needs no Spark."""

from collections.abc import Iterator
from importlib import import_module, resources


def kernel_modules(package: str = "osdsc") -> Iterator[str]:
    """Found by their source text: importing every module to ask would load Spark and scikit-learn."""
    for entry in sorted(resources.files(package).iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            if (entry / "__init__.py").is_file():
                yield from kernel_modules(f"{package}.{entry.name}")
        elif entry.name.endswith(".py") and b"\n@kernel" in entry.read_bytes():
            yield f"{package}.{entry.name.removesuffix('.py')}".removesuffix(".__init__")


def warm_up() -> int:
    """Returns the number of kernels."""
    from osdsc.runtime.kernels import compile_all

    # The engine too: a job then imports it while the JVM starts, and a node that cannot fails in its bootstrap.
    for module in ("osdsc.spark.engine", *kernel_modules()):
        import_module(module)
    return compile_all()


if __name__ == "__main__":
    print(f"{warm_up()} kernels are ready")
