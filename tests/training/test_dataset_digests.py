"""Content digests of episodes and scenes, and the leakage check that uses them."""

import json
import shutil
from pathlib import Path

import pytest
import trimesh
from PIL import Image

from auxnav import InputError
from auxnav.common import digests
from auxnav.configs.recipe import DataSettings
from auxnav.simulator.scene_resolution import Scene, read_stage
from auxnav.tasks.dataset_inputs import TRAINING_SPLITS, DatasetInputs
from auxnav.tasks.fingerprint import _digest_objects_and_materials, digest_scenes
from tests.helpers.corridor_dataset import write_corridor_dataset, write_split
from tests.helpers.episodes import make_multion_episode, make_pointnav_episode, write_gzipped_episodes
from tests.helpers.mesh_cases import INSTANCES, write_furnished, write_obj


@pytest.fixture(autouse=True)
def corridor_dataset(tmp_path, corridor_scene, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corridor_dataset(corridor_scene)


def check_dataset(edition, allow_seen_scenes=False):
    data = DataSettings(episodes="{split}.json.gz", scenes="scenes")
    dataset = DatasetInputs(data, edition, TRAINING_SPLITS, is_required=True)
    dataset.check_leakage(allow_seen_scenes)
    return dataset.digests


def test_dataset_inputs_decompresses_unchanged_file_once(edition, monkeypatch):
    monkeypatch.setenv("AUXNAV_CACHE", "cache")
    monkeypatch.setattr(digests, "_MIN_CACHED_FILE_BYTES", 0)
    expected_digests = check_dataset(edition)
    with monkeypatch.context() as patch:
        patch.setattr("auxnav.tasks.fingerprint.read_json_bytes", pytest.fail)
        assert check_dataset(edition) == expected_digests
    for path in Path().glob("*.json.gz"):
        path.touch()
    assert check_dataset(edition) == expected_digests
    write_split("train", "a", -3.5)
    assert check_dataset(edition) != expected_digests


def test_digest_scenes_covers_external_gltf_buffer():
    files = trimesh.Scene(trimesh.creation.box()).export(file_type="gltf", merge_buffers=True)
    for name, content in files.items():
        Path(name).write_bytes(content)
    scenes = [Scene(Path("model.gltf"))]
    original_digests = digest_scenes(scenes)
    (buffer_path,) = Path().glob("*.bin")
    buffer_path.write_bytes(buffer_path.read_bytes()[::-1])
    assert digest_scenes(scenes).keys() == original_digests.keys()
    assert digest_scenes(scenes) != original_digests


def test_scene_digest_covers_objects_and_textures():
    def digest_details(scene):
        return _digest_objects_and_materials(scene, read_stage(scene))

    original_digest = digest_details(write_furnished(INSTANCES))
    assert digest_details(write_furnished(INSTANCES[::-1])) == original_digest
    assert digest_details(write_furnished(INSTANCES[1:])) != original_digest
    moved_instances = [{**INSTANCES[0], "translation": [0.5, 0.25, -2]}, *INSTANCES[1:]]
    assert digest_details(write_furnished(moved_instances)) != original_digest

    scene = write_obj()
    original_digest = digest_details(scene)
    (texture_path,) = Path().glob("**/*.png")
    Image.new("RGB", (2, 2)).save(texture_path)
    assert digest_details(scene) != original_digest


def test_digest_file_cache_tracks_content(monkeypatch):
    monkeypatch.setenv("AUXNAV_CACHE", "cache")
    monkeypatch.setattr(digests, "_MIN_CACHED_FILE_BYTES", 0)
    path = Path("mesh")
    for content in (b"abc", b"abcd"):
        path.write_bytes(content)
        assert digests.digest_file(path) == digests.digest_file(path) == digests.digest_bytes(content)
    for cache_file in Path("cache/digests").iterdir():
        cache_file.write_bytes(b"")
    assert digests.digest_file(path) == "88d4266fd4e6338d"  # the SHA-256 of abcd


def test_check_leakage_matches_episodes_by_content(edition, multion_edition):
    Path("content").mkdir()
    train_episodes = [
        make_pointnav_episode(scene_id="b.glb", goal=(1, 0, -3)),
        make_pointnav_episode(scene_id="a.glb", goal=(1, 0, -2.5)),
    ]
    write_gzipped_episodes(Path("content/several-scenes.json.gz"), *train_episodes)
    write_gzipped_episodes(Path("train.json.gz"))
    Path("val.json.gz").write_text(
        json.dumps({"episodes": [], "content_scenes_path": "held-out/{scene}.json"})
    )
    Path("held-out").mkdir()
    duplicate = make_pointnav_episode(
        goal=(1.0001, 0, -2.5), scene_id="copy.glb", episode_id="x", start_rotation=[0, 1, 0, 0]
    )
    write_gzipped_episodes(Path("held-out/copy.json"), make_pointnav_episode(scene_id="copy.glb"), duplicate)
    with pytest.raises(InputError, match=r"shares 1 of its episodes.*episode x in copy\.glb"):
        check_dataset(edition, allow_seen_scenes=True)

    shutil.rmtree("content")
    goals = {"red": (1, 0, -2), "blue": (3, 0, -3)}
    write_gzipped_episodes(Path("train.json.gz"), {**make_multion_episode(**goals), "scene_id": "a.glb"})
    with_distractor = {**make_multion_episode(distractors={"pink": (1, 0, -3)}, **goals), "scene_id": "a.glb"}
    write_gzipped_episodes(Path("val.json.gz"), with_distractor)
    with pytest.raises(InputError, match="shares 1 of its episodes"):
        check_dataset(multion_edition, allow_seen_scenes=True)
    write_gzipped_episodes(
        Path("val.json.gz"), {**make_multion_episode(red=goals["red"]), "scene_id": "a.glb"}
    )
    assert check_dataset(multion_edition, allow_seen_scenes=True)
