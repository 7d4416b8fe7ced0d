"""Packs polygons and their detail meshes into the file that habitat-sim would save."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.navmesh.builder.detail import PolygonDetail
from auxnav.simulator.navmesh.builder.grid import Grid
from auxnav.simulator.navmesh.builder.polygons import PolygonMesh
from auxnav.simulator.navmesh.builder.settings import CELL_HEIGHT_M, CELL_SCALE_M
from auxnav.simulator.navmesh.bv_tree import create_bv_tree
from auxnav.simulator.navmesh.file_format import BLOCKS, DISABLED_FLAG
from auxnav.simulator.navmesh.serialization import find_degenerate_polygons
from auxnav.simulator.navmesh.tile_encoding import compute_tile_reference, encode_tile, pack_polygons

_NULL_LINK = 0xFFFFFFFF
_INTERNAL_SIDE = 0xFF << 8  # in a link's third word, whose low byte is the edge index


def pack_navmesh(
    mesh: PolygonMesh,
    details: list[PolygonDetail],
    grid: Grid,
    height_cells: int,
    radius: float,
    height: float,
) -> bytes:
    polygons = pack_polygons(mesh.polygons)
    extra_vertices = [
        detail.vertices[len(polygon) :] for detail, polygon in zip(details, mesh.polygons, strict=True)
    ]
    detail_headers = np.zeros(len(polygons), BLOCKS["details"])
    detail_headers["vertex_count"] = [len(vertices) for vertices in extra_vertices]
    detail_headers["triangle_count"] = [len(detail.triangles) for detail in details]
    detail_headers["first_vertex"][1:] = np.cumsum(detail_headers["vertex_count"][:-1])
    detail_headers["first_triangle"][1:] = np.cumsum(detail_headers["triangle_count"][:-1])
    triangles = np.zeros(detail_headers["triangle_count"].sum(), BLOCKS["triangles"])
    triangles["vertices"] = np.concatenate([detail.triangles for detail in details])
    triangles["flags"] = np.concatenate([detail.boundary_flags for detail in details])
    bv_nodes = create_bv_tree([detail.vertices for detail in details], grid.low)
    blocks = {
        "vertices": grid.low + mesh.vertices.astype(np.float32) * CELL_SCALE_M,
        "polygons": polygons,
        "links": _connect_polygons(polygons),
        "details": detail_headers,
        "detail_vertices": np.concatenate(extra_vertices),
        "triangles": triangles,
        # habitat-sim stores one extra zero-filled node, and its queries visit that node.
        "nodes": np.concatenate([bv_nodes, np.zeros(1, bv_nodes.dtype)]),
    }
    polygons["flags"][find_degenerate_polygons(blocks)] = DISABLED_FLAG
    high = grid.high.copy()
    high[1] += np.float32(height_cells) * CELL_HEIGHT_M
    return encode_tile(blocks, grid.low, high, radius, height)


def _connect_polygons(polygons: np.ndarray) -> np.ndarray:
    """Return the link block, and store each polygon's first link. The unused links form a free list.

    Readers rebuild the links. They are written so that the file equals habitat-sim's byte for byte.
    """
    links = np.zeros(polygons["vertex_count"].sum(), BLOCKS["links"])
    links[:, 1] = np.arange(1, len(links) + 1)
    links[-1, 1] = _NULL_LINK
    tile_reference = compute_tile_reference(len(polygons))
    used_links = []
    for polygon_index, neighbors in enumerate(polygons["neighbors"].tolist()):
        first_link = _NULL_LINK
        for edge_index in reversed(range(len(neighbors))):
            if neighbors[edge_index]:
                used_links.append(
                    (tile_reference | (neighbors[edge_index] - 1), first_link, _INTERNAL_SIDE | edge_index)
                )
                first_link = len(used_links) - 1
        polygons["first_link"][polygon_index] = first_link
    links[: len(used_links)] = np.reshape(used_links, (-1, 3))
    return links
