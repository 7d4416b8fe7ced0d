"""Computes the light at a building's vertices: ambient occlusion, and shadows from lamps and windows.

Habitat renders scans unlit, because their light is in their colors. Rays are marched through a voxel grid,
and each room is lit only by its own lights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import compile_kernel, device_function

_VOXEL_SIZE_M = 0.1
_SURFACE_OFFSET_M = 0.16  # Rays start this far from their surface, outside its voxels.
_MIN_INWARD_OFFSET_M = 0.05  # A vertex whose faces surround it evenly is not moved.
_OCCLUSION_RANGE_M = 0.9
_LIGHT_CORE_RADIUS_M = 1.8  # The falloff is soft within this distance, as for an area light.
_MIN_IRRADIANCE = 0.03  # A weaker contribution gets no shadow ray.
_MAX_GAIN = 2.2  # of the exposure, in a dark room
# The 26 directions to a voxel's neighbors.
_DIRECTIONS = np.delete(np.mgrid[-1:2, -1:2, -1:2].reshape(3, -1).T, 13, axis=0)
_DIRECTIONS = _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)


class Light(NamedTuple):
    room_index: int  # over all storeys
    position: tuple[float, float, float]
    color: tuple[float, float, float]  # The intensity of each channel.


def compute_vertex_lighting(
    points: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    room_indices: np.ndarray,
    lights: Sequence[Light],
    ambient: float,
) -> np.ndarray:
    """Return the (V, 3) light at the (V, 3) `points` of a mesh with (T, 3) `faces`.

    Each room is exposed separately, as by a scanner's camera, so that the mean over its area is 1.
    """
    triangles = points[faces]
    origin = points.min(0) - 2 * _VOXEL_SIZE_M
    voxels = np.zeros(np.ceil((points.max(0) - origin) / _VOXEL_SIZE_M).astype(int) + 2, bool)
    _mark_voxels((triangles - origin) / _VOXEL_SIZE_M, voxels)

    lights = sorted(lights)
    light_starts = np.searchsorted([light.room_index for light in lights], np.arange(room_indices.max() + 2))
    irradiance = np.zeros((len(points), 3))
    _accumulate_irradiance(
        voxels,
        points + _SURFACE_OFFSET_M * (normals + _compute_inward_directions(triangles, faces)) - origin,
        np.ascontiguousarray(normals),
        light_starts[np.column_stack([room_indices, room_indices + 1])],
        np.array([light.position for light in lights]) - origin,
        np.array([light.color for light in lights]),
        float(ambient),
        irradiance,
    )
    areas = np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1)
    face_rooms = room_indices[faces[:, 0]]
    face_means = irradiance.mean(1)[faces].mean(1)
    room_means = np.bincount(face_rooms, areas * face_means) / np.bincount(face_rooms, areas)
    gains = 1 / room_means.clip(np.average(face_means, weights=areas) / _MAX_GAIN)
    return irradiance * gains[room_indices, None]


def _compute_inward_directions(triangles: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (V, 3) unit vectors toward each vertex's faces, which lead its rays out of an adjoining wall."""
    offsets = (triangles.mean(1, keepdims=True) - triangles).reshape(-1, 3)
    sums = np.column_stack([np.bincount(faces.ravel(), weights) for weights in offsets.T])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(_MIN_INWARD_OFFSET_M)


@compile_kernel
def _mark_voxels(triangles: np.ndarray, voxels: np.ndarray) -> None:
    """Set the voxels at points of `triangles`, which are in voxel units, less than one voxel apart."""
    for triangle in triangles:
        a, b, c = triangle[0], triangle[1], triangle[2]
        row_count = 1 + int(1.4 * max(_compute_distance(a, b), _compute_distance(a, c)))
        width = 1.4 * _compute_distance(b, c)
        for row in range(row_count + 1):
            u = row / row_count
            column_count = 1 + int(u * width)
            for column in range(column_count + 1):
                v = u * column / column_count
                x = a[0] + u * (b[0] - a[0]) + v * (c[0] - b[0])
                y = a[1] + u * (b[1] - a[1]) + v * (c[1] - b[1])
                z = a[2] + u * (b[2] - a[2]) + v * (c[2] - b[2])
                voxels[int(x), int(y), int(z)] = True


@device_function
def _compute_distance(a: np.ndarray, b: np.ndarray) -> float:
    return math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


@device_function
def _march_ray(
    voxels: np.ndarray, start: np.ndarray, dx: float, dy: float, dz: float, length_m: float
) -> float:
    """Return the fraction of `length_m` that is free along the unit direction (dx, dy, dz)."""
    step_count = int(length_m / _VOXEL_SIZE_M)
    for step in range(1, step_count):
        x = int(start[0] / _VOXEL_SIZE_M + step * dx)
        y = int(start[1] / _VOXEL_SIZE_M + step * dy)
        z = int(start[2] / _VOXEL_SIZE_M + step * dz)
        if not (0 <= x < voxels.shape[0] and 0 <= y < voxels.shape[1] and 0 <= z < voxels.shape[2]):
            break
        if voxels[x, y, z]:
            return step / step_count
    return 1.0


@compile_kernel
def _accumulate_irradiance(
    voxels: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    light_ranges: np.ndarray,
    light_positions: np.ndarray,
    light_colors: np.ndarray,
    ambient: float,
    irradiance: np.ndarray,
) -> None:
    """Positions are in meters from the corner of `voxels`. `light_ranges` is (V, 2) indices of lights."""
    for index in range(len(points)):
        point = points[index]
        nx, ny, nz = normals[index, 0], normals[index, 1], normals[index, 2]
        openness = 0.0
        total_weight = 0.0
        for direction in _DIRECTIONS:
            dx, dy, dz = direction[0], direction[1], direction[2]
            cosine = dx * nx + dy * ny + dz * nz
            if cosine > 0.3:
                openness += cosine * _march_ray(voxels, point, dx, dy, dz, _OCCLUSION_RANGE_M)
                total_weight += cosine
        # Light that bounces off the floor reaches the surfaces that face down.
        indirect = ambient * (0.25 + 0.75 * openness / total_weight) * (1 + 0.4 * max(-nz, 0))
        for channel in range(3):
            irradiance[index, channel] = indirect
        for light in range(light_ranges[index, 0], light_ranges[index, 1]):
            distance_m = _compute_distance(light_positions[light], point) + 1e-6
            dx = (light_positions[light, 0] - point[0]) / distance_m
            dy = (light_positions[light, 1] - point[1]) / distance_m
            dz = (light_positions[light, 2] - point[2]) / distance_m
            direct = (0.15 + 0.85 * (dx * nx + dy * ny + dz * nz)) / (
                1 + (distance_m / _LIGHT_CORE_RADIUS_M) ** 2
            )
            if direct * light_colors[light, 1] > _MIN_IRRADIANCE:
                direct *= _march_ray(voxels, point, dx, dy, dz, distance_m - 0.3) == 1
            for channel in range(3):
                irradiance[index, channel] += max(direct, 0) * light_colors[light, channel]
