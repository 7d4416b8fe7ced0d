"""The dimensions and the room categories of each type of building."""

from __future__ import annotations

from typing import NamedTuple

type Range = tuple[float, float]


class BuildingType(NamedTuple):
    """A storey is a row of zones along the building's length. `building_plan.py` describes their layouts."""

    name: str
    length_m: Range
    depth_m: Range
    storey_count_probabilities: tuple[float, float, float]  # of one, two and three storeys
    ceiling_height_m: Range
    corridor_width_m: Range
    flight_width_m: Range
    zone_length_m: Range
    zone_probabilities: tuple[float, float, float]  # of rooms on two sides, on one side and on neither
    room_area_m2: Range
    # Equally likely categories, for rooms above LARGE_ROOM_AREA_M2 and for most others.
    large_rooms: tuple[str, ...]
    medium_rooms: tuple[str, ...]


LARGE_ROOM_AREA_M2 = 30

HOME = BuildingType(
    name="home",
    length_m=(10, 21),
    depth_m=(8, 13),
    storey_count_probabilities=(0.2, 0.5, 0.3),
    ceiling_height_m=(2.4, 3.1),
    corridor_width_m=(1.3, 2.0),
    flight_width_m=(0.9, 1.2),
    zone_length_m=(4, 11),
    zone_probabilities=(0.6, 0.3, 0.1),
    room_area_m2=(9, 26),
    large_rooms=("open plan", "living room"),
    medium_rooms=("bedroom", "bedroom", "bedroom", "office", "kitchen", "dining room", "living room"),
)
OFFICE = BuildingType(
    name="office",
    length_m=(18, 34),
    depth_m=(10, 16),
    storey_count_probabilities=(0.3, 0.45, 0.25),
    ceiling_height_m=(2.6, 3.2),
    corridor_width_m=(1.6, 2.6),
    flight_width_m=(1.1, 1.5),
    zone_length_m=(8, 20),
    zone_probabilities=(0.55, 0.3, 0.15),
    room_area_m2=(14, 45),
    large_rooms=("open office", "open office", "open office", "cafe", "auditorium", "library"),
    medium_rooms=("office", "office", "office", "meeting room", "meeting room", "stockroom", "kitchen"),
)
SHOP = BuildingType(
    name="shop",
    length_m=(13, 28),
    depth_m=(9, 17),
    storey_count_probabilities=(0.6, 0.35, 0.05),
    ceiling_height_m=(2.8, 3.8),
    corridor_width_m=(1.6, 2.6),
    flight_width_m=(1.1, 1.6),
    zone_length_m=(9, 22),
    zone_probabilities=(0.05, 0.4, 0.55),
    room_area_m2=(14, 45),
    large_rooms=("sales floor", "sales floor", "sales floor", "library", "library", "cafe"),
    medium_rooms=("stockroom", "stockroom", "office", "kitchen"),
)
HALL = BuildingType(
    name="hall",
    length_m=(20, 36),
    depth_m=(12, 20),
    storey_count_probabilities=(0.6, 0.4, 0.0),
    ceiling_height_m=(3.2, 4.8),
    corridor_width_m=(2.2, 3.5),
    flight_width_m=(1.3, 2.0),
    zone_length_m=(9, 22),
    zone_probabilities=(0.15, 0.35, 0.5),
    room_area_m2=(25, 80),
    large_rooms=("gallery", "gallery", "auditorium", "warehouse", "warehouse", "cafe", "library"),
    medium_rooms=("meeting room", "stockroom", "office", "living room"),
)
# These two are long enough for goals that are 45 m away in a straight line.
LONG_OFFICE = OFFICE._replace(length_m=(52, 62), depth_m=(9, 13), storey_count_probabilities=(0.6, 0.4, 0.0))
LONG_HALL = HALL._replace(length_m=(52, 62), depth_m=(10, 15), storey_count_probabilities=(0.75, 0.25, 0.0))

# A split's scenes cycle through these, so that a small split has every type.
BUILDING_TYPE_CYCLE = (HOME, SHOP, OFFICE, LONG_HALL, HOME, HALL, HOME, LONG_OFFICE)
