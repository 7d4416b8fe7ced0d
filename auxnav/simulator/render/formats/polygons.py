"""Triangulation of the polygon faces of OBJ and PLY files."""

from __future__ import annotations

import numpy as np

MAX_CONCAVE_VERTICES = 1000  # ear clipping takes at least quadratic time


def triangulate_polygons(polygons: np.ndarray, split_short_diagonal: bool) -> np.ndarray:
    """Return (P, K - 2, 3) indices into the K vertices of each of (P, K, 3) polygons, with their winding.

    A convex quad is split between vertices 0 and 2 or, with `split_short_diagonal`, along its shorter
    diagonal. The choice matters for a quad that is not planar.
    """
    polygon_count, vertex_count = polygons.shape[:2]
    triangles = np.tile(_build_fan(np.arange(vertex_count)), (polygon_count, 1, 1))
    if vertex_count == 3:
        return triangles
    offsets = polygons.astype(float) - polygons[:, :1]
    fan_normals = np.cross(offsets[:, 1:-1], offsets[:, 2:])
    normals = fan_normals.sum(axis=1)
    has_folded_fan = (np.einsum("pki,pi->pk", fan_normals, normals) < 0).any(axis=1)
    if vertex_count == 4:
        uses_other_diagonal = has_folded_fan
        if split_short_diagonal:
            diagonal = offsets[:, 3] - offsets[:, 1]
            is_shorter = (diagonal**2).sum(axis=1) < (offsets[:, 2] ** 2).sum(axis=1)
            sides = np.cross(offsets[:, 2] - offsets[:, 1], diagonal), np.cross(diagonal, -offsets[:, 1])
            uses_other_diagonal |= is_shorter & ((sides[0] * sides[1]).sum(axis=1) >= 0)
        triangles[uses_other_diagonal] = _build_fan(np.array([1, 2, 3, 0]))
        return triangles
    if vertex_count > MAX_CONCAVE_VERTICES and has_folded_fan.any():
        raise ValueError(f"a concave face has {vertex_count:,} vertices, over {MAX_CONCAVE_VERTICES:,}")
    for index in np.flatnonzero(has_folded_fan):
        triangles[index] = _clip_ears(offsets[index], normals[index])
    return triangles


def _build_fan(indices: np.ndarray) -> np.ndarray:
    return np.stack([np.full_like(indices[2:], indices[0]), indices[1:-1], indices[2:]], axis=1)


def _clip_ears(vertices: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return (K - 2, 3) indices. What remains of a self-intersecting polygon becomes a fan."""
    axis = int(np.abs(normal).argmax())
    # As complex numbers, counter-clockwise.
    points = vertices[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * vertices[:, (axis + 2) % 3]
    remaining = np.arange(len(points))
    ears = []
    failure_count = 0
    while len(remaining) > 3 and failure_count < len(remaining):
        if _is_ear(points[remaining[:3]], points[remaining[3:]]):
            ears.append(remaining[:3])
            remaining = np.delete(remaining, 1)
            failure_count = 0
        else:
            failure_count += 1
        remaining = np.roll(remaining, -1)
    return np.vstack([*ears, _build_fan(remaining)])


def _is_ear(triangle: np.ndarray, other_points: np.ndarray) -> bool:
    """A point on one of the triangle's vertices does not count as inside: the bridge to a hole repeats it."""
    edges = triangle[[1, 2, 0]] - triangle
    if (edges[0].conjugate() * edges[1]).imag < 0:
        return False
    offsets = other_points[:, None] - triangle
    is_inside = ((edges.conjugate() * offsets).imag >= 0).all(axis=1) & (offsets != 0).all(axis=1)
    return not is_inside.any()
