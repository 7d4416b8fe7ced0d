"""Geometric predicates on (x, y, z) tuples. All are in the XZ plane, except the segment distance."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function

Scalar = Any  # int64 or float32. numba compiles each function for the type that it is called with.
Point = tuple[Scalar, Scalar, Scalar]

# False, as a value for `allow_touching`. numba would compile each function again for the literal.
STRICT = cast(bool, np.False_)

_ZERO = np.float32(0)
_ONE = np.float32(1)


@inline_device_function
def get_point(points: np.ndarray, index: int) -> Point:
    return points[index, 0], points[index, 1], points[index, 2]


@inline_device_function
def project_point(point: Point) -> Point:
    """Return the float32 projection onto the plane y = 0."""
    return np.float32(point[0]), _ZERO, np.float32(point[2])


@inline_device_function
def compute_cross_product(a: Point, b: Point, c: Point) -> Scalar:
    """Return twice the signed area of a triangle. It is negative for a convex vertex `b` of a contour."""
    return (b[0] - a[0]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[0] - a[0])


@inline_device_function
def compute_squared_distance(a: Point, b: Point) -> Scalar:
    dx = b[0] - a[0]
    dz = b[2] - a[2]
    return dx * dx + dz * dz


@inline_device_function
def compute_distance(a: Point, b: Point) -> Scalar:
    return np.sqrt(compute_squared_distance(a, b))


@device_function
def compute_squared_segment_distance(point: Point, start: Point, end: Point) -> Scalar:
    """Return the squared 3D distance from `point` to a segment, all in float32."""
    dx = end[0] - start[0]
    dy = end[1] - start[1]
    dz = end[2] - start[2]
    squared_length = dx * dx + dy * dy + dz * dz
    fraction = dx * (point[0] - start[0]) + dy * (point[1] - start[1]) + dz * (point[2] - start[2])
    if squared_length > 0:
        fraction /= squared_length
    if fraction < 0:
        fraction = _ZERO
    elif fraction > 1:
        fraction = _ONE
    dx = start[0] + fraction * dx - point[0]
    dy = start[1] + fraction * dy - point[1]
    dz = start[2] + fraction * dz - point[2]
    return dx * dx + dy * dy + dz * dz


@device_function
def is_in_cone(contour: np.ndarray, index: int, target: Point, allow_touching: bool) -> bool:
    """Whether the ray from vertex `index` to `target` points into the contour's interior."""
    previous_vertex = get_point(contour, index - 1)
    vertex = get_point(contour, index)
    next_vertex = get_point(contour, (index + 1) % len(contour))
    previous_side = compute_cross_product(vertex, target, previous_vertex)
    next_side = compute_cross_product(target, vertex, next_vertex)
    if compute_cross_product(previous_vertex, vertex, next_vertex) > 0:  # a reflex vertex
        return previous_side < 0 or next_side < 0
    if allow_touching:
        return previous_side <= 0 and next_side <= 0
    return previous_side < 0 and next_side < 0


@device_function
def intersects_contour(
    a: Point, b: Point, contour: np.ndarray, exempt_index: int, allow_touching: bool
) -> bool:
    """Whether the segment from `a` to `b` intersects an edge of `contour`.

    Edges that end at `a`, at `b` or at the vertex `exempt_index` are ignored.
    """
    for index in range(len(contour)):
        next_index = (index + 1) % len(contour)
        c = get_point(contour, index)
        d = get_point(contour, next_index)
        if index == exempt_index or next_index == exempt_index:
            continue
        if _is_endpoint(a, b, c) or _is_endpoint(a, b, d):
            continue
        if (
            compute_cross_product(a, b, c) * compute_cross_product(a, b, d) < 0
            and compute_cross_product(c, d, a) * compute_cross_product(c, d, b) < 0
        ):
            return True
        if not allow_touching and (
            _is_on_segment(a, b, c)
            or _is_on_segment(a, b, d)
            or _is_on_segment(c, d, a)
            or _is_on_segment(c, d, b)
        ):
            return True
    return False


@inline_device_function
def _is_endpoint(start: Point, end: Point, point: Point) -> bool:
    return compute_squared_distance(start, point) == 0 or compute_squared_distance(end, point) == 0


@inline_device_function
def _is_on_segment(start: Point, end: Point, point: Point) -> bool:
    if compute_cross_product(start, end, point) != 0:
        return False
    if start[0] != end[0]:
        return (point[0] - start[0]) * (point[0] - end[0]) <= 0
    return (point[2] - start[2]) * (point[2] - end[2]) <= 0
