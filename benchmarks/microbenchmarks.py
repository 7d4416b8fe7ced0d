"""One measurement of auxnav's Python interface, in a process of its own. It prints rates per second."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import gymnasium
import numba
import numpy as np

from auxnav import make_env
from auxnav.configs.edition import load_edition
from auxnav.simulator.render.renderer import Renderer
from auxnav.simulator.render.scene_loader import prepare_scene
from auxnav.simulator.scene_resolution import Scene

_ROUND_COUNT = 9
_ACTION_PROBABILITIES = (0.01, 0.59, 0.2, 0.2)


def measure_rate(function: Callable[[], object], count: int, seconds: float) -> float:
    """Return items per second, where each call of `function` processes `count` items."""
    function()
    start_time = time.perf_counter()
    total_count = 0
    while time.perf_counter() - start_time < seconds:
        function()
        total_count += count
    return total_count / (time.perf_counter() - start_time)


def measure_frame_rate(scene: Path, poses: Path, sensors: list[str], size: int, seconds: float) -> float:
    renderer = Renderer(load_edition("pointnav").camera.resize_to_width(size), sensors)
    poses_array = np.load(poses)
    renderer.add_scene(0, *prepare_scene(Scene(scene), "rgb" in sensors))
    scenes = np.zeros(len(poses_array), int)
    return measure_rate(
        lambda: renderer.render(scenes, poses_array[:, :3], poses_array[:, 3]), len(poses_array), seconds
    )


def measure_step_rates(
    edition: str, environment_count: int, sensors: list[str], size: int, seconds: float
) -> dict[int, float]:
    """Return steps per second by thread count. The counts alternate, so that load changes affect both."""
    env = make_env(edition, num_envs=environment_count, sensors=sensors, size=size)
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    sample_actions = partial(rng.choice, 4, environment_count, p=_ACTION_PROBABILITIES)
    rates: dict[int, list[float]] = {thread_count: [] for thread_count in (1, numba.get_num_threads())}
    for thread_count in [*rates] * _ROUND_COUNT:
        numba.set_num_threads(thread_count)
        rates[thread_count].append(
            measure_rate(
                lambda: env.step(sample_actions()), environment_count, seconds / _ROUND_COUNT / len(rates)
            )
        )
    return {thread_count: float(np.median(thread_rates)) for thread_count, thread_rates in rates.items()}


def measure_single_step_rate(edition: str, sensors: list[str], size: int, seconds: float) -> float:
    """Return the steps per second of `gymnasium.make`'s environment, including its resets."""
    env = gymnasium.make("auxnav/PointNav-v0", edition=edition, sensors=sensors, size=size)
    actions = cycle(np.random.default_rng(0).choice(4, 10_000, p=_ACTION_PROBABILITIES).tolist())
    env.reset(seed=0)

    def take_step() -> None:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()

    return measure_rate(take_step, 1, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    frames_parser = commands.add_parser("frames")
    steps_parser = commands.add_parser("steps")
    single_parser = commands.add_parser("single-steps")
    single_parser.add_argument("edition")
    frames_parser.add_argument("scene", type=Path)
    frames_parser.add_argument("--poses", type=Path, required=True)
    steps_parser.add_argument("edition")
    steps_parser.add_argument("--environments", dest="environment_count", type=int, default=256)
    for command in (frames_parser, steps_parser, single_parser):
        command.add_argument("--sensors", type=lambda text: text.split(","), default=["depth"])
        command.add_argument("--size", type=int, default=64)
        command.add_argument("--seconds", type=float, default=2)
    arguments = vars(parser.parse_args())
    functions = {
        "frames": measure_frame_rate,
        "steps": measure_step_rates,
        "single-steps": measure_single_step_rate,
    }
    print(json.dumps(functions[arguments.pop("command")](**arguments)))


if __name__ == "__main__":
    main()
