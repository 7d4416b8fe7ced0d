"""Splits that do not fit in memory are loaded lazily, without changing any result."""

import gzip
import json
import shutil
from contextlib import closing
from multiprocessing import resource_tracker
from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError
from auxnav.configs.constants import FORWARD, LEFT
from auxnav.configs.recipe import SimulatorSettings, TrainingOverrides
from auxnav.simulator import builtin
from auxnav.tasks.dataset import DatasetSplit
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.task import FOG_OF_WAR_SENSOR
from tests.helpers.checkpoints import TINY_OVERRIDES, write_untrained_checkpoint
from tests.helpers.commands import list_child_pids, read_json_lines
from tests.helpers.episodes import (
    load_episodes,
    make_multion_episode,
    make_pointnav_episode,
    write_gzipped_episodes,
)

SCENE_COUNT = 8
EPISODES_PER_SCENE = 30
ENV_COUNT = 6
INDEX_FILE = "train/train.json.gz"


@pytest.fixture
def dataset_directory(corridor_scene, tmp_path):
    """Copies of the corridor named s0, s1, ..., and a train split with a content file for each."""
    (tmp_path / "train/content").mkdir(parents=True)
    write_gzipped_episodes(tmp_path / INDEX_FILE)
    for scene_index in range(SCENE_COUNT):
        name = f"s{scene_index}"
        for path in corridor_scene.parent.glob("hall.*"):
            shutil.copy(path, tmp_path / path.name.replace("hall", name))
        entries = [
            make_pointnav_episode(episode_id=index, scene_id=f"{name}.glb", goal=(1, 0, -2 - index / 20))
            for index in range(EPISODES_PER_SCENE)
        ]
        write_gzipped_episodes(tmp_path / f"train/content/{name}.json.gz", *entries)
    return tmp_path


def limit_scene_memory(scene_count, mesh_path):
    """Return settings whose memory limit is the size of `scene_count` copies of the scene."""
    components = builtin.prepare_scene(builtin.Scene(mesh_path), False)
    scene_bytes = sum(array.nbytes for component in components for array in component)
    return SimulatorSettings(memory_gib=scene_count * scene_bytes / 2**30)


def run_random_steps(directory, edition, settings, step_count=150, sensors=("depth",)):
    """Yield the environment after each step. Episodes last 7 steps, and shards are swapped every third."""
    rng = np.random.default_rng(0)
    split = DatasetSplit(directory / INDEX_FILE, directory, edition.task)
    overrides = TrainingOverrides(max_steps=7)
    env = BatchedNavigationEnv(edition, None, ENV_COUNT, sensors, 8, overrides=overrides, simulation=settings)
    with closing(env), closing(EpisodeIterator(env, split, rng, swap_steps=3 * ENV_COUNT)) as iterator:
        iterator.start_episodes(np.ones(ENV_COUNT, bool))
        env.step_count[:] = env.env_indices  # The episodes then end at different steps.
        for _ in range(step_count):
            episode_names = [env.episodes.describe_episode(row) for row in env.episode_index]
            done = env.step(env.env_indices, rng.choice([FORWARD, LEFT], ENV_COUNT)).done
            iterator.start_episodes(done)
            iterator.rotate_scenes(ENV_COUNT)
            for env_index in env.env_indices[~done]:
                assert env.episodes.describe_episode(env.episode_index[env_index]) == episode_names[env_index]
            env.get_observations(env.env_indices)
            yield env


@pytest.mark.parametrize(("limit_scene_count", "expected_peak"), [(0.1, 2), (5, 4), (100, SCENE_COUNT)])
def test_iterator_visits_every_scene_within_memory_limit(
    dataset_directory, edition, corridor_scene, limit_scene_count, expected_peak
):
    resource_tracker.ensure_running()  # Otherwise numba may start this permanent child during the test.
    initial_pids = list_child_pids()
    visited_scene_ids = set()
    resident_counts = []
    settings = limit_scene_memory(limit_scene_count, corridor_scene)
    for env in run_random_steps(dataset_directory, edition, settings):
        visited_scene_ids.update(env.episodes.scene_ids[env.episode_index])
        resident_counts.append(len(env.simulator._loader.renderer._bvhs))
    assert len(visited_scene_ids) == SCENE_COUNT
    assert max(resident_counts) == expected_peak
    assert list_child_pids() <= initial_pids


def test_iterator_swaps_scenes_reproducibly(dataset_directory, edition, corridor_scene):
    def record_trajectory():
        steps = run_random_steps(dataset_directory, edition, limit_scene_memory(4, corridor_scene), 40)
        return [(env.get_scene_indices(env.env_indices).tolist(), env.position.tolist()) for env in steps]

    assert record_trajectory() == record_trajectory()


def test_iterator_covers_all_episodes_of_subsampled_shards(dataset_directory, edition, monkeypatch):
    monkeypatch.setattr("auxnav.tasks.episode_iterator._MIN_EPISODES_PER_LOAD", 4)
    episode_ids = set()
    for env in run_random_steps(dataset_directory, edition, SimulatorSettings(), 600, sensors=()):
        assert len(env.episodes) <= 4 * SCENE_COUNT + ENV_COUNT
        episode_ids.update(env.episodes.episode_ids[env.episode_index])
    assert len(episode_ids) == EPISODES_PER_SCENE


def test_iterator_keeps_object_capacity_across_shards(dataset_directory, multion_edition, corridor_scene):
    goals = [("red", (1, 0, -3)), ("blue", (3, 0, -3)), ("green", (0.5, 0, -0.5))]
    for index in range(SCENE_COUNT):
        entry = make_multion_episode(**dict(goals[: 1 + index % 3])) | {"scene_id": f"s{index}.glb"}
        write_gzipped_episodes(dataset_directory / f"train/content/s{index}.json.gz", entry)
    goal_counts = set()
    capacities = set()
    settings = limit_scene_memory(0.1, corridor_scene)
    for env in run_random_steps(
        dataset_directory, multion_edition, settings, 80, ("depth", FOG_OF_WAR_SENSOR)
    ):
        goal_counts.update(env.episodes.goal_counts[env.episode_index])
        capacities.add(env.episodes.object_capacity)
    assert goal_counts == {1, 2, 3}
    assert len(capacities) == 1


def test_iterator_reads_shards_lazily_and_checks_scenes_eagerly(dataset_directory, edition, without_habitat):
    truncated_path = dataset_directory / "train/content/s3.json.gz"
    truncated_path.write_bytes(gzip.compress(gzip.decompress(truncated_path.read_bytes())[:2000]))
    split = DatasetSplit(dataset_directory / INDEX_FILE, dataset_directory, "pointnav")
    assert [shard.scene.path.stem for shard in split.shards] == [f"s{index}" for index in range(SCENE_COUNT)]
    settings = SimulatorSettings(memory_gib=1e-9)
    with pytest.raises(InputError, match=r"s3\.json\.gz: not a valid"):
        list(run_random_steps(dataset_directory, edition, settings))
    (dataset_directory / "s5.glb").unlink()
    with pytest.raises(InputError, match=r"s5\.glb: no such"):
        next(run_random_steps(dataset_directory, edition, settings))


def write_unreachable_episodes(directory, count):
    """Replace the episodes of s0 with `count` whose goal is on the island, and 30 valid ones."""
    unreachable = make_pointnav_episode(episode_id="unreachable", scene_id="s0.glb", goal=(11, 0, -1))
    valid = make_pointnav_episode(scene_id="s0.glb")
    write_gzipped_episodes(directory / "train/content/s0.json.gz", *[unreachable] * count, *[valid] * 30)


def test_iterator_drops_few_unscorable_episodes(dataset_directory, edition, caplog):
    write_unreachable_episodes(dataset_directory, 1)
    env = next(run_random_steps(dataset_directory, edition, SimulatorSettings()))
    assert "unreachable" not in env.episodes.episode_ids
    assert "unreachable in s0.glb has no path" in caplog.text


def test_iterator_rejects_many_unscorable_episodes(dataset_directory, edition):
    write_unreachable_episodes(dataset_directory, 3)
    with pytest.raises(InputError, match=r"unreachable in s0\.glb has no path to its goal, and 2 more"):
        next(run_random_steps(dataset_directory, edition, SimulatorSettings()))


def test_eval_under_memory_limit_loads_each_scene_once_with_equal_results(run_cli, workspace, monkeypatch):
    write_untrained_checkpoint(workspace / "agent.safetensors", "multion")
    Path("short.yaml").write_text("extends: multion-2021\nmax_steps: 6")
    add_scene = builtin.Renderer.add_scene
    resident_counts = []

    def add_and_count_scene(renderer, *arguments):
        add_scene(renderer, *arguments)
        resident_counts.append(len(renderer._bvhs))

    monkeypatch.setattr(builtin.Renderer, "add_scene", add_and_count_scene)
    command = ("eval", "agent.safetensors", "--edition", "short.yaml", "--limit", 6)
    run_cli(*command, "--memory", 4, "--out", "unlimited")
    run_cli(*command, "--memory", 0.001, "--out", "limited")
    assert read_json_lines("unlimited/episodes.jsonl") == read_json_lines("limited/episodes.jsonl")
    assert resident_counts == [1, 2, 1, 1]


def test_train_resumes_with_different_memory_limit(run_cli, workspace):
    run_cli("train", "pointnav", *TINY_OVERRIDES, "--steps", 32)
    assert "Resuming" in run_cli(
        "train", "pointnav", *TINY_OVERRIDES, "simulator.memory_gib=1", "--steps", 64
    )


def test_split_reads_decompressed_content_files(dataset_directory):
    expected = load_episodes(dataset_directory / INDEX_FILE, dataset_directory)
    content_directory = dataset_directory / "train/content"
    # Beside its original, in place of its original, and under the original's name.
    for name, keeps_original in (("s0.json", True), ("s1.json", False), ("s2.json.gz", False)):
        original_path = content_directory / f"{name[:2]}.json.gz"
        document = json.loads(gzip.decompress(original_path.read_bytes()))
        if not keeps_original:
            original_path.unlink()
        (content_directory / name).write_text(
            json.dumps(document, indent=1).replace("\n", "\r\n"), "utf-8-sig"
        )
    split = DatasetSplit(dataset_directory / INDEX_FILE, dataset_directory, "pointnav")
    assert list(split.read_all_episodes().scene_ids) == list(expected.scene_ids)
    assert len(split.shards) == SCENE_COUNT
