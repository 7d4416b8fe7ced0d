"""Converted checkpoints, against the recorded outputs of habitat-baselines' and multiON's own classes."""

import os
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch

from auxnav.agent.conversion.converter import convert_checkpoint
from auxnav.common.errors import CheckpointError
from auxnav.configs.edition import load_edition
from tests.helpers import foreign_checkpoints as foreign

BASELINE = "baseline-rgbd"
RESNET = "resnet18-rgbd-resized"
DEPTH_CAMERA = "habitat.simulator.agents.main_agent.sim_sensors.depth_sensor"
TRANSFORMS = "habitat_baselines.rl.policy.main_agent.obs_transforms"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ckpt.pth"


@pytest.fixture(autouse=True)
def skip_weight_initialization(monkeypatch):
    """The converted weights replace the initial ones, which are slow to sample for the large networks."""
    for name in ("orthogonal_", "kaiming_normal_", "kaiming_uniform_"):
        monkeypatch.setattr(torch.nn.init, name, lambda tensor, *arguments, **options: tensor.data.zero_())


def get_weights(case_name):
    return foreign.generate_weights(foreign.load_recording()[case_name]["shapes"])


def build_config(case_name, dotted_key, value):
    config = foreign.build_habitat_config(foreign.CASES[case_name])
    *parent_keys, key = dotted_key.split(".")
    reduce(getitem, parent_keys, config)[key] = value
    return config


def assert_recorded_outputs(checkpoint, case_name):
    observations = foreign.generate_observations(foreign.CASES[case_name])
    outputs = foreign.compute_episode_outputs(checkpoint.build_policy(), observations)
    expected = torch.tensor(foreign.load_recording()[case_name]["outputs"])
    torch.testing.assert_close(outputs, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("case_name", foreign.CASES)
def test_convert_checkpoint_reproduces_logits_and_values(path, case_name):
    conversion = convert_checkpoint(foreign.write_foreign_checkpoint(path, case_name))
    assert_recorded_outputs(conversion.checkpoint, case_name)
    assert conversion.checkpoint.step == 1234
    assert conversion.notes == []


@pytest.mark.skipif(
    "AUXNAV_VLFM_CHECKPOINT" not in os.environ, reason="VLFM's pointnav_weights.pth is absent"
)
def test_convert_checkpoint_reproduces_vlfm_logits():
    checkpoint = convert_checkpoint(Path(os.environ["AUXNAV_VLFM_CHECKPOINT"])).checkpoint
    observations = foreign.generate_observations(foreign.VLFM_CASE)
    outputs = foreign.compute_episode_outputs(checkpoint.build_policy(), observations)
    expected = torch.tensor(foreign.load_recording()["vlfm"]["outputs"])
    torch.testing.assert_close(outputs, expected, rtol=0, atol=1e-4)
    assert (checkpoint.edition.embodiment.radius, checkpoint.edition.camera.hfov) == (0.18, 79)


def test_convert_checkpoint_follows_config_action_order(path):
    case_name = "resnet18-blind"
    weights = get_weights(case_name)
    for name in ("action_distribution.linear.weight", "action_distribution.linear.bias"):
        weights[name] = weights[name][[1, 2, 3, 0]]
    weights["net.prev_action_embedding.weight"] = weights["net.prev_action_embedding.weight"][[0, 2, 3, 4, 1]]
    actions = {name: {"type": f"{name}Action"} for name in ("MoveForward", "TurnLeft", "TurnRight", "Stop")}
    config = build_config(case_name, "habitat.task.actions", actions)
    foreign.write_foreign_checkpoint(path, case_name, weights=weights, config=config)
    assert_recorded_outputs(convert_checkpoint(path).checkpoint, case_name)


def test_convert_checkpoint_reads_2019_names_and_action_order(path):
    weights = {}
    for name, tensor in get_weights("baseline-blind").items():
        old_name = name.replace("state_encoder.", "").replace("critic.fc", "net.critic_linear")
        weights[f"actor_critic.{old_name}"] = tensor[[1, 2, 3, 0]] if name.startswith("action") else tensor
    torch.save({"state_dict": weights}, path, _use_new_zipfile_serialization=False)
    conversion = convert_checkpoint(path)
    assert "pointnav-2019 are assumed" in conversion.notes[0]
    policy = conversion.checkpoint.build_policy(load_edition("pointnav"))
    outputs = foreign.compute_episode_outputs(
        policy, foreign.generate_observations(foreign.CASES["baseline-blind"])
    )
    torch.testing.assert_close(outputs, torch.tensor(foreign.load_recording()["baseline-blind"]["outputs"]))


def test_convert_checkpoint_reads_rgb_first_in_yacs_versions(path):
    weights = get_weights(RESNET)
    for name, tensor in weights.items():
        if name.endswith(("conv1.0.weight", "._mean", "._var")):
            weights[name] = tensor.roll(-1, 1)
    config = foreign.build_yacs_config(foreign.CASES[RESNET])
    transforms = {"ENABLED_TRANSFORMS": ("ResizeShortestEdge",), "RESIZE_SHORTEST_EDGE": {"SIZE": 200}}
    config["RL"] = {"POLICY": {"OBS_TRANSFORMS": transforms}}
    foreign.write_foreign_checkpoint(path, RESNET, weights=weights, config=config)
    assert_recorded_outputs(convert_checkpoint(path).checkpoint, RESNET)

    torch.save(weights, path)
    with pytest.raises(CheckpointError, match="the order of RGB and depth"):
        convert_checkpoint(path)


def test_convert_checkpoint_reads_depth_first_in_last_yacs_commits(path):
    config = foreign.build_yacs_config(foreign.CASES[RESNET])
    transforms = {"ENABLED_TRANSFORMS": ("ResizeShortestEdge",), "RESIZE_SHORTEST_EDGE": {"SIZE": 200}}
    config["RL"] = {"POLICY": {"OBS_TRANSFORMS": transforms}}
    config["TASK_CONFIG"]["ENV_TASK_GYM_DEPENDENCIES"] = []
    with pytest.raises(CheckpointError, match="the order of RGB and depth"):
        convert_checkpoint(foreign.write_foreign_checkpoint(path, RESNET, config=config))

    config["TASK_CONFIG"]["TASK"]["INSTANCE_IMAGEGOAL_SENSOR"] = {"TYPE": "InstanceImageGoalSensor"}
    foreign.write_foreign_checkpoint(path, RESNET, config=config)
    assert_recorded_outputs(convert_checkpoint(path).checkpoint, RESNET)


def test_convert_checkpoint_selects_edition(path):
    foreign.write_foreign_checkpoint(path, "baseline-blind")
    assert convert_checkpoint(path).checkpoint.edition == load_edition("pointnav")
    assert convert_checkpoint(path, load_edition("pointnav-2019")).checkpoint.edition.name == "pointnav-2019"
    with pytest.raises(CheckpointError, match="the policy is for pointnav"):
        convert_checkpoint(path, load_edition("multion-2021"))

    config = build_config(BASELINE, f"{DEPTH_CAMERA}.min_depth", "${habitat.simulator.forward_step_size}")
    foreign.write_foreign_checkpoint(path, BASELINE, config=config)
    camera = convert_checkpoint(path).checkpoint.edition.camera
    assert (camera.width, camera.height, camera.min_depth) == (64, 48, 0.25)
    with pytest.raises(CheckpointError, match=r"min_depth.*Omit --edition"):
        convert_checkpoint(path, load_edition("pointnav"))


def test_convert_checkpoint_notes_dropped_tensors_and_noise(path):
    weights = get_weights(BASELINE) | {"aux_loss_modules.cpca.weight": torch.ones(2)}
    config = build_config(BASELINE, f"{DEPTH_CAMERA}.noise_model", "RedwoodDepthNoiseModel")
    conversion = convert_checkpoint(
        foreign.write_foreign_checkpoint(path, BASELINE, weights=weights, config=config)
    )
    assert "noise" in conversion.notes[0]
    assert "Dropped 1 tensors" in conversion.notes[1]


@pytest.mark.parametrize(
    ("name", "tensor", "reason"),
    [
        ("net.image_features_linear.weight", torch.ones(1), "ProjNeuralMap"),
        ("net.obj_categories_embedding.weight", torch.ones(1), "ObjectNav"),
        ("action_distribution.mu_maybe_std.weight", torch.ones(1), "continuous actions"),
        ("action_distribution.linear.weight", torch.ones(6, 32), "6 actions"),
        ("net.attention.weight", torch.ones(1), "no counterpart of 'net.attention.weight'"),
        ("net.visual_encoder.cnn.0.weight", torch.ones(32, 5, 8, 8), "5 input channels"),
        ("net.state_encoder.rnn.weight_ih_l0", torch.ones(96, 35), r"\(96, 35\).*needs \(96, 34\)"),
        ("net.state_encoder.rnn.weight_hh_l0", None, "not one of habitat-baselines'"),
        ("critic.fc.bias", None, "`critic.fc.bias` is missing"),
        ("critic.fc.bias", torch.tensor([torch.nan]), "not finite"),
    ],
)
def test_convert_checkpoint_explains_unsupported_weights(path, name, tensor, reason):
    weights = {
        key: value for key, value in (get_weights(BASELINE) | {name: tensor}).items() if value is not None
    }
    with pytest.raises(CheckpointError, match=reason) as error_info:
        convert_checkpoint(foreign.write_foreign_checkpoint(path, BASELINE, weights=weights))
    assert Path(error_info.value.source) == path


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        (f"{DEPTH_CAMERA}.orientation", [-0.35, 0, 0], "not a level pinhole"),
        (f"{DEPTH_CAMERA}.normalize_depth", False, "normalize_depth"),
        (f"{DEPTH_CAMERA}.hfov", 70, "cameras differ"),
        (f"{DEPTH_CAMERA}.type", "HabitatSimSemanticSensor", "imply depth"),
        ("habitat.task.lab_sensors.goal.goal_format", "CARTESIAN", "POLAR"),
        ("habitat.task.actions.stop.type", "LookUpAction", "LookUpAction"),
        (
            "habitat.simulator.turn_angle",
            "${habitat.simulator.turn_angle}",
            "no valid `habitat.simulator.turn",
        ),
        ("habitat.simulator.turn_angle", -1, "body.turn"),
        (TRANSFORMS, {"crop": {"type": "CenterCropper", "height": 48, "width": 48}}, "only resizes whole"),
        (TRANSFORMS, {"cube": {"type": "CubeMap2Equirect"}}, "no observation transform"),
        (TRANSFORMS, {"resize": {"type": "Resize", "size": [1024, 1024]}}, "for 1024×1024 frames"),
    ],
)
def test_convert_checkpoint_explains_unsupported_config(path, key, value, reason):
    foreign.write_foreign_checkpoint(path, BASELINE, config=build_config(BASELINE, key, value))
    with pytest.raises(CheckpointError, match=reason):
        convert_checkpoint(path)
