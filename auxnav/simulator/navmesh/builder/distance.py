"""Chamfer distances to the boundary of the walkable surface, in half cells."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel
from auxnav.simulator.navmesh.builder.surface import NO_LINK

ORTHOGONAL_DISTANCE = 2
_DIAGONAL_DISTANCE = 3
_INFINITE_DISTANCE = 0xFFFF


def erode_surface(links: np.ndarray, radius_cells: int) -> np.ndarray:
    """Return a mask of the spans that are at least `radius_cells` from the boundary."""
    return _compute_distances(links, np.ones(len(links), np.bool_)) >= ORTHOGONAL_DISTANCE * radius_cells


def compute_distance_field(links: np.ndarray, walkable: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each span's blurred distance to the boundary of `walkable`, and the maximum before blurring."""
    distances = _compute_distances(links, walkable)
    blurred = distances.copy()
    _blur_distances(links, distances, blurred)
    return blurred, int(distances.max(initial=0))


def _compute_distances(links: np.ndarray, walkable: np.ndarray) -> np.ndarray:
    distances = np.full(len(links), _INFINITE_DISTANCE, np.int32)
    _propagate_distances(links, walkable, distances)
    return distances


@compile_kernel
def _propagate_distances(links: np.ndarray, walkable: np.ndarray, distances: np.ndarray) -> None:
    span_count = len(links)
    for span in range(span_count):
        for direction in range(4):
            neighbor = links[span, direction]
            if neighbor == NO_LINK or walkable[neighbor] != walkable[span]:
                distances[span] = 0
    for is_backward in (False, True):
        for offset in range(span_count):
            span = span_count - 1 - offset if is_backward else offset
            distance = distances[span]
            if distance == 0:
                continue  # all other spans have four links
            for direction in (2, 1) if is_backward else (0, 3):
                neighbor = links[span, direction]
                distance = min(distance, distances[neighbor] + ORTHOGONAL_DISTANCE)
                diagonal = links[neighbor, (direction + 3) & 3]
                if diagonal != NO_LINK:
                    distance = min(distance, distances[diagonal] + _DIAGONAL_DISTANCE)
            distances[span] = distance


@compile_kernel
def _blur_distances(links: np.ndarray, distances: np.ndarray, blurred: np.ndarray) -> None:
    """Average over 3 × 3 spans, except next to the boundary. The center replaces a missing diagonal."""
    for span in range(len(links)):
        if distances[span] > ORTHOGONAL_DISTANCE:
            distance_sum = distances[span]
            for direction in range(4):
                neighbor = links[span, direction]
                diagonal = links[neighbor, (direction + 1) & 3]
                distance_sum += distances[neighbor] + distances[span if diagonal == NO_LINK else diagonal]
            blurred[span] = (distance_sum + 5) // 9
