"""Numba kernels: compiled on first use, for the one signature that their annotations state.

A kernel's cache is keyed by the source of its own module, of `simd`, and of the modules whose helpers it imports.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted
from numpy.typing import NDArray

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _input(element: Any, dimensions: int = 1) -> Any:
    # Read-only, as Arrow and mmap give them. Writable arrays convert to this, so one signature serves both.
    return types.Array(element, dimensions, "C", readonly=True)


Floats = Annotated[NDArray[np.float32], _input(types.float32)]
FloatRows = Annotated[NDArray[np.float32], _input(types.float32, 2)]
Doubles = Annotated[NDArray[np.float64], _input(types.float64)]
DoubleRows = Annotated[NDArray[np.float64], _input(types.float64, 2)]
Ints = Annotated[NDArray[np.int32], _input(types.int32)]
IntRows = Annotated[NDArray[np.int32], _input(types.int32, 2)]
Longs = Annotated[NDArray[np.int64], _input(types.int64)]
OutFloats = Annotated[NDArray[np.float32], types.float32[::1]]
OutFloatRows = Annotated[NDArray[np.float32], types.float32[:, ::1]]
OutDoubles = Annotated[NDArray[np.float64], types.float64[::1]]
OutDoubleRows = Annotated[NDArray[np.float64], types.float64[:, ::1]]
OutInts = Annotated[NDArray[np.int32], types.int32[::1]]
OutIntRows = Annotated[NDArray[np.int32], types.int32[:, ::1]]
OutLongs = Annotated[NDArray[np.int64], types.int64[::1]]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

_lock = threading.RLock()
_loaders: list[Callable[[], Any]] = []
_compile_seconds = 0.0


def compile_seconds() -> float:
    """Time that this process has spent compiling kernels or loading them from the cache."""
    return _compile_seconds


@functools.cache
def _source_key(module: str) -> str:
    """A hash of source text, not of a path, so that a checkout, a wheel and the job's zip share one cache."""
    package = resources.files("osdsc.runtime")
    shared = [(package / name).read_text("utf-8") for name in ("kernels.py", "quick_cache.py", "simd.py")]
    imported = {value.__module__ for value in vars(sys.modules[module]).values() if is_jitted(value)} - {module}
    sources = [inspect.getsource(sys.modules[module]), *shared, *map(_source_key, sorted(imported)), numba.__version__]
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:16]


def _cache_root() -> Path:
    if chosen := os.environ.get("OSDSC_KERNEL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "osdsc", "kernels")


def _dispatcher(function: Callable[..., Any], cache: bool = False) -> Any:
    return numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, cache=cache)(function)


def _with_quick_cache(function: Callable[..., Any]) -> Any:
    from osdsc.runtime import quick_cache

    dispatcher = _dispatcher(function)
    quick_cache.attach(dispatcher, _cache_root() / _source_key(function.__module__))
    return dispatcher


def _with_public_cache(function: Callable[..., Any]) -> Any:
    # Numba names its files after the function, and by itself would not notice a change to `simd`.
    function.__qualname__ = f"{function.__name__}_{_source_key(function.__module__)}"
    return _dispatcher(function, cache=True)


def _with_emptied_public_cache(function: Callable[..., Any]) -> Any:
    dispatcher = _with_public_cache(function)
    dispatcher.recompile()  # With no signature yet, this only writes an empty index over a damaged one.
    return dispatcher


def _compiled_for(signature: tuple[Any, ...], dispatcher: Any) -> Any:
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def _compile(function: Callable[..., Any]) -> Any:
    global _compile_seconds
    started = time.perf_counter()
    signature = tuple(
        _SCALARS.get(parameter.annotation) or parameter.annotation.__metadata__[0]
        for parameter in inspect.signature(function, eval_str=True).parameters.values()
    )
    try:
        for cached in (_with_quick_cache, _with_public_cache, _with_emptied_public_cache):
            # A cache that fails costs only time. A fault in the kernel itself is raised by the last attempt.
            with contextlib.suppress(Exception):
                return _compiled_for(signature, cached(function))
        return _compiled_for(signature, _dispatcher(function))
    finally:
        _compile_seconds += time.perf_counter() - started


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function that Python calls. It releases the GIL, and an argument of another dtype is a TypeError."""
    compiled = functools.cache(functools.partial(_compile, function))
    _loaders.append(compiled)

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        with _lock:
            dispatcher = compiled()
        return dispatcher(*arguments, **named)

    return call


def helper(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A function that only kernels call. It cannot allocate, and its sums may be reordered so that they vectorise."""
    plain = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}
    return numba.njit(forceinline=True, fastmath={"reassoc", "contract"}, **plain)(function)


def compile_all() -> int:
    """Compile or load the kernels of every module imported so far; return how many."""
    with _lock:
        return len([load() for load in _loaders])
