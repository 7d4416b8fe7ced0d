"""The grid of vertical columns that covers a mesh."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel
from auxnav.simulator.navmesh.builder.settings import (
    CELL_SIZE_M,
    MAX_COLUMN_COUNT,
    MAX_HORIZONTAL_EXTENT_M,
    MAX_VERTICAL_EXTENT_M,
    SIZE_HINT,
)
from auxnav.simulator.navmesh.file_format import MAX_COORDINATE_M

# The directions 0 to 3 are -x, +z, +x and -z.
DIRECTION_X = np.array([-1, 0, 1, 0])
DIRECTION_Z = np.array([0, 1, 0, -1])


class Grid(NamedTuple):
    """The column at (x, z) has the index `z * width + x`. Ascending index is called scan order."""

    low: np.ndarray  # (3,) float32: the minimum of the mesh's bounding box, in meters
    high: np.ndarray
    width: int  # columns along x
    depth: int  # columns along z


def create_grid(triangles: np.ndarray, bounds: np.ndarray | None) -> Grid:
    """Return the grid around `triangles` and `bounds`, after validating both."""
    if triangles.shape[1:] != (3, 3):
        raise ValueError(f"triangles must have the shape (T, 3, 3), got {triangles.shape}")
    if not len(triangles):
        raise ValueError("the mesh has no triangles")
    low = np.full(3, np.inf, np.float32)
    high = np.full(3, -np.inf, np.float32)
    point_arrays = [triangles] if bounds is None else [triangles, np.array(bounds, np.float32)]
    for points in point_arrays:
        if not _extend_box(points.reshape(-1, 3), low, high):
            raise ValueError(f"the mesh has a coordinate that is NaN or beyond ±{MAX_COORDINATE_M:,.0f} m")

    extent = high - low
    width, _, depth = (extent / CELL_SIZE_M + np.float32(0.5)).astype(int).tolist()
    if (
        width * depth > MAX_COLUMN_COUNT
        or max(extent[0], extent[2]) > MAX_HORIZONTAL_EXTENT_M
        or extent[1] > MAX_VERTICAL_EXTENT_M
    ):
        raise ValueError(
            f"the mesh measures {extent[0]:,.0f} × {extent[2]:,.0f} m and is {extent[1]:,.0f} m high, and the"
            f" limits are {MAX_COLUMN_COUNT * float(CELL_SIZE_M) ** 2:,.0f} m², {MAX_HORIZONTAL_EXTENT_M:,} m"
            f" per side and {MAX_VERTICAL_EXTENT_M:,} m in height; {SIZE_HINT}"
        )
    if not width * depth:
        raise ValueError(
            f"the mesh has no walkable surface: its XZ extent is {extent[0]:g} × {extent[2]:g} m"
        )
    return Grid(low, high, width, depth)


@compile_kernel
def _extend_box(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Extend `low` and `high` to contain `points` (N, 3). Return False if a coordinate is invalid."""
    for index in range(len(points)):
        for axis in range(3):
            value = points[index, axis]
            if not abs(value) < MAX_COORDINATE_M:
                return False
            if value < low[axis]:
                low[axis] = value
            if value > high[axis]:
                high[axis] = value
    return True
