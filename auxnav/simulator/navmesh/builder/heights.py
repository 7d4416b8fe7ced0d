"""Looks up the height of the floor under a polygon."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function
from auxnav.simulator.navmesh.builder.geometry import Point
from auxnav.simulator.navmesh.builder.grid import DIRECTION_X, DIRECTION_Z, Grid
from auxnav.simulator.navmesh.builder.settings import CELL_HEIGHT_M, CELL_SIZE_M, MAX_WALL_ERROR_CELLS
from auxnav.simulator.navmesh.builder.surface import NO_LINK, Surface

_UNKNOWN = 0xFFFF
_CELLS_PER_M = np.float32(1) / CELL_SIZE_M
_ROUNDING_MARGIN_CELLS = np.float32(0.01)
_SEARCH_RADIUS_CELLS = math.ceil(MAX_WALL_ERROR_CELLS)


class HeightPatch(NamedTuple):
    """The floor heights in a polygon's bounding box, padded by one cell."""

    min_x: int
    min_z: int
    floors: np.ndarray  # (depth, width) uint16 cells, or _UNKNOWN


def create_height_patch(
    vertex_cells: np.ndarray, region_id: int, surface: Surface, regions: np.ndarray, grid: Grid
) -> HeightPatch:
    """Return the floor heights of region `region_id` around the polygon `vertex_cells`, (N, 3) in cells."""
    xs, _, zs = vertex_cells.T.tolist()
    min_x = max(min(xs) - 1, 0)
    min_z = max(min(zs) - 1, 0)
    depth = min(max(zs) + 1, grid.depth) - min_z
    width = min(max(xs) + 1, grid.width) - min_x
    floors = np.full((depth, width), _UNKNOWN, np.uint16)
    _flood_fill_floors(*surface, regions, region_id, min_x, min_z, floors, np.empty(floors.size, np.int32))
    return HeightPatch(min_x, min_z, floors)


@compile_kernel
def _flood_fill_floors(
    grid_width: int,
    column_starts: np.ndarray,
    span_columns: np.ndarray,
    span_floors: np.ndarray,
    links: np.ndarray,
    regions: np.ndarray,
    region_id: int,
    min_x: int,
    min_z: int,
    floors: np.ndarray,
    queue: np.ndarray,
) -> None:
    """Copy the region's lowest floor in each column, then extend it breadth first along the links."""
    depth, width = floors.shape
    queue_size = 0
    for z in range(depth):
        for x in range(width):
            column = (min_z + z) * grid_width + min_x + x
            for span in range(column_starts[column], column_starts[column + 1]):
                if regions[span] == region_id:
                    floors[z, x] = span_floors[span]
                    for direction in range(4):
                        neighbor = links[span, direction]
                        if neighbor != NO_LINK and regions[neighbor] != region_id:
                            queue[queue_size] = span
                            queue_size += 1
                            break
                    break
    queue_head = 0
    while queue_head < queue_size:
        span = queue[queue_head]
        queue_head += 1
        span_z, span_x = divmod(span_columns[span], grid_width)
        for direction in range(4):
            neighbor = links[span, direction]
            x = span_x + DIRECTION_X[direction] - min_x
            z = span_z + DIRECTION_Z[direction] - min_z
            if neighbor != NO_LINK and 0 <= x < width and 0 <= z < depth and floors[z, x] == _UNKNOWN:
                floors[z, x] = span_floors[neighbor]
                queue[queue_size] = neighbor
                queue_size += 1


@device_function
def sample_height(floors: np.ndarray, min_x: int, min_z: int, point: Point) -> float:
    """Return the floor's height at `point`, both in meters from the grid's minimum.

    If the cell's height is unknown, use the height closest to the point's y in the nearest ring of cells.
    """
    depth, width = floors.shape
    x = min(max(math.floor(point[0] * _CELLS_PER_M + _ROUNDING_MARGIN_CELLS) - min_x, 0), width - 1)
    z = min(max(math.floor(point[2] * _CELLS_PER_M + _ROUNDING_MARGIN_CELLS) - min_z, 0), depth - 1)
    floor = floors[z, x]
    min_error = np.float32(np.inf)
    for radius in range(1, _SEARCH_RADIUS_CELLS + 1):
        if floor != _UNKNOWN:
            break
        ring_x = x + radius
        ring_z = z - radius
        for direction in (1, 0, 3, 2):
            for _ in range(2 * radius):
                ring_x += DIRECTION_X[direction]
                ring_z += DIRECTION_Z[direction]
                if 0 <= ring_x < width and 0 <= ring_z < depth and floors[ring_z, ring_x] != _UNKNOWN:
                    error = abs(np.float32(floors[ring_z, ring_x]) * CELL_HEIGHT_M - point[1])
                    if error < min_error:
                        floor = floors[ring_z, ring_x]
                        min_error = error
    return np.float32(floor) * CELL_HEIGHT_M
