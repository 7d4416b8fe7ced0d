"""Bridges the holes of each region to its outer contour, so that one polygon remains to triangulate."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from auxnav.simulator.jit import compile_kernel
from auxnav.simulator.navmesh.builder.contours import Contour
from auxnav.simulator.navmesh.builder.geometry import STRICT, get_point, intersects_contour, is_in_cone

_NO_VERTEX = -1


def join_holes(contours: list[Contour]) -> list[Contour]:
    """Return `contours` in the same order, without the holes that were joined."""
    outer_indices = {}
    hole_indices = defaultdict(list)
    for index, contour in enumerate(contours):
        if _is_hole(contour.vertices):
            hole_indices[contour.region_id].append(index)
        else:
            outer_indices[contour.region_id] = index

    result = dict(enumerate(contours))
    for region_id in hole_indices.keys() & outer_indices.keys():
        indices = sorted(
            hole_indices[region_id], key=lambda index: min(_list_xz_coordinates(contours[index].vertices))
        )
        holes = [contours[index].vertices for index in indices]
        outer = contours[outer_indices[region_id]].vertices
        candidates = np.full(len(outer) + sum(len(hole) + 2 for hole in holes), _NO_VERTEX)
        for hole_rank, index in enumerate(indices):
            if bridge := _find_bridge(outer, holes, hole_rank, candidates):
                outer = np.concatenate(
                    [
                        _convert_to_polyline(outer, bridge[0]),
                        _convert_to_polyline(holes[hole_rank], bridge[1]),
                    ]
                )
                del result[index]
        result[outer_indices[region_id]] = Contour(region_id, outer)
    return list(result.values())


def _is_hole(vertices: np.ndarray) -> bool:
    """Whether the signed area is below -1 cell. Smaller areas count as outer contours."""
    x = vertices[:, 0]
    z = vertices[:, 2]
    return bool(x @ np.roll(z, 1) - z @ np.roll(x, 1) < -2)


def _list_xz_coordinates(vertices: np.ndarray) -> list[list[int]]:
    return vertices[:, ::2].tolist()


def _convert_to_polyline(vertices: np.ndarray, index: int) -> np.ndarray:
    """Return the polyline that starts and ends at vertex `index`."""
    return np.concatenate([vertices[index:], vertices[: index + 1]])


def _find_bridge(
    outer: np.ndarray, holes: list[np.ndarray], hole_rank: int, candidates: np.ndarray
) -> tuple[int, int] | None:
    """Return the vertices of `outer` and of `holes[rank]` that an unobstructed segment joins.

    habitat-sim exempts the edges at `candidates[rank]` from the intersection test, even if that entry
    was written for an earlier hole. The caller therefore reuses `candidates` for all holes of a region.
    """
    hole = holes[hole_rank]
    positions = _list_xz_coordinates(hole)
    first_index = positions.index(min(positions))
    for hole_vertex_index in np.roll(np.arange(len(hole)), -first_index).tolist():
        target = hole[hole_vertex_index]
        is_in_cone_mask = np.empty(len(outer), np.bool_)
        _mark_in_cone_vertices(outer, hole, hole_vertex_index, is_in_cone_mask)
        indices = np.flatnonzero(is_in_cone_mask)
        squared_lengths = np.square(outer[indices] - target)[:, ::2].sum(axis=1)
        candidates[: len(indices)] = indices[np.argsort(squared_lengths, kind="stable")]
        for outer_vertex_index in candidates[: len(indices)].tolist():
            segment = np.stack([outer[outer_vertex_index], target])
            if not _is_obstructed(segment, outer, int(candidates[hole_rank])) and not any(
                _is_obstructed(segment, other_hole, _NO_VERTEX) for other_hole in holes[hole_rank:]
            ):
                return outer_vertex_index, hole_vertex_index
    return None


@compile_kernel
def _mark_in_cone_vertices(
    outer: np.ndarray, hole: np.ndarray, hole_vertex_index: int, is_in_cone_mask: np.ndarray
) -> None:
    for index in range(len(outer)):
        is_in_cone_mask[index] = is_in_cone(outer, index, get_point(hole, hole_vertex_index), STRICT)


@compile_kernel
def _is_obstructed(segment: np.ndarray, contour: np.ndarray, exempt_index: int) -> bool:
    start = (segment[0, 0], segment[0, 1], segment[0, 2])
    end = (segment[1, 0], segment[1, 1], segment[1, 2])
    return intersects_contour(start, end, contour, exempt_index, STRICT)
