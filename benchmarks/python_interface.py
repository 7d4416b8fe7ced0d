"""Time the functions of `import auxnav`. It prints a JSON object of rates per second, by title."""

from __future__ import annotations

import argparse
import json
import tempfile
import time

import numpy as np
from microbenchmarks import measure_rate
from training_rate import compute_run_rate, estimate_step_count

import auxnav

AGENT = "pretrained:pointnav"
SCENE = "data/scene_datasets/houses/val-000.glb"
EPISODE_COUNT = 100


def measure_training_rate(seconds: float) -> float:
    overrides = {"steps": estimate_step_count(seconds), "validation.episodes": 1}
    with tempfile.TemporaryDirectory() as directory:
        return compute_run_rate(auxnav.train("pointnav", overrides, directory).read_metrics())


def measure_evaluation_rate() -> float:
    start_time = time.perf_counter()
    result = auxnav.evaluate(AGENT, limit=EPISODE_COUNT)
    return sum(episode["steps"] for episode in result.episodes) / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="the duration of the training")
    seconds = parser.parse_args().seconds
    rates = {"`auxnav.train` steps: `pointnav`": measure_training_rate(seconds)}
    rates[f"`auxnav.evaluate` steps: {EPISODE_COUNT} episodes"] = measure_evaluation_rate()

    scene = auxnav.load_scene(SCENE)
    agent = auxnav.load_agent(AGENT)
    start, goal = scene.sample_points(2)
    observations = {**scene.render(start), "pointgoal_with_gps_compass": np.array([3.0, 0.5])}
    for title, function in {
        "`load_agent(...).act` calls": lambda: agent.act(observations),
        "`load_scene(...).render` calls: 256² rgb,depth": lambda: scene.render(start),
        "`load_scene(...).compute_geodesic_distance` calls": lambda: scene.compute_geodesic_distance(
            start, goal
        ),
    }.items():
        rates[title] = measure_rate(function, 1, seconds / 10)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
