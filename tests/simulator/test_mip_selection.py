"""Which mip levels are retained, and that dropping the others leaves the rendered image unchanged."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from auxnav.configs.recipe import SimulatorSettings
from auxnav.simulator import builtin
from auxnav.simulator.render import mip_selection
from auxnav.simulator.render.instances import PreparedScene
from auxnav.simulator.render.mip_selection import MipSelector
from auxnav.simulator.render.renderer import Renderer
from auxnav.simulator.render.scene_loader import prepare_scene
from auxnav.simulator.render.textures import SIZE
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.environment import BatchedNavigationEnv
from tests.helpers.mesh_cases import write_furnished
from tests.helpers.scene_files import (
    BASIS_DIRECTORY,
    LINEAR,
    encode_image,
    make_camera,
    needs_transcoder,
    use_basis,
    write_textured_quad,
)

UNIT_TRIANGLE = np.array([[(0, 0, 0), (1, 0, 0), (0, 0, 1)]], np.float32)
UNIT_UVS = np.array([[(0, 0), (1, 0), (0, 1)]], np.float32)
GIBSON_SIZE = 16_384, 16_384
# On a quad of 2 m, 1,024 texels per meter.
FLAT_2048_JPEG = encode_image(Image.new("L", (2048, 2048)), "JPEG")


def compute_retained_width(path, min_pixel_size_m):
    return prepare_scene(Scene(path), True, min_pixel_size_m).shading_data.textures[1, SIZE]


@pytest.mark.parametrize(
    ("edge_m", "size", "min_pixel_size_m", "expected"),
    [
        (32, GIBSON_SIZE, 0.0, 0),
        (32, GIBSON_SIZE, 0.0039, 0),  # 512 texels per meter, so 1.997 texels per pixel
        (32, GIBSON_SIZE, 0.0040, 1),
        (32, GIBSON_SIZE, 0.0110, 2),
        (32, (16_384, 1), 0.0110, 1),  # 512 / √2 texels per meter
        (1, GIBSON_SIZE, 1.0, 5),  # 512² is always retained
        (1, (512, 512), 1.0, 0),
        (0, GIBSON_SIZE, 1.0, 0),
        (np.nan, GIBSON_SIZE, 1.0, 0),
    ],
)
def test_select_first_level_matches_hand_computed_values(edge_m, size, min_pixel_size_m, expected):
    selector = MipSelector(min_pixel_size_m)
    selector.add_triangles("atlas", UNIT_TRIANGLE * edge_m, UNIT_UVS)
    assert selector.select_first_level("atlas", size) == expected


@pytest.mark.parametrize(("collapsed_edge_m", "expected"), [(4, 2), (16, 0)])
def test_select_first_level_weights_density_by_area(collapsed_edge_m, expected):
    selector = MipSelector(0.011)
    selector.add_triangles("atlas", UNIT_TRIANGLE * 32, UNIT_UVS)
    selector.add_triangles("atlas", UNIT_TRIANGLE * collapsed_edge_m, UNIT_UVS * 0)  # 1.5% or 20% of the area
    selector.add_triangles("other", UNIT_TRIANGLE * 1000, UNIT_UVS)
    assert selector.select_first_level("atlas", GIBSON_SIZE) == expected


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", pytest.param("Basis", marks=needs_transcoder)])
def test_render_is_unchanged_beyond_the_minimum_distance(tmp_path, monkeypatch, image_format):
    monkeypatch.setattr(mip_selection, "ALWAYS_RETAINED_SIZE", 2)
    if image_format == "Basis":
        path = write_textured_quad(
            tmp_path / "a.glb", (BASIS_DIRECTORY / "etc1s.basis").read_bytes(), span=32, edit=use_basis
        )
    else:
        blocks = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
        texture = Image.fromarray(blocks).resize((256, 256), Image.Resampling.BILINEAR)
        path = write_textured_quad(tmp_path / "a.glb", encode_image(texture, image_format), span=4)
    camera = make_camera(32, 32)
    min_distance_m = 0.1
    distances_m = np.array([0.025, min_distance_m, 0.15, 0.3, 0.9])  # The quad is at z = -1.
    positions = np.column_stack([np.full(5, 0.013), np.full(5, 0.007), distances_m - 1])
    renderer = Renderer(camera, ["rgb"])
    renderer.add_scene(0, *prepare_scene(Scene(path), True))
    renderer.add_scene(1, *prepare_scene(Scene(path), True, min_distance_m / camera.focal_length))
    expected = renderer.render(np.zeros(5, int), positions, np.zeros(5))["rgb"]
    actual = renderer.render(np.ones(5, int), positions, np.zeros(5))["rgb"]
    errors = np.abs(actual.astype(int) - expected).mean(axis=(1, 2, 3))
    assert errors[0] > 1, "a level was dropped"
    assert errors[1:].max() < 0.5


@pytest.mark.parametrize(("scales", "expected_width"), [([1], 512), ([0.5, 2], 1024), ([4, 1], 2048)])
def test_prepare_scene_retains_the_levels_of_the_largest_instance(
    tmp_path, monkeypatch, scales, expected_width
):
    monkeypatch.chdir(tmp_path)
    instances = [{"non_uniform_scale": [1, scale, scale]} for scale in scales]
    scene = write_furnished(instances)
    write_textured_quad(Path("panel.glb"), FLAT_2048_JPEG)
    assert prepare_scene(scene, True, 0.004).shading_data.textures[-1, SIZE] == expected_width


def test_pack_textures_retains_level_0_for_a_sampler_without_mipmaps(tmp_path):
    def add_sampler_without_mipmaps(document):
        document["samplers"].append({"minFilter": LINEAR})
        document["textures"].append({"source": 0, "sampler": 1})
        document["materials"].append({"pbrMetallicRoughness": {"baseColorTexture": {"index": 1}}})
        primitives = document["meshes"][0]["primitives"]
        primitives.append({**primitives[0], "material": 1})

    mipmapped_path = write_textured_quad(tmp_path / "a.glb", FLAT_2048_JPEG)
    mixed_path = write_textured_quad(tmp_path / "b.glb", FLAT_2048_JPEG, edit=add_sampler_without_mipmaps)
    assert compute_retained_width(mipmapped_path, 1.0) == 512
    assert compute_retained_width(mixed_path, 1.0) == 2048


@needs_transcoder
def test_pack_textures_retains_the_only_stored_basis_level(tmp_path, monkeypatch):
    monkeypatch.setattr(mip_selection, "ALWAYS_RETAINED_SIZE", 2)
    path = write_textured_quad(
        tmp_path / "a.glb", (BASIS_DIRECTORY / "etc1s-one-level.basis").read_bytes(), edit=use_basis
    )
    assert compute_retained_width(path, 1.0) == compute_retained_width(path, 0.0)


def test_scene_cache_never_serves_coarser_levels_to_a_finer_camera(tmp_path, monkeypatch):
    monkeypatch.setenv("AUXNAV_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("AUXNAV_SCENE_CACHE_GIB", raising=False)
    padding = bytes(1 << 20)  # Smaller files are not cached.
    path = write_textured_quad(tmp_path / "a.glb", FLAT_2048_JPEG, extra=[padding])
    for _ in ("miss", "hit"):
        assert [compute_retained_width(path, size_m) for size_m in (0.004, 0.002, 0.0)] == [512, 1024, 2048]
        assert len(list(tmp_path.glob("cache/scenes/*.surfaces.npz"))) == 3


@pytest.mark.parametrize(
    ("image_size", "expected_width"), [(None, 2048), (256, 2048), (128, 512), (240, 1024)]
)
def test_environment_drops_levels_only_below_the_edition_resolution(
    tmp_path, edition, monkeypatch, image_size, expected_width
):
    path = write_textured_quad(tmp_path / "a.glb", FLAT_2048_JPEG)
    scene_arrays = []
    monkeypatch.setattr(Renderer, "add_scene", lambda *arguments: scene_arrays.extend(arguments[2:]))
    with closing(BatchedNavigationEnv(edition, None, 1, ["rgb"], image_size)) as env:
        env.simulator.scene_pool.scenes.append(Scene(path))
        env.simulator.scene_pool.set_resident_scenes([0])
    assert PreparedScene(*scene_arrays).shading_data.textures[1, SIZE] == expected_width


@pytest.mark.parametrize(("limit_in_scenes", "expected_count"), [(1.9, 0), (2.1, 1)])
def test_prefetch_scene_respects_the_memory_limit(
    tmp_path, edition, monkeypatch, limit_in_scenes, expected_count
):
    scene = Scene(write_textured_quad(tmp_path / "a.glb", np.zeros((512, 512), np.uint8)))
    scene_gib = prepare_scene(scene, True).shading_data.texels.nbytes / 2**30
    submissions = []
    monkeypatch.setattr(builtin.Worker, "submit_call", lambda *arguments: submissions.append(arguments))
    settings = SimulatorSettings(memory_gib=limit_in_scenes * scene_gib)
    simulator = builtin.BuiltinSimulator(
        edition.embodiment, edition.camera, ["rgb"], settings, False, edition.navmesh_builder
    )
    simulator.scene_pool.scenes += [scene, scene]
    simulator.scene_pool.set_resident_scenes([0])
    simulator.scene_pool.prefetch_scene(1)
    assert len(submissions) == expected_count


def test_set_resident_scenes_releases_the_memory_of_an_evicted_scene(tmp_path, edition, monkeypatch):
    releases = []
    monkeypatch.setattr(builtin, "release_freed_memory", lambda: releases.append(True))
    simulator = builtin.BuiltinSimulator(
        edition.embodiment, edition.camera, ["rgb"], SimulatorSettings(), False, edition.navmesh_builder
    )
    simulator.scene_pool.scenes.append(Scene(write_textured_quad(tmp_path / "a.glb", FLAT_2048_JPEG)))
    simulator.scene_pool.set_resident_scenes([0])
    simulator.scene_pool.set_resident_scenes([0])
    assert not releases
    simulator.scene_pool.set_resident_scenes([])
    assert len(releases) == 1
