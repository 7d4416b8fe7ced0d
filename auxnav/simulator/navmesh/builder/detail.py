"""The detail mesh: triangles that follow the floor's height within each polygon."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, inline_device_function
from auxnav.simulator.navmesh.builder.delaunay import triangulate_points
from auxnav.simulator.navmesh.builder.detail_outline import (
    MAX_DETAIL_VERTICES,
    sample_outline,
    triangulate_outline,
)
from auxnav.simulator.navmesh.builder.geometry import (
    Point,
    compute_cross_product,
    compute_squared_segment_distance,
    get_point,
    project_point,
)
from auxnav.simulator.navmesh.builder.grid import Grid
from auxnav.simulator.navmesh.builder.heights import HeightPatch, create_height_patch, sample_height
from auxnav.simulator.navmesh.builder.polygons import PolygonMesh
from auxnav.simulator.navmesh.builder.settings import (
    CELL_HEIGHT_M,
    CELL_SCALE_M,
    CELL_SIZE_M,
    MAX_SAMPLE_ERROR_M,
    SAMPLE_SPACING_M,
)
from auxnav.simulator.navmesh.builder.surface import Surface

_MAX_DETAIL_TRIANGLES = 255
# habitat-sim compares a squared distance with half the spacing, so the minimum inset is 0.39 m.
_MIN_SQUARED_INSET = SAMPLE_SPACING_M / np.float32(2)
_JITTER_X_MULTIPLIER = 0xB343
_JITTER_Z_MULTIPLIER = 0x3841
_BARYCENTRIC_TOLERANCE = np.float32(1e-4)
_SQUARED_OUTLINE_TOLERANCE = np.float32(0.001) * np.float32(0.001)
_NO_SAMPLE = -1


class PolygonDetail(NamedTuple):
    vertices: np.ndarray  # (N, 3) float32 world frame, raised by one cell height; polygon vertices first
    triangles: np.ndarray  # (T, 3) indices into `vertices`
    boundary_flags: np.ndarray  # (T,) uint8; bit 2k is set if edge k is on the polygon's boundary


def build_detail_mesh(
    mesh: PolygonMesh, surface: Surface, regions: np.ndarray, grid: Grid
) -> list[PolygonDetail]:
    origin = grid.low + np.array([0, CELL_HEIGHT_M, 0], np.float32)
    details = []
    for polygon, region_id in zip(mesh.polygons, mesh.region_ids, strict=True):
        vertex_cells = mesh.vertices[polygon]
        patch = create_height_patch(vertex_cells, region_id, surface, regions, grid)
        points, triangles = _triangulate_polygon(vertex_cells.astype(np.float32) * CELL_SCALE_M, patch)
        vertices = points + origin
        boundary_flags = np.zeros(len(triangles), np.uint8)
        _mark_boundary_edges(vertices, len(polygon), triangles, boundary_flags)
        details.append(PolygonDetail(vertices, triangles, boundary_flags))
    return details


def _triangulate_polygon(polygon_vertices: np.ndarray, patch: HeightPatch) -> tuple[np.ndarray, np.ndarray]:
    """Insert the interior sample with the largest height error until all are within the limit.

    `polygon_vertices` and the returned points are in meters from the grid's minimum.
    """
    points, outline = sample_outline(polygon_vertices, patch)
    triangles = triangulate_outline(points, outline, len(polygon_vertices))
    samples = np.empty((patch.floors.size, 3), np.float32)
    samples = samples[: _sample_interior(polygon_vertices, *patch, samples)]
    while len(samples) and len(points) < MAX_DETAIL_VERTICES:
        max_error_index = _find_max_error_sample(samples, points, triangles)
        if max_error_index == _NO_SAMPLE:
            break
        points = np.vstack([points, samples[max_error_index]])
        samples = np.delete(samples, max_error_index, axis=0)
        triangles = triangulate_points(points, outline)
    return points, triangles[:_MAX_DETAIL_TRIANGLES]


@compile_kernel
def _sample_interior(
    polygon_vertices: np.ndarray, min_x: int, min_z: int, floors: np.ndarray, samples: np.ndarray
) -> int:
    """Write the floor's points on a jittered lattice inside the polygon, and return their count."""
    min_y = polygon_vertices[0, 1]
    max_y = min_y
    for vertex_index in range(len(polygon_vertices)):
        min_y = min(min_y, polygon_vertices[vertex_index, 1])
        max_y = max(max_y, polygon_vertices[vertex_index, 1])
    center_y = (min_y + max_y) * np.float32(0.5)
    depth, width = floors.shape
    steps_per_cell = CELL_SIZE_M / SAMPLE_SPACING_M
    sample_count = 0
    for step_z in range(int(min_z * steps_per_cell), math.ceil((min_z + depth) * steps_per_cell)):
        for step_x in range(int(min_x * steps_per_cell), math.ceil((min_x + width) * steps_per_cell)):
            point = (np.float32(step_x) * SAMPLE_SPACING_M, center_y, np.float32(step_z) * SAMPLE_SPACING_M)
            if _is_interior(polygon_vertices, point):
                samples[sample_count, 0] = point[0] + _compute_jitter(sample_count * _JITTER_X_MULTIPLIER)
                samples[sample_count, 1] = sample_height(floors, min_x, min_z, point)
                samples[sample_count, 2] = point[2] + _compute_jitter(sample_count * _JITTER_Z_MULTIPLIER)
                sample_count += 1
    return sample_count


@inline_device_function
def _compute_jitter(hash_value: int) -> np.float32:
    """Map the low 16 bits of `hash_value` to ±0.1 cells, in meters."""
    signed_fraction = np.float32(hash_value & 0xFFFF) / np.float32(0xFFFF) * np.float32(2) - np.float32(1)
    return signed_fraction * CELL_SIZE_M * np.float32(0.1)


@device_function
def _is_interior(polygon_vertices: np.ndarray, point: Point) -> bool:
    """Whether `point` is inside the polygon by the even-odd rule, and beyond the minimum inset."""
    is_inside = False
    for vertex_index in range(len(polygon_vertices)):
        start = get_point(polygon_vertices, vertex_index - 1)
        end = get_point(polygon_vertices, vertex_index)
        if (
            _compute_squared_edge_distance(polygon_vertices, vertex_index - 1, vertex_index, point)
            < _MIN_SQUARED_INSET
        ):
            return False
        if (start[2] > point[2]) != (end[2] > point[2]):
            is_inside ^= (compute_cross_product(start, end, point) > 0) == (end[2] > start[2])
    return is_inside


@device_function
def _compute_squared_edge_distance(
    polygon_vertices: np.ndarray, start: int, end: int, point: Point
) -> np.float32:
    return compute_squared_segment_distance(
        project_point(point),
        project_point(get_point(polygon_vertices, start)),
        project_point(get_point(polygon_vertices, end)),
    )


@compile_kernel
def _find_max_error_sample(samples: np.ndarray, points: np.ndarray, triangles: np.ndarray) -> int:
    """Return the sample that is vertically farthest from the triangles, if beyond the error limit."""
    max_error_index = _NO_SAMPLE
    max_error = MAX_SAMPLE_ERROR_M
    for index in range(len(samples)):
        error = np.float32(np.inf)
        for triangle_index in range(len(triangles)):
            a = get_point(points, triangles[triangle_index, 0])
            b = get_point(points, triangles[triangle_index, 1])
            c = get_point(points, triangles[triangle_index, 2])
            error = min(error, _compute_height_error(get_point(samples, index), a, b, c))
            if error <= max_error:
                break
        if max_error < error < np.inf:
            max_error_index = index
            max_error = error
    return max_error_index


@inline_device_function
def _compute_height_error(point: Point, a: Point, b: Point, c: Point) -> np.float32:
    """Return the vertical distance from `point` to a triangle, or infinity if it is not above or below it."""
    b_b = _compute_dot_product(a, b, b)
    b_c = _compute_dot_product(a, b, c)
    c_c = _compute_dot_product(a, c, c)
    b_point = _compute_dot_product(a, b, point)
    c_point = _compute_dot_product(a, c, point)
    scale = np.float32(1) / (c_c * b_b - b_c * b_c)
    c_weight = (b_b * c_point - b_c * b_point) * scale
    b_weight = (c_c * b_point - b_c * c_point) * scale
    if (
        c_weight >= -_BARYCENTRIC_TOLERANCE
        and b_weight >= -_BARYCENTRIC_TOLERANCE
        and c_weight + b_weight <= np.float32(1) + _BARYCENTRIC_TOLERANCE
    ):
        return abs(a[1] + (c[1] - a[1]) * c_weight + (b[1] - a[1]) * b_weight - point[1])
    return np.float32(np.inf)


@inline_device_function
def _compute_dot_product(origin: Point, first: Point, second: Point) -> np.float32:
    return (first[0] - origin[0]) * (second[0] - origin[0]) + (first[2] - origin[2]) * (second[2] - origin[2])


@compile_kernel
def _mark_boundary_edges(
    vertices: np.ndarray, polygon_vertex_count: int, triangles: np.ndarray, flags: np.ndarray
) -> None:
    """Flag each triangle edge whose vertices are both within 1 mm of one polygon edge."""
    for triangle_index in range(len(triangles)):
        for edge_index in range(3):
            first = get_point(vertices, triangles[triangle_index, edge_index])
            second = get_point(vertices, triangles[triangle_index, (edge_index + 1) % 3])
            for end in range(polygon_vertex_count):
                start = (end - 1) % polygon_vertex_count
                if (
                    _compute_squared_edge_distance(vertices, start, end, first) < _SQUARED_OUTLINE_TOLERANCE
                    and _compute_squared_edge_distance(vertices, start, end, second)
                    < _SQUARED_OUTLINE_TOLERANCE
                ):
                    flags[triangle_index] |= 1 << (2 * edge_index)
