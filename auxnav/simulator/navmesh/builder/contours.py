"""Simplifies the outline of each region into a contour, by the Douglas-Peucker algorithm."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, int64
from auxnav.simulator.navmesh.builder.geometry import (
    compute_squared_distance,
    compute_squared_segment_distance,
    get_point,
    project_point,
)
from auxnav.simulator.navmesh.builder.outlines import Outlines, trace_outlines
from auxnav.simulator.navmesh.builder.settings import (
    MAX_CONTOUR_VERTICES,
    MAX_WALL_ERROR_CELLS,
    MAX_WALL_LENGTH_CELLS,
    SIZE_HINT,
)
from auxnav.simulator.navmesh.builder.surface import NO_LINK, Surface

# For each direction, the offset of the cell edge's end point from the cell's minimum corner.
_CORNER_X = np.array([0, 1, 1, 0])
_CORNER_Z = np.array([1, 1, 0, 0])
_ERODED = -1  # The label of a cell edge next to an eroded span. Like NO_REGION, it marks a wall.
_NO_SPLIT = -1


class Contour(NamedTuple):
    region_id: int
    vertices: np.ndarray  # (N, 3) int64 cells


def build_contours(surface: Surface, walkable: np.ndarray, regions: np.ndarray) -> list[Contour]:
    outlines = trace_outlines(surface.links, regions)
    points = _compute_outline_points(surface, outlines)
    neighbor_spans = surface.links[outlines.spans, outlines.directions]
    labels = np.where(
        (neighbor_spans != NO_LINK) & ~walkable[neighbor_spans], _ERODED, outlines.outer_regions
    )
    contours = []
    for region_id, loop in outlines.loops:
        if loop.stop - loop.start > 4 or np.ptp(outlines.spans[loop]):  # a single span has no contour
            vertices = _remove_duplicate_vertices(_simplify_loop(points[loop], labels[loop]))
            if len(vertices) >= 3:
                contours.append(Contour(region_id, vertices))
    if sum(len(contour.vertices) for contour in contours) > MAX_CONTOUR_VERTICES:
        raise ValueError(f"the contours have more than {MAX_CONTOUR_VERTICES:,} vertices; {SIZE_HINT}")
    return contours


def _compute_outline_points(surface: Surface, outlines: Outlines) -> np.ndarray:
    """Return each cell edge's end point, (E, 3) in cells, at the maximum height of the spans around it."""
    z, x = np.divmod(surface.columns[outlines.spans], surface.width)
    y = surface.floors[outlines.spans]
    next_directions = (outlines.directions + 1) & 3
    for path in ((outlines.directions, next_directions), (next_directions, outlines.directions)):
        spans = outlines.spans
        for directions in path:
            spans = np.where(spans == NO_LINK, NO_LINK, surface.links[spans, directions])
            y = np.where(spans == NO_LINK, y, np.maximum(y, surface.floors[spans]))
    return np.column_stack([x + _CORNER_X[outlines.directions], y, z + _CORNER_Z[outlines.directions]])


def _simplify_loop(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Keep the points where `labels` changes, which adjacent regions share, and refine the wall segments."""
    keep_mask = labels != np.roll(labels, -1)
    first_index = int(keep_mask.argmax())
    if not (keep_mask.any() and labels.max() > 0):
        sort_keys = points[:, 0] << 16 | points[:, 2]
        first_index = int(sort_keys.argmin())
        keep_mask[:] = False
        keep_mask[[first_index, int(sort_keys.argmax())]] = True
    # Repeating the first vertex at the end turns the loop into a polyline.
    order = np.arange(first_index, first_index + len(points) + 1) % len(points)
    points = points[order]
    keep_mask = keep_mask[order]
    _refine_walls(points, labels[order] <= 0, keep_mask)
    return points[keep_mask][:-1]


@compile_kernel
def _refine_walls(points: np.ndarray, is_wall: np.ndarray, keep_mask: np.ndarray) -> None:
    """Split wall segments until they meet MAX_WALL_ERROR_CELLS, and then MAX_WALL_LENGTH_CELLS."""
    for splits_by_length in (False, True):
        start = int64(0)
        while start < len(points) - 1:
            end = start + 1
            while not keep_mask[end]:
                end += 1
            split_index = _NO_SPLIT
            if is_wall[start + 1] and end - start > 1:
                # Both split criteria start from the end point with the lexicographically smaller (x, z).
                is_forward = (points[start, 0], points[start, 2]) < (points[end, 0], points[end, 2])
                if not splits_by_length:
                    split_index = _find_farthest_point(points, start, end, is_forward)
                elif (
                    compute_squared_distance(get_point(points, start), get_point(points, end))
                    > MAX_WALL_LENGTH_CELLS**2
                ):
                    split_index = (start + end) // 2 if is_forward else (start + end + 1) // 2
            if split_index == _NO_SPLIT:
                start = end
            else:
                keep_mask[split_index] = True


@device_function
def _find_farthest_point(points: np.ndarray, start: int, end: int, is_forward: bool) -> int:
    """Return the point farthest from the segment, or _NO_SPLIT if all are within the error limit."""
    first = start if is_forward else end
    last = end if is_forward else start
    step = 1 if is_forward else -1
    first_point = project_point(get_point(points, first))
    last_point = project_point(get_point(points, last))
    farthest_index = _NO_SPLIT
    max_error = MAX_WALL_ERROR_CELLS * MAX_WALL_ERROR_CELLS
    for index in range(first + step, last, step):
        error = compute_squared_segment_distance(
            project_point(get_point(points, index)), first_point, last_point
        )
        if error > max_error:
            farthest_index = index
            max_error = error
    return farthest_index


def _remove_duplicate_vertices(vertices: np.ndarray) -> np.ndarray:
    """Remove each vertex that has its successor's x and z. As in habitat-sim, that successor is skipped."""
    remaining = vertices.tolist()
    index = 0
    while index < len(remaining):
        if remaining[index][::2] == remaining[(index + 1) % len(remaining)][::2]:
            del remaining[index]
        index += 1
    return np.array(remaining, np.int64)
