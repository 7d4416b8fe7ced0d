"""Computes a generated house's navigable area, and decomposes it into convex navmesh polygons."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import shapely
from shapely import Polygon
from shapely.geometry.polygon import orient

from auxnav.simulator.procgen.triangulation import triangulate_area
from auxnav.simulator.procgen.types import Door, Furniture, Room

MAX_CLIMB_M = 0.2
MAX_POLYGON_VERTEX_COUNT = 6
MIN_ISLAND_AREA_M2 = 1.0
# Habitat's A* runs through edge midpoints, so long edges would give longer paths.
MAX_EDGE_LENGTH_M = 0.8
MIN_EDGE_LENGTH_M = 0.06
MIN_PASSAGE_WIDTH_M = 0.06
# Smaller boundary details would give sliver polygons.
SIMPLIFY_TOLERANCE_M = 0.02
# For the trim that protrudes from the walls.
TRIM_CLEARANCE_M = 0.006
# Prisms share edges up to rounding, on which GEOS's overlay can fail unless it snaps to a grid.
SNAP_GRID_SIZE_M = 1e-5


def compute_navigable_area(
    rooms: list[Room], doors: list[Door], furniture: list[Furniture], radius: float, height: float
) -> shapely.MultiPolygon:
    """Return the centers at which an upright cylinder touches no obstacle higher than MAX_CLIMB_M."""
    floors = [room.footprint for room in rooms if room.ceiling_height > height]
    # A threshold is buffered so that it overlaps both its rooms despite rounding.
    floors += [
        Polygon(door.threshold).buffer(1e-3, join_style="mitre") for door in doors if door.height > height
    ]
    obstacles = [hole.convex_hull for room in rooms for hole in room.floor_holes]
    prisms = [prism for item in furniture for prism in item.prisms]
    obstacles += [
        Polygon(prism.base) for prism in prisms if prism.top > MAX_CLIMB_M and prism.bottom < height
    ]

    margin = radius + SIMPLIFY_TOLERANCE_M + TRIM_CLEARANCE_M
    floor = shapely.union_all(floors, grid_size=SNAP_GRID_SIZE_M).buffer(
        -margin, join_style="mitre", mitre_limit=1.5
    )
    blocked = shapely.union_all(
        shapely.buffer(obstacles, margin, join_style="mitre", mitre_limit=1.5), grid_size=SNAP_GRID_SIZE_M
    )
    free = floor.difference(blocked, grid_size=SNAP_GRID_SIZE_M)
    # A morphological opening removes passages, such as between chairs, that Recast's 5 cm cells would.
    core = free.buffer(-MIN_PASSAGE_WIDTH_M / 2, join_style="mitre")
    free = free.intersection(
        core.buffer(MIN_PASSAGE_WIDTH_M / 2 + 1e-3, join_style="mitre", mitre_limit=1.5),
        grid_size=SNAP_GRID_SIZE_M,
    )
    islands = shapely.get_parts(free.simplify(SIMPLIFY_TOLERANCE_M))
    return shapely.MultiPolygon(
        [_remove_short_edges(island) for island in islands if island.area >= MIN_ISLAND_AREA_M2]
    )


def _remove_short_edges(island: Polygon) -> Polygon:
    """Remove convex vertices at short edges. That only shrinks `island`, so clearance is preserved."""
    island = orient(island)
    rings = [list(ring.coords)[:-1] for ring in (island.exterior, *island.interiors)]
    for ring in rings:
        for index in reversed(range(len(ring))):
            previous = ring[index - 1]
            vertex = ring[index]
            following = ring[(index + 1) % len(ring)]
            shortest = min(math.dist(previous, vertex), math.dist(vertex, following))
            if (
                len(ring) > 4
                and shortest < MIN_EDGE_LENGTH_M
                and _compute_cross_product(previous, vertex, following) >= 0
            ):
                del ring[index]
    trimmed = Polygon(rings[0], rings[1:])
    return trimmed if trimmed.is_valid else island


def _compute_cross_product(a: Sequence[float], b: Sequence[float], c: Sequence[float]) -> float:
    """Return (b - a) × (c - b), which is positive if the path a, b, c turns left."""
    return (b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0])


def decompose_into_convex_polygons(area: shapely.MultiPolygon) -> tuple[np.ndarray, list[list[int]]]:
    """Return (V, 2) points, and counterclockwise convex polygons that tile `area` without T-junctions."""
    west, south, east, north = area.bounds
    grid = np.mgrid[west:east:MAX_EDGE_LENGTH_M, south:north:MAX_EDGE_LENGTH_M].reshape(2, -1).T
    grid = grid[shapely.contains_xy(area, *grid.T)]
    inner = grid[shapely.distance(area.boundary, shapely.points(grid)) > MAX_EDGE_LENGTH_M / 2]
    points, triangles = triangulate_area(area.segmentize(MAX_EDGE_LENGTH_M), inner)
    used_indices, triangles = np.unique(triangles, return_inverse=True)
    return points[used_indices], _merge_triangles(
        points[used_indices].tolist(), triangles.reshape(-1, 3).tolist()
    )


def _merge_triangles(points: list[list[float]], triangles: list[list[int]]) -> list[list[int]]:
    """Remove shared edges, longest first, wherever a strictly convex polygon results."""

    def is_left_turn(a: int, b: int, c: int) -> bool:
        return _compute_cross_product(points[a], points[b], points[c]) > 1e-4

    def list_edges(polygon: list[int]) -> list[tuple[int, int]]:
        return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))

    def rotate_to_vertex(polygon: list[int], vertex: int) -> list[int]:
        return polygon[polygon.index(vertex) :] + polygon[: polygon.index(vertex)]

    polygons = dict(enumerate(triangles))
    polygon_by_edge = {edge: index for index, polygon in polygons.items() for edge in list_edges(polygon)}
    shared = [(a, b) for a, b in polygon_by_edge if a < b and (b, a) in polygon_by_edge]
    for a, b in sorted(shared, key=lambda edge: -math.dist(points[edge[0]], points[edge[1]])):
        left = rotate_to_vertex(polygons[polygon_by_edge[a, b]], b)
        right = rotate_to_vertex(polygons[polygon_by_edge[b, a]], a)
        merged = left[:-1] + right[:-1]
        if (
            len(merged) <= MAX_POLYGON_VERTEX_COUNT
            and is_left_turn(left[-2], a, right[1])
            and is_left_turn(right[-2], b, left[1])
        ):
            del polygons[polygon_by_edge[b, a]]
            polygons[polygon_by_edge[a, b]] = merged
            polygon_by_edge.update(dict.fromkeys(list_edges(merged), polygon_by_edge[a, b]))
    return list(polygons.values())
