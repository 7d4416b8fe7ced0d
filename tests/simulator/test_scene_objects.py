"""Rigid objects and their two-level BVH. test_mesh_cases.py compares their placement with habitat-sim's."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from auxnav import InputError
from auxnav.simulator.render.scene_loader import check_scene, load_stage_mesh, prepare_scene
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.mesh_cases import INSTANCES, TEXTURE, write_furnished, write_obj
from tests.helpers.scene_files import make_camera, make_renderer, render_view, write_json, write_textured_quad

CAMERA = make_camera(48, 40)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("instance_count", [1, 16, 17, 300])
def test_instances_render_as_the_flattened_scene(instance_count):
    """The reference places the same quad with glTF nodes, which the loader flattens into one BVH."""
    rng = np.random.default_rng(0)
    translations = rng.uniform((-2, -2, -4), (2, 2, -1), (instance_count, 3))
    quaternions = Rotation.from_rotvec(rng.normal((-1.5, 0, 0), 0.6, (instance_count, 3))).as_quat()
    scales = rng.uniform(0.1, 0.4, (instance_count, 3)) * rng.choice(
        [-1, 1], (instance_count, 1), p=[0.3, 0.7]
    )
    scales[:, 1] = np.abs(scales[:, 1])
    scales[::2, 2] *= -1
    translations[0] = 0, 0, -1
    rows = list(zip(translations.tolist(), quaternions.tolist(), scales.tolist(), strict=True))
    backdrop = {"mesh": 0, "rotation": [-(0.5**0.5), 0, 0, 0.5**0.5], "scale": [2, 3, 2]}

    def write_nodes(name, nodes):
        scenes = [{"nodes": list(range(len(nodes)))}]
        write_textured_quad(
            Path(name), TEXTURE, edit=lambda document: document.update(nodes=nodes, scenes=scenes)
        )

    instances = [{"translation": t, "rotation": [q[3], *q[:3]], "non_uniform_scale": s} for t, q, s in rows]
    scene = write_furnished(instances, {"up": [0, 1, 0], "front": [0, 0, -1], "COM": [0, 0, 0]})
    write_nodes("room.glb", [backdrop])
    write_nodes("panel.glb", [{"mesh": 0}])
    write_nodes(
        "flat.glb",
        [backdrop, *({"mesh": 0, "translation": t, "rotation": q, "scale": s} for t, q, s in rows)],
    )
    flattened = Scene(write_json(Path("flat.stage_config.json"), render_asset="flat.glb"))
    empty = Scene(Path("stages/room.stage_config.json"))

    renderer = make_renderer([scene, flattened, empty], CAMERA, ("rgb", "depth"))
    poses = np.array([(0, 0, 0.5), (0.5, 0.2, -1.5)]), np.array([0.0, 0.7])
    actual, expected, background = (renderer.render([index] * 2, *poses) for index in range(3))
    assert (expected["depth"] != background["depth"]).sum() > 10
    assert (np.abs(actual["depth"] - expected["depth"]) < 1e-5).mean() > 0.999
    assert (np.abs(actual["rgb"].astype(int) - expected["rgb"]) <= 1).mean() > 0.999
    np.testing.assert_equal(
        background, make_renderer([empty], CAMERA, ("rgb", "depth")).render([0, 0], *poses)
    )


def test_prepare_scene_stores_repeated_object_once():
    single = prepare_scene(write_furnished(INSTANCES[:1]), needs_rgb=True)
    repeated = prepare_scene(write_furnished(INSTANCES[:4] * 250), needs_rgb=True)
    assert len(repeated.instances.meshes) == 1000
    np.testing.assert_equal(repeated[:2], single[:2])


def test_instances_of_different_meshes_keep_their_own_textures():
    scene = write_furnished([*INSTANCES[:1], {"template_name": "wall", "translation_origin": "asset_local"}])
    write_json(Path("objects/wall.object_config.json"), render_asset="../scene.obj", shader_type="flat")
    expected = render_view(write_obj(), CAMERA)
    actual = render_view(scene, CAMERA)
    is_wall = np.isclose(actual["depth"], expected["depth"], atol=1e-6)[..., 0]
    assert is_wall.mean() > 0.3
    np.testing.assert_allclose(actual["rgb"][is_wall], expected["rgb"][is_wall], atol=1)


def test_load_stage_mesh_needs_no_object():
    scene = write_furnished(INSTANCES, default_lighting="lamps")
    Path("panel.glb").unlink()
    assert load_stage_mesh(scene).triangles.shape == (12, 3, 3)
    with pytest.raises(InputError, match=r"panel\.glb: no such scene"):
        check_scene(scene, needs_rgb=False)


def test_articulated_objects_are_absent_with_physics_off():
    expected = render_view(write_furnished([]))
    scene = write_furnished([], articulated_object_instances=[{"template_name": "fridge"}])
    np.testing.assert_equal(render_view(scene), expected)


def test_lit_object_needs_flat_lighting_only_for_rgb():
    expected = render_view(write_furnished(INSTANCES))
    scene = write_furnished(INSTANCES, {"force_flat_shading": False})
    check_scene(scene, needs_rgb=False)
    with pytest.raises(InputError, match=r"apartment\.scene_instance\.json: .*--lighting flat"):
        check_scene(scene, needs_rgb=True)
    np.testing.assert_equal(render_view(scene, flat_lighting=True), expected)


@pytest.mark.parametrize(
    ("instance", "object_config", "message"),
    [
        ({"template_name": "sofa"}, {}, "'sofa' is not found"),
        ({"uniform_scale": 0}, {}, "zero or huge"),
        ({"rotation": [0, 0, 0, 0]}, {}, "zero or huge"),
        ({"translation": [1e30, 0, 0]}, {}, "zero or huge"),
        ({"translation": [1, 2]}, {}, r"object_instances\.0\.translation"),
        ({}, {"up": [0, 0, 0]}, "`up` or `front` is zero"),
        ({}, {"COM": [1e300, 0, 0]}, "zero or huge"),
        ({}, {"render_asset": ""}, "names no mesh"),
    ],
)
def test_check_scene_names_an_invalid_object(instance, object_config, message):
    with pytest.raises(InputError, match=message):
        check_scene(write_furnished([instance], object_config), needs_rgb=False)
