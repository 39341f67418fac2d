"""Compile every kernel into the cache, so that no job pays for it: `python -m osdsc.spark.warm_up`. Needs no Spark."""

import osdsc.spark.engine  # noqa: F401 (a kernel is known once its module is imported)
from osdsc.compiled import compile_all, compile_seconds

if __name__ == "__main__":
    print(f"{compile_all()} kernels are ready, after {compile_seconds():.1f} s")
