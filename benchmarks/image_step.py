"""Time an image's agent, step by step, inside its container. Run it on a quiet machine."""

from __future__ import annotations

import argparse
import json
import subprocess
from contextlib import closing

import numpy as np

from auxnav.configs.recipe import DataSettings
from auxnav.local_eval.episode_loop import run_episodes
from auxnav.submission.container_engine import find_engine
from auxnav.submission.container_runner import ContainerRunner
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.environment import BatchedNavigationEnv

# Runs in the image. The graph has no branch, so zero observations take as long as real ones.
BACK_TO_BACK = """
import json, numpy, timeit
from auxnav_runtime.onnx_policy import OnnxPolicy
policy = OnnxPolicy("/opt/auxnav/agent")
observations = {key: policy.zero_inputs[key][0] for key in policy.observation_keys}
state = policy.create_initial_state()
print(json.dumps(timeit.repeat(lambda: policy.step(observations, state), number=1, repeat=1000)))
"""


def time_steps(image_name: str, episode_count: int) -> None:
    engine = find_engine()
    image = engine.inspect_image(image_name)
    with closing(ContainerRunner(engine, image)) as runner:
        episodes = load_split(DataSettings(), "val", runner.edition).sample_evenly(episode_count)
        with closing(BatchedNavigationEnv(runner.edition, episodes, 1, runner.sensors)) as environment:
            runner.attach_environment(environment)
            list(run_episodes(runner, environment))
    python = "/bin/bash", "-c", '. activate habitat; PYTHONPATH=/opt/auxnav python -c "$0"', BACK_TO_BACK
    isolated_seconds = json.loads(
        subprocess.check_output(engine.build_run_command("auxnav-benchmark", [], image, python))
    )
    print(f"{image_name}: {runner.handshake.versions}, on {runner.handshake.device_description}")
    for title, seconds in (
        ("back to back", isolated_seconds),
        ("between the simulator's steps", runner.step_durations_seconds),
    ):
        durations_ms = 1000 * np.array(seconds)
        statistics = f"median {np.median(durations_ms):.2f} ms, mean {durations_ms.mean():.2f}"
        print(f"  {title}: {statistics}, {len(durations_ms):,} steps")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", metavar="NAME:TAG")
    parser.add_argument("--limit", type=int, default=10, help="val episodes in the generated houses")
    arguments = parser.parse_args()
    for image in arguments.images:
        time_steps(image, arguments.limit)
