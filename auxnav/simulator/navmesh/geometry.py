"""Geometric primitives on (x, y, z) tuples in the world frame, in meters. Y is up.

All arithmetic is float32, in Habitat's order of operations. An agent that slides along a wall is exactly on a
polygon edge, so the least significant bit determines which polygon contains it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from auxnav.simulator.jit import inline_device_function

Point = tuple[np.float32, np.float32, np.float32]
Record = Any  # An element of a structured array. numba exposes its fields as attributes.

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
INFINITY = np.float32(np.inf)
_MIN_DETERMINANT = np.float32(1e-6)  # Below this, segments are parallel and triangles are degenerate.


@inline_device_function
def get_point(points: np.ndarray, index: int) -> Point:
    return points[index, 0], points[index, 1], points[index, 2]


@inline_device_function
def set_point(points: np.ndarray, index: int, point: Point) -> None:
    points[index, 0], points[index, 1], points[index, 2] = point


@inline_device_function
def get_edge_vertices(polygon: Record, edge_index: int) -> tuple[Point, Point]:
    next_index = edge_index + 1 if edge_index + 1 < polygon.vertex_count else 0
    return get_point(polygon.vertices, edge_index), get_point(polygon.vertices, next_index)


@inline_device_function
def interpolate_points(a: Point, b: Point, t: np.float32) -> Point:
    return a[0] + (b[0] - a[0]) * t, a[1] + (b[1] - a[1]) * t, a[2] + (b[2] - a[2]) * t


@inline_device_function
def compute_squared_distance(a: Point, b: Point) -> np.float32:
    dx = b[0] - a[0]
    dy = b[1] - a[1]
    dz = b[2] - a[2]
    return dx * dx + dy * dy + dz * dz


@inline_device_function
def compute_distance(a: Point, b: Point) -> np.float32:
    return np.float32(math.sqrt(compute_squared_distance(a, b)))


@inline_device_function
def compute_cross_y(a: Point, b: Point, c: Point) -> np.float32:
    """Return the y component of (b - a) × (c - a), which is positive if `c` is left of the line ab."""
    return (c[0] - a[0]) * (b[2] - a[2]) - (b[0] - a[0]) * (c[2] - a[2])


@inline_device_function
def project_to_segment(point: Point, a: Point, b: Point) -> tuple[Point, np.float32]:
    """Return the point of segment ab nearest to `point`, and the squared distance, both in the XZ plane."""
    edge_x = b[0] - a[0]
    edge_z = b[2] - a[2]
    squared_length = edge_x * edge_x + edge_z * edge_z
    t = edge_x * (point[0] - a[0]) + edge_z * (point[2] - a[2])
    if squared_length > 0:
        t /= squared_length
    nearest = interpolate_points(a, b, min(max(t, ZERO), ONE))
    dx = nearest[0] - point[0]
    dz = nearest[2] - point[2]
    return nearest, dx * dx + dz * dz


@inline_device_function
def intersect_segments(start: Point, target: Point, a: Point, b: Point) -> tuple[Point, np.float32]:
    """Intersect the segment from `start` to `target` with segment ab in the XZ plane.

    Return the point on ab and its squared XZ distance to `target`, or (`start`, INFINITY) if there is none.
    """
    edge_x = b[0] - a[0]
    edge_z = b[2] - a[2]
    step_x = target[0] - start[0]
    step_z = target[2] - start[2]
    offset_x = a[0] - start[0]
    offset_z = a[2] - start[2]
    determinant = edge_x * step_z - edge_z * step_x
    edge_t = (step_x * offset_z - step_z * offset_x) / determinant
    step_t = (edge_x * offset_z - edge_z * offset_x) / determinant
    if abs(determinant) < _MIN_DETERMINANT or not (0 <= edge_t <= 1 and 0 <= step_t <= 1):
        return start, INFINITY
    intersection = interpolate_points(a, b, edge_t)
    dx = target[0] - intersection[0]
    dz = target[2] - intersection[2]
    return intersection, dx * dx + dz * dz


@inline_device_function
def is_inside_polygon(polygon: Record, point: Point) -> bool:
    """Apply the even-odd rule in the XZ plane, with a ray from `point` toward +x."""
    is_inside = False
    for edge_index in range(polygon.vertex_count):
        a, b = get_edge_vertices(polygon, edge_index)
        spans_point_z = (a[2] > point[2]) != (b[2] > point[2])
        if spans_point_z and point[0] < (a[0] - b[0]) * (point[2] - b[2]) / (a[2] - b[2]) + b[0]:
            is_inside = not is_inside
    return is_inside


@inline_device_function
def interpolate_triangle_height(vertices: np.ndarray, point: Point) -> np.float32:
    """Return the y of the triangle `vertices` (3, 3) at the x and z of `point`, or INFINITY outside it.

    A point on an edge is inside.
    """
    a = get_point(vertices, 0)
    b = get_point(vertices, 1)
    c = get_point(vertices, 2)
    # The barycentric weights are not normalized: each is multiplied by `determinant`.
    determinant = compute_cross_y(a, b, c)
    c_weight = compute_cross_y(a, b, point)
    b_weight = compute_cross_y(a, point, c)
    if determinant < 0:
        determinant = -determinant
        c_weight = -c_weight
        b_weight = -b_weight
    if determinant < _MIN_DETERMINANT or c_weight < 0 or b_weight < 0 or c_weight + b_weight > determinant:
        return INFINITY
    return a[1] + ((c[1] - a[1]) * c_weight + (b[1] - a[1]) * b_weight) / determinant
