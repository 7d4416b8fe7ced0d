"""`auxnav data episodes` on a user's scenes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from auxnav.simulator.scene_discovery import find_scenes
from auxnav.tasks.episode_io import read_document
from tests.helpers.episodes import load_episodes
from tests.helpers.markers import needs_public_reference
from tests.helpers.paths import PUBLIC_REFERENCE_DIRECTORY
from tests.helpers.rooms import create_box, create_room, read_summary, write_mesh
from tests.helpers.scene_files import write_json

SCENES_DIRECTORY = Path("scenes")
OUTPUT_PATH = Path("episodes.json")
DATASET_CONFIG = SCENES_DIRECTORY / "flats/flats.scene_dataset_config.json"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, without_habitat):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sample_points(run_cli):
    """Runs the command, and returns each episode's start and goals as an (N, 1 + goals, 3) array."""

    def run_command(*arguments, task_name="pointnav"):
        OUTPUT_PATH.unlink(missing_ok=True)
        run_cli("data", "episodes", *arguments, "--scenes", SCENES_DIRECTORY, "--out", OUTPUT_PATH)
        episodes = load_episodes(OUTPUT_PATH, SCENES_DIRECTORY, task_name)
        return np.concatenate([episodes.start_positions[:, None], episodes.object_positions], axis=1)

    return run_command


def create_building(has_roof):
    """Return the triangles of an 8 m × 6 m room in a yard, with a table and a doorway without a lintel."""
    boxes = [
        ((-5, -0.1, -4), (13, 0, 10)),
        ((0, 0, -0.2), (8, 2.6, 0)),
        ((0, 0, 6), (8, 2.6, 6.2)),
        ((-0.2, 0, 0), (0, 2.6, 6)),
        ((8, 0, 0), (8.2, 2.6, 2.5)),
        ((8, 0, 3.5), (8.2, 2.6, 6)),
        ((2, 0, 2.4), (6, 0.7, 3.6)),
    ]
    if has_roof:
        boxes.append(((-0.2, 2.6, -0.2), (8.2, 2.8, 6.2)))
    return np.concatenate([create_box(*box) for box in boxes])


def write_dataset():
    """Write a dataset in ReplicaCAD's layout: two scene instances on one Y-up stage."""
    directory = DATASET_CONFIG.parent
    write_mesh(directory / "stages/shell.glb", create_room(), up="y")
    write_mesh(directory / "objects/crate.glb", create_box((0, 0, 0), (0.5, 0.5, 0.5)), up="y")
    write_json(directory / "configs/stages/shell.stage_config.json", render_asset="../../stages/shell.glb")
    write_json(directory / "configs/objects/crate.object_config.json", render_asset="../../objects/crate.glb")
    for name in ("flat_0", "flat_1"):
        write_json(
            directory / f"configs/scenes/{name}.scene_instance.json",
            stage_instance={"template_name": "stages/shell"},
            object_instances=[{"template_name": "objects/crate", "translation": [4, 0.25, 2]}],
        )
    sections = {"stages": "configs/stages", "objects": "configs/objects", "scene_instances": "configs/scenes"}
    write_json(DATASET_CONFIG, **{key: {"paths": {".json": [path]}} for key, path in sections.items()})


@pytest.mark.parametrize("has_roof", [True, False])
def test_data_episodes_samples_only_indoor_floor(sample_points, has_roof):
    write_mesh(SCENES_DIRECTORY / "building.glb", create_building(has_roof))
    for edition in ("pointnav", "multion-2021"):
        points = sample_points("--edition", edition, task_name=edition.split("-")[0])
        assert (points >= (0, 0, 0)).all() and (points <= (8.5, 0.3, 6)).all()
    points = sample_points("--all-surfaces", "--count", 300)
    assert points[..., 0].min() < -3
    assert (points[..., 1].max() > 2.7) == has_roof


def test_data_episodes_samples_scene_without_walls(sample_points):
    write_mesh(SCENES_DIRECTORY / "yard.glb", create_building(has_roof=False)[[*range(12), *range(-12, 0)]])
    points = sample_points()
    assert np.ptp(points[..., 0]) > 16 and points[..., 1].max() < 0.3


@needs_public_reference
@pytest.mark.parametrize("name", ["warehouse", "bookstore"])
def test_data_episodes_avoids_roof_and_shelves_of_reference_scene(sample_points, name):
    points = sample_points(PUBLIC_REFERENCE_DIRECTORY / f"scenes/{name}.glb", "--count", 300)
    assert points[..., 1].max() < 0.6
    assert (np.ptp(points[..., ::2], axis=(0, 1)) > 12).all()


def test_data_episodes_samples_cross_floor_fraction(run_cli, sample_points, two_story_scene, caplog):
    heights = sample_points(two_story_scene, "--cross-floor", 0.3, "--count", 20)[..., 1]
    differences = np.abs(heights[:, 0] - heights[:, 1])
    assert ((differences >= 2).sum(), (differences <= 0.5).sum()) == (6, 14)
    assert heights.max() < 3.5, "the roof is at 5.8 m"
    run_cli("eval", "oracle", "--episodes", OUTPUT_PATH, "--out", "out")
    assert read_summary(Path("out"))["success"] == 1

    mesh_path = write_mesh(SCENES_DIRECTORY / "room.glb", create_room())
    stdout = run_cli("data", "episodes", two_story_scene, mesh_path, "--cross-floor", 1, "--count", 5)
    assert "10 episodes" in stdout and "5 of them change floor" in stdout
    assert "room.glb: no stairs" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0.5,), "no stairs"),
        ((0.5, "--edition", "multion-2021"), "MultiON"),
        ((2,), "--cross-floor"),
        (("nan",), "--cross-floor"),
    ],
)
def test_data_episodes_rejects_impossible_cross_floor(run_cli_expecting_error, arguments, expected):
    write_mesh(SCENES_DIRECTORY / "room.glb", create_room())
    assert expected in run_cli_expecting_error(
        "data", "episodes", SCENES_DIRECTORY, "--out", OUTPUT_PATH, "--cross-floor", *arguments
    )
    assert not OUTPUT_PATH.exists()


@pytest.mark.parametrize(
    ("path", "scene_count"),
    [
        (DATASET_CONFIG, 2),
        (SCENES_DIRECTORY, 2),
        (DATASET_CONFIG.parent / "configs/scenes/flat_0.scene_instance.json", 1),
    ],
)
def test_data_episodes_accepts_scene_dataset(run_cli, sample_points, path, scene_count):
    write_dataset()
    assert len(sample_points(path, "--count", 3)) == 3 * scene_count
    entry = read_document(OUTPUT_PATH)["episodes"][0]
    assert entry["scene_id"] == "flats/configs/scenes/flat_0.scene_instance.json"
    assert entry["scene_dataset_config"] == f"data/scene_datasets/flats/{DATASET_CONFIG.name}"
    shutil.move(SCENES_DIRECTORY, "moved")
    run_cli("eval", "oracle", "--episodes", OUTPUT_PATH, "--scenes", "moved", "--out", "out")
    assert read_summary(Path("out"))["success"] == 1


def test_find_scenes_lists_each_scene_of_directory_once():
    names = [
        "a.glb",
        "a.obj",
        "b.gltf",
        "c/C.basis.glb",
        "c/C.semantic.glb",
        "d.ply",
        "d_semantic.ply",
        "e.glb",
    ]
    (SCENES_DIRECTORY / "c").mkdir(parents=True)
    for name in names:
        (SCENES_DIRECTORY / name).touch()
    write_json(SCENES_DIRECTORY / "e.stage_config.json", render_asset="e.glb")
    actual = [
        scene.path.relative_to(SCENES_DIRECTORY).as_posix()
        for scene in find_scenes([SCENES_DIRECTORY, SCENES_DIRECTORY / "e.glb"])
    ]
    assert sorted(actual) == ["a.glb", "b.gltf", "c/C.basis.glb", "d.ply", "e.glb"]


@pytest.mark.parametrize(
    ("edition_name", "goal_flags", "expected_goal_count"),
    [("pointnav", (), 1), ("multion-2022", (), 5), ("multion-2021", ("--goals", 2), 2)],
)
def test_data_episodes_keeps_each_episode_on_one_floor(
    run_cli, run_cli_expecting_error, two_story_scene, edition_name, goal_flags, expected_goal_count
):
    output_path = Path("new/episodes.json.gz")
    data_flags = ("--edition", edition_name, "--scenes", two_story_scene.parent)
    command = ("data", "episodes", *data_flags, *goal_flags, "--count", 60, "--out", output_path)
    run_cli(*command)
    episodes = load_episodes(output_path, two_story_scene.parent, edition_name.split("-")[0])
    assert episodes.goal_counts.tolist() == [expected_goal_count] * 60
    assert episodes.scene_ids[0] == "two-storey.glb"
    goal_heights_m = episodes.object_positions[:, :expected_goal_count, 1]
    heights_m = np.column_stack([episodes.start_positions[:, 1], goal_heights_m])
    assert np.ptp(heights_m, axis=1).max() <= 0.5
    assert np.ptp(heights_m) > 0.5, "both floors are used"
    run_cli("eval", "oracle", *data_flags, "--episodes", output_path, "--out", "out")
    assert read_summary(Path("out"))["success"] >= 0.98
    assert "exists already" in run_cli_expecting_error(*command)


def test_data_episodes_names_scene_that_is_too_small(run_cli_expecting_error, corridor_scene, tmp_path):
    edition_flags = ("--edition", "multion-2021", "--goals", 8)
    message = run_cli_expecting_error(
        "data", "episodes", corridor_scene, *edition_flags, "--out", OUTPUT_PATH
    )
    assert "hall.glb" in message and "too little" in message
    assert not list(tmp_path.iterdir())
