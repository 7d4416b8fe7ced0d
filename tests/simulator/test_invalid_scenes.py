"""Unsupported and corrupt scene files give an `InputError` or a finite image, in bounded memory."""

import struct
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from auxnav import InputError
from auxnav.simulator.render.scene_loader import check_scene, prepare_scene
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.scene_files import (
    BASIS_DIRECTORY,
    encode_image,
    get_pbr_material,
    get_primitive,
    render_view,
    use_basis,
    write_textured_quad,
)

NOISE = np.random.default_rng(0).integers(0, 256, (12, 10, 3), np.uint8)
CORRUPTIONS = st.lists(
    st.tuples(st.floats(0, 0.9999), st.sampled_from(b"\0\1\xff\x7f\x10-0179")), min_size=1, max_size=3
)
INVALID_VALUES = [
    0,
    -1,
    1,
    3,
    5120,
    5125,
    2**31,
    2**64,
    1e30,
    0.5,
    float("nan"),
    "x",
    None,
    True,
    [],
    {},
    [0, 0],
]


@pytest.fixture(scope="module")
def scene_path(tmp_path_factory):
    """The renderer is compiled first, so that its memory is not counted."""
    path = write_textured_quad(tmp_path_factory.mktemp("bad") / "bad.glb")
    render_view(path)
    return path


def corrupt_bytes(content, corruptions):
    content = bytearray(content)
    for fraction, byte in corruptions:
        content[int(fraction * len(content))] = byte
    return bytes(content)


def assert_rejected_or_safe(path):
    tracemalloc.start()
    try:
        with suppress(InputError):
            assert np.isfinite(render_view(path)["depth"]).all()
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def use_draco(document):
    del document["accessors"][0]["bufferView"]
    get_primitive(document)["extensions"] = {"KHR_draco_mesh_compression": {}}


def repeat_node(document, count):
    document["nodes"] = [{"mesh": 0}] * count
    document["scenes"][0]["nodes"] = list(range(count))


@pytest.mark.parametrize(
    ("edit", "feature", "affects_depth"),
    [
        (lambda d: d.update(extensionsRequired=["KHR_draco_mesh_compression"]), "Draco", True),
        (use_draco, "Draco", True),
        (lambda d: d.update(extensionsRequired=["EXT_meshopt_compression"]), "meshopt", True),
        (lambda d: d.update(extensionsRequired=["EXT_mesh_gpu_instancing"]), "gpu_instancing", True),
        (lambda d: get_primitive(d).update(mode=1), "lines", True),
        (lambda d: d.pop("scenes"), "scene graph", True),
        (lambda d: get_primitive(d).pop("material"), "without a material", False),
        (lambda d: get_pbr_material(d)["baseColorTexture"].update(texCoord=1), "second set", False),
        (lambda d: d["textures"][0].update(extensions={"EXT_texture_webp": {"source": 0}}), "WebP", False),
    ],
)
def test_unsupported_feature_error_suggests_habitat_backend(scene_path, edit, feature, affects_depth):
    write_textured_quad(scene_path, edit=edit)
    for step in (check_scene, prepare_scene):
        with pytest.raises(InputError, match=rf"bad\.glb: .*{feature}.*habitat backend \(--backend habitat"):
            step(Scene(scene_path), not affects_depth)
    if not affects_depth:
        np.testing.assert_allclose(render_view(scene_path, sensors=("depth",))["depth"], 0.1, atol=1e-6)


def test_basis_scene_needs_transcoder_only_for_rgb(scene_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "opengl_basisu", None)
    write_textured_quad(scene_path, (BASIS_DIRECTORY / "etc1s.basis").read_bytes(), edit=use_basis)
    assert render_view(scene_path, sensors=("depth",))["depth"].all()
    with pytest.raises(InputError, match=r"Basis textures.*pip install.*--backend habitat"):
        check_scene(Scene(scene_path), needs_rgb=True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["nodes"][0].update(children=[0]), "two parents"),
        (lambda d: d["accessors"][0].update(count=10**12), "overruns"),
        (
            lambda d: (d["accessors"][0].update(count=10**9), d["bufferViews"][0].update(byteStride=0)),
            "overruns",
        ),
        (lambda d: d["bufferViews"][0].update(byteStride=-12), "is -12"),
        (lambda d: (d["accessors"][0].update(count=1), d["bufferViews"][0].update(byteStride=256)), "stride"),
        (lambda d: d["bufferViews"][4].update(byteLength=2**40), "overruns"),
    ],
)
def test_check_scene_rejects_invalid_structure(scene_path, edit, message):
    with pytest.raises(InputError, match=f"not a valid scene.*{message}"):
        check_scene(Scene(write_textured_quad(scene_path, edit=edit)), needs_rgb=True)


def test_check_scene_limits_instanced_triangle_count(scene_path):
    def edit_document(document):
        document["accessors"][2].update(bufferView=4, count=30_000)
        repeat_node(document, 1000)

    with pytest.raises(InputError, match="over 2,000,000 triangles"):
        check_scene(
            Scene(write_textured_quad(scene_path, edit=edit_document, extra=[bytes(60_000)])), needs_rgb=False
        )


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "message"), [(8000, "texels for a file"), (16_385, "texels a side"), (60_000, "texels a side")]
)
def test_texture_with_huge_size_is_rejected_before_decoding(scene_path, size, message):
    jpeg = bytearray(encode_image(NOISE, "JPEG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, size, size)
    with pytest.raises(InputError, match=message):
        render_view(write_textured_quad(scene_path, bytes(jpeg)))


@pytest.mark.parametrize("start", [b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"])
def test_texture_with_corrupt_header_is_rejected(scene_path, start):
    with pytest.raises(InputError, match="an image's header is corrupt"):
        render_view(write_textured_quad(scene_path, start + bytes(64)))


def test_texture_format_is_detected_from_content(scene_path):
    with pytest.raises(InputError, match="not PNG, JPEG, BMP, TGA, Basis or KTX2"):
        render_view(write_textured_quad(scene_path, encode_image(Image.fromarray(NOISE), "TIFF")))


@given(st.floats(0, 0.9999))
def test_check_scene_rejects_truncated_file(scene_path, fraction):
    content = write_textured_quad(scene_path).read_bytes()
    scene_path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match="not a valid scene"):
        check_scene(Scene(scene_path), needs_rgb=False)


@settings(max_examples=150)
@given(CORRUPTIONS)
def test_render_rejects_or_survives_corrupt_bytes(scene_path, corruptions):
    scene_path.write_bytes(corrupt_bytes(write_textured_quad(scene_path).read_bytes(), corruptions))
    assert_rejected_or_safe(scene_path)


@given(st.lists(st.tuples(st.integers(0, 19), st.floats(width=32)), min_size=1, max_size=4))
def test_render_rejects_or_survives_extreme_vertex_attributes(scene_path, changes):
    content = bytearray(write_textured_quad(scene_path, NOISE).read_bytes())
    for index, number in changes:
        struct.pack_into("<f", content, content.index(b"BIN\0") + 4 + 4 * index, number)
    scene_path.write_bytes(content)
    assert_rejected_or_safe(scene_path)


def iter_entries(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from iter_entries(value[key])


@settings(max_examples=150)
@given(st.randoms(use_true_random=False), st.lists(st.sampled_from(INVALID_VALUES), min_size=1, max_size=2))
def test_render_rejects_or_survives_invalid_json_values(scene_path, random, values):
    def edit_document(document):
        document["nodes"][0].update(scale=[1, 1, 1], rotation=[0, 0, 0, 1], translation=[0, 0, 0])
        document["samplers"][0].update(minFilter=9987, magFilter=9729, wrapS=10497)
        document["bufferViews"][0]["byteStride"] = 12
        get_primitive(document)["attributes"]["COLOR_0"] = 3
        get_pbr_material(document)["baseColorFactor"] = [1, 1, 1, 1]
        for (container, key), value in zip(
            random.sample(list(iter_entries(document)), len(values)), values, strict=True
        ):
            container[key] = value

    assert_rejected_or_safe(write_textured_quad(scene_path, edit=edit_document))
