"""Rasterizes a BVH into a viewport's depth and fragment buffers.

Triangles are set up 16 at a time, one in each SIMD lane, and then tested against one 4×4 tile at a time. Edge
functions are evaluated in homogeneous coordinates, so triangles that cross the near plane need no clipping.
"""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.render.bvh import VERTEX_ROW_COUNT, Bvh
from auxnav.simulator.render.simd import (
    Value,
    count_trailing_zeros,
    extract_lane,
    get_lane_indices,
    maximum,
    minimum,
    movemask,
    to_float,
    where,
)
from auxnav.simulator.render.simd_memory import TILE_SIZE, load_lanes, store_lanes
from auxnav.simulator.render.traversal import pop_occluded_entries, push_children
from auxnav.simulator.render.vectors import Vector, cross, dot, interpolate_vectors, subtract_vectors
from auxnav.simulator.render.viewport import (
    FAR_INVERSE_DEPTH,
    NEAR_PLANE_M,
    ScreenBounds,
    Viewport,
    compute_tile_bounds,
    compute_tile_rays,
    count_tiles,
    load_view_points,
)

_EMPTY_BOUND = 1e30
# Rounding can put a fragment of an edge-on triangle in front of all its vertices. A fragment is rejected if
# its depth is below this fraction of the nearest vertex's.
_MIN_DEPTH_FRACTION = 0.999


@inline_device_function
def _expand_bounds(bounds: ScreenBounds, point: Vector, is_enabled: Value) -> ScreenBounds:
    """Expand `bounds` to the projection of the view-space `point`, in the lanes where `is_enabled`."""
    x = point[0] / point[2]
    y = point[1] / point[2]
    left, right, top, bottom = bounds
    return (
        where(is_enabled, minimum(x, left), left),
        where(is_enabled, maximum(x, right), right),
        where(is_enabled, minimum(y, top), top),
        where(is_enabled, maximum(y, bottom), bottom),
    )


@inline_device_function
def _expand_bounds_to_clipped_edge(bounds: ScreenBounds, a: Vector, b: Vector) -> ScreenBounds:
    """Expand `bounds` to the intersection of edge `ab` with the near plane, in the lanes that have one."""
    x, y, _ = interpolate_vectors(a, b, (NEAR_PLANE_M - a[2]) / (b[2] - a[2]))
    crosses_near_plane = (minimum(a[2], b[2]) < NEAR_PLANE_M) & (maximum(a[2], b[2]) >= NEAR_PLANE_M)
    return _expand_bounds(bounds, (x, y, NEAR_PLANE_M), crosses_near_plane)


@inline_device_function
def _compute_triangle_bounds(a: Vector, b: Vector, c: Vector, min_depths: Value) -> ScreenBounds:
    """Return the bounds on x / z and y / z of the part of each triangle that is beyond the near plane."""
    empty = to_float(get_lane_indices()) + _EMPTY_BOUND  # The sum only broadcasts the constant.
    bounds = _expand_bounds((empty, 0 - empty, empty, 0 - empty), a, a[2] >= NEAR_PLANE_M)
    bounds = _expand_bounds(bounds, b, b[2] >= NEAR_PLANE_M)
    bounds = _expand_bounds(bounds, c, c[2] >= NEAR_PLANE_M)
    if movemask(min_depths < NEAR_PLANE_M):
        bounds = _expand_bounds_to_clipped_edge(bounds, a, b)
        bounds = _expand_bounds_to_clipped_edge(bounds, b, c)
        bounds = _expand_bounds_to_clipped_edge(bounds, c, a)
    return bounds


@inline_device_function
def _set_up_triangles(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector, Vector, Value]:
    """Return three edge functions, the inverse depth function, and whether each triangle is front-facing.

    Each function is the coefficients of a dot product with a view-space ray. The ray intersects the triangle
    where no edge function is negative.
    """
    normal = cross(subtract_vectors(b, a), subtract_vectors(c, a))
    plane_offset = dot(normal, a)
    inverse_depth_function = normal[0] / plane_offset, normal[1] / plane_offset, normal[2] / plane_offset
    return cross(c, b), cross(a, c), cross(b, a), inverse_depth_function, plane_offset < 0


@inline_device_function
def _extract_vector(vectors: Vector, lane_index: int) -> Vector:
    x, y, z = vectors
    return extract_lane(x, lane_index), extract_lane(y, lane_index), extract_lane(z, lane_index)


@inline_device_function
def _evaluate_function(coefficients: Vector, x: Value, y: Value) -> Value:
    """Return the dot product of `coefficients` with the ray (x, y, 1)."""
    return coefficients[0] * x + (coefficients[1] * y + coefficients[2])


@inline_device_function
def _rasterize_leaf(bvh: Bvh, leaf_index: int, is_mirrored: int, viewport: Viewport) -> None:
    """Rasterize a leaf's front-facing triangles. `is_mirrored=1` swaps two vertices to fix the winding."""
    first_row = leaf_index * VERTEX_ROW_COUNT
    a = load_view_points(viewport, bvh.vertices, first_row)
    b = load_view_points(viewport, bvh.vertices, first_row + 3 + 3 * is_mirrored)
    c = load_view_points(viewport, bvh.vertices, first_row + 6 - 3 * is_mirrored)
    edges_a, edges_b, edges_c, inverse_depth_functions, is_front_facing = _set_up_triangles(a, b, c)
    if not movemask(is_front_facing):
        return
    min_depths = minimum(minimum(a[2], b[2]), c[2])
    bounds = _compute_triangle_bounds(a, b, c, min_depths)
    (left, right, top, bottom), has_pixels = compute_tile_bounds(viewport, bounds)
    max_inverse_depths = 1 / maximum(min_depths * _MIN_DEPTH_FRACTION, NEAR_PLANE_M)
    first_x, first_y = compute_tile_rays(viewport, int64(0), int64(0))
    tile_step = TILE_SIZE * viewport.pixel_stride
    column_count = count_tiles(viewport.width)

    lane_mask = movemask(is_front_facing & has_pixels)
    while lane_mask:
        lane_index = count_trailing_zeros(lane_mask)
        lane_mask &= lane_mask - 1
        edge_a = _extract_vector(edges_a, lane_index)
        edge_b = _extract_vector(edges_b, lane_index)
        edge_c = _extract_vector(edges_c, lane_index)
        inverse_depth_function = _extract_vector(inverse_depth_functions, lane_index)
        max_inverse_depth = extract_lane(max_inverse_depths, lane_index)
        triangle_index = bvh.triangle_indices[leaf_index, lane_index]
        first_column = int64(extract_lane(left, lane_index))
        last_column = int64(extract_lane(right, lane_index))
        for row in range(extract_lane(top, lane_index), extract_lane(bottom, lane_index) + 1):
            x = first_x + first_column * tile_step
            y = first_y + row * tile_step
            for tile_index in range(row * column_count + first_column, row * column_count + last_column + 1):
                min_edge_value = minimum(_evaluate_function(edge_a, x, y), _evaluate_function(edge_b, x, y))
                min_edge_value = minimum(min_edge_value, _evaluate_function(edge_c, x, y))
                inverse_depth = _evaluate_function(inverse_depth_function, x, y)
                stored_inverse_depth = load_lanes(viewport.inverse_depths, tile_index)
                is_visible = (
                    (min_edge_value >= 0)
                    & (inverse_depth > stored_inverse_depth)
                    & (inverse_depth <= max_inverse_depth)
                )
                new_inverse_depth = where(is_visible, inverse_depth, stored_inverse_depth)
                store_lanes(viewport.inverse_depths, tile_index, new_inverse_depth)
                if len(viewport.fragments):
                    fragments = load_lanes(viewport.fragments, tile_index)
                    store_lanes(viewport.fragments, tile_index, where(is_visible, triangle_index, fragments))
                x = x + tile_step


@inline_device_function
def rasterize_mesh(
    bvh: Bvh, root_index: int, is_mirrored: int, viewport: Viewport, stack: np.ndarray, base_size: int
) -> None:
    """Rasterize the subtree at `root_index`, front to back.

    `is_mirrored` is 0 or 1. The first `base_size` entries of `stack` belong to the caller and are preserved.
    """
    child = root_index
    stack_size = base_size
    while True:
        if child >= 0:
            stack_size = push_children(bvh.boxes, bvh.children, child, viewport, stack, stack_size)
        else:
            _rasterize_leaf(bvh, ~child, is_mirrored, viewport)
        stack_size = pop_occluded_entries(viewport, stack, stack_size, base_size)
        if stack_size == base_size:
            return
        stack_size -= 1
        child = int64(stack[stack_size].child)


@device_function
def rasterize_stage(bvh: Bvh, viewport: Viewport, stack: np.ndarray) -> None:
    """Clear the viewport's buffers, and rasterize the mesh whose root is node 0."""
    for tile_index in range(len(viewport.inverse_depths)):
        store_lanes(viewport.inverse_depths, tile_index, FAR_INVERSE_DEPTH)
    for tile_index in range(len(viewport.fragments)):
        store_lanes(viewport.fragments, tile_index, 0)
    rasterize_mesh(bvh, int64(0), int64(0), viewport, stack, int64(0))
