"""Writes small scene files, and renders them with the builtin renderer."""

import io
import json
import struct
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

from auxnav.configs.edition import Camera
from auxnav.simulator.render.renderer import Renderer
from auxnav.simulator.render.scene_loader import prepare_scene
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY

BASIS_DIRECTORY = HABITAT_REFERENCE_DIRECTORY / "basis"
needs_transcoder = pytest.mark.skipif(not find_spec("opengl_basisu"), reason="no Basis transcoder")

# glTF's sampler codes.
CLAMP = 33071
MIRROR = 33648
REPEAT = 10497
NEAREST = 9728
LINEAR = 9729

RED_THEN_BLUE = np.array([[(255, 0, 0), (0, 0, 255)]], np.uint8)


def make_camera(width=8, height=8, **overrides):
    defaults = {"hfov": 90, "elevation": 0, "min_depth": 0, "max_depth": 10}
    return Camera(width=width, height=height, **{**defaults, **overrides})


def make_renderer(scenes, camera, sensors, flat_lighting=False):
    renderer = Renderer(camera, sensors)
    for scene_index, scene in enumerate(scenes):
        scene = scene if isinstance(scene, Scene) else Scene(scene)
        renderer.add_scene(scene_index, *prepare_scene(scene, "rgb" in sensors, flat_lighting=flat_lighting))
    return renderer


def render_view(
    scene, camera=None, position=(0, 0, 0), yaw=0.0, sensors=("rgb", "depth"), flat_lighting=False
):
    images = make_renderer([scene], camera or make_camera(), sensors, flat_lighting).render(
        [0], np.array([position]), np.array([yaw])
    )
    return {key: image[0] for key, image in images.items()}


def encode_image(pixels, image_format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(
        file, image_format, **options
    )
    return file.getvalue()


def write_json(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_textured_quad(path, texture=RED_THEN_BLUE, span=1, sampler=None, edit=lambda _: None, extra=()):
    """Write a square that fills the view from the origin, 1 m ahead. UVs run from 0 to `span`.

    `texture` is pixels or an encoded image. Each of `extra` becomes a buffer view, from index 4.
    """
    image = texture if isinstance(texture, bytes) else encode_image(texture)
    buffer_views = [
        np.array([(-1, 1, -1), (1, 1, -1), (1, 1, 1), (-1, 1, 1)], "f4").tobytes(),
        (np.array([(0, 1), (1, 1), (1, 0), (0, 0)], "f4") * span).tobytes(),
        np.array([0, 1, 2, 0, 2, 3], "u2").tobytes(),
        np.array([(0, 255, 255, 255), (255,) * 4, (255,) * 4, (0, 255, 255, 255)], "u1").tobytes(),
        *extra,
        image,
    ]
    starts = np.cumsum([0, *map(len, buffer_views)]).tolist()
    accessor_types = [(5126, "VEC3", 4), (5126, "VEC2", 4), (5123, "SCALAR", 6), (5121, "VEC4", 4)]
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [
            {"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2, "material": 0}]}
        ],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [sampler or {}],
        "images": [{"bufferView": len(buffer_views) - 1}],
        "accessors": [
            {
                "bufferView": k,
                "componentType": component_type,
                "type": element_type,
                "count": count,
                "normalized": k == 3,
            }
            for k, (component_type, element_type, count) in enumerate(accessor_types)
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": start, "byteLength": len(content)}
            for start, content in zip(starts[:-1], buffer_views, strict=True)
        ],
        "buffers": [{"byteLength": starts[-1]}],
    }
    edit(document)
    text = json.dumps(document).encode()
    binary = b"".join(buffer_views)
    text += b" " * (-len(text) % 4)
    chunks = (
        struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN\0") + binary
    )
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


def get_primitive(document):
    return document["meshes"][0]["primitives"][0]


def get_pbr_material(document):
    return document["materials"][0]["pbrMetallicRoughness"]


def use_basis(document, extension="GOOGLE_texture_basis"):
    document["textures"][0]["extensions"] = {extension: {"source": document["textures"][0].pop("source")}}
    document["extensionsUsed"] = [extension]
    document["extensionsRequired"] = [extension]
