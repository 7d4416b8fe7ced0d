"""The evaluator, against runs recorded in Habitat."""

import json

import numpy as np
import pytest

from auxnav.common.coordinates import wrap_angle
from auxnav.configs.edition import load_edition
from auxnav.local_eval.episode_loop import run_episodes
from auxnav.local_eval.runners.replay import ReplayRunner
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.geodesics import compute_goal_geodesics
from tests.helpers.commands import read_json_lines
from tests.helpers.episodes import load_episodes
from tests.helpers.markers import BACKENDS, needs_public_reference
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY, PUBLIC_REFERENCE_DIRECTORY

COMMITTED_CASE_NAMES = (
    "pointnav-two-storey",
    "pointnav-two-storey-views",
    "multion-two-storey",
    "multion-two-storey-views",
)
PUBLIC_CASE_NAMES = (
    "pointnav-skokloster",
    "pointnav-small-house",
    "pointnav-small-house-views",
    "multion-small-house-views",
)
CASES = [pytest.param(HABITAT_REFERENCE_DIRECTORY, name, id=name) for name in COMMITTED_CASE_NAMES]
CASES += [
    pytest.param(PUBLIC_REFERENCE_DIRECTORY, name, id=name, marks=needs_public_reference)
    for name in PUBLIC_CASE_NAMES
]
TOLERANCES = {
    "steps": 0,
    "success": 0,
    "progress": 0,
    "collisions": 0,
    "spl": 1e-4,
    "ppl": 1e-4,
    "path_length": 1e-3,
    "shortest_path": 1e-5,
    "final_position": 1e-3,
}
MAX_DEPTH_M = 10


def get_edition_name(case_name):
    return "pointnav" if case_name.startswith("pointnav") else "multion-2021"


def replay_case(run_cli, root, case_name, output_directory, *flags):
    """Evaluate the case's recorded actions, and return the case's directory."""
    case_directory = root / "cases" / case_name
    run_cli(
        *("eval", f"replay:{case_directory}/expected.jsonl", "--edition", get_edition_name(case_name)),
        *("--episodes", case_directory / "episodes.json.gz", "--scenes", root / "scenes"),
        *("--out", output_directory, *flags),
    )
    return case_directory


def get_column(records, key):
    return [record[key] for record in records]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("root", "case_name"), CASES)
def test_episode_records_match_habitat(run_cli, root, case_name, tmp_path, backend):
    case_directory = replay_case(run_cli, root, case_name, tmp_path, "--backend", backend)
    expected = read_json_lines(case_directory / "expected.jsonl")
    actual = read_json_lines(tmp_path / "episodes.jsonl")
    assert [list(record) for record in actual] == [list(record) for record in expected]
    for key in ("scene_id", "episode_id", "actions"):
        assert get_column(actual, key) == get_column(expected, key)
    for key, tolerance in TOLERANCES.items():
        np.testing.assert_allclose(
            get_column(actual, key), get_column(expected, key), 0, tolerance, err_msg=key
        )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["spl"] == pytest.approx(np.mean(get_column(expected, "spl")), abs=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("root", "case_name"), [case for case in CASES if case.id.endswith("views")])
def test_images_match_habitat(run_cli, root, case_name, tmp_path, backend):
    case_directory = replay_case(run_cli, root, case_name, tmp_path, "--observations", "--backend", backend)
    expected = np.load(case_directory / "observations.npz")
    for index, record in enumerate(read_json_lines(case_directory / "expected.jsonl")):
        actual = np.load(tmp_path / f"observations/{index}.npz")
        rgb = actual["rgb"]
        assert rgb.shape == (record["steps"] + 1, 256, 256, 3)
        assert np.abs(rgb[-1].astype(int) - expected[f"{index}/last_rgb"]).mean() < 1
        depth_errors_m = np.abs(actual["depth"][-1] - expected[f"{index}/last_depth"]) * MAX_DEPTH_M
        assert (depth_errors_m < 0.02).mean() > 0.998
        np.testing.assert_allclose(actual["gps"], expected[f"{index}/gps"], atol=1e-4)


@pytest.mark.parametrize(("root", "case_name"), CASES)
def test_vector_sensors_match_habitat_at_every_step(root, case_name):
    case_directory = root / "cases" / case_name
    edition = load_edition(get_edition_name(case_name))
    episodes = load_episodes(case_directory / "episodes.json.gz", root / "scenes", edition.task)
    env = BatchedNavigationEnv(edition, episodes, 32)
    runner = ReplayRunner(case_directory / "expected.jsonl")
    runner.attach_environment(env)
    expected = np.load(case_directory / "observations.npz")
    for row, _, frames, *_ in run_episodes(runner, env, keep_observations=True):
        for key in ("position", "gps", "compass", *edition.vector_sensor_keys):
            errors = np.stack([frame[key] for frame in frames]) - expected[f"{row}/{key}"]
            assert np.abs(wrap_angle(errors)).max() < 0.002, (row, key)


@needs_public_reference
def test_search_from_goal_reproduces_published_distances():
    edition = load_edition("pointnav-2019")
    dataset_directory = PUBLIC_REFERENCE_DIRECTORY / "public/habitat-test-scenes/pointnav/v1"
    episode_count = 0
    for path in dataset_directory.glob("*/*.json.gz"):
        episodes = load_episodes(path, PUBLIC_REFERENCE_DIRECTORY / "scenes")
        env = BatchedNavigationEnv(edition, episodes, 1)
        geodesics_m = compute_goal_geodesics(env.simulator, edition, env.episode_tensors)
        np.testing.assert_allclose(geodesics_m[:, 0], episodes.stored_distances_m, 0, 0.001)
        episode_count += len(episodes)
    assert episode_count == 10_400
