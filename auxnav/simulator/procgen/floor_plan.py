"""Partitions a building into rooms around a hall, assigns their categories and connects them with doors."""

from __future__ import annotations

from itertools import combinations, pairwise

import numpy as np
import shapely
from shapely import Polygon, affinity, box
from shapely.geometry.polygon import orient

from auxnav.simulator.procgen.types import Door, Room, Wall, make_rectangle, make_rotation_matrix

MIN_ROOM_WIDTH_M = 1.5
MAX_BATHROOM_AREA_M2 = 8.0
MIN_BEDROOM_AREA_M2 = 7.0  # also for kitchens
MIN_DOOR_WALL_LENGTH_M = 0.9
DOOR_MARGIN_M = 0.09
PUBLIC_ROOMS = frozenset(
    {"sales floor", "library", "cafe", "open office", "gallery", "auditorium", "warehouse"}
)
SHARED_ROOMS = PUBLIC_ROOMS | {"hall", "living room", "open plan", "kitchen", "dining room"}
SERVICE_ROOMS = frozenset({"bathroom", "closet", "utility room"})
_MAX_ROOM_COUNTS = {"bedroom": 5, "bathroom": 3, "living room": 2, "closet": 2}  # The default is 1.
_MIN_HOUSE_AREA_M2 = 48
_MAX_HOUSE_AREA_M2 = 200
_FORBIDDEN_DOOR_COST = 8

# By pair of room indices: the opposite wall faces, and the interval of the first in which a door may be.
type SharedWalls = dict[tuple[int, int], tuple[Wall, Wall, float, float]]


def generate_floor_plan(rng: np.random.Generator, rotation: float) -> tuple[list[Room], list[Door]]:
    """Sample connected rooms by rejection, centered on the origin and rotated by `rotation` radians."""
    room_count = int(rng.choice(np.arange(4, 13), p=np.array([1, 2, 3, 4, 4, 4, 3, 2, 2]) / 25))
    thickness = rng.uniform(0.08, 0.24)
    while True:
        cells = _sample_cells(rng, room_count)
        if len(cells) != room_count:
            continue
        center = np.array(shapely.MultiPolygon(cells).centroid.coords[0])
        cells = list(shapely.transform(cells, lambda xy, c=center: (xy - c) @ make_rotation_matrix(rotation)))
        footprints = [cell.buffer(-thickness / 2, join_style="mitre").simplify(1e-3) for cell in cells]
        if not all(isinstance(footprint, Polygon) and not footprint.interiors for footprint in footprints):
            continue
        areas = shapely.area(footprints)
        if (
            not _MIN_HOUSE_AREA_M2 <= areas.sum() <= _MAX_HOUSE_AREA_M2
            or areas[1:].min() > MAX_BATHROOM_AREA_M2
        ):
            continue
        rooms = _build_rooms(rng, footprints)
        if any(
            room.footprint.area < MIN_BEDROOM_AREA_M2
            for room in rooms
            if room.category in ("bedroom", "kitchen")
        ):
            continue
        doors = connect_rooms(rng, rooms, find_shared_walls(rooms, thickness), thickness)
        if doors:
            return rooms, doors


def _sample_cells(rng: np.random.Generator, room_count: int) -> list[Polygon]:
    """Return room polygons along the walls' center lines, the hall first; empty if a split fails."""
    removed_count = int(rng.choice(3, p=[0.2, 0.55, 0.25]))
    merged_count = int(rng.choice(3, p=[0.3, 0.5, 0.2]))
    area = (room_count + removed_count * 0.8) * rng.uniform(11.5, 17.0) + 6
    depth = np.sqrt(area / rng.uniform(1.0, 1.9))
    footprint = box(0, 0, area / depth, depth)
    hall, cells = _sample_hall(rng, area / depth, depth)

    while len(cells) < room_count - 1 + removed_count + merged_count:
        # Noisy sizes leave a mix of large and small rooms.
        sizes = shapely.area(cells) * rng.uniform(0.45, 1.0, len(cells))
        if len(cells) >= room_count - 2 and rng.random() < 0.4:
            sizes *= shapely.area(cells) < 18  # Bathrooms and closets are split from cells below 18 m².
        halves = split_cell(rng, cells.pop(int(sizes.argmax())))
        if not halves:
            return []
        cells += halves

    cells = [cells[index] for index in rng.permutation(len(cells))]
    building_corners = shapely.multipoints(footprint.exterior.coords)
    for cell in [cell for cell in cells if cell.distance(building_corners) < 1e-6 and cell.area < 20][
        :removed_count
    ]:
        cells.remove(cell)
    for _ in range(merged_count):
        cells = _merge_into_l_shape(cells)
    return [hall, *(chamfer_outer_corner(rng, cell, building_corners) for cell in cells)]


def _sample_hall(rng: np.random.Generator, width: float, depth: float) -> tuple[Polygon, list[Polygon]]:
    """Return a straight, L- or T-shaped hall, and the rectangles that remain around it."""
    hall_width = rng.uniform(1.2, 1.7) if rng.random() < 0.8 else rng.uniform(1.7, 2.4)
    west = min(rng.uniform(3.2, 5.2), 0.45 * width)
    east = width - rng.uniform(2.8, 4.2) if width > 10.5 and rng.random() < 0.65 else width
    south = (depth - hall_width) * rng.uniform(0.38, 0.62)
    if depth - hall_width < 5.0:  # too shallow for rooms on both sides
        south = 0.0
    north = south + hall_width
    hall = box(west, south, east, north)
    blocks = [box(0, 0, west, depth), box(east, 0, width, depth), box(west, 0, east, south)]
    if east - west > 4.5 and rng.random() < 0.5:
        branch = rng.uniform(1.2, 1.5)
        side = west if east - west < 7 else rng.uniform(west + 2.4, east - 2.4 - branch)
        hall = hall.union(box(side, north, side + branch, depth))
        blocks += [box(west, north, side, depth), box(side + branch, north, east, depth)]
    else:
        blocks.append(box(west, north, east, depth))
    return hall, [block for block in blocks if block.area > 0]


def split_cell(rng: np.random.Generator, cell: Polygon) -> list[Polygon]:
    """Split `cell` across its longer side, sometimes at an angle. Return [] if no split is habitable."""
    west, south, east, north = cell.bounds
    for _ in range(8):
        angle = 0.0 if (east - west) * rng.uniform(0.8, 1.25) > north - south else np.pi / 2
        if rng.random() < 0.22:
            angle += rng.choice([-1, 1]) * rng.uniform(0.15, 0.5)
        pivot = np.array([west, south]) + rng.uniform(0.25, 0.75) * np.array([east - west, north - south])
        side = Polygon(make_rectangle(0, 50, -50, 50) @ make_rotation_matrix(angle) + pivot)
        halves = [cell.intersection(side), cell.difference(side)]
        if all(_is_habitable(half) for half in halves):
            return halves
    return []


def _is_habitable(cell: Polygon) -> bool:
    is_compact = cell.area > 3.2 and cell.length**2 < 21.5 * cell.area
    return is_compact and not cell.buffer(-MIN_ROOM_WIDTH_M / 2).is_empty


def _merge_into_l_shape(cells: list[Polygon]) -> list[Polygon]:
    for first, second in combinations(cells, 2):
        if first.area + second.area > 48 or first.distance(second) > 1e-6:
            continue
        # A small buffer closes the rounding gaps along slanted cuts.
        buffered = shapely.buffer([first, second], 1e-5, join_style="mitre")
        shared_length = buffered[0].intersection(buffered[1]).length / 2
        union = buffered[0].union(buffered[1]).simplify(1e-3)
        if shared_length > 2.0 and union.area < 0.93 * union.convex_hull.area:
            return [union, *(cell for cell in cells if cell is not first and cell is not second)]
    return cells


def chamfer_outer_corner(
    rng: np.random.Generator, cell: Polygon, building_corners: shapely.MultiPoint
) -> Polygon:
    """Randomly chamfer the building's corner if `cell` contains one of `building_corners`."""
    for corner in building_corners.geoms:
        if cell.area > 10 and cell.distance(corner) < 1e-4 and rng.random() < 0.3:
            diamond = affinity.scale(corner.buffer(1.0, quad_segs=1), *rng.uniform(0.9, 2.0, 2))
            cut = cell.difference(diamond)
            return cut if isinstance(cut, Polygon) else cell
    return cell


def _build_rooms(rng: np.random.Generator, footprints: list[Polygon]) -> list[Room]:
    ceiling = rng.uniform(2.4, 3.1)
    rooms = []
    for category, footprint in zip(
        _choose_room_categories(rng, footprints), map(orient, footprints), strict=True
    ):
        ring = shapely.get_coordinates(footprint)
        walls = [Wall(start, end) for start, end in pairwise(ring)]
        has_low_ceiling = category in SERVICE_ROOMS | {"hall"} and rng.random() < 0.3
        rooms.append(Room(category, footprint, walls, 2.3 if has_low_ceiling else ceiling))
    return rooms


def _choose_room_categories(rng: np.random.Generator, footprints: list[Polygon]) -> list[str]:
    """Make the largest room the living room, an adjacent one the kitchen, and the smallest a bathroom."""
    living_index, *other_indices = sorted(
        range(1, len(footprints)), key=lambda index: -footprints[index].area
    )
    is_open_plan = len(footprints) == 4 or (footprints[living_index].area > 28 and rng.random() < 0.6)
    categories = {
        0: "hall",
        living_index: "open plan" if is_open_plan else "living room",
        other_indices.pop(): "bathroom",
    }
    if not is_open_plan:
        kitchen_index = min(
            other_indices,
            key=lambda i: (footprints[i].area < 8, footprints[i].distance(footprints[living_index]) > 0.3),
        )
        categories[kitchen_index] = "kitchen"
        other_indices.remove(kitchen_index)
    for index in other_indices:
        area = footprints[index].area
        assigned = list(categories.values())
        if "bedroom" not in assigned:
            choices = ["bedroom"]
        elif area < 4.5:
            choices = ["closet", "utility room"]
        elif area < MAX_BATHROOM_AREA_M2:
            choices = ["bathroom", "utility room", "office", "closet"]
        elif "dining room" not in assigned and footprints[index].distance(footprints[living_index]) < 0.3:
            choices = ["dining room", "dining room", "bedroom"]
        else:
            choices = ["bedroom", "bedroom", "office", "living room" if area > 14 else "bedroom"]
        categories[index] = str(
            rng.choice(
                [
                    category
                    for category in choices
                    if assigned.count(category) < _MAX_ROOM_COUNTS.get(category, 1)
                ]
                or choices
            )
        )
    return [categories[index] for index in range(len(footprints))]


def connect_rooms(
    rng: np.random.Generator, rooms: list[Room], shared: SharedWalls, thickness: float
) -> list[Door]:
    """Return a minimum spanning tree of doors, plus some that close cycles; empty if a room is isolated."""
    door_costs = {
        pair: _get_door_cost(*(rooms[i].category for i in pair)) + rng.uniform(0, 1.5) for pair in shared
    }
    component_ids = np.arange(len(rooms))
    doors = []
    for pair in sorted(shared, key=door_costs.__getitem__):
        categories = {rooms[index].category for index in pair}
        if component_ids[pair[0]] == component_ids[pair[1]]:
            cycle_probability = (
                0.7 if categories <= SHARED_ROOMS else 0.0 if categories & SERVICE_ROOMS else 0.15
            )
            if rng.random() >= cycle_probability:
                continue
        elif door_costs[pair] >= _FORBIDDEN_DOOR_COST:
            return []
        component_ids[component_ids == component_ids[pair[0]]] = component_ids[pair[1]]
        doors.append(_sample_door(rng, pair, categories, *shared[pair], thickness))
    return doors if (component_ids == component_ids[0]).all() else []


def _get_door_cost(first: str, second: str) -> float:
    """Return the spanning-tree cost of a door between two room categories. Rare doors cost more."""
    categories = {first, second}
    if categories <= SHARED_ROOMS:
        return 0
    if categories in ({"bedroom", "closet"}, {"kitchen", "utility room"}) or "hall" in categories:
        return 1
    if categories == {"bedroom", "bathroom"}:
        return 2
    if categories & SHARED_ROOMS:
        return 3
    return _FORBIDDEN_DOOR_COST if categories <= SERVICE_ROOMS or categories == {"bedroom"} else 5


def find_shared_walls(rooms: list[Room], thickness: float) -> SharedWalls:
    """Map adjacent rooms to their opposite wall faces, and the interval of the first that both cover."""
    faces = [(index, wall) for index, room in enumerate(rooms) for wall in room.walls]
    ends = np.array([[wall.end, wall.start] for _, wall in faces])
    shared = {}
    for index, wall in faces:
        local = wall.to_wall_frame(ends)
        low = np.maximum(local[:, 0, 0], 0)
        high = np.minimum(local[:, 1, 0], wall.length)
        is_opposite = (np.abs(local[:, :, 1] + thickness) < 2e-3).all(axis=1)
        for face in np.flatnonzero(is_opposite & (high - low >= MIN_DOOR_WALL_LENGTH_M)):
            neighbor, opposite_wall = faces[face]
            if index < neighbor:
                shared[index, neighbor] = (wall, opposite_wall, low[face], high[face])
    return shared


def _sample_door(
    rng: np.random.Generator,
    pair: tuple[int, int],
    categories: set[str],
    wall: Wall,
    opposite_wall: Wall,
    low: float,
    high: float,
    thickness: float,
) -> Door:
    if categories <= SHARED_ROOMS and rng.random() < 0.6:
        width = rng.uniform(1.1, 1.8 if "hall" in categories else 2.8)
        height = rng.uniform(2.05, 2.2)
    else:
        width = rng.uniform(0.7, 0.8) if categories & SERVICE_ROOMS else rng.uniform(0.76, 1.0)
        height = 2.03
    width = min(width, high - low - 2 * DOOR_MARGIN_M)
    # Real doors are usually near corners, which leaves wall space for furniture.
    left = low + DOOR_MARGIN_M + rng.beta(0.5, 0.5) * (high - low - 2 * DOOR_MARGIN_M - width)
    return Door(
        pair,
        (wall, opposite_wall),
        wall.to_house_frame(make_rectangle(left, left + width, -thickness, 0)),
        width,
        height,
    )
