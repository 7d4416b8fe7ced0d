"""Converts contours into convex polygons that share their vertices."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from auxnav.simulator.navmesh.builder.contours import Contour
from auxnav.simulator.navmesh.builder.convex_merge import merge_triangles
from auxnav.simulator.navmesh.builder.ear_clipping import triangulate_contour
from auxnav.simulator.navmesh.builder.geometry import Point
from auxnav.simulator.navmesh.builder.settings import SIZE_HINT
from auxnav.simulator.navmesh.file_format import MAX_POLYGON_COUNT

_WELD_HEIGHT_CELLS = 2


class PolygonMesh(NamedTuple):
    vertices: np.ndarray  # (V, 3) int64 cells
    polygons: list[list[int]]  # 3 to 6 vertex indices each
    region_ids: list[int]  # one per polygon


def build_polygons(contours: list[Contour]) -> PolygonMesh:
    vertices: list[Point] = []
    indices_by_xz: dict[tuple[int, int], list[int]] = defaultdict(list)

    def weld_vertex(x: int, y: int, z: int) -> int:
        for index in reversed(indices_by_xz[x, z]):
            if abs(vertices[index][1] - y) <= _WELD_HEIGHT_CELLS:
                return index
        indices_by_xz[x, z].append(len(vertices))
        vertices.append((x, y, z))
        return len(vertices) - 1

    welded_indices = [
        np.array([weld_vertex(*vertex) for vertex in contour.vertices.tolist()]) for contour in contours
    ]
    mesh = PolygonMesh(np.array(vertices, np.int64), [], [])
    for contour, indices in zip(contours, welded_indices, strict=True):
        # A triangle that welding makes degenerate keeps its index. `pack_navmesh` disables it.
        polygons = merge_triangles(indices[triangulate_contour(contour.vertices)], mesh.vertices)
        mesh.polygons.extend(polygons)
        mesh.region_ids.extend([contour.region_id] * len(polygons))
    if len(mesh.polygons) > MAX_POLYGON_COUNT:
        raise ValueError(f"the navmesh has more than {MAX_POLYGON_COUNT:,} polygons; {SIZE_HINT}")
    return mesh
