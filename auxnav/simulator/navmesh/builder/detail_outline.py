"""Adds vertices where a polygon's edges deviate from the floor, and triangulates the resulting outline."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, int64
from auxnav.simulator.navmesh.builder.geometry import (
    Point,
    compute_distance,
    compute_squared_segment_distance,
    get_point,
)
from auxnav.simulator.navmesh.builder.heights import HeightPatch, sample_height
from auxnav.simulator.navmesh.builder.settings import MAX_SAMPLE_ERROR_M, SAMPLE_SPACING_M

MAX_DETAIL_VERTICES = 127
_MAX_EDGE_STEPS = 31


def sample_outline(polygon_vertices: np.ndarray, patch: HeightPatch) -> tuple[np.ndarray, np.ndarray]:
    """Return the points (N, 3), with `polygon_vertices` first, and their indices in outline order."""
    points = np.empty((MAX_DETAIL_VERTICES, 3), np.float32)
    points[: len(polygon_vertices)] = polygon_vertices
    outline = np.empty(MAX_DETAIL_VERTICES, np.int64)
    samples = np.empty((_MAX_EDGE_STEPS + 1, 3), np.float32)
    keep_mask = np.empty(_MAX_EDGE_STEPS + 1, np.bool_)
    point_count = _sample_edges(len(polygon_vertices), *patch, samples, keep_mask, points, outline)
    return points[:point_count], outline[:point_count]


@compile_kernel
def _sample_edges(
    polygon_vertex_count: int,
    min_x: int,
    min_z: int,
    floors: np.ndarray,
    samples: np.ndarray,
    keep_mask: np.ndarray,
    points: np.ndarray,
    outline: np.ndarray,
) -> int:
    point_count = polygon_vertex_count
    outline_size = 0
    for vertex_index in range(polygon_vertex_count):
        previous_index = (vertex_index - 1) % polygon_vertex_count
        start = get_point(points, previous_index)
        end = get_point(points, vertex_index)
        # Both polygons at an edge must sample it in the same direction to get the same points.
        is_reversed = start[2] > end[2] if start[0] == end[0] else start[0] > end[0]
        if is_reversed:
            start = get_point(points, vertex_index)
            end = get_point(points, previous_index)
        step_count = min(1 + int(compute_distance(start, end) / SAMPLE_SPACING_M), _MAX_EDGE_STEPS)
        step_count = max(min(step_count, MAX_DETAIL_VERTICES - 1 - point_count), 1)
        for step in range(step_count + 1):
            point = _interpolate_points(start, end, np.float32(step) / np.float32(step_count))
            samples[step, 0] = point[0]
            samples[step, 1] = sample_height(floors, min_x, min_z, point)
            samples[step, 2] = point[2]
        _simplify_samples(samples, step_count, keep_mask)

        outline[outline_size] = previous_index
        outline_size += 1
        for offset in range(1, step_count):
            step = step_count - offset if is_reversed else offset
            if keep_mask[step]:
                for axis in range(3):
                    points[point_count, axis] = samples[step, axis]
                outline[outline_size] = point_count
                outline_size += 1
                point_count += 1
    return point_count


@device_function
def _interpolate_points(start: Point, end: Point, fraction: np.float32) -> Point:
    return (
        start[0] + (end[0] - start[0]) * fraction,
        start[1] + (end[1] - start[1]) * fraction,
        start[2] + (end[2] - start[2]) * fraction,
    )


@device_function
def _simplify_samples(samples: np.ndarray, last_index: int, keep_mask: np.ndarray) -> None:
    """Mark in `keep_mask` the Douglas-Peucker simplification of samples 0 to `last_index`."""
    for index in range(last_index + 1):
        keep_mask[index] = index == last_index
    start = int64(0)
    while start < last_index:
        end = start + 1
        while not keep_mask[end]:
            end += 1
        max_error_index = start
        max_error = MAX_SAMPLE_ERROR_M * MAX_SAMPLE_ERROR_M
        for index in range(start + 1, end):
            error = compute_squared_segment_distance(
                get_point(samples, index), get_point(samples, start), get_point(samples, end)
            )
            if error > max_error:
                max_error_index = index
                max_error = error
        if max_error_index == start:
            start = end
        else:
            keep_mask[max_error_index] = True


def triangulate_outline(points: np.ndarray, outline: np.ndarray, polygon_vertex_count: int) -> np.ndarray:
    """Return (N - 2, 3) indices into `points`: a strip from the polygon vertex with the smallest ear."""
    triangles = np.empty((len(outline) - 2, 3), np.int64)
    _create_strip(points[outline], outline < polygon_vertex_count, triangles)
    return outline[triangles]


@compile_kernel
def _create_strip(outline: np.ndarray, is_polygon_vertex: np.ndarray, triangles: np.ndarray) -> None:
    point_count = len(outline)
    first = int64(0)
    min_perimeter = np.float32(np.inf)
    for index in range(point_count):
        previous_point = get_point(outline, index - 1)
        point = get_point(outline, index)
        next_point = get_point(outline, (index + 1) % point_count)
        perimeter = compute_distance(previous_point, point) + compute_distance(point, next_point)
        perimeter += compute_distance(next_point, previous_point)
        if is_polygon_vertex[index] and perimeter < min_perimeter:
            first = index
            min_perimeter = perimeter
    left = (first + 1) % point_count
    right = (first - 1) % point_count
    triangles[0, 0] = first
    triangles[0, 1] = left
    triangles[0, 2] = right
    for triangle_index in range(1, point_count - 2):
        triangles[triangle_index, 0] = left
        triangles[triangle_index, 2] = right
        left_point = get_point(outline, left)
        right_point = get_point(outline, right)
        next_left = get_point(outline, (left + 1) % point_count)
        next_right = get_point(outline, (right - 1) % point_count)
        left_length = compute_distance(left_point, next_left) + compute_distance(next_left, right_point)
        right_length = compute_distance(left_point, next_right) + compute_distance(next_right, right_point)
        if left_length < right_length:
            left = (left + 1) % point_count
            triangles[triangle_index, 1] = left
        else:
            right = (right - 1) % point_count
            triangles[triangle_index, 1] = right
