"""Sets the thread counts of numba and torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

THREAD_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")

_assigned_thread_count: int | None = None


@cache
def get_usable_core_count() -> int:
    """Return the core count within the cgroup's CPU quota, which numba, torch and `os.cpu_count` ignore."""
    from loky import cpu_count

    return cpu_count()


def limit_threads() -> None:
    """Default `THREAD_VARIABLES` to the usable core count. Values that the user has set are kept.

    This has no effect after numba is imported, since numba rejects a later change.
    """
    if "numba" not in sys.modules and get_usable_core_count() < (os.cpu_count() or 1):
        for name in THREAD_VARIABLES:
            os.environ.setdefault(name, str(get_usable_core_count()))


def set_thread_counts(numba_thread_count: int, torch_thread_count: int) -> None:
    """Set numba's count first: its OpenMP layer overwrites the count in the runtime that torch shares."""
    global _assigned_thread_count
    import numba
    import torch

    numba.set_num_threads(numba_thread_count)
    torch.set_num_threads(torch_thread_count)
    _assigned_thread_count = max(numba_thread_count, torch_thread_count)


@contextmanager
def use_thread_count(thread_count: int) -> Iterator[None]:
    """Run torch, and numba within its own limit, on `thread_count` threads in this context."""
    global _assigned_thread_count
    import numba
    import torch

    previous_assigned_count = _assigned_thread_count
    previous_torch_count = torch.get_num_threads()  # Read it first, since numba may start its threads.
    previous_numba_count = numba.get_num_threads()
    set_thread_counts(min(thread_count, previous_numba_count), thread_count)
    try:
        yield
    finally:
        set_thread_counts(previous_numba_count, previous_torch_count)
        _assigned_thread_count = previous_assigned_count


def get_thread_count() -> int:
    """Return an upper bound on the process's compute threads. Unlike numba's, it is not thread-local."""
    values = [os.environ.get(name, "") for name in THREAD_VARIABLES]
    return _assigned_thread_count or max(
        int(value) if value.isdecimal() else get_usable_core_count() for value in values
    )
