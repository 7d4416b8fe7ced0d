"""Ray-casts a task's `ObjectInstances`, which are upright cylinders, over a rasterized viewport."""

from __future__ import annotations

from functools import cache

import numpy as np

from auxnav.common.array_namespace import Array, Device, get_array_namespace
from auxnav.simulator.array_backend import cast_array, get_device, to_device
from auxnav.simulator.interface import ObjectInstances, ObjectModel
from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.render.shading import modulate_colors
from auxnav.simulator.render.simd import Value, maximum, minimum, movemask, sqrt, where
from auxnav.simulator.render.simd_memory import load_lanes, store_lanes
from auxnav.simulator.render.vectors import Matrix, Vector, read_vector, subtract_vectors, transform_vector
from auxnav.simulator.render.viewport import (
    NEAR_PLANE_M,
    Viewport,
    compute_tile_rays,
    count_tiles,
    project_box,
    unproject_ray,
)

# Rows of each cylinder in the table.
_CENTER, _COLOR, _HALF_SIZE = range(3)
CYLINDER_ROW_COUNT = 3


@cache
def _get_model_table(models: tuple[ObjectModel, ...], device: Device) -> Array:
    """Return the (M, 2, 3) colors, in [0, 255], and half-sizes in meters of `models`, on `device`."""
    rows = [
        (np.array(model.color) * 255, (model.radius_m, model.height_m / 2, model.radius_m))
        for model in models
    ]
    return to_device(np.array(rows), device)


def build_cylinder_table(objects: ObjectInstances) -> Array:
    """Return the (N, K, 3, 3) float32 centers, colors and half-sizes. Padding has a negative color."""
    xp = get_array_namespace(objects.positions)
    model_table = _get_model_table(objects.models, get_device(objects.positions))
    model_rows = model_table[cast_array(objects.model_ids, int)]
    colors = model_rows[:, :, 0] * objects.brightness[:, None, None]
    colors = xp.where(objects.model_ids[..., None] < 0, -1, colors)
    rows = objects.positions, colors, model_rows[:, :, 1]
    return xp.stack([cast_array(row, np.float32) for row in rows], 2)


@inline_device_function
def _compute_lighting(normal_x: Value, normal_z: Value, is_cap: Value) -> Vector:
    """Return the RGB illumination, in [0, 255], of an end cap or of a side with the given horizontal normal.

    The coefficients are fitted to renderings under habitat-sim 0.3.4's default lights.
    """
    diffuse = (maximum(normal_x, 0 - normal_x) + maximum(normal_z, 0 - normal_z)) * 40
    return (
        where(is_cap, 215, diffuse + 75 + normal_x - normal_z * 4),
        where(is_cap, 200, diffuse + 66 + normal_x * 5 - normal_z * 2),
        where(is_cap, 175, diffuse + 48 + normal_x * 10 + normal_z * 5),
    )


@inline_device_function
def _intersect_cylinder(
    center: Vector, radius: float, half_height: float, ray: Vector
) -> tuple[Value, Value, Value]:
    """Return the depth at which `ray` enters a cylinder, whether it does, and whether through an end cap.

    `center` is relative to the ray's origin.
    """
    x, y, z = ray
    # The depth interval in which the ray is within the circle in the XZ plane.
    squared_length_xz = x * x + z * z
    cross_xz = x * center[2] - z * center[0]
    discriminant = squared_length_xz * (radius * radius) - cross_xz * cross_xz
    closest_depth = (x * center[0] + z * center[2]) / squared_length_xz
    half_chord = sqrt(maximum(discriminant, 0)) / squared_length_xz
    side_entry_depth = closest_depth - half_chord
    # The depths at which it crosses the planes of the two caps.
    bottom_depth = (center[1] - half_height) / y
    top_depth = (center[1] + half_height) / y

    entry_depth = maximum(minimum(bottom_depth, top_depth), side_entry_depth)
    exit_depth = minimum(maximum(bottom_depth, top_depth), closest_depth + half_chord)
    is_hit = (discriminant >= 0) & (entry_depth <= exit_depth) & (entry_depth >= NEAR_PLANE_M)
    return entry_depth, is_hit, entry_depth > side_entry_depth


@device_function
def render_cylinder(viewport: Viewport, ray_basis: Matrix, cylinder: np.ndarray) -> None:
    """Depth-test and shade one (CYLINDER_ROW_COUNT, 3) entry of `build_cylinder_table`'s result."""
    center = subtract_vectors(read_vector(cylinder, int64(_CENTER)), viewport.camera_position)
    base_color = read_vector(cylinder, int64(_COLOR))
    half_size = read_vector(cylinder, int64(_HALF_SIZE))
    radius, half_height, _ = half_size
    view_center = transform_vector(viewport.view_matrix, center)
    (left, right, top, bottom), _, is_in_frustum = project_box(viewport, view_center, half_size)
    if base_color[0] < 0 or not is_in_frustum:
        return
    column_count = count_tiles(viewport.width)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            x, y = compute_tile_rays(viewport, row, column)
            ray = unproject_ray(ray_basis, x, y)
            tile_index = row * column_count + column
            depth, is_hit, is_cap = _intersect_cylinder(center, radius, half_height, ray)
            inverse_depth = 1 / depth
            stored_inverse_depth = load_lanes(viewport.inverse_depths, tile_index)
            is_visible = is_hit & (inverse_depth > stored_inverse_depth)
            new_inverse_depth = where(is_visible, inverse_depth, stored_inverse_depth)
            store_lanes(viewport.inverse_depths, tile_index, new_inverse_depth)
            if len(viewport.fragments) and movemask(is_visible):
                normal_x = (ray[0] * depth - center[0]) / radius
                normal_z = (ray[2] * depth - center[2]) / radius
                colors = modulate_colors(base_color, _compute_lighting(normal_x, normal_z, is_cap))
                fragments = load_lanes(viewport.fragments, tile_index)
                store_lanes(viewport.fragments, tile_index, where(is_visible, -1 - colors, fragments))
