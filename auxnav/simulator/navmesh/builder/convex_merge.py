"""Merges the triangles of a contour into convex polygons."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, inline_device_function, int64
from auxnav.simulator.navmesh.builder.geometry import (
    compute_cross_product,
    compute_squared_distance,
    get_point,
)
from auxnav.simulator.navmesh.file_format import MAX_POLYGON_VERTICES

_VERTEX_COUNT_COLUMN = MAX_POLYGON_VERTICES  # A polygon's row holds its vertex indices, then their count.
_NO_POLYGON = -1


def merge_triangles(triangles: np.ndarray, vertices: np.ndarray) -> list[list[int]]:
    """Repeatedly merge the pair with a convex union and the longest shared edge. Ties go to the first.

    `triangles` (T, 3) and the returned polygons hold indices into `vertices`.
    """
    polygons = np.full((len(triangles) + 1, MAX_POLYGON_VERTICES + 1), 3)  # the last row is scratch space
    polygons[:-1, :3] = triangles
    candidate_rows = np.empty(len(triangles), np.int64)
    polygon_count = _merge_polygons(polygons, vertices, candidate_rows, np.empty_like(candidate_rows))
    return [row[: row[_VERTEX_COUNT_COLUMN]] for row in polygons[:polygon_count].tolist()]


@compile_kernel
def _merge_polygons(
    polygons: np.ndarray, vertices: np.ndarray, candidate_rows: np.ndarray, squared_lengths: np.ndarray
) -> int:
    """Merge the rows of `polygons` in place, and return the remaining polygon count.

    `candidate_rows` and `squared_lengths` cache the result of `_find_merge_candidate` for each row.
    """
    polygon_count = len(candidate_rows)
    for row in range(polygon_count):
        candidate_rows[row], squared_lengths[row] = _find_merge_candidate(
            polygons, vertices, row, polygon_count
        )
    while polygon_count > 1:
        first = int64(0)
        for row in range(polygon_count):
            if squared_lengths[row] > squared_lengths[first]:
                first = row
        second = candidate_rows[first]
        if second == _NO_POLYGON:
            break
        _write_union(polygons, first, second)
        polygon_count -= 1
        for column in range(_VERTEX_COUNT_COLUMN + 1):
            polygons[first, column] = polygons[-1, column]
            polygons[second, column] = polygons[polygon_count, column]
        for row in range(polygon_count):
            is_stale = candidate_rows[row] == polygon_count
            for changed_row in (first, second):
                is_stale |= row == changed_row or candidate_rows[row] == changed_row
                is_stale |= (
                    row < changed_row and _measure_shared_edge(polygons, vertices, row, changed_row) > 0
                )
            if is_stale:
                candidate_rows[row], squared_lengths[row] = _find_merge_candidate(
                    polygons, vertices, row, polygon_count
                )
    return polygon_count


@device_function
def _find_merge_candidate(
    polygons: np.ndarray, vertices: np.ndarray, row: int, polygon_count: int
) -> tuple[int, int]:
    """Return the best later row to merge with and the shared edge's squared length, or (_NO_POLYGON, 0)."""
    candidate_row = _NO_POLYGON
    max_squared_length = 0
    for other_row in range(row + 1, polygon_count):
        squared_length = _measure_shared_edge(polygons, vertices, row, other_row)
        if squared_length > max_squared_length:
            candidate_row = other_row
            max_squared_length = squared_length
    return candidate_row, max_squared_length


@device_function
def _measure_shared_edge(polygons: np.ndarray, vertices: np.ndarray, first: int, second: int) -> int:
    """Return the squared length of the shared edge, or 0 if the polygons cannot be merged."""
    if (
        polygons[first, _VERTEX_COUNT_COLUMN] + polygons[second, _VERTEX_COUNT_COLUMN] - 2
        > MAX_POLYGON_VERTICES
    ):
        return 0
    first_edge, second_edge = _find_shared_edge(polygons, first, second)
    if first_edge < 0:
        return 0
    start = get_point(vertices, _get_vertex_index(polygons, first, first_edge))
    end = get_point(vertices, _get_vertex_index(polygons, first, first_edge + 1))
    before_start = get_point(vertices, _get_vertex_index(polygons, first, first_edge - 1))
    after_start = get_point(vertices, _get_vertex_index(polygons, second, second_edge + 2))
    before_end = get_point(vertices, _get_vertex_index(polygons, second, second_edge - 1))
    second_start = get_point(vertices, _get_vertex_index(polygons, second, second_edge))  # normally `end`
    after_end = get_point(vertices, _get_vertex_index(polygons, first, first_edge + 2))
    if (
        compute_cross_product(before_start, start, after_start) < 0
        and compute_cross_product(before_end, second_start, after_end) < 0
    ):
        return compute_squared_distance(start, end)
    return 0


@device_function
def _find_shared_edge(polygons: np.ndarray, first: int, second: int) -> tuple[int, int]:
    """Return the indices in `first` and in `second` of the last shared edge of `first`, or (-1, -1)."""
    for first_edge in range(polygons[first, _VERTEX_COUNT_COLUMN] - 1, -1, -1):
        a = polygons[first, first_edge]
        b = _get_vertex_index(polygons, first, first_edge + 1)
        for second_edge in range(polygons[second, _VERTEX_COUNT_COLUMN]):
            c = polygons[second, second_edge]
            d = _get_vertex_index(polygons, second, second_edge + 1)
            if (a == d and b == c) or (a == c and b == d):
                return first_edge, second_edge
    return -1, -1


@device_function
def _write_union(polygons: np.ndarray, first: int, second: int) -> None:
    """Write the union to the last row, starting after the shared edge in `first`."""
    first_edge, second_edge = _find_shared_edge(polygons, first, second)
    vertex_count = 0
    for row, edge in ((first, first_edge), (second, second_edge)):
        for offset in range(1, polygons[row, _VERTEX_COUNT_COLUMN]):
            polygons[-1, vertex_count] = _get_vertex_index(polygons, row, edge + offset)
            vertex_count += 1
    polygons[-1, _VERTEX_COUNT_COLUMN] = vertex_count


@inline_device_function
def _get_vertex_index(polygons: np.ndarray, row: int, index: int) -> int:
    """`index` wraps around, and is from -1 to below twice the vertex count. A modulo would be slower."""
    vertex_count = polygons[row, _VERTEX_COUNT_COLUMN]
    if index < 0:
        return polygons[row, index + vertex_count]
    return polygons[row, index - vertex_count if index >= vertex_count else index]
