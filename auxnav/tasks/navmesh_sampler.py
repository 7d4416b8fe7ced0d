"""Random points and distances on one navmesh, from which tasks sample their episodes."""

from __future__ import annotations

import math

import numpy as np

from auxnav.common.coordinates import compute_forward_vectors
from auxnav.simulator.navmesh.query import NavmeshQuery
from auxnav.simulator.navmesh.sampling import compute_island_radii, sample_navigable_points
from auxnav.simulator.navmesh.serialization import Navmesh

_MIN_ISLAND_RADIUS_M = 1.5
# Twelve evenly spaced directions. Consecutive ones are 150° apart, so most points are rejected early.
_CLEARANCE_YAWS_RAD = np.arange(12) * 5 * math.tau / 12
_CLEARANCE_TOLERANCE_M = 1e-3


class NavmeshSampler:
    """Samples points on the polygons in the (P,) `polygon_mask`. Paths may cross any polygon."""

    # Height differences between two points.
    MAX_SAME_FLOOR_HEIGHT_M = 0.5
    MIN_CROSS_FLOOR_HEIGHT_M = 2.0

    def __init__(
        self, navmesh: Navmesh, rng: np.random.Generator, polygon_mask: np.ndarray | None = None
    ) -> None:
        self.rng = rng
        self._query = NavmeshQuery([navmesh])
        self._region = _restrict_navmesh(navmesh, polygon_mask)
        self._is_on_large_island = compute_island_radii(navmesh) >= _MIN_ISLAND_RADIUS_M

    def sample_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (count, 3) uniformly distributed points, and the mask of those on a large enough island."""
        points, polygon_indices = sample_navigable_points(self._region, count, self.rng)
        return points, self._is_on_large_island[polygon_indices]

    def sample_clear_points(self, count: int, clearance_m: float) -> np.ndarray:
        """Return those of `count` points on large islands that have `clearance_m` in every direction."""
        points, is_on_large_island = self.sample_points(count)
        points = points[is_on_large_island]
        for offset in compute_forward_vectors(_CLEARANCE_YAWS_RAD) * clearance_m:
            ends = self._query.try_step(np.zeros(len(points)), points, points + offset, sliding=False)
            distances_m = np.linalg.norm((ends - points)[:, ::2], axis=1)
            points = points[distances_m > clearance_m - _CLEARANCE_TOLERANCE_M]
        return points

    def compute_geodesic_distances(self, starts: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Return the (N,) distances in meters from `starts` to `goals`, infinite where there is no path."""
        return self._query.find_paths(np.zeros(len(starts)), starts, goals).distances_m


def has_connected_floors(navmesh: Navmesh, polygon_mask: np.ndarray | None) -> bool:
    """Return whether one island's polygons in `polygon_mask` span at least MIN_CROSS_FLOOR_HEIGHT_M."""
    polygons = _restrict_navmesh(navmesh, polygon_mask).polygons
    polygons = polygons[polygons["walkable"] > 0]
    for island_id in np.unique(polygons["island"]):
        heights_m = polygons["vertices"][polygons["island"] == island_id, :3, 1]
        if np.ptp(heights_m) >= NavmeshSampler.MIN_CROSS_FLOOR_HEIGHT_M:
            return True
    return False


def _restrict_navmesh(navmesh: Navmesh, polygon_mask: np.ndarray | None) -> Navmesh:
    """Return `navmesh` with the polygons outside `polygon_mask` marked as not walkable."""
    if polygon_mask is None:
        return navmesh
    polygons = navmesh.polygons.copy()
    polygons["walkable"] &= polygon_mask
    return navmesh._replace(polygons=polygons)
