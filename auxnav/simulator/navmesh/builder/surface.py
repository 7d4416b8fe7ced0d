"""Filters a heightfield for the spans that are walkable for the agent, and links adjacent spans."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel, inline_device_function, int64
from auxnav.simulator.navmesh.builder.grid import DIRECTION_X, DIRECTION_Z, Grid
from auxnav.simulator.navmesh.builder.rasterize import NULL_SPAN, Heightfield
from auxnav.simulator.navmesh.builder.settings import MAX_CLIMB_CELLS, MAX_LAYER_COUNT, SIZE_HINT, AgentCells

NO_LINK = -1
_OPEN_CEILING = 0x7FFF  # above the highest span of a column


class Surface(NamedTuple):
    """The walkable spans, in scan order and then upward."""

    width: int  # of the grid
    column_starts: np.ndarray  # (columns + 1,) int32 index of each column's first span
    columns: np.ndarray  # (spans,) int32
    floors: np.ndarray  # (spans,) int16 height in cells
    links: np.ndarray  # (spans, 4) int32 adjacent span in each direction, or NO_LINK. Links are symmetric


def extract_surface(heightfield: Heightfield, grid: Grid, agent_cells: AgentCells) -> Surface:
    capacity = len(heightfield.spans)
    column_starts = np.zeros(grid.width * grid.depth + 1, np.int32)
    columns = np.empty(capacity, np.int32)
    floors = np.empty(capacity, np.int16)
    ceilings = np.empty(capacity, np.int16)
    if not _filter_spans(*heightfield, grid, agent_cells, column_starts, columns, floors, ceilings):
        raise ValueError(f"the mesh has more than {MAX_LAYER_COUNT} floors above one point; {SIZE_HINT}")
    span_count = column_starts[-1]
    links = np.full((span_count, 4), NO_LINK, np.int32)
    surface = Surface(grid.width, column_starts, columns[:span_count], floors[:span_count], links)
    _link_spans(surface, ceilings, agent_cells.height)
    return surface


@compile_kernel
def _filter_spans(
    first_spans: np.ndarray,
    spans: np.ndarray,
    grid: Grid,
    agent_cells: AgentCells,
    column_starts: np.ndarray,
    columns: np.ndarray,
    floors: np.ndarray,
    ceilings: np.ndarray,
) -> bool:
    """Fill `column_starts`, `columns`, `floors` and `ceilings`. Return False above MAX_LAYER_COUNT."""
    span_count = 0
    for z in range(grid.depth):
        for x in range(grid.width):
            column = z * grid.width + x
            # Columns on the grid's border are ledges, so every remaining span has four adjacent columns.
            is_interior = 0 < x < grid.width - 1 and 0 < z < grid.depth - 1
            index = int64(first_spans[column] if is_interior else NULL_SPAN)
            max_climbable_floor = -1  # from the previous span in this column
            while index != NULL_SPAN:
                span = spans[index]
                index = int64(span.next)
                floor = int64(span.top)
                ceiling = _get_ceiling(spans, index)
                if (
                    (span.walkable or floor <= max_climbable_floor)
                    and ceiling - floor >= agent_cells.min_headroom
                    and not _is_ledge(
                        first_spans, spans, grid.width, column, floor, ceiling, agent_cells.height
                    )
                ):
                    columns[span_count] = column
                    floors[span_count] = floor
                    ceilings[span_count] = ceiling
                    span_count += 1
                max_climbable_floor = floor + MAX_CLIMB_CELLS if span.walkable else -1
            column_starts[column + 1] = span_count
            if span_count - column_starts[column] > MAX_LAYER_COUNT:
                return False
    return True


@inline_device_function
def _get_ceiling(spans: np.ndarray, next_index: int) -> int:
    return int64(_OPEN_CEILING if next_index == NULL_SPAN else spans[next_index].bottom)


@inline_device_function
def _is_ledge(
    first_spans: np.ndarray, spans: np.ndarray, width: int, column: int, floor: int, ceiling: int, height: int
) -> bool:
    """Whether an adjacent floor is below the climb limit, or the adjacent floors differ by more than it.

    A floor counts only if the opening toward it is greater than `height`. All values are in cells.
    """
    min_floor = floor
    max_floor = floor
    for direction in range(4):
        index = int64(first_spans[column + DIRECTION_Z[direction] * width + DIRECTION_X[direction]])
        neighbor_floor = int64(-MAX_CLIMB_CELLS)  # for the free space below the column's first span
        while neighbor_floor < ceiling:
            if min(ceiling, _get_ceiling(spans, index)) - max(floor, neighbor_floor) > height:
                if neighbor_floor < floor - MAX_CLIMB_CELLS:
                    return True
                if neighbor_floor <= floor + MAX_CLIMB_CELLS:
                    min_floor = min(min_floor, neighbor_floor)
                    max_floor = max(max_floor, neighbor_floor)
            if index == NULL_SPAN:
                break
            neighbor_floor = int64(spans[index].top)
            index = int64(spans[index].next)
    return max_floor - min_floor > MAX_CLIMB_CELLS


@compile_kernel
def _link_spans(surface: Surface, ceilings: np.ndarray, height: int) -> None:
    floors = surface.floors
    for span in range(len(floors)):
        for direction in range(4):
            column = surface.columns[span] + DIRECTION_Z[direction] * surface.width + DIRECTION_X[direction]
            for neighbor in range(surface.column_starts[column], surface.column_starts[column + 1]):
                headroom = min(ceilings[span], ceilings[neighbor]) - max(floors[span], floors[neighbor])
                if headroom >= height and abs(floors[span] - floors[neighbor]) <= MAX_CLIMB_CELLS:
                    surface.links[span, direction] = neighbor
                    break
