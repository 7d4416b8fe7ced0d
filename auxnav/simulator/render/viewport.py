"""A viewport's camera and buffers, and the projection of bounds onto its 4×4 pixel tiles.

View space has its origin at the camera, with x to the right, y down and z forward. x and y are scaled by the
focal length, so the ray through a pixel is (column, row, 1), measured from the principal point. Depth is z,
and the depth buffer stores the inverse depth 1 / z, which is linear in screen space.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import inline_device_function, int64
from auxnav.simulator.render.simd import Value, floor, get_lane_indices, maximum, minimum, to_float, to_int
from auxnav.simulator.render.simd_memory import TILE_SIZE, load_lanes
from auxnav.simulator.render.vectors import (
    Matrix,
    Vector,
    clamp_value,
    dot,
    multiply_add,
    subtract_vectors,
    transform_vector,
)

type ScreenBounds = tuple[Value, Value, Value, Value]  # Inclusive left, right, top and bottom.

NEAR_PLANE_M = np.float32(0.01)
FAR_PLANE_M = np.float32(1000)
FAR_INVERSE_DEPTH = np.float32(1) / FAR_PLANE_M

_TILE_SIZE_LOG2 = TILE_SIZE.bit_length() - 1
_TILE_COLUMN_MASK = TILE_SIZE - 1
_BOUNDS_MARGIN_PX = 0.01  # Keeps screen bounds conservative under rounding.
_X_AXIS = int64(0)
_Y_AXIS = int64(1)


class Viewport(NamedTuple):
    """An image, or a rectangle of one, that is being rendered.

    Attributes:
        camera_position: In the frame of the mesh that is being rasterized.
        view_matrix: Transforms an offset from `camera_position` into view space.
        width, height: In rendered pixels.
        pixel_stride: The distance between adjacent rendered pixels, in camera pixels.
        principal_point: (x, y) in camera pixels, from the corner of the viewport's first pixel.
        inverse_depths: The (tiles, LANE_COUNT) float32 depth buffer.
        fragments: (tiles, LANE_COUNT) int32: the index of the triangle to shade, or -1 minus a packed color
            that is already shaded. It has no rows if only depth is rendered.
    """

    camera_position: Vector
    view_matrix: Matrix
    width: int
    height: int
    pixel_stride: int
    principal_point: tuple[float, float]
    inverse_depths: np.ndarray
    fragments: np.ndarray


@inline_device_function
def count_tiles(pixel_count: int) -> int:
    return (pixel_count + TILE_SIZE - 1) // TILE_SIZE


@inline_device_function
def compute_tile_rays(viewport: Viewport, tile_row: int, tile_column: int) -> tuple[Value, Value]:
    """Return the view-space x and y of the rays through the 16 pixel centers of a tile."""
    columns = (get_lane_indices() & _TILE_COLUMN_MASK) + tile_column * TILE_SIZE
    rows = (get_lane_indices() >> _TILE_SIZE_LOG2) + tile_row * TILE_SIZE
    x = to_float(columns * viewport.pixel_stride) + (0.5 - viewport.principal_point[0])
    y = to_float(rows * viewport.pixel_stride) + (0.5 - viewport.principal_point[1])
    return x, y


@inline_device_function
def unproject_ray(ray_basis: Matrix, x: Value, y: Value) -> Vector:
    """Transform the ray (x, y, 1) out of view space. `ray_basis` is the inverse view matrix's columns."""
    return multiply_add(multiply_add(ray_basis[2], ray_basis[0], x), ray_basis[1], y)


@inline_device_function
def load_view_points(viewport: Viewport, array: np.ndarray, first_row: int) -> Vector:
    """Load 16 points from the x, y and z rows at `first_row`, and transform them into view space."""
    points = load_lanes(array, first_row), load_lanes(array, first_row + 1), load_lanes(array, first_row + 2)
    return transform_vector(viewport.view_matrix, subtract_vectors(points, viewport.camera_position))


@inline_device_function
def _compute_tile_range(viewport: Viewport, axis: int, low: Value, high: Value) -> tuple[Value, Value, Value]:
    """Return the first and last tile with a pixel center in [low, high] on `axis`, and whether one exists."""
    pixel_count = viewport.height if axis else viewport.width
    center = viewport.principal_point[axis]
    scale = 1 / viewport.pixel_stride
    first = 0 - floor(clamp_value((0.5 + _BOUNDS_MARGIN_PX - center - low) * scale, -pixel_count, 0))
    last = floor(clamp_value((high + (center - 0.5 + _BOUNDS_MARGIN_PX)) * scale, -1, pixel_count - 1))
    return to_int(first) >> _TILE_SIZE_LOG2, to_int(last) >> _TILE_SIZE_LOG2, first <= last


@inline_device_function
def compute_tile_bounds(viewport: Viewport, bounds: ScreenBounds) -> tuple[ScreenBounds, Value]:
    """Convert `bounds` on x/z and y/z to tile indices, and return whether they contain a pixel center."""
    left, right, has_columns = _compute_tile_range(viewport, _X_AXIS, bounds[0], bounds[1])
    top, bottom, has_rows = _compute_tile_range(viewport, _Y_AXIS, bounds[2], bounds[3])
    return (left, right, top, bottom), has_columns & has_rows


@inline_device_function
def _compute_box_extent(axis: Vector, half_size: Vector) -> Value:
    """Return the half-length of an axis-aligned box's projection onto `axis`."""
    return dot((abs(axis[0]), abs(axis[1]), abs(axis[2])), half_size)


@inline_device_function
def _project_interval(
    center: Value, extent: Value, front_inverse_depth: Value, back_inverse_depth: Value
) -> tuple[Value, Value]:
    """Return screen-space bounds of the view-space interval `center ± extent`, over a range of depths."""
    low = center - extent
    high = center + extent
    return (
        minimum(low * front_inverse_depth, low * back_inverse_depth),
        maximum(high * front_inverse_depth, high * back_inverse_depth),
    )


@inline_device_function
def project_box(viewport: Viewport, center: Vector, half_size: Vector) -> tuple[ScreenBounds, Value, Value]:
    """Return a box's conservative tile bounds, its minimum depth, and whether it is in the view frustum.

    `center` is in view space, and `half_size` is along the axes of the mesh's frame.
    """
    x, y, z = center
    x_extent = _compute_box_extent(viewport.view_matrix[0], half_size)
    y_extent = _compute_box_extent(viewport.view_matrix[1], half_size)
    z_extent = _compute_box_extent(viewport.view_matrix[2], half_size)
    min_depth = z - z_extent
    max_depth = z + z_extent
    front_inverse_depth = 1 / maximum(min_depth, NEAR_PLANE_M)
    back_inverse_depth = 1 / maximum(max_depth, NEAR_PLANE_M)
    min_x, max_x = _project_interval(x, x_extent, front_inverse_depth, back_inverse_depth)
    min_y, max_y = _project_interval(y, y_extent, front_inverse_depth, back_inverse_depth)
    tile_bounds, has_pixels = compute_tile_bounds(viewport, (min_x, max_x, min_y, max_y))
    return tile_bounds, min_depth, (max_depth >= NEAR_PLANE_M) & has_pixels
