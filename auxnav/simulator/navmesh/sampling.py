"""Random navigable points and island radii, for episode sampling."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.navmesh.file_format import MAX_POLYGON_VERTICES
from auxnav.simulator.navmesh.serialization import Navmesh


def compute_island_radii(navmesh: Navmesh) -> np.ndarray:
    """Return each polygon's island radius (P,): the maximum distance of an island vertex from their mean."""
    polygons = navmesh.polygons
    vertex_mask = np.arange(MAX_POLYGON_VERTICES) < polygons["vertex_count"][:, None]
    radii_m = np.zeros(len(polygons))
    for island_id in np.unique(polygons["island"]):
        island_mask = polygons["island"] == island_id
        vertices = polygons["vertices"][island_mask][vertex_mask[island_mask]]
        radii_m[island_mask] = np.linalg.norm(vertices - vertices.mean(axis=0), axis=1).max()
    return radii_m


def sample_navigable_points(
    navmesh: Navmesh, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return (count, 3) float32 points, uniform by walkable XZ area, and their polygon indices."""
    polygons = navmesh.polygons
    triangle_counts = polygons["end_triangle"] - polygons["first_triangle"]
    polygon_indices = np.repeat(np.arange(len(polygons)), triangle_counts)
    triangles = navmesh.triangles["vertices"].astype(float)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    doubled_areas = np.abs(normals[:, 1]) * polygons["walkable"][polygon_indices]
    triangle_indices = rng.choice(len(triangles), count, p=doubled_areas / doubled_areas.sum())
    barycentric_weights = rng.dirichlet(np.ones(3), count)
    points = (triangles[triangle_indices] * barycentric_weights[:, :, None]).sum(axis=1)
    return points.astype(np.float32), polygon_indices[triangle_indices]
