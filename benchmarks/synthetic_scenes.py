"""Subdivides generated houses to the triangle counts and texture sizes of scans."""

from __future__ import annotations

import gzip
import os
import shutil
from pathlib import Path

import trimesh
from PIL import Image
from texture_atlas import subdivide_mesh
from trimesh.visual import TextureVisuals

from auxnav.configs.edition import load_edition
from auxnav.simulator.scene_resolution import SCENE_PREFIX
from auxnav.tasks.scene_episodes import write_episodes


def subdivide_scene(
    scene: Path, output_path: Path, max_edge_length_m: float, texture_size: int | None = None
) -> int:
    """Copy `scene` and its navmeshes, with edges up to `max_edge_length_m`. Return the triangle count."""
    dense_scene = trimesh.Scene()
    for mesh in trimesh.load_scene(scene).dump():
        material = mesh.visual.material
        positions, uvs, faces = subdivide_mesh(mesh.vertices, mesh.visual.uv, mesh.faces, max_edge_length_m)
        if texture_size and (texture := material.baseColorTexture):
            material.baseColorTexture = texture.convert("RGB").resize(
                (texture_size,) * 2, Image.Resampling.BICUBIC
            )
            material.baseColorTexture.format = "JPEG"
        visual = TextureVisuals(uvs, material)
        dense_scene.add_geometry(trimesh.Trimesh(positions, faces, visual=visual, process=False))
    dense_scene.export(output_path)
    for navmesh in scene.parent.glob(f"{scene.stem}.*navmesh"):
        shutil.copy(navmesh, output_path.with_name(navmesh.name.replace(scene.stem, output_path.stem, 1)))
    return sum(len(mesh.faces) for mesh in dense_scene.geometry.values())


def write_dense_scene(scene: Path, output_path: Path) -> None:
    """Write `scene` with at least 500,000 triangles, and with 2048² textures."""
    max_edge_length_m = 0.4
    while (triangle_count := subdivide_scene(scene, output_path, max_edge_length_m, 2048)) < 500_000:
        max_edge_length_m *= min((triangle_count / 500_000) ** 0.4, 0.97)


def write_large_split(houses: list[Path], root: Path, scene_count: int, episode_count: int) -> None:
    """Write `scene_count` hard links to dense copies of `houses`, each with an episode file, in `root`."""
    (root / "train/content").mkdir(parents=True)
    (root / "train/train.json.gz").write_bytes(gzip.compress(b'{"episodes": []}'))
    for house_index, house in enumerate(houses):
        dense_scene = root / f"dense-{house_index}.glb"
        episode_file = root / f"dense-{house_index}.json"
        write_dense_scene(house, dense_scene)
        write_episodes(
            [dense_scene], root, load_edition("pointnav"), episode_count // scene_count, 0, episode_file
        )
        for scene_index in range(house_index, scene_count, len(houses)):
            for suffix in (".glb", ".navmesh"):
                os.link(dense_scene.with_suffix(suffix), root / f"scan-{scene_index}{suffix}")
            text = episode_file.read_text().replace(dense_scene.name, f"{SCENE_PREFIX}scan-{scene_index}.glb")
            (root / f"train/content/scan-{scene_index}.json.gz").write_bytes(gzip.compress(text.encode(), 1))
    write_episodes([dense_scene], root, load_edition("pointnav"), 10, 1, root / "val/val.json.gz")
