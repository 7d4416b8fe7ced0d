"""Scenes in each layout, against habitat-sim's frames and navmeshes for the same files."""

from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.render.scene_loader import check_scene
from auxnav.simulator.scene_resolution import Scene, locate_scene, read_stage
from tests.helpers.habitat_frames import render_in_habitat
from tests.helpers.markers import needs_habitat, needs_public_reference
from tests.helpers.paths import PUBLIC_REFERENCE_DIRECTORY
from tests.helpers.scene_cases import CAMERA, CASES, POSES, RECORDING, Z_UP, write_case
from tests.helpers.scene_files import (
    make_camera,
    make_renderer,
    needs_transcoder,
    write_json,
    write_textured_quad,
)

REPLICA = PUBLIC_REFERENCE_DIRECTORY / "public/replica-cad"


@pytest.fixture(scope="module")
def recording():
    with np.load(RECORDING) as arrays:
        yield arrays


def assert_frames_match(actual, expected, color_tolerance=4):
    if "rgb" in expected:
        assert np.abs(actual["rgb"].astype(int) - expected["rgb"]).mean((1, 2, 3)).max() <= color_tolerance
    assert (np.abs(actual["depth"] - expected["depth"]) * 10 < 0.02).mean((1, 2, 3)).min() >= 0.99


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs_transcoder if name.startswith("basis") else ()) for name in CASES]
)
def test_scene_matches_recorded_frames_and_navmesh(name, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = write_case(name)
    actual = make_renderer([scene], CAMERA, ("rgb", "depth")).render([0] * len(POSES[0]), *POSES)
    assert_frames_match(actual, {key: recording[f"{name}/{key}"] for key in actual}, color_tolerance=1)
    navmesh = read_stage(scene).navmesh
    width = 0
    if navmesh and navmesh.exists():
        width = sample_navigable_points(read_navmesh(navmesh), 200, np.random.default_rng(0))[0][:, 0].max()
    assert round(width) == round(float(recording[f"{name}/navmesh"]))


@needs_habitat
@pytest.mark.parametrize("name", ["hm3d", "instance_by_name", "config_scaled", "basis_etc1s-srgb.ktx2"])
def test_recording_matches_installed_habitat_sim(name, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = render_in_habitat(write_case(name), CAMERA, ("rgb", "depth"), POSES)
    assert_frames_match(frames, {key: recording[f"{name}/{key}"] for key in frames})


@needs_habitat
def test_depth_render_culls_back_faces_of_lit_double_sided_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_textured_quad(
        tmp_path / "A.glb", edit=lambda document: document["materials"][0].update(doubleSided=True)
    )
    write_json(tmp_path / "A.stage_config.json", render_asset="A.glb", force_flat_shading=False, **Z_UP)
    scene = Scene(tmp_path / "A.glb")
    poses = np.array([(0, 0, 0), (0, 0, -2.0)]), np.array([0, np.pi])
    expected = render_in_habitat(scene, CAMERA, ("depth",), poses)
    assert expected["depth"][0].all()
    assert_frames_match(make_renderer([scene], CAMERA, ("depth",)).render([0, 0], *poses), expected)


@needs_public_reference
@needs_habitat
def test_replica_cad_depth_matches_habitat_sim(monkeypatch):
    monkeypatch.chdir(REPLICA)
    scene = locate_scene("empty_stage", str(REPLICA / "replicaCAD.scene_dataset_config.json"), Path("absent"))
    rng = np.random.default_rng(0)
    camera = make_camera(128, 128, elevation=1.25)
    poses = (
        sample_navigable_points(read_navmesh(read_stage(scene).navmesh), 20, rng)[0],
        rng.uniform(-3, 3, 20),
    )
    expected = render_in_habitat(scene, camera, ("depth",), poses)
    assert expected["depth"].mean() > 0.1
    assert_frames_match(make_renderer([scene], camera, ("depth",)).render([0] * 20, *poses), expected)


@needs_public_reference
def test_check_scene_accepts_replica_cad_only_for_depth():
    scene = locate_scene("empty_stage", "replicaCAD.scene_dataset_config.json", REPLICA)
    assert read_stage(scene).navmesh == REPLICA / "navmeshes/empty_stage.navmesh"
    check_scene(scene, needs_rgb=False)
    with pytest.raises(InputError, match=r"lighting.*--backend habitat"):
        check_scene(scene, needs_rgb=True)
