"""Numba kernels: compiled on first use, for one signature, and cached outside the package.

"""

_compile_seconds = 0.0


def compile_seconds() -> float:
    """Time that this process has spent compiling kernels or loading them from the cache."""
    return _compile_seconds
