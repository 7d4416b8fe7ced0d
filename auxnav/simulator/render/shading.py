"""Unlit shading: the interpolated vertex color multiplied by the filtered texture color."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function
from auxnav.simulator.render.materials import (
    GRADIENT_B,
    GRADIENT_C,
    INTERPOLANT_COLUMN_COUNT,
    MATERIAL_COLUMN_COUNT,
    TEXTURE_INDEX,
    UV_A,
    UV_DELTA_B,
    UV_DELTA_C,
    VERTEX_A,
    VERTEX_COLORS,
    ShadingData,
)
from auxnav.simulator.render.simd import (
    Value,
    bitcast_to_int,
    extract_lane,
    maximum,
    movemask,
    to_float,
    to_int,
)
from auxnav.simulator.render.simd_memory import gather_lanes
from auxnav.simulator.render.texture_sampler import Pair, gather_pair, sample_texture, unpack_color
from auxnav.simulator.render.textures import SIZE, TEXTURE_COLUMNS
from auxnav.simulator.render.vectors import (
    Matrix,
    Vector,
    clamp_value,
    cross,
    dot,
    multiply_add,
    subtract_vectors,
)
from auxnav.simulator.render.viewport import unproject_ray

# The bits of a float32 x, read as an integer, approximate (log2(x) + 127) * 2**23. These give log2(x) / 2.
_HALF_LOG2_SCALE = 2.0**-24
_HALF_LOG2_BIAS = 127 / 2


@inline_device_function
def _gather_vector(table: np.ndarray, index: Value) -> Vector:
    return gather_lanes(table, index), gather_lanes(table, index + 1), gather_lanes(table, index + 2)


@inline_device_function
def _compute_uv_offset(
    gradients: tuple[Vector, Vector], uv_deltas: tuple[Pair, Pair], offset: Vector
) -> Pair:
    """Return the change in texture coordinates over a 3D `offset` in the triangle's plane."""
    weight_b = dot(gradients[0], offset)
    weight_c = dot(gradients[1], offset)
    return (
        uv_deltas[0][0] * weight_b + uv_deltas[1][0] * weight_c,
        uv_deltas[0][1] * weight_b + uv_deltas[1][1] * weight_c,
    )


@inline_device_function
def _compute_squared_texel_length(uv_offset: Pair, texture_size: Pair) -> Value:
    du = uv_offset[0] * texture_size[0]
    dv = uv_offset[1] * texture_size[1]
    return du * du + dv * dv


@device_function
def _shade_fragments(
    shading_data: ShadingData,
    triangle_index: Value,
    camera_position: Vector,
    ray_basis: Matrix,
    x: Value,
    y: Value,
    depth: Value,
) -> Value:
    """Return the packed colors at `depth` along the view-space rays (x, y, 1).

    `triangle_index` is a vector, or one scalar for all lanes.
    """
    interpolants = shading_data.interpolants
    row_offset = triangle_index * INTERPOLANT_COLUMN_COUNT
    material_offset = triangle_index * MATERIAL_COLUMN_COUNT
    gradients = (
        _gather_vector(interpolants, row_offset + GRADIENT_B),
        _gather_vector(interpolants, row_offset + GRADIENT_C),
    )
    uv_deltas = (
        gather_pair(interpolants, row_offset + UV_DELTA_B),
        gather_pair(interpolants, row_offset + UV_DELTA_C),
    )
    ray = unproject_ray(ray_basis, x, y)
    vertex_a = _gather_vector(interpolants, row_offset + VERTEX_A)
    hit_offset = multiply_add(subtract_vectors(camera_position, vertex_a), ray, depth)
    uv_a = gather_pair(interpolants, row_offset + UV_A)
    uv_offset = _compute_uv_offset(gradients, uv_deltas, hit_offset)

    # Ray differentials: the hit point's derivatives with respect to x and y, per meter of depth.
    normal = cross(gradients[0], gradients[1])
    plane_scale = -1 / dot(normal, ray)
    hit_dx = multiply_add(ray_basis[0], ray, dot(normal, ray_basis[0]) * plane_scale)
    uv_dx = _compute_uv_offset(gradients, uv_deltas, hit_dx)
    hit_dy = multiply_add(ray_basis[1], ray, dot(normal, ray_basis[1]) * plane_scale)
    uv_dy = _compute_uv_offset(gradients, uv_deltas, hit_dy)

    texture_index = gather_lanes(shading_data.material_table, material_offset + TEXTURE_INDEX)
    texture_offset = texture_index * TEXTURE_COLUMNS
    texture_size = gather_pair(shading_data.textures, texture_offset + SIZE)
    max_squared_derivative = maximum(
        _compute_squared_texel_length(uv_dx, texture_size), _compute_squared_texel_length(uv_dy, texture_size)
    )
    squared_texels_per_pixel = max_squared_derivative * depth * depth
    level_of_detail = to_float(bitcast_to_int(squared_texels_per_pixel)) * _HALF_LOG2_SCALE - _HALF_LOG2_BIAS
    uv = uv_a[0] + uv_offset[0], uv_a[1] + uv_offset[1]
    texture_color = sample_texture(shading_data, texture_offset, uv, level_of_detail)

    vertex_colors = _gather_vector(shading_data.material_table, material_offset + VERTEX_COLORS)
    color_a = unpack_color(vertex_colors[0])
    color_delta_b = subtract_vectors(unpack_color(vertex_colors[1]), color_a)
    base_color = multiply_add(color_a, color_delta_b, dot(gradients[0], hit_offset))
    color_delta_c = subtract_vectors(unpack_color(vertex_colors[2]), color_a)
    base_color = multiply_add(base_color, color_delta_c, dot(gradients[1], hit_offset))
    return modulate_colors(texture_color, base_color)


@inline_device_function
def shade_tile(
    shading_data: ShadingData,
    triangle_indices: Value,
    camera_position: Vector,
    ray_basis: Matrix,
    x: Value,
    y: Value,
    inverse_depth: Value,
) -> Value:
    """Return a tile's packed colors. A tile within one triangle uses scalar loads instead of gathers."""
    depth = 1 / inverse_depth
    first_index = extract_lane(triangle_indices, 0)
    if movemask(triangle_indices != first_index):
        return _shade_fragments(shading_data, triangle_indices, camera_position, ray_basis, x, y, depth)
    return _shade_fragments(shading_data, first_index, camera_position, ray_basis, x, y, depth)


@inline_device_function
def modulate_colors(a: Vector, b: Vector) -> Value:
    """Return the packed product of two RGB colors with channels in [0, 255]."""
    red = _modulate_channel(a[0], b[0])
    green = _modulate_channel(a[1], b[1])
    blue = _modulate_channel(a[2], b[2])
    return red | green << 8 | blue << 16


@inline_device_function
def _modulate_channel(a: Value, b: Value) -> Value:
    return to_int(clamp_value(a * b * (1 / 255) + 0.5, 0, 255))
