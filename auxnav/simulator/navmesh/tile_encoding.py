"""Encodes the polygon block and the headers of a `.navmesh` file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from auxnav.simulator.navmesh.file_format import (
    BLOCKS,
    DEFAULT_CELL_SIZE_M,
    DEFAULT_CLIMB_M,
    FILE_HEADER,
    FILE_MAGIC,
    MAX_POLYGON_VERTICES,
    TILE_HEADER,
    TILE_MAGIC,
    TILE_VERSION,
    WALKABLE_FLAG,
    create_record,
    create_settings,
)

_TILE_MAGIC_OFFSET_BYTES = 8  # Within TILE_HEADER.


def pack_polygons(polygons: Sequence[Sequence[int]]) -> np.ndarray:
    """Return the polygon block. Two polygons are neighbors if they have an edge in opposite directions."""
    block = np.zeros(len(polygons), BLOCKS["polygons"])
    block["vertex_count"] = [len(polygon) for polygon in polygons]
    block["flags"] = WALKABLE_FLAG
    block["vertices"] = [[*polygon, *[0] * (MAX_POLYGON_VERTICES - len(polygon))] for polygon in polygons]

    # A half-edge is (polygon index, edge index). The key is its start and end vertex.
    half_edges_by_vertices = defaultdict(list)
    for polygon_index, polygon in enumerate(polygons):
        for edge_index, edge in enumerate(zip(polygon, [*polygon[1:], polygon[0]], strict=True)):
            half_edges_by_vertices[edge].append((polygon_index, edge_index))

    neighbors = block["neighbors"]
    for (start, end), half_edges in half_edges_by_vertices.items():
        if start < end:
            # An edge can be non-manifold. Habitat pairs the last unpaired half-edge, if its polygon differs.
            for opposite in half_edges_by_vertices.get((end, start), ()):
                if half_edges and half_edges[-1][0] != opposite[0]:
                    neighbors[opposite] = half_edges[-1][0] + 1
                    neighbors[half_edges.pop()] = opposite[0] + 1
    return block


def compute_tile_reference(polygon_count: int) -> int:
    """Return the smallest power of two that is at least `polygon_count`."""
    return 1 << (polygon_count - 1).bit_length()


def encode_tile(
    blocks: dict[str, np.ndarray], low: np.ndarray, high: np.ndarray, radius: float, height: float
) -> bytes:
    """Return a version 2 file with the arrays named in BLOCKS, and the bounding box from `low` to `high`.

    The settings are Habitat's defaults for an agent of `radius` and `height`, so habitat-lab does not rebuild
    the navmesh.
    """
    polygon_count = len(blocks["polygons"])
    block_bytes = b"".join(blocks[name].tobytes() for name in BLOCKS)
    file_header = create_record(
        FILE_HEADER,
        magic=FILE_MAGIC,
        version=2,
        tile_count=1,
        origin=low,
        tile_extent=(high - low)[::2],
        max_tile_count=1,
        max_polygon_count=polygon_count,
    )
    tile_header = create_record(
        TILE_HEADER,
        reference=compute_tile_reference(polygon_count),
        size_bytes=TILE_HEADER.itemsize - _TILE_MAGIC_OFFSET_BYTES + len(block_bytes),
        magic=TILE_MAGIC,
        version=TILE_VERSION,
        first_off_mesh=polygon_count,
        height=height,
        radius=radius,
        climb=DEFAULT_CLIMB_M,
        low=low,
        high=high,
        scale=1 / DEFAULT_CELL_SIZE_M,
        **{name: len(block) for name, block in blocks.items()},
    )
    return (
        file_header.tobytes()
        + create_settings(radius, height).tobytes()
        + tile_header.tobytes()
        + block_bytes
    )
