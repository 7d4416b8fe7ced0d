"""A generated building: its storeys, stairs and style."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auxnav.simulator.procgen.building_placement import furnish_building_room
from auxnav.simulator.procgen.building_plan import BuildingFrame, plan_storey, sample_frame
from auxnav.simulator.procgen.building_types import BuildingType
from auxnav.simulator.procgen.fixtures import add_fixtures
from auxnav.simulator.procgen.styles import Style
from auxnav.simulator.procgen.types import Door, Furniture, Room


@dataclass(eq=False)
class Storey:
    """Its elements have heights relative to its own floor."""

    rooms: list[Room]
    doors: list[Door]
    furniture: list[Furniture]


@dataclass(eq=False)
class Building:
    """A building in the frame that `types.py` describes, with its main walls along x and y."""

    frame: BuildingFrame
    storeys: list[Storey]
    style: Style
    decor_seed: int


def generate_building(seed: Sequence[int], building_type: BuildingType, style: Style) -> Building:
    """Generate the building that the arguments determine."""
    rng = np.random.default_rng(seed)
    frame = sample_frame(rng, building_type)
    clutter = rng.uniform(0.6, 1.5)
    damage = rng.beta(1.0, 3.0)
    storeys = []
    for _ in range(frame.storey_count):
        rooms, doors = plan_storey(rng, frame)
        furniture = []
        for room_index, room in enumerate(rooms):
            staircases = [
                stairs for stairs in frame.staircases if room.footprint.contains(stairs.footprint.centroid)
            ]
            furniture += furnish_building_room(rng, room, room_index, doors, staircases, clutter, damage)
        add_fixtures(rng, rooms, doors, furniture, damage)
        storeys.append(Storey(rooms, doors, furniture))
    return Building(frame, storeys, style, int(rng.integers(2**63)))
