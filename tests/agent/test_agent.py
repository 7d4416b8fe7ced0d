"""The policy, its inputs, action selection and the `habitat.Agent` classes."""

from contextlib import nullcontext
from typing import get_args

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from auxnav import InputError, make_env
from auxnav.agent.agents import BlindAgent, DepthAgent, MultiONAgent, RGBAgent, RGBDAgent
from auxnav.agent.inference import InferencePolicy, sample_actions
from auxnav.agent.localization import PoseEstimate, transform_to_agent_frame, transform_to_episode_frame
from auxnav.agent.policy import Policy
from auxnav.agent.presets import get_preset
from auxnav.configs.constants import ACTION_LETTERS, FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import AgentSettings, load_recipe
from auxnav.configs.sensors import build_sensor_specs
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines


class MetaDeviceChecker(TorchFunctionMode):
    """Fails if any torch function returns a tensor on another device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert not torch.is_tensor(result) or result.is_meta, function
        return result


def convert_to_tensors(observations):
    return {key: torch.from_numpy(value) for key, value in observations.items()}


def test_get_preset_covers_every_network():
    networks = get_args(AgentSettings.model_fields["network"].annotation)
    assert len({get_preset(network) for network in networks}) == len(networks)


def test_policy_has_published_pointnav_architecture(edition):
    policy = Policy(load_recipe("pointnav-paper").agent, edition)
    assert policy.sizes == ((32, 28, 28), 512, 2, 512)
    assert policy.rnn.input_projection.weight.shape == (3 * 512, 514)
    expected_std = (2 / 3 / 25088) ** 0.5
    assert policy.encoder.projection[0].weight.std().item() == pytest.approx(expected_std, rel=0.01)


@pytest.mark.parametrize("has_goal_gates", [False, True])
def test_goal_gates_change_embedding_but_not_feature_grid(multion_edition, has_goal_gates):
    policy = Policy(AgentSettings(goal_gates=has_goal_gates), multion_edition)
    features = policy.encode_images(torch.randn(1, 64, 64, 1).expand(2, -1, -1, -1), torch.eye(8)[:2])
    torch.testing.assert_close(*features.feature_grid)
    assert torch.allclose(*features.embedding, atol=1e-4) != has_goal_gates


@pytest.mark.parametrize("image_size", [57, 60, 64])
def test_small_encoder_depends_on_every_pixel(edition, image_size):
    image = torch.rand(8, image_size, image_size, 1, requires_grad=True)
    encoder = Policy(AgentSettings(image_size=image_size), edition).encoder
    encoder(image).embedding.square().sum().backward()
    assert image.grad.abs().sum(0).all()


@pytest.mark.parametrize(
    ("edition_name", "settings"),
    [
        ("pointnav", {"sensors": (), "map": "trail"}),
        ("pointnav", {"sensors": ("rgb",), "map": "planner"}),
        ("pointnav", {"map": "planner"}),
        ("pointnav", {"map": "geometric"}),
        ("pointnav", {"sensors": ("rgb",), "network": "resnet-18"}),
        ("multion-2021", {"sensors": ("rgb", "depth"), "map": "geometric", "goal_gates": True}),
        ("multion-2021", {"map": "projected"}),
        ("multion-2021", {"map": "oracle"}),
    ],
)
def test_inference_policy_runs_after_to_device_without_default_device(monkeypatch, edition_name, settings):
    """The meta device is the fake GPU. It does not support autocast."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    edition = load_edition(edition_name)
    inference_policy = InferencePolicy(Policy(AgentSettings(hidden_size=8, **settings), edition)).to("meta")
    for module in inference_policy.modules():
        assert not any(torch.is_tensor(value) for value in vars(module).values())
    observations = {
        key: torch.zeros(2, *spec.shape, dtype=getattr(torch, spec.dtype), device="meta")
        for key, spec in build_sensor_specs(edition).items()
    }
    observations["oracle_map"] = torch.zeros(2, 50, 50, 3, dtype=torch.uint8, device="meta")
    with torch.no_grad(), MetaDeviceChecker():
        actions, _ = inference_policy(observations, inference_policy.create_initial_state(2))
    assert actions.shape == (2,)


def test_resized_frame_approximates_frame_rendered_at_that_size(workspace, edition):
    policy = Policy(AgentSettings(sensors=("rgb", "depth")), edition)
    images = []
    for image_size in (64, None):
        observations, _ = make_env(num_envs=16, size=image_size).reset(seed=0)
        inputs, _, _ = policy.step(convert_to_tensors(observations), policy.create_initial_state(16))
        images.append(inputs.image)
    rendered, resized = images
    assert (rendered - resized).abs().mean() < 0.1 * rendered.std()


def test_motion_input_encodes_deflection_of_blocked_step(edition):
    policy = Policy(AgentSettings(sensors=()), edition)
    _, _, state = policy.step(
        {edition.goal_sensor: torch.tensor([[2.0, 0]] * 3)}, policy.create_initial_state(3)
    )
    state = policy.set_previous_action(state, torch.tensor([FORWARD, FORWARD, LEFT]))
    inputs, _, _ = policy.step({edition.goal_sensor: torch.tensor([[1.75, 0], [2, 0], [2, -0.1745]])}, state)
    torch.testing.assert_close(inputs.motion[:, 4:], torch.tensor([[0.0, 0], [-2, 0], [0, 0]]))


def test_point_goal_pose_estimate_matches_gps_and_compass(workspace, edition):
    env = make_env(num_envs=8, sensors=())
    policy = Policy(AgentSettings(sensors=()), edition)
    observations, _ = env.reset(seed=0)
    state = policy.create_initial_state(8)
    start_pose = None
    for actions in np.random.default_rng(0).choice([FORWARD, FORWARD, FORWARD, LEFT, RIGHT], (100, 8)):
        _, _, state = policy.step(
            {edition.goal_sensor: torch.from_numpy(observations[edition.goal_sensor])}, state
        )
        if start_pose is None:
            start_pose = state["pose"]
        error = (state["pose"] - start_pose).numpy() - np.hstack(
            [observations["gps"], observations["compass"]]
        )
        assert np.abs((error + np.pi) % (2 * np.pi) - np.pi).max() < 1e-3
        observations = env.step(actions)[0]
        state = policy.set_previous_action(state, torch.from_numpy(actions))


def test_policy_carries_state_of_custom_pose_estimator(edition):
    class StepCountingPoseEstimator:
        def create_initial_state(self, batch_size):
            return {"odometry": torch.zeros(batch_size, 3)}

        def estimate_pose(self, observations, state):
            return PoseEstimate(state["odometry"] + 1, {"odometry": state["odometry"] + 1})

    policy = Policy(AgentSettings(sensors=()), edition)
    policy.pose_estimator = StepCountingPoseEstimator()
    state = policy.create_initial_state(1)
    for _ in range(3):
        _, _, state = policy.step({edition.goal_sensor: torch.ones(1, 2)}, state)
    assert state["pose"].tolist() == [[3, 3, 3]]


def test_frame_transforms_follow_left_turn_and_are_inverses():
    pose = torch.tensor([[1.0, 2.0, torch.pi / 2]])
    agent_frame_point = torch.tensor([[3.0]]), torch.tensor([[0.5]])
    episode_frame_point = transform_to_episode_frame(*agent_frame_point, pose)
    torch.testing.assert_close(episode_frame_point, (torch.tensor([[1.5]]), torch.tensor([[-1.0]])))
    torch.testing.assert_close(transform_to_agent_frame(*episode_frame_point, pose), agent_frame_point)


LOGITS = torch.tensor([[0.4, 0.1, 0.2, 0.3]] * 4).log()
UNIFORM_SAMPLES = torch.tensor([0.0, 0.45, 0.69, 0.99])


def test_sample_actions_inverts_cumulative_distribution():
    assert sample_actions(LOGITS, UNIFORM_SAMPLES).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stop_confidence": 0.5}, [1, 2, 3, 3]),
        ({"stop_confidence": 0.5, "sample_actions": False}, [3] * 4),
        ({"stop_confidence": 0.3, "sample_actions": False}, [0] * 4),
    ],
)
def test_select_actions_masks_stop_below_stop_confidence(edition, settings, expected):
    inference_policy = InferencePolicy(Policy(AgentSettings(**settings), edition))
    is_after_stop = torch.zeros(4, dtype=torch.bool)
    assert inference_policy.select_actions(LOGITS, UNIFORM_SAMPLES, is_after_stop).tolist() == expected


def test_select_actions_masks_stop_after_stop(multion_edition):
    inference_policy = InferencePolicy(Policy(load_recipe("multion").agent, multion_edition))
    logits = torch.tensor([[9.0, 0, 0, 0]] * 2)
    actions = inference_policy.select_actions(logits, torch.zeros(2), torch.tensor([False, True]))
    assert actions[0] == STOP != actions[1]


@pytest.mark.parametrize(
    ("agent_class", "recipe_name"),
    [
        (BlindAgent, "pointnav-blind"),
        (RGBAgent, "pointnav-rgb"),
        (DepthAgent, "pointnav"),
        (RGBDAgent, "pointnav-rgbd"),
        (MultiONAgent, "multion"),
    ],
)
def test_habitat_agent_reproduces_evaluated_actions(run_cli, workspace, agent_class, recipe_name):
    checkpoint = write_untrained_checkpoint(workspace / "agent.safetensors", recipe_name)
    (workspace / "short.yaml").write_text(f"extends: {load_recipe(recipe_name).edition}\nmax_steps: 20")
    run_cli("eval", checkpoint, "--edition", "short.yaml", "--limit", 2, "--observations", "--out", "out")
    agent = agent_class(checkpoint)
    for index, record in enumerate(read_json_lines("out/episodes.jsonl")):
        observations = dict(np.load(f"out/observations/{index}.npz"))
        agent.reset()
        actions = [
            agent.act({key: values[t] for key, values in observations.items()})["action"]
            for t in range(record["steps"])
        ]
        assert "".join(ACTION_LETTERS[action] for action in actions) == record["actions"]
    mismatched_class = DepthAgent if agent_class is BlindAgent else BlindAgent
    with pytest.raises(InputError, match="sensors"):
        mismatched_class(checkpoint)
