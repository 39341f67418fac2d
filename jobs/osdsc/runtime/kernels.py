"""Numba kernels: compiled on first use, for the one signature that their annotations state.

A kernel may call helpers from its own module and from `simd`, and no others: those are the sources that key its cache.
"""

import contextlib
import functools
import hashlib
import importlib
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
from numba.core.caching import FunctionCache, _CacheLocator
from numba.core.runtime import rtsys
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
def _cache_folder(module: str) -> Path:
    package = resources.files("osdsc.runtime")
    shared = [(package / name).read_text() for name in ("kernels.py", "simd.py")]
    sources = [inspect.getsource(sys.modules[module]), *shared, numba.__version__]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("OSDSC_KERNEL_CACHE") or home / "osdsc" / "kernels")
    return root / hashlib.sha256("".join(sources).encode()).hexdigest()[:16]


class SourceLocator(_CacheLocator):
    """Keys the cache by source text, not by path, so that a checkout, a wheel and the job's zip share it."""

    def __init__(self, function: Any) -> None:
        self._folder = _cache_folder(function.__module__)
        self._py_file = function.__code__.co_filename

    @classmethod
    def from_function(cls, function: Any, _file: str) -> "SourceLocator":
        return cls(function)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return self._folder.name

    def get_disambiguator(self) -> str:
        return "kernel"

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)


class _QuickCache(FunctionCache):
    """Loads machine code without first importing all that numba could compile, which takes 0.4 s."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # A cache that cannot be written costs only time.
            super().save_overload(signature, result)


def _compile(function: Callable[..., Any]) -> Any:
    global _compile_seconds
    started = time.perf_counter()
    signature = tuple(
        _SCALARS.get(parameter.annotation) or parameter.annotation.__metadata__[0]
        for parameter in inspect.signature(function).parameters.values()
    )
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    others = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{SourceLocator.__name__}"
    dispatcher._cache = _QuickCache(function)
    numba.config.CACHE_LOCATOR_CLASSES = others
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    _compile_seconds += time.perf_counter() - started
    return dispatcher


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
    """Fill the cache with the default method's kernels and those of any module already imported; return how many."""
    importlib.import_module("osdsc.pipeline")
    importlib.import_module("osdsc.features.projection")
    with _lock:
        return len([load() for load in _loaders])
