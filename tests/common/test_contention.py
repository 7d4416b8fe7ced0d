import os
import subprocess
import sys

import pytest

from auxnav.common.contention import CpuSample, is_contended, update_throttle
from auxnav.common.threads import THREAD_VARIABLES

# Prints torch's and numba's thread counts in a study's worker, and then the CPU seconds that an idle OpenMP
# thread spends spinning: by default, while throttled, and after the throttle is closed.
PROBE = """
import threading, time
import numba, torch
from auxnav.common.contention import SpinThrottle, find_openmp_libraries
from auxnav.training.studies.resources import WorkerSlot
from auxnav.training.studies.scheduler import _initialize_worker

_initialize_worker(WorkerSlot(None, 1), lambda: None)
print(torch.get_num_threads(), numba.get_num_threads())
torch.set_num_threads(2)
values = torch.zeros(1 << 17)

def measure_spin_seconds():
    time.sleep(0.1)
    start_seconds = time.process_time() - time.thread_time()
    for _ in range(10):
        values.add_(1)
        time.sleep(0.02)
    return time.process_time() - time.thread_time() - start_seconds

default_seconds = measure_spin_seconds()
throttle = SpinThrottle(find_openmp_libraries())
throttled_seconds = measure_spin_seconds()
throttle.close()
print(default_seconds, throttled_seconds, measure_spin_seconds())
"""


@pytest.fixture(scope="module")
def probe_lines():
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs libgomp and two cores")
    excluded_names = (*THREAD_VARIABLES, "GOMP_SPINCOUNT", "OMP_WAIT_POLICY")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    return subprocess.check_output([sys.executable, "-c", PROBE], env=environment, text=True).splitlines()


def test_study_worker_keeps_assigned_thread_count(probe_lines):
    assert probe_lines[0] == "1 1"


def test_spin_throttle_stops_spinning_until_closed(probe_lines):
    default_seconds, throttled_seconds, restored_seconds = map(float, probe_lines[1].split())
    assert 2 * throttled_seconds < min(default_seconds, restored_seconds)


@pytest.mark.parametrize(
    ("other_process_cores", "spare_core_count", "expected"),
    [(0.05, 0, False), (0.5, 0, True), (4.1, 4, False), (5, 4, True)],
)
def test_is_contended_compares_other_processes_with_spare_cores(
    other_process_cores, spare_core_count, expected
):
    previous = CpuSample(wall_seconds=10, busy_seconds=100, process_seconds=5)
    current = CpuSample(wall_seconds=12, busy_seconds=103 + 2 * other_process_cores, process_seconds=8)
    assert is_contended(previous, current, spare_core_count) == expected


def test_update_throttle_covers_library_that_loads_later(monkeypatch):
    throttled_libraries = []
    monkeypatch.setattr(
        "auxnav.common.contention.SpinThrottle._keep_teams_alive",
        lambda _, libraries: throttled_libraries.append(libraries),
    )
    throttle = None
    for libraries in ([], ["torch"], ["torch"], ["numba", "torch"], []):
        throttle = update_throttle(throttle, libraries)
    assert throttle is None
    assert throttled_libraries == [["torch"], ["numba", "torch"]]
