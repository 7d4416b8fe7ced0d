"""Scene lookup and config parsing. test_scene_cases.py compares the results with habitat-sim's."""

import glob
import shutil
from pathlib import Path

import numpy as np
import pytest

from auxnav import InputError
from auxnav.simulator.render.scene_loader import check_scene
from auxnav.simulator.scene_configs import MAX_CONFIG_BYTES
from auxnav.simulator.scene_resolution import Scene, locate_scene, read_stage
from tests.helpers.scene_cases import (
    Z_UP,
    write_floor_navmesh,
    write_hm3d_case,
    write_replica_case,
    write_room,
)
from tests.helpers.scene_files import write_json

SCENES_DIRECTORY = Path("scenes")
PREFIXES = [
    "",
    "./",
    "data/scene_datasets/",
    "./data/scene_datasets/",
    "/habitat-challenge-data/",
    "/habitat-challenge-data/data/scene_datasets/",
    "/multion-chal-starter/data/scene_datasets/",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("prefix", PREFIXES)
def test_locate_scene_replaces_known_prefix(prefix):
    assert locate_scene(f"{prefix}gibson/A.glb", "default", SCENES_DIRECTORY) == Scene(
        SCENES_DIRECTORY / "gibson/A.glb"
    )
    write_hm3d_case()
    mesh = "hm3d/val/00800-A/A.basis.glb"
    dataset = "hm3d/hm3d.scene_dataset_config.json"
    assert locate_scene(prefix + mesh, prefix + dataset, SCENES_DIRECTORY) == Scene(
        SCENES_DIRECTORY / mesh, SCENES_DIRECTORY / dataset
    )


def test_locate_scene_keeps_other_absolute_path(tmp_path):
    assert locate_scene(str(tmp_path / "A.glb"), None, SCENES_DIRECTORY) == Scene(tmp_path / "A.glb")


def test_read_stage_finds_navmesh_beside_symlink(tmp_path):
    Path("store").mkdir()
    SCENES_DIRECTORY.symlink_to("store")
    Path("store/A.glb").symlink_to(write_room(tmp_path / "blobs/0123"))
    write_floor_navmesh("store/A.navmesh", 1)
    scene = locate_scene("A.glb", None, SCENES_DIRECTORY)
    check_scene(scene, needs_rgb=True)
    assert read_stage(scene).navmesh == SCENES_DIRECTORY / "A.navmesh"


def test_read_stage_finds_navmesh_without_mesh():
    names = write_hm3d_case(default_attributes=Z_UP)
    (SCENES_DIRECTORY / "hm3d/val/00801-B/B.basis.glb").unlink()
    assert (
        read_stage(locate_scene(*names, SCENES_DIRECTORY)).navmesh
        == SCENES_DIRECTORY / "hm3d/val/00801-B/B.basis.navmesh"
    )


def test_read_stage_ignores_byte_order_mark_and_detects_edit():
    config = write_json(Path("A.stage_config.json"), render_asset="A.glb", **Z_UP)
    expected = read_stage(Scene(config))
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b", ", b",\r\n"))
    assert read_stage(Scene(config)) == expected
    config.write_bytes(config.read_bytes().replace(b"A.glb", b"B.glb"))
    assert read_stage(Scene(config)).mesh == Path("B.glb")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"render_asset": "A.glb"', "not a valid stage config"),
        ("[]", "the top level"),
        ("[" * 100_000, "not a valid stage config"),
        ("{}", "names no mesh"),
        ('{"render_asset": "A.glb", "up": [0, 1]}', "up"),
        ('{"render_asset": "A.glb", "up": [0, 0, 0]}', "zero or huge"),
        ('{"render_asset": "A.glb", "scale": [1, NaN, 1]}', "scale"),
        ('{"render_asset": "A.glb", "scale": [1, 0, 1]}', "zero or huge"),
        (" " * (MAX_CONFIG_BYTES + 1), "larger than 16 MiB"),
    ],
    ids=lambda text: text[:50],
)
def test_read_stage_names_invalid_config(content, message):
    Path("A.stage_config.json").write_text(content)
    with pytest.raises(InputError, match=rf"^A\.stage_config\.json: .*{message}"):
        read_stage(Scene(Path("A.glb")))


def test_read_stage_names_dataset_for_unknown_scene():
    scene = locate_scene(*write_replica_case("apt_7"), SCENES_DIRECTORY)
    with pytest.raises(InputError, match=r"replica\.scene_dataset_config\.json: .*no scene named apt_7"):
        read_stage(scene)


def test_check_scene_names_an_unsupported_format():
    Path("A.fbx").write_text("a mesh")
    np.testing.assert_array_equal(read_stage(Scene(Path("A.fbx"))).transform, np.eye(3))
    with pytest.raises(InputError, match=r"the \.fbx format.*Convert the mesh to \.glb.*--backend habitat"):
        check_scene(Scene(Path("A.fbx")), needs_rgb=False)


def test_check_scene_rejects_lit_stage_for_rgb():
    write_room("A.glb")
    write_json(Path("A.stage_config.json"), render_asset="A.glb", force_flat_shading=False)
    check_scene(Scene(Path("A.glb")), needs_rgb=False)
    with pytest.raises(InputError, match=r"--lighting flat.*habitat backend"):
        check_scene(Scene(Path("A.glb")), needs_rgb=True)


def test_dataset_listing_is_cached_until_scenes_change(monkeypatch):
    def add_mesh(name, split="train"):
        (SCENES_DIRECTORY / split / name).mkdir(parents=True)
        (SCENES_DIRECTORY / split / name / f"{name}.basis.glb").touch()
        return SCENES_DIRECTORY / split / name / f"{name}.basis.glb"

    meshes = [add_mesh(f"s{index:03}") for index in range(100)]
    searches = []
    search = glob.glob
    dataset = write_json(
        SCENES_DIRECTORY / "all.scene_dataset_config.json", stages={"paths": {".glb": ["*/*/*.glb"]}}
    )
    monkeypatch.setattr(glob, "glob", lambda pattern: searches.append(pattern) or search(pattern))
    for mesh in meshes:
        for path in (mesh, Path(mesh.parent.name)):
            assert read_stage(Scene(path, dataset)).mesh == mesh
        assert not read_stage(Scene(mesh.with_name("absent.glb"), dataset)).mesh.exists()
    assert len(searches) == 1
    assert add_mesh("late") == read_stage(Scene(Path("late"), dataset)).mesh
    shutil.rmtree(meshes[0].parent)
    assert add_mesh("s000", "val") == read_stage(Scene(Path("s000"), dataset)).mesh
