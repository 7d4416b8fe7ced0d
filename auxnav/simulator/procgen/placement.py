"""Places furniture in a room, so that its doors and its free floor stay connected."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import shapely
from shapely import Polygon

from auxnav.simulator.procgen.fixtures import sample_irregular_polygon
from auxnav.simulator.procgen.furnishings import EXTRA_CATEGORIES, FURNITURE_OPTIONS, FurnitureOption
from auxnav.simulator.procgen.furniture import FURNITURE_BUILDERS, FurnitureBuilder
from auxnav.simulator.procgen.types import (
    Door,
    Furniture,
    Prism,
    Room,
    Wall,
    make_rectangle,
    make_rotation_matrix,
)

WALL_CLEARANCE_M = 0.015
DOOR_CLEARANCE_M = 0.75
# Every passage is either too narrow for the default agent or at least MIN_OPEN_PASSAGE_M wide. A width in
# between would allow a shortest path that no agent can follow with 0.25 m steps.
MAX_CLOSED_PASSAGE_M = 0.16
MIN_OPEN_PASSAGE_M = 0.55
CANDIDATE_COUNT = 32


def furnish_room(
    rng: np.random.Generator, room: Room, room_index: int, doors: list[Door], clutter: float, damage: float
) -> list[Furniture]:
    """Return the room's furniture, and add its floor holes, which are obstacles too.

    `clutter` scales the probability of optional furniture, and `damage` (0 to 1) that of a hole.
    """
    layout = FloorLayout(rng, room, room_index, doors)
    layout.add_door_leaves()
    spare_area = 0 if room.category == "hall" else max(room.footprint.area - 12, 0)
    extras = [
        FurnitureOption(EXTRA_CATEGORIES[extra], 0.9, 0.6)
        for extra in rng.integers(len(EXTRA_CATEGORIES), size=int(spare_area / 4))
    ]
    layout.place_options(FURNITURE_OPTIONS[room.category] + extras, FURNITURE_BUILDERS, clutter)
    if room.category != "hall" and rng.random() < 0.25 * damage:
        layout.add_floor_hole()
    if room.category != "hall" and rng.random() < 0.45:
        layout.add_rug()
    return layout.furniture


class FloorLayout:
    """Tracks the free area of one room's floor as furniture is placed."""

    def __init__(self, rng: np.random.Generator, room: Room, room_index: int, doors: list[Door]) -> None:
        self.rng = rng
        self.room = room
        self.room_index = room_index
        self.furniture: list[Furniture] = []
        self.free_area = room.footprint
        self.obstacles: list[Polygon] = []
        self.wall_lines = list(shapely.linestrings([[wall.start, wall.end] for wall in room.walls]))
        self.approaches: dict[Door, Polygon] = {}
        entries = []
        for door in doors:
            if room_index in door.room_indices:
                wall = door.walls[door.room_indices.index(room_index)]
                left, right = door.get_span(wall)
                self.approaches[door] = Polygon(
                    wall.to_house_frame(make_rectangle(left - 0.08, right + 0.08, 0, DOOR_CLEARANCE_M))
                )
                entries.append(wall.to_house_frame(np.array([(left + right) / 2, DOOR_CLEARANCE_M / 2])))
        self.door_clearance = shapely.union_all(list(self.approaches.values()))
        self.entry_points = shapely.multipoints(entries)

    def place_options(
        self, options: Sequence[FurnitureOption], builders: Mapping[str, FurnitureBuilder], clutter: float
    ) -> None:
        """Build and place `options` in order. `clutter` scales each probability below 1."""
        for category, probability, freestanding_probability in options:
            if probability < 1 and self.rng.random() > probability * clutter:
                continue
            for _ in range(6 if probability == 1 else 1):
                prisms = builders[category](self.rng)
                if self.place_furniture(category, prisms, self.rng.random() < freestanding_probability):
                    break

    def place_furniture(self, category: str, prisms: list[Prism], is_freestanding: bool) -> bool:
        """Try CANDIDATE_COUNT random poses relative to the walls. Return whether one was valid."""
        hull = shapely.linestrings(np.concatenate([prism.base for prism in prisms])).convex_hull
        hull_vertices = shapely.get_coordinates(hull)
        lengths = np.array([wall.length for wall in self.room.walls])
        wall_indices = self.rng.choice(len(lengths), CANDIDATE_COUNT, p=lengths / lengths.sum())
        walls = [self.room.walls[wall] for wall in wall_indices]
        axes = np.array([wall.axes for wall in walls])

        # Clipping a wider range to [0, 1] puts over a third of the candidates at a wall's end.
        low = WALL_CLEARANCE_M - hull_vertices[:, 0].min()
        high = lengths[wall_indices] - WALL_CLEARANCE_M - hull_vertices[:, 0].max()
        wall_offsets = low + self.rng.uniform(-0.3, 1.3, CANDIDATE_COUNT).clip(0, 1) * (high - low)
        wall_distances = np.full(CANDIDATE_COUNT, WALL_CLEARANCE_M - hull_vertices[:, 1].min())
        if is_freestanding:
            wall_distances += MIN_OPEN_PASSAGE_M + self.rng.uniform(
                0, 0.35 * np.sqrt(self.room.footprint.area), CANDIDATE_COUNT
            )
        origins = (
            np.array([wall.start for wall in walls])
            + wall_offsets[:, None] * axes[:, 0]
            + wall_distances[:, None] * axes[:, 1]
        )
        if is_freestanding and self.rng.random() < (0.8 if hull.area < 1 else 0.15):
            axes = axes @ make_rotation_matrix(self.rng.uniform(-0.8, 0.8))

        footprints = shapely.polygons(hull_vertices @ axes + origins[:, None])
        best_index = self._reserve_first_valid_candidate(footprints, is_usable=high >= low)
        if best_index is None:
            return False
        ceiling = self.room.ceiling_height
        prisms = [
            replace(p, base=p.base @ axes[best_index] + origins[best_index], top=min(p.top, ceiling))
            for p in prisms
        ]
        back_wall: Wall | None = None if is_freestanding else walls[best_index]
        self.furniture.append(Furniture(category, self.room_index, prisms, footprints[best_index], back_wall))
        return True

    def add_door_leaves(self) -> None:
        for door in self.approaches:
            # A door opens into the room with the higher index, and so never into the hall.
            if door.room_indices[1] == self.room_index and door.width < 1 and self.rng.random() < 0.45:
                self._add_door_leaf(door)

    def _add_door_leaf(self, door: Door) -> None:
        wall = door.walls[1]
        left, right = door.get_span(wall)
        # Hinged on the side nearer a corner, and opened past 90° so that it never narrows the doorway.
        hinge, sign = (left - 0.025, 1) if left < wall.length - right else (right + 0.025, -1)
        for swing_rad in (self.rng.uniform(0.1, 1.4), 0.0):
            leaf = make_rectangle(-0.02, 0.02, 0, door.width) @ make_rotation_matrix(sign * swing_rad) + (
                hinge,
                0.025,
            )
            base = wall.to_house_frame(leaf)
            footprint = Polygon(base)
            if any(
                footprint.intersects(area) for other, area in self.approaches.items() if other is not door
            ):
                continue
            if (
                self.free_area.contains(footprint)
                and not self._has_narrow_passage(footprint)
                and self._try_reserve_footprint(footprint)
            ):
                prisms = [Prism(base, 0.01, door.height - 0.01, "door")]
                self.furniture.append(Furniture("door leaf", self.room_index, prisms, footprint))
                return

    def add_floor_hole(self) -> None:
        patch = shapely.get_coordinates(
            sample_irregular_polygon(self.rng, np.zeros(2), self.rng.uniform(0.15, 0.45))
        )
        patches = shapely.polygons(patch + self._sample_points()[:, None])
        best_index = self._reserve_first_valid_candidate(
            shapely.convex_hull(patches), is_usable=np.ones(CANDIDATE_COUNT, bool)
        )
        if best_index is not None:
            self.room.floor_holes.append(patches[best_index])

    def add_rug(self) -> None:
        x, y = self.rng.uniform(0.16, 0.33, 2) * np.sqrt(self.room.footprint.area)
        axes = max(self.room.walls, key=lambda wall: wall.length).axes
        intact_floor = self.room.footprint.difference(shapely.MultiPolygon(self.room.floor_holes))
        bases = make_rectangle(-x, x, -y, y) @ axes + self._sample_points()[:, None]
        for base in bases[shapely.contains(intact_floor, shapely.polygons(bases))][:1]:
            self.furniture.append(
                Furniture("rug", self.room_index, [Prism(base, 0, 0.012, "rug")], Polygon(base))
            )

    def _sample_points(self) -> np.ndarray:
        bounds = self.room.footprint.bounds
        return self.rng.uniform(bounds[:2], bounds[2:], (CANDIDATE_COUNT, 2))

    def _reserve_first_valid_candidate(self, footprints: np.ndarray, is_usable: np.ndarray) -> int | None:
        shapely.prepare([self.free_area, self.door_clearance])
        is_usable = (
            is_usable
            & shapely.contains(self.free_area, footprints)
            & ~shapely.intersects(self.door_clearance, footprints)
        )
        for candidate in np.flatnonzero(is_usable):
            if not self._has_narrow_passage(footprints[candidate]) and self._try_reserve_footprint(
                footprints[candidate]
            ):
                return int(candidate)
        return None

    def _has_narrow_passage(self, footprint: Polygon) -> bool:
        distances = shapely.distance(footprint, self.obstacles + self.wall_lines)
        return bool(((distances > MAX_CLOSED_PASSAGE_M) & (distances < MIN_OPEN_PASSAGE_M)).any())

    def _try_reserve_footprint(self, footprint: Polygon) -> bool:
        """Remove `footprint` from the free area, unless that disconnects it for a wide agent."""
        free = self.free_area.difference(footprint)
        regions = shapely.get_parts(free.buffer(-MIN_OPEN_PASSAGE_M / 2, quad_segs=2))
        if len(regions) == 0:
            return False
        areas = shapely.area(regions)
        is_connected = areas.max() > 0.2 * self.room.footprint.area and areas.sum() - areas.max() < 0.1
        if not (is_connected and regions[areas.argmax()].contains(self.entry_points)):
            return False
        self.free_area = free
        self.obstacles.append(footprint)
        return True
