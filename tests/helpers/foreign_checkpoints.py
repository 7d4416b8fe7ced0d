"""Seeded weights and observations for the policies of habitat-baselines and multiON."""

import gzip
import json
import math
import sys
import zlib
from collections import OrderedDict
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch

from auxnav.configs.constants import ORACLE_MAP, ORACLE_MAP_SIZE
from tests.helpers.paths import REPOSITORY_ROOT

# By case name: the tensor shapes and the outputs of the authors' classes. See record_foreign_outputs.py.
RECORDING_PATH = REPOSITORY_ROOT / "tests/data/foreign_outputs.json.gz"
ACTIONS = (1, 2, 0, 3, 1)  # The action after each step of the episode.


class Case(NamedTuple):
    policy: str  # A habitat-baselines backbone, `baseline`, or a multiON agent type.
    sensors: tuple[str, ...]
    camera_shape: tuple[int, int] = (256, 256)
    shortest_edge: int | None = None  # The size of a ResizeShortestEdge transform.
    rnn_type: str = "GRU"
    layer_count: int = 1

    @property
    def is_multion(self):
        return self.policy in ("no-map", "oracle", "oracle-ego")


CASES = {
    "resnet18-rgbd-resized": Case("resnet18", ("rgb", "depth"), (300, 400), 200, layer_count=2),
    "resnet18-blind": Case("resnet18", (), rnn_type="LSTM", layer_count=3),
    "resnet50-rgb": Case("resnet50", ("rgb",), rnn_type="LSTM", layer_count=2),
    "resnext50-depth": Case("resneXt50", ("depth",), rnn_type="LSTM"),
    "se-resnet50-depth": Case("se_resnet50", ("depth",)),
    "se-resnext50-rgb": Case("se_resneXt50", ("rgb",)),
    "se-resnext101-depth": Case("se_resneXt101", ("depth",)),
    "baseline-rgbd": Case("baseline", ("rgb", "depth"), (48, 64)),
    "baseline-blind": Case("baseline", ()),
    "multion-no-map": Case("no-map", ("rgb", "depth"), (48, 48)),
    "multion-oracle": Case("oracle", ("rgb", "depth"), (48, 48)),
    "multion-oracle-ego": Case("oracle-ego", ("rgb", "depth"), (48, 48)),
}

VLFM_CASE = Case("resnet18", ("depth",), (480, 640), rnn_type="LSTM", layer_count=2)


def generate_weights(shapes):
    """Return a state dictionary with `shapes`, scaled so that every tensor affects the outputs."""
    weights = {}
    for name, shape in shapes.items():
        values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        if "running_mean" in name or (len(shape) == 1 and name.endswith("weight")):
            values += 0.2
        else:
            values = (values - 0.5) * math.sqrt(24 / math.prod(shape[1:]) if len(shape) > 1 else 1)
        weights[name] = torch.as_tensor(values)
    return weights


def generate_observations(case):
    """Yield each step's observations in auxnav's conventions, with a batch size of 1."""
    rng = np.random.default_rng(0)
    for _ in ACTIONS:
        observations = {
            "rgb": (rng.random((*case.camera_shape, 3)) * 255 * rng.random(3)).astype(np.uint8),
            "depth": rng.random((*case.camera_shape, 1), np.float32) ** int(rng.integers(1, 5)),
            "pointgoal_with_gps_compass": rng.random(2, np.float32) * 3,
            "gps": np.zeros(2, np.float32),
            "compass": np.zeros(1, np.float32),
            "multiobjectgoal": rng.integers(8, size=1),
            ORACLE_MAP: rng.integers((3, 9, 10), size=(ORACLE_MAP_SIZE, ORACLE_MAP_SIZE, 3), dtype=np.uint8),
        }
        yield {key: torch.as_tensor(value)[None] for key, value in observations.items()}


@torch.no_grad()
def compute_episode_outputs(policy, observations, actions=ACTIONS):
    """Return the four logits and the value of each step of an auxnav `policy`, (T, 5)."""
    state = policy.create_initial_state(1)
    rows = []
    for step_observations, action in zip(observations, actions, strict=True):
        _, outputs, state = policy.step(step_observations, state)
        state = policy.set_previous_action(state, torch.tensor([action]))
        rows.append(torch.cat([outputs.logits[0, 0], outputs.values[0]]))
    return torch.stack(rows)


class YacsNode(dict):
    """Pickles as yacs' `CfgNode` does: a dictionary subclass with attributes."""

    def __init__(self, content):
        super().__init__(
            {key: YacsNode(value) if type(value) is dict else value for key, value in content.items()}
        )
        self.immutable = True


class OmegaConfNode:
    """Pickles as OmegaConf's nodes do, with a reference to the parent, and under OmegaConf's module name."""

    def __init__(self, content, parent=None):
        self._parent = parent
        if isinstance(content, dict):
            self._content = {key: OmegaConfNode(value, self) for key, value in content.items()}
        elif isinstance(content, list):
            self._content = [OmegaConfNode(value, self) for value in content]
        else:
            self._val = content


OmegaConfNode.__module__ = "omegaconf.stand_in"


@cache
def load_recording():
    return json.loads(gzip.decompress(RECORDING_PATH.read_bytes()))


def build_habitat_config(case):
    """Return the keys of a habitat-baselines 0.3 config that describe the benchmark."""
    height, width = case.camera_shape
    camera = {
        "height": height,
        "width": width,
        "hfov": 90,
        "position": [0, 1.25, 0],
        "orientation": [0, 0, 0],
    }
    cameras = {
        "rgb_sensor": {"type": "HabitatSimRGBSensor", **camera},
        "depth_sensor": {"type": "HabitatSimDepthSensor", "min_depth": 0, "max_depth": 10, **camera},
    }
    transforms = (
        {"resize": {"type": "ResizeShortestEdge", "size": case.shortest_edge}} if case.shortest_edge else {}
    )
    actions = ("Stop", "MoveForward", "TurnLeft", "TurnRight")
    return {
        "habitat": {
            "environment": {"max_episode_steps": 500},
            "simulator": {
                "agents": {"main_agent": {"radius": 0.1, "height": 1.5, "sim_sensors": cameras}},
                "forward_step_size": 0.25,
                "turn_angle": 10,
                "habitat_sim_v0": {"allow_sliding": True},
            },
            "task": {
                "actions": {name.lower(): {"type": f"{name}Action"} for name in actions},
                "lab_sensors": {"goal": {"type": "PointGoalWithGPSCompassSensor", "goal_format": "POLAR"}},
                "measurements": {"success": {"success_distance": 0.2}},
            },
        },
        "habitat_baselines": {
            "rl": {"policy": {"main_agent": {"name": "Policy", "obs_transforms": transforms}}}
        },
    }


def build_yacs_config(case):
    """Return the keys of a config of multiON, or of habitat-baselines 0.1, that describe the benchmark."""
    height, width = case.camera_shape
    camera = {"HEIGHT": height, "WIDTH": width, "HFOV": 79, "POSITION": [0, 0.88, 0]}
    task = {
        "POSSIBLE_ACTIONS": [
            "FOUND" if case.is_multion else "STOP",
            "MOVE_FORWARD",
            "TURN_LEFT",
            "TURN_RIGHT",
        ],
        "SUCCESS_DISTANCE": 1.5,
        "SENSORS": ["GOAL_SENSOR"],
        "GOAL_SENSOR": {"TYPE": "PointGoalWithGPSCompassSensor", "GOAL_FORMAT": "POLAR"},
    }
    simulator = {
        "AGENT_0": {"RADIUS": 0.1, "HEIGHT": 1.5},
        "FORWARD_STEP_SIZE": 0.25,
        "TURN_ANGLE": 30,
        "HABITAT_SIM_V0": {"ALLOW_SLIDING": False},
        "RGB_SENSOR": {"TYPE": "HabitatSimRGBSensor", **camera},
        "DEPTH_SENSOR": {"TYPE": "HabitatSimDepthSensor", "MIN_DEPTH": 0.5, "MAX_DEPTH": 5.0, **camera},
    }
    return {"TASK_CONFIG": {"ENVIRONMENT": {"MAX_EPISODE_STEPS": 2500}, "SIMULATOR": simulator, "TASK": task}}


def write_foreign_checkpoint(path, case_name, *, weights=None, config=None):
    """Save a case as its trainer would. The dictionaries `weights` and `config` replace the case's."""
    case = CASES[case_name]
    weights = weights or generate_weights(load_recording()[case_name]["shapes"])
    if config is None:
        config = build_yacs_config(case) if case.is_multion else build_habitat_config(case)
    is_old_version = "TASK_CONFIG" in config
    prefix = "actor_critic." if is_old_version else ""
    content = {
        "state_dict": OrderedDict((prefix + name, tensor) for name, tensor in weights.items()),
        "config": YacsNode(config) if is_old_version else OmegaConfNode(config),
        "extra_state": {"step": 1234},
    }
    # pickle looks up a class's module and its parent package.
    modules = {"omegaconf": sys.modules[__name__], OmegaConfNode.__module__: sys.modules[__name__]}
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        torch.save(content, path, _use_new_zipfile_serialization=not is_old_version)
    return path
