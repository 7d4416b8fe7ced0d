"""Geodesic distance: the funnel algorithm over the A* polygon corridor, as in Detour's `findStraightPath`."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.navmesh.astar import find_corridor, get_portal
from auxnav.simulator.navmesh.geometry import (
    INFINITY,
    ZERO,
    Point,
    Record,
    compute_cross_y,
    compute_distance,
    compute_squared_distance,
    get_edge_vertices,
    get_point,
    interpolate_points,
    is_inside_polygon,
    project_to_segment,
    set_point,
)
from auxnav.simulator.navmesh.nearest_polygon import INVALID_POLYGON, find_nearest_polygon
from auxnav.simulator.navmesh.serialization import Navmesh

MAX_PATH_POINT_COUNT = 256
_SQUARED_COINCIDENCE_TOLERANCE = np.float32(1 / 16384) ** 2
_SQUARED_PORTAL_TOLERANCE = np.float32(0.001) ** 2
_RELATIVE_TOLERANCE = 1e-5
_NO_PORTAL = -1


@device_function
def _clamp_to_polygon(polygon: Record, point: Point) -> Point:
    """Return `point` if `polygon` contains it in the XZ plane, otherwise the nearest point on an edge."""
    if is_inside_polygon(polygon, point):
        return point
    nearest = point
    min_squared_distance = INFINITY
    for edge_index in range(polygon.vertex_count):
        a, b = get_edge_vertices(polygon, edge_index)
        candidate, squared_distance = project_to_segment(point, a, b)
        if squared_distance < min_squared_distance:
            nearest = candidate
            min_squared_distance = squared_distance
    return nearest


@inline_device_function
def _is_coincident(a: Point, b: Point) -> np.bool_:
    return compute_squared_distance(a, b) < _SQUARED_COINCIDENCE_TOLERANCE


@inline_device_function
def _is_approximately_equal(a: Point, b: Point) -> bool:
    """Compare each coordinate with _RELATIVE_TOLERANCE, which is absolute for magnitudes below 1."""
    for axis in range(3):
        magnitude = abs(a[axis]) + abs(b[axis]) if a[axis] != 0 and b[axis] != 0 else 0
        if not abs(a[axis] - b[axis]) < _RELATIVE_TOLERANCE * max(magnitude, 1):
            return False
    return True


@device_function
def _find_straight_path(
    navmesh: Navmesh,
    corridor: np.ndarray,
    corridor_length: int,
    start: Point,
    goal: Point,
    path_points: np.ndarray,
) -> int:
    """Write the shortest path within `corridor` to `path_points`, and return the number of points.

    Portal k is the edge between corridor polygons k and k + 1. The last portal has both vertices at `goal`.
    """
    apex = _clamp_to_polygon(navmesh.polygons[corridor[0]], start)
    goal = _clamp_to_polygon(navmesh.polygons[corridor[corridor_length - 1]], goal)
    set_point(path_points, int64(0), apex)
    point_count = 1

    # The funnel's two sides, and the portals that they come from.
    left = apex
    right = apex
    left_index = 0
    right_index = 0
    portal_index = 0
    while portal_index <= corridor_length and point_count < MAX_PATH_POINT_COUNT:
        portal_left = goal
        portal_right = goal
        if portal_index + 1 < corridor_length:
            polygon = navmesh.polygons[corridor[portal_index]]
            portal_left, portal_right = get_portal(polygon, corridor[portal_index + 1])
            if (
                portal_index == 0
                and project_to_segment(apex, portal_left, portal_right)[1] < _SQUARED_PORTAL_TOLERANCE
            ):
                portal_index += 1
                continue

        # Narrow the funnel. If one side crosses the other, the other side's vertex is the next apex.
        next_apex = goal
        next_apex_index = corridor_length if portal_index == corridor_length else _NO_PORTAL
        if next_apex_index < 0 and compute_cross_y(apex, right, portal_right) <= 0:
            if _is_coincident(apex, right) or compute_cross_y(apex, left, portal_right) > 0:
                right = portal_right
                right_index = portal_index
            else:
                next_apex = left
                next_apex_index = left_index
        if next_apex_index < 0 and compute_cross_y(apex, left, portal_left) >= 0:
            if _is_coincident(apex, left) or compute_cross_y(apex, right, portal_left) < 0:
                left = portal_left
                left_index = portal_index
            else:
                next_apex = right
                next_apex_index = right_index

        if next_apex_index >= 0:
            if not _is_coincident(get_point(path_points, point_count - 1), next_apex):
                set_point(path_points, point_count, next_apex)
                point_count += 1
            apex = next_apex
            left = next_apex
            right = next_apex
            left_index = next_apex_index
            right_index = next_apex_index
            portal_index = next_apex_index
        portal_index += 1
    return point_count


@device_function
def find_path(
    navmesh: Navmesh,
    start: Point,
    goal: Point,
    lookahead_m: np.float32,
    nodes: np.ndarray,
    node_indices: np.ndarray,
    heap: np.ndarray,
    path_points: np.ndarray,
) -> tuple[np.float32, Point]:
    """Return the geodesic distance in meters, and the waypoint at `lookahead_m` along the path.

    The distance is INFINITY if there is no path. The waypoint is `goal` then, and also on a shorter path.
    """
    start_polygon_index, snapped_start = find_nearest_polygon(navmesh, start)
    goal_polygon_index, snapped_goal = find_nearest_polygon(navmesh, goal)
    if start_polygon_index == INVALID_POLYGON or goal_polygon_index == INVALID_POLYGON:
        return INFINITY, goal
    if _is_approximately_equal(snapped_start, snapped_goal):
        return ZERO, goal
    if navmesh.polygons[start_polygon_index].island != navmesh.polygons[goal_polygon_index].island:
        return INFINITY, goal

    corridor_length = find_corridor(
        navmesh,
        start_polygon_index,
        snapped_start,
        goal_polygon_index,
        snapped_goal,
        nodes,
        node_indices,
        heap,
    )
    if corridor_length == 0:
        return INFINITY, goal
    point_count = _find_straight_path(navmesh, heap, corridor_length, start, goal, path_points)
    if point_count == MAX_PATH_POINT_COUNT:
        return INFINITY, goal

    path_length_m = ZERO
    waypoint = goal
    for point_index in range(1, point_count):
        a = get_point(path_points, point_index - 1)
        b = get_point(path_points, point_index)
        segment_length_m = compute_distance(a, b)
        if path_length_m <= lookahead_m < path_length_m + segment_length_m:
            waypoint = interpolate_points(a, b, (lookahead_m - path_length_m) / segment_length_m)
        path_length_m += segment_length_m
    return path_length_m, waypoint
