"""Keys numba's on-disk cache by all of a kernel's sources, and recovers from damaged cache files."""

from __future__ import annotations

import hashlib
import numbers
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.core.caching import IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

from auxnav.common.cache_directory import CACHE_DIRECTORY_HINT, get_cache_directory
from auxnav.common.errors import OutputError

_DIGEST_LENGTH = 16
_PACKAGE_PREFIX = "auxnav."


@contextmanager
def use_code_cache(function: Callable[..., object]) -> Iterator[None]:
    """Cache the dispatchers that are created in this context in a directory named by `function`'s digest.

    numba itself detects changes only in the file of an entry point. It reads `CACHE_DIR` when it creates a
    dispatcher, so the user's setting is restored afterward.
    """
    numba_config: Any = numba.config
    previous_directory = numba_config.CACHE_DIR
    numba_config.CACHE_DIR = str(get_cache_directory() / "code" / compute_source_digest(function))
    try:
        yield
    except RuntimeError as error:
        reason = "cannot write compiled code to this cache directory"
        raise OutputError(get_cache_directory(), reason, CACHE_DIRECTORY_HINT) from error
    finally:
        numba_config.CACHE_DIR = previous_directory


def compute_source_digest(function: Callable[..., object]) -> str:
    """Hash the source files and the constants that numba can compile into `function`.

    A constant is a global with an uppercase name. Its value is hashed, so its defining file need not be.
    """
    digest = hashlib.sha256()
    for module in find_source_modules(function):
        digest.update(Path(str(module.__file__)).read_bytes())
        for name, value in vars(module).items():
            if name.isupper():
                digest.update(_format_constant(value).encode())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def find_source_modules(function: Callable[..., object]) -> list[ModuleType]:
    """Return the module of `function`, and the auxnav modules that its compiled code can depend on.

    Two kinds of import are followed, transitively: a whole module, and any name from a module that has numba
    functions of its own or imports numba.
    """
    modules = [sys.modules[function.__module__]]
    for module in modules:  # The list grows during the iteration.
        for value in list(vars(module).values()):
            is_module = isinstance(value, ModuleType)
            name = value.__name__ if is_module else str(getattr(value, "__module__", ""))
            dependency = sys.modules.get(name)
            if not name.startswith(_PACKAGE_PREFIX) or dependency is None or dependency in modules:
                continue
            if is_module or _has_compiled_code(dependency):
                modules.append(dependency)
    return modules


def _has_compiled_code(module: ModuleType) -> bool:
    values = vars(module).values()
    return any(isinstance(value, Dispatcher) or value is numba or value is types for value in values)


def _format_constant(value: object) -> str:
    """Return text that identifies a number, string, dtype, array or tuple, and "" for any other value."""
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.tolist()))
    if isinstance(value, tuple):
        return repr([_format_constant(element) for element in value])
    return repr(value) if isinstance(value, numbers.Number | np.generic | str | np.dtype) else ""


class _VerifiedCacheFile:
    """Adds a checksum and the key to each of numba's cache files.

    numba does not sync its writes, so a crash can truncate a file. It does not lock its index either, so
    concurrent processes can assign one file to two keys, which differ in the signature or the processor.
    """

    def __init__(self, cache_file: IndexDataCacheFile) -> None:
        self._cache_file = cache_file

    def load(self, key: Hashable) -> object:
        """Return the entry for `key`, or None to make numba compile. LLVM aborts on damaged machine code."""
        try:
            entry = self._cache_file.load(key)
            if entry is None:
                return None
            stored_key, checksum, payload = entry
            is_valid = stored_key == key and hashlib.sha256(payload).digest() == checksum
            return pickle.loads(payload) if is_valid else None
        except Exception:  # Unpickling damaged bytes can raise any exception type.
            self.flush()
            return None

    def save(self, key: Hashable, entry: object) -> None:
        """Write `entry`. After a failure, such as a full disk, the next process compiles again."""
        payload = dumps(entry)
        with suppress(Exception):
            self._cache_file.save(key, (key, hashlib.sha256(payload).digest(), payload))

    def flush(self) -> None:
        with suppress(OSError):
            self._cache_file.flush()


def enable_cache_checksums(dispatcher: object) -> None:
    """Verify the on-disk cache of a numba or numba-cuda `dispatcher`, if it has one."""
    cache: Any = getattr(dispatcher, "_cache", None)
    if hasattr(cache, "_cache_file"):
        cache._cache_file = _VerifiedCacheFile(cache._cache_file)
