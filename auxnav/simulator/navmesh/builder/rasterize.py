"""Rasterizes triangles into spans: the vertical intervals that the mesh occupies in each grid column."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.jit import compile_kernel, inline_device_function, int64
from auxnav.simulator.navmesh.builder.grid import Grid
from auxnav.simulator.navmesh.builder.settings import (
    CELL_HEIGHT_M,
    CELL_SIZE_M,
    MAX_CLIMB_CELLS,
    MAX_RASTERIZED_CELLS,
    MAX_SPAN_COUNT,
    MIN_NORMAL_Y,
    SIZE_HINT,
)

NULL_SPAN = 0  # terminates a linked list of spans, so element 0 of the span array is never a span
SPAN = np.dtype([("next", "i4"), ("bottom", "i2"), ("top", "i2"), ("walkable", "?")], align=True)

_CELLS_PER_M = np.float32(1) / CELL_SIZE_M
_LEVELS_PER_M = np.float32(1) / CELL_HEIGHT_M
# A clipped triangle has at most 7 vertices, unless rounding has made it concave.
_MAX_CLIP_VERTICES = 12
# Indices of the clipping buffers. A remainder alternates between its buffer and `index ^ 1`.
_TRIANGLE_BUFFER = 0
_ROW_BUFFER = 2
_CELL_BUFFER = 4


class Heightfield(NamedTuple):
    """A linked list of disjoint spans for each column, in ascending order of height."""

    first_spans: np.ndarray  # (columns,) int32 index into `spans`, or NULL_SPAN
    spans: np.ndarray  # SPAN, with heights in cells above the grid's minimum


def rasterize_triangles(triangles: np.ndarray, grid: Grid, rule: NavmeshBuilder) -> Heightfield:
    walkable = np.empty(len(triangles), np.bool_)
    # Far from the origin, each clip plane is rounded by a fraction of a cell, which widens the rows.
    rounding_cells = float(np.spacing(np.abs([grid.low, grid.high]).max()) * _CELLS_PER_M)
    cell_bound = _classify_triangles(triangles, walkable) * (1 + rounding_cells) ** 2
    if cell_bound > MAX_RASTERIZED_CELLS:
        raise ValueError(
            f"the mesh's triangles cover about {cell_bound:,.0f} grid cells in total, and the limit is"
            f" {MAX_RASTERIZED_CELLS:,}; {SIZE_HINT}"
        )
    first_spans = np.zeros(grid.width * grid.depth, np.int32)
    spans = np.zeros(min(int(cell_bound), MAX_SPAN_COUNT) + 1, SPAN)
    buffers = np.empty((5, 2 * _MAX_CLIP_VERTICES, 3), np.float32)
    skip_outside = rule == "habitat-0.3.4"
    allocated_count = _rasterize_spans(triangles, walkable, grid, skip_outside, first_spans, spans, buffers)
    if allocated_count < 0:
        raise ValueError(f"the mesh occupies more than {len(spans) - 1:,} grid spans; {SIZE_HINT}")
    return Heightfield(first_spans, spans[:allocated_count])


@compile_kernel
def _classify_triangles(triangles: np.ndarray, walkable: np.ndarray) -> float:
    """Mark triangles that face upward within the slope limit. Return an upper bound on the cells covered."""
    cell_bound = 0.0
    for index in range(len(triangles)):
        ux = triangles[index, 1, 0] - triangles[index, 0, 0]
        uy = triangles[index, 1, 1] - triangles[index, 0, 1]
        uz = triangles[index, 1, 2] - triangles[index, 0, 2]
        vx = triangles[index, 2, 0] - triangles[index, 0, 0]
        vy = triangles[index, 2, 1] - triangles[index, 0, 1]
        vz = triangles[index, 2, 2] - triangles[index, 0, 2]
        normal_x = uy * vz - uz * vy
        normal_y = uz * vx - ux * vz
        normal_z = ux * vy - uy * vx
        length = np.sqrt(normal_x * normal_x + normal_y * normal_y + normal_z * normal_z)
        walkable[index] = normal_y * (np.float32(1) / length) > MIN_NORMAL_Y  # NaN if degenerate
        perimeter = abs(ux) + abs(vx) + abs(ux - vx) + abs(uz) + abs(vz) + abs(uz - vz)
        cell_bound += (0.5 * abs(normal_y) * _CELLS_PER_M + perimeter) * _CELLS_PER_M + 4
    return cell_bound


@compile_kernel
def _rasterize_spans(
    triangles: np.ndarray,
    walkable: np.ndarray,
    grid: Grid,
    skip_outside: bool,
    first_spans: np.ndarray,
    spans: np.ndarray,
    buffers: np.ndarray,
) -> int:
    """Clip each triangle into rows, then cells. Return the allocated length of `spans`, or -1 if full.

    The grid's width is rounded, so a row of a triangle can start beyond the last column. `skip_outside`
    discards such a row; otherwise it is clipped against the last column.
    """
    low_x = grid.low[0]
    low_y = grid.low[1]
    low_z = grid.low[2]
    extent_y = grid.high[1] - low_y
    allocated_count = int64(1)
    for index in range(len(triangles)):
        triangle = int64(_TRIANGLE_BUFFER)
        triangle_size = int64(3)
        for vertex in range(3):
            for axis in range(3):
                buffers[triangle, vertex, axis] = triangles[index, vertex, axis]
        min_z, max_z = _compute_range(buffers, triangle, triangle_size, int64(2))
        first_z = min(int((min_z - low_z) * _CELLS_PER_M), grid.depth - 1)
        last_z = min(int((max_z - low_z) * _CELLS_PER_M), grid.depth - 1)
        for z in range(first_z, last_z + 1):
            row = int64(_ROW_BUFFER)
            plane = low_z + np.float32(z) * CELL_SIZE_M + CELL_SIZE_M
            row_size, triangle_size = _split_polygon(buffers, triangle, triangle_size, row, int64(2), plane)
            triangle ^= 1
            if row_size < 3:
                continue
            min_x, max_x = _compute_range(buffers, row, row_size, int64(0))
            first_x = max(int((min_x - low_x) * _CELLS_PER_M), 0)
            last_x = min(max(int((max_x - low_x) * _CELLS_PER_M), 0), grid.width - 1)
            if not skip_outside:
                first_x = min(first_x, grid.width - 1)
            for x in range(first_x, last_x + 1):
                cell = int64(_CELL_BUFFER)
                plane = low_x + np.float32(x) * CELL_SIZE_M + CELL_SIZE_M
                cell_size, row_size = _split_polygon(buffers, row, row_size, cell, int64(0), plane)
                row ^= 1
                if cell_size < 3:
                    continue
                min_y, max_y = _compute_range(buffers, cell, cell_size, int64(1))
                if max_y < low_y or min_y - low_y > extent_y:
                    continue
                bottom = max(math.floor((min_y - low_y) * _LEVELS_PER_M), 0)
                top = max(math.ceil(min(max_y - low_y, extent_y) * _LEVELS_PER_M), bottom + 1)
                if allocated_count == len(spans) and spans[NULL_SPAN].next == NULL_SPAN:
                    return -1
                column = z * grid.width + x
                allocated_count = _insert_span(
                    first_spans, spans, allocated_count, column, bottom, top, walkable[index]
                )
    return allocated_count


@inline_device_function
def _compute_range(buffers: np.ndarray, polygon: int, size: int, axis: int) -> tuple[float, float]:
    low = buffers[polygon, 0, axis]
    high = low
    for vertex in range(1, size):
        value = buffers[polygon, vertex, axis]
        low = value if value < low else low
        high = value if value > high else high
    return low, high


@inline_device_function
def _split_polygon(
    buffers: np.ndarray, source: int, size: int, below: int, axis: int, plane: float
) -> tuple[int, int]:
    """Split the polygon in buffer `source` at `plane` on `axis`, into buffers `below` and `source ^ 1`.

    Return the vertex counts of the two parts. A vertex on the plane belongs to both.
    """
    above = source ^ 1
    below_size = int64(0)
    above_size = int64(0)
    previous = max(size - 1, 0)
    previous_distance = plane - buffers[source, previous, axis]
    for vertex in range(size):
        signed_distance = plane - buffers[source, vertex, axis]
        crosses = (signed_distance >= 0) != (previous_distance >= 0)
        if crosses:
            fraction = previous_distance / (previous_distance - signed_distance)
            for component in range(3):
                start = buffers[source, previous, component]
                value = start + (buffers[source, vertex, component] - start) * fraction
                buffers[below, below_size, component] = value
                buffers[above, above_size, component] = value
            below_size += 1
            above_size += 1
        is_shared = signed_distance == 0 and not crosses
        if signed_distance > 0 or is_shared:
            for component in range(3):
                buffers[below, below_size, component] = buffers[source, vertex, component]
            below_size += 1
        if signed_distance < 0 or is_shared:
            for component in range(3):
                buffers[above, above_size, component] = buffers[source, vertex, component]
            above_size += 1
        previous = vertex
        previous_distance = signed_distance
    return min(below_size, _MAX_CLIP_VERTICES), min(above_size, _MAX_CLIP_VERTICES)


@inline_device_function
def _insert_span(
    first_spans: np.ndarray,
    spans: np.ndarray,
    allocated_count: int,
    column: int,
    bottom: int,
    top: int,
    walkable: bool,
) -> int:
    """Insert a span, merged with those that it overlaps or touches. Return the new `allocated_count`.

    The merged elements are added to a free list that starts at `spans[NULL_SPAN].next`.
    """
    below = int64(NULL_SPAN)
    above = int64(first_spans[column])
    while above != NULL_SPAN and spans[above].bottom <= top:
        existing_span = spans[above]
        next_index = int64(existing_span.next)
        if existing_span.top < bottom:
            below = above
        else:
            bottom = min(bottom, int64(existing_span.bottom))
            top = max(top, int64(existing_span.top))
            walkable |= existing_span.walkable and top - existing_span.top <= MAX_CLIMB_CELLS
            existing_span.next = spans[NULL_SPAN].next
            spans[NULL_SPAN].next = above
        above = next_index

    index = int64(spans[NULL_SPAN].next)
    if index == NULL_SPAN:
        index = allocated_count
        allocated_count += 1
    else:
        spans[NULL_SPAN].next = spans[index].next
    span = spans[index]
    span.next = above
    span.bottom = bottom
    span.top = top
    span.walkable = walkable
    if below == NULL_SPAN:
        first_spans[column] = index
    else:
        spans[below].next = index
    return allocated_count
