"""A generated house and its two Habitat files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from auxnav.simulator.navmesh.serialization import encode_navmesh
from auxnav.simulator.procgen.fixtures import add_fixtures
from auxnav.simulator.procgen.floor_plan import generate_floor_plan
from auxnav.simulator.procgen.mesh import build_house_mesh
from auxnav.simulator.procgen.navmesh_builder import compute_navigable_area, decompose_into_convex_polygons
from auxnav.simulator.procgen.placement import furnish_room
from auxnav.simulator.procgen.types import Door, Furniture, Room


@dataclass(eq=False)
class House:
    """A single-story house, in the frame that `types.py` describes."""

    rooms: list[Room]
    doors: list[Door]
    furniture: list[Furniture]
    rotation: float  # of the main walls, in radians
    navmesh_height: float  # above the visible floor
    decor_seed: int

    def export_glb(self) -> bytes:
        """Return the content of the scene's GLB file. It is Z-up, as Habitat assumes without a config."""
        rng = np.random.default_rng(self.decor_seed)
        return build_house_mesh(rng, self.rooms, self.doors, self.furniture).export_glb(rng, self.rotation)

    def compute_navigable_area(self, radius: float = 0.1, height: float = 1.5) -> shapely.MultiPolygon:
        """Return the positions at which an agent of `radius` and `height`, in meters, can stand."""
        return compute_navigable_area(self.rooms, self.doors, self.furniture, radius, height)

    def export_navmesh(self, radius: float = 0.1, height: float = 1.5) -> bytes:
        """Return the content of a `.navmesh` file for an agent of `radius` and `height`, in meters."""
        area = self.compute_navigable_area(radius, height)
        if area.is_empty:
            raise ValueError(f"no navigable area for an agent of radius {radius} m and height {height} m")
        points, polygons = decompose_into_convex_polygons(area)
        vertices = np.column_stack([points[:, 0], np.full(len(points), self.navmesh_height), -points[:, 1]])
        return encode_navmesh(vertices, polygons, radius, height)


def generate_house(seed: Sequence[int]) -> House:
    """Generate the house that `seed` determines."""
    rng = np.random.default_rng(seed)
    rotation = rng.uniform(0, 2 * np.pi)
    clutter = rng.uniform(0.6, 1.4)
    damage = rng.beta(1.2, 1.5)
    rooms, doors = generate_floor_plan(rng, rotation)
    furniture = [
        item
        for room_index, room in enumerate(rooms)
        for item in furnish_room(rng, room, room_index, doors, clutter, damage)
    ]
    add_fixtures(rng, rooms, doors, furniture, damage)
    # Recast rounds heights up to 0.2 m cells, so Habitat's navmeshes are often almost 0.2 m high.
    navmesh_height = 0.2 * rng.beta(3.0, 0.6)
    return House(rooms, doors, furniture, rotation, navmesh_height, int(rng.integers(2**63)))
