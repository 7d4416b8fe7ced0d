"""The `buildings` preset: its files, its episodes, and the generation of train scenes on demand."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from auxnav.configs.recipe import DataSettings, Recipe, TrainingOverrides
from auxnav.simulator.navmesh.builder import build_navmesh
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.render.scene_loader import load_stage_mesh
from auxnav.tasks.building_dataset import BuildingDataset
from auxnav.tasks.building_episodes import SUBSET_MIXES, sample_building_episodes
from auxnav.tasks.dataset_inputs import DatasetInputs
from auxnav.tasks.dataset_loading import load_split, open_split
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.shortest_path_follower import compute_oracle_actions
from tests.conftest import _InlineWorker
from tests.helpers.environments import start_env

BUILDINGS = DataSettings(preset="buildings")
SCENE_COUNTS = {"train": 3, "val": 1, "test": 1}
SEED = 156  # Its buildings are small, and the val one has stairs.


@pytest.fixture(scope="module")
def generated_directory(tmp_path_factory, edition):
    root = tmp_path_factory.mktemp("buildings") / "data"
    BuildingDataset.create(root, SEED, SCENE_COUNTS).generate_split("val", edition)
    return root


@pytest.fixture
def data_directory(generated_directory, tmp_path, monkeypatch):
    """A copy of the dataset as ./data, in which only PointNav's val split has been generated."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(generated_directory, Path("data"))


def list_meshes(root):
    return sorted(path.stem for path in root.rglob("*.glb"))


def run_oracle(edition, episodes):
    env = start_env(edition, episodes)
    running_indices = env.env_indices
    while len(running_indices):
        result = env.step(running_indices, compute_oracle_actions(env, running_indices))
        running_indices = running_indices[~result.done]
    return env.compute_episode_metrics(env.env_indices)


def test_oracle_completes_building_episodes(data_directory, edition, multion_edition):
    def list_height_changes(episodes):
        return np.abs(episodes.object_positions[..., 1] - episodes.start_positions[:, 1:2]).max(1)

    mixed = load_split(BUILDINGS, "val", edition)
    stairs = load_split(BUILDINGS, "val-stairs", edition)
    multion = load_split(BUILDINGS, "val", multion_edition)
    assert (list_height_changes(mixed) > 2).sum() == 15
    assert list_height_changes(stairs).min() > 2
    assert list_height_changes(multion).max() <= 0.5
    for task_edition, episodes in ((edition, mixed), (edition, stairs), (multion_edition, multion)):
        assert len(episodes) == 50
        assert run_oracle(task_edition, episodes)["success"].all()


def test_far_episodes_need_long_scene(tmp_path, edition):
    def sample_episodes(length_m):
        floor = np.array(
            [[(0, 0, 0), (0, 0, 4), (length_m, 0, 4)], [(0, 0, 0), (length_m, 0, 4), (length_m, 0, 0)]]
        )
        path = tmp_path / "floor.navmesh"
        path.write_bytes(build_navmesh(floor, 0.1, 1.5, "habitat-0.3.4"))
        navmesh = read_navmesh(path, 0.1, 1.5)
        return sample_building_episodes(
            navmesh, edition, "floor", 20, SUBSET_MIXES["far"], np.random.default_rng(0)
        )

    assert sample_episodes(44) == []
    offsets = [
        np.subtract(entry["goals"][0]["position"], entry["start_position"]) for entry in sample_episodes(52)
    ]
    assert len(offsets) == 20
    assert np.linalg.norm(offsets, axis=1).min() >= 45


def test_building_navmesh_is_that_of_general_builder(data_directory, edition):
    (scene,) = load_split(BUILDINGS, "val", edition).scene_list
    triangles, bounds = load_stage_mesh(scene)
    expected = build_navmesh(triangles, 0.1, 1.5, edition.navmesh_builder, bounds)
    assert scene.path.with_suffix(".navmesh").read_bytes() == expected


def test_train_scenes_are_generated_on_demand_without_changing_digests(data_directory, edition, monkeypatch):
    monkeypatch.setattr("auxnav.simulator.worker.Worker", _InlineWorker)
    monkeypatch.setattr("auxnav.tasks.episode_iterator.Worker", _InlineWorker)
    monkeypatch.setattr("auxnav.tasks.episode_iterator._INITIAL_ON_DEMAND_SHARD_COUNT", 1)
    monkeypatch.setattr("auxnav.tasks.episode_iterator._MAX_ON_DEMAND_SHARD_COUNT", 2)

    def list_started_episodes():
        env = BatchedNavigationEnv(edition, None, 4)
        started = []
        split = open_split(BUILDINGS, "train", edition)
        with closing(EpisodeIterator(env, split, np.random.default_rng(0), swap_steps=1)) as iterator:
            assert len(env.episodes.scene_list) == 1
            for _ in range(6):
                iterator.start_episodes(np.ones(4, bool))
                scene_ids = env.episodes.scene_ids[env.episode_index]
                started += zip(scene_ids, env.position.tolist(), strict=True)
                iterator.rotate_scenes(1)
                assert iterator.episode_count <= 2 * 250
        return started

    digests = DatasetInputs(BUILDINGS, edition, ("train", "val"), is_required=True).digests
    assert list_meshes(data_directory) == ["val-0000"]
    started = list_started_episodes()
    assert len({scene_id for scene_id, _ in started}) == 3
    assert DatasetInputs(BUILDINGS, edition, ("train", "val"), is_required=True).digests == digests

    mesh_path = data_directory / "scene_datasets/buildings/train-0000.glb"
    content = mesh_path.read_bytes()
    for path in data_directory.rglob("train-0000.*"):
        path.unlink()
    assert list_started_episodes() == started
    assert mesh_path.read_bytes() == content


def test_open_split_finds_buildings_in_another_directory(data_directory, edition):
    root = data_directory.rename("elsewhere")
    data = DataSettings(
        episodes="elsewhere/datasets/pointnav/buildings/v1/{split}/{split}.json.gz",
        scenes="elsewhere/scene_datasets",
    )
    assert [shard.scene.path.parent for shard in open_split(data, "train", edition).shards] == [
        root / "scene_datasets/buildings"
    ] * 3


def test_eval_preset_selects_buildings(run_cli, run_cli_expecting_error, data_directory):
    output = run_cli("eval", "oracle", "--preset", "buildings", "--limit", 2)
    assert f"generated buildings (seed {SEED}, 3/1/1)" in output
    assert "val-buildings-limit2" in output
    assert not (data_directory / "scene_datasets/houses").exists()
    assert "val-stairs" in run_cli_expecting_error(
        "eval", "oracle", "--preset", "buildings", "--split", "far"
    )
    assert "Omit the preset" in run_cli_expecting_error(
        "eval", "oracle", "--preset", "buildings", "--episodes", "a.json"
    )


def test_data_check_generates_one_train_building(run_cli, data_directory):
    Path("recipe.yaml").write_text("data: {preset: buildings}\nagent: {sensors: []}")
    assert "250 episodes in 1 scene are valid" in run_cli("data", "check", "recipe.yaml")


@pytest.mark.parametrize("has_description", [True, False])
def test_data_generate_replaces_no_other_buildings(run_cli_expecting_error, data_directory, has_description):
    if not has_description:
        (data_directory / "scene_datasets/buildings/.auxnav-dataset.json").unlink()
    paths = sorted(data_directory.rglob("*"))
    assert "already holds a different" in run_cli_expecting_error("data", "generate", "--preset", "buildings")
    assert sorted(data_directory.rglob("*")) == paths


def test_recipe_dump_omits_default_preset_and_jitter():
    dump = Recipe().model_dump()
    assert "preset" not in dump["data"]
    assert dump["aids"].keys().isdisjoint({"exposure", "color"})


@pytest.mark.parametrize("jitter", [{"exposure_jitter": 0.3}, {"color_jitter": 0.3}])
def test_color_jitter_scales_each_episode_by_constant_gains(data_directory, edition, jitter):
    episodes = load_split(BUILDINGS, "val", edition).sample_evenly(8)
    envs = [
        start_env(edition, episodes, ("rgb",), 36, overrides=TrainingOverrides(**values))
        for values in ({}, jitter)
    ]

    def measure_gains():
        plain, jittered = (env.get_observations(env.env_indices)["rgb"].astype(float) for env in envs)
        is_unsaturated = (plain > 30) & (plain < 195)
        return (jittered * is_unsaturated).sum((1, 2)) / (plain * is_unsaturated).sum((1, 2))

    gains = measure_gains()
    assert 0.1 < np.abs(gains - 1).max() < 0.31
    assert (np.ptp(gains, axis=1).max() > 0.1) == ("color_jitter" in jitter)
    for env in envs:
        env.step(env.env_indices, np.full(8, 2))
    np.testing.assert_allclose(measure_gains(), gains, atol=0.02)
