"""Stops idle OpenMP threads from spinning while other processes compete for the cores.

torch and numba run on libgomp, whose threads spin for 300,000 iterations (milliseconds) at every barrier.
That is fastest on an idle machine. When one thread is descheduled, however, the others spend whole time
slices waiting for it, thousands of times per update.

libgomp reads GOMP_SPINCOUNT only at load time, but it spins for just 100 iterations whenever it manages more
threads than there are CPUs. A sleeping team of extra threads therefore switches the spin count at run time.
No thread count changes, so no floating-point result depends on the machine's load.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from auxnav.common.threads import get_thread_count

_SAMPLE_INTERVAL_SECONDS = 0.25
# Other processes must use this many cores beyond those that this process leaves free.
_CONTENTION_THRESHOLD_CORES = 0.25
# Columns of a `cpuN` line in /proc/stat: user, nice, system, irq and softirq.
_BUSY_COLUMNS = (1, 2, 3, 6, 7)


class CpuSample(NamedTuple):
    wall_seconds: float
    busy_seconds: float  # of all processes, on the cores that this process may use
    process_seconds: float


def read_cpu_sample() -> CpuSample:
    core_names = {f"cpu{index}" for index in os.sched_getaffinity(0)}
    rows = [line.split(maxsplit=8) for line in Path("/proc/stat").read_text().splitlines()]
    busy_ticks = sum(int(row[column]) for row in rows if row[0] in core_names for column in _BUSY_COLUMNS)
    return CpuSample(time.monotonic(), busy_ticks / os.sysconf("SC_CLK_TCK"), time.process_time())


def is_contended(previous: CpuSample, current: CpuSample, spare_core_count: int) -> bool:
    """Return whether other processes used more than `spare_core_count` cores between the two samples.

    This process's CPU time is excluded, so that switching the spin count does not feed back into the result.
    """
    wall_seconds = current.wall_seconds - previous.wall_seconds
    busy_seconds = current.busy_seconds - previous.busy_seconds
    process_seconds = current.process_seconds - previous.process_seconds
    return (busy_seconds - process_seconds) / wall_seconds > spare_core_count + _CONTENTION_THRESHOLD_CORES


def find_openmp_libraries() -> list[str]:
    """Return the paths of the loaded copies of libgomp. torch bundles one, and numba links the system's."""
    mappings = Path("/proc/self/maps").read_text().splitlines()
    paths = {Path(line.split(maxsplit=5)[-1]) for line in mappings if "libgomp" in line}
    return sorted(str(path) for path in paths if path.name.startswith("libgomp") and path.exists())


class SpinThrottle:
    """Keeps a sleeping team in each of `libraries` until it is closed."""

    def __init__(self, libraries: list[str]) -> None:
        self.libraries = libraries
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_teams_alive, args=(libraries,), daemon=True)
        self._thread.start()

    def close(self) -> None:
        """libgomp frees a team when the thread that created it exits."""
        self._closed.set()
        self._thread.join()

    def _keep_teams_alive(self, libraries: list[str]) -> None:
        team_size = len(os.sched_getaffinity(0)) + 1
        for library in libraries:
            # GOMP_parallel(function, argument, thread count, flags), with a function that has no effect
            ctypes.CDLL(library).GOMP_parallel(ctypes.CDLL(None).getpid, None, team_size, 0)
        self._closed.wait()


@cache
def start_contention_monitor() -> None:
    """Start the monitor's daemon thread, once per process."""
    if sys.platform == "linux":
        threading.Thread(target=_monitor_contention, name="contention monitor", daemon=True).start()


def _monitor_contention() -> None:
    throttle: SpinThrottle | None = None
    current = read_cpu_sample()
    while True:
        time.sleep(_SAMPLE_INTERVAL_SECONDS)
        previous = current
        current = read_cpu_sample()
        thread_count = get_thread_count()
        spare_core_count = max(len(os.sched_getaffinity(0)) - thread_count, 0)
        needs_throttle = thread_count > 1 and is_contended(previous, current, spare_core_count)
        throttle = update_throttle(throttle, find_openmp_libraries() if needs_throttle else [])


def update_throttle(throttle: SpinThrottle | None, libraries: list[str]) -> SpinThrottle | None:
    """Return a throttle for exactly `libraries`. numba loads its copy seconds after torch does."""
    if throttle and throttle.libraries == libraries:
        return throttle
    if throttle:
        throttle.close()
    return SpinThrottle(libraries) if libraries else None
