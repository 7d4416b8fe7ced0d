"""Furnishes the rooms of a building: as in a house, and then with rows of furniture and with clutter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from shapely import Polygon

from auxnav.simulator.procgen.clutter import (
    FLOOR_CLUTTER_BUILDERS,
    WALL_CLUTTER_BUILDERS,
    add_tabletop_objects,
)
from auxnav.simulator.procgen.furnishings import FURNITURE_OPTIONS, FurnitureOption
from auxnav.simulator.procgen.furniture import FURNITURE_BUILDERS
from auxnav.simulator.procgen.placement import MIN_OPEN_PASSAGE_M, FloorLayout
from auxnav.simulator.procgen.public_furniture import PUBLIC_FURNITURE_BUILDERS
from auxnav.simulator.procgen.stairs import Stairs
from auxnav.simulator.procgen.types import Door, Furniture, Prism, Room, make_rectangle, make_rotation_matrix

_BUILDERS = FURNITURE_BUILDERS | PUBLIC_FURNITURE_BUILDERS | FLOOR_CLUTTER_BUILDERS | WALL_CLUTTER_BUILDERS
_WALL_CLUTTER = (*FLOOR_CLUTTER_BUILDERS, *WALL_CLUTTER_BUILDERS, "banner", "plant")
_SCATTERED_CLUTTER = (*FLOOR_CLUTTER_BUILDERS, "plant", "stool", "chair", "armchair", "side table", "grille")
_LOUNGE_FURNITURE = ("sofa", "sofa", "dining set", "armchair", "television", "island", "desk", "column")
_AREA_PER_LOUNGE_ITEM_M2 = 16

# The furniture along the walls, for the categories that a house lacks. A large room repeats its list.
_WALL_FURNITURE = {
    "sales floor": ("wall shelving", "wall shelving", "wall shelving", "service counter", "clothes rack"),
    "library": ("wall shelving", "wall shelving", "wall shelving", "desk", "armchair"),
    "cafe": ("service counter", "counter", "vending machine", "sofa", "bar table"),
    "open office": ("lockers", "bookcase", "desk", "sofa", "dresser"),
    "gallery": ("bench", "exhibit", "plant"),
    "auditorium": ("service counter", "bench", "plant"),
    "warehouse": ("pallet rack", "pile", "lockers", "pile"),
    "meeting room": ("television", "dresser", "plant"),
    "stockroom": ("wall shelving", "pallet rack", "lockers", "pile"),
}
# The furniture in rows. Each room samples one of its category's lists.
_ROW_FURNITURE: dict[str, list[tuple[str, ...]]] = {
    "sales floor": [
        ("product shelving",), ("product shelving", "display table"), ("clothes rack", "display table"),
    ],
    "library": [("book shelving",), ("book shelving", "display table"), ("book shelving", "dining set")],
    "cafe": [("dining set",), ("dining set", "dining set", "bar table", "sofa")],
    "open office": [("workstations",), ("workstations", "workstations", "meeting table", "lockers")],
    "gallery": [("exhibit", "display wall", "bench"), ("column",), ("display wall", "column", "sofa")],
    "auditorium": [("seat row",), ("bench",)],
    "warehouse": [("pallet rack",), ("pallet rack", "pile")],
}  # fmt: skip
_AISLE_SCALES = {"gallery": 2.0, "cafe": 1.3, "open office": 1.2}
_AREA_PER_WALL_LIST_M2 = 70
_ROW_SEARCH_STEP_M = 0.35


def furnish_building_room(
    rng: np.random.Generator,
    room: Room,
    room_index: int,
    doors: list[Door],
    staircases: Sequence[Stairs],
    clutter: float,
    damage: float,
) -> list[Furniture]:
    """Return the room's furniture, and add its floor holes. The factors are as in `furnish_room`."""
    layout = _LargeFloorLayout(rng, room, room_index, doors)
    for stairs in staircases:
        layout.reserve_stairs(stairs)
    layout.add_door_leaves()
    area_m2 = room.footprint.area
    if room.category == "meeting room":
        layout.place_options([FurnitureOption("meeting table", 1, 1)], _BUILDERS, clutter)
    if room.category in _WALL_FURNITURE:
        categories = _WALL_FURNITURE[room.category] * (1 + int(area_m2 / _AREA_PER_WALL_LIST_M2))
        options = [FurnitureOption(category, 0.85, 0) for category in categories]
    else:
        options = list(FURNITURE_OPTIONS[room.category])
    clutter_indices = rng.integers(len(_WALL_CLUTTER), size=rng.poisson(0.1 * room.footprint.length))
    options += [FurnitureOption(_WALL_CLUTTER[index], 0.9, 0) for index in clutter_indices]
    layout.place_options(options, _BUILDERS, clutter)
    if room.category != "hall" and rng.random() < 0.2 * damage:
        layout.add_floor_hole()
    if row_lists := _ROW_FURNITURE.get(room.category):
        layout.place_rows(row_lists[rng.integers(len(row_lists))])
    elif room.category in ("living room", "open plan"):
        for index in rng.integers(len(_LOUNGE_FURNITURE), size=int(area_m2 / _AREA_PER_LOUNGE_ITEM_M2)):
            layout.scatter_item(_LOUNGE_FURNITURE[index])
    for index in rng.integers(len(_SCATTERED_CLUTTER), size=rng.poisson(0.05 * clutter * area_m2)):
        layout.scatter_item(_SCATTERED_CLUTTER[index])
    for item in layout.furniture:
        add_tabletop_objects(rng, item, 1.3 * clutter)
    if not staircases and room.category not in _ROW_FURNITURE and rng.random() < 0.45:
        layout.add_rug()
    return layout.furniture


class _LargeFloorLayout(FloorLayout):
    """Adds items with an open passage on all sides. They cannot disconnect the floor, so that is not checked.

    Those items are not subtracted from `free_area`, so they must follow the ones that `FloorLayout` places.
    """

    def reserve_stairs(self, stairs: Stairs) -> None:
        self.free_area = self.free_area.difference(stairs.footprint)
        self.obstacles.append(stairs.footprint)
        self.door_clearance = shapely.union_all([self.door_clearance, *stairs.landings])
        self.entry_points = shapely.union_all([self.entry_points, *shapely.centroid(stairs.landings)])

    def place_rows(self, categories: Sequence[str]) -> None:
        """Fill the room with parallel rows of items, between aisles."""
        rng = self.rng
        angle = rng.integers(2) * np.pi / 2 + (rng.uniform(-0.7, 0.7) if rng.random() < 0.15 else 0)
        axes = make_rotation_matrix(angle)
        corners = shapely.get_coordinates(self.room.footprint) @ axes.T
        aisle_m = rng.uniform(0.85, 1.8) * _AISLE_SCALES.get(self.room.category, 1)
        models = [(name, _BUILDERS[name](rng)) for name in categories for _ in range(2)]
        hulls = [_compute_hull_vertices(prisms) for _, prisms in models]
        lows = np.array([hull.min(0) for hull in hulls])
        sizes_m = np.array([np.ptp(hull, axis=0) for hull in hulls])
        (west, y), (east, north) = corners.min(0), corners.max(0)
        xs = np.arange(west, east, _ROW_SEARCH_STEP_M)
        while y < north:
            indices = rng.integers(len(models), size=len(xs))
            origins = (np.column_stack([xs, np.full_like(xs, y)]) - lows[indices]) @ axes
            rectangles = make_rectangle(0, 1, 0, 1) * sizes_m[indices, None] + lows[indices, None]
            footprints = shapely.polygons(rectangles @ axes + origins[:, None])
            next_x = west
            next_y = y + _ROW_SEARCH_STEP_M
            for row in self._find_clear_footprints(footprints):
                if xs[row] >= next_x:
                    self._add_item(*models[indices[row]], axes, origins[row], footprints[row])
                    width_m, depth_m = sizes_m[indices[row]]
                    next_x = xs[row] + width_m + rng.uniform(0.8, 1.2) * aisle_m
                    next_y = max(next_y, y + depth_m + aisle_m)
            y = next_y

    def scatter_item(self, category: str) -> None:
        """Place one item at a random pose, unless none of the sampled positions is clear."""
        prisms = _BUILDERS[category](self.rng)
        axes = make_rotation_matrix(self.rng.uniform(0, 2 * np.pi))
        origins = self._sample_points()
        footprints = shapely.polygons(_compute_hull_vertices(prisms) @ axes + origins[:, None])
        for row in self._find_clear_footprints(footprints)[:1]:
            self._add_item(category, prisms, axes, origins[row], footprints[row])

    def _find_clear_footprints(self, footprints: np.ndarray) -> np.ndarray:
        """Return the indices of those inside the room that are an open passage away from everything."""
        tree = shapely.STRtree([*self.obstacles, *self.wall_lines])
        is_clear = shapely.contains(self.room.footprint, footprints)
        is_clear &= ~shapely.intersects(self.door_clearance, footprints)
        is_clear[tree.query(footprints, "dwithin", MIN_OPEN_PASSAGE_M + 0.1)[0]] = False
        return np.flatnonzero(is_clear)

    def _add_item(
        self, category: str, prisms: list[Prism], axes: np.ndarray, origin: np.ndarray, footprint: Polygon
    ) -> None:
        ceiling = self.room.ceiling_height
        prisms = [
            replace(prism, base=prism.base @ axes + origin, top=min(prism.top, ceiling)) for prism in prisms
        ]
        self.furniture.append(Furniture(category, self.room_index, prisms, footprint))
        self.obstacles.append(footprint)


def _compute_hull_vertices(prisms: list[Prism]) -> np.ndarray:
    hull = shapely.linestrings(np.concatenate([prism.base for prism in prisms])).convex_hull
    return shapely.get_coordinates(hull)
