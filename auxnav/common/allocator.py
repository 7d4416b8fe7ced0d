"""Controls when Python collects garbage, and when glibc returns freed memory to the operating system."""

from __future__ import annotations

import atexit
import ctypes
import gc
import platform

# Parameters of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_THRESHOLD_BYTES = 1 << 30
_COLLECTION_THRESHOLD_OBJECT_COUNT = 50_000


def reuse_freed_memory() -> None:
    """Keep freed blocks in the heap.

    By default glibc unmaps each large tensor, and the page faults of the next allocation slow training.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _THRESHOLD_BYTES)


def reduce_garbage_collection() -> None:
    """Collect less often. Importing torch and numba otherwise triggers several full collections."""
    gc.set_threshold(_COLLECTION_THRESHOLD_OBJECT_COUNT)


def skip_final_garbage_collection() -> None:
    """Exit a second sooner. Objects in cycles are not finalized, so no user's code may have open files."""
    atexit.register(gc.freeze)


def release_freed_memory() -> None:
    """Return the heap's free pages to the system, including those that `reuse_freed_memory` retains."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
