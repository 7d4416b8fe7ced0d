"""Rasterizes one floor of a navmesh into a grid in the XZ plane."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.interface import OccupancyGrid
from auxnav.simulator.jit import compile_kernel
from auxnav.simulator.navmesh.geometry import ZERO, interpolate_triangle_height
from auxnav.simulator.navmesh.serialization import Navmesh

MAX_EXTENT_M = 1000
_HEIGHT_TOLERANCE_M = 0.75
_MARGIN_M = 1.0


def get_walkable_triangles(navmesh: Navmesh) -> np.ndarray:
    """Return the (T, 3, 3) vertices of the walkable polygons' detail triangles."""
    polygons = navmesh.polygons
    is_walkable = np.repeat(polygons["walkable"] > 0, polygons["end_triangle"] - polygons["first_triangle"])
    return navmesh.triangles["vertices"][is_walkable]


def rasterize_occupancy_grid(navmesh: Navmesh, height_m: float, cell_size_m: float) -> OccupancyGrid:
    """Mark each cell whose center is navigable within _HEIGHT_TOLERANCE_M above or below `height_m`."""
    triangles = get_walkable_triangles(navmesh)
    min_xz = triangles.min(axis=(0, 1))[::2] - _MARGIN_M
    max_xz = triangles.max(axis=(0, 1))[::2] + _MARGIN_M
    extent_m = max_xz - min_xz
    if extent_m.max() > MAX_EXTENT_M:
        raise ValueError(
            f"the navmesh's extent is {extent_m.max():,.0f} m, and the limit is {MAX_EXTENT_M:,} m"
        )
    grid = np.zeros(np.ceil(extent_m / cell_size_m).astype(int), bool)
    grid_triangles = (triangles - (min_xz[0], height_m, min_xz[1])) / (cell_size_m, 1, cell_size_m)
    _rasterize_triangles(np.ascontiguousarray(grid_triangles, np.float32), grid)
    return OccupancyGrid(min_xz.astype(float), grid)


@compile_kernel
def _rasterize_triangles(triangles: np.ndarray, grid: np.ndarray) -> None:
    """In `triangles` (T, 3, 3), x and z are in cells, and y is in meters above the floor's height."""
    for triangle_index in range(len(triangles)):
        vertices = triangles[triangle_index]
        xs = (vertices[0, 0], vertices[1, 0], vertices[2, 0])
        zs = (vertices[0, 2], vertices[1, 2], vertices[2, 2])
        for x in range(max(int(min(xs)), 0), min(int(max(xs)) + 1, grid.shape[0])):
            for z in range(max(int(min(zs)), 0), min(int(max(zs)) + 1, grid.shape[1])):
                cell_center = (np.float32(x + 0.5), ZERO, np.float32(z + 0.5))
                grid[x, z] |= abs(interpolate_triangle_height(vertices, cell_center)) <= _HEIGHT_TOLERANCE_M
