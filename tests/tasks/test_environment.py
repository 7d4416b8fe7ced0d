"""PointNav's rewards, sensors, labels and metrics, against values computed by hand."""

import numpy as np
import pytest

from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.recipe import RewardSettings
from tests.helpers.environments import start_env, step_actions
from tests.helpers.episodes import load_episodes, make_pointnav_episode, write_gzipped_episodes


@pytest.fixture
def make_env(edition, corridor_scene, tmp_path):
    def start_corridor_env(edition=edition, reward=None, **episode_fields):
        path = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode(**episode_fields))
        return start_env(edition, load_episodes(path, corridor_scene.parent), ("depth",), 8, reward=reward)

    return start_corridor_env


def get_metrics(env):
    return {key: values[0] for key, values in env.compute_episode_metrics(env.env_indices).items()}


def test_step_rewards_geodesic_progress_and_success(make_env):
    env = make_env(reward=RewardSettings(success=10))
    result = step_actions(env, "LRFFFFS")
    assert result.rewards == pytest.approx([-0.01, -0.01, 0.24, 0.24, 0.24, 0.24, 9.99], abs=1e-6)
    assert result.done == result.terminated == [False] * 6 + [True]
    assert not any(result.truncated)
    assert get_metrics(env)["spl"] == pytest.approx(1)
    assert get_metrics(env)["steps"] == 7


def test_path_length_reward_is_per_meter(make_env):
    result = step_actions(make_env(reward=RewardSettings(path_length=-0.4, step=0)), "LRFF")
    assert result.rewards == pytest.approx([0, 0, 0.15, 0.15], abs=1e-6)


def test_heading_alignment_reward_is_per_radian(make_env):
    result = step_actions(make_env(reward=RewardSettings(heading_alignment=1, step=0)), "LLRRF")
    assert result.rewards == pytest.approx([-np.pi / 18] * 2 + [np.pi / 18] * 2 + [0.25], abs=1e-6)


def test_reward_ignores_infinite_geodesic(make_env):
    env = make_env()
    env.position[0] = (11, 0, -1)  # On the island.
    assert step_actions(env, "FFS").rewards == pytest.approx([-0.01] * 3)
    assert get_metrics(env)["spl"] == 0


def test_spl_penalizes_overshoot(make_env):
    env = make_env()
    step_actions(env, "FFFFFF" + "L" * 18 + "FFS")
    assert get_metrics(env)["path_length"] == pytest.approx(2)
    assert get_metrics(env)["spl"] == pytest.approx(0.5)


@pytest.mark.parametrize(("distance_m", "expected_success"), [(0.19, 1), (0.21, 0)])
def test_success_requires_stop_within_success_distance(make_env, distance_m, expected_success):
    env = make_env(goal=(1, 0, -2 - distance_m))
    assert step_actions(env, "FFFFS").terminated[-1]
    assert get_metrics(env)["success"] == get_metrics(env)["spl"] == expected_success


@pytest.mark.parametrize(("letters", "is_success"), [("FFFFS", True), ("FFFFL", False)])
def test_step_limit_truncates_and_counts_only_final_stop(make_env, edition, letters, is_success):
    env = make_env(edition=edition.model_copy(update={"max_steps": 5}))
    result = step_actions(env, letters)
    assert result.done == result.truncated == [False] * 4 + [True]
    assert result.terminated == [False] * 4 + [is_success]
    assert get_metrics(env)["success"] == is_success


def test_observations_follow_turn_and_step(make_env):
    env = make_env()
    step_actions(env, "LLLF")
    observations = env.get_observations(env.env_indices)
    np.testing.assert_allclose(observations["gps"], [(0.2165, -0.125)], atol=1e-4)
    np.testing.assert_allclose(observations["compass"], [[np.pi / 6]], atol=1e-6)
    # Along the start's heading, the goal is 0.7835 m ahead of the agent and 0.125 m to its right.
    expected_goal = (0.7934, -np.pi / 6 - 0.1582)
    np.testing.assert_allclose(observations["pointgoal_with_gps_compass"], [expected_goal], atol=1e-4)


def test_labels_report_pose_collision_and_geodesic(make_env):
    env = make_env(start=(1, 0, -3.6), goal=(3, 0, -3))
    step_actions(env, "FF")
    np.testing.assert_allclose(env.compute_label("pose", {}), [(1, 0, -4, 0)], atol=1e-6)
    assert env.compute_label("collision", {})[0]
    assert env.compute_label("geodesic", {})[0] == pytest.approx(5**0.5)
    assert get_metrics(env)["collisions"] == 1


def test_depth_label_is_normalized_depth_image(make_env):
    env = make_env()
    depth = env.compute_label("depth", env.get_observations(env.env_indices))
    assert depth.shape == (1, 8, 8)
    np.testing.assert_allclose(depth[:, :6], 0.3, 1e-5)  # The two lowest rows show the floor.


@pytest.mark.parametrize(
    ("goal", "expected_action"),
    [((1, 0, -3), FORWARD), ((0.2, 0, -2), LEFT), ((3, 0, -3), RIGHT), ((1, 0, -0.85), STOP)],
)
def test_oracle_action_label_follows_shortest_path(make_env, goal, expected_action):
    assert make_env(goal=goal).compute_label("oracle_action", {}) == [expected_action]
