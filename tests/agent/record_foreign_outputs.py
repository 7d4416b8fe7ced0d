"""Records the outputs of habitat-baselines' and multiON's own classes, for test_conversion.py.

    python -m tests.agent.record_foreign_outputs habitat           # with habitat-baselines 0.3.4 importable
    python -m tests.agent.record_foreign_outputs multion CHECKOUT  # with yacs, gym and numpy-quaternion
    python -m tests.agent.record_foreign_outputs vlfm CHECKOUT

Each case is also saved with its trainer's real config, converted, and compared with the original.
"""

import contextlib
import gzip
import json
import sys
import tempfile
from collections import OrderedDict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import setuptools  # noqa: F401 (gym imports its distutils)
import torch
from gym import spaces
from scipy import ndimage
from torch import nn

from auxnav.agent.conversion.converter import convert_checkpoint
from auxnav.agent.conversion.torch_file import read_torch_file
from tests.helpers import foreign_checkpoints as foreign

GOAL_SENSOR = "pointgoal_with_gps_compass"


def build_observation_space(case, goal_sensor, goal_size):
    boxes = {
        "rgb": spaces.Box(0, 255, (*case.camera_shape, 3), np.uint8),
        "depth": spaces.Box(0, 1, (*case.camera_shape, 1)),
    }
    return spaces.Dict(
        {key: boxes[key] for key in case.sensors} | {goal_sensor: spaces.Box(-9, 9, (goal_size,))}
    )


def build_habitat_policy(case):
    """Return the policy, its config, and the function that converts observations to its inputs."""
    from habitat.config import read_write
    from habitat_baselines.common import obs_transformers
    from habitat_baselines.common.baseline_registry import baseline_registry
    from habitat_baselines.config.default import get_config
    from habitat_baselines.config.default_structured_configs import ResizeShortestEdgeConfig

    config = get_config("pointnav/ppo_pointnav.yaml")
    with read_write(config):
        cameras = config.habitat.simulator.agents.main_agent.sim_sensors
        for camera in cameras.values():
            camera.height, camera.width = case.camera_shape
        rl = config.habitat_baselines.rl
        rl.ppo.hidden_size = 32
        rl.ddppo.update(backbone=case.policy, rnn_type=case.rnn_type, num_recurrent_layers=case.layer_count)
        if case.shortest_edge:
            rl.policy.main_agent.obs_transforms = {
                "resize": ResizeShortestEdgeConfig(size=case.shortest_edge)
            }
    transforms = obs_transformers.get_active_obs_transforms(config)
    space = obs_transformers.apply_obs_transforms_obs_space(
        build_observation_space(case, GOAL_SENSOR, 2), transforms
    )
    name = "PointNavBaselinePolicy" if case.policy == "baseline" else "PointNavResNetPolicy"
    policy = baseline_registry.get_policy(name).from_config(config, space, spaces.Discrete(4))

    def convert_observations(observations):
        return obs_transformers.apply_obs_transforms_batch(
            {key: observations[key] for key in space}, transforms
        )

    return policy, config, convert_observations


def import_multion(checkout):
    """Make multiON's networks and config importable without its simulator."""
    for name in ("habitat", "habitat_baselines", "habitat_baselines.rl", "habitat_baselines.rl.ppo"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(checkout / name.replace(".", "/"))]
    for name in (
        "habitat.utils.visualizations.utils",
        "habitat_baselines.common.tensorboard_utils",
        "einops",
        "torch_scatter",
    ):
        sys.modules[name] = MagicMock()
    sys.modules["habitat"].get_config = import_module("habitat.config").get_config


def build_multion_policy(case, checkout):
    from habitat_baselines.config.default import get_config
    from habitat_baselines.rl.ppo import policy as policies

    with contextlib.chdir(checkout):
        config = get_config("habitat_baselines/config/multinav/ppo_multinav.yaml")
    config.defrost()
    for camera in (config.TASK_CONFIG.SIMULATOR.RGB_SENSOR, config.TASK_CONFIG.SIMULATOR.DEPTH_SENSOR):
        camera.HEIGHT, camera.WIDTH = case.camera_shape
    space = build_observation_space(case, "multiobjectgoal", 1)
    hidden_size = 512 if case.policy == "no-map" else 768
    policy = policies.BaselinePolicyOracle(
        case.policy, space, spaces.Discrete(4), "multiobjectgoal", "cpu", 32, 32, True, hidden_size
    )

    def convert_observations(observations):
        window = observations["oracle_map"][0].numpy()[..., [0, 2 if case.policy == "oracle-ego" else 1]]
        # An agent with heading 0 faces -z. auxnav's window then has rows along +z and columns along +x, and
        # multiON's `conv_grid` has rows along -x and columns along +z. Its `Env.step` rotates that by 90°.
        scene_map = window.transpose(1, 0, 2)[::-1]
        semantic_map = ndimage.rotate(scene_map, 90, order=0, reshape=False)
        return {**observations, "semMap": torch.as_tensor(semantic_map)[None]}

    return policy, config, convert_observations


@torch.no_grad()
def compute_reference_outputs(policy, case, convert_observations):
    state = torch.zeros(1, policy.net.num_recurrent_layers, policy.net.output_size)
    rows = []
    for step, observations in enumerate(foreign.generate_observations(case)):
        previous_action = torch.tensor([[foreign.ACTIONS[step - 1] if step else 0]])
        mask = torch.tensor([[step > 0]])
        features, state, *_ = policy.net(convert_observations(observations), state, previous_action, mask)
        rows.append(torch.cat([policy.action_distribution.linear(features)[0], policy.critic(features)[0]]))
    return torch.stack(rows)


def record_case(case, checkout, path):
    policy, config, convert_observations = (
        build_multion_policy(case, checkout) if checkout else build_habitat_policy(case)
    )
    shapes = {name: tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
    policy.load_state_dict(foreign.generate_weights(shapes))
    outputs = compute_reference_outputs(policy.eval(), case, convert_observations)
    state_dict = policy.state_dict(prefix="actor_critic." if checkout else "")
    torch.save(
        {"state_dict": state_dict, "config": config}, path, _use_new_zipfile_serialization=not checkout
    )
    converted_policy = convert_checkpoint(path).checkpoint.build_policy()
    converted_outputs = foreign.compute_episode_outputs(converted_policy, foreign.generate_observations(case))
    print(f"{case}: {converted_policy.edition.name}, error {(converted_outputs - outputs).abs().max():.1e}")
    return {"shapes": shapes, "outputs": outputs.tolist()}


def record_vlfm(checkout):
    """Run VLFM's copy of the network, with its resizing and its published weights."""
    sys.path.insert(0, str(checkout))
    from vlfm.obs_transformers.utils import image_resize
    from vlfm.policy.utils.non_habitat_policy.nh_pointnav_policy import PointNavResNetNet

    policy = nn.Module()
    policy.net = PointNavResNetNet(discrete_actions=True)
    policy.net.output_size = 512
    policy.action_distribution = nn.ModuleDict({"linear": nn.Linear(512, 4)})
    policy.critic = nn.Sequential(OrderedDict(fc=nn.Linear(512, 1)))
    weights = read_torch_file(checkout / "data/pointnav_weights.pth").weights
    weights["net.prev_action_embedding_discrete.weight"] = weights.pop("net.prev_action_embedding.weight")
    policy.load_state_dict(weights)

    def convert_observations(observations):
        return {**observations, "depth": image_resize(observations["depth"], (224, 224), True, "area")}

    return {"outputs": compute_reference_outputs(policy, foreign.VLFM_CASE, convert_observations).tolist()}


def main():
    trainer = sys.argv[1]
    checkout = Path(sys.argv[2]).resolve() if sys.argv[2:] else None
    recording = foreign.load_recording() if foreign.RECORDING_PATH.exists() else {}
    if trainer == "multion":
        import_multion(checkout)
    if trainer == "vlfm":
        recording["vlfm"] = record_vlfm(checkout)
    with tempfile.TemporaryDirectory() as directory:
        for name, case in foreign.CASES.items():
            if trainer == ("multion" if case.is_multion else "habitat"):
                recording[name] = record_case(case, checkout, Path(directory, "ckpt.0.pth"))
    foreign.RECORDING_PATH.write_bytes(gzip.compress(json.dumps(recording).encode(), mtime=0))


if __name__ == "__main__":
    main()
