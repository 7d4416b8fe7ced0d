"""CPU loops over the cell rules of `distance_field`, which keep a grid in the cache.

Index offsets are applied by slicing, because numba's check for a negative index prevents vectorization.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.core import types
from numba.extending import intrinsic, overload

from auxnav.agent.maps import distance_field
from auxnav.agent.maps.distance_field import MIN_VALUE
from auxnav.common.code_cache import enable_cache_checksums, use_code_cache

type Implementation = Callable[..., object]


# These overloads give torch's operators a meaning for numba's scalars. The casts undo numba's promotion to
# 64 bits.
@overload(torch.maximum, strict=False)
def _overload_maximum(first: types.Type, second: types.Type) -> Implementation:
    return lambda first, second: np.maximum(np.uint8(first), np.uint8(second))


@overload(torch.minimum, strict=False)
def _overload_minimum(first: types.Type, second: types.Type) -> Implementation:
    if isinstance(first, types.Float):
        return lambda first, second: min(first, second)
    return lambda first, second: np.minimum(np.uint8(first), np.uint8(second))


@overload(torch.add, strict=False)
def _overload_add(first: types.Type, second: types.Type, alpha: types.Type) -> Implementation:
    return lambda first, second, alpha: first + np.float32(alpha) * second


@overload(torch.addcmul, strict=False)
def _overload_addcmul(
    addend: types.Type, first: types.Type, second: types.Type, value: types.Type
) -> Implementation:
    return lambda addend, first, second, value: _multiply_add(np.float32(value) * first, second, addend)


def _define_multiply_add(_: object, first: types.Type, second: types.Type, addend: types.Type) -> object:
    """A fused multiply-add, which torch's `addcmul` uses too."""
    return first(first, second, addend), lambda context, builder, signature, values: builder.fma(*values)


def _compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    with use_code_cache(function):
        dispatcher = numba.njit(cache=True, nogil=True)(function)
    enable_cache_checksums(dispatcher)
    return dispatcher


_multiply_add: Any = intrinsic(_define_multiply_add)
_move_horizontally: Any = numba.njit(distance_field.move_horizontally)
_move_vertically: Any = numba.njit(distance_field.move_vertically)
_compute_upwind_terms: Any = numba.njit(distance_field.compute_upwind_terms)
_sum_upwind_terms: Any = numba.njit(distance_field.sum_upwind_terms)


@_compile_kernel
def propagate_in_place(values: np.ndarray, limits: np.ndarray, size: int, move_count: int) -> None:
    """`values` and `limits` are (N, size²) uint8. A grid is finished once a move changes no value."""
    cell_count = size * size
    horizontal = np.full(cell_count, MIN_VALUE, np.uint8)
    row_maxima = np.full(cell_count + 2 * size, MIN_VALUE, np.uint8)  # With a padding row at both ends.
    inner_horizontal = horizontal[1:]
    inner_maxima = row_maxima[size + 1 :]
    next_maxima = row_maxima[2 * size :]
    for grid_index in range(len(values)):
        cells = values[grid_index]
        cell_limits = limits[grid_index]
        inner_cells = cells[1:]
        right_cells = cells[2:]
        inner_limits = cell_limits[1:]
        for _ in range(move_count):
            for index in range(cell_count - 2):
                inner_horizontal[index], inner_maxima[index] = _move_horizontally(
                    cells[index], inner_cells[index], right_cells[index], inner_limits[index]
                )
            changed_bits = np.uint8(0)
            for index in range(cell_count):
                value = _move_vertically(
                    row_maxima[index], cells[index], next_maxima[index], horizontal[index], cell_limits[index]
                )
                changed_bits = np.uint8(changed_bits | (value ^ cells[index]))
                cells[index] = value
            if not changed_bits:
                break


@_compile_kernel
def store_upwind_terms(distances: np.ndarray, costs: np.ndarray, size: int, terms: np.ndarray) -> None:
    """Fill (3, N, size² - 2 size) `terms` for all but the first and last row of the (N, size²) grids."""
    for grid_index in range(len(distances)):
        above = distances[grid_index]
        left = above[size - 1 :]
        right = above[size + 1 :]
        below = above[2 * size :]
        cell_costs = costs[grid_index, size:]
        nearest = terms[0, grid_index]
        differences = terms[1, grid_index]
        radicands = terms[2, grid_index]
        for index in range(len(nearest)):
            cost = cell_costs[index]
            nearest[index], differences[index], radicands[index] = _compute_upwind_terms(
                left[index], right[index], above[index], below[index], cost, (cost + cost) * cost
            )


@_compile_kernel
def apply_upwind_terms(distances: np.ndarray, is_variable: np.ndarray, size: int, terms: np.ndarray) -> None:
    """Update `distances` from the result of `store_upwind_terms`, whose radicands are now their roots."""
    for grid_index in range(len(distances)):
        cells = distances[grid_index, size:]
        mask = is_variable[grid_index, size:]
        nearest = terms[0, grid_index]
        differences = terms[1, grid_index]
        roots = terms[2, grid_index]
        for index in range(len(nearest)):
            solution = _sum_upwind_terms(nearest[index], differences[index], roots[index])
            previous = cells[index]
            cells[index] = solution if mask[index] else previous
