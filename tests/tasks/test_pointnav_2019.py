"""The conventions of the 2019 PointNav challenge."""

import json

import numpy as np
import pytest

import auxnav
from auxnav.agent.agents import PointNavAgent
from auxnav.configs.edition import load_edition
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.tasks.navmesh_sampler import NavmeshSampler
from tests.helpers.checkpoints import write_untrained_checkpoint
from tests.helpers.commands import read_json_lines
from tests.helpers.environments import start_env
from tests.helpers.episodes import load_episodes, make_pointnav_episode, write_gzipped_episodes

EDITION = "pointnav-2019"
ACTION_ORDER = "FLRS"


def test_make_env_uses_2019_action_order_and_stored_distance(corridor_scene, tmp_path):
    entry = make_pointnav_episode(info={"geodesic_distance": 0.5})
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", entry)
    env = auxnav.make_env(EDITION, path, corridor_scene.parent, sensors=())
    goals = [env.reset()[0]["pointgoal"][0]]
    for letter in "LRFFFF":
        goals.append(env.step([ACTION_ORDER.index(letter)])[0]["pointgoal"][0])
    np.testing.assert_allclose(goals[:4], [(1, 0), (1, -np.radians(10)), (1, 0), (0.75, 0)], atol=1e-6)
    _, _, terminated, _, info = env.step([ACTION_ORDER.index("S")])
    assert terminated[0]
    assert info["spl"][0] == pytest.approx(0.5), "the stored 0.5 m, divided by the 1 m traveled"


def test_eval_requires_stored_distance(run_cli_expecting_error, corridor_scene, tmp_path):
    path = write_gzipped_episodes(tmp_path / "episodes.json.gz", make_pointnav_episode())
    data_flags = ("--episodes", path, "--scenes", corridor_scene.parent)
    message = run_cli_expecting_error("eval", "oracle", "--edition", EDITION, *data_flags)
    assert "no `info.geodesic_distance`" in message


def test_geodesics_are_searched_from_goal(run_cli, two_story_scene, tmp_path):
    path = tmp_path / "episodes.json"
    scenes_directory = two_story_scene.parent
    run_cli(
        "data", "episodes", "--edition", EDITION, "--count", 200, "--scenes", scenes_directory, "--out", path
    )
    episodes = load_episodes(path, scenes_directory)
    sampler = NavmeshSampler(read_navmesh(two_story_scene.with_suffix(".navmesh")), np.random.default_rng(0))
    goals = episodes.object_positions[:, 0]
    from_start_m = sampler.compute_geodesic_distances(episodes.start_positions, goals)
    from_goal_m = sampler.compute_geodesic_distances(goals, episodes.start_positions)
    assert np.abs(from_start_m - from_goal_m).max() > 0.01
    np.testing.assert_array_equal(episodes.stored_distances_m, from_goal_m)
    np.testing.assert_array_equal(start_env(load_edition(EDITION), episodes).geodesic_distance_m, from_goal_m)


def test_pointnav_checkpoint_takes_same_actions_under_2019_edition(run_cli, workspace):
    write_untrained_checkpoint(workspace / "agent.safetensors")
    for name in ("pointnav", EDITION):
        run_cli("eval", "agent.safetensors", "--edition", name, "--limit", 1, "--observations", "--out", name)
    (expected,) = read_json_lines("pointnav/episodes.jsonl")
    (actual,) = read_json_lines(f"{EDITION}/episodes.jsonl")
    assert actual["actions"] == expected["actions"]
    assert len(set(actual["actions"])) > 2
    assert json.loads((workspace / EDITION / "summary.json").read_text())["edition"] == EDITION

    observations = dict(np.load(f"{EDITION}/observations/0.npz"))
    agent = PointNavAgent("agent.safetensors", edition=EDITION)
    action_ids = [
        agent.act({key: observations[key][step] for key in ("depth", "pointgoal")})
        for step in range(actual["steps"])
    ]
    assert "".join(ACTION_ORDER[action_id] for action_id in action_ids) == actual["actions"]
