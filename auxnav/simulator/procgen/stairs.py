"""Straight and U-shaped stairs, with their railings.

In the stair frame, the footprint is x in [0, `width_m`] and y in [0, `length_m`]. The steps start at y = 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
from shapely import Polygon

from auxnav.simulator.procgen.types import Prism, make_rectangle

LANDING_DEPTH_M = 1.2  # of the floor that stays free at each end

_MAX_RISER_M = 0.18  # With the surface noise, this stays below the 0.2 m that Habitat's agent climbs.
_NOSING_M = 0.02
_RAILING_HEIGHT_M = 0.95
_RAILING_THICKNESS_M = 0.05


@dataclass(frozen=True, eq=False)
class Stairs:
    """The flights of one staircase, which are stacked from the lowest storey to the highest."""

    rise_m: float  # from one storey to the next
    is_u_shaped: bool
    flight_width_m: float
    flight_step_count: int
    tread_depth_m: float
    tread_thickness_m: float  # The risers are open if this is below their height.
    baluster_spacing_m: float  # 0 gives solid railings
    origin: np.ndarray = field(default_factory=lambda: np.zeros(2))
    axes: np.ndarray = field(default_factory=lambda: np.eye(2))

    @property
    def width_m(self) -> float:
        return self.flight_width_m * (1 + self.is_u_shaped)

    @property
    def length_m(self) -> float:
        return self._flight_length_m + self.flight_width_m * self.is_u_shaped

    @property
    def footprint(self) -> Polygon:
        """The area of the steps, which is also the opening in the floor above."""
        return Polygon(self._transform_points(make_rectangle(0, self.width_m, 0, self.length_m)))

    @property
    def landings(self) -> list[Polygon]:
        starts_m = [-LANDING_DEPTH_M] if self.is_u_shaped else [-LANDING_DEPTH_M, self.length_m]
        rectangles = [make_rectangle(0, self.width_m, y, y + LANDING_DEPTH_M) for y in starts_m]
        return [Polygon(self._transform_points(rectangle)) for rectangle in rectangles]

    @property
    def _flight_length_m(self) -> float:
        return self.flight_step_count * self.tread_depth_m

    def build_prisms(self, has_storey_below: bool, has_storey_above: bool) -> list[Prism]:
        """Return the steps that start on a storey, and the railings around the opening in its floor."""
        prisms = self._build_steps() if has_storey_above else []
        if has_storey_below:
            corners = [(0, 0), (0, self.length_m), (self.width_m, self.length_m), (self.width_m, 0)]
            edges = [(corners[0], corners[1]), (corners[2], corners[3])]
            if self.is_u_shaped:
                edges.append((corners[1], corners[2]))
            if not has_storey_above:
                edges.append((corners[0], (self.flight_width_m, 0)))
            for start, end in edges:
                prisms += self._build_railing((*start, 0), (*end, 0))
        return [replace(prism, base=self._transform_points(prism.base)) for prism in prisms]

    def _transform_points(self, points: np.ndarray) -> np.ndarray:
        return self.origin + points @ self.axes

    def _build_steps(self) -> list[Prism]:
        run_m = self._flight_length_m
        if not self.is_u_shaped:
            return self._build_flight(0, 0, run_m, 0, self.rise_m)
        middle_m = self.rise_m / 2
        half_landing = make_rectangle(0, self.width_m, run_m, self.length_m)
        prisms = [
            *self._build_flight(0, 0, run_m, 0, middle_m),
            Prism(half_landing, middle_m - self.tread_thickness_m, middle_m, "tread"),
            *self._build_flight(self.flight_width_m, run_m, 0, middle_m, self.rise_m),
        ]
        for index in (1, 2, 3):
            start, end = half_landing[index], half_landing[(index + 1) % 4]
            prisms += self._build_railing((*start, middle_m), (*end, middle_m))
        return prisms

    def _build_flight(self, left: float, start: float, end: float, bottom: float, top: float) -> list[Prism]:
        """Build steps from y = `start` to y = `end`. The last tread is level with `top`."""
        right = left + self.flight_width_m
        edges_m = np.linspace(start, end, self.flight_step_count + 1)
        heights_m = np.linspace(bottom, top, self.flight_step_count + 1)[1:]
        nosing_m = math.copysign(_NOSING_M, start - end)
        prisms = [
            Prism(
                make_rectangle(left, right, *sorted((near + nosing_m, far))),
                height_m - self.tread_thickness_m,
                height_m,
                "tread",
            )
            for near, far, height_m in zip(edges_m, edges_m[1:], heights_m, strict=False)
        ]
        for x in (left, right):
            prisms += self._build_railing((x, start, bottom), (x, end, top))
        return prisms

    def _build_railing(self, start: tuple[float, ...], end: tuple[float, ...]) -> list[Prism]:
        """Build a railing whose base runs between two (x, y, z) points."""
        offset = np.subtract(end, start)
        length_m = math.hypot(*offset[:2])
        axes = np.array([[offset[0], offset[1]], [-offset[1], offset[0]]]) / length_m

        def make_segment(near: float, far: float, thickness: float, bottom: float, top: float) -> Prism:
            rectangle = make_rectangle(near, far, -thickness / 2, thickness / 2)
            heights_m = start[2] + offset[2] * rectangle[:, 0] / length_m
            return Prism(rectangle @ axes + start[:2], bottom, top, "railing", height_offsets=heights_m)

        if not self.baluster_spacing_m:
            return [make_segment(0, length_m, _RAILING_THICKNESS_M, 0, _RAILING_HEIGHT_M)]
        positions_m = np.linspace(0, length_m - 0.03, round(length_m / self.baluster_spacing_m) + 2)
        return [
            make_segment(0, length_m, _RAILING_THICKNESS_M, 0, 0.06),
            make_segment(0, length_m, _RAILING_THICKNESS_M, _RAILING_HEIGHT_M - 0.05, _RAILING_HEIGHT_M),
            *(make_segment(near, near + 0.03, 0.03, 0.06, _RAILING_HEIGHT_M - 0.05) for near in positions_m),
        ]


def sample_stairs(
    rng: np.random.Generator, rise_m: float, flight_width_m: float, is_u_shaped: bool
) -> Stairs:
    """Return stairs at the origin, with steps of the sizes that building codes allow."""
    return Stairs(
        rise_m=rise_m,
        is_u_shaped=is_u_shaped,
        flight_width_m=flight_width_m,
        flight_step_count=math.ceil(rise_m / (1 + is_u_shaped) / rng.uniform(0.16, _MAX_RISER_M)),
        tread_depth_m=rng.uniform(0.24, 0.31),
        tread_thickness_m=0.05 if rng.random() < 0.25 else 0.3,
        baluster_spacing_m=0 if rng.random() < 0.4 else rng.uniform(0.15, 0.45),
    )
