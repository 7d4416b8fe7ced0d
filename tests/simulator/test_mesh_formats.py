"""The .gltf, .obj and .ply readers. test_mesh_cases.py compares their frames with habitat-sim's."""

import json
import os
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auxnav import InputError
from auxnav.simulator.render.formats.polygons import triangulate_polygons
from auxnav.simulator.render.scene_loader import check_scene, load_stage_mesh, prepare_scene
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.mesh_cases import (
    COLORS,
    HEXAGON,
    POSITIONS,
    QUAD,
    SPARSE_VIEWS,
    TEXTURE,
    TRIANGLE,
    add_sparse_positions,
    write_gltf,
    write_obj,
    write_ply,
)
from tests.helpers.scene_files import (
    RED_THEN_BLUE,
    encode_image,
    make_camera,
    render_view,
    write_textured_quad,
)

ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
render = partial(render_view, camera=make_camera(24, 24), flat_lighting=True)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replace_bytes(name, old, new):
    content = Path(name).read_bytes()
    assert old in content
    Path(name).write_bytes(content.replace(old, new))


@pytest.mark.parametrize("is_embedded", [False, True])
def test_gltf_renders_as_the_same_glb(is_embedded):
    scene = write_gltf(is_embedded)
    expected = render(Path("poster.glb"))
    assert expected["rgb"].std() > 20
    for key, image in render(scene).items():
        np.testing.assert_allclose(image, expected[key], atol=1 if key == "rgb" else 1e-6)


@pytest.mark.parametrize("has_base", [True, False])
def test_sparse_accessor_replaces_rows(has_base):
    path = write_textured_quad(
        Path("a.glb"), edit=partial(add_sparse_positions, has_base=has_base), extra=SPARSE_VIEWS
    )
    first, last = [(-1, -1, -1), (-1, 1, -1)] if has_base else [(0, 0, 0)] * 2
    expected = [[first, (2, -1, -3), (2, 4, -3)], [first, (2, 4, -3), last]]
    np.testing.assert_allclose(load_stage_mesh(Scene(path)).triangles, expected, atol=1e-5)


def test_sparse_accessor_rejects_a_row_out_of_range():
    path = write_textured_quad(
        Path("a.glb"), edit=add_sparse_positions, extra=[bytes([1, 4, 0, 0]), SPARSE_VIEWS[1]]
    )
    with pytest.raises(InputError, match="replaces row 4 of 4"):
        load_stage_mesh(Scene(path))


@pytest.mark.parametrize(
    ("write_scene", "name", "is_geometry"),
    [
        (write_gltf, "a b.bin", True),
        (write_gltf, "textures/é.png", False),
        (write_obj, "scene.mtl", False),
        (write_obj, "wall paper.png", False),
    ],
)
def test_check_scene_names_a_missing_file_only_if_it_is_needed(write_scene, name, is_geometry):
    scene = write_scene()
    Path(name).unlink()
    with pytest.raises(InputError, match=f"^{name}: no such file, which {scene.path} refers to"):
        check_scene(scene, needs_rgb=not is_geometry)
    if not is_geometry:
        assert render(scene, sensors=["depth"])["depth"].any()


def test_gltf_rejects_a_url():
    scene = write_gltf()
    replace_bytes("scene.gltf", b"a%20b.bin", b"https://example.invalid/a.bin")
    with pytest.raises(InputError, match="Replace that URL"):
        check_scene(scene, needs_rgb=False)


def test_obj_triangles_keep_the_file_order_and_relative_indices():
    triangles = load_stage_mesh(write_obj()).triangles
    np.testing.assert_array_equal(triangles[:3], POSITIONS[[[1, 2, 3], [1, 3, 0], TRIANGLE]])
    areas = np.cross(triangles[3:, 1] - triangles[3:, 0], triangles[3:, 2] - triangles[3:, 0])[:, 2] / 2
    assert areas.min() >= 0 and areas.sum() == pytest.approx(0.58)


def test_obj_multiplies_its_diffuse_color_and_texture():
    scene = write_obj()
    Path("wall paper.png").write_bytes(encode_image(np.full((2, 2, 3), 200, np.uint8)))
    colors = np.unique(render_view(scene)["rgb"].reshape(-1, 3), axis=0)
    np.testing.assert_allclose(colors, [(0, 0, 0), (51, 153, 102), (200, 160, 180)], atol=1)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("scene.obj", b"\n", b"\r\n"),
        ("scene.obj", b" ", b"\t "),
        ("scene.obj", b"\n", b" # caf\xe9\n\n  "),
        ("scene.obj", b"mtllib", b"\xef\xbb\xbfmtllib"),
        ("scene.obj", b"mtllib", b"# mtllib old.mtl\nmtllib unused.mtl"),
        ("scene.obj", b" 3/3/1", b" \\\n3/3/1"),
        ("scene.obj", b"o shelf", b"l 1 2\ns off\no shelf"),
        ("scene.mtl", b"wall paper", b"C:\\Users\\me\\wall paper"),
        ("scene.mtl", b"\n", b"\r\n\t"),
    ],
)
def test_obj_ignores_formatting(name, old, new):
    scene = write_obj()
    expected = render(scene)
    replace_bytes(name, old, new)
    np.testing.assert_equal(render(scene), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"f 1/1/1", b"f 0/1/1", "zero or not an integer"),
        (b"f 1/1/1", b"f 99/1/1", "past the 13 vertices"),
        (b"f 1/1/1", b"f 1/9/1", "past the 4 texture coordinates"),
        (b"f -3", b"f -8", "relative index -8"),
        (b"\nf ", b"\n# ", "no faces"),
    ],
)
def test_obj_names_an_invalid_face(old, new, message):
    scene = write_obj()
    replace_bytes("scene.obj", old, new)
    with pytest.raises(InputError, match=rf"^scene\.obj: .*{message}"):
        load_stage_mesh(scene)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("faces", [[TRIANGLE], [QUAD, QUAD[::-1]], [TRIANGLE, QUAD, TRIANGLE[::-1]]])
def test_ply_triangles_keep_the_file_order(encoding, faces):
    expected = [(face[0], face[k], face[k + 1]) for face in faces for k in range(1, len(face) - 1)]
    np.testing.assert_array_equal(load_stage_mesh(write_ply(encoding, faces)).triangles, POSITIONS[expected])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_renders_its_vertex_colors(encoding):
    scene = write_ply(encoding, [QUAD, TRIANGLE, HEXAGON])
    centroid = POSITIONS[TRIANGLE].mean(axis=0)
    color = render(scene, camera=make_camera(5, 5), position=(*centroid[:2], 0))["rgb"][2, 2]
    np.testing.assert_allclose(color, COLORS[TRIANGLE].mean(axis=0), atol=1)
    assert not render(scene, camera=make_camera(5, 5), position=(0.7, 0.5, 0))["depth"][2, 2], (
        "the hexagon's notch"
    )


def test_ply_reads_face_colors_and_skips_other_elements():
    Path("a.ply").write_bytes(
        b"ply\r\ncomment caf\xe9\r\nformat ascii 1.0\r\nelement camera 1\r\nproperty float x\r\n"
        b"element vertex 3\r\nproperty double x\r\nproperty double y\r\nproperty double z\r\n"
        b"element face 1\r\nproperty list uint8 uint32 vertex_index\r\n"
        b"property float red\r\nproperty float green\r\nproperty float blue\r\nend_header\r\n"
        b"7\r\n-9 -9 -1\r\n\r\n9 -9 -1\r\n0 9 -1\r\n3 0 1 2 1 0.2 0\r\n"
    )
    assert (render(Path("a.ply"))["rgb"] == (255, 51, 0)).all()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_names_a_point_cloud_a_truncation_and_a_bad_index(encoding):
    with pytest.raises(InputError, match="point cloud"):
        check_scene(write_ply(encoding, []), needs_rgb=False)
    with pytest.raises(InputError, match="outside the 13 vertices"):
        load_stage_mesh(write_ply(encoding, [[0, 1, -1]]))
    scene = write_ply(encoding, [TRIANGLE] * 2)
    scene.path.write_bytes(scene.path.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"truncated|row has 2 values"):
        load_stage_mesh(scene)
    replace_bytes("scene.ply", b"face 2", b"face 2000000000")
    with pytest.raises(InputError, match="truncated"):
        check_scene(scene, needs_rgb=False)


@given(st.lists(st.floats(0.2, 5), min_size=4, max_size=24), st.permutations(range(3)), st.booleans())
def test_triangulate_polygons_tiles_a_concave_polygon(radii, axes, split_short_diagonal):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    points = np.column_stack([np.cos(angles) * radii, np.sin(angles) * radii])
    (indices,) = triangulate_polygons(np.pad(points, ((0, 0), (0, 1)))[None][..., axes], split_short_diagonal)
    triangles = shapely.polygons(points[indices])
    assert shapely.area(triangles).sum() == pytest.approx(shapely.Polygon(points).area)
    assert (shapely.is_ccw(shapely.get_exterior_ring(triangles)) | (shapely.area(triangles) < 1e-9)).all()


@pytest.mark.parametrize(
    ("write_scene", "name", "old", "new"),
    [
        (write_gltf, "a b.bin", np.float32(-1).tobytes(), np.float32(-0.5).tobytes()),
        (write_gltf, "textures/é.png", TEXTURE, encode_image(RED_THEN_BLUE).ljust(len(TEXTURE))),
        (write_obj, "scene.mtl", b"0.6", b"0.1"),
        (write_obj, "wall paper.png", TEXTURE, encode_image(RED_THEN_BLUE).ljust(len(TEXTURE))),
    ],
    ids=["buffer", "image", "library", "texture"],
)
def test_scene_cache_notices_a_change_to_a_referenced_file(
    monkeypatch, tmp_path, write_scene, name, old, new
):
    monkeypatch.setenv("AUXNAV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("auxnav.simulator.render.cache._MIN_SOURCE_BYTES", 0)
    scene = write_scene()
    original = render(scene)["rgb"]
    with monkeypatch.context() as patch:
        patch.setattr("auxnav.simulator.render.scene_loader.GltfMesh", None)  # a cache hit decodes nothing
        np.testing.assert_array_equal(render(scene)["rgb"], original)
    modified_ns = os.stat(name).st_mtime_ns
    replace_bytes(name, old, new)
    os.utime(name, ns=(modified_ns, modified_ns + 1))
    actual = render(scene)["rgb"]
    monkeypatch.setenv("AUXNAV_CACHE", str(tmp_path / "empty"))
    np.testing.assert_array_equal(actual, render(scene)["rgb"])
    assert (actual != original).any()


FUZZED_FILES = {
    "gltf": (partial(write_gltf, edit=add_sparse_positions, extra=SPARSE_VIEWS), "scene.gltf"),
    "gltf_embedded": (partial(write_gltf, is_embedded=True), "scene.gltf"),
    "bin": (partial(write_gltf, edit=add_sparse_positions, extra=SPARSE_VIEWS), "a b.bin"),
    "obj": (partial(write_obj, has_vertex_colors=True), "scene.obj"),
    "mtl": (partial(write_obj, "-s 1 1 "), "scene.mtl"),
    "ply_ascii": (partial(write_ply, "ascii", [QUAD, TRIANGLE, HEXAGON]), "scene.ply"),
    "ply_mixed": (partial(write_ply, faces=[QUAD, TRIANGLE, HEXAGON]), "scene.ply"),
    "ply_uniform": (partial(write_ply, faces=[QUAD] * 3), "scene.ply"),
}
REPLACEMENTS = [b"", b"\0", b"\xff", b"\x7f", b"\n", b" ", b"-", b"/", b"0", b"7", b"nan", b"1e99", b"9" * 11]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", FUZZED_FILES)
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(random=st.randoms(use_true_random=True))
def test_prepare_scene_rejects_or_survives_a_corrupt_file(case, random):
    write_scene, name = FUZZED_FILES[case]
    scene = write_scene()
    content = bytearray(Path(name).read_bytes())
    if random.random() < 0.2:
        del content[random.randrange(len(content)) :]
    else:
        for _ in range(random.randint(1, 3)):
            index = random.randrange(len(content))
            content[index : index + 1] = random.choice(REPLACEMENTS)
    Path(name).write_bytes(content)
    with suppress(InputError):
        assert np.isfinite(render(scene)["depth"]).all()
    tracemalloc.start()
    try:
        with suppress(InputError):
            prepare_scene(scene, needs_rgb=True, flat_lighting=True)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_accessor_without_data_cannot_claim_unbounded_rows():
    scene = write_gltf()
    document = json.loads(scene.path.read_text())
    document["accessors"][0] = {"componentType": 5126, "type": "VEC3", "count": 5_000_000}
    scene.path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="more rows than the file has bytes"):
        check_scene(scene, needs_rgb=False)
