"""Plans the storeys of a building, with x along its length and y across its depth.

All storeys share a corridor strip along x, and the stairs on its north side. Each storey is cut into its own
zones along x. A zone has rooms on both sides of the strip, or on one side of an open area, or is all open.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import shapely
from shapely import Polygon, box
from shapely.geometry.polygon import orient

from auxnav.simulator.procgen.building_types import LARGE_ROOM_AREA_M2, BuildingType
from auxnav.simulator.procgen.floor_plan import (
    MAX_BATHROOM_AREA_M2,
    MIN_DOOR_WALL_LENGTH_M,
    SharedWalls,
    chamfer_outer_corner,
    connect_rooms,
    find_shared_walls,
    split_cell,
)
from auxnav.simulator.procgen.stairs import LANDING_DEPTH_M, Stairs, sample_stairs
from auxnav.simulator.procgen.types import Door, Room, Wall, make_rectangle, make_rotation_matrix

MAX_FLOOR_AREA_M2 = 1600  # over all storeys

_MIN_CELL_WIDTH_M = 2.2
_MIN_SLAB_THICKNESS_M = 0.2
_NAVMESH_CELL_HEIGHT_M = 0.2
_STAIR_WALL_GAP_M = 0.03
_STAIR_DOOR_CLEARANCE_M = 0.9
_MAX_LENGTH_PER_STAIRCASE_M = 28


@dataclass(eq=False)
class BuildingFrame:
    """What all storeys have in common."""

    building_type: BuildingType
    storey_count: int
    storey_height_m: float
    ceiling_height_m: float
    wall_thickness_m: float
    length_m: float
    depth_m: float
    corridor_span_m: tuple[float, float]  # along y
    staircases: list[Stairs]
    stair_bays: list[Polygon]  # For each staircase, a rectangle around its footprint and landings.


def sample_frame(rng: np.random.Generator, building_type: BuildingType) -> BuildingFrame:
    length_m = rng.uniform(*building_type.length_m)
    depth_m = rng.uniform(*building_type.depth_m)
    storey_count = int(rng.choice([1, 2, 3], p=building_type.storey_count_probabilities))
    storey_count = min(storey_count, int(MAX_FLOOR_AREA_M2 / (length_m * depth_m)))
    ceiling_height_m = rng.uniform(*building_type.ceiling_height_m)
    # Every floor is inside one of the navmesh's height cells. On a boundary, surface noise would cause steps.
    cell_count = math.ceil((ceiling_height_m + _MIN_SLAB_THICKNESS_M) / _NAVMESH_CELL_HEIGHT_M)
    storey_height_m = cell_count * _NAVMESH_CELL_HEIGHT_M + rng.uniform(0.03, 0.06)
    thickness_m = rng.uniform(0.1, 0.26)
    corridor_width_m = rng.uniform(*building_type.corridor_width_m)
    north_depth_m = (depth_m - corridor_width_m) * rng.uniform(0.38, 0.62)

    staircases = []
    bay_bounds = []
    staircase_count = math.ceil(length_m / _MAX_LENGTH_PER_STAIRCASE_M) if storey_count > 1 else 0
    for west, east in pairwise(np.linspace(0, length_m, staircase_count + 1)):
        stairs, bay_size_m = _sample_stair_bay(
            rng, building_type, storey_height_m, thickness_m, north_depth_m
        )
        margin_m = _MIN_CELL_WIDTH_M if east - west > bay_size_m[0] + 2 * _MIN_CELL_WIDTH_M else 0
        x = west + margin_m + bool(margin_m) * rng.random() * (east - west - bay_size_m[0] - 2 * margin_m)
        staircases.append(replace(stairs, origin=np.add(stairs.origin, (x, 0))))
        bay_bounds.append((x, x + bay_size_m[0], bay_size_m[1]))
        length_m = max(length_m, x + bay_size_m[0] + _MIN_CELL_WIDTH_M)
    north_depth_m = max([north_depth_m, *(bay_depth_m + _MIN_CELL_WIDTH_M for *_, bay_depth_m in bay_bounds)])
    south = max(depth_m - corridor_width_m - north_depth_m, _MIN_CELL_WIDTH_M + 0.4)
    north = south + corridor_width_m
    return BuildingFrame(
        building_type=building_type,
        storey_count=storey_count,
        storey_height_m=storey_height_m,
        ceiling_height_m=ceiling_height_m,
        wall_thickness_m=thickness_m,
        length_m=length_m,
        depth_m=north + north_depth_m,
        corridor_span_m=(south, north),
        staircases=[replace(stairs, origin=np.add(stairs.origin, (0, north))) for stairs in staircases],
        stair_bays=[box(west, north, east, north + bay_depth_m) for west, east, bay_depth_m in bay_bounds],
    )


def _sample_stair_bay(
    rng: np.random.Generator, building_type: BuildingType, rise_m: float, thickness_m: float, depth_m: float
) -> tuple[Stairs, tuple[float, float]]:
    """Return stairs in a bay whose southwest corner is the origin, and the bay's size along x and y."""
    stairs = sample_stairs(rng, rise_m, rng.uniform(*building_type.flight_width_m), rng.random() < 0.55)
    gap_m = thickness_m / 2 + _STAIR_WALL_GAP_M
    if stairs.is_u_shaped and stairs.length_m < depth_m and rng.random() < 0.5:  # across the corridor
        size_m = (stairs.width_m + 2 * gap_m, stairs.length_m + gap_m)
        return replace(stairs, origin=np.array([gap_m, 0])), size_m
    entry_m = gap_m + LANDING_DEPTH_M
    size_m = (entry_m + stairs.length_m + (gap_m if stairs.is_u_shaped else entry_m), stairs.width_m + gap_m)
    if rng.random() < 0.5:
        origin = np.array([entry_m, stairs.width_m])
        return replace(stairs, origin=origin, axes=make_rotation_matrix(-np.pi / 2).round()), size_m
    origin = np.array([size_m[0] - entry_m, 0])
    return replace(stairs, origin=origin, axes=make_rotation_matrix(np.pi / 2).round()), size_m


def plan_storey(rng: np.random.Generator, frame: BuildingFrame) -> tuple[list[Room], list[Door]]:
    """Sample connected rooms by rejection. Corridors and open areas have the lowest indices."""
    while True:
        open_cells = []
        side_cells = []
        for west, east in pairwise(_sample_zone_boundaries(rng, frame)):
            open_cell, blocks = _sample_zone(rng, frame, west, east)
            open_cells.append(open_cell)
            side_cells += [cell for block in blocks for cell in _partition_block(rng, frame, block)]
        corners = shapely.multipoints(make_rectangle(0, frame.length_m, 0, frame.depth_m))
        side_cells = [
            chamfer_outer_corner(rng, cell, corners)
            for cell in side_cells
            if cell.distance(corners) > 1e-6 or rng.random() < 0.75  # Omitted corners vary the outline.
        ]
        footprints = shapely.buffer(open_cells + side_cells, -frame.wall_thickness_m / 2, join_style="mitre")
        footprints = shapely.simplify(footprints, 1e-3)
        if not all(isinstance(footprint, Polygon) and footprint.area > 1 for footprint in footprints):
            continue
        rooms = [_build_room(rng, frame, orient(footprint)) for footprint in footprints]
        shared_walls = _exclude_stairs(find_shared_walls(rooms, frame.wall_thickness_m), frame.staircases)
        if doors := connect_rooms(rng, rooms, shared_walls, frame.wall_thickness_m):
            return rooms, doors


def _sample_zone_boundaries(rng: np.random.Generator, frame: BuildingFrame) -> list[float]:
    """Return ascending x coordinates. None is inside a stair bay, or leaves a sliver beside one."""
    boundaries = [0.0]
    min_length_m, max_length_m = frame.building_type.zone_length_m
    while True:
        x = boundaries[-1] + rng.uniform(min_length_m, max_length_m)
        for west, _, east, _ in shapely.bounds(frame.stair_bays).reshape(-1, 4):
            if west - _MIN_CELL_WIDTH_M < x < east + _MIN_CELL_WIDTH_M:
                x = east
        if x > frame.length_m - max(min_length_m / 2, 3):
            return [*boundaries, frame.length_m]
        boundaries.append(x)


def _sample_zone(
    rng: np.random.Generator, frame: BuildingFrame, west: float, east: float
) -> tuple[Polygon, list[Polygon]]:
    """Return the zone's corridor or open area, and the rectangles that remain for rooms."""
    south, north = frame.corridor_span_m
    open_side_count = rng.choice(3, p=frame.building_type.zone_probabilities)
    is_south_open, is_north_open = rng.permutation(2) < open_side_count
    open_cell = box(west, 0 if is_south_open else south, east, frame.depth_m if is_north_open else north)
    blocks = [] if is_south_open else [box(west, 0, east, south)]
    if is_north_open:
        return open_cell, blocks
    x = west
    for bay in frame.stair_bays:
        bay_west, _, bay_east, bay_north = bay.bounds
        if west <= bay_west < east:
            open_cell = open_cell.union(bay)
            blocks += [
                box(x, north, bay_west, frame.depth_m),
                box(bay_west, bay_north, bay_east, frame.depth_m),
            ]
            x = bay_east
    blocks.append(box(x, north, east, frame.depth_m))
    return open_cell, [block for block in blocks if block.area > 0]


def _partition_block(rng: np.random.Generator, frame: BuildingFrame, block: Polygon) -> list[Polygon]:
    """Cut `block` into cells that each border the corridor, and split some of those again."""
    west, south, east, north = block.bounds
    boundaries = [west]
    while True:
        width_m = max(rng.uniform(*frame.building_type.room_area_m2) / (north - south), 2.8)
        if boundaries[-1] + width_m > east - _MIN_CELL_WIDTH_M:
            break
        boundaries.append(boundaries[-1] + width_m)
    cells = []
    for left, right in pairwise([*boundaries, east]):
        cell = box(left, south, right, north)
        is_split = cell.area > 12 and rng.random() < 0.25
        cells += (is_split and split_cell(rng, cell)) or [cell]
    return cells


def _build_room(rng: np.random.Generator, frame: BuildingFrame, footprint: Polygon) -> Room:
    south, north = frame.corridor_span_m
    _, low, _, high = footprint.bounds
    if south < low < north and footprint.difference(box(0, south, frame.length_m, north)).area <= sum(
        bay.area for bay in frame.stair_bays if bay.intersects(footprint)
    ):
        categories: tuple[str, ...] = ("hall",)
    elif footprint.area > LARGE_ROOM_AREA_M2 or low < north < high:
        categories = frame.building_type.large_rooms
    elif footprint.area > MAX_BATHROOM_AREA_M2:
        categories = frame.building_type.medium_rooms
    else:
        categories = ("bathroom", "bathroom", "utility room", "closet", "office")
    walls = [Wall(start, end) for start, end in pairwise(shapely.get_coordinates(footprint))]
    return Room(categories[rng.integers(len(categories))], footprint, walls, frame.ceiling_height_m)


def _exclude_stairs(shared_walls: SharedWalls, staircases: list[Stairs]) -> SharedWalls:
    """Reduce each wall's interval to the longer part in which a door would not open onto the steps."""
    stair_corners = [shapely.get_coordinates(stairs.footprint) for stairs in staircases]
    remaining: SharedWalls = {}
    for pair, (wall, opposite_wall, low, high) in shared_walls.items():
        for corners in stair_corners:
            along_m, across_m = wall.to_wall_frame(corners).T
            if across_m.min() < _STAIR_DOOR_CLEARANCE_M and across_m.max() > -_STAIR_DOOR_CLEARANCE_M:
                intervals = ((low, min(high, along_m.min() - 0.1)), (max(low, along_m.max() + 0.1), high))
                low, high = max(intervals, key=lambda interval: interval[1] - interval[0])
        if high - low >= MIN_DOOR_WALL_LENGTH_M:
            remaining[pair] = (wall, opposite_wall, low, high)
    return remaining
