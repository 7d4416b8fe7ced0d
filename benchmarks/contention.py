"""Measures training speed alone and beside busy processes. Needs an otherwise idle machine with ./data."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from auxnav.common.threads import THREAD_VARIABLES

UPDATE_STEPS = 8192  # of the recipe `pointnav`
POLL_INTERVAL_SECONDS = 0.02
WARM_UP_TIMEOUT_SECONDS = 600  # includes compilation if the cache is empty


class Scenario(NamedTuple):
    busy_process_count: int
    round_count: int
    updates_per_round: int
    timeout_seconds: float  # of one round


SCENARIOS = (Scenario(0, 4, 2, 10), Scenario(1, 1, 3, 20), Scenario(4, 1, 2, 25))


class Measurement(NamedTuple):
    update_count: int
    wall_seconds: float
    cpu_seconds: float


def remove_thread_variables() -> dict[str, str]:
    """A copy of the environment without the variables that configure threading."""
    prefixes = ("OMP_", "GOMP_", "MKL_NUM_THREADS", *THREAD_VARIABLES)
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


@contextmanager
def run_process(command: Sequence[str], environment: dict[str, str] | None = None) -> Iterator[psutil.Popen]:
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


class Training:
    """An `auxnav train` that is suspended between measurements, so that several can alternate."""

    def __init__(self, python: str, stack: ExitStack, environment: dict[str, str]) -> None:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        self._metrics_file = Path(directory, "metrics.jsonl")
        # -P keeps the working directory's auxnav from shadowing the interpreter's own.
        self._command = [python, "-P", "-m", "auxnav", "train", "pointnav", "device=cpu", "--out", directory]
        self._process = stack.enter_context(run_process(self._command, environment))

    def measure_updates(self, update_count: int, timeout_seconds: float) -> Measurement:
        """Times whole updates. If none ends before the timeout, `update_count` is 0."""
        initial_count = self._count_updates()
        start_time = time.perf_counter()
        start_cpu_seconds = self._get_cpu_seconds()
        measurement = Measurement(0, timeout_seconds, 0)
        self._process.send_signal(signal.SIGCONT)
        while measurement.update_count < update_count and time.perf_counter() - start_time < timeout_seconds:
            time.sleep(POLL_INTERVAL_SECONDS)
            if self._process.poll() is not None:
                sys.exit(f"This command failed: {' '.join(self._command)}")
            completed_count = self._count_updates() - initial_count
            if completed_count > measurement.update_count:
                cpu_seconds = self._get_cpu_seconds() - start_cpu_seconds
                measurement = Measurement(completed_count, time.perf_counter() - start_time, cpu_seconds)
        self._process.send_signal(signal.SIGSTOP)
        return measurement

    def _count_updates(self) -> int:
        return self._metrics_file.read_bytes().count(b"\n") if self._metrics_file.exists() else 0

    def _get_cpu_seconds(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system


def measure_scenario(trainings: dict[str, Training], scenario: Scenario) -> dict[str, Measurement]:
    """Alternates between the trainings, so that a drift in the machine's speed affects all of them."""
    rounds: dict[str, list[Measurement]] = {name: [] for name in trainings}
    with ExitStack() as stack:
        for _ in range(scenario.busy_process_count):
            stack.enter_context(run_process([sys.executable, "-c", "while True: pass"]))
        for _ in range(scenario.round_count):
            for name, training in trainings.items():
                rounds[name].append(
                    training.measure_updates(scenario.updates_per_round, scenario.timeout_seconds)
                )
    return {
        name: Measurement(*map(sum, zip(*measurements, strict=True))) for name, measurements in rounds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="PYTHON", help="an interpreter with another version of auxnav")
    arguments = parser.parse_args()
    interpreters = {"this checkout": sys.executable}
    if arguments.baseline:
        interpreters["baseline"] = arguments.baseline
    with ExitStack() as stack:
        trainings = {}
        for name, python in interpreters.items():
            trainings[name] = Training(python, stack, remove_thread_variables())
            trainings[name].measure_updates(2, WARM_UP_TIMEOUT_SECONDS)
        print("| Version | Busy processes | Steps/s | Of its idle speed | Cores used |")
        print("|---|---|---|---|---|")
        idle_rates: dict[str, float] = {}
        for scenario in SCENARIOS:
            for name, measurement in measure_scenario(trainings, scenario).items():
                rate = max(measurement.update_count, 1) * UPDATE_STEPS / measurement.wall_seconds
                fraction = rate / idle_rates.setdefault(name, rate)
                bound = "" if measurement.update_count else "< "
                core_count = f"{measurement.cpu_seconds / measurement.wall_seconds:.2f}" if not bound else ""
                cells = (name, scenario.busy_process_count, f"{bound}{rate:,.0f}", f"{bound}{fraction:.0%}")
                print("|", " | ".join(map(str, (*cells, core_count))), "|", flush=True)


if __name__ == "__main__":
    main()
