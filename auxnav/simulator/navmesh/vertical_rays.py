"""Vertical queries against a scene's triangles, without an acceleration structure over the triangles."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import compile_kernel


def cast_vertical_rays(triangles: np.ndarray, origins: np.ndarray, upward: bool) -> np.ndarray:
    """Return the (N,) distances from (N, 3) `origins` to the nearest of (T, 3, 3) `triangles` along Y.

    Both sides of a triangle are hit. The distance is infinite where a ray hits nothing.
    """
    order = np.argsort(origins[:, 0])
    sorted_distances = np.full(len(origins), np.inf)
    _cast_sorted_rays(
        np.ascontiguousarray(triangles, np.float32),
        np.ascontiguousarray(origins[order].T, np.float64),
        1.0 if upward else -1.0,
        sorted_distances,
    )
    distances = np.empty_like(sorted_distances)
    distances[order] = sorted_distances
    return distances


def rasterize_max_heights(
    triangles: np.ndarray, origin: np.ndarray, shape: tuple[int, int], cell_size_m: float
) -> np.ndarray:
    """Return the maximum Y of `triangles` in each cell of an XZ grid, or -inf in an empty cell.

    `origin` is the (x, z) corner of cell (0, 0). Vertical triangles count, so a wall has no gaps.
    """
    offset = np.array([origin[0], 0, origin[1]], np.float32)
    scale = np.array([1 / cell_size_m, 1, 1 / cell_size_m], np.float32)
    heights = np.full(shape, -np.inf)
    _rasterize_triangles(np.ascontiguousarray((triangles - offset) * scale, np.float32), heights)
    return heights


@compile_kernel
def _cast_sorted_rays(triangles: np.ndarray, origins: np.ndarray, sign: float, distances: np.ndarray) -> None:
    """`origins` is (3, N) and sorted by x."""
    for index in range(len(triangles)):
        a = triangles[index, 0]
        b = triangles[index, 1]
        c = triangles[index, 2]
        doubled_area = (b[0] - a[0]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[0] - a[0])
        if doubled_area == 0:
            continue
        min_x = min(a[0], b[0], c[0])
        max_x = max(a[0], b[0], c[0])
        min_z = min(a[2], b[2], c[2])
        max_z = max(a[2], b[2], c[2])
        ray_index = 0
        end = len(distances)
        while ray_index < end:  # binary search for the first origin with x >= min_x
            midpoint = (ray_index + end) // 2
            if origins[0, midpoint] < min_x:
                ray_index = midpoint + 1
            else:
                end = midpoint
        while ray_index < len(distances) and origins[0, ray_index] <= max_x:
            if min_z <= origins[2, ray_index] <= max_z:
                x = origins[0, ray_index] - a[0]
                z = origins[2, ray_index] - a[2]
                weight_b = (x * (c[2] - a[2]) - z * (c[0] - a[0])) / doubled_area
                weight_c = (z * (b[0] - a[0]) - x * (b[2] - a[2])) / doubled_area
                if weight_b >= 0 and weight_c >= 0 and weight_b + weight_c <= 1:
                    height = a[1] + weight_b * (b[1] - a[1]) + weight_c * (c[1] - a[1])
                    distance = sign * (height - origins[1, ray_index])
                    if 0 <= distance < distances[ray_index]:
                        distances[ray_index] = distance
            ray_index += 1


@compile_kernel
def _rasterize_triangles(triangles: np.ndarray, heights: np.ndarray) -> None:
    """X and Z of `triangles` are in cells. A cell gets the maximum Y of the triangles over it."""
    for index in range(len(triangles)):
        triangle = triangles[index]
        top = max(triangle[0, 1], triangle[1, 1], triangle[2, 1])
        first_row = max(min(triangle[0, 0], triangle[1, 0], triangle[2, 0]), 0.0)
        last_row = min(max(triangle[0, 0], triangle[1, 0], triangle[2, 0]), heights.shape[0] - 1.0)
        for row in range(int(first_row), int(np.floor(last_row)) + 1):
            # The triangle's Z range within the strip from `row` to `row + 1`, from its clipped edges.
            min_z = np.inf
            max_z = -np.inf
            for edge in range(3):
                start = triangle[edge]
                end = triangle[(edge + 1) % 3]
                if max(start[0], end[0]) < row or min(start[0], end[0]) > row + 1:
                    continue
                for boundary in range(row, row + 2):
                    t = (boundary - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 0.0
                    z = start[2] + min(max(t, 0.0), 1.0) * (end[2] - start[2])
                    min_z = min(min_z, z)
                    max_z = max(max_z, z)
            if max_z < 0 or min_z >= heights.shape[1]:
                continue
            for column in range(int(max(min_z, 0.0)), int(min(max_z, heights.shape[1] - 1.0)) + 1):
                heights[row, column] = max(heights[row, column], top)
