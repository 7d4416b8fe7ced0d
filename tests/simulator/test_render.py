"""The builtin renderer against ray casting, hand-computed values and a published depth image."""

import json

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from auxnav.simulator.interface import ObjectInstances, ObjectModel
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.tasks.multion import build_cylinder_models
from tests.helpers.markers import needs_public_reference
from tests.helpers.paths import PUBLIC_REFERENCE_DIRECTORY
from tests.helpers.scene_files import (
    CLAMP,
    MIRROR,
    NEAREST,
    REPEAT,
    get_pbr_material,
    get_primitive,
    make_camera,
    make_renderer,
    render_view,
    write_textured_quad,
)


def cast_reference_rays(triangles, camera, position, yaw):
    """Return normalized depth from a float64 Möller–Trumbore test of every ray against every front face."""
    focal_length_px = camera.width / 2 / np.tan(np.radians(camera.hfov) / 2)
    rows, columns = np.mgrid[: camera.height, : camera.width].reshape(2, -1) + 0.5
    x = (columns - camera.width / 2) / focal_length_px
    y = (camera.height / 2 - rows) / focal_length_px
    rays = np.stack([x * np.cos(yaw) - np.sin(yaw), y, -x * np.sin(yaw) - np.cos(yaw)], 1)[:, None]
    a, b, c = triangles.swapaxes(0, 1)
    p = np.cross(rays, c - a)
    q = np.cross(position - a, b - a)
    determinant = (p * (b - a)).sum(2)
    u = (p * (position - a)).sum(2) / determinant
    v = (rays * q).sum(2) / determinant
    t = (q * (c - a)).sum(1) / determinant
    is_hit = (determinant > 0) & (u >= 0) & (v >= 0) & (u + v <= 1) & (t >= 0.01)
    depth_m = np.where(is_hit, t, np.inf).min(1)
    depth = np.where(np.isinf(depth_m), 0, np.minimum(depth_m / camera.max_depth, 1))
    return depth.reshape(camera.height, camera.width)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 700), st.integers(5, 37), st.integers(5, 37), st.floats(30, 130))
def test_render_depth_matches_ray_casting(tmp_path_factory, seed, triangle_count, width, height, hfov):
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 3, (triangle_count, 1, 3))
    offsets = rng.normal(0, 1, (triangle_count, 3, 3)) * rng.lognormal(-1, 1, (triangle_count, 1, 1))
    triangles = centers + offsets
    z_up_vertices = triangles.reshape(-1, 3)[:, [0, 2, 1]] * (1, -1, 1)
    path = tmp_path_factory.getbasetemp() / "triangles.glb"
    trimesh.Trimesh(z_up_vertices, np.arange(3 * triangle_count).reshape(-1, 3), process=False).export(path)
    camera = make_camera(width, height, hfov=hfov)
    position = rng.normal(0, 1, 3)
    yaw = rng.uniform(-4, 4)
    actual = render_view(path, camera, position, yaw, ("depth",))["depth"][..., 0]
    expected = cast_reference_rays(triangles, camera, position, yaw)
    assert (np.abs(actual - expected) > 1e-4).sum() <= 1


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(2, 5), st.integers(3, 40), st.integers(3, 40))
def test_set_pixel_stride_equals_subsampling_the_full_image(two_story_scene, seed, stride, width, height):
    rng = np.random.default_rng(seed)
    camera = make_camera(width * stride, height * stride, elevation=1)
    renderer = make_renderer([two_story_scene], camera, ("rgb", "depth"))
    positions, _ = sample_navigable_points(read_navmesh(two_story_scene.with_suffix(".navmesh")), 4, rng)
    object_positions = positions[:, None] + rng.normal(0, 1, (4, 6, 3))
    model_ids = rng.integers(8, size=(4, 6))
    objects = ObjectInstances(build_cylinder_models(0.1), model_ids, object_positions, np.ones(4))
    arguments = np.zeros(4, int), positions, rng.uniform(0, 7, 4), objects
    full_images = renderer.render(*arguments)
    renderer.set_pixel_stride(stride)
    for sensor, images in renderer.render(*arguments).items():
        expected = full_images[sensor][:, stride // 2 :: stride, stride // 2 :: stride]
        np.testing.assert_array_equal(images, expected)


def test_render_objects_uses_each_models_size_and_color(tmp_path):
    """Each cylinder is 3 m ahead, and the focal length is 32 pixels. The quad is behind the camera."""
    renderer = make_renderer(
        [write_textured_quad(tmp_path / "quad.glb")], make_camera(64, 64), ("rgb", "depth")
    )
    models = ObjectModel(1.0, 2.0, (1, 0, 0)), ObjectModel(0.5, 1.25, (0, 0, 1))
    objects = ObjectInstances(models, np.array([[0], [1], [-1]]), np.full((3, 1, 3), (0, 0, 3.0)), np.ones(3))
    images = renderer.render(np.zeros(3, int), np.zeros((3, 3)), np.full(3, np.pi), objects)
    depths_m = images["depth"][..., 0] * 10
    np.testing.assert_allclose(depths_m[:, 32, 32], [2, 2.5, 0], atol=0.01)
    assert (depths_m[:, :, 32] > 0).sum(axis=1).tolist() == [32, 16, 0]
    assert (images["rgb"][:, 32, 32] > 0).tolist() == [
        [True, False, False],
        [False, False, True],
        [False] * 3,
    ]


def test_render_is_watertight_inside_a_closed_mesh(tmp_path):
    sphere = trimesh.creation.icosphere(5, radius=4)
    sphere.invert()
    sphere.export(tmp_path / "sphere.glb")
    renderer = make_renderer([tmp_path / "sphere.glb"], make_camera(256, 256), ("depth",))
    rng = np.random.default_rng(0)
    images = renderer.render(np.zeros(40), rng.uniform(-2, 2, (40, 3)), rng.uniform(0, 7, 40))
    assert images["depth"].min() > 0


def test_render_image_is_independent_of_its_batch(two_story_scene, tmp_path):
    scenes = [two_story_scene, write_textured_quad(tmp_path / "quad.glb")]
    camera = make_camera(30, 22)
    scene_indices = [0, 1, 0] * 3
    positions = np.array([(2, 1, -2), (0, 0, 0), (5, 4, -6)] * 3)
    yaws = np.arange(9) / 20
    batch = make_renderer(scenes, camera, ("rgb", "depth")).render(scene_indices, positions, yaws)
    for row, scene_index in enumerate(scene_indices):
        for sensor, image in render_view(scenes[scene_index], camera, positions[row], yaws[row]).items():
            assert image.any()
            np.testing.assert_array_equal(batch[sensor][row], image)


def test_render_normalizes_depth_and_zeroes_the_background(tmp_path):
    path = write_textured_quad(tmp_path / "quad.glb")
    images = render_view(path, make_camera(min_depth=0.5, max_depth=5.5), position=(0, 0, 1))
    np.testing.assert_allclose(images["depth"][4, :, 0], [0, 0, 0.3, 0.3, 0.3, 0.3, 0, 0], atol=1e-6)
    assert not images["rgb"][0].any()
    assert not render_view(path, position=(0, 0, -2), yaw=np.pi)["depth"].any(), "back faces are culled"
    assert list(render_view(path, sensors=("depth",))) == ["depth"]


@pytest.mark.parametrize(
    ("sampler", "expected_red"),
    [
        ({"magFilter": NEAREST, "wrapS": REPEAT}, [1, 1, 0, 0, 1, 1, 0, 0]),
        ({"magFilter": NEAREST, "wrapS": MIRROR}, [1, 1, 0, 0, 0, 0, 1, 1]),
        ({"magFilter": NEAREST, "wrapS": CLAMP}, [1, 1, 0, 0, 0, 0, 0, 0]),
        ({}, [0.75, 0.75, 0.25, 0.25] * 2),
        ({"wrapS": CLAMP}, [1, 0.75, 0.25, 0, 0, 0, 0, 0]),
    ],
)
def test_sample_texture_applies_filter_and_wrap_mode(tmp_path, sampler, expected_red):
    path = write_textured_quad(tmp_path / "quad.glb", span=2, sampler=sampler)
    np.testing.assert_allclose(render_view(path)["rgb"][3, :, 0], np.multiply(expected_red, 255), atol=1)


def test_sample_texture_uses_mip_levels_only_with_a_mipmap_filter(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (256, 256, 1), np.uint8).repeat(3, 2) * 255
    trilinear_path = write_textured_quad(tmp_path / "trilinear.glb", noise)
    nearest_path = write_textured_quad(tmp_path / "nearest.glb", noise, sampler={"minFilter": NEAREST})
    np.testing.assert_allclose(render_view(trilinear_path)["rgb"], 128, atol=16)
    assert set(render_view(nearest_path)["rgb"].flat) == {0, 255}


def test_shading_multiplies_factor_texture_and_vertex_color(tmp_path):
    def add_colors(document):
        get_primitive(document)["attributes"]["COLOR_0"] = 3
        get_pbr_material(document)["baseColorFactor"] = [1, 0.5, 0, 1]

    path = write_textured_quad(tmp_path / "quad.glb", np.full((1, 1, 3), 160, np.uint8), edit=add_colors)
    expected = [(10 + 20 * column, 80, 0) for column in range(8)]
    np.testing.assert_allclose(render_view(path)["rgb"][2], expected, atol=1)


@pytest.mark.parametrize(
    "edit_document",
    [
        lambda document: document["nodes"][0].update(scale=[-1, 1, 1]),
        lambda document: document["nodes"][0].update(rotation=[0, 1, 0, 0]),
        lambda document: get_pbr_material(document)["baseColorTexture"].update(
            extensions={"KHR_texture_transform": {"offset": [0.5, 0]}}
        ),
    ],
)
def test_render_applies_node_and_texture_transforms(tmp_path, edit_document):
    """Each transform swaps the left and right halves of the texture."""
    path = write_textured_quad(tmp_path / "quad.glb", sampler={"magFilter": NEAREST}, edit=edit_document)
    assert render_view(path)["rgb"][4, :, 0].tolist() == [0] * 4 + [255] * 4


@needs_public_reference
def test_render_depth_matches_published_van_gogh_room():
    reference_directory = PUBLIC_REFERENCE_DIRECTORY / "public/van-gogh-room"
    scene_path = PUBLIC_REFERENCE_DIRECTORY / "scenes/habitat-test-scenes/van-gogh-room.glb"
    state = json.loads((reference_directory / "van-gogh-room-state.json").read_text())
    yaw = 2 * np.arctan2(state["rot"][1], state["rot"][3])
    position = state["pos"] + np.array([-np.sin(yaw), 0, -np.cos(yaw)]) * 0.25
    images = render_view(scene_path, make_camera(640, 480, elevation=1.5), position, yaw, ("depth",))
    expected_m = np.load(reference_directory / "van-gogh-room-depth_sensor.npy")
    assert (np.abs(images["depth"][..., 0] * 10 - expected_m) < 0.02).mean() > 0.999
