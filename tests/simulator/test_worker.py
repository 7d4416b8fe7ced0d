import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from auxnav import InputError
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.worker import Worker, gather_results
from tests.helpers.commands import list_child_pids

PARENT_SCRIPT = """
import os, time
from auxnav.simulator.worker import Worker
worker = Worker("the loader")
print(worker.submit_call("", os.getpid).result(), flush=True)
worker.submit_call("", time.sleep, 3600).result()
"""


@pytest.fixture
def worker():
    initial_pids = list_child_pids()
    with closing(Worker("the loader")) as worker:
        yield worker
    assert list_child_pids() <= initial_pids


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_worker_returns_results_despite_printing(worker):
    futures = [
        worker.submit_call("x", print, "noise"),
        worker.submit_call("x", np.arange, 10**6),
        worker.submit_call("x", os.getpid),
    ]
    _, values, pid = gather_results(futures)
    assert values.sum() == 10**6 * (10**6 - 1) // 2
    assert values.flags.writeable
    assert pid != os.getpid()


def test_worker_reports_exceptions_and_keeps_running(worker):
    with pytest.raises(InputError, match=r"a\.glb: the loader raised ValueError: invalid literal") as error:
        worker.submit_call("a.glb", int, "seven").result()
    assert "Traceback" in str(error.value.__cause__)
    with pytest.raises(InputError, match=r"^absent\.navmesh: no such navmesh"):
        worker.submit_call("a.glb", read_navmesh, Path("absent.navmesh")).result()


@pytest.mark.parametrize(
    ("call", "exit_description"),
    [
        ((os.abort,), "was terminated by SIGABRT"),
        ((ctypes.string_at, 0), "was terminated by SIGSEGV"),
        ((os._exit, 3), "exited with status 3"),
    ],
)
def test_gather_results_reports_crash_immediately_with_output(worker, call, exit_description):
    with closing(Worker("another loader")) as busy_worker, pytest.raises(InputError) as error:
        worker.submit_call("x", os.write, 2, b"no EGL device\n")
        gather_results([busy_worker.submit_call("x", time.sleep, 3600), worker.submit_call("a.glb", *call)])
    assert f"a.glb: the loader {exit_description}, after printing: no EGL device" in str(error.value)


def test_worker_ignores_process_group_signals(worker):
    pid = worker.submit_call("x", os.getpid).result()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        os.kill(pid, signal_number)
    assert worker.submit_call("x", os.getpid).result() == pid


def test_worker_exits_after_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT], stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.2)
        parent.kill()
    deadline = time.monotonic() + 30
    while is_running(orphan):
        if time.monotonic() > deadline:
            orphan.kill()
            pytest.fail("the worker is still running")
        time.sleep(0.1)
