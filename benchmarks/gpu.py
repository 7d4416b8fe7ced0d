"""Run the GPU tests, benchmark rows and profiles. A failure is reported, and the later sections still run."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings, load_recipe
from auxnav.local_eval.metrics_log import read_metrics
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.measures import SCORE_KEYS

BENCHMARKS = Path(__file__).parent
SECTIONS = "tests", "training", "evaluation", "profile"

_WARM_UP_UPDATES = 3
_TIMEOUT_SECONDS = 180
_MAX_SCORE_DIFFERENCE = 0.005
_ERROR_TAIL_LENGTH = 3000
_FALLBACK_MESSAGES = "the CPU simulates", "without CUDA graphs"


class TrainingRow(NamedTuple):
    recipe: str
    update_count: int
    uses_dense_scenes: bool = False


TRAINING_ROWS = (
    TrainingRow("pointnav-gpu", 24),
    TrainingRow("pointnav-gpu", 16, uses_dense_scenes=True),
    TrainingRow("multion-gpu", 12),
    TrainingRow("pointnav-paper-gpu", 7),
)
EVALUATED_AGENTS = {"pretrained:pointnav": 1000, "pretrained:multion": 200}  # with their episode counts
PROFILED_RECIPES = "pointnav-gpu", "multion-gpu"


def run_python(*arguments: object) -> str:
    """Returns the output. Raises if the command fails or falls back from the GPU path."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    if result.returncode or any(message in result.stderr for message in _FALLBACK_MESSAGES):
        output = (result.stdout + result.stderr)[-_ERROR_TAIL_LENGTH:]
        raise RuntimeError(f"{' '.join(command)} exited with status {result.returncode}:\n{output}")
    return result.stdout


def write_dense_scenes() -> list[str]:
    """Returns the overrides that train in them."""
    return run_python(BENCHMARKS / "dense_scenes.py").split()


def run_tests() -> None:
    tests = [BENCHMARKS.parent / "tests" / name for name in ("test_cuda.py", "training/test_plugin_runs.py")]
    print(run_python("-m", "pytest", "--quiet", "--tb=short", "--numprocesses=3", "-m", "gpu", *tests))


def measure_training(row: TrainingRow, overrides: Sequence[str]) -> None:
    """`auxnav train` from its third update to its last, and the validation that follows."""
    if row.uses_dense_scenes:
        overrides = [*write_dense_scenes(), *overrides]
    ppo = load_recipe(row.recipe, overrides).ppo
    step_count = row.update_count * ppo.environment_count * ppo.rollout_steps
    with tempfile.TemporaryDirectory() as directory:
        run_python("-m", "auxnav", "train", row.recipe, *overrides, "--steps", step_count, "--out", directory)
        updates = read_metrics(Path(directory))
    first = updates[_WARM_UP_UPDATES - 1]
    last = updates[-1]
    validation_seconds = last["time/validating"]
    rate = (last["step"] - first["step"]) / (last["seconds"] - validation_seconds - first["seconds"])
    scenes = " in 500,000-triangle scenes" if row.uses_dense_scenes else ""
    print(f"{row.recipe}{scenes}: {rate:,.0f} steps/s, and {validation_seconds:.1f} s for a validation")


def compare_evaluations(agent: str, episode_count: int, devices: Sequence[str]) -> None:
    summaries = []
    for device in devices:
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            options = "--limit", episode_count, "--device", device, "--out", directory
            run_python("-m", "auxnav", "eval", agent, *options)
            seconds = time.perf_counter() - start_time
            summaries.append(json.loads(Path(directory, "summary.json").read_text()))
        scores = ", ".join(f"{key} {summaries[-1][key]:.4f}" for key in SCORE_KEYS)
        print(f"{agent}, {episode_count:,} episodes on {summaries[-1]['device']}: {seconds:.1f} s, {scores}")
    difference = max(abs(summaries[0][key] - summaries[-1][key]) for key in SCORE_KEYS)
    if difference > _MAX_SCORE_DIFFERENCE:
        raise RuntimeError(f"the scores of {agent} differ by {difference:.4f} between the devices")


def print_profile(recipe: str, overrides: Sequence[str]) -> None:
    print(f"{recipe}: {run_python(BENCHMARKS / 'gpu_profile.py', recipe, *overrides)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every recipe")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.add_argument("--cpu", action="store_true", help="try the script itself without a GPU")
    arguments = parser.parse_args()
    if not arguments.cpu and not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU. Run auxnav doctor.")
    sys.stdout.reconfigure(line_buffering=True)
    print("CPU" if arguments.cpu else torch.cuda.get_device_name(), f"with torch {torch.__version__}")
    failure_count = 0

    def run_section(section: str, function: Callable[..., object], *function_arguments: object) -> None:
        nonlocal failure_count
        try:
            if section in arguments.only:
                function(*function_arguments)
        except Exception:
            failure_count += 1
            traceback.print_exc(limit=0, file=sys.stdout)

    load_split(DataSettings(), "val", load_edition("pointnav"))  # generates the houses
    with ThreadPoolExecutor() as pool:  # nothing is timed yet
        pool.submit(run_section, "training", write_dense_scenes)
        run_section("tests", run_tests)
    for row in TRAINING_ROWS:
        run_section("training", measure_training, row, arguments.overrides)
    devices = ["cpu"] if arguments.cpu else ["cpu", "cuda"]
    for agent, episode_count in EVALUATED_AGENTS.items():
        run_section("evaluation", compare_evaluations, agent, 2 if arguments.cpu else episode_count, devices)
    for recipe in PROFILED_RECIPES:
        run_section("profile", print_profile, recipe, arguments.overrides)
    sys.exit(f"error: {failure_count} sections failed" if failure_count else None)


if __name__ == "__main__":
    main()
