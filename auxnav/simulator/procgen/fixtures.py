"""Adds windows, pictures and other wall fixtures, and the holes that scans have in walls and ceilings."""

from __future__ import annotations

import numpy as np
import shapely
from shapely import Polygon, box

from auxnav.simulator.procgen.types import Door, Fixture, Furniture, Room, Wall, make_rectangle

# By category: the ranges of the width, the bottom edge's height and the top edge's height.
_SIZE_RANGES_M = {
    "front door": ((0.85, 1.0), (0.0, 0.0), (2.0, 2.1)),
    "glass door": ((1.2, 2.2), (0.25, 0.35), (2.0, 2.15)),
    "window": ((0.6, 2.0), (0.7, 1.15), (1.9, 2.15)),
    "mirror": ((0.4, 0.9), (0.6, 1.2), (1.7, 1.95)),
    "screen": ((0.9, 1.4), (1.0, 1.15), (1.6, 1.8)),
    "picture": ((0.35, 1.2), (1.1, 1.4), (1.7, 2.0)),
}


def sample_irregular_polygon(rng: np.random.Generator, center: np.ndarray, radius: float) -> Polygon:
    vertex_count = int(rng.integers(7, 13))
    angles = (np.arange(vertex_count) + rng.uniform(0, 0.7, vertex_count)) * 2 * np.pi / vertex_count
    offsets = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.55, 1, (vertex_count, 1))
    return Polygon(center + radius * offsets * rng.uniform(0.6, 1, 2))


def add_fixtures(
    rng: np.random.Generator, rooms: list[Room], doors: list[Door], furniture: list[Furniture], damage: float
) -> None:
    """Modify `rooms` in place. `damage`, from 0 to 1, scales the probability of scan holes."""
    indoors = shapely.MultiPolygon([room.footprint for room in rooms])
    shapely.prepare(indoors)
    needs_front_door = True
    for index, room in enumerate(rooms):
        room_furniture = [item for item in furniture if item.room_index == index]
        for wall in room.walls:
            if wall.length < 1:
                continue
            occupied_areas = _find_occluded_areas(wall, doors, room_furniture)
            for category in _sample_fixture_categories(rng, room, wall, needs_front_door):
                for _ in range(6):
                    polygon = _sample_fixture_polygon(rng, category, wall)
                    left, _, right, top = polygon.bounds
                    if left < 0.1 or right > wall.length - 0.1 or top > room.ceiling_height - 0.1:
                        continue
                    # Only exterior walls get holes, so that a ray through one leaves the house.
                    is_exterior = not indoors.intersects(
                        Polygon(wall.to_house_frame(make_rectangle(left, right, -30, -0.01)))
                    )
                    if not (is_exterior or category in ("picture", "mirror", "screen")):
                        continue
                    if shapely.dwithin(polygon, occupied_areas, 0.13).any():
                        continue
                    is_solid = category in ("picture", "front door") or not is_exterior
                    is_hole = not is_solid and (category == "gap" or rng.random() < 0.45 + 0.6 * damage)
                    if category != "gap" or rng.random() < damage:
                        wall.fixtures.append(Fixture(category, polygon, is_hole))
                        occupied_areas.append(polygon)
                    needs_front_door &= category != "front door"
                    break
        _add_ceiling_holes(rng, room, damage)


def _sample_fixture_categories(
    rng: np.random.Generator, room: Room, wall: Wall, needs_front_door: bool
) -> list[str]:
    is_living_room = room.category in ("living room", "open plan")
    probabilities = {
        "front door": float(needs_front_door),
        "glass door": 0.25 * is_living_room,
        "window": 0.1 if room.category == "closet" else 0.8,
        "mirror": 0.6 if room.category == "bathroom" else 0.08,
        "screen": 0.15 if is_living_room or room.category == "bedroom" else 0,
        "gap": 0.6,
        "picture": 0.1 * wall.length,
    }
    categories = [category for category, probability in probabilities.items() if rng.random() < probability]
    return categories + ["window", "picture"] * int(wall.length / 4)


def _sample_fixture_polygon(rng: np.random.Generator, category: str, wall: Wall) -> Polygon:
    if category == "gap":
        center = np.array([rng.uniform(0.3, wall.length - 0.3), rng.uniform(0.65, 2.2)])
        return sample_irregular_polygon(rng, center, rng.uniform(0.15, 0.5))
    width, bottom, top = (rng.uniform(*limits) for limits in _SIZE_RANGES_M[category])
    left = rng.random() * (wall.length - width)
    return box(left, bottom, left + width, top)


def _find_occluded_areas(wall: Wall, doors: list[Door], furniture: list[Furniture]) -> list[Polygon]:
    """Return the areas of `wall` that are doorways or are behind furniture."""
    areas = []
    for door in doors:
        if wall in door.walls:
            left, right = door.get_span(wall)
            areas.append(box(left - 0.05, 0, right + 0.05, door.height + 0.05))
    for item in furniture:
        local = wall.to_wall_frame(shapely.get_coordinates(item.footprint))
        if np.abs(local[:, 1]).min() < 0.2:
            top = max(prism.top for prism in item.prisms)
            areas.append(box(local[:, 0].min(), 0, local[:, 0].max(), top))
    return areas


def _add_ceiling_holes(rng: np.random.Generator, room: Room, damage: float) -> None:
    bounds = room.footprint.bounds
    for _ in range(rng.poisson(0.25 * damage * room.footprint.area)):
        patch = sample_irregular_polygon(rng, rng.uniform(bounds[:2], bounds[2:]), rng.uniform(0.25, 1.1))
        is_clear = not shapely.dwithin(patch, [room.footprint.exterior, *room.ceiling_holes], 0.1).any()
        if is_clear and room.footprint.contains(patch):
            room.ceiling_holes.append(patch)
