"""Collects triangles, bakes light into them and writes a GLB with one primitive per texture."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from auxnav.simulator.procgen.textures import Finish, generate_texture
from auxnav.simulator.procgen.types import make_rotation_matrix


class MeshBuilder:
    def __init__(self) -> None:
        self._by_pattern: dict[str, list[tuple[np.ndarray, Finish]]] = defaultdict(list)

    def add_triangles(self, triangles: np.ndarray, finish: Finish) -> None:
        """`triangles` is (T, 3, 3), counterclockwise as seen from the visible side."""
        self._by_pattern[finish.pattern].append((triangles, finish))

    def export_glb(self, rng: np.random.Generator, rotation: float) -> bytes:
        """`rotation` is the direction of the main walls, which floorboards and tiles follow."""
        scene = trimesh.Scene()
        light_direction = make_rotation_matrix(rotation + rng.integers(4) * np.pi / 2 + 0.4)[0]
        noise_frequencies = rng.normal(0, 0.6, (3, 2))
        exposure = rng.uniform(0.85, 1.05)
        for pattern, batches in self._by_pattern.items():
            vertex_positions = np.concatenate([triangles for triangles, _ in batches])
            counts = [len(triangles) for triangles, _ in batches]
            tints = np.repeat([finish.tint for _, finish in batches], counts, axis=0)
            periods_m = np.repeat([finish.period_m for _, finish in batches], counts)
            normals = np.cross(
                vertex_positions[:, 1] - vertex_positions[:, 0],
                vertex_positions[:, 2] - vertex_positions[:, 0],
            )
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            uv = project_uvs(vertex_positions, normals, rotation) / periods_m[:, None, None]
            colors = (
                tints[:, None]
                * exposure
                * _bake_lighting(vertex_positions, normals, light_direction, noise_frequencies)[..., None]
            )
            mesh = _build_primitive(
                vertex_positions, uv, colors, build_material(pattern, generate_texture(rng, pattern))
            )
            scene.add_geometry(mesh, node_name=pattern, geom_name=pattern)
        return bytes(scene.export(file_type="glb", include_normals=False))


def project_uvs(vertex_positions: np.ndarray, normals: np.ndarray, rotation: float) -> np.ndarray:
    """Return (T, 3, 2) texture coordinates in meters: (x, y) if horizontal, else (tangent, height)."""
    heading = np.arctan2(normals[:, 0], -normals[:, 1])[:, None]
    tangent_m = vertex_positions[..., 0] * np.cos(heading) + vertex_positions[..., 1] * np.sin(heading)
    is_horizontal = np.abs(normals[:, 2, None, None]) > 0.95
    return np.where(
        is_horizontal,
        vertex_positions[..., :2] @ make_rotation_matrix(-rotation),
        np.stack([tangent_m, vertex_positions[..., 2]], -1),
    )


def _bake_lighting(
    vertex_positions: np.ndarray,
    normals: np.ndarray,
    light_direction: np.ndarray,
    noise_frequencies: np.ndarray,
) -> np.ndarray:
    """Return (T, 3) vertex brightness. Habitat renders these scenes unlit, like scans."""
    diffuse = 0.83 + 0.13 * normals[:, :2] @ light_direction + 0.17 * normals[:, 2].clip(0)
    near_floor = (1 - vertex_positions[..., 2] / 1.2).clip(0) * (1 - normals[:, 2, None].clip(0))
    noise = 0.97 + 0.035 * np.sin(vertex_positions[..., :2] @ noise_frequencies.T).sum(axis=-1)
    return diffuse[:, None] * (1 - 0.2 * near_floor) * noise


def build_material(pattern: str, image: Image.Image) -> PBRMaterial:
    image.format = "JPEG"  # trimesh keeps this format, which takes a fifth of PNG's size
    white = np.full(4, 255, np.uint8)
    return PBRMaterial(name=pattern, baseColorTexture=image, baseColorFactor=white, metallicFactor=0.0)


def _build_primitive(
    vertex_positions: np.ndarray, uv: np.ndarray, colors: np.ndarray, material: PBRMaterial
) -> trimesh.Trimesh:
    rgba = np.concatenate([(255 * colors.clip(0, 1)).round(), np.full_like(colors[..., :1], 255)], axis=-1)
    rows = np.concatenate([vertex_positions, uv.round(4), rgba], axis=-1).reshape(-1, 9).astype(np.float32)
    # Comparing rows as bytes is much faster than np.unique(axis=0).
    _, first, faces = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True, return_inverse=True)
    vertices = rows[first]
    visual = TextureVisuals(uv=vertices[:, 3:5], material=material)
    visual.vertex_attributes["color"] = vertices[:, 5:].astype(np.uint8)
    return trimesh.Trimesh(vertices[:, :3], faces.reshape(-1, 3), visual=visual, process=False)
