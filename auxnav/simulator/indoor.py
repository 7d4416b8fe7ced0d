"""Classifies navmesh polygons as indoor floor, as opposed to roofs, outdoor ground and furniture tops."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from auxnav.simulator.navmesh.file_format import MAX_POLYGON_VERTICES
from auxnav.simulator.navmesh.occupancy_grid import get_walkable_triangles
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.navmesh.serialization import Navmesh
from auxnav.simulator.navmesh.vertical_rays import rasterize_max_heights

_CELL_SIZE_M = 0.2
_MAX_GRID_SIZE = 1000  # cells along an axis; a larger scene gets larger cells
_GRID_MARGIN_M = 3.0
_MIN_ENCLOSURE_HEIGHT_M = 1.5  # Above the navmesh, and higher than a roof's parapet.
_HEIGHT_STEP_M = 0.5
_MAX_DOORWAY_WIDTH_M = 2.0
_MIN_INDOOR_AREA_M2 = 4.0

_SAMPLES_PER_M2 = 8
_MAX_SAMPLE_COUNT = 100_000
_VOTES_PER_ISLAND = 32
_NEIGHBOR_RADIUS_M = 1.5
_MIN_FURNITURE_HEIGHT_M = 0.3
_MAX_FURNITURE_HEIGHT_M = 2.0
_MAX_RACK_AREA_M2 = 10.0  # A smaller island is furniture at any elevation, as in a warehouse rack.


def find_indoor_polygons(navmesh: Navmesh, triangles: np.ndarray) -> np.ndarray:
    """Return a (P,) mask of the polygons that are indoor floor, given the scene's (T, 3, 3) `triangles`.

    In a scene that encloses no floor, such as a courtyard, every polygon but furniture tops counts.
    """
    areas_m2 = _compute_polygon_areas(navmesh)
    is_floor = ~_find_furniture_tops(navmesh, areas_m2)
    is_indoor = is_floor & _find_enclosed_polygons(navmesh, triangles)
    return is_indoor if areas_m2[is_indoor].sum() >= _MIN_INDOOR_AREA_M2 else is_floor


def _compute_polygon_areas(navmesh: Navmesh) -> np.ndarray:
    """Return the (P,) areas in the XZ plane, which are 0 for disabled polygons."""
    a, b, c = navmesh.triangles["vertices"].astype(float).swapaxes(0, 1)
    triangle_areas = np.abs(np.cross(b - a, c - a)[:, 1]) / 2
    return np.add.reduceat(triangle_areas, navmesh.polygons["first_triangle"]) * navmesh.polygons["walkable"]


def _find_enclosed_polygons(navmesh: Navmesh, triangles: np.ndarray) -> np.ndarray:
    """A point is enclosed if it is under a ceiling, or if walls separate it from the scene's boundary.

    A flood fill of the height map detects both, also in scans with holes and in models without ceilings.
    """
    walkable_xz = get_walkable_triangles(navmesh)[..., ::2]
    origin = walkable_xz.min(axis=(0, 1)) - _GRID_MARGIN_M
    extent_m = walkable_xz.max(axis=(0, 1)) + _GRID_MARGIN_M - origin
    cell_size_m = max(_CELL_SIZE_M, float(extent_m.max()) / _MAX_GRID_SIZE)
    row_count, column_count = np.ceil(extent_m / cell_size_m).astype(int)
    heights = rasterize_max_heights(triangles, origin, (row_count, column_count), cell_size_m)

    # Each polygon votes with the midpoints between its centroid and its vertices.
    vertices = navmesh.polygons["vertices"]
    vertex_counts = navmesh.polygons["vertex_count"]
    is_vertex = np.arange(MAX_POLYGON_VERTICES) < vertex_counts[:, None]
    centroids = (vertices * is_vertex[..., None]).sum(axis=1) / vertex_counts[:, None]
    midpoints = (vertices + centroids[:, None]) / 2
    cells = ((midpoints[..., ::2] - origin) / cell_size_m).astype(int).clip(0, np.subtract(heights.shape, 1))

    levels = np.round(centroids[:, 1] / _HEIGHT_STEP_M)
    doorway_cell_count = int(_MAX_DOORWAY_WIDTH_M / cell_size_m) | 1
    is_enclosed = np.zeros(is_vertex.shape, bool)
    for level in np.unique(levels):
        is_blocked = heights > level * _HEIGHT_STEP_M + _MIN_ENCLOSURE_HEIGHT_M
        # Dilating before the fill and eroding after it closes doorways that have no lintel.
        filled = ndimage.binary_fill_holes(ndimage.maximum_filter(is_blocked, doorway_cell_count))
        enclosure = ndimage.minimum_filter(filled, doorway_cell_count)
        mask = levels == level
        is_enclosed[mask] = enclosure[cells[mask, :, 0], cells[mask, :, 1]]
    return 2 * (is_enclosed & is_vertex).sum(axis=1) > vertex_counts


def _find_furniture_tops(navmesh: Navmesh, areas_m2: np.ndarray) -> np.ndarray:
    """An island is a furniture top if most of its points are slightly above a nearby larger island."""
    islands = navmesh.polygons["island"]
    island_areas_m2 = np.bincount(islands, areas_m2)
    sample_count = min(int(areas_m2.sum() * _SAMPLES_PER_M2) + 1, _MAX_SAMPLE_COUNT)
    points, polygon_indices = sample_navigable_points(navmesh, sample_count, np.random.default_rng(0))
    point_islands = islands[polygon_indices]
    tree = KDTree(points[:, ::2])

    is_furniture = np.zeros(len(island_areas_m2), bool)
    for island in np.unique(point_islands):
        is_larger = island_areas_m2[point_islands] > island_areas_m2[island]
        if not is_larger.any():
            continue
        max_elevation_m = np.inf if island_areas_m2[island] < _MAX_RACK_AREA_M2 else _MAX_FURNITURE_HEIGHT_M
        island_points = points[point_islands == island][:_VOTES_PER_ISLAND]
        elevated_count = 0
        neighbor_lists = tree.query_ball_point(island_points[:, ::2], _NEIGHBOR_RADIUS_M)
        for point, neighbors in zip(island_points, neighbor_lists, strict=True):
            elevations_m = point[1] - points[neighbors, 1][is_larger[neighbors]]
            elevated_count += (
                (elevations_m > _MIN_FURNITURE_HEIGHT_M) & (elevations_m < max_elevation_m)
            ).any()
        is_furniture[island] = 2 * elevated_count > len(island_points)
    return is_furniture[islands]
