"""Motion constrained to the navmesh: habitat-sim's `try_step`, built on Detour's `moveAlongSurface`."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.navmesh.astar import add_node, find_node
from auxnav.simulator.navmesh.geometry import (
    HALF,
    INFINITY,
    ONE,
    ZERO,
    Point,
    Record,
    compute_distance,
    get_edge_vertices,
    get_point,
    interpolate_points,
    intersect_segments,
    is_inside_polygon,
    project_to_segment,
)
from auxnav.simulator.navmesh.nearest_polygon import INVALID_POLYGON, find_nearest_polygon, project_to_polygon
from auxnav.simulator.navmesh.serialization import NO_NEIGHBOR, Navmesh

_MAX_NODE_COUNT = 64
_MAX_QUEUE_SIZE = 48
_SEARCH_MARGIN_M = np.float32(0.001)
_CENTROID_OFFSET_M = np.float32(1e-4)


@device_function
def _move_along_surface(
    navmesh: Navmesh,
    start_polygon_index: int,
    start: Point,
    target: Point,
    sliding: bool,
    nodes: np.ndarray,
    node_indices: np.ndarray,
    queue: np.ndarray,
) -> tuple[int, Point]:
    """Search breadth first for the polygon that contains `target`, and return its index and `target`.

    If no polygon does, return the visited boundary point that is nearest to `target`, with its polygon.
    """
    search_center = interpolate_points(start, target, HALF)
    search_radius = compute_distance(start, target) * HALF + _SEARCH_MARGIN_M
    node_count = int64(0)
    add_node(start_polygon_index, nodes, node_indices, node_count, start)
    node_count += 1
    nodes[0].is_queued = 1
    queue[0] = start_polygon_index
    queue_head = 0
    queue_tail = 1

    end_polygon_index = INVALID_POLYGON
    end = start
    min_squared_distance = INFINITY
    while queue_head < queue_tail:
        polygon_index = int(queue[queue_head])
        queue_head += 1
        polygon = navmesh.polygons[polygon_index]
        if is_inside_polygon(polygon, target):
            return polygon_index, target
        for vertex_index in range(polygon.vertex_count):
            edge_index = vertex_index - 1 if vertex_index else polygon.vertex_count - 1
            a, b = get_edge_vertices(polygon, edge_index)
            neighbor_index = int(polygon.neighbors[edge_index])
            if neighbor_index == NO_NEIGHBOR:
                if sliding:
                    candidate, squared_distance = project_to_segment(target, a, b)
                else:
                    candidate, squared_distance = intersect_segments(start, target, a, b)
                if squared_distance < min_squared_distance:
                    end_polygon_index = polygon_index
                    end = candidate
                    min_squared_distance = squared_distance
                continue

            node_index = find_node(neighbor_index, nodes, node_indices, node_count)
            if node_index < 0:
                if node_count == _MAX_NODE_COUNT:
                    continue
                add_node(neighbor_index, nodes, node_indices, node_count, start)
                node_index = node_count
                node_count += 1
            if nodes[node_index].is_queued or queue_tail - queue_head == _MAX_QUEUE_SIZE:
                continue
            if sliding:
                is_reachable = project_to_segment(search_center, a, b)[1] <= search_radius * search_radius
            else:
                is_reachable = intersect_segments(start, target, a, b)[1] < INFINITY
            if is_reachable:
                nodes[node_index].is_queued = 1
                queue[queue_tail] = neighbor_index
                queue_tail += 1
    return end_polygon_index, end


@inline_device_function
def _offset_toward_centroid(polygon: Record, point: Point) -> Point:
    """Move `point` toward the mean of the polygon's vertices by at most _CENTROID_OFFSET_M."""
    sum_x = ZERO
    sum_y = ZERO
    sum_z = ZERO
    for vertex_index in range(polygon.vertex_count):
        vertex = get_point(polygon.vertices, vertex_index)
        sum_x += vertex[0]
        sum_y += vertex[1]
        sum_z += vertex[2]
    vertex_count = np.float32(polygon.vertex_count)
    centroid = (sum_x / vertex_count, sum_y / vertex_count, sum_z / vertex_count)
    t = min(_CENTROID_OFFSET_M / compute_distance(point, centroid), ONE)
    return interpolate_points(point, centroid, t)


@device_function
def try_step(
    navmesh: Navmesh,
    start: Point,
    target: Point,
    sliding: bool,
    nodes: np.ndarray,
    node_indices: np.ndarray,
    queue: np.ndarray,
) -> Point:
    """Return the agent's position after it attempts to move from `start` to `target`.

    If `sliding` is False, the agent stops at the boundary, as in habitat-sim 0.3.3 and earlier, on which the
    challenges ran. Version 0.3.4 sometimes slides although sliding is disabled.
    """
    start_polygon_index, snapped_start = find_nearest_polygon(navmesh, start)
    target_polygon_index = find_nearest_polygon(navmesh, target)[0]
    if start_polygon_index == INVALID_POLYGON or target_polygon_index == INVALID_POLYGON:
        return start
    island_id = navmesh.polygons[start_polygon_index].island
    if navmesh.polygons[target_polygon_index].island != island_id:
        return start

    end_polygon_index, end = _move_along_surface(
        navmesh, start_polygon_index, snapped_start, target, sliding, nodes, node_indices, queue
    )
    if end_polygon_index == INVALID_POLYGON:
        return start
    polygon = navmesh.polygons[end_polygon_index]
    if is_inside_polygon(polygon, end):
        end = project_to_polygon(navmesh, polygon, end)

    # A point on the boundary can snap to another island, which the next step would then start from.
    nearest_polygon_index = find_nearest_polygon(navmesh, end)[0]
    if (
        nearest_polygon_index == INVALID_POLYGON
        or navmesh.polygons[nearest_polygon_index].island != island_id
    ):
        return _offset_toward_centroid(polygon, end)
    return end
