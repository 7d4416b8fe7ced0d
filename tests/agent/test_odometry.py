"""Visual odometry against the simulator's true motion, and the agents that use it."""

from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from torch.nn import functional

import auxnav
from auxnav.agent.inference import InferencePolicy
from auxnav.agent.localization import compute_goal_from_pose
from auxnav.agent.odometry.alignment import sample_bilinear, solve_linear_systems
from auxnav.agent.policy import Policy
from auxnav.configs.constants import ACTION_LETTERS
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import AgentSettings, load_recipe
from auxnav.training.auxiliary.egomotion import compute_motions, mirror_poses
from auxnav.training.model import TrainingModel
from tests.helpers.environments import start_env, step_actions
from tests.helpers.episodes import load_episodes
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY

ACTIONS = "FFLFFRRFFFFF"  # Without sliding, several of these steps are blocked.


def make_settings(localization=None):
    return AgentSettings(hidden_size=8, localization=localization)


@pytest.fixture(scope="module", params=["pointnav-2020", "pointnav-2021"])
def recording(request):
    """The edition, and each step's observations and true goal vector in three noisy episodes."""
    edition = load_edition(request.param)
    episode_file = HABITAT_REFERENCE_DIRECTORY / "cases/pointnav-two-storey/episodes.json.gz"
    episodes = load_episodes(episode_file, HABITAT_REFERENCE_DIRECTORY / "scenes")
    is_on_ground_floor = episodes.start_positions[:, 1] < 0.25
    episodes = episodes.select_rows(np.flatnonzero(is_on_ground_floor)[:3])
    steps = []
    with closing(start_env(edition, episodes, ("rgb", "depth"))) as env:
        for letter in f"{ACTIONS}S":
            observations = env.get_observations(env.env_indices)
            tensors = {key: torch.tensor(values) for key, values in observations.items()}
            steps.append((tensors, torch.tensor(env.compute_label("goal_offset", observations)), letter))
            step_actions(env, letter)
    return edition, steps


@torch.no_grad()
def compute_goal_errors_m(recording, localization):
    """Return the distances between the estimated and the true goal, after the last step."""
    edition, steps = recording
    policy = Policy(make_settings(localization), edition)
    state = policy.create_initial_state(3)
    for observations, _, letter in steps:
        keys = (*policy.sensors, *edition.vector_sensor_keys)
        _, _, state = policy.step({key: observations[key] for key in keys}, state)
        state = policy.set_previous_action(state, torch.full([3], ACTION_LETTERS.index(letter)))
    _, true_goals, _ = steps[-1]
    return (torch.polar(*compute_goal_from_pose(state["pose"]).T) - torch.polar(*true_goals.T)).abs()


def test_odometry_tracks_goal_under_challenge_noise(recording):
    assert compute_goal_errors_m(recording, "true-pose").max() < 1e-4
    assert compute_goal_errors_m(recording, "dead-reckoning").mean() > 0.5
    assert compute_goal_errors_m(recording, "odometry").max() < recording[0].success_distance / 2


@torch.no_grad()
def test_exported_odometry_matches_torch(recording, tmp_path):
    pytest.importorskip("onnxruntime")
    from auxnav.submission.onnx_export import export_onnx
    from auxnav.submission.runtime.onnx_policy import STATE_INPUT_PREFIX, OnnxPolicy

    edition, steps = recording
    policy = InferencePolicy(Policy(make_settings(), edition))
    (tmp_path / "agent.onnx").write_bytes(export_onnx(policy, edition))
    (tmp_path / "agent.json").write_text("{}")
    onnx_policy = OnnxPolicy(str(tmp_path))
    state = policy.create_initial_state(1)
    onnx_state = onnx_policy.create_initial_state()
    for observations, _, letter in steps[:5]:
        _, state = policy({key: observations[key][:1] for key in policy.observation_keys}, state)
        _, onnx_state = onnx_policy.step(
            {key: rows[0].numpy() for key, rows in observations.items()}, onnx_state
        )
        state = Policy.set_previous_action(state, torch.tensor([ACTION_LETTERS.index(letter)]))
        onnx_state[STATE_INPUT_PREFIX + "previous_action"] = state["previous_action"].numpy()
        np.testing.assert_allclose(onnx_state[STATE_INPUT_PREFIX + "pose"], state["pose"], atol=1e-4)


@torch.no_grad()
def test_odometry_without_depth_readings_returns_mean_motion():
    edition = load_edition("pointnav-2021")
    observations = {
        "rgb": torch.zeros(4, 360, 640, 3, dtype=torch.uint8),
        "depth": torch.zeros(4, 360, 640, 1),
        "pointgoal": torch.ones(4, 2),
    }
    poses = []
    for localization in ("odometry", "dead-reckoning"):
        policy = Policy(make_settings(localization), edition)
        state = policy.set_previous_action(policy.create_initial_state(4), torch.arange(4))
        poses.append(policy.step(observations, state)[2]["pose"])
    torch.testing.assert_close(*poses, atol=1e-4, rtol=0)


@torch.no_grad()
def test_odometry_never_synchronizes(recording):
    """Meta tensors have no values, so reading one, or combining one with a CPU tensor, raises."""
    edition, steps = recording
    estimator = Policy(make_settings(), edition).pose_estimator.to("meta")
    frame = estimator.odometry.build_frame({key: rows.to("meta") for key, rows in steps[0][0].items()})
    assert estimator.odometry(frame, frame, torch.zeros(3, 4, device="meta")).shape == (3, 3)


def test_training_uses_true_pose_and_renders_only_policy_sensors():
    recipe = load_recipe("pointnav-2021")
    edition = load_edition(recipe.edition)
    assert TrainingModel(recipe, edition).policy.sensors == ("depth", "gps", "compass")
    assert Policy(recipe.agent, edition).sensors == ("rgb", "depth")
    assert not Policy(recipe.agent, edition).privileged_sensors


def test_policy_rejects_localization_in_edition_with_moving_goal(edition):
    with pytest.raises(auxnav.InputError, match="`constant_goal: false`"):
        Policy(make_settings("odometry"), edition)


@given(strategies.integers(0, 2**32))
def test_sample_bilinear_equals_grid_sample(seed):
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(2, 5, 7, 3, generator=generator)
    grid = torch.rand(2, 3, 4, 2, generator=generator) * 3 - 1.5
    expected = functional.grid_sample(images.movedim(3, 1), grid, padding_mode="border", align_corners=False)
    actual = sample_bilinear(images, (grid[..., 1] + 1) * 2.5, (grid[..., 0] + 1) * 3.5)
    torch.testing.assert_close(actual.transpose(0, 1), expected)


@given(strategies.integers(0, 2**32), strategies.sampled_from([1e-4, 1, 1e8]))
def test_solve_linear_systems_equals_linalg_solve(seed, scale):
    samples = torch.randn(3, 4, 7, generator=torch.Generator().manual_seed(seed))
    matrices = samples[..., :6] @ samples[..., :6].mT + torch.eye(4)
    actual = solve_linear_systems(torch.cat([matrices, samples[..., 6:]], 2) * scale)
    torch.testing.assert_close(actual, torch.linalg.solve(matrices, samples[..., 6]))


def test_egomotion_targets_follow_reversal_and_mirroring():
    start = torch.tensor([1, 0, 2, torch.pi / 2])  # It faces -X, with -Z on its right.
    end = torch.tensor([0.75, 0, 1.9, -torch.pi])
    torch.testing.assert_close(compute_motions(start, end), torch.tensor([0.25, 0.1, torch.pi / 2]))
    torch.testing.assert_close(compute_motions(end, start), torch.tensor([0.1, -0.25, -torch.pi / 2]))
    mirrored = compute_motions(mirror_poses(start), mirror_poses(end))
    torch.testing.assert_close(mirrored, torch.tensor([0.25, -0.1, -torch.pi / 2]))
