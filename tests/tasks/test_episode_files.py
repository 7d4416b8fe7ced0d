"""Episode files that other tools and other machines wrote."""

import codecs
import json
from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError
from auxnav.simulator.scene_resolution import Scene, locate_scene
from tests.helpers.episodes import (
    load_episodes,
    make_multion_episode,
    make_pointnav_episode,
    write_gzipped_episodes,
)
from tests.helpers.rooms import create_room_episode, read_summary, write_episode_file, write_room

SCENES_DIRECTORY = Path("scenes")
EVAL_COMMAND = ("eval", "oracle", "--episodes", "episodes.json", "--scenes", SCENES_DIRECTORY, "--out", "out")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_room(SCENES_DIRECTORY)


def test_eval_accepts_top_level_episode_list(run_cli):
    Path("episodes.json").write_text(json.dumps([create_room_episode()]))
    run_cli(*EVAL_COMMAND)
    assert read_summary(Path("out"))["success"] == 1


def test_split_accepts_top_level_list_in_content_file():
    write_episode_file(Path("val/val.json"))
    Path("val/content").mkdir()
    Path("val/content/room.json").write_text(json.dumps([create_room_episode()] * 2))
    assert len(load_episodes(Path("val/val.json"), SCENES_DIRECTORY)) == 2


@pytest.mark.parametrize(
    ("fields", "task_name"),
    [
        ({"goals": [], "object_category": "sofa"}, "ObjectNav"),
        (
            {"goals": [{"object_category": "sofa", "view_points": [{}]}], "object_category": "sofa"},
            "ObjectNav",
        ),
        ({"goals": [], "object_category": "sofa", "goal_image_id": 0}, "InstanceImageNav"),
        ({"instruction": {"instruction_text": "Walk to the sofa."}}, "VLN"),
        ({"question": {"question_text": "What color is the sofa?"}}, "EQA"),
        ({"rigid_objs": []}, "rearrangement"),
    ],
)
def test_eval_names_unsupported_task(run_cli_expecting_error, fields, task_name):
    write_episode_file(Path("episodes.json"), create_room_episode(**fields))
    message = run_cli_expecting_error(*EVAL_COMMAND)
    assert message.startswith("error: episodes.json: this is") and task_name in message


def test_split_accepts_multion_episode_with_category_list():
    entry = {**make_multion_episode(red=(6, 0, 3)), "object_category": ["cylinder_red"]}
    assert (
        len(load_episodes(write_episode_file(Path("episodes.json"), entry), SCENES_DIRECTORY, "multion")) == 1
    )


def test_eval_resolves_foreign_scene_id(run_cli):
    entry = create_room_episode(scene_id="/srv/habitat-lab/data/scene_datasets/room.glb")
    write_episode_file(Path("episodes.json"), entry)
    run_cli(*EVAL_COMMAND)
    assert read_summary(Path("out"))["success"] == 1


@pytest.mark.parametrize(
    "prefix",
    [
        "/srv/habitat-lab/data/scene_datasets/",
        "/mnt/scans/",
        "habitat-lab/data/scene_datasets/",
        "../../data/scene_datasets/",
        "../scans/",
        "C:\\Users\\ada\\scans\\",
        "data\\scene_datasets\\",
    ],
)
def test_locate_scene_rebases_foreign_prefix(prefix):
    mesh_path = write_room(SCENES_DIRECTORY / "gibson")
    config_path = SCENES_DIRECTORY / "gibson/all.scene_dataset_config.json"
    config_path.write_text("{}")
    scene = locate_scene(f"{prefix}gibson/room.glb", f"{prefix}gibson/{config_path.name}", SCENES_DIRECTORY)
    assert scene == Scene(mesh_path, config_path)


@pytest.mark.parametrize("prefix", ["", "data/scene_datasets/"])
def test_locate_scene_keeps_directories_of_relative_id(prefix):
    assert (
        locate_scene(f"{prefix}mp3d/room.glb", None, SCENES_DIRECTORY).path
        == SCENES_DIRECTORY / "mp3d/room.glb"
    )


def test_locate_scene_prefers_existing_absolute_path(tmp_path):
    mesh_path = write_room(tmp_path / "other/scene_datasets")
    assert locate_scene(str(mesh_path), None, SCENES_DIRECTORY).path == mesh_path


def test_split_rejects_foreign_ids_that_resolve_to_one_file():
    entries = [create_room_episode(scene_id=f"/mnt/{name}/room.glb") for name in ("office", "hotel")]
    with pytest.raises(InputError, match=r"both resolve to scenes/room\.glb"):
        load_episodes(write_episode_file(Path("episodes.json"), *entries), SCENES_DIRECTORY)


def test_split_reads_utf8_bom_crlf_and_integer_ids():
    entry = make_pointnav_episode(
        episode_id=7, scene_id="data/scene_datasets/mp3d/hall.glb", start_rotation=[0, 3, 0, 3]
    )
    text = json.dumps({"episodes": [entry]}, indent=1).replace("\n", "\r\n")
    Path("episodes.json").write_bytes(codecs.BOM_UTF8 + text.encode())
    episodes = load_episodes(Path("episodes.json"), SCENES_DIRECTORY)
    assert episodes.episode_ids[0] == "7"
    assert episodes.start_yaws[0] == pytest.approx(np.pi / 2)
    assert [scene.path for scene in episodes.scene_list] == [SCENES_DIRECTORY / "mp3d/hall.glb"]


def test_split_follows_content_scenes_path(tmp_path):
    directory = tmp_path / "glob [characters]"
    (directory / "shards").mkdir(parents=True)
    entry = make_pointnav_episode()
    write_gzipped_episodes(directory / "shards/hall.json.gz", entry, entry)
    index = {"episodes": [entry], "content_scenes_path": "{data_path}/shards/{scene}.json.gz"}
    (directory / "val.json").write_text(json.dumps(index))
    assert len(load_episodes(directory / "val.json", SCENES_DIRECTORY)) == 3


def test_sample_evenly_is_deterministic_balanced_and_ordered():
    scene_ids = ["a.glb"] * 2 + ["b.glb"] * 88 + ["c.glb"] * 10
    entries = [make_pointnav_episode(episode_id=index, scene_id=name) for index, name in enumerate(scene_ids)]
    episodes = load_episodes(write_gzipped_episodes(Path("episodes.json.gz"), *entries), SCENES_DIRECTORY)
    sample = episodes.sample_evenly(12)
    assert np.bincount(sample.scene_indices).tolist() == [2, 5, 5]
    assert list(sample.episode_ids) == sorted(episodes.sample_evenly(12).episode_ids, key=int)
    assert len(episodes.sample_evenly(1).scene_list) == 1
    assert len(episodes.sample_evenly(500)) == 100
