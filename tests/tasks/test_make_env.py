import numpy as np
import pytest
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import auxnav
from auxnav.configs.constants import FORWARD, LEFT, STOP
from tests.helpers.episodes import make_pointnav_episode, write_gzipped_episodes


def test_make_env_observations_fit_space_and_depend_on_seed(workspace):
    def collect_images(seed):
        env = auxnav.make_env("pointnav", num_envs=3, size=32)
        assert isinstance(env, VectorEnv)
        env.action_space.seed(0)
        history = [env.reset(seed=seed)[0]] + [env.step(env.action_space.sample())[0] for _ in range(30)]
        assert all(map(env.observation_space.contains, history))
        return np.stack([observations["rgb"] for observations in history])

    images = collect_images(1)
    assert images.shape == (31, 3, 32, 32, 3)
    assert np.array_equal(images, collect_images(1))
    assert not np.array_equal(images, collect_images(2))


def test_step_reports_episode_end_and_autoresets(corridor_scene, tmp_path):
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode())
    env = auxnav.make_env("pointnav", path, corridor_scene.parent, num_envs=2, sensors=())
    env = RecordEpisodeStatistics(env)
    initial_observations, _ = env.reset(seed=0)
    for action in (*[FORWARD] * 4, STOP):
        _, _, terminated, truncated, info = env.step([action, LEFT])
    assert terminated.tolist() == info["_spl"].tolist() == [True, False]
    assert not truncated.any()
    assert (info["spl"][0], info["episode"]["r"][0]) == pytest.approx((1, 1 - 0.05 + 2.5))
    observations, rewards, *_ = env.step([STOP, LEFT])
    assert rewards[0] == 0
    assert np.array_equal(observations["gps"][0], initial_observations["gps"][0])
    for _ in range(494):
        _, _, terminated, truncated, _ = env.step([LEFT, LEFT])
    assert truncated.tolist() == [False, True]
    assert not terminated.any()
    with pytest.raises(ValueError, match="0 to 3"):
        env.step([4, 0])


def test_step_reports_stop_at_step_limit_as_terminated_only(corridor_scene, tmp_path):
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode())
    edition_path = tmp_path / "one-step.yaml"
    edition_path.write_text("extends: pointnav\nmax_steps: 1")
    env = auxnav.make_env(edition_path, path, corridor_scene.parent, num_envs=2, sensors=())
    env.reset(seed=0)
    _, _, terminated, truncated, _ = env.step([STOP, LEFT])
    assert terminated.tolist() == [True, False]
    assert truncated.tolist() == [False, True]


def test_make_env_multion_observations_fit_space(workspace):
    env = auxnav.make_env("multion-2022", num_envs=2)
    history = [env.reset(seed=0)[0]] + [env.step([FORWARD, LEFT])[0] for _ in range(5)]
    assert set(history[0]) == {"rgb", "depth", "gps", "compass", "multiobjectgoal"}
    assert all(map(env.observation_space.contains, history))


@pytest.fixture
def env(corridor_scene, tmp_path):
    """Three environments on 50 episodes, which differ in the distance to the goal."""
    entries = [make_pointnav_episode(goal=(1, 0, -2 - index / 50)) for index in range(50)]
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", *entries)
    return auxnav.make_env("pointnav", path, corridor_scene.parent, num_envs=3, sensors=())


def collect_goal_distances(env, **reset_arguments):
    """Return (5, num_envs): the initial distance in each environment's next five episodes."""
    observations = [env.reset(**reset_arguments)[0]]
    for _ in range(4):
        env.step([STOP] * 3)
        observations.append(env.step([STOP] * 3)[0])
    return np.stack([entry["pointgoal_with_gps_compass"][:, 0] for entry in observations])


@pytest.mark.parametrize("seed", [None, 7, [1, 2, 3]])
def test_reset_mask_leaves_other_environments_running(env, seed):
    env.reset(seed=0)
    env.step([FORWARD] * 3)
    env.step([STOP, FORWARD, FORWARD])
    observations, _ = env.reset(seed=seed, options={"reset_mask": np.array([True, False, True])})
    assert observations["gps"][:, 0].tolist() == [0, 0.5, 0]
    observations, *_ = env.step([FORWARD] * 3)
    assert observations["gps"][:, 0].tolist() == [0.25, 0.75, 0.25]


def test_reset_seeds_each_environment_independently(env):
    first = collect_goal_distances(env, seed=[1, 2, 1])
    second = collect_goal_distances(env, seed=[2, None, 3])
    assert first[:, 0].tolist() == first[:, 2].tolist() != first[:, 1].tolist() == second[:, 0].tolist()
    masked = collect_goal_distances(env, seed=1, options={"reset_mask": np.array([False, True, False])})
    assert masked[:, 1].tolist() == first[:, 1].tolist()
    assert len(set(first[:, 0])) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"mask": [True] * 3}}, "unknown option 'mask'"),
        ({"options": {"reset_mask": [0, 1, 2]}}, "Give 3 booleans"),
        ({"options": {"reset_mask": [True]}}, "Give 3 booleans"),
        ({"options": {"reset_mask": [True, False, True]}}, "never reset"),
        ({"seed": [1, 2]}, "a list of 3"),
        ({"seed": -1}, "non-negative"),
    ],
)
def test_reset_rejects_invalid_arguments(env, arguments, message):
    with pytest.raises(auxnav.InputError, match=message):
        env.reset(**arguments)
