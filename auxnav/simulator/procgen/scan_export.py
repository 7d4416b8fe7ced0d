"""Collects a building's triangles, and writes them as a GLB with the unevenness and baked light of a scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import trimesh
from trimesh.visual import TextureVisuals

from auxnav.simulator.procgen.baked_lighting import Light, compute_vertex_lighting
from auxnav.simulator.procgen.gltf_export import build_material, project_uvs
from auxnav.simulator.procgen.lattice import LatticeWarp, cut_triangles
from auxnav.simulator.procgen.photo_textures import EMISSIVE_PATTERNS, SHELF_ROW_COUNT, generate_photo_texture
from auxnav.simulator.procgen.textures import Finish
from auxnav.simulator.procgen.types import make_rotation_matrix

# Ranges that each building samples from.
_WARP_AMPLITUDE_M = (0.004, 0.022)
_OBJECT_JITTER_M = (0.0, 0.012)
_TEXTURE_SCALE = (0.65, 1.6)
_EXPOSURE = (0.7, 1.15)
_AMBIENT = (0.3, 0.9)
_CONTRAST = (0.4, 0.9)  # The exponent of the light.
_WHITE_BALANCE_DEVIATION = 0.035
# Modeled scenes, which Habitat also renders unlit, often have no baked light.
_UNLIT_PROBABILITY = 0.12
_UNLIT_BRIGHTNESS = 1.15
_MEAN_BRIGHTNESS = 0.85  # of a lit room, which leaves headroom for highlights

_UP = np.array([0, 0, 1])
_JITTER_FREQUENCY_PER_M = 7
_WELD_RESOLUTION_M = 1e-4
_WELD_NORMAL_RESOLUTION = 0.02
_MIN_DOUBLE_AREA_M2 = 1e-8
# Arbitrary odd multipliers, which hash a vertex's seven integers.
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(1 << 62, size=7) * 2 + 1


class _Surface(NamedTuple):
    """Consecutive triangles with one finish."""

    finish: Finish
    triangle_count: int
    room_index: int
    texture_origin_z: float
    is_structural: bool  # Only these are cut along the lattice. The others are small, and get jitter.


class _Vertices(NamedTuple):
    positions: np.ndarray
    normals: np.ndarray
    uvs_m: np.ndarray
    surface_indices: np.ndarray


class ScanBuilder:
    """Triangles are added to the room `room_index`, on the storey whose floor is at `elevation_m`."""

    def __init__(self) -> None:
        self.elevation_m = 0.0
        self.room_index = -1
        self.lights: list[Light] = []
        self._triangles: list[np.ndarray] = []
        self._surfaces: list[_Surface] = []

    def add_triangles(self, triangles: np.ndarray, finish: Finish) -> None:
        """`triangles` is (T, 3, 3), counterclockwise as seen from the visible side."""
        self._triangles.append(triangles + self.elevation_m * _UP)
        self._surfaces.append(_Surface(finish, len(triangles), self.room_index, self.elevation_m, True))

    def add_objects(
        self, triangles: np.ndarray, is_visible: np.ndarray, finishes: Sequence[Finish], follows_floor: bool
    ) -> None:
        """Add those of P objects' (P, T, 3, 3) `triangles` that are in the (P, T) mask `is_visible`."""
        triangles = triangles + self.elevation_m * _UP
        self._triangles.append(triangles[is_visible])
        bottoms_m = triangles[..., 2].min((1, 2)).tolist()
        for finish, count, bottom_m in zip(finishes, is_visible.sum(1).tolist(), bottoms_m, strict=True):
            self._surfaces.append(_Surface(finish, count, self.room_index, bottom_m, follows_floor))

    def export_glb(self, rng: np.random.Generator) -> bytes:
        """Randomize the color, exposure, texture scale and rotation, and write one primitive per pattern."""
        vertices, faces = self._build_indexed_mesh()
        colors = self._compute_colors(rng, vertices, faces)
        uvs = self._compute_uvs(rng, vertices)
        positions = self._distort_positions(rng, vertices)
        positions[:, :2] -= (positions[:, :2].min(0) + positions[:, :2].max(0)) / 2
        positions[:, :2] = positions[:, :2] @ make_rotation_matrix(rng.uniform(0, 2 * np.pi))

        patterns, pattern_indices = np.unique(
            [surface.finish.pattern for surface in self._surfaces], return_inverse=True
        )
        vertex_patterns = pattern_indices[vertices.surface_indices]
        scene = trimesh.Scene()
        for pattern_index, pattern in enumerate(patterns.tolist()):
            is_selected = vertex_patterns == pattern_index
            pattern_faces = (is_selected.cumsum() - 1)[faces[is_selected[faces[:, 0]]]]
            material = build_material(pattern, generate_photo_texture(rng, pattern))
            visual = TextureVisuals(uv=uvs[is_selected], material=material)
            visual.vertex_attributes["color"] = colors[is_selected]
            mesh = trimesh.Trimesh(positions[is_selected], pattern_faces, visual=visual, process=False)
            scene.add_geometry(mesh, node_name=pattern, geom_name=pattern)
        return bytes(scene.export(file_type="glb", include_normals=False))

    def _gather_field(self, name: str, surface_indices: np.ndarray) -> np.ndarray:
        return np.array([getattr(surface, name) for surface in self._surfaces])[surface_indices]

    def _build_indexed_mesh(self) -> tuple[_Vertices, np.ndarray]:
        """Cut the structural triangles, and weld the vertices of one surface that have the same normal."""
        triangles = np.concatenate(self._triangles)
        counts = [surface.triangle_count for surface in self._surfaces]
        surface_indices = np.repeat(np.arange(len(counts)), counts)
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        double_areas_m2 = np.linalg.norm(normals, axis=1)
        has_area = double_areas_m2 > _MIN_DOUBLE_AREA_M2
        is_structural = self._gather_field("is_structural", surface_indices)
        cut_rows = np.flatnonzero(has_area & is_structural)
        whole_rows = np.flatnonzero(has_area & ~is_structural)
        pieces, source_indices = cut_triangles(triangles[cut_rows])
        rows = np.concatenate([cut_rows[source_indices], whole_rows])
        triangles = np.concatenate([pieces, triangles[whole_rows]])
        normals = normals[rows] / double_areas_m2[rows, None]
        surface_indices = surface_indices[rows]

        face_keys = np.column_stack([np.rint(normals / _WELD_NORMAL_RESOLUTION).astype(int), surface_indices])
        keys = np.rint(triangles / _WELD_RESOLUTION_M).astype(int) @ _HASH_MULTIPLIERS[:3]
        keys += (face_keys @ _HASH_MULTIPLIERS[3:])[:, None]
        _, corner_indices, faces = np.unique(keys.ravel(), return_index=True, return_inverse=True)
        positions = triangles.reshape(-1, 3)[corner_indices]
        normals = normals[corner_indices // 3]
        uvs_m = project_uvs(positions[:, None], normals, rotation=0)[:, 0]
        return _Vertices(positions, normals, uvs_m, surface_indices[corner_indices // 3]), faces.reshape(
            -1, 3
        )

    def _compute_colors(self, rng: np.random.Generator, vertices: _Vertices, faces: np.ndarray) -> np.ndarray:
        """Return (V, 4) uint8 colors: each finish's tint under the baked light."""
        light = np.full((len(vertices.positions), 3), _UNLIT_BRIGHTNESS)
        if rng.random() > _UNLIT_PROBABILITY:
            light = compute_vertex_lighting(
                vertices.positions,
                faces,
                vertices.normals,
                self._gather_field("room_index", vertices.surface_indices),
                self.lights,
                rng.uniform(*_AMBIENT),
            )
            light = _MEAN_BRIGHTNESS * light ** rng.uniform(*_CONTRAST)
        light *= rng.uniform(*_EXPOSURE) * rng.normal(1, _WHITE_BALANCE_DEVIATION, 3)
        is_emissive = np.array([surface.finish.pattern in EMISSIVE_PATTERNS for surface in self._surfaces])
        light[is_emissive[vertices.surface_indices]] = 1.05
        colors = (
            light * np.array([surface.finish.tint for surface in self._surfaces])[vertices.surface_indices]
        )
        return np.rint(255 * np.column_stack([colors.clip(0, 1), np.ones(len(colors))])).astype(np.uint8)

    def _compute_uvs(self, rng: np.random.Generator, vertices: _Vertices) -> np.ndarray:
        """An object's texture starts at its base, with a random offset that keeps shelf rows aligned."""
        surface_indices = vertices.surface_indices
        periods_m = np.array([surface.finish.period_m for surface in self._surfaces])
        periods_m *= np.exp(rng.uniform(*np.log(_TEXTURE_SCALE)))
        offsets = rng.integers(SHELF_ROW_COUNT, size=(len(periods_m), 2)) / SHELF_ROW_COUNT
        uvs_m = vertices.uvs_m.copy()
        uvs_m[:, 1] -= self._gather_field("texture_origin_z", surface_indices)
        is_object = ~self._gather_field("is_structural", surface_indices)
        return uvs_m / periods_m[surface_indices, None] + offsets[surface_indices] * is_object[:, None]

    def _distort_positions(self, rng: np.random.Generator, vertices: _Vertices) -> np.ndarray:
        """Both displacements are functions of the position, so coincident vertices stay together."""
        frequencies = rng.normal(0, _JITTER_FREQUENCY_PER_M, (3, 3))
        jitter_m = rng.uniform(*_OBJECT_JITTER_M) * np.sin(vertices.positions @ frequencies) * (1, 1, 0.3)
        jitter_m[self._gather_field("is_structural", vertices.surface_indices)] = 0
        return (
            LatticeWarp(rng, rng.uniform(*_WARP_AMPLITUDE_M)).displace_points(vertices.positions) + jitter_m
        )
