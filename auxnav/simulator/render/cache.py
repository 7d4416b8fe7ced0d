"""A size-limited disk cache of BVHs and shading data.

Training visits its scenes cyclically, so LRU eviction would remove each entry just before its next use. A
full cache therefore stops growing. It evicts only expired entries, and shading data in favor of BVHs, which
save far more time per byte.
"""

from __future__ import annotations

import hashlib
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from auxnav.common.cache_directory import get_cache_directory
from auxnav.common.errors import ConfigError
from auxnav.simulator import frame_rotation, jit
from auxnav.simulator.render.bvh import Bvh
from auxnav.simulator.render.materials import ShadingData

LIMIT_ENVIRONMENT_VARIABLE = "AUXNAV_SCENE_CACHE_GIB"
DEFAULT_LIMIT_GIB = 32

_MAX_SHADING_FRACTION = 0.25  # Of the size limit.
# The cache leaves this much of the disk free: the smaller of a size and a fraction of the disk.
_RESERVED_DISK_BYTES = 10 << 30
_RESERVED_DISK_FRACTION = 0.1
_EXPIRY_SECONDS = 14 * 24 * 3600  # Since an entry's last use.
_MIN_SOURCE_BYTES = 1 << 20  # Smaller meshes are prepared in milliseconds, and are not cached.
# Excludes a 16,384² texture with all its mip levels: a few would displace a whole training split.
_MAX_SHADING_ENTRY_BYTES = 1 << 30
_MAX_ARCHIVE_OVERHEAD_BYTES = 4096
_LOCK_TIMEOUT_SECONDS = 2

# Earlier releases use the same file names, so the limit and the expiry apply to their entries too.
_SUFFIXES_BY_TYPE = {Bvh: ".tree.npz", ShadingData: ".surfaces.npz"}
_DIGEST_LENGTH = 24
_CACHE_FILE_PATTERN = re.compile(rf"[0-9a-f]{{{_DIGEST_LENGTH}}}\.(tree|surfaces)\.\w+")


class CacheEntry[Arrays: (Bvh, ShadingData)]:
    """The BVH or the shading data of one mesh. A change to its files or to this code invalidates it."""

    def __init__(self, source_paths: Sequence[Path], arrays_type: type[Arrays], variant: str) -> None:
        """`source_paths[0]` is the mesh. `variant` encodes all other parameters; each has its own entry."""
        self._arrays_type: type[Arrays] = arrays_type
        name = _compute_digest(os.fsencode(f"{source_paths[0].resolve()} {variant}"))
        self._path: Path = get_cache_directory() / "scenes" / (name + _SUFFIXES_BY_TYPE[arrays_type])
        statuses = {os.path.realpath(path): path.stat() for path in source_paths if os.path.isfile(path)}
        source_bytes = sum(status.st_size for status in statuses.values())
        self._is_cacheable: bool = source_bytes >= _MIN_SOURCE_BYTES
        file_versions = [
            (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            for path, status in statuses.items()
        ]
        self._version = _compute_digest(ascii([file_versions, _compute_code_digest()]).encode())

    def load_or_build_arrays(self, build_arrays: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays. On a miss, return `build_arrays()` and cache it if there is space."""
        if not self._is_cacheable:
            return build_arrays()
        arrays = self._read_arrays()
        if arrays is None:
            arrays = build_arrays()
            # A cache that is full, locked or read-only costs only time. filelock's timeout is an OSError.
            with suppress(OSError):
                self._store_arrays(arrays)
        return arrays

    def _read_arrays(self) -> Arrays | None:
        """Return None for a missing, stale or damaged entry.

        The archive's CRCs detect damage, which matters because the kernels do not check indices.
        """
        try:
            with self._path.open("rb") as file, np.load(file) as archive:
                if archive["version"] != self._version:
                    return None
                arrays = self._arrays_type(*(archive[field] for field in self._arrays_type._fields))
        except Exception:  # zipfile and NumPy raise many exception types for damaged files.
            return None
        with suppress(OSError):
            os.utime(self._path)
        return arrays

    def _store_arrays(self, arrays: Arrays) -> None:
        directory = self._path.parent
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS):
            self._path.unlink(missing_ok=True)
            size_bytes = sum(array.nbytes for array in arrays) + _MAX_ARCHIVE_OVERHEAD_BYTES
            if not _reserve_space(directory, size_bytes, is_bvh=self._arrays_type is Bvh):
                return
            partial_path = self._path.with_suffix(".partial")
            try:
                with partial_path.open("wb") as file:
                    np.savez(file, version=self._version, **arrays._asdict())
                partial_path.replace(self._path)
            finally:
                partial_path.unlink(missing_ok=True)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


@cache
def _compute_code_digest() -> str:
    """Hash the code that determines an entry's content: this package, and two modules that it imports."""
    paths = [*sorted(Path(__file__).parent.rglob("*.py")), Path(frame_rotation.__file__), Path(jit.__file__)]
    return _compute_digest(b"".join(path.read_bytes() for path in paths))


def _read_limit_bytes() -> float:
    limit_gib = os.environ.get(LIMIT_ENVIRONMENT_VARIABLE) or DEFAULT_LIMIT_GIB
    with suppress(ValueError):
        if 0 <= float(limit_gib) < math.inf:
            return float(limit_gib) * 2**30
    hint = "Set it to a number of GiB, or to 0 to disable the cache."
    raise ConfigError(LIMIT_ENVIRONMENT_VARIABLE, f"{limit_gib!r} is not a size", hint)


def _prune_entries(directory: Path) -> dict[Path, int]:
    """Delete expired and incomplete entries, and return the size in bytes of each remaining one.

    The caller holds the lock, so a file with another suffix is from a killed process or an older version.
    """
    sizes_by_path = {}
    for path in directory.iterdir():
        if not _CACHE_FILE_PATTERN.fullmatch(path.name):
            continue
        status = path.stat()
        is_complete = path.name.endswith(tuple(_SUFFIXES_BY_TYPE.values()))
        if is_complete and time.time() - status.st_mtime <= _EXPIRY_SECONDS:
            sizes_by_path[path] = status.st_size
        else:
            path.unlink()
    return sizes_by_path


def _reserve_space(directory: Path, size_bytes: int, is_bvh: bool) -> bool:
    """Return whether a new entry of `size_bytes` fits. A BVH evicts shading data, the largest first."""
    limit_bytes = _read_limit_bytes()
    sizes_by_path = _prune_entries(directory)
    shading_paths = [path for path in sizes_by_path if path.name.endswith(_SUFFIXES_BY_TYPE[ShadingData])]
    shading_bytes = sum(sizes_by_path[path] for path in shading_paths)
    disk_usage = shutil.disk_usage(directory)
    reserved_bytes = min(_RESERVED_DISK_BYTES, disk_usage.total * _RESERVED_DISK_FRACTION)
    available_bytes = min(limit_bytes - sum(sizes_by_path.values()), disk_usage.free - reserved_bytes)
    if not is_bvh:
        shading_quota_bytes = limit_bytes * _MAX_SHADING_FRACTION - shading_bytes
        return size_bytes <= min(available_bytes, shading_quota_bytes, _MAX_SHADING_ENTRY_BYTES)
    if size_bytes > available_bytes + shading_bytes:
        return False
    for path in sorted(shading_paths, key=sizes_by_path.__getitem__, reverse=True):
        if size_bytes <= available_bytes:
            break
        path.unlink()
        available_bytes += sizes_by_path[path]
    return True
