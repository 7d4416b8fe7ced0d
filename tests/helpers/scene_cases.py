"""Scenes in each layout that users have, for comparison with habitat-sim's frames and navmeshes.

Run this file with AUXNAV_HABITAT_PYTHON set to record `RECORDING` again.
"""

import itertools
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from auxnav.simulator.navmesh.serialization import encode_navmesh
from auxnav.simulator.scene_resolution import locate_scene
from tests.helpers.habitat_frames import render_in_habitat
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY
from tests.helpers.scene_files import (
    BASIS_DIRECTORY,
    NEAREST,
    encode_image,
    get_pbr_material,
    get_primitive,
    make_camera,
    use_basis,
    write_json,
    write_textured_quad,
)

RECORDING = HABITAT_REFERENCE_DIRECTORY / "scene-cases.npz"
CAMERA = make_camera(24, 24)
# Near and far, so that textures are magnified and minified.
POSES = np.array([(0.02, 0.03, -0.6), (0.01, 0.02, 0.05), (0.3, 0.11, 1.4)]), np.array([0.05, 0.0, 0.3])
Z_UP = {"up": [0, 0, 1], "front": [0, 1, 0]}
# By key in RECORDING. A case writes into the working directory, and returns a scene id and a dataset config.
CASES = {}


def write_room(path):
    """Write a box around the origin, in which no two walls have the same distance or colors."""
    box = trimesh.creation.box(bounds=[(-2, -2.4, -2.8), (3.2, 3.6, 4)])
    box.invert()
    colors = np.random.default_rng(1).integers(40, 256, (8, 4), np.uint8)
    extra = box.vertices.astype("f4").tobytes(), colors.tobytes(), box.faces.astype("u4").tobytes()

    def edit_document(document):
        document["accessors"] = [
            {"bufferView": 4, "componentType": 5126, "type": "VEC3", "count": 8},
            {"bufferView": 5, "componentType": 5121, "type": "VEC4", "count": 8, "normalized": True},
            {"bufferView": 6, "componentType": 5125, "type": "SCALAR", "count": 36},
        ]
        get_primitive(document).update(attributes={"POSITION": 0, "COLOR_0": 1}, indices=2)
        get_pbr_material(document).clear()

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_textured_quad(Path(path), edit=edit_document, extra=extra)


def write_floor_navmesh(path, width):
    """Write a navmesh that a test can identify by its `width`."""
    vertices = [(0, 0, 0), (width, 0, 0), (width, 0, -1), (0, 0, -1)]
    Path(path).write_bytes(encode_navmesh(vertices, [[0, 1, 2, 3]], 0.1, 1.5))


def write_config(path, **content):
    return str(write_json(Path(path), **content))


def write_bare_mesh():
    write_room("scenes/gibson/A.glb")
    write_floor_navmesh("scenes/gibson/A.navmesh", 1)
    return "/habitat-challenge-data/gibson/A.glb", "default"


def write_stage_config_case(scene_id="A.stage_config.json", **settings):
    write_room("scenes/A.glb")
    write_floor_navmesh("scenes/A.navmesh", 1)
    write_floor_navmesh("scenes/other.navmesh", 2)
    write_config("scenes/A.stage_config.json", render_asset="A.glb", **settings)
    return scene_id, None


CASES["bare_mesh"] = write_bare_mesh
CASES["config_beside_the_mesh"] = partial(write_stage_config_case, "A.glb")
CASES["config_with_navmesh"] = partial(write_stage_config_case, nav_asset="other.navmesh", **Z_UP)
CASES["config_scaled"] = partial(write_stage_config_case, scale=[1.5, 0.7, 1.2], **Z_UP)
CASES["config_mirrored"] = partial(write_stage_config_case, scale=[-1, 1, 1])
CASES["config_origin_and_units"] = partial(write_stage_config_case, origin=[1, 1, 1], units_to_meters=2)
CASES["config_up_alone"] = partial(write_stage_config_case, up=[0, 0, 1])
CASES["config_slanted"] = partial(write_stage_config_case, up=[0.6, 0.8, 0], front=[0, 0, -1])
CASES["config_asks_for_pbr"] = partial(write_stage_config_case, shader_type="pbr")
CASES["config_asks_for_flat"] = partial(write_stage_config_case, shader_type="flat", force_flat_shading=False)
for up, front in itertools.permutations(
    [*np.eye(3, dtype=int).tolist(), *(-np.eye(3, dtype=int)).tolist()], 2
):
    if not np.dot(up, front):
        CASES[f"axes_{up}_{front}".replace(" ", "")] = partial(write_stage_config_case, up=up, front=front)


def write_hm3d_case(scene_id="data/scene_datasets/hm3d/val/00801-B/B.basis.glb", **stages):
    for index, name in enumerate("AB"):
        write_room(f"scenes/hm3d/val/0080{index}-{name}/{name}.basis.glb")
        write_floor_navmesh(f"scenes/hm3d/val/0080{index}-{name}/{name}.basis.navmesh", 1 + index)
    write_floor_navmesh("scenes/hm3d/val/00801-B/B.own.navmesh", 3)
    write_config(
        "scenes/hm3d/hm3d.scene_dataset_config.json",
        stages={"paths": {".glb": ["val/*/*.basis.glb"]}, **stages},
        scene_instances={"default_attributes": {"default_lighting": "no_lights"}},
    )
    return scene_id, "./data/scene_datasets/hm3d/hm3d.scene_dataset_config.json"


CASES["hm3d"] = partial(write_hm3d_case, default_attributes={"shader_type": "flat", **Z_UP})
CASES["hm3d_by_name"] = partial(write_hm3d_case, "00801-b", default_attributes=Z_UP)
CASES["hm3d_by_file_name"] = partial(write_hm3d_case, "B.basis.glb", default_attributes=Z_UP)
CASES["dataset_without_defaults"] = write_hm3d_case
CASES["defaults_without_axes"] = partial(write_hm3d_case, default_attributes={"scale": [1, 2, 1]})
CASES["defaults_cannot_light"] = partial(write_hm3d_case, default_attributes={"force_flat_shading": False})
CASES["defaults_name_the_navmesh"] = partial(
    write_hm3d_case, default_attributes={"nav_asset": "%%CONFIG_NAME_AS_ASSET_FILENAME%%.own.navmesh"}
)
VARIANT = {"original_file": "B.basis.glb", "attributes": {"scale": [2, 1, 1]}}
CASES["dataset_changes_a_stage"] = partial(write_hm3d_case, configs=[VARIANT])
CASES["dataset_copies_a_stage"] = partial(
    write_hm3d_case, "wide", configs=[{**VARIANT, "template_handle": "wide"}]
)
CASES["dataset_defines_a_stage"] = partial(
    write_hm3d_case,
    "new",
    configs=[{"template_handle": "new", "attributes": {"render_asset": "val/00800-A/A.basis.glb"}}],
)


def write_absent_dataset():
    return write_hm3d_case()[0], "data/scene_datasets/hm3d/absent.scene_dataset_config.json"


def write_replica_case(scene_id="apt_1", stage_settings=(), **instance):
    write_room("replica/stages/flat.glb")
    for width in (1, 2, 3):
        write_floor_navmesh(f"replica/{width}.navmesh", width)
    stage = {"render_asset": "../../stages/flat.glb", "nav_asset": "../../3.navmesh", "scale": [1, 1, 1.2]}
    write_config("replica/configs/stages/flat.stage_config.json", **stage)
    for name, navmesh in (("apt_1", "one"), ("apt_10", "ten")):
        content = {
            "stage_instance": {"template_name": "stages/flat", **dict(stage_settings)},
            "navmesh_instance": navmesh,
        }
        write_config(f"replica/configs/scenes/{name}.scene_instance.json", **{**content, **instance})
    return scene_id, write_config(
        "replica/replica.scene_dataset_config.json",
        stages={"paths": {".json": ["configs/stages"]}, "default_attributes": Z_UP},
        scene_instances={"paths": {".json": ["configs/scenes"]}},
        navmesh_instances={"one": "1.navmesh", "ten": "2.navmesh"},
    )


CASES["absent_dataset"] = write_absent_dataset
CASES["instance_by_name"] = write_replica_case
CASES["instance_by_path"] = partial(write_replica_case, "replica/configs/scenes/apt_10.scene_instance.json")
CASES["instance_without_navmesh"] = partial(write_replica_case, navmesh_instance="on")
CASES["instance_scaled"] = partial(
    write_replica_case, stage_settings={"uniform_scale": 1.3, "non_uniform_scale": [1, 2, 1]}
)
CASES["instance_moved"] = partial(
    write_replica_case, stage_settings={"translation": [1, 0, 0], "rotation": [0, 0, 1, 0]}
)
CASES["stage_by_name"] = partial(write_replica_case, "flat")


def write_instance_beside_the_mesh():
    write_bare_mesh()
    stage_instance = {"template_name": "scenes/gibson/A.glb", "uniform_scale": 1.5}
    write_config("scenes/gibson/A.scene_instance.json", stage_instance=stage_instance)
    return "gibson/A.glb", None


CASES["instance_beside_the_mesh"] = write_instance_beside_the_mesh


def write_quad_case(**arguments):
    Path("scenes").mkdir()
    return write_textured_quad(Path("scenes/A.glb"), **arguments).name, None


def write_vertex_color_case(component_type, dtype, width):
    fractions = np.random.default_rng(2).uniform(0.2, 1, (4, width))
    values = (fractions if dtype == "f4" else fractions * np.iinfo(dtype).max).astype(dtype)
    padded = np.pad(values, ((0, 0), (0, 4 - width)))

    def edit_document(document):
        accessor = {"bufferView": 4, "componentType": component_type, "type": f"VEC{width}", "count": 4}
        document["accessors"][3] = {**accessor, "normalized": dtype != "f4"}
        document["bufferViews"][4]["byteStride"] = padded.strides[0]
        get_primitive(document)["attributes"]["COLOR_0"] = 3
        document["materials"][0] = {"pbrMetallicRoughness": {"baseColorFactor": [1, 0.8, 0.6, 1]}}

    return write_quad_case(edit=edit_document, extra=[padded.tobytes()])


for (component_type, dtype), width in itertools.product([(5121, "u1"), (5123, "u2"), (5126, "f4")], (3, 4)):
    CASES[f"colours_{dtype}x{width}"] = partial(write_vertex_color_case, component_type, dtype, width)

IMAGE = Image.fromarray(np.random.default_rng(3).integers(0, 256, (5, 4, 4), np.uint8)).resize((40, 30))
GLOSSY = {"diffuseFactor": [1, 0.5, 1, 1], "diffuseTexture": {"index": 0}}
TEXTURE_TRANSFORM = {"KHR_texture_transform": {"offset": [0.2, 0.1], "rotation": 0.5, "scale": [0.7, 1.2]}}
for name, image in {
    "jpeg": encode_image(IMAGE.convert("RGB"), "JPEG", subsampling=0),
    "grey_jpeg": encode_image(IMAGE.convert("L"), "JPEG"),
    "alpha_png": encode_image(IMAGE),
    "palette_png": encode_image(IMAGE.convert("P")),
    "16_bit_png": encode_image(np.asarray(IMAGE)[..., 0].astype(np.uint16) * 257),
}.items():
    CASES[name] = partial(write_quad_case, texture=image)
for name, edit in {
    "no_uvs": lambda d: (
        get_primitive(d)["attributes"].pop("TEXCOORD_0"),
        d["samplers"][0].update(wrapS=33071, wrapT=33071),
    ),
    "turned_texture": lambda d: get_pbr_material(d)["baseColorTexture"].update(extensions=TEXTURE_TRANSFORM),
    "glossy": lambda d: d.update(
        materials=[
            {
                "pbrMetallicRoughness": {"baseColorFactor": [0, 1, 0, 1]},
                "extensions": {"KHR_materials_pbrSpecularGlossiness": GLOSSY},
            }
        ]
    ),
    "emissive": lambda d: d["materials"][0].update(emissiveFactor=[1, 0, 0], alphaMode="MASK"),
}.items():
    CASES[name] = partial(write_quad_case, texture=encode_image(IMAGE), edit=edit)


def write_basis_case(name, transform=lambda content: content, **arguments):
    extension = "KHR_texture_basisu" if name.endswith("ktx2") else "GOOGLE_texture_basis"
    edit = partial(use_basis, extension=extension)
    return write_quad_case(texture=transform((BASIS_DIRECTORY / name).read_bytes()), edit=edit, **arguments)


def mark_bottom_up(ktx2):
    """Overwrite the file's KTXwriter entry with a KTXorientation entry, which the encoder omits."""
    start = ktx2.index(b"KTXwriter")
    length = int.from_bytes(ktx2[start - 4 : start], "little")
    return ktx2[:start] + b"KTXorientation\0ru".ljust(length, b"\0") + ktx2[start + length :]


for file in sorted(BASIS_DIRECTORY.iterdir()):
    CASES[f"basis_{file.name}"] = partial(write_basis_case, file.name)
CASES["basis_bottom_up.ktx2"] = partial(write_basis_case, "uastc.ktx2", mark_bottom_up)
CASES["basis_past_the_stored_levels"] = partial(write_basis_case, "uastc-three-levels.ktx2", span=4)
CASES["basis_without_mipmapping"] = partial(write_basis_case, "etc1s.basis", sampler={"minFilter": NEAREST})


def write_case(name):
    """Write the case into the working directory, which must be empty, and return its `Scene`."""
    # Unlit scenes ignore habitat-sim's environment map, which takes ten seconds to prepare without a GPU.
    write_config("data/default.pbr_config.json", enable_ibl=False, ibl_envmap_filename="absent.hdr")
    return locate_scene(*CASES[name](), Path("scenes"))


def record_cases():
    arrays = {}
    with tempfile.TemporaryDirectory() as root:
        for name in CASES:
            os.chdir(tempfile.mkdtemp(dir=root))
            frames = render_in_habitat(write_case(name), CAMERA, ("rgb", "depth"), POSES)
            arrays.update({f"{name}/{key}": value for key, value in frames.items()})
            arrays[f"{name}/depth"] = frames["depth"].astype(np.float16)
    np.savez_compressed(RECORDING, **arrays)


if __name__ == "__main__":
    record_cases()
