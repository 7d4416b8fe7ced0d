"""Selects each texture's finest mip level that a camera samples, so that finer levels can be dropped."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from auxnav.configs.edition import Camera, Embodiment
from auxnav.configs.sensors import CameraProjection
from auxnav.simulator.render.texels import ImageSize

# A level of at most this many texels along each side is always retained: it takes only 1 MiB.
ALWAYS_RETAINED_SIZE = 512
# Scans have triangles with collapsed texture coordinates, so their minimum texel density is always 0.
DENSITY_QUANTILE = 0.05  # Of a texture's surface area.


def get_min_pixel_size(embodiment: Embodiment, camera: Camera, is_downscaled: bool) -> float:
    """Return the width, in meters, of the smallest pixel footprint for which mip levels are retained.

    At the edition's resolution this is 0, which retains every level: frames must equal Habitat's, and
    nothing bounds the camera's distance to furniture that the navmesh ignores or to a low ceiling.
    A downscaled camera only approximates those frames. It retains the levels that it samples up to the last
    forward step before the agent touches a surface.
    """
    if not is_downscaled:
        return 0.0
    min_distance_m = embodiment.radius + embodiment.forward_step_m
    return min_distance_m / CameraProjection(camera).focal_length_px


class _Triangles(NamedTuple):
    vertices: np.ndarray  # (T, 3, 3)
    uvs: np.ndarray  # (T, 3, 2)


class MipSelector:
    """Collects the triangles that use each image, and selects its first mip level from their density.

    For a mesh that instances scale, `min_pixel_size_m` is divided by the largest scale.
    """

    def __init__(self, min_pixel_size_m: float) -> None:
        self._min_pixel_size_m = min_pixel_size_m
        self._triangles: dict[Hashable, list[_Triangles]] = defaultdict(list)

    def add_triangles(self, image: Hashable, vertices: np.ndarray, uvs: np.ndarray) -> None:
        """Record (T, 3, 3) `vertices` whose (T, 3, 2) `uvs` address `image`."""
        if self._min_pixel_size_m:
            self._triangles[image].append(_Triangles(vertices, uvs))

    def select_first_level(self, image: Hashable, size: ImageSize) -> int:
        """Return the finest level of `image` that is sampled by pixels of at least the minimum size."""
        max_level = math.ceil(math.log2(max(size) / ALWAYS_RETAINED_SIZE))
        if max_level <= 0 or image not in self._triangles:
            return 0
        texels_per_pixel = self._estimate_density(image, size) * self._min_pixel_size_m
        # Trilinear filtering blends the levels on either side of log2(texels_per_pixel).
        return min(math.floor(math.log2(max(texels_per_pixel, 1))), max_level)

    def _estimate_density(self, image: Hashable, size: ImageSize) -> float:
        """Return the DENSITY_QUANTILE of `image`'s texels per meter, weighted by surface area."""
        measurements = [_measure_triangles(triangles, size) for triangles in self._triangles[image]]
        areas, densities = np.concatenate(measurements, axis=1)
        if not len(areas):
            return 0.0
        order = np.argsort(densities)
        cumulative_areas = np.cumsum(areas[order])
        index = np.searchsorted(cumulative_areas, DENSITY_QUANTILE * cumulative_areas[-1])
        return float(densities[order[index]])


def _measure_triangles(triangles: _Triangles, size: ImageSize) -> np.ndarray:
    """Return (2, N): the areas, and the texels per meter, of the N triangles that are not degenerate.

    The density is the root mean square of the gradients of the two texel coordinates. That is a lower bound
    on the larger of the derivatives along any two perpendicular axes, from which OpenGL selects the level.
    """
    with np.errstate(all="ignore"):  # Non-finite results are removed below.
        edges = triangles.vertices[:, 1:] - triangles.vertices[:, :1]
        texel_edges = (triangles.uvs[:, 1:] - triangles.uvs[:, :1]) * np.array(size, np.float32)
        double_areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
        # (T, 2, 3): each coordinate's gradient, rotated by 90° in the triangle and scaled by twice its area.
        gradients = texel_edges[:, 0, :, None] * edges[:, 1, None]
        gradients -= texel_edges[:, 1, :, None] * edges[:, 0, None]
        densities = np.sqrt(np.einsum("tci,tci->t", gradients, gradients) / 2) / double_areas
    measurements = np.stack([double_areas / 2, densities]).astype(np.float64)
    return measurements[:, np.isfinite(measurements).all(axis=0)]
