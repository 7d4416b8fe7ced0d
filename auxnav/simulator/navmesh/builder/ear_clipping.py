"""Triangulates a contour by clipping the ear with the shortest diagonal first."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function, int64
from auxnav.simulator.navmesh.builder.geometry import (
    STRICT,
    compute_squared_distance,
    get_point,
    intersects_contour,
    is_in_cone,
)

_NO_VERTEX = -1


def triangulate_contour(vertices: np.ndarray) -> np.ndarray:
    """Return (T, 3) indices into `vertices` (N, 3). T is below N - 2 if the contour intersects itself."""
    vertex_count = len(vertices)
    triangles = np.empty((vertex_count - 2, 3), np.int64)
    is_ear = np.empty(vertex_count, np.bool_)
    return triangles[: _clip_ears(vertices.copy(), np.arange(vertex_count), is_ear, triangles)]


@compile_kernel
def _clip_ears(contour: np.ndarray, indices: np.ndarray, is_ear: np.ndarray, triangles: np.ndarray) -> int:
    """Fill `triangles`, removing each ear's tip from the other arrays. Return the triangle count."""
    for tip in range(len(contour)):
        is_ear[tip] = _is_ear(contour, tip, STRICT)
    for triangle_index in range(len(triangles)):
        vertex_count = len(contour)
        tip = int64(1) if vertex_count == 3 else _select_ear(contour, is_ear)
        if tip == _NO_VERTEX:
            return triangle_index
        for offset in range(3):
            triangles[triangle_index, offset] = indices[(tip - 1 + offset) % vertex_count]
        for index in range(tip, vertex_count - 1):
            indices[index] = indices[index + 1]
            is_ear[index] = is_ear[index + 1]
            for axis in range(3):
                contour[index, axis] = contour[index + 1, axis]
        contour = contour[: vertex_count - 1]
        for index in range(tip - 1, tip + 1):
            is_ear[index % (vertex_count - 1)] = _is_ear(contour, index % (vertex_count - 1), STRICT)
    return len(triangles)


@device_function
def _select_ear(contour: np.ndarray, is_ear: np.ndarray) -> int:
    """Return the tip of the ear with the shortest diagonal, or _NO_VERTEX.

    If there is no strict ear, diagonals may touch the contour. habitat-sim ranks those by the distance to the
    vertex after their end.
    """
    vertex_count = len(contour)
    best_tip = _NO_VERTEX
    min_squared_length = 0
    for allow_touching in (False, True):
        for start in range(vertex_count):
            tip = (start + 1) % vertex_count
            is_candidate = _is_ear(contour, tip, allow_touching) if allow_touching else is_ear[tip]
            if is_candidate:
                end = (start + (3 if allow_touching else 2)) % vertex_count
                squared_length = compute_squared_distance(get_point(contour, start), get_point(contour, end))
                if best_tip == _NO_VERTEX or squared_length < min_squared_length:
                    best_tip = tip
                    min_squared_length = squared_length
        if best_tip != _NO_VERTEX:
            break
    return best_tip


@device_function
def _is_ear(contour: np.ndarray, tip: int, allow_touching: bool) -> bool:
    start = (tip - 1) % len(contour)
    end_point = get_point(contour, (tip + 1) % len(contour))
    return is_in_cone(contour, start, end_point, allow_touching) and not intersects_contour(
        get_point(contour, start), end_point, contour, int64(_NO_VERTEX), allow_touching
    )
