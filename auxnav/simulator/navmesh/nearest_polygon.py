"""Nearest-polygon queries, as in Detour's `findNearestPoly` and habitat-sim's `snap_point`."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function
from auxnav.simulator.navmesh.geometry import (
    INFINITY,
    ONE,
    ZERO,
    Point,
    Record,
    compute_squared_distance,
    get_point,
    interpolate_triangle_height,
    is_inside_polygon,
    project_to_segment,
)
from auxnav.simulator.navmesh.serialization import Navmesh

INVALID_POLYGON = -1

# Half extents of Habitat's query box.
_HORIZONTAL_EXTENT_M = np.float32(2)
_VERTICAL_EXTENT_M = np.float32(4)

_LOCAL_RADIUS_M = np.float32(0.26)
_QUANTIZATION_MARGIN_M = np.float32(0.1)  # The BV tree's boxes are quantized to 5 cm.
_NAN = np.float32(np.nan)


@device_function
def _project_to_detail_edges(
    navmesh: Navmesh, polygon: Record, point: Point, boundary_only: np.bool_
) -> Point:
    """Return the point on the edges of the polygon's detail mesh that is nearest in the XZ plane."""
    nearest = point
    min_squared_distance = INFINITY
    for triangle_index in range(polygon.first_triangle, polygon.end_triangle):
        triangle = navmesh.triangles[triangle_index]
        for vertex_index in range(3):
            edge_index = vertex_index - 1 if vertex_index else 2
            if boundary_only and not (triangle.boundary_flags >> (2 * edge_index)) & 1:
                continue
            candidate, squared_distance = project_to_segment(
                point, get_point(triangle.vertices, edge_index), get_point(triangle.vertices, vertex_index)
            )
            if squared_distance < min_squared_distance:
                nearest = candidate
                min_squared_distance = squared_distance
    return nearest


@device_function
def project_to_polygon(navmesh: Navmesh, polygon: Record, point: Point) -> Point:
    """Return `point` with its y set to the detail mesh's. `polygon` must contain `point` in the XZ plane."""
    for triangle_index in range(polygon.first_triangle, polygon.end_triangle):
        height = interpolate_triangle_height(navmesh.triangles[triangle_index].vertices, point)
        if height < INFINITY:
            return point[0], height, point[2]
    return point[0], _project_to_detail_edges(navmesh, polygon, point, np.bool_(False))[1], point[2]


@inline_device_function
def _quantize_interval(bounds: Record, axis: int, center: np.float32, extent: np.float32) -> tuple[int, int]:
    """Return `center` ± `extent` along `axis` in BV tree units, rounded outward to even and odd."""
    low = bounds.low[axis]
    high = bounds.high[axis]
    quantized_min = int(bounds.scale * (min(max(center - extent, low), high) - low))
    quantized_max = int(bounds.scale * (min(max(center + extent, low), high) - low) + ONE)
    return quantized_min & 0xFFFE, quantized_max | 1


@device_function
def find_nearest_polygon(navmesh: Navmesh, point: Point) -> tuple[int, Point]:
    """Return the nearest walkable polygon's index and the nearest point on it, or INVALID_POLYGON and NaN."""
    # Most points are within _LOCAL_RADIUS_M of the navmesh, where a small query box gives the same result.
    polygon_index, nearest, squared_distance = _search_bv_tree(
        navmesh, point, _LOCAL_RADIUS_M + _QUANTIZATION_MARGIN_M
    )
    if not squared_distance < _LOCAL_RADIUS_M * _LOCAL_RADIUS_M:
        polygon_index, nearest, squared_distance = _search_bv_tree(navmesh, point, _HORIZONTAL_EXTENT_M)
    return polygon_index, nearest


@device_function
def _search_bv_tree(
    navmesh: Navmesh, point: Point, horizontal_extent_m: np.float32
) -> tuple[int, Point, np.float32]:
    """Return the nearest polygon in the query box, the nearest point on it, and the squared distance.

    For a polygon directly above or below `point`, the distance excludes the agent's maximum climb.
    """
    nearest_polygon_index = INVALID_POLYGON
    nearest = (_NAN, _NAN, _NAN)
    min_squared_distance = INFINITY
    bounds = navmesh.bounds[0]
    for axis in (0, 2):
        if (
            not bounds.low[axis] - horizontal_extent_m
            <= point[axis]
            <= bounds.high[axis] + horizontal_extent_m
        ):
            return nearest_polygon_index, nearest, min_squared_distance

    min_x, max_x = _quantize_interval(bounds, 0, point[0], horizontal_extent_m)
    min_y, max_y = _quantize_interval(bounds, 1, point[1], _VERTICAL_EXTENT_M)
    min_z, max_z = _quantize_interval(bounds, 2, point[2], horizontal_extent_m)
    node_index = 0
    # Ties go to the first polygon, so a distance of zero ends the search.
    while node_index < len(navmesh.nodes) and min_squared_distance > 0:
        node = navmesh.nodes[node_index]
        low = node.low
        high = node.high
        polygon_index = int(node["index"])  # For an inner node, the negated size of its subtree.
        overlaps = (low[0] <= max_x) & (high[0] >= min_x) & (low[1] <= max_y) & (high[1] >= min_y)
        overlaps &= (low[2] <= max_z) & (high[2] >= min_z)
        node_index += 1 if overlaps or polygon_index >= 0 else -polygon_index
        if not overlaps or polygon_index < 0 or not navmesh.polygons[polygon_index].walkable:
            continue

        polygon = navmesh.polygons[polygon_index]
        if is_inside_polygon(polygon, point):
            candidate = project_to_polygon(navmesh, polygon, point)
            excess_height = max(abs(point[1] - candidate[1]) - bounds.climb, ZERO)
            squared_distance = excess_height * excess_height
        else:
            candidate = _project_to_detail_edges(navmesh, polygon, point, np.bool_(True))
            squared_distance = compute_squared_distance(point, candidate)
        if squared_distance < min_squared_distance:
            nearest_polygon_index = polygon_index
            nearest = candidate
            min_squared_distance = squared_distance
    return nearest_polygon_index, nearest, min_squared_distance
