"""Samples textures with OpenGL's wrap modes and its nearest, bilinear and trilinear filters."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import inline_device_function
from auxnav.simulator.render.materials import ShadingData
from auxnav.simulator.render.simd import Value, floor, maximum, minimum, movemask, to_float, to_int, where
from auxnav.simulator.render.simd_memory import gather_lanes
from auxnav.simulator.render.textures import (
    BLENDS_LEVELS,
    BLENDS_TEXELS,
    LAST_LEVEL,
    LEVEL_STARTS,
    MAGNIFY,
    MINIFY,
    MIRROR,
    REPEAT,
    SIZE,
    WRAP,
)
from auxnav.simulator.render.vectors import Vector, clamp_value, interpolate_vectors, multiply_add

type Pair = tuple[Value, Value]


@inline_device_function
def gather_pair(table: np.ndarray, flat_index: Value) -> Pair:
    return gather_lanes(table, flat_index), gather_lanes(table, flat_index + 1)


@inline_device_function
def unpack_color(color: Value) -> Vector:
    """Return the red, green and blue of a packed `color`, as floats in [0, 255]."""
    return to_float(color & 0xFF), to_float(color >> 8 & 0xFF), to_float(color >> 16 & 0xFF)


@inline_device_function
def _wrap_coordinate(coordinate: Value, wrap_mode: Value) -> Value:
    """Map a texture `coordinate` into [0, 1] by repeating, mirroring or clamping."""
    modulo_two = coordinate - 2 * floor(coordinate * 0.5)
    non_repeating = where(wrap_mode == MIRROR, minimum(modulo_two, 2 - modulo_two), coordinate)
    return clamp_value(where(wrap_mode == REPEAT, coordinate - floor(coordinate), non_repeating), 0, 1)


@inline_device_function
def _find_adjacent_texels(
    coordinate: Value, texel_count: Value, wrap_mode: Value, filter_mode: Value
) -> tuple[Value, Value, Value]:
    """Return the texel indices on either side of `coordinate` along one axis, and the second's weight."""
    position = coordinate * texel_count - 0.5
    floored_position = floor(position)
    fraction = position - floored_position
    weight = where(filter_mode & BLENDS_TEXELS != 0, fraction, floor(fraction + 0.5))
    is_repeating = wrap_mode == REPEAT
    first_index = to_int(floored_position)
    second_index = first_index + 1
    return (
        where(first_index < 0, where(is_repeating, texel_count - 1, 0), first_index),
        where(second_index >= texel_count, where(is_repeating, 0, texel_count - 1), second_index),
        weight,
    )


@inline_device_function
def _interpolate_texels(texels: np.ndarray, first_index: Value, second_index: Value, weight: Value) -> Vector:
    first_color = unpack_color(gather_lanes(texels, first_index))
    second_color = unpack_color(gather_lanes(texels, second_index))
    return interpolate_vectors(first_color, second_color, weight)


@inline_device_function
def sample_texture(
    shading_data: ShadingData, texture_offset: Value, uv: Pair, level_of_detail: Value
) -> Vector:
    """Return the filtered RGB color at `uv`, in [0, 255].

    `texture_offset` is the flat index of the texture's row in `shading_data.textures`. `level_of_detail` is
    the fractional mip level at which one texel covers one pixel.
    """
    table = shading_data.textures
    size = gather_pair(table, texture_offset + SIZE)
    wrap_modes = gather_pair(table, texture_offset + WRAP)
    min_filter = gather_lanes(table, texture_offset + MINIFY)
    last_level = gather_lanes(table, texture_offset + LAST_LEVEL)
    filter_mode = where(level_of_detail > 0, min_filter, gather_lanes(table, texture_offset + MAGNIFY))
    fractional_level = where(min_filter & BLENDS_LEVELS != 0, level_of_detail, floor(level_of_detail + 0.5))
    fractional_level = clamp_value(fractional_level, 0, last_level)
    u = _wrap_coordinate(uv[0], wrap_modes[0])
    v = _wrap_coordinate(uv[1], wrap_modes[1])

    level = to_int(fractional_level)
    coarse_weight = fractional_level - floor(fractional_level)
    level_weight = 1 - coarse_weight
    color = 0 * u, 0 * u, 0 * u  # Zeros with the type of `u`.
    for _ in range(2 if movemask(coarse_weight > 0) else 1):
        width = maximum(size[0] >> level, 1)
        height = maximum(size[1] >> level, 1)
        left, right, right_weight = _find_adjacent_texels(u, width, wrap_modes[0], filter_mode)
        top, bottom, bottom_weight = _find_adjacent_texels(v, height, wrap_modes[1], filter_mode)
        level_offset = gather_lanes(table, texture_offset + LEVEL_STARTS + level)
        top_offset = level_offset + top * width
        bottom_offset = level_offset + bottom * width
        texels = shading_data.texels
        top_color = _interpolate_texels(texels, top_offset + left, top_offset + right, right_weight)
        bottom_color = _interpolate_texels(texels, bottom_offset + left, bottom_offset + right, right_weight)
        color = multiply_add(color, interpolate_vectors(top_color, bottom_color, bottom_weight), level_weight)
        level = minimum(level + 1, last_level)
        level_weight = coarse_weight
    return color
