"""Conforming Delaunay triangulation of polygons with holes."""

from __future__ import annotations

import numpy as np
import shapely
from scipy.spatial import Delaunay

from auxnav.simulator.procgen.types import make_rectangle

_MAX_ITERATION_COUNT = 40


def triangulate_area(
    area: shapely.Geometry, inner_points: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (V, 2) points, some unused, and (T, 3) counterclockwise triangles that tile `area`.

    Boundary edges that the Delaunay triangulation lacks are split until it contains all of them.
    """
    coordinates, ring_indices = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    points, vertex_indices = np.unique(coordinates, axis=0, return_inverse=True)
    vertex_indices = vertex_indices.ravel()
    edges = np.column_stack([vertex_indices[:-1], vertex_indices[1:]])[ring_indices[:-1] == ring_indices[1:]]
    input_vertex_count = len(points)
    # A distant rectangle keeps collinear points off the hull, where Qhull would give degenerate triangles.
    west, south, east, north = area.bounds
    points = np.concatenate([points, make_rectangle(west - 20, east + 20, south - 20, north + 20)])
    if inner_points is not None:
        points = np.concatenate([points, inner_points])

    for _ in range(_MAX_ITERATION_COUNT):
        triangles = Delaunay(points).simplices
        has_edge = np.zeros((len(points), len(points)), bool)
        has_edge[triangles, triangles[:, [1, 2, 0]]] = True
        is_present = has_edge[edges[:, 0], edges[:, 1]]
        if is_present.all():
            return points, triangles[shapely.contains_xy(area, *points[triangles].mean(axis=1).T)]
        start, end = np.sort(edges[~is_present], axis=1).T
        offset = points[end] - points[start]
        half_length = np.hypot(*offset.T) / 2
        # Splitting at powers of two from an input vertex makes the splits at an acute angle terminate.
        distance = np.where(start < input_vertex_count, 2 ** np.round(np.log2(half_length)), half_length)
        split_indices = len(points) + np.arange(len(start))
        points = np.concatenate([points, points[start] + offset * (distance / half_length / 2)[:, None]])
        edges = np.concatenate(
            [
                edges[is_present],
                np.column_stack([start, split_indices]),
                np.column_stack([split_indices, end]),
            ]
        )
    raise RuntimeError("the triangulation of a house's outline did not converge")
