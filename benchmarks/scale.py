"""Train on a dataset as large as a scanned one, and report the speed and the peak memory."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from memory import get_resident_gib
from synthetic_scans import LAYOUTS
from synthetic_scenes import write_large_split
from training_rate import compute_steps_per_second

from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.local_eval.metrics_log import read_metrics
from auxnav.tasks.dataset_loading import load_split

REPORT_COUNT = 3
POLL_INTERVAL_SECONDS = 0.1


def measure_peak_memory(training: psutil.Popen, is_done: Callable[[], bool]) -> float:
    """Return the peak resident GiB of `training` and its workers until `is_done()`."""
    peak_gib = 0.0
    while not is_done():
        if training.poll() is not None:
            sys.exit(training.communicate()[1].decode())
        peak_gib = max(peak_gib, get_resident_gib(training))
        time.sleep(POLL_INTERVAL_SECONDS)
    return peak_gib


def monitor_training(recipe: str, overrides: list[str], duration_seconds: float) -> None:
    """Validation is off unless `overrides` set `validation.every_steps`."""
    with tempfile.TemporaryDirectory() as output_directory:
        run_directory = Path(output_directory)
        arguments = [recipe, "validation.every_steps=1e12", "steps=1e12", *overrides]
        command = [sys.executable, "-m", "auxnav", "train", *arguments, "--out", output_directory]
        start_time = time.perf_counter()
        training = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        try:
            peak_gib = measure_peak_memory(training, lambda: bool(read_metrics(run_directory)))
            print(f"Started in {time.perf_counter() - start_time:.0f} s, with {peak_gib:.2f} GiB", flush=True)
            previous = {"step": 0, "seconds": 0}
            for _ in range(REPORT_COUNT):
                previous = report_interval(training, run_directory, previous, duration_seconds / REPORT_COUNT)
        finally:
            if training.poll() is None:
                training.kill()


def report_interval(
    training: psutil.Popen, run_directory: Path, previous: dict[str, Any], interval_seconds: float
) -> dict[str, Any]:
    """Print the figures since the `previous` metrics, once the interval has passed and there are new ones."""
    deadline = time.perf_counter() + interval_seconds

    def is_done() -> bool:
        return time.perf_counter() > deadline and read_metrics(run_directory)[-1]["step"] > previous["step"]

    peak_gib = measure_peak_memory(training, is_done)
    metrics = read_metrics(run_directory)
    latest = metrics[-1]
    steps_per_second = compute_steps_per_second(previous, latest)
    validation_count = sum("val/success" in line for line in metrics)
    print(
        f"{latest['seconds']:5.0f} s: {steps_per_second:,.0f} steps/s,",
        f"{latest['data/scenes_opened']} scenes opened, {validation_count} validations,",
        f"peak {peak_gib:.2f} GiB",
        flush=True,
    )
    return latest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="*", default=["pointnav"], help="a PointNav recipe and overrides")
    parser.add_argument("--directory", type=Path, default=Path("data/synthetic"), help="created if absent")
    parser.add_argument("--scenes", type=int, default=800)
    parser.add_argument("--episodes", type=int, default=5_000_000)
    parser.add_argument("--gibson", type=Path, help="use this output of `synthetic_scans.py gibson` instead")
    parser.add_argument("--seconds", type=float, default=180)
    args = parser.parse_args()
    if args.gibson:
        scene_directory = args.gibson / "scene_datasets"
        episode_directory = args.gibson / "datasets" / LAYOUTS["gibson"].episode_directory
    else:
        scene_directory = args.directory / f"{args.scenes}-{args.episodes}"
        episode_directory = scene_directory
        if not (episode_directory / "val").exists():
            scenes = load_split(DataSettings(), "val", load_edition("pointnav")).scene_list[:4]
            write_large_split([scene.path for scene in scenes], scene_directory, args.scenes, args.episodes)
    recipe, *overrides = args.recipe
    overrides.append(f"data.episodes={episode_directory}/{{split}}/{{split}}.json.gz")
    overrides.append(f"data.scenes={scene_directory}")
    overrides.append("data.allow_seen_scenes=true")  # every scene is a hard link of one of a few houses
    monitor_training(recipe, overrides, args.seconds)


if __name__ == "__main__":
    main()
