"""Write a synthetic dataset in the layout of Gibson or Matterport3D, from the generated houses.

Each scene has at least 500,000 triangles. A Gibson scene has one 16,384² JPEG. A Matterport3D scene has 8
Basis textures of 2048² and only the default navmesh; it needs Basis Universal's encoder, `basisu`, on PATH.
All scenes are hard links of the first `--houses`, so training needs `data.allow_seen_scenes=true`.
"""

from __future__ import annotations

import argparse
import gzip
import io
import json
import os
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from texture_atlas import bake_atlas, subdivide_mesh

from auxnav.configs.edition import load_edition
from auxnav.configs.recipe import DataSettings
from auxnav.simulator.scene_resolution import SCENE_PREFIX
from auxnav.tasks.dataset_loading import load_split
from auxnav.tasks.scene_episodes import write_episodes

MIN_TRIANGLE_COUNT = 500_000
VAL_EPISODES_PER_SCENE = 10
_GL_COMPONENT_TYPES = {np.dtype("<f4"): 5126, np.dtype("<u4"): 5125}
_BASIS_EXTENSION = "GOOGLE_texture_basis"


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def encode_basis(image: Image.Image) -> bytes:
    """Return `image` as ETC1S with mip levels."""
    with tempfile.TemporaryDirectory() as directory:
        image.save(Path(directory, "page.png"), compress_level=1)
        command = ["basisu", "-mipmap", "-linear", "-comp_level", "0", "page.png"]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return Path(directory, "page.basis").read_bytes()


class Layout(NamedTuple):
    edition: str
    scene_pattern: str  # relative to scene_datasets/
    episode_directory: str  # relative to datasets/
    texture_size: int
    texture_count: int
    mime_type: str
    encode_texture: Callable[[Image.Image], bytes]


LAYOUTS = {
    "gibson": Layout(
        "pointnav", "gibson/{name}.glb", "pointnav/gibson/v1", 16_384, 1, "image/jpeg", encode_jpeg
    ),
    "mp3d": Layout(
        "multion-2021", "mp3d/{name}/{name}.glb", "multinav/3_ON", 2048, 8, "image/x-basis", encode_basis
    ),
}


class TexturedMesh(NamedTuple):
    positions: np.ndarray  # (V, 3)
    uvs: np.ndarray  # (V, 2)
    faces: np.ndarray  # (T, 3)
    encoded_texture: bytes


def write_scan(house: Path, output_path: Path, layout: Layout, seed: int) -> None:
    """Write `house` as a scan, with its default navmesh."""
    meshes = []
    for page in bake_atlas(house, layout.texture_size, layout.texture_count, seed):
        faces = np.arange(3 * len(page.positions)).reshape(-1, 3)
        texture = layout.encode_texture(page.image)
        meshes.append(TexturedMesh(page.positions.reshape(-1, 3), page.uvs.reshape(-1, 2), faces, texture))
    max_edge_m = 0.4
    while True:
        dense_meshes = [
            TexturedMesh(
                *subdivide_mesh(mesh.positions, mesh.uvs, mesh.faces, max_edge_m), mesh.encoded_texture
            )
            for mesh in meshes
        ]
        triangle_count = sum(len(mesh.faces) for mesh in dense_meshes)
        if triangle_count >= MIN_TRIANGLE_COUNT:
            break
        max_edge_m *= min((triangle_count / MIN_TRIANGLE_COUNT) ** 0.4, 0.97)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_bytes(encode_glb(dense_meshes, layout.mime_type))
    shutil.copy(house.with_suffix(".navmesh"), output_path.with_suffix(".navmesh"))
    print(f"{output_path}: {triangle_count:,} triangles, {output_path.stat().st_size / 2**20:.0f} MiB")


def encode_glb(meshes: Sequence[TexturedMesh], mime_type: str) -> bytes:
    """Return a GLB with one primitive and material per mesh. trimesh cannot embed Basis textures."""
    binary = bytearray()
    views: list[dict[str, Any]] = []
    accessors: list[dict[str, Any]] = []

    def add_view(data: bytes) -> int:
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(data)})
        binary.extend(data + bytes(-len(data) % 4))
        return len(views) - 1

    def add_accessor(values: np.ndarray, element_type: str) -> int:
        accessor = {"bufferView": add_view(values.tobytes()), "count": len(values), "type": element_type}
        bounds = {"min": values.min(axis=0).tolist(), "max": values.max(axis=0).tolist()}
        accessors.append({**accessor, **bounds, "componentType": _GL_COMPONENT_TYPES[values.dtype]})
        return len(accessors) - 1

    primitives = [
        {
            "attributes": {
                "POSITION": add_accessor(mesh.positions.astype("<f4"), "VEC3"),
                "TEXCOORD_0": add_accessor(mesh.uvs.astype("<f4"), "VEC2"),
            },
            "indices": add_accessor(mesh.faces.reshape(-1, 1).astype("<u4"), "SCALAR"),
            "material": index,
        }
        for index, mesh in enumerate(meshes)
    ]
    images = [{"bufferView": add_view(mesh.encoded_texture), "mimeType": mime_type} for mesh in meshes]
    indices = range(len(meshes))
    document: dict[str, Any] = {
        "asset": {"version": "2.0"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": primitives}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": index}}} for index in indices],
        "textures": [{"source": index} for index in indices],
        "images": images,
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(binary)}],
    }
    if mime_type == "image/x-basis":
        document["textures"] = [{"extensions": {_BASIS_EXTENSION: source}} for source in document["textures"]]
        document["extensionsUsed"] = [_BASIS_EXTENSION]
        document["extensionsRequired"] = [_BASIS_EXTENSION]
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    json_chunk = struct.pack("<I4s", len(text), b"JSON") + text
    binary_chunk = struct.pack("<I4s", len(binary), b"BIN\0") + binary
    header = struct.pack("<4sII", b"glTF", 2, 12 + len(json_chunk) + len(binary_chunk))
    return header + json_chunk + binary_chunk


def write_dataset(
    layout: Layout, houses: Sequence[Path], root: Path, scene_counts: dict[str, int], episodes_per_scene: int
) -> None:
    """Write `root/scene_datasets` and `root/datasets`, with `scene_counts[split]` scenes in each split."""
    edition = load_edition(layout.edition)
    root.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=root) as directory:  # on the same file system, for the hard links
        for house_index, house in enumerate(houses):
            scan = Path(directory, f"scan-{house_index}.glb")
            write_scan(house, scan, layout, seed=house_index)
            for seed, (split, scene_count) in enumerate(scene_counts.items()):
                episode_count = episodes_per_scene if split == "train" else VAL_EPISODES_PER_SCENE
                episode_file = scan.with_suffix(f".{split}.json")
                write_episodes([scan], scan.parent, edition, episode_count, seed, episode_file)
                for scene_index in range(house_index, scene_count, len(houses)):
                    _link_scene(layout, root, split, f"{split}{scene_index:03}", scan, episode_file)


def _link_scene(layout: Layout, root: Path, split: str, name: str, scan: Path, episode_file: Path) -> None:
    """Add `scan`, its default navmesh and the episodes in `episode_file` to `split` as scene `name`."""
    scene_id = layout.scene_pattern.format(name=name)
    scene_path = root / "scene_datasets" / scene_id
    scene_path.parent.mkdir(parents=True, exist_ok=True)
    for suffix in (".glb", ".navmesh"):
        os.link(scan.with_suffix(suffix), scene_path.with_suffix(suffix))
    split_directory = root / "datasets" / layout.episode_directory / split
    (split_directory / "content").mkdir(parents=True, exist_ok=True)
    (split_directory / f"{split}.json.gz").write_bytes(gzip.compress(b'{"episodes": []}'))
    episodes = episode_file.read_text().replace(scan.name, SCENE_PREFIX + scene_id)
    (split_directory / f"content/{name}.json.gz").write_bytes(gzip.compress(episodes.encode(), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("output_directory", type=Path, help="takes the place of data/; it must not exist")
    parser.add_argument("--houses", type=int, default=2, help="distinct scenes")
    parser.add_argument("--train-scenes", type=int, default=72)
    parser.add_argument("--val-scenes", type=int, default=4)
    parser.add_argument("--episodes", type=int, default=1000, help="per training scene")
    args = parser.parse_args()
    layout = LAYOUTS[args.layout]
    if layout.encode_texture is encode_basis and not shutil.which("basisu"):
        parser.error("the mp3d layout needs Basis Universal's encoder, `basisu`, on PATH")
    if args.output_directory.exists():
        parser.error(f"{args.output_directory} exists already")
    scenes = load_split(DataSettings(), "val", load_edition("pointnav")).scene_list[: args.houses]
    scene_counts = {"train": args.train_scenes, "val": args.val_scenes}
    houses = [scene.path for scene in scenes]
    write_dataset(layout, houses, args.output_directory, scene_counts, args.episodes)


if __name__ == "__main__":
    main()
