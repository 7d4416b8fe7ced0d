"""Delaunay triangulation of the points of a convex polygon, by advancing inward from its outline.

Points on a regular grid are often cocircular. The tolerances and the order of the edges break those ties
as in habitat-sim, which a general-purpose library would not do.
"""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, int64
from auxnav.simulator.navmesh.builder.geometry import (
    Point,
    compute_cross_product,
    compute_distance,
    get_point,
)

_MIN_CROSS = np.float32(1e-5)
_OUTER_RADIUS_FACTOR = np.float32(1) + np.float32(0.001)
_INNER_RADIUS_FACTOR = np.float32(1) - np.float32(0.001)
_NO_POINT = -1
# States of a directed edge, other than the index of the face on its left.
_ABSENT = -1
_UNASSIGNED = -2
_EXTERIOR = -3


def triangulate_points(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Return (T, 3) indices into `points` (N, 3). `outline` lists the points on the boundary in order."""
    point_count = len(points)
    left_faces = np.full((point_count, point_count), _ABSENT, np.int64)
    edges = np.empty((point_count * point_count, 2), np.int64)
    edge_count, face_count = _create_faces(points, outline, left_faces, edges)
    triangles = np.full((face_count, 3), _NO_POINT, np.int64)
    return triangles[: _collect_triangles(left_faces, edges[:edge_count], triangles)]


@compile_kernel
def _create_faces(
    points: np.ndarray, outline: np.ndarray, left_faces: np.ndarray, edges: np.ndarray
) -> tuple[int, int]:
    """Assign a face to each side of each edge, in order of creation. Return the edge and face counts."""
    edge_count = len(outline)
    for index in range(edge_count):
        edges[index, 0] = outline[index - 1]
        edges[index, 1] = outline[index]
        left_faces[outline[index - 1], outline[index]] = _EXTERIOR
        left_faces[outline[index], outline[index - 1]] = _UNASSIGNED
    face_count = 0
    index = 0
    while index < edge_count:
        # An edge is created with its left face assigned, so only its reverse can be unassigned.
        start = edges[index, 1]
        end = edges[index, 0]
        index += 1
        if left_faces[start, end] != _UNASSIGNED:
            continue
        apex = _find_apex(points, edges[:edge_count], start, end)
        if apex == _NO_POINT:
            left_faces[start, end] = _EXTERIOR
            continue
        left_faces[start, end] = face_count
        for first, second in ((apex, start), (end, apex)):
            if left_faces[first, second] == _ABSENT:
                edges[edge_count, 0] = first
                edges[edge_count, 1] = second
                edge_count += 1
                left_faces[first, second] = face_count
                left_faces[second, first] = _UNASSIGNED
            elif left_faces[first, second] == _UNASSIGNED:
                left_faces[first, second] = face_count
        face_count += 1
    return edge_count, face_count


@device_function
def _find_apex(points: np.ndarray, edges: np.ndarray, start: int, end: int) -> int:
    """Return the point left of the edge whose circumcircle with it is empty, or _NO_POINT."""
    start_point = get_point(points, start)
    end_point = get_point(points, end)
    apex = int64(_NO_POINT)
    center = start_point
    radius = np.float32(np.inf)
    for index in range(len(points)):
        point = get_point(points, index)
        if not compute_cross_product(start_point, end_point, point) > _MIN_CROSS:
            continue
        distance = compute_distance(center, point)
        if distance > radius * _OUTER_RADIUS_FACTOR:
            continue
        if distance < radius * _INNER_RADIUS_FACTOR or not (
            _intersects_any_edge(points, edges, start, index)
            or _intersects_any_edge(points, edges, end, index)
        ):
            apex = index
            center, radius = _compute_circumcircle(start_point, end_point, point)
    return apex


@device_function
def _compute_circumcircle(a: Point, b: Point, c: Point) -> tuple[Point, np.float32]:
    """Return the center and radius for a triangle with positive area."""
    bx = b[0] - a[0]
    bz = b[2] - a[2]
    cx = c[0] - a[0]
    cz = c[2] - a[2]
    b_squared = bx * bx + bz * bz
    c_squared = cx * cx + cz * cz
    denominator = np.float32(2) * compute_cross_product(a, b, c)
    x = (b_squared * cz - c_squared * bz) / denominator
    z = (c_squared * bx - b_squared * cx) / denominator
    return (a[0] + x, a[1], a[2] + z), np.sqrt(x * x + z * z)


@device_function
def _intersects_any_edge(points: np.ndarray, edges: np.ndarray, start: int, end: int) -> bool:
    c = get_point(points, start)
    d = get_point(points, end)
    for index in range(len(edges)):
        first = edges[index, 0]
        second = edges[index, 1]
        if first != start and first != end and second != start and second != end:
            a = get_point(points, first)
            b = get_point(points, second)
            c_side = compute_cross_product(a, b, c)
            d_side = compute_cross_product(a, b, d)
            a_side = compute_cross_product(c, d, a)
            if c_side * d_side < 0 and a_side * (a_side + c_side - d_side) < 0:
                return True
    return False


@compile_kernel
def _collect_triangles(left_faces: np.ndarray, edges: np.ndarray, triangles: np.ndarray) -> int:
    """Write each complete face to `triangles`, starting at its first edge, and return their count."""
    for index in range(len(edges)):
        for side in range(2):
            start = edges[index, side]
            end = edges[index, 1 - side]
            face_index = left_faces[end, start]
            if face_index < 0:
                continue
            if triangles[face_index, 0] == _NO_POINT:
                triangles[face_index, 0] = start
                triangles[face_index, 1] = end
            elif triangles[face_index, 0] == end:
                triangles[face_index, 2] = start
            elif triangles[face_index, 1] == start:
                triangles[face_index, 2] = end
    triangle_count = len(triangles)
    face_index = 0
    while face_index < triangle_count:
        if triangles[face_index, 2] == _NO_POINT:
            triangle_count -= 1
            for vertex_index in range(3):
                triangles[face_index, vertex_index] = triangles[triangle_count, vertex_index]
        else:
            face_index += 1
    return triangle_count
