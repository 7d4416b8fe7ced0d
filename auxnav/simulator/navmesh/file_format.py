"""The binary layout of Habitat's `.navmesh` file.

A file contains FILE_HEADER, SETTINGS (from version 2 on), TILE_HEADER and the BLOCKS of one Detour tile.
"""

from __future__ import annotations

import numpy as np

FILE_MAGIC = 0x4D534554  # "MSET"
TILE_MAGIC = 0x444E4156  # "DNAV"
TILE_VERSION = 7

MAX_POLYGON_VERTICES = 6
MAX_POLYGON_COUNT = 0x7FFF
MAX_VERTEX_COUNT = 0xFFFE
MAX_COORDINATE_M = 1e6

WALKABLE_FLAG = 1
DISABLED_FLAG = 4
EXTERNAL_NEIGHBOR_FLAG = 0x8000  # Marks a neighbor in another tile.

DEFAULT_AGENT_SIZE_M = (0.1, 1.5)  # Radius and height. A version 1 file is assumed to have these.
DEFAULT_CELL_SIZE_M = 0.05
DEFAULT_CLIMB_M = 0.2

FILE_HEADER = np.dtype(
    [
        ("magic", "<i4"),
        ("version", "<i4"),
        ("tile_count", "<i4"),
        ("origin", "<f4", 3),
        ("tile_extent", "<f4", 2),
        ("max_tile_count", "<i4"),
        ("max_polygon_count", "<i4"),
    ]
)
SETTINGS = np.dtype(
    [
        ("cell_size", "<f4"),
        ("cell_height", "<f4"),
        ("height", "<f4"),
        ("radius", "<f4"),
        ("climb", "<f4"),
        ("max_slope", "<f4"),
        ("region_min_size", "<f4"),
        ("region_merge_size", "<f4"),
        ("edge_max_length", "<f4"),
        ("edge_max_error", "<f4"),
        ("max_polygon_vertices", "<f4"),
        ("detail_sample_distance", "<f4"),
        ("detail_max_error", "<f4"),
        ("filters", "u1", 3),
        ("include_static_objects", "u1"),
    ]
)
# A field that is named after one of the BLOCKS holds that block's element count.
TILE_HEADER = np.dtype(
    [
        ("reference", "<u4"),
        ("size_bytes", "<i4"),  # Counted from `magic`.
        ("magic", "<i4"),
        ("version", "<i4"),
        ("location", "<i4", 4),
        ("polygons", "<i4"),
        ("vertices", "<i4"),
        ("links", "<i4"),
        ("details", "<i4"),
        ("detail_vertices", "<i4"),
        ("triangles", "<i4"),
        ("nodes", "<i4"),
        ("off_mesh_count", "<i4"),
        ("first_off_mesh", "<i4"),
        ("height", "<f4"),
        ("radius", "<f4"),
        ("climb", "<f4"),
        ("low", "<f4", 3),
        ("high", "<f4", 3),
        ("scale", "<f4"),  # BV tree units per meter.
    ]
)
# The element type of each block, in file order.
BLOCKS: dict[str, np.dtype] = {
    "vertices": np.dtype(("<f4", 3)),
    "polygons": np.dtype(
        [
            ("first_link", "<u4"),
            ("vertices", "<u2", MAX_POLYGON_VERTICES),
            ("neighbors", "<u2", MAX_POLYGON_VERTICES),  # The polygon index plus 1, or 0 for none.
            ("flags", "<u2"),
            ("vertex_count", "u1"),
            ("area_type", "u1"),
        ]
    ),
    "links": np.dtype(("<u4", 3)),
    "details": np.dtype(
        [
            ("first_vertex", "<u4"),
            ("first_triangle", "<u4"),
            ("vertex_count", "u1"),
            ("triangle_count", "u1"),
            ("padding", "<u2"),
        ]
    ),
    "detail_vertices": np.dtype(("<f4", 3)),
    "triangles": np.dtype([("vertices", "u1", 3), ("flags", "u1")]),
    "nodes": np.dtype([("low", "<u2", 3), ("high", "<u2", 3), ("index", "<i4")], align=True),
}

_DEFAULT_SETTINGS = {
    "cell_size": DEFAULT_CELL_SIZE_M,
    "cell_height": 0.2,
    "climb": DEFAULT_CLIMB_M,
    "max_slope": 45,
    "region_min_size": 20,
    "region_merge_size": 20,
    "edge_max_length": 12,
    "edge_max_error": 1.3,
    "max_polygon_vertices": MAX_POLYGON_VERTICES,
    "detail_sample_distance": 6,
    "detail_max_error": 1,
    "filters": (1, 1, 1),
    "include_static_objects": 0,
}


def create_record(dtype: np.dtype, **fields: object) -> np.ndarray:
    """Return a zero-dimensional structured array. Fields that are not passed are 0."""
    record = np.zeros((), dtype)
    for name, value in fields.items():
        record[name] = value
    return record


def create_settings(
    radius: float = DEFAULT_AGENT_SIZE_M[0], height: float = DEFAULT_AGENT_SIZE_M[1]
) -> np.ndarray:
    """Return Habitat's default SETTINGS for an agent of `radius` and `height`, in meters."""
    return create_record(SETTINGS, radius=radius, height=height, **_DEFAULT_SETTINGS)
