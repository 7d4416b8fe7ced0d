"""Builds the per-triangle tables that `shading.py` reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.render.gltf_document import Texture
from auxnav.simulator.render.gltf_mesh import GltfMesh
from auxnav.simulator.render.mip_selection import MipSelector
from auxnav.simulator.render.textures import TEXTURE_COLUMNS, pack_textures

# Columns of `ShadingData.interpolants`. The dot product of a gradient with a point's offset from vertex A is
# the barycentric coordinate of vertex B or C. Those coordinates scale the UV differences.
VERTEX_A = 0
GRADIENT_B = 3
GRADIENT_C = 6
UV_A = 9
UV_DELTA_B = 11
UV_DELTA_C = 13
INTERPOLANT_COLUMN_COUNT = 15

# Columns of `ShadingData.material_table`.
VERTEX_COLORS = 0  # The base color at each of the three vertices.
TEXTURE_INDEX = 3  # A row of `ShadingData.textures`.
MATERIAL_COLUMN_COUNT = 4

_CHUNK_TRIANGLE_COUNT = 1 << 13  # Keeps the float64 temporaries in the CPU cache.
_MIN_SQUARED_NORM = 1e-30  # Avoids a division by zero for degenerate triangles.


class ShadingData(NamedTuple):
    """The appearance of a mesh's triangles. A packed color is an int32 with red in the lowest byte."""

    interpolants: np.ndarray  # (triangles, INTERPOLANT_COLUMN_COUNT) float32
    material_table: np.ndarray  # (triangles, MATERIAL_COLUMN_COUNT) int32
    textures: np.ndarray  # (textures, TEXTURE_COLUMNS) int32
    texels: np.ndarray  # The packed colors of every retained mip level, in row-major order.


def create_empty_shading_data() -> ShadingData:
    """Return arrays without rows, for a renderer that has only a depth sensor."""
    return ShadingData(
        np.zeros((0, INTERPOLANT_COLUMN_COUNT), np.float32),
        np.zeros((0, MATERIAL_COLUMN_COUNT), np.int32),
        np.zeros((0, TEXTURE_COLUMNS), np.int32),
        np.zeros(0, np.int32),
    )


def build_shading_data(mesh: GltfMesh, min_pixel_size_m: float) -> ShadingData:
    """Decode `mesh`'s materials, without the mip levels that only pixels below `min_pixel_size_m` sample."""
    mip_selector = MipSelector(min_pixel_size_m)
    triangles = mesh.triangles
    interpolants = np.zeros((len(triangles), INTERPOLANT_COLUMN_COUNT), np.float32)
    material_table = np.zeros((len(triangles), MATERIAL_COLUMN_COUNT), np.int32)
    textures: list[Texture] = []
    texture_rows_by_file_index: dict[int, int] = {}
    for primitive, vertex_indices, rows in mesh.iter_primitives():
        material = mesh.document.read_material(primitive)
        colors = _pack_colors(mesh.read_base_colors(material))
        material_table[rows, VERTEX_COLORS:TEXTURE_INDEX] = _gather_vertex_values(colors, vertex_indices)
        if texture := material.texture:
            if texture.index_in_file not in texture_rows_by_file_index:
                textures.append(texture)
                texture_rows_by_file_index[texture.index_in_file] = len(textures)  # Row 0 is plain white.
            material_table[rows, TEXTURE_INDEX] = texture_rows_by_file_index[texture.index_in_file]
            uvs = _gather_vertex_values(mesh.read_uvs(material).astype(np.float32), vertex_indices)
            interpolants[rows, UV_A:] = uvs.reshape(-1, INTERPOLANT_COLUMN_COUNT - UV_A)
            mip_selector.add_triangles(texture.image, triangles[rows], uvs)
    for start in range(0, len(triangles), _CHUNK_TRIANGLE_COUNT):
        chunk = slice(start, start + _CHUNK_TRIANGLE_COUNT)
        _complete_interpolants(interpolants[chunk], triangles[chunk])
    return ShadingData(interpolants, material_table, *pack_textures(mesh, textures, mip_selector))


def _pack_colors(colors: np.ndarray) -> np.ndarray:
    """Convert RGB rows in [0, 1] to packed colors."""
    channels = np.rint(np.nan_to_num(colors).clip(0, 1) * 255).astype(np.int32)
    return channels[:, 0] | channels[:, 1] << 8 | channels[:, 2] << 16


def _gather_vertex_values(values: np.ndarray, vertex_indices: np.ndarray) -> np.ndarray:
    """Return `values[vertex_indices]`. If `values` has one row, it applies to every vertex."""
    return values.take(vertex_indices, axis=0, mode="clip")


def _complete_interpolants(interpolants: np.ndarray, triangles: np.ndarray) -> None:
    """Write vertex A and the gradients into `interpolants`, and make the UVs of B and C relative to A's."""
    vertex_a = triangles[:, 0].astype(float)
    edge_ab = triangles[:, 1] - vertex_a
    edge_ac = triangles[:, 2] - vertex_a
    normals = np.cross(edge_ab, edge_ac)
    normals /= np.maximum(np.einsum("ti,ti->t", normals, normals), _MIN_SQUARED_NORM)[:, None]
    interpolants[:, :UV_A] = np.hstack([vertex_a, np.cross(edge_ac, normals), np.cross(normals, edge_ab)])
    interpolants[:, UV_DELTA_B:] -= np.tile(interpolants[:, UV_A:UV_DELTA_B], 2)
