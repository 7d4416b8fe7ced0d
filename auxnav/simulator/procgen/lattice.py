"""Cuts triangles along a cubic lattice, and warps them, so that surfaces are as uneven as a scan's."""

from __future__ import annotations

import math

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, int64

LATTICE_SPACING_M = 0.6

_MAX_VERTEX_COUNT = 12  # A triangle that six planes clip has nine.
_MIN_SQUARED_DOUBLE_AREA_M4 = 1e-14
_WARP_NODE_COUNT = 64  # The warp repeats after this many cells.


class LatticeWarp:
    """A random displacement that is affine in each lattice cell.

    Cut triangles therefore stay planar: T-junctions do not crack, and trim does not sink into its wall.
    """

    def __init__(self, rng: np.random.Generator, amplitude_m: float) -> None:
        """No coordinate moves by more than `amplitude_m`."""
        self._offsets_m = rng.uniform(-amplitude_m, amplitude_m, (3, _WARP_NODE_COUNT, 3)) / 3

    def displace_points(self, points: np.ndarray) -> np.ndarray:
        """Return the warped (N, 3) `points`."""
        nodes, fractions = np.divmod(points / LATTICE_SPACING_M, 1)
        displaced = points.copy()
        for axis, offsets_m in enumerate(self._offsets_m):
            node_indices = nodes[:, axis].astype(int)
            lower = offsets_m.take(node_indices, axis=0, mode="wrap")
            upper = offsets_m.take(node_indices + 1, axis=0, mode="wrap")
            displaced += lower + fractions[:, axis, None] * (upper - lower)
        return displaced


def cut_triangles(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (P, 3, 3) pieces of (T, 3, 3) `triangles`, each in one cell, and their source indices."""
    triangles = np.ascontiguousarray(triangles, float)
    polygons = np.empty((5, _MAX_VERTEX_COUNT, 3))
    capacity = 8 * len(triangles)
    while True:
        pieces = np.empty((capacity, 3, 3))
        source_indices = np.empty(capacity, np.int64)
        piece_count = _write_pieces(triangles, polygons, pieces, source_indices)
        if piece_count <= capacity:
            return pieces[:piece_count], source_indices[:piece_count]
        capacity = piece_count


@device_function
def _clip_polygon(
    polygon: np.ndarray, count: int, axis: int, limit: float, sign: float, result: np.ndarray
) -> int:
    """Write the part where `sign * (coordinate - limit) >= 0` to `result`, and return its vertex count."""
    result_count = 0
    for index in range(count):
        start = polygon[index]
        end = polygon[(index + 1) % count]
        start_distance = sign * (start[axis] - limit)
        end_distance = sign * (end[axis] - limit)
        if start_distance >= 0:
            for coordinate in range(3):
                result[result_count, coordinate] = start[coordinate]
            result_count += 1
        if start_distance * end_distance < 0:
            fraction = start_distance / (start_distance - end_distance)
            for coordinate in range(3):
                result[result_count, coordinate] = start[coordinate] + fraction * (
                    end[coordinate] - start[coordinate]
                )
            result_count += 1
    return result_count


@device_function
def _clip_to_layer(polygons: np.ndarray, count: int, axis: int, cell: int) -> int:
    """Clip `polygons[axis]` to one layer of cells, into `polygons[axis + 1]`. The last row is scratch."""
    count = _clip_polygon(polygons[axis], count, axis, cell * LATTICE_SPACING_M, 1.0, polygons[4])
    return _clip_polygon(polygons[4], count, axis, (cell + 1) * LATTICE_SPACING_M, -1.0, polygons[axis + 1])


@device_function
def _find_cell_range(polygons: np.ndarray, count: int, axis: int) -> tuple[int, int]:
    """Return the start and the exclusive end of the layers that `polygons[axis]` spans along `axis`."""
    if count < 3:
        return 0, 0
    low = high = polygons[axis, 0, axis]
    for index in range(1, count):
        low = min(low, polygons[axis, index, axis])
        high = max(high, polygons[axis, index, axis])
    start = math.floor(low / LATTICE_SPACING_M)
    # The division may round up to the next layer.
    start -= start * LATTICE_SPACING_M > low
    start += (start + 1) * LATTICE_SPACING_M <= low
    return start, max(math.ceil(high / LATTICE_SPACING_M), start + 1)


@device_function
def _has_area(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> bool:
    squared_norm = 0.0
    for i, j in ((0, 1), (1, 2), (2, 0)):
        squared_norm += ((b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i])) ** 2
    return squared_norm > _MIN_SQUARED_DOUBLE_AREA_M4


@compile_kernel
def _write_pieces(
    triangles: np.ndarray, polygons: np.ndarray, pieces: np.ndarray, source_indices: np.ndarray
) -> int:
    """Return the number of pieces, of which only those that fit are written."""
    piece_count = 0
    cell_polygon = polygons[3]
    for triangle_index in range(len(triangles)):
        for corner in range(3):
            for axis in range(3):
                polygons[0, corner, axis] = triangles[triangle_index, corner, axis]
        for x in range(*_find_cell_range(polygons, int64(3), int64(0))):
            layer_count = _clip_to_layer(polygons, int64(3), int64(0), x)
            for y in range(*_find_cell_range(polygons, layer_count, int64(1))):
                column_count = _clip_to_layer(polygons, layer_count, int64(1), y)
                for z in range(*_find_cell_range(polygons, column_count, int64(2))):
                    for index in range(2, _clip_to_layer(polygons, column_count, int64(2), z)):
                        if not _has_area(cell_polygon[0], cell_polygon[index - 1], cell_polygon[index]):
                            continue
                        if piece_count < len(pieces):
                            source_indices[piece_count] = triangle_index
                            for axis in range(3):
                                pieces[piece_count, 0, axis] = cell_polygon[0, axis]
                                pieces[piece_count, 1, axis] = cell_polygon[index - 1, axis]
                                pieces[piece_count, 2, axis] = cell_polygon[index, axis]
                        piece_count += 1
    return piece_count
