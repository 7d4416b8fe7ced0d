"""Resolution, building and caching of navmesh files, and the `--up` option."""

import json
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import trimesh

from auxnav.simulator.navmesh.file_resolution import resolve_navmesh
from auxnav.simulator.navmesh.occupancy_grid import get_walkable_triangles
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.scene_resolution import Scene, read_stage
from tests.helpers.rooms import (
    create_box,
    create_room,
    create_room_episode,
    read_summary,
    write_episode_file,
    write_mesh,
    write_room,
    write_room_navmesh,
)
from tests.helpers.scene_files import write_json

SCENES_DIRECTORY = Path("scenes")
MESH_PATH = SCENES_DIRECTORY / "room.glb"
EVAL_ARGUMENTS = ("eval", "oracle", "--episodes", "val.json", "--scenes", SCENES_DIRECTORY, "--out", "out")
NAVMESH_BUILDERS = ("habitat-0.3.3", "habitat-0.3.4")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, without_habitat):
    monkeypatch.chdir(tmp_path)
    write_episode_file(Path("val.json"), create_room_episode())


def read_navmesh_extent(navmesh_path):
    return np.ptp(get_walkable_triangles(read_navmesh(navmesh_path)), axis=(0, 1))


def test_resolve_navmesh_builds_recorded_navmesh_once(two_story_scene, multion_edition, caplog):
    scene = Scene(Path(shutil.copy(two_story_scene, ".")))
    with ThreadPoolExecutor(3) as executor:
        (path,) = set(
            executor.map(
                lambda _: resolve_navmesh(scene, multion_edition.embodiment, NAVMESH_BUILDERS[1]), range(3)
            )
        )
    assert caplog.text.count("Built") == 1
    actual = read_navmesh(path, 0.1, 0.88)
    expected = read_navmesh(two_story_scene.with_suffix(".r0.10-h0.88.navmesh"), 0.1, 0.88)
    np.testing.assert_array_equal(actual.polygons["vertices"], expected.polygons["vertices"])


def test_eval_selects_navmesh_by_edition_rule(run_cli, run_cli_expecting_error):
    lintel = create_box((3, 1.9, 0), (4, 2.5, 4))  # leaves 8 cells of headroom, which only 0.3.4 accepts
    write_mesh(MESH_PATH, np.concatenate([create_room(), lintel]))
    Path("older.yaml").write_text(f"extends: pointnav\nnavmesh_builder: {NAVMESH_BUILDERS[0]}")
    for _ in range(2):
        run_cli(*EVAL_ARGUMENTS)
        assert read_summary(Path("out"))["success"] == 1
        assert "no path" in run_cli_expecting_error(*EVAL_ARGUMENTS, "--edition", "older.yaml")
        run_cli_expecting_error("data", "check", *EVAL_ARGUMENTS[2:6], "--edition", "older.yaml")
    assert len(list(SCENES_DIRECTORY.glob("*.navmesh"))) == 2


def test_resolve_navmesh_rebuilds_after_edit_but_not_after_copy(edition, caplog):
    scene = Scene(write_mesh(MESH_PATH, create_room()))
    original_path = resolve_navmesh(scene, edition.embodiment, NAVMESH_BUILDERS[1])
    shutil.copytree(SCENES_DIRECTORY, "copy", copy_function=shutil.copyfile)
    assert (
        resolve_navmesh(Scene(Path("copy/room.glb")), edition.embodiment, NAVMESH_BUILDERS[1]).name
        == original_path.name
    )
    assert caplog.text.count("Built") == 1

    write_mesh(MESH_PATH, create_room() * (2, 1, 1))
    edited_path = resolve_navmesh(scene, edition.embodiment, NAVMESH_BUILDERS[1])
    assert read_navmesh_extent(edited_path)[0] == pytest.approx(15.7, abs=0.2)
    (SCENES_DIRECTORY / "room.stage_config.json").write_text('{"render_asset": "room.glb", "up": [0, 1, 0]}')
    rotated_path = resolve_navmesh(scene, edition.embodiment, NAVMESH_BUILDERS[1])
    assert read_navmesh_extent(rotated_path)[2] == pytest.approx(2.2, abs=0.2)
    assert list(SCENES_DIRECTORY.glob("*.navmesh")) == [rotated_path]


def test_resolve_navmesh_rebuilds_after_edit_of_gltf_buffer(edition):
    for scale in (1, 2):
        mesh = trimesh.load_scene(write_mesh(MESH_PATH, create_room() * (scale, 1, 1), up="y"))
        for name, content in trimesh.exchange.gltf.export_gltf(mesh).items():
            if scale == 1 or name.endswith(".bin"):
                (SCENES_DIRECTORY / name).write_bytes(content)
        path = resolve_navmesh(
            Scene(SCENES_DIRECTORY / "model.gltf"), edition.embodiment, NAVMESH_BUILDERS[1]
        )
        assert read_navmesh_extent(path)[0] == pytest.approx(8 * scale - 0.3, abs=0.2)


def test_resolve_navmesh_applies_stage_scale(edition, caplog):
    write_mesh(MESH_PATH, create_room() * 4, up="y")
    config = {"render_asset": "room.glb", "scale": [0.5] * 3}  # applied twice, as in habitat-sim
    (SCENES_DIRECTORY / "room.stage_config.json").write_text(json.dumps(config))
    assert read_navmesh_extent(resolve_navmesh(Scene(MESH_PATH), edition.embodiment, NAVMESH_BUILDERS[1]))[
        0
    ] == pytest.approx(7.7, abs=0.2)
    assert "scale, which habitat-lab would ignore" in caplog.text


@pytest.mark.parametrize("rule", NAVMESH_BUILDERS)
def test_resolve_navmesh_prefers_supplied_files_and_never_replaces_them(edition, rule):
    scene = Scene(write_room(SCENES_DIRECTORY))
    default_path = SCENES_DIRECTORY / "room.navmesh"
    assert resolve_navmesh(scene, edition.embodiment, rule) == default_path
    coarse_content = bytearray(default_path.read_bytes())
    struct.pack_into("<f", coarse_content, 40, 0.1)  # the cell size, for which habitat-lab would rebuild it
    default_path.write_bytes(coarse_content)
    assert rule in resolve_navmesh(scene, edition.embodiment, rule).name
    assert default_path.read_bytes() == coarse_content
    sized_path = default_path.rename(SCENES_DIRECTORY / "room.r0.10-h1.50.navmesh")
    assert resolve_navmesh(scene, edition.embodiment, rule) == sized_path


def test_data_navmesh_uses_cache_for_read_only_directory(run_cli, tmp_path, monkeypatch, caplog):
    write_mesh(MESH_PATH, create_room())
    monkeypatch.setattr(
        "auxnav.simulator.navmesh.file_resolution.get_cache_directory", lambda: tmp_path / "cache"
    )
    # File permissions do not restrict root.
    monkeypatch.setattr(
        "os.access", lambda path, mode, **_: mode != os.W_OK or Path(path) != SCENES_DIRECTORY
    )
    for _ in range(2):
        run_cli("data", "navmesh", SCENES_DIRECTORY)
    assert list(SCENES_DIRECTORY.iterdir()) == [MESH_PATH]
    assert caplog.text.count("Built") == 1
    assert len(list(tmp_path.glob("cache/navmeshes/*/room.r0.10-h0.88.habitat-0.3.3.*.navmesh"))) == 1


def test_eval_builds_navmesh_for_stage_config_without_nav_asset(run_cli):
    write_room(SCENES_DIRECTORY, up="y")
    config = {"render_asset": "room.glb", "up": [0, 1, 0], "front": [0, 0, -1]}
    (SCENES_DIRECTORY / "room.stage_config.json").write_text(json.dumps(config))
    run_cli(*EVAL_ARGUMENTS)
    assert read_summary(Path("out"))["success"] == 1
    assert len(list(SCENES_DIRECTORY.glob("room.r0.10-h1.50.habitat-0.3.4.*.navmesh"))) == 1


@pytest.mark.parametrize(
    ("triangles", "expected"),
    [
        (create_room() * 0.01, "cannot build a navmesh"),
        (create_room() * 100, "cannot build a navmesh"),
        (create_room((50_000, 0, 0)), "from the origin"),
    ],
    ids=["too small", "centimeters", "distant"],
)
def test_data_navmesh_reports_path_of_invalid_mesh(run_cli_expecting_error, triangles, expected):
    write_mesh(MESH_PATH, triangles)
    message = run_cli_expecting_error("data", "navmesh", SCENES_DIRECTORY)
    assert str(MESH_PATH) in message and expected in message and "units" in message
    assert not list(SCENES_DIRECTORY.glob("*.navmesh"))


@pytest.mark.parametrize("has_navmesh", [True, False])
def test_up_option_writes_stage_config_for_y_up_mesh(run_cli, run_cli_expecting_error, has_navmesh):
    write_mesh(MESH_PATH, create_room(), up="y")
    if has_navmesh:
        write_room_navmesh(SCENES_DIRECTORY / "room.navmesh")
    for command in (
        EVAL_ARGUMENTS,
        ("data", "navmesh", SCENES_DIRECTORY),
        ("data", "episodes", SCENES_DIRECTORY),
    ):
        assert "`auxnav data navmesh scenes/room.glb --up y`" in run_cli_expecting_error(*command)
    for _ in range(2):
        run_cli("data", "navmesh", MESH_PATH, "--up", "y")
    assert read_stage(Scene(MESH_PATH)).navmesh == (
        SCENES_DIRECTORY / "room.navmesh" if has_navmesh else None
    )
    run_cli(*EVAL_ARGUMENTS)
    assert read_summary(Path("out"))["success"] == 1
    assert "in its stage config" in run_cli_expecting_error("data", "navmesh", MESH_PATH, "--up", "z")


@pytest.mark.parametrize("name", ["scan.obj", "scan.ply", "scan.v2.ply"])
def test_up_option_rotates_z_up_mesh(run_cli, run_cli_expecting_error, name):
    mesh_path = write_mesh(SCENES_DIRECTORY / name, create_room(), up="z")
    write_episode_file(Path("val.json"), create_room_episode(scene_id=name))
    assert f"`auxnav data navmesh {mesh_path} --up z`" in run_cli_expecting_error(*EVAL_ARGUMENTS)
    for _ in range(2):
        assert "The scene has a navmesh" in run_cli(
            "data", "navmesh", SCENES_DIRECTORY, "--up", "z", "--edition", "pointnav"
        )
    (path,) = SCENES_DIRECTORY.glob("*.navmesh")
    np.testing.assert_allclose(read_navmesh_extent(path), (7.7, 0, 3.7), atol=0.2)
    run_cli(*EVAL_ARGUMENTS)
    assert read_summary(Path("out"))["success"] == 1


@pytest.mark.parametrize("color_key", ["vertex_colors", "face_colors"])
def test_up_option_copies_ply_colors_and_keeps_existing_file(run_cli, run_cli_expecting_error, color_key):
    room = trimesh.load_mesh(write_mesh(Path("scan.ply"), create_room()), process=False)
    trimesh.Trimesh(room.vertices, room.faces, process=False, **{color_key: (10, 20, 200)}).export("scan.ply")
    copy_path = Path("scan.ply.glb")
    copy_path.write_text("user content")
    assert "scan.ply.glb: the file exists" in run_cli_expecting_error(
        "data", "navmesh", "scan.ply", "--up", "z"
    )
    assert copy_path.read_text() == "user content"
    copy_path.unlink()
    run_cli("data", "navmesh", "scan.ply", "--up", "z")
    (copy,) = trimesh.load_scene(copy_path, process=False).geometry.values()
    np.testing.assert_allclose(copy.triangles, room.triangles)
    assert (copy.visual.vertex_colors == (10, 20, 200, 255)).all()


@pytest.mark.parametrize("keys", [{}, {"up": [0, 0, 1]}], ids=["no up", "up parallel to front"])
@pytest.mark.parametrize("config_name", ["flat.stage_config.json", "home.scene_instance.json"])
def test_data_navmesh_rejects_config_with_wrong_up_axis(run_cli, run_cli_expecting_error, keys, config_name):
    write_mesh(MESH_PATH, create_room() * (1, 1, 2), up="z")
    stage_path = write_json(SCENES_DIRECTORY / "flat.stage_config.json", render_asset="room.glb", **keys)
    write_json(
        SCENES_DIRECTORY / "home.scene_instance.json", stage_instance={"template_name": str(stage_path)}
    )
    assert 'set "up": [0, 0, 1], "front": [0, 1, 0]' in run_cli_expecting_error(
        "data", "navmesh", SCENES_DIRECTORY / config_name
    )
    write_json(stage_path, render_asset="room.glb", up=[0, 1, 0])  # an explicit axis is not checked
    run_cli("data", "navmesh", SCENES_DIRECTORY / config_name)


def test_up_option_confirms_ambiguous_z_up_mesh(run_cli, run_cli_expecting_error):
    write_mesh(MESH_PATH, create_room() * (1, 2, 1))  # the height exceeds the depth
    assert "--up z" in run_cli_expecting_error(*EVAL_ARGUMENTS)
    run_cli("data", "navmesh", MESH_PATH, "--up", "z")
    run_cli(*EVAL_ARGUMENTS)
    assert read_summary(Path("out"))["success"] == 1


def test_up_option_leaves_valid_z_up_scene_unchanged(run_cli, run_cli_expecting_error):
    write_room(SCENES_DIRECTORY)
    run_cli("data", "navmesh", MESH_PATH, "--up", "z", "--edition", "pointnav")
    assert "contradicts" in run_cli_expecting_error("data", "navmesh", MESH_PATH, "--up", "y")
    assert not list(SCENES_DIRECTORY.glob("*.json"))


def test_up_option_omits_navmesh_built_with_wrong_up_axis(run_cli):
    write_mesh(MESH_PATH, create_room(), up="y")
    write_room_navmesh(SCENES_DIRECTORY / "room.navmesh", offset=(0, 0, -4))
    run_cli("data", "navmesh", MESH_PATH, "--up", "y")
    assert read_stage(Scene(MESH_PATH)).navmesh is None


def test_up_option_rejects_config_name_collision(run_cli_expecting_error):
    for name in ("flat.1.glb", "flat.2.glb"):
        write_mesh(SCENES_DIRECTORY / name, create_room(), up="y")
    assert "would also replace flat.2.glb" in run_cli_expecting_error(
        "data", "navmesh", SCENES_DIRECTORY, "--up", "y"
    )
