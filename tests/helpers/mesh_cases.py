"""Small .gltf, .obj and .ply scenes and furnished scene instances, written into the working directory.

Run this file under a Python that has habitat-sim to record `RECORDING` again.
"""

import base64
import json
import os
import struct
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from auxnav.simulator.scene_resolution import Scene
from tests.helpers.habitat_frames import render_in_habitat
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY
from tests.helpers.scene_cases import Z_UP, write_room
from tests.helpers.scene_files import encode_image, make_camera, write_json, write_textured_quad

RECORDING = HABITAT_REFERENCE_DIRECTORY / "mesh-cases.npz"
CAMERA = make_camera(32, 32)
POSES = np.array([(0.02, 0.03, 0.05), (0.3, 0.11, 1.4), (-0.6, -0.2, 0.4)]), np.array([0.0, 0.3, -0.4])
TEXTURE = encode_image(
    Image.fromarray(np.random.default_rng(4).integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32))
)

# A quad that is not planar, a triangle, and a concave hexagon whose fan from vertex 0 covers its notch.
POSITIONS = np.array(
    [
        *[(-1.2, -1, -1.5), (0, -1, -1.1), (-0.1, 0.9, -1.5), (-1, 0.2, -1.1)],
        *[(0.1, -1, -1.4), (1, -1, -1.4), (1, -0.2, -1.2)],
        *[(1.1, 0.3, -1.3), (0.5, 0.3, -1.3), (0.5, 1, -1.3), (0.1, 1, -1.3), (0.1, 0, -1.3), (1.1, 0, -1.3)],
    ],
    np.float32,
)
QUAD = [0, 1, 2, 3]
TRIANGLE = [4, 5, 6]
HEXAGON = [7, 8, 9, 10, 11, 12]
SPARSE_VIEWS = [bytes([1, 2, 0, 0]), np.array([(2, 3, -1), (2, 3, 4)], "f4").tobytes()]
COLORS = np.random.default_rng(5).integers(40, 256, (len(POSITIONS), 3))


def split_glb(path):
    """Return the JSON document and the binary chunk."""
    content = path.read_bytes()
    (json_bytes,) = struct.unpack_from("<I", content, 12)
    return json.loads(content[20 : 20 + json_bytes]), content[28 + json_bytes :]


def write_gltf(is_embedded=False, **quad_arguments):
    """Write the textured quad as poster.glb, which is Z-up, and as a Y-up .gltf that renders alike."""
    document, buffer = split_glb(write_textured_quad(Path("poster.glb"), TEXTURE, **quad_arguments))
    document["nodes"][0]["rotation"] = [-(0.5**0.5), 0, 0, 0.5**0.5]
    for key, name, content in (("buffers", "a b.bin", buffer), ("images", "textures/é.png", TEXTURE)):
        uri = "data:application/octet-stream;base64," + base64.b64encode(content).decode()
        if not is_embedded:
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(content)
            uri = quote(name)
        document[key][0] = {"uri": uri, **({"byteLength": len(buffer)} if key == "buffers" else {})}
    return Scene(write_json(Path("scene.gltf"), **document))


def add_sparse_positions(document, has_base=True):
    """Replace two vertices, with `SPARSE_VIEWS` as the quad's extra buffer views."""
    indices = {"bufferView": 4, "componentType": 5121}
    document["accessors"][0]["sparse"] = {"count": 2, "indices": indices, "values": {"bufferView": 5}}
    if not has_base:
        del document["accessors"][0]["bufferView"]


def write_obj(texture_options="", has_vertex_colors=False, texture_name="wall paper.png"):
    colors = COLORS / 255 if has_vertex_colors else np.empty((len(POSITIONS), 0))
    vertices = ["v " + " ".join(map(str, row)) for row in np.hstack([POSITIONS, colors])]
    lines = [
        "mtllib scene.mtl",
        "o wall",
        *vertices[:7],
        *["vt 0 0", "vt 1.5 0", "vt 1.5 1", "vt 0 1", "vn 0 0 1"],
        *["usemtl paper", "f 1/1/1 2/2/1 3/3/1 4/4/1", "usemtl paint", "f -3//1 -2//1 -1//1"],
        "o shelf",
        *vertices[7:],
        "usemtl paint",
        "f " + " ".join(str(index + 1) for index in HEXAGON),
    ]
    Path("scene.obj").write_text("\n".join(lines) + "\n")
    Path("scene.mtl").write_text(
        f"newmtl paper\nKd 1 0.8 0.9\nmap_Kd {texture_options}{texture_name}\nnewmtl paint\nKd 0.2 0.6 0.4\n"
    )
    Path(texture_name).write_bytes(TEXTURE)
    return Scene(Path("scene.obj"))


def write_ply(encoding="binary_little_endian", faces=(QUAD, TRIANGLE), name="scene.ply", positions=POSITIONS):
    header = [
        *["ply", f"format {encoding} 1.0", "comment test", f"element vertex {len(POSITIONS)}"],
        *[f"property float {axis}" for axis in "xyz"],
        *[f"property uchar {channel}" for channel in ("red", "green", "blue")],
        *[f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header\n"],
    ]
    rows = [
        ("3f3B", [*position, *color])
        for position, color in zip(positions.tolist(), COLORS.tolist(), strict=True)
    ]
    rows += [(f"B{len(face)}i", [len(face), *face]) for face in faces]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + "\n" for _, values in rows).encode()
    else:
        byte_order = ">" if "big" in encoding else "<"
        body = b"".join(struct.pack(byte_order + layout, *values) for layout, values in rows)
    Path(name).write_bytes("\n".join(header).encode() + body)
    return Scene(Path(name))


def write_semantic_ply():
    """Write the same faces in a Z-up frame."""
    return write_ply(name="scene_semantic.ply", positions=POSITIONS[:, [0, 2, 1]] * (1, -1, 1))


def configure_stage(write_mesh, **settings):
    return Scene(write_json(Path("other.stage_config.json"), render_asset=write_mesh().path.name, **settings))


def write_furnished(instances, object_config=(), stage_instance=(), **scene_settings):
    """Write a room with instances of `panel`: two textured squares, off the origin, that face -Y."""

    def move_panel(document):
        rotation = [0, 0.2, 0, 0.96**0.5]
        document["nodes"] = [
            {"children": [1], "rotation": rotation, "translation": [0.1, -0.3, 0.2]},
            {"mesh": 0, "rotation": rotation, "scale": [0.3, 0.3, 0.2]},
            {"mesh": 0, "translation": [0.4, 0.1, 0], "scale": [0.1, 0.1, 0.1]},
        ]
        document["scenes"][0]["nodes"] = [0, 2]

    write_room("room.glb")
    write_textured_quad(Path("panel.glb"), TEXTURE, edit=move_panel)
    write_json(Path("stages/room.stage_config.json"), render_asset="../room.glb")
    config = {"render_asset": "../panel.glb", "force_flat_shading": True, **Z_UP, **dict(object_config)}
    write_json(Path("objects/panel.object_config.json"), **config)
    path = write_json(
        Path("scenes/apartment.scene_instance.json"),
        stage_instance={"template_name": "stages/room", **dict(stage_instance)},
        object_instances=[{"template_name": "objects/panel", **instance} for instance in instances],
        **scene_settings,
    )
    sections = {"stages": "stages", "objects": "objects", "scene_instances": "scenes"}
    listing = {key: {"paths": {".json": [directory]}} for key, directory in sections.items()}
    return Scene(path, write_json(Path("test.scene_dataset_config.json"), **listing))


INSTANCES = [
    {"translation": [-0.5, 0.3, -1.2], "rotation": [0.96**0.5, 0, 0.2, 0]},
    {"translation": [0.5, -0.4, -1.5], "rotation": [0.8, 0, 0, 0.6], "non_uniform_scale": [1.5, 0.8, 1]},
    {"translation": [0.4, 0.5, -1], "uniform_scale": 0.7, "translation_origin": "COM"},
    {"translation": [-0.4, -0.5, -1], "non_uniform_scale": [-1, 1, 1], "translation_origin": "asset_local"},
    {"translation": [0, 0, -0.5], "is_instance_visible": False},
]
CASES = {
    "gltf_external": write_gltf,
    "gltf_embedded": partial(write_gltf, is_embedded=True),
    "gltf_sparse": partial(write_gltf, edit=add_sparse_positions, extra=SPARSE_VIEWS),
    "obj": write_obj,
    "obj_vertex_colors": partial(write_obj, has_vertex_colors=True),
    "obj_texture_options": partial(write_obj, "-clamp on -o 0.3 0 0 -s 2 2 1 ", texture_name="a.png"),
    "obj_configured": partial(configure_stage, write_obj, up=[0.6, 0.8, 0], scale=[1.1, 1, 1]),
    "objects_by_box_center": partial(write_furnished, INSTANCES),
    "objects_by_com": partial(write_furnished, INSTANCES, {"COM": [0.2, -0.1, 0.1], "scale": [1, 1.3, 0.8]}),
    "objects_asset_local": partial(write_furnished, INSTANCES, translation_origin="asset_local"),
    "objects_on_scaled_stage": partial(write_furnished, INSTANCES, stage_instance={"uniform_scale": 1.4}),
    "ply": write_ply,
    "ply_ascii": partial(write_ply, "ascii"),
    "ply_configured": partial(configure_stage, write_ply, up=[0.6, 0.8, 0], scale=[1.1, 1, 1]),
    "ply_ascii_configured": partial(configure_stage, partial(write_ply, "ascii"), up=[0.6, 0.8, 0]),
    "semantic_ply": write_semantic_ply,
    "semantic_ply_configured": partial(
        configure_stage, write_semantic_ply, up=[0.28, 0.96, 0], scale=[1.3, 1, 1]
    ),
}


def record_cases():
    arrays = {}
    with tempfile.TemporaryDirectory() as root:
        for name, write_scene in CASES.items():
            os.chdir(tempfile.mkdtemp(dir=root))
            # Skips the environment map, which only lit scenes use and which is slow to prepare.
            write_json(
                Path("data/default.pbr_config.json"), enable_ibl=False, ibl_envmap_filename="absent.hdr"
            )
            frames = render_in_habitat(write_scene(), CAMERA, ("rgb", "depth"), POSES)
            if not name.startswith("ply"):  # habitat-sim lights a mesh that has no material
                arrays[f"{name}/rgb"] = frames["rgb"]
            arrays[f"{name}/depth"] = frames["depth"].astype(np.float16)
    np.savez_compressed(RECORDING, **arrays)


if __name__ == "__main__":
    record_cases()
