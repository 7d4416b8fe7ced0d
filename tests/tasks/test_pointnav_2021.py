"""The editions of the 2020 and 2021 challenges, through the environment and the evaluator."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import auxnav
from auxnav.agent.localization import DeadReckoningPoseEstimator, compute_goal_from_pose
from auxnav.agent.maps.depth_scan import DepthScanner, compute_column_slopes
from auxnav.agent.policy import Policy
from auxnav.configs.constants import ACTION_LETTERS
from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import AgentSettings, SimulatorSettings
from auxnav.configs.sensors import CameraProjection, denormalize_depth
from auxnav.local_eval.overlay import Overlay
from auxnav.local_eval.video.recorder import VideoRecorder
from auxnav.simulator.navmesh.serialization import encode_navmesh
from auxnav.tasks.measures import compute_soft_scores
from tests.helpers.commands import read_json_lines
from tests.helpers.environments import start_env, step_actions
from tests.helpers.episodes import (
    load_episodes,
    make_pointnav_episode,
    write_corridor_scene,
    write_gzipped_episodes,
)
from tests.helpers.noise import make_noisy_edition

EPISODE_COUNT = 6


@pytest.fixture(scope="module")
def episode_file(tmp_path_factory):
    """Episodes that differ only in their ids, on an open floor with a wall at z = -4."""
    directory = write_corridor_scene(tmp_path_factory.mktemp("open")).parent
    vertices = [(0, 0, 0), (12, 0, 0), (12, 0, -3.8), (0, 0, -3.8)]
    (directory / "hall.r0.18-h0.88.navmesh").write_bytes(encode_navmesh(vertices, [[0, 1, 2, 3]], 0.18, 0.88))
    entries = [
        make_pointnav_episode((6, 0, -0.5), (3, 0, -3.5), episode_id=str(index))
        for index in range(EPISODE_COUNT)
    ]
    return write_gzipped_episodes(directory / "episodes.json.gz", *entries)


@pytest.fixture(scope="module")
def episodes(episode_file):
    return load_episodes(episode_file, episode_file.parent)


def test_compute_soft_scores_follows_habitat_definition():
    scores = compute_soft_scores(np.full(4, 4.0), np.array([0.3, 0.4, 2, 6]), np.array([5, 5, 2, 2]))
    np.testing.assert_allclose(scores["softspl"], [0.74, 0.72, 0.5, 0])


def test_pointgoal_stays_relative_to_start_pose(episodes):
    env = start_env(load_edition("pointnav-2020"), episodes)
    step_actions(env, "FLF")
    goals = env.get_observations(env.env_indices)["pointgoal"]
    np.testing.assert_allclose(goals, [(np.sqrt(18), np.pi / 4)] * EPISODE_COUNT, atol=1e-6)


def test_unproject_pixels_gives_floor_height_for_pitched_camera(episodes):
    env = start_env(make_noisy_edition(), episodes, ["depth"], 64)
    depth_m = env.get_observations(env.env_indices)["depth"][0, 20:, :, 0] * 9.9 + 0.1
    rows, columns = np.mgrid[20:36, :64] + 0.5
    _, heights_m = CameraProjection(env.camera).unproject_pixels(columns, rows, depth_m)
    np.testing.assert_allclose(heights_m, -0.1, atol=1e-4)


def test_noise_depends_only_on_seed_episode_and_step(episodes):
    def observe_episodes(rows, seed=0):
        edition = load_edition("pointnav-2021")
        env = start_env(edition, episodes.select_rows(np.array(rows)), ("rgb", "depth"), 32, noise_seed=seed)
        step_actions(env, "FLRF")
        return env.get_observations(env.env_indices)

    expected = observe_episodes([0, 1, 2])
    reordered = observe_episodes([2, 0])
    reseeded = observe_episodes([0], seed=1)
    for key in ("rgb", "depth", "gps", "compass"):
        np.testing.assert_array_equal(reordered[key], expected[key][[2, 0]])
        assert not np.array_equal(expected[key][0], expected[key][1])
        assert not np.array_equal(expected[key][0], reseeded[key][0])


@pytest.mark.parametrize("noise", [{"depth": "redwood-2020"}, {"rgb": "gaussian"}])
def test_set_pixel_stride_equals_subsampling_noisy_frames(episodes, noise):
    env = start_env(make_noisy_edition(**noise), episodes.sample_evenly(1), ("rgb", "depth"))
    expected = env.get_observations(env.env_indices)
    env.set_pixel_stride(10)
    actual = env.get_observations(env.env_indices)
    for key in ("rgb", "depth"):
        np.testing.assert_array_equal(actual[key], expected[key][:, 5::10, 5::10])


@pytest.mark.parametrize("seed", [3, [3]])
def test_make_env_hides_pose_and_resamples_noise_of_repeated_episode(episode_file, tmp_path, seed):
    single_episode_file = write_gzipped_episodes(tmp_path / "one.json.gz", make_pointnav_episode())
    with closing(
        auxnav.make_env("pointnav-2021", single_episode_file, episode_file.parent, sensors=())
    ) as env:
        poses = []
        for reset_seed in (seed, None, seed):
            observations, _ = env.reset(seed=reset_seed)
            poses.append(env.step(np.array([1]))[-1]["pose"].tolist())
    assert list(observations) == ["pointgoal"]
    assert poses[0] == poses[2] != poses[1]


def test_eval_replays_noisy_recording_with_its_seed(
    run_cli, run_cli_expecting_error, episode_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data = "--episodes", episode_file, "--scenes", episode_file.parent
    stdout = run_cli("eval", "oracle", "--edition", "pointnav-2021", *data, "--seed", 5, "--out", "recorded")
    assert "SoftSPL" in stdout
    replay = "eval", "replay:recorded/episodes.jsonl", *data
    run_cli(*replay, "--edition", "pointnav-2021", "--batch", 2, "--out", "replayed")
    records = read_json_lines("recorded/episodes.jsonl")
    assert read_json_lines("replayed/episodes.jsonl") == records
    assert len({record["path_length"] for record in records}) == EPISODE_COUNT
    for record in records:
        distance_m = np.linalg.norm(np.subtract(record["final_position"], (3, 0, -3.5)))
        assert record["distance_to_goal"] == pytest.approx(distance_m, abs=1e-5)
        assert record["softspl"] == pytest.approx(record["spl"] * (1 - distance_m / np.sqrt(18)), abs=1e-5)
    summary = json.loads(Path("replayed/summary.json").read_text())
    assert summary["noise_seed"] == 5
    assert summary["softspl"] == pytest.approx(np.mean([record["softspl"] for record in records]))

    Path("exact.yaml").write_text("extends: pointnav-2021\nnoise: none")
    assert "`noise.actuation` was proportional" in run_cli_expecting_error(*replay, "--edition", "exact.yaml")


def test_video_recorder_repeats_noisy_trajectory(episode_file, episodes, monkeypatch):
    result = auxnav.evaluate(
        "oracle", edition="pointnav-2021", episodes=episode_file, scenes=episode_file.parent, seed=5
    )
    monkeypatch.setattr("auxnav.local_eval.video.recorder._CAMERA_SETS", ((),))
    monkeypatch.setattr(
        "auxnav.local_eval.video.recorder.FrameCompositor.render_frame",
        lambda _, env, *__: env.position[0].tolist(),
    )
    recorder = VideoRecorder(result.edition, episodes, SimulatorSettings(), Overlay(), (), noise_seed=5)
    *_, final_position = recorder.render_frames(result.episode_results[3], "oracle")
    assert final_position == result.episodes[3]["final_position"]


def test_dead_reckoning_is_exact_without_noise_or_collisions(episode_file, episodes, tmp_path):
    edition = make_noisy_edition()
    env = start_env(edition, episodes)
    estimator = DeadReckoningPoseEstimator(edition)
    state = {"pose": torch.zeros(EPISODE_COUNT, 3), "previous_action": torch.zeros(EPISODE_COUNT, 4)}
    for letter in "FLFFLLLLFRF":
        observations = env.get_observations(env.env_indices)
        pose, _ = estimator.estimate_pose({"pointgoal": torch.from_numpy(observations["pointgoal"])}, state)
        expected = env.compute_label("goal_offset", observations)
        np.testing.assert_allclose(compute_goal_from_pose(pose), expected, atol=1e-5)
        step_actions(env, letter)
        state = Policy.set_previous_action(
            {"pose": pose}, torch.full([EPISODE_COUNT], ACTION_LETTERS.index(letter))
        )

    (tmp_path / "exact.yaml").write_text("extends: pointnav-2021\nnoise: none")
    data = {"episodes": episode_file, "scenes": episode_file.parent}
    assert auxnav.evaluate("goal-follower", edition=tmp_path / "exact.yaml", **data).summary["success"] == 1


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("extends: multion-2021\nsoft_spl: true", "must be false when `task` is multion"),
        ("extends: pointnav\nconstant_goal: true", "needs `goal_sensor: pointgoal`"),
        ("extends: pointnav\nnoise.depth: kinect", "`noise.depth` must be 'none', 'redwood' or"),
        ("extends: pointnav\ncamera.pitch: -91", "`camera.pitch` must be"),
    ],
)
def test_load_edition_rejects_invalid_challenge_keys(tmp_path, content, reason):
    (tmp_path / "edition.yaml").write_text(content)
    with pytest.raises(auxnav.InputError, match=reason):
        load_edition(str(tmp_path / "edition.yaml"))


def test_policy_rejects_geometric_map_with_pitched_camera():
    with pytest.raises(auxnav.InputError, match=r"`camera\.pitch` of at most 0°"):
        Policy(AgentSettings(map="geometric"), load_edition("pointnav-2021"))


def test_depth_scanner_with_pitched_camera_measures_oblique_wall(episodes):
    edition = make_noisy_edition()
    env = start_env(edition, episodes, ["depth"], 128)
    step_actions(env, "FFFFL")
    depth_m = denormalize_depth(
        torch.tensor(env.get_observations(env.env_indices)["depth"][..., 0]), env.camera
    )
    nearest_m, farthest_m = DepthScanner(env.camera, edition.embodiment)(depth_m)
    # The wall is 2.5 m from the agent, which has turned 30° away from its normal.
    expected_m = 2.5 / (np.cos(np.pi / 6) + compute_column_slopes(env.camera, 128) * np.sin(np.pi / 6))
    np.testing.assert_allclose(nearest_m[0, 5:-5], expected_m[5:-5], rtol=0.01)
    np.testing.assert_allclose(farthest_m[0, 5:-5], expected_m[5:-5], rtol=0.01)
