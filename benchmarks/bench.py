"""Time rendering, training, evaluation and start-up, beside Habitat if available. Use an idle machine."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from backend_parity import find_habitat_python, prepare_benchmark_command
from memory import get_resident_gib
from synthetic_scenes import subdivide_scene
from training_rate import (
    WARM_UP_UPDATE_COUNT,
    compute_run_rate,
    compute_steps_per_second,
    estimate_step_count,
)

from auxnav.common.threads import THREAD_VARIABLES, get_usable_core_count
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.local_eval.metrics_log import read_metrics
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.tasks.dataset_loading import load_split

BENCHMARK_DIRECTORY = Path(__file__).parent
AUXNAV_COMMAND = sys.executable, "-m", "auxnav"
MICROBENCHMARK_COMMAND = sys.executable, BENCHMARK_DIRECTORY / "microbenchmarks.py"
TWO_STORY_SCENE = BENCHMARK_DIRECTORY.parent / "tests/data/habitat_reference/scenes/two-storey.glb"
IMAGE_SETTINGS = (64, "depth"), (64, "rgb,depth"), (256, "rgb,depth")  # size and sensors
ENVIRONMENT_SETTINGS = (  # edition, environment count and sensors
    ("pointnav", 256, "rgb,depth"),
    ("pointnav", 256, "depth"),
    ("pointnav", 2560, "depth"),
    ("multion-2021", 256, "rgb,depth"),
)
DENSE_SCENE_EDGE_LENGTH_M = 0.22
POSE_COUNT = 64
DEFAULT_AGENT_STEP_COUNT = 400_000
HABITAT_BASELINES_RECIPE = (
    "pointnav tasks={} reward.facing=0 agent.map=none agent.network=simple-cnn agent.hidden_size=512 "
    "ppo.rollout_steps=128 ppo.epochs=4 ppo.minibatches=2"
)


class ResultRow(NamedTuple):
    title: str
    value: float  # per second, or in seconds if `is_duration`
    peak_gib: float
    habitat_value: float | None = None
    is_duration: bool = False

    def __str__(self) -> str:
        format_value = "{:,.1f} s".format if self.is_duration else "{:,.0f}/s".format
        habitat_cells = ["", ""]
        if self.habitat_value:
            ratio = self.value / self.habitat_value
            speedup = 1 / ratio if self.is_duration else ratio
            habitat_cells = [format_value(self.habitat_value), f"{speedup:.1f}×"]
        cells = [self.title, format_value(self.value), *habitat_cells, f"{self.peak_gib:.2f}"]
        return f"| {' | '.join(cells)} |"


class CommandResult(NamedTuple):
    last_line: str
    seconds: float
    peak_gib: float


def run_command(*command: object, **environment: str) -> CommandResult:
    """Run `command` with additional `environment` variables. Exit if it fails."""
    arguments = list(map(str, command))
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = psutil.Popen(arguments, stdout=stdout, stderr=stderr, env=os.environ | environment)
        peak_gib = 0.0
        while process.poll() is None:
            peak_gib = max(peak_gib, get_resident_gib(process))
            time.sleep(0.05)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            stderr.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{stderr.read()[-2000:]}")
        stdout.seek(0)
        return CommandResult(stdout.read().splitlines()[-1], seconds, peak_gib)


def measure_training_rate(python: str, recipe: str, seconds: float) -> tuple[float, float]:
    """Time `auxnav train` on `recipe` (a name and overrides). Return its steps per second and peak GiB."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as stderr:
        arguments = *recipe.split(), "validation.every_steps=1e12", "--out", directory
        process = psutil.Popen(
            [python, "-m", "auxnav", "train", *arguments], stdout=subprocess.DEVNULL, stderr=stderr
        )
        updates: list[dict[str, float]] = []
        peak_gib = 0.0
        try:
            while len(updates) < 2 or updates[-1]["seconds"] - updates[0]["seconds"] < seconds:
                if process.poll() is not None:
                    stderr.seek(0)
                    sys.exit(stderr.read())
                time.sleep(0.5)
                peak_gib = max(peak_gib, get_resident_gib(process))
                updates = read_metrics(Path(directory))[WARM_UP_UPDATE_COUNT - 1 :]
        finally:
            if process.poll() is None:
                process.kill()
        process.wait()
    return compute_steps_per_second(updates[0], updates[-1]), peak_gib


@dataclass(frozen=True)
class BenchmarkSuite:
    habitat_python: str | None
    extra_scenes: Sequence[Path]
    agent: Path | None
    episode_count: int
    seconds: float  # for each training
    directory: Path

    def measure_rendering(self) -> Iterator[ResultRow]:
        dense_scene = self.directory / "dense.glb"
        subdivide_scene(TWO_STORY_SCENE, dense_scene, DENSE_SCENE_EDGE_LENGTH_M)
        rng = np.random.default_rng(0)
        poses_path = self.directory / "poses.npy"
        for scene in (TWO_STORY_SCENE, *self.extra_scenes, dense_scene):
            navmesh = read_navmesh(scene.with_suffix(".navmesh"))
            positions, _ = sample_navigable_points(navmesh, POSE_COUNT, rng)
            np.save(poses_path, np.column_stack([positions, rng.uniform(0, 2 * np.pi, POSE_COUNT)]))
            for size, sensors in IMAGE_SETTINGS:
                arguments = ["frames", scene, f"--poses={poses_path}", f"--seconds={self.seconds / 10}"]
                arguments += [f"--size={size}", f"--sensors={sensors}"]
                result = run_command(*MICROBENCHMARK_COMMAND, *arguments, NUMBA_NUM_THREADS="1")
                title = f"Frames, one core: {scene.stem}, {size}² {sensors}"
                habitat_rate = self._measure_habitat(*arguments)
                yield ResultRow(title, float(result.last_line), result.peak_gib, habitat_rate)

    def measure_stepping(self) -> Iterator[ResultRow]:
        for edition, environment_count, sensors in ENVIRONMENT_SETTINGS:
            options = f"--environments={environment_count}", f"--sensors={sensors}"
            result = run_command(
                *MICROBENCHMARK_COMMAND, "steps", edition, *options, f"--seconds={self.seconds / 3}"
            )
            title = f"`make_env` steps: {edition}, {environment_count:,} × 64² {sensors}"
            for thread_count, rate in json.loads(result.last_line).items():
                yield ResultRow(f"{title}, threads: {thread_count}", rate, result.peak_gib)
        arguments = "single-steps", "pointnav", "--sensors=rgb,depth", f"--seconds={self.seconds / 3}"
        result = run_command(*MICROBENCHMARK_COMMAND, *arguments, NUMBA_NUM_THREADS="1")
        title = "`gymnasium.make` steps: pointnav, 1 × 64² rgb,depth, threads: 1"
        yield ResultRow(title, float(result.last_line), result.peak_gib)

    def measure_training(self) -> Iterator[ResultRow]:
        data = DataSettings()
        episode_file = data.get_split_file("train", load_edition("pointnav"))
        arguments = "train", "--episodes", episode_file, "--scenes", data.scenes, "--seconds", self.seconds
        habitat_rate = self._measure_habitat(*arguments)
        yield self._measure_recipe("`pointnav`", "pointnav", habitat_rate)
        recipe = f"{HABITAT_BASELINES_RECIPE} ppo.environments=16"
        yield self._measure_recipe("the peer's network, 64² depth", recipe, habitat_rate)

        habitat_rate = self._measure_habitat(*arguments, "--size=256", "--sensor=rgb", "--environments=4")
        recipe = f"{HABITAT_BASELINES_RECIPE} ppo.environments=4 agent.sensors=[rgb] agent.image_size=256"
        yield self._measure_recipe("the peer's network, 256² rgb", recipe, habitat_rate)
        for recipe in ("pointnav-rgb", "multion", "multion-nomap", "multion-projneuralmap"):
            yield self._measure_recipe(f"`{recipe}`", recipe)

    def measure_study(self) -> Iterator[ResultRow]:
        """Train one `pointnav` run on each core, with no thread variable set."""
        run_count = get_usable_core_count()
        study = {"recipe": "pointnav", "arms": {"cpu": {"device": "cpu"}}, "episodes": 1, "seeds": run_count}
        study_file = self.directory / "study.yaml"
        study_file.write_text(json.dumps({**study, "steps": [estimate_step_count(self.seconds)]}))
        unset_options = [option for name in THREAD_VARIABLES for option in ("-u", name)]
        result = run_command(
            "env", *unset_options, *AUXNAV_COMMAND, "study", study_file, "--out", self.directory / "study"
        )
        rates = [
            compute_run_rate(read_metrics(path.parent))
            for path in self.directory.glob("study/runs/*/metrics.jsonl")
        ]
        title = f"`auxnav study` steps of each of {run_count} runs: `pointnav`"
        yield ResultRow(title, float(np.mean(rates)), result.peak_gib)

    def measure_evaluation(self) -> Iterator[ResultRow]:
        agent = self._provide_agent()
        output_directory = self.directory / "evaluation"
        options = "--limit", self.episode_count, "--out", output_directory
        result = run_command(*AUXNAV_COMMAND, "eval", agent, *options)
        habitat_seconds = None
        if self.habitat_python:
            command = prepare_benchmark_command(self.habitat_python, agent, output_directory)
            habitat_seconds = run_command(*command).seconds
        title = f"`auxnav eval`, {self.episode_count:,} episodes at 256²"
        yield ResultRow(title, result.seconds, result.peak_gib, habitat_seconds, is_duration=True)

    def measure_python_interface(self) -> Iterator[ResultRow]:
        script = BENCHMARK_DIRECTORY / "python_interface.py"
        result = run_command(sys.executable, script, f"--seconds={self.seconds}")
        for title, rate in json.loads(result.last_line).items():
            yield ResultRow(title, rate, result.peak_gib)

    def measure_startup(self) -> Iterator[ResultRow]:
        evaluation = "eval", self._provide_agent(), "--limit", 1, "--out", self.directory / "startup"
        for title, arguments in (
            ("`auxnav --help`", ["--help"]),
            ("`auxnav eval --limit 1`, compiling", evaluation),
            ("`auxnav eval --limit 1`, warm", evaluation),
        ):
            result = run_command(*AUXNAV_COMMAND, *arguments, AUXNAV_CACHE=str(self.directory / "cache"))
            yield ResultRow(title, result.seconds, result.peak_gib, is_duration=True)

    def _measure_habitat(self, *arguments: object) -> float | None:
        """Return the rate that `habitat_baseline.py` reports, or None without Habitat."""
        if not self.habitat_python:
            return None
        result = run_command(self.habitat_python, BENCHMARK_DIRECTORY / "habitat_baseline.py", *arguments)
        (rate,) = json.loads(result.last_line).values()
        return rate

    def _provide_agent(self) -> Path:
        """Return `agent`, or else a run directory that the first call trains for about a minute."""
        run_directory = self.directory / "run"
        if not self.agent and not run_directory.exists():
            options = "--steps", DEFAULT_AGENT_STEP_COUNT, "--out", run_directory
            run_command(*AUXNAV_COMMAND, "train", "pointnav", *options)
        return self.agent or run_directory

    def _measure_recipe(self, title: str, recipe: str, habitat_rate: float | None = None) -> ResultRow:
        rate, peak_gib = measure_training_rate(sys.executable, recipe, self.seconds)
        return ResultRow(f"`auxnav train` steps: {title}", rate, peak_gib, habitat_rate)


# By value of --only.
BENCHMARKS: dict[str, Callable[[BenchmarkSuite], Iterator[ResultRow]]] = {
    "rendering": BenchmarkSuite.measure_rendering,
    "stepping": BenchmarkSuite.measure_stepping,
    "training": BenchmarkSuite.measure_training,
    "study": BenchmarkSuite.measure_study,
    "scoring": BenchmarkSuite.measure_evaluation,
    "python": BenchmarkSuite.measure_python_interface,
    "starting": BenchmarkSuite.measure_startup,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--habitat", metavar="PYTHON", help="has habitat-baselines and onnxruntime")
    parser.add_argument("--scene", type=Path, action="append", default=[], help="a .glb with a .navmesh")
    parser.add_argument("--agent", type=Path, help="a PointNav checkpoint or run directory to evaluate")
    parser.add_argument("--episodes", type=int, default=1000, help="the number of episodes to evaluate")
    parser.add_argument("--seconds", type=float, default=15, help="the duration of each training")
    parser.add_argument("--only", choices=list(BENCHMARKS), nargs="+", default=list(BENCHMARKS))
    args = parser.parse_args()
    habitat_python = args.habitat or find_habitat_python()
    load_split(DataSettings(), "val", load_edition("pointnav"))  # generates the houses
    print("| Measure | auxnav | Habitat | Ratio | Peak GiB |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        suite = BenchmarkSuite(
            habitat_python, args.scene, args.agent, args.episodes, args.seconds, Path(directory)
        )
        for name in args.only:
            for row in BENCHMARKS[name](suite):
                print(row, flush=True)


if __name__ == "__main__":
    main()
