"""Time habitat-sim and habitat-baselines on the work that auxnav's own benchmarks do.

Run it with Habitat's interpreter. It needs auxnav only for `evaluate --checkpoint`. The last line of its
standard output is one JSON object.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path

CAMERA_HEIGHT_M = 1.25
WARM_UP_SECONDS = 0.5


def measure_frame_rate(scene: Path, poses: Path, sensors: list[str], size: int, seconds: float) -> float:
    """Render the (x, y, z, yaw) poses on one core, in complete passes so that each has equal weight."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    import habitat_sim
    import magnum
    import numpy as np

    sensor_types = {"rgb": habitat_sim.SensorType.COLOR, "depth": habitat_sim.SensorType.DEPTH}
    cameras = []
    for name in sensors:
        camera = habitat_sim.CameraSensorSpec()
        camera.uuid = name
        camera.sensor_type = sensor_types[name]
        camera.resolution = [size, size]
        camera.hfov = 90
        camera.position = [0.0, CAMERA_HEIGHT_M, 0.0]
        cameras.append(camera)
    simulator_config = habitat_sim.SimulatorConfiguration()
    simulator_config.scene_id = str(scene)
    simulator_config.gpu_device_id = -1
    agent_config = habitat_sim.AgentConfiguration(sensor_specifications=cameras)
    views = [
        (magnum.Vector3(x, y, z), magnum.Quaternion.rotation(magnum.Rad(yaw), magnum.Vector3.y_axis()))
        for x, y, z, yaw in np.load(poses).tolist()
    ]

    with habitat_sim.Simulator(habitat_sim.Configuration(simulator_config, [agent_config])) as simulator:
        # Moving the node directly avoids the checks and conversions of Agent.set_state.
        node = simulator.get_agent(0).scene_node

        def measure_rate(duration: float, frames_between_checks: int) -> float:
            start = time.perf_counter()
            frames = 0
            pose_cycle = itertools.cycle(views)
            while frames == 0 or frames % frames_between_checks or time.perf_counter() - start < duration:
                node.translation, node.rotation = next(pose_cycle)
                simulator.get_sensor_observations()
                frames += 1
            return frames / (time.perf_counter() - start)

        measure_rate(WARM_UP_SECONDS, 1)
        return measure_rate(seconds, len(views))


def measure_training_rate(
    episodes: Path, scenes: Path, sensor: str, size: int, environment_count: int, seconds: float
) -> float:
    """Train SimpleCNN and GRU-512 with Habitat's PPO, timing whole updates after the first."""
    core_count = len(os.sched_getaffinity(0))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    import torch
    from habitat.config import read_write
    from habitat_baselines.config.default import get_config
    from habitat_baselines.rl.ppo.ppo_trainer import PPOTrainer

    samples: list[tuple[float, int]] = []

    class TimedTrainer(PPOTrainer):
        def _update_agent(self) -> dict[str, float]:
            # The learner gets every core; during a rollout its idle threads would starve the simulators.
            torch.set_num_threads(core_count)
            losses = super()._update_agent()
            torch.set_num_threads(1)
            return losses

        def is_done(self) -> bool:
            if self.num_updates_done:
                samples.append((time.perf_counter(), self.num_steps_done))
            return len(samples) > 1 and samples[-1][0] - samples[0][0] >= seconds

        def should_checkpoint(self) -> bool:
            return False

    config = get_config("pointnav/ppo_pointnav.yaml")
    with tempfile.TemporaryDirectory() as directory:
        with read_write(config):
            task = config.habitat
            trainer = config.habitat_baselines
            task.dataset.data_path = str(episodes)
            task.dataset.scenes_dir = str(scenes)
            task.simulator.habitat_sim_v0.gpu_device_id = -1
            cameras = task.simulator.agents.main_agent.sim_sensors
            del cameras["rgb_sensor" if sensor == "depth" else "depth_sensor"]
            cameras[f"{sensor}_sensor"].update(width=size, height=size)
            trainer.rl.policy.main_agent.name = "PointNavBaselinePolicy"
            trainer.num_environments = environment_count
            trainer.num_updates = -1  # Habitat's file sets this and total_num_steps, which Habitat rejects.
            trainer.rl.ppo.update(num_steps=128, ppo_epoch=4, hidden_size=512)
            trainer.update(checkpoint_folder=directory, tensorboard_dir=directory)
            trainer.log_file = os.path.join(directory, "train.log")
        TimedTrainer(config).train()
    (start, first_steps) = samples[0]
    (end, last_steps) = samples[-1]
    return (last_steps - first_steps) / (end - start)


def evaluate_agent(config_path: Path, export_directory: Path, checkpoint: Path) -> dict[str, float]:
    """Run `habitat.Benchmark` on the agent in `export_directory` or, if that is None, on `checkpoint`."""
    import habitat

    if export_directory:
        sys.path.append(str(export_directory))
        from runtime.benchmark import BenchmarkAgent

        agent = BenchmarkAgent(str(export_directory / "agent"))
    else:
        from auxnav.agent.agents import PointNavAgent

        agent = PointNavAgent(checkpoint)
    scores = habitat.Benchmark(str(config_path)).evaluate(agent)
    return {name: float(score) for name, score in scores.items()}  # With NumPy 2, SPL is a float32.


def parse_existing_path(text: str) -> Path:
    if not os.path.exists(text):
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    frames = commands.add_parser("frames", help="frames per second on one core")
    frames.add_argument("scene", type=parse_existing_path)
    frames.add_argument(
        "--poses", type=parse_existing_path, required=True, help=".npy of (N, 4): x, y, z, yaw"
    )
    frames.add_argument("--sensors", choices=["depth", "rgb,depth"], default="depth")
    train = commands.add_parser("train", help="PPO steps per second on all cores")
    train.add_argument("--episodes", type=parse_existing_path, required=True)
    train.add_argument("--scenes", type=parse_existing_path, required=True)
    train.add_argument("--sensor", choices=["depth", "rgb"], default="depth")
    train.add_argument("--environments", dest="environment_count", type=int, default=16)
    for command, seconds in ((frames, 3), (train, 30)):
        command.add_argument("--size", type=int, default=64)
        command.add_argument("--seconds", type=float, default=seconds, help="time for at least this long")
    evaluate = commands.add_parser("evaluate", help="the scores of habitat.Benchmark")
    evaluate.add_argument("config", type=parse_existing_path)
    agent_options = evaluate.add_mutually_exclusive_group(required=True)
    agent_options.add_argument("--export", type=parse_existing_path, help="the output of `auxnav export`")
    agent_options.add_argument("--checkpoint", type=parse_existing_path)
    args = parser.parse_args()

    # Each simulator has one core at most, so llvmpipe is fastest when it renders in the calling thread.
    for name, value in {"LP_NUM_THREADS": "0", "MAGNUM_LOG": "quiet", "HABITAT_SIM_LOG": "quiet"}.items():
        os.environ.setdefault(name, value)
    if args.command == "evaluate":
        print(json.dumps(evaluate_agent(args.config, args.export, args.checkpoint)))
    elif args.command == "frames":
        rate = measure_frame_rate(args.scene, args.poses, args.sensors.split(","), args.size, args.seconds)
        print(json.dumps({"frames_per_second": rate}))
    else:
        rate = measure_training_rate(
            args.episodes, args.scenes, args.sensor, args.size, args.environment_count, args.seconds
        )
        print(json.dumps({"steps_per_second": rate}))


if __name__ == "__main__":
    main()
