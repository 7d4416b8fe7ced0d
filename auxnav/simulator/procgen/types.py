"""The elements of a generated house, or of one storey of a building.

Lengths are in meters in the house frame, which is the GLB file's: x and y span the floor, and z is up.
The point (x, y, z) is therefore (x, z, -y) in Habitat's world frame.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from shapely import Polygon


def make_rotation_matrix(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix for which `points @ matrix` rotates counterclockwise by `angle` radians."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def make_rectangle(left: float, right: float, near: float, far: float) -> np.ndarray:
    """Return the (4, 2) counterclockwise vertices of x in [`left`, `right`] and y in [`near`, `far`]."""
    return np.array([[left, near], [right, near], [right, far], [left, far]], dtype=float)


@dataclass(eq=False)
class Fixture:
    """A flat element of a wall, such as a window. `polygon` is in (distance along the wall, height)."""

    category: str
    polygon: Polygon
    is_hole: bool


@dataclass(eq=False)
class Wall:
    """One visible face of a wall, with its room on the left."""

    start: np.ndarray
    end: np.ndarray
    fixtures: list[Fixture] = field(default_factory=list)

    @cached_property
    def length(self) -> float:
        return float(np.hypot(*(self.end - self.start)))

    @cached_property
    def axes(self) -> np.ndarray:
        """The (2, 2) unit axes of the wall frame: along the wall from `start`, and into the room."""
        x, y = (self.end - self.start) / self.length
        return np.array([[x, y], [-y, x]])

    def to_house_frame(self, points: np.ndarray) -> np.ndarray:
        return self.start + points @ self.axes

    def to_wall_frame(self, points: np.ndarray) -> np.ndarray:
        return (points - self.start) @ self.axes.T


@dataclass(eq=False)
class Room:
    category: str
    footprint: Polygon
    walls: list[Wall]
    ceiling_height: float
    floor_holes: list[Polygon] = field(default_factory=list)
    ceiling_holes: list[Polygon] = field(default_factory=list)


@dataclass(eq=False)
class Door:
    """An opening between two rooms. `walls` has the wall face of each room that contains it."""

    room_indices: tuple[int, int]
    walls: tuple[Wall, Wall]
    threshold: np.ndarray  # (4, 2): the floor inside the opening
    width: float
    height: float

    def get_span(self, wall: Wall) -> tuple[float, float]:
        """Return the distances along `wall` at which the opening starts and ends."""
        distances_m = wall.to_wall_frame(self.threshold)[:, 0]
        return float(distances_m.min()), float(distances_m.max())


@dataclass(eq=False)
class Prism:
    """An upright convex prism, whose top is `taper` times the size of its base."""

    base: np.ndarray  # (N, 2), counterclockwise
    bottom: float
    top: float
    material: str
    taper: float = 1.0
    is_top_hidden: bool = False
    height_offsets: np.ndarray | None = None  # (N,): shears the prism vertically; only in buildings


@dataclass(eq=False)
class Furniture:
    """One item, or a group that is placed as a unit, such as a table and its chairs."""

    category: str
    room_index: int
    prisms: list[Prism]
    footprint: Polygon  # the convex hull of the prisms' bases
    wall: Wall | None = None  # the wall behind the furniture; None if it is freestanding
