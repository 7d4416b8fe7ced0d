"""Habitat's default navmesh settings in grid units, and the builder's limits."""

from __future__ import annotations

from typing import NamedTuple, get_args

import numpy as np

from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.navmesh.file_format import create_settings

_DEFAULTS = create_settings()[()]

CELL_SIZE_M = _DEFAULTS["cell_size"]
CELL_HEIGHT_M = _DEFAULTS["cell_height"]
CELL_SCALE_M = np.array([CELL_SIZE_M, CELL_HEIGHT_M, CELL_SIZE_M])
MAX_CLIMB_CELLS = int(_DEFAULTS["climb"] / CELL_HEIGHT_M)
MIN_NORMAL_Y = np.float32(np.cos(np.radians(float(_DEFAULTS["max_slope"]))))
MIN_ISLAND_SPANS = int(_DEFAULTS["region_min_size"] ** 2)
SMALL_REGION_SPANS = int(_DEFAULTS["region_merge_size"] ** 2)
MAX_WALL_LENGTH_CELLS = int(_DEFAULTS["edge_max_length"] / CELL_SIZE_M)
MAX_WALL_ERROR_CELLS = _DEFAULTS["edge_max_error"]
SAMPLE_SPACING_M = _DEFAULTS["detail_sample_distance"] * CELL_SIZE_M
MAX_SAMPLE_ERROR_M = _DEFAULTS["detail_max_error"] * CELL_HEIGHT_M

# Limits that bound time and memory.
MAX_COLUMN_COUNT = 1 << 25  # a square of 290 m
MAX_SPAN_COUNT = 1 << 25
MAX_RASTERIZED_CELLS = 1 << 29  # summed over the triangles
# Limits of the integer fields in habitat-sim's builder, beyond which its result is invalid.
MAX_HORIZONTAL_EXTENT_M = 3000
MAX_VERTICAL_EXTENT_M = 1600
MAX_LAYER_COUNT = 63
MAX_REGION_COUNT = 0x7FFF
MAX_CONTOUR_VERTICES = 0xFFFD
MAX_AGENT_RADIUS_M = 6
MAX_AGENT_HEIGHT_M = 50

SIZE_HINT = "check that the mesh's unit is the meter, and remove distant geometry or split the scene"


class AgentCells(NamedTuple):
    """The agent's size in cells, rounded up."""

    radius: int
    height: int
    min_headroom: int  # between a walkable floor and its ceiling


def convert_agent_size_to_cells(radius: float, height: float, rule: NavmeshBuilder) -> AgentCells:
    if rule not in get_args(NavmeshBuilder):
        raise ValueError(f"rule must be one of {', '.join(get_args(NavmeshBuilder))}, got {rule!r}")
    if not 0 <= radius <= MAX_AGENT_RADIUS_M:
        raise ValueError(f"the agent's radius must be from 0 to {MAX_AGENT_RADIUS_M} m, got {radius:g}")
    # With a height of one cell, links between spans could be one-way and outlines would not close.
    if not (height <= MAX_AGENT_HEIGHT_M and np.float32(height) > CELL_HEIGHT_M):
        raise ValueError(
            f"the agent's height must be above {CELL_HEIGHT_M:g} m and at most {MAX_AGENT_HEIGHT_M} m,"
            f" got {height:g}"
        )
    height_cells = int(np.ceil(np.float32(height) / CELL_HEIGHT_M))
    return AgentCells(
        radius=int(np.ceil(np.float32(radius) / CELL_SIZE_M)),
        height=height_cells,
        min_headroom=height_cells if rule == "habitat-0.3.4" else height_cells + 1,
    )
