"""Measures the memory of a running command."""

from contextlib import suppress

import psutil


def get_resident_gib(process: psutil.Process) -> float:
    """Return the RSS of `process` and its children. `ru_maxrss` would include the parent's at the fork."""
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in (process, *process.children())) / 2**30
    return 0
