"""Geometry that would give wrong scores is an error in every command, and valid geometry is not."""

from pathlib import Path

import numpy as np
import pytest
import shapely
import trimesh

import auxnav as package
from auxnav.simulator.geometry_check import MAX_COORDINATE_M, check_floor, measure_floor_fraction
from auxnav.simulator.navmesh.serialization import decode_navmesh, read_navmesh
from auxnav.simulator.navmesh.vertical_rays import cast_vertical_rays, rasterize_max_heights
from auxnav.simulator.render.scene_loader import load_rendered_triangles
from auxnav.simulator.scene_resolution import Scene, read_stage
from auxnav.simulator.up_axis import is_up_axis_ambiguous, rotate_to_other_axis
from tests.helpers.checkpoints import TINY_OVERRIDES
from tests.helpers.markers import needs_public_reference
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY, PUBLIC_REFERENCE_DIRECTORY
from tests.helpers.rooms import (
    create_box,
    create_room,
    create_room_episode,
    write_episode_file,
    write_mesh,
    write_room,
    write_room_navmesh,
)

SCENES = Path("scenes")
DATA = ("--episodes", "val.json", "--scenes", SCENES)
PUBLIC_SCENES = [
    *(
        Scene(PUBLIC_REFERENCE_DIRECTORY / f"scenes/{name}.glb")
        for name in ("small-house", "bookstore", "warehouse")
    ),
    Scene(PUBLIC_REFERENCE_DIRECTORY / "scenes/habitat-test-scenes/van-gogh-room.glb"),
    Scene(
        Path("empty_stage"),
        PUBLIC_REFERENCE_DIRECTORY / "public/replica-cad/replicaCAD.scene_dataset_config.json",
    ),
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_episode_file(Path("val.json"), create_room_episode())


def test_commands_reject_y_up_mesh(run_cli_expecting_error, capsys):
    write_room(SCENES, up="y")
    write_room(SCENES / "train", up="z")
    write_episode_file(Path("train.json"), create_room_episode(scene_id="train/room.glb"))
    expected = "`auxnav data navmesh scenes/room.glb --up y`"
    assert expected in run_cli_expecting_error("eval", "oracle", *DATA)
    assert expected in run_cli_expecting_error(
        "train", "pointnav", *TINY_OVERRIDES, "data.episodes='{split}.json'", "data.scenes=scenes"
    )
    run_cli_expecting_error("data", "check", *DATA)
    assert expected in capsys.readouterr().out
    with pytest.raises(package.InputError, match="--up y"):
        package.make_env(episodes="val.json", scenes=SCENES, sensors=())
    assert not Path("runs").exists()


def test_eval_rejects_y_up_mesh_whose_wall_lies_under_navmesh(run_cli_expecting_error):
    offset = (0, 0, -4)
    partition = create_box((0, 0, -0.2), (8, 2.5, -0.1))  # becomes a floor under 62% of the navmesh
    write_mesh(SCENES / "room.glb", np.concatenate([create_room(offset), partition]), up="y")
    write_room_navmesh(SCENES / "room.navmesh", offset)
    assert "--up y" in run_cli_expecting_error("eval", "oracle", *DATA)


@pytest.mark.parametrize(
    "triangles",
    [
        create_room() * 0.01,
        create_room((0, 1.5, 0)),
        create_room((30, 0, 0)),
        create_room((0, -0.1, 1))[:, ::-1],
    ],
    ids=["units", "height", "origin", "winding"],
)
def test_eval_rejects_mesh_edited_after_passing(run_cli, run_cli_expecting_error, triangles):
    mesh_path = write_room(SCENES)
    run_cli("eval", "oracle", *DATA)
    write_mesh(mesh_path, triangles)
    assert "no upward-facing floor under 100% of room.navmesh" in run_cli_expecting_error(
        "eval", "oracle", *DATA
    )


def test_eval_checks_deferred_scene_before_writing_score(run_cli_expecting_error, monkeypatch):
    monkeypatch.setattr("auxnav.simulator.scene_pool._EAGER_CHECK_BYTES", 0)
    write_room(SCENES, up="y")
    assert "--up y" in run_cli_expecting_error("eval", "oracle", *DATA, "--out", "out")
    assert not Path("out/summary.json").exists()


def test_check_floor_accepts_noisy_scan_with_holes_and_loads_it_once(monkeypatch):
    rng = np.random.default_rng(0)
    vertices, faces = trimesh.remesh.subdivide_to_size(
        create_room().reshape(-1, 3), np.arange(36).reshape(-1, 3), max_edge=0.5
    )
    triangles = (vertices + rng.normal(0, 0.02, vertices.shape))[faces[rng.random(len(faces)) > 0.3]]
    scene = Scene(write_mesh(Path("scan.glb"), triangles))
    navmesh_path = write_room_navmesh(Path("scan.navmesh"))
    navmesh = read_navmesh(navmesh_path)
    assert measure_floor_fraction(navmesh, triangles) == pytest.approx(0.7, abs=0.1)
    check_floor(scene, navmesh_path, navmesh)
    monkeypatch.setattr("auxnav.simulator.geometry_check.load_rendered_triangles", pytest.fail)
    check_floor(scene, navmesh_path, navmesh)


@pytest.mark.parametrize(
    "scene",
    [
        Scene(HABITAT_REFERENCE_DIRECTORY / "scenes/two-storey.glb"),
        *(pytest.param(scene, marks=needs_public_reference) for scene in PUBLIC_SCENES),
    ],
    ids=lambda scene: scene.path.stem,
)
def test_geometry_checks_accept_reference_scene_only_upright(scene):
    triangles = load_rendered_triangles(scene)
    navmesh, _ = decode_navmesh(read_stage(scene).navmesh.read_bytes())
    assert measure_floor_fraction(navmesh, triangles) > 0.95
    for axis, other_axis in ("yz", "zy"):
        rotated = rotate_to_other_axis(triangles, axis)
        assert not is_up_axis_ambiguous(triangles, axis)
        assert is_up_axis_ambiguous(rotated, other_axis)
        assert measure_floor_fraction(navmesh, rotated) < 0.3


@pytest.mark.parametrize("offset_m", [-1900, MAX_COORDINATE_M, 20_000])
def test_eval_rejects_only_distant_coordinates(run_cli, run_cli_expecting_error, offset_m):
    offset = np.array([offset_m, 0, 0])
    write_mesh(SCENES / "room.glb", create_room(offset))
    write_room_navmesh(SCENES / "room.navmesh", offset)
    entry = create_room_episode((offset_m + 1, 0.1, 1), (offset_m + 6, 0.1, 3))
    write_episode_file(Path("val.json"), entry)
    if offset_m < MAX_COORDINATE_M:
        assert "1.000" in run_cli("eval", "oracle", *DATA)
    else:
        assert f"{offset_m + 8:,} m from the origin" in run_cli_expecting_error("eval", "oracle", *DATA)


def test_cast_vertical_rays_matches_linear_solver():
    rng = np.random.default_rng(0)
    triangles = rng.uniform(-2, 2, (30, 3, 3)).astype(np.float32)
    origins = rng.uniform(-2, 2, (200, 3))
    edges = triangles[:, 1:] - triangles[:, :1]
    matrices = np.concatenate([edges, np.broadcast_to([[[0, -1, 0]]], (30, 1, 3))], axis=1).swapaxes(1, 2)
    solutions = np.linalg.solve(matrices, (origins[:, None] - triangles[:, 0])[..., None])[..., 0]
    is_inside = (solutions[..., :2] >= 0).all(axis=2) & (solutions[..., :2].sum(axis=2) <= 1)
    for sign in (1, -1):
        distances = sign * solutions[..., 2]
        expected = np.where(is_inside & (distances >= 0), distances, np.inf).min(axis=1)
        np.testing.assert_allclose(cast_vertical_rays(triangles, origins, sign > 0), expected, atol=1e-4)


def test_rasterize_max_heights_matches_polygon_intersection():
    rng = np.random.default_rng(0)
    triangles = (rng.uniform(-1, 11, (25, 1, 3)) + rng.uniform(-2, 2, (25, 3, 3))).astype(np.float32)
    triangles[:8, 2, ::2] = triangles[:8, 1, ::2]  # walls
    x, z = np.mgrid[:10, :10]
    cells = shapely.box(x, z, x + 1, z + 1)[..., None]
    overlaps = shapely.intersects(cells, shapely.convex_hull(shapely.multipoints(triangles[..., ::2])))
    expected = np.where(overlaps, triangles[..., 1].max(axis=1), -np.inf).max(axis=2)
    np.testing.assert_array_equal(rasterize_max_heights(triangles, np.zeros(2), (10, 10), 1.0), expected)
