"""Reads, validates and writes Habitat's `.navmesh` files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.common.errors import SceneError, translate_read_errors
from auxnav.simulator.navmesh.bv_tree import create_bv_leaves, create_bv_tree
from auxnav.simulator.navmesh.file_format import (
    BLOCKS,
    DEFAULT_AGENT_SIZE_M,
    DEFAULT_CLIMB_M,
    EXTERNAL_NEIGHBOR_FLAG,
    FILE_HEADER,
    FILE_MAGIC,
    MAX_COORDINATE_M,
    MAX_POLYGON_COUNT,
    MAX_POLYGON_VERTICES,
    MAX_VERTEX_COUNT,
    SETTINGS,
    TILE_HEADER,
    TILE_MAGIC,
    TILE_VERSION,
    WALKABLE_FLAG,
    create_settings,
)
from auxnav.simulator.navmesh.tile_encoding import encode_tile, pack_polygons

NO_NEIGHBOR = -1
MAX_FILE_BYTES = 1 << 26

_MIN_POLYGON_AREA_M2 = 1e-5
_SETTING_TOLERANCE = 1e-5
_READ_HINT = "Replace it with a complete copy of the scene's .navmesh file."

# Without `align=True`, a GPU reads records one byte at a time.
POLYGON = np.dtype(
    [
        ("vertices", "f4", (MAX_POLYGON_VERTICES, 3)),  # Edge k joins vertices k and k + 1.
        ("neighbors", "i4", MAX_POLYGON_VERTICES),  # The polygon index beyond each edge, or NO_NEIGHBOR.
        ("vertex_count", "i4"),
        ("walkable", "i4"),
        ("island", "i4"),  # The id of the connected component.
        ("first_triangle", "i4"),
        ("end_triangle", "i4"),  # Exclusive.
    ],
    align=True,
)
# Bit 2k of `boundary_flags` is set if edge k is on the polygon's boundary.
TRIANGLE = np.dtype([("vertices", "f4", (3, 3)), ("boundary_flags", "i4")], align=True)
BOUNDS = np.dtype([("low", "f4", 3), ("high", "f4", 3), ("scale", "f4"), ("climb", "f4")], align=True)


class Navmesh(NamedTuple):
    """A navmesh with its vertex indices resolved to world coordinates, as the queries read it."""

    polygons: np.ndarray  # (P,) POLYGON
    triangles: np.ndarray  # (T,) TRIANGLE: the detail mesh, which defines the surface's height
    nodes: np.ndarray  # the BV tree, as described in `bv_tree`
    bounds: np.ndarray  # (1,) BOUNDS


def read_navmesh(
    path: Path, radius: float = DEFAULT_AGENT_SIZE_M[0], height: float = DEFAULT_AGENT_SIZE_M[1]
) -> Navmesh:
    """Raise `SceneError` if the file is invalid, or was built for another `radius` or `height`, in meters."""
    with translate_read_errors(path, "navmesh", _READ_HINT, IndexError, error_type=SceneError):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
        navmesh, (stored_radius, stored_height) = decode_navmesh(path.read_bytes())
    if not np.allclose((stored_radius, stored_height), (radius, height), rtol=0, atol=_SETTING_TOLERANCE):
        raise SceneError(
            path,
            f"built for an agent of radius {stored_radius:g} m and height {stored_height:g} m,"
            f" expected {radius:g} m and {height:g} m",
            "Rename or delete the file, then run `auxnav data navmesh`.",
        )
    return navmesh


def has_matching_settings(path: Path, radius: float, height: float) -> bool:
    """Whether habitat-lab uses this file for an agent of `radius` and `height`, instead of rebuilding it."""
    with translate_read_errors(path, "navmesh", _READ_HINT, error_type=SceneError), path.open("rb") as file:
        stored, _ = _decode_settings(file.read(FILE_HEADER.itemsize + SETTINGS.itemsize))
    expected = create_settings(radius, height)
    return all(
        np.allclose(stored[name], expected[name], rtol=0, atol=_SETTING_TOLERANCE)
        for name in SETTINGS.names or ()
        if name != "region_merge_size"  # Habitat's comparison omits this setting.
    )


def decode_navmesh(content: bytes) -> tuple[Navmesh, tuple[float, float]]:
    """Return the navmesh, and the agent radius and height that it was built for.

    Every index is validated, because the compiled queries have no bounds checks. Invalid `content` raises
    `ValueError` or `IndexError`.
    """
    settings, offset = _decode_settings(content)
    tile, blocks = _decode_tile(content, offset)
    bounds = np.array([(tile["low"], tile["high"], tile["scale"], tile["climb"])], BOUNDS)
    for values in (blocks["vertices"], blocks["detail_vertices"], bounds.view("f4")):
        if not (np.abs(values) < MAX_COORDINATE_M).all():
            raise ValueError(f"a coordinate is NaN or beyond ±{MAX_COORDINATE_M:,.0f} m")

    polygons, triangles = _resolve_polygons(blocks)
    nodes = blocks["nodes"].copy()
    if not len(nodes):  # The BV tree is optional. A list of leaves gives a linear search in index order.
        vertex_sets = [polygon["vertices"][: polygon["vertex_count"]] for polygon in polygons]
        nodes = create_bv_leaves(vertex_sets, tile["low"], tile["scale"])
    if (nodes["index"] >= len(polygons)).any():
        raise ValueError(f"the BV tree refers to polygon {nodes['index'].max()} of {len(polygons)}")
    return Navmesh(polygons, triangles, nodes, bounds), (float(settings["radius"]), float(settings["height"]))


def find_degenerate_polygons(blocks: dict[str, np.ndarray]) -> np.ndarray:
    """Return a mask of the polygons that Habitat disables, which include those without area."""
    return _resolve_polygons(blocks)[0]["walkable"] == 0


def encode_navmesh(
    vertices: np.ndarray, polygons: Sequence[Sequence[int]], radius: float, height: float
) -> bytes:
    """Return the file for planar polygons, whose detail meshes are triangle fans.

    Each polygon is 3 to 6 indices into `vertices` (V, 3), convex, and counterclockwise when viewed from
    above. Neighbors share two vertex indices.
    """
    vertices = np.asarray(vertices, "<f4")
    if not 0 < len(polygons) <= MAX_POLYGON_COUNT or len(vertices) > MAX_VERTEX_COUNT:
        raise ValueError(
            f"a tile must have 1 to {MAX_POLYGON_COUNT:,} polygons and at most {MAX_VERTEX_COUNT:,} vertices,"
            f" got {len(polygons):,} and {len(vertices):,}"
        )
    details = np.zeros(len(polygons), BLOCKS["details"])
    triangles: list[tuple[tuple[int, int, int], int]] = []
    for polygon_index, polygon in enumerate(polygons):
        triangle_count = len(polygon) - 2
        details["first_triangle"][polygon_index] = len(triangles)
        details["triangle_count"][polygon_index] = triangle_count
        for vertex_index in range(1, triangle_count + 1):
            boundary_edges = (vertex_index == 1, True, vertex_index == triangle_count)
            flags = sum(is_boundary << (2 * edge) for edge, is_boundary in enumerate(boundary_edges))
            triangles.append(((0, vertex_index, vertex_index + 1), flags))
    low = vertices.min(axis=0) - DEFAULT_CLIMB_M
    high = vertices.max(axis=0) + DEFAULT_CLIMB_M
    blocks = {
        "vertices": vertices,
        "polygons": pack_polygons(polygons),
        "links": np.zeros(sum(map(len, polygons)), BLOCKS["links"]),
        "details": details,
        "detail_vertices": np.zeros(0, BLOCKS["detail_vertices"]),
        "triangles": np.array(triangles, BLOCKS["triangles"]),
        "nodes": create_bv_tree([vertices[list(polygon)] for polygon in polygons], low),
    }
    return encode_tile(blocks, low, high, radius, height)


def _read_array(content: bytes, offset: int, dtype: np.dtype, count: int = 1) -> np.ndarray:
    if count < 0:
        raise ValueError(f"a block has the negative element count {count}")
    end_offset = offset + dtype.itemsize * count
    if end_offset > len(content):
        raise ValueError(
            f"the file is truncated: expected at least {end_offset:,} bytes, got {len(content):,}"
        )
    return np.frombuffer(content, dtype, count, offset)


def _decode_settings(content: bytes) -> tuple[np.ndarray, int]:
    """Validate the file header, and return the SETTINGS record and the tile's byte offset."""
    header = _read_array(content, 0, FILE_HEADER)[0]
    settings = _read_array(content, FILE_HEADER.itemsize, SETTINGS).reshape(())
    if header["magic"] != FILE_MAGIC:
        raise ValueError(
            f"expected the magic number 0x{FILE_MAGIC:08X}, got 0x{content[3::-1].hex().upper()}"
        )
    if header["version"] not in (1, 2):
        raise ValueError(f"expected version 1 or 2, got {header['version']}")
    if header["tile_count"] != 1:
        raise ValueError(f"expected 1 tile, got {header['tile_count']}")
    if header["version"] == 1:
        return create_settings(), FILE_HEADER.itemsize
    return settings, FILE_HEADER.itemsize + SETTINGS.itemsize


def _decode_tile(content: bytes, offset: int) -> tuple[np.void, dict[str, np.ndarray]]:
    """Return the TILE_HEADER record at `offset`, and the BLOCKS that follow it."""
    tile = _read_array(content, offset, TILE_HEADER)[0]
    if tile["magic"] != TILE_MAGIC or tile["version"] != TILE_VERSION:
        raise ValueError(f"the tile header is not that of a version {TILE_VERSION} Detour tile")
    if tile["off_mesh_count"]:
        raise ValueError(f"expected no off-mesh connections, got {tile['off_mesh_count']}")
    if not 0 < tile["polygons"] == tile["details"]:
        raise ValueError(f"the tile has {tile['polygons']} polygons and {tile['details']} detail meshes")
    offset += TILE_HEADER.itemsize
    blocks = {}
    for name, dtype in BLOCKS.items():
        blocks[name] = _read_array(content, offset, dtype, int(tile[name]))
        offset += blocks[name].nbytes
    return tile, blocks


def _resolve_polygons(blocks: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the POLYGON and TRIANGLE arrays for a tile's blocks."""
    stored = blocks["polygons"]
    vertex_counts = stored["vertex_count"].astype(np.int64)
    if ((vertex_counts < 3) | (vertex_counts > MAX_POLYGON_VERTICES)).any():
        raise ValueError(f"a polygon's vertex count is not from 3 to {MAX_POLYGON_VERTICES}")
    vertex_mask = np.arange(MAX_POLYGON_VERTICES) < vertex_counts[:, None]
    is_internal = vertex_mask & (stored["neighbors"] < EXTERNAL_NEIGHBOR_FLAG)
    neighbors = np.where(is_internal, stored["neighbors"].astype(np.int32) - 1, NO_NEIGHBOR)
    if (neighbors >= len(stored)).any():
        raise ValueError(f"a polygon refers to neighbor {neighbors.max()} of {len(stored)}")

    polygons = np.zeros(len(stored), POLYGON)
    polygons["vertices"] = blocks["vertices"][np.where(vertex_mask, stored["vertices"], 0)]
    polygons["vertex_count"] = vertex_counts
    triangle_counts = blocks["details"]["triangle_count"].astype(np.int64)
    if not triangle_counts.all() or triangle_counts.sum() > len(blocks["triangles"]):
        raise ValueError("a detail mesh is empty or exceeds the triangle block")
    polygons["end_triangle"] = triangle_counts.cumsum()
    polygons["first_triangle"] = polygons["end_triangle"] - triangle_counts
    polygon_indices = np.repeat(np.arange(len(stored)), triangle_counts)
    triangles = _resolve_triangles(blocks, polygons, polygon_indices)

    # Habitat labels the islands before it disables the polygons that have no area.
    is_walkable = (stored["flags"] & WALKABLE_FLAG) > 0
    polygons["island"] = _label_islands(neighbors.tolist(), is_walkable.tolist())
    a, b, c = triangles["vertices"].swapaxes(0, 1)
    triangle_areas_m2 = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    is_walkable &= np.bincount(polygon_indices, triangle_areas_m2) >= _MIN_POLYGON_AREA_M2
    polygons["walkable"] = is_walkable
    polygons["neighbors"] = np.where(is_walkable[neighbors], neighbors, NO_NEIGHBOR)
    return polygons, triangles


def _resolve_triangles(
    blocks: dict[str, np.ndarray], polygons: np.ndarray, polygon_indices: np.ndarray
) -> np.ndarray:
    """Return the TRIANGLE array. `polygon_indices` (T,) gives each triangle's index in `polygons`."""
    details = blocks["details"][polygon_indices]
    triangle_offsets = np.arange(len(polygon_indices)) - polygons["first_triangle"][polygon_indices]
    stored = blocks["triangles"][details["first_triangle"] + triangle_offsets]

    # A local index counts the polygon's own vertices first, and then those of its detail mesh.
    local_indices = stored["vertices"].astype(np.int64)
    vertex_counts = polygons["vertex_count"][polygon_indices, None]
    polygon_vertices = polygons["vertices"].reshape(-1, 3)
    vertex_indices = np.where(
        local_indices < vertex_counts,
        local_indices + polygon_indices[:, None] * MAX_POLYGON_VERTICES,
        local_indices - vertex_counts + details["first_vertex"][:, None] + len(polygon_vertices),
    )
    triangles = np.zeros(len(polygon_indices), TRIANGLE)
    triangles["vertices"] = np.concatenate([polygon_vertices, blocks["detail_vertices"]])[vertex_indices]
    triangles["boundary_flags"] = stored["flags"]
    return triangles


def _label_islands(neighbors: list[list[int]], is_walkable: list[bool]) -> list[int]:
    """Return each polygon's island id: the index of the polygon from which the flood fill reached it."""
    island_ids = [-1] * len(is_walkable)
    for seed_index in range(len(island_ids)):
        stack = [seed_index]
        while stack:
            polygon_index = stack.pop()
            if island_ids[polygon_index] < 0:
                island_ids[polygon_index] = seed_index
                stack += [
                    neighbor_index
                    for neighbor_index in neighbors[polygon_index]
                    if neighbor_index != NO_NEIGHBOR and is_walkable[neighbor_index]
                ]
    return island_ids
