"""Compile every kernel into the cache, so that no job pays for it: `python -m osdsc.spark.warm_up`. Needs no Spark."""

from importlib import import_module


def warm_up() -> int:
    """Returns the number of kernels."""
    from osdsc.runtime.kernels import compile_all

    import_module("osdsc.spark.engine")  # A kernel is known once its module is imported.
    return compile_all()


if __name__ == "__main__":
    print(f"{warm_up()} kernels are ready")
