"""Builds the navmesh that habitat-sim would build from a mesh, by the method of Mikko Mononen's Recast.

Geodesic distances depend on the polygons and their order, so the order of float32 operations and every
tie-break in this package are part of the result.
"""

from __future__ import annotations

import numpy as np

from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.navmesh.builder.contours import build_contours
from auxnav.simulator.navmesh.builder.detail import build_detail_mesh
from auxnav.simulator.navmesh.builder.distance import compute_distance_field, erode_surface
from auxnav.simulator.navmesh.builder.grid import create_grid
from auxnav.simulator.navmesh.builder.holes import join_holes
from auxnav.simulator.navmesh.builder.packing import pack_navmesh
from auxnav.simulator.navmesh.builder.polygons import build_polygons
from auxnav.simulator.navmesh.builder.rasterize import rasterize_triangles
from auxnav.simulator.navmesh.builder.regions import merge_regions
from auxnav.simulator.navmesh.builder.settings import convert_agent_size_to_cells
from auxnav.simulator.navmesh.builder.surface import extract_surface
from auxnav.simulator.navmesh.builder.watershed import partition_surface


def build_navmesh(
    triangles: np.ndarray,
    radius: float,
    height: float,
    rule: NavmeshBuilder,
    bounds: np.ndarray | None = None,
) -> bytes:
    """Return the contents of a `.navmesh` file for an agent of `radius` and `height`, in meters.

    Args:
        triangles: (T, 3, 3) float32 vertices in Habitat's world frame, in habitat-sim's mesh order.
        rule: The habitat-sim release to reproduce. `habitat-0.3.3` also covers all earlier releases.
        bounds: (2, 3) minimum and maximum of the mesh's vertices. habitat-sim aligns its grid with all of
            them, so pass this if some belong to no triangle.

    Raises:
        ValueError: The mesh has no walkable surface, or exceeds a limit in `settings.py`.
    """
    agent_cells = convert_agent_size_to_cells(radius, height, rule)
    triangles = np.require(triangles, np.float32, ["C", "A", "W"])
    grid = create_grid(triangles, bounds)
    surface = extract_surface(rasterize_triangles(triangles, grid, rule), grid, agent_cells)
    is_walkable = erode_surface(surface.links, agent_cells.radius)
    regions = partition_surface(
        surface.links, is_walkable, compute_distance_field(surface.links, is_walkable)
    )
    regions = merge_regions(surface, regions)
    mesh = build_polygons(join_holes(build_contours(surface, is_walkable, regions)))
    if not mesh.polygons:
        raise ValueError(
            "the mesh has no walkable surface: no upward-facing floor of at least 1 m² has clearance for"
            f" an agent of radius {radius:g} m and height {height:g} m"
        )
    details = build_detail_mesh(mesh, surface, regions, grid)
    return pack_navmesh(mesh, details, grid, agent_cells.height, radius, height)
