"""MultiON's rules, fog of war and teacher, against values computed by hand.

Several tests cover bugs in the challenge's original code.
"""

import numpy as np
import pytest

from auxnav.configs.constants import FORWARD, GOAL_ID_SENSOR, LEFT, ORACLE_MAP, STOP
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import RewardSettings, TrainingOverrides
from auxnav.simulator.navmesh.serialization import encode_navmesh
from auxnav.tasks.fog_of_war_kernels import NAVIGABLE, OUTSIDE
from auxnav.tasks.measures import compute_scores
from auxnav.tasks.task import FOG_OF_WAR_SENSOR
from tests.helpers.environments import start_env, step_actions
from tests.helpers.episodes import load_episodes, make_multion_episode, write_gzipped_episodes

TWO_GOALS = make_multion_episode((1, 0, -0.5), blue=(1, 0, -2.2), red=(3.5, 0, -3.5))
OPEN_ROOM = [(-9, 9, 9, -9)]
MAX_DEPTH_M = 10


@pytest.fixture
def make_env(multion_edition, corridor_scene, tmp_path):
    """Starts an environment for each entry: in the corridor, or on a navmesh of the rectangles `rooms`."""

    def start_multion_env(
        *entries, edition=multion_edition, sensors=(FOG_OF_WAR_SENSOR,), rooms=None, **options
    ):
        scenes_directory = write_room_navmesh(tmp_path, rooms) if rooms else corridor_scene.parent
        path = write_gzipped_episodes(tmp_path / "episodes.json.gz", *entries)
        return start_env(edition, load_episodes(path, scenes_directory, "multion"), sensors, 64, **options)

    return start_multion_env


def write_room_navmesh(directory, rectangles):
    """Write a navmesh with an island for each (x0, x1, z0, z1), where z0 > z1, and return `directory`."""
    vertices = [
        (x, 0, z) for x0, x1, z0, z1 in rectangles for x, z in ((x0, z0), (x1, z0), (x1, z1), (x0, z1))
    ]
    polygons = np.arange(len(vertices)).reshape(-1, 4).tolist()
    (directory / "hall.r0.10-h0.88.navmesh").write_bytes(encode_navmesh(vertices, polygons, 0.1, 0.88))
    return directory


def get_observations(env):
    """Return the observations of row 0."""
    return {key: values[0] for key, values in env.get_observations(env.env_indices).items()}


def get_label(env, name):
    return env.compute_label(name, env.get_observations(env.env_indices))[0]


def test_compute_scores_matches_challenge_examples():
    scores = compute_scores(np.array([[5, 7, 8]] * 4), np.array([2, 3, 3, 0]), np.array([15, 25, 17, 0]))
    np.testing.assert_allclose(scores["success"], [0, 1, 1, 0])
    np.testing.assert_allclose(scores["progress"], [2 / 3, 1, 1, 0])
    np.testing.assert_allclose(scores["ppl"], [2 / 3 * 12 / 15, 0.8, 1, 0])
    np.testing.assert_allclose(scores["spl"], [0, 0.8, 1, 0])
    single_goal_scores = compute_scores(np.array([[4], [4]]), np.array([1, 0]), np.array([5, 0]))
    np.testing.assert_allclose(single_goal_scores["spl"], [0.8, 0])


def test_pose_sensors_follow_turn_and_step(make_env):
    env = make_env(TWO_GOALS)
    step_actions(env, "LF")
    observations = get_observations(env)
    np.testing.assert_allclose(observations["gps"], [0.217, -0.125], atol=1e-3)
    np.testing.assert_allclose(observations["compass"], [0.524], atol=1e-3)


@pytest.mark.parametrize(("edition_name", "distance_m"), [("multion-2021", 1.5), ("multion-2022", 1.0)])
def test_success_distance_is_inclusive(make_env, edition_name, distance_m):
    entries = [make_multion_episode(red=(1, 0, -1 - distance_m - excess_m)) for excess_m in (0, 0.01)]
    env = make_env(*entries, edition=load_edition(edition_name))
    assert env.step(env.env_indices, np.array([STOP, STOP])).terminated.all()
    assert env.compute_episode_metrics(env.env_indices)["success"].tolist() == [1, 0]


def test_reward_excludes_distance_jump_to_next_goal(make_env):
    env = make_env(TWO_GOALS, reward=RewardSettings(success=3))
    result = step_actions(env, "FSLRFS")
    assert result.rewards[:4] == pytest.approx([0.24, 2.99, -0.01, -0.01], abs=1e-6)
    assert result.done == result.terminated == [False] * 5 + [True]
    metrics = env.compute_episode_metrics(env.env_indices)
    assert (metrics["progress"], metrics["ppl"], metrics["spl"]) == (0.5, 0.5, 0)


def test_step_truncates_when_earlier_goal_is_found_at_step_limit(make_env):
    result = step_actions(make_env(TWO_GOALS, overrides=TrainingOverrides(max_steps=2)), "FS")
    assert result.truncated == [False, True]
    assert not any(result.terminated)


def test_goal_id_lags_one_step_behind_labels(make_env):
    env = make_env(TWO_GOALS)
    goal_ids = []
    distances_m = []
    for letter in "FSL":
        step_actions(env, letter)
        goal_ids.append(get_observations(env)[GOAL_ID_SENSOR].item())
        distances_m.append(get_label(env, "goal_offset")[0])
    assert goal_ids == [2, 2, 0]
    assert distances_m == pytest.approx([1.45, np.hypot(2.5, 2.75), np.hypot(2.5, 2.75)])


def test_step_supports_different_goal_counts_in_one_batch(make_env):
    env = make_env(make_multion_episode((1, 0, -0.5), blue=(1, 0, -2.2)), TWO_GOALS)
    step_actions(env, "F")
    assert env.step(env.env_indices, np.array([STOP, STOP])).done.tolist() == [True, False]
    assert env.compute_episode_metrics(env.env_indices)["progress"].tolist() == [1, 0.5]


def test_start_rotation_is_normalized(make_env):
    env = make_env(*({**TWO_GOALS, "start_rotation": [0, 0.6 * norm, 0, 0.8 * norm]} for norm in (1, 0.11)))
    step_actions(env, "FF")
    np.testing.assert_allclose(env.position, [(1 - 0.5 * 0.96, 0, -0.5 - 0.5 * 0.28)] * 2, atol=1e-6)


def test_agent_stops_at_wall_and_passes_through_cylinder(make_env):
    env = make_env(make_multion_episode((1, 0, -1), red=(3, 0, -3), distractors={"blue": (0.75, 0, -1.433)}))
    step_actions(env, "L" + "F" * 12)
    np.testing.assert_allclose(env.position, [(0, 0, -1 - 3**0.5)], atol=1e-5)


def test_goals_and_distractors_appear_in_rgb_and_depth(make_env):
    entry = make_multion_episode((1, 0, -1), red=(1, 0, -3), distractors={"cyan": (1.5, 0, -2)})
    observations = get_observations(make_env(entry, sensors=("rgb", "depth")))
    rgb = observations["rgb"].astype(int)
    depth_m = observations["depth"][..., 0] * MAX_DEPTH_M
    # The focal length is 38.8 px, so the red cylinder's top, 0.13 m below the camera, is 2.5 px below center.
    assert depth_m[40, 32] == pytest.approx(1.9, abs=0.01)
    assert depth_m[33, 32] == pytest.approx(3)
    assert rgb[40, 32, 0] > 100 and rgb[40, 32, 1:].max() < 5
    assert rgb[50, 51, 0] < 5 and rgb[50, 51, 1:].min() > 70
    assert np.ptp(rgb[50, 48:55, 1]) > 5, "the cyan cylinder is shaded"


def test_edition_sets_cylinder_radius(make_env):
    entry = make_multion_episode((1, 0, -1), red=(1, 0, -3))
    env = make_env(entry, edition=load_edition("multion-small"), sensors=("rgb", "depth"))
    observations = get_observations(env)
    assert observations["depth"][42, 32, 0] * MAX_DEPTH_M == pytest.approx(1.6, abs=0.01)
    # The silhouette extends asin(0.4 / 2) to each side, which is 7.9 px.
    pixels = observations["rgb"][42].astype(int)
    assert np.flatnonzero((pixels[:, 0] > 80) & (pixels[:, 1] < 5)).tolist() == list(range(24, 40))


def test_training_overrides_change_brightness_termination_and_step_limit(make_env):
    overrides = TrainingOverrides(continue_after_wrong_stop=True, max_steps=3, brightness_jitter=0.3)
    reward = RewardSettings(wrong_stop=-1)
    env = make_env(TWO_GOALS, TWO_GOALS, sensors=("rgb",), overrides=overrides, reward=reward)
    first_image, second_image = env.get_observations(env.env_indices)["rgb"]
    assert (first_image[:32] == second_image[:32]).all(), "only cylinders change brightness"
    assert 0.53 < first_image[40, 32, 2] / second_image[40, 32, 2] != 1
    result = step_actions(env, "SLL")
    assert result.rewards == pytest.approx([-1.01, -0.01, -0.01])
    assert result.done == result.truncated == [False, False, True]


def test_visibility_rays_stop_at_thin_wall(make_env):
    """The blue cylinder is 0.3 m behind the wall, so its 3×3 cells extend into the agent's room."""
    distractors = {"blue": (2, 0, -3.5), "green": (2.9, 0, -2.5)}
    entry = make_multion_episode((2, 0, -1), red=(2, 0, 3), distractors=distractors)
    env = make_env(entry, sensors=(ORACLE_MAP,), rooms=[(0, 4, 4, -3), (0, 4, -3.2, -7)])
    window = get_observations(env)[ORACLE_MAP]
    assert set(window[..., 1].flat) == {0, 1 + 0, 1 + 1, 1 + 2}
    assert set(window[..., 2].flat) == {0, 1, 2 + 1}, "only the green cylinder is visible"
    assert not window[:21, :, 2].any() and not window[26:, :, 2].any()
    assert window[24, 24, 0] == NAVIGABLE and window[24, 10, 0] == OUTSIDE


def test_oracle_map_rotates_with_agent(make_env):
    env = make_env(make_multion_episode((0, 0, 0), red=(0, 0, -8)), sensors=(ORACLE_MAP,), rooms=OPEN_ROOM)
    for expected_center in ((14.5, 24.5), (24.5, 34.5), (34.5, 24.5), (24.5, 14.5)):
        goal_cells = np.argwhere(get_observations(env)[ORACLE_MAP][..., 1] == 1)
        assert len(goal_cells) == 9
        assert goal_cells.mean(0) == pytest.approx(expected_center, abs=0.51)
        step_actions(env, "LLL")


def test_goal_seen_label_requires_visibility_and_persists_within_map(make_env):
    env = make_env(make_multion_episode((0, 0, 0), red=(0, 0, -6.1)), rooms=[(-9, 9, 30, -9)])
    assert not get_label(env, "goal_seen"), "the goal is out of range"
    env.position[0, 2] = -1
    env.yaw[0] = np.radians(75)
    for letters, is_seen in (("R", False), ("R", True), ("LLLLLL", True)):
        step_actions(env, letters)
        assert get_label(env, "goal_seen") == is_seen
    np.testing.assert_allclose(get_label(env, "goal_offset"), (5.1, np.radians(165)), atol=1e-5)
    env.position[0, 2] = 20
    assert not get_label(env, "goal_seen"), "the goal is outside the oracle map"
    env.start_episodes(env.env_indices, env.env_indices)
    assert not get_label(env, "goal_seen")


def test_goal_seen_label_includes_sighting_before_goal_was_current(make_env):
    env = make_env(make_multion_episode((1, 0, -0.5), blue=(1, 0, -1.9), red=(1, 0, -3.9)))
    step_actions(env, "LLLLLLSL")
    assert env.found_goal_count == 1
    assert get_label(env, "goal_seen") and get_label(env, "goal_known")


def test_coverage_rewards_each_cell_once_while_goal_is_unknown(make_env):
    reward = RewardSettings(step=0, coverage=1, unseen_goal_progress_scale=0)
    env = make_env(make_multion_episode((1, 0, -1.8), red=(3.9, 0, -2.1)), reward=reward)
    rewards = step_actions(env, "LLLRRRF").rewards
    assert sum(rewards[:3]) >= 1
    assert rewards[3:6] == [0, 0, 0]
    assert rewards[6].is_integer(), "geodesic progress is scaled to 0"
    assert step_actions(make_env(TWO_GOALS, reward=reward), "LLL").rewards == [0, 0, 0]


def test_teacher_action_is_independent_of_unseen_goal(make_env):
    """The goals are behind the agent on different sides, and the first is within the success distance."""
    entries = [make_multion_episode((0, 0, 0), red=position) for position in ((-1, 0, 0.8), (5, 0, 4))]
    env = make_env(*entries, rooms=OPEN_ROOM)
    actions = env.compute_label("teacher_action", {})
    assert actions[0] == actions[1] != STOP
    assert get_label(env, "oracle_action") == STOP
    step_actions(env, "LLLLRRRR")
    assert get_label(env, "teacher_action") == STOP


def test_teacher_action_approaches_visible_goal(make_env):
    env = make_env(make_multion_episode((0, 0, 0), red=(-2, 0, -3.5), blue=(0, 0, -4)), rooms=OPEN_ROOM)
    assert get_label(env, "teacher_action") == LEFT
    step_actions(env, "L")
    assert get_label(env, "teacher_action") == FORWARD


def test_reward_is_independent_of_label_sensors(make_env):
    reward = RewardSettings(heading_alignment=1)
    without_sensor = step_actions(make_env(TWO_GOALS, sensors=(), reward=reward), "LRF").rewards
    with_sensor = step_actions(make_env(TWO_GOALS, reward=reward), "LRF").rewards
    expected = [-0.01 - np.pi / 6, -0.01 + np.pi / 6, 0.24]
    assert without_sensor == with_sensor == pytest.approx(expected, abs=1e-6)
