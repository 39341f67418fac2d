"""The only module that uses numba's private cache interface. If anything here raises, `kernels` uses the public cache.

The public one first imports all that numba could compile, which takes 0.4 s, and is keyed by a source file's path.
"""

import pickle
import zlib
from pathlib import Path
from typing import Any

from numba.core import caching, serialize
from numba.core.runtime import rtsys


def attach(dispatcher: Any, folder: Path) -> None:
    """Keep the dispatcher's machine code in `folder`, whose name must change whenever its sources do."""

    class Locator(caching._CacheLocator):
        _py_file = dispatcher.py_func.__code__.co_filename

        @classmethod
        def from_function(cls, _function: Any, _file: str) -> Any:
            return cls()

        def get_cache_path(self) -> str:
            return str(folder)

        def get_source_stamp(self) -> str:
            return folder.name

        def get_disambiguator(self) -> str:
            return "kernel"

    class Entries(caching.CompileResultCacheImpl):
        _locator_classes = (Locator,)

        def reduce(self, result: Any) -> tuple[bytes, int]:
            # Damaged machine code can still unpickle, and would then crash or compute something else.
            packed = serialize.dumps(super().reduce(result))
            return packed, zlib.crc32(packed)

    class Cache(_QuickCache):
        _impl_class = Entries

    if not isinstance(dispatcher._cache, caching.NullCache):
        raise TypeError("numba keeps its cache elsewhere")
    dispatcher._cache = Cache(dispatcher.py_func)


class _QuickCache(caching.FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        load, key = self._cache_file.load, self._index_key(signature, context.codegen())
        try:
            entry = load(key)
            damaged = entry is not None and zlib.crc32(entry[0]) != entry[1]
        except Exception:  # Unpickling a damaged file can raise anything.
            damaged = True
        if damaged:
            self.flush()
        elif entry is not None:
            return self._impl.rebuild(context, pickle.loads(entry[0]))
        self._impl.locator.ensure_cache_path()  # Give way before compiling, if the result could not be kept.
        return None
