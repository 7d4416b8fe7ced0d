"""Triangulates rooms, doors and furniture. Like a scan, the mesh has only the faces visible from inside."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
import shapely
from shapely import Polygon, box

from auxnav.simulator.procgen.gltf_export import MeshBuilder
from auxnav.simulator.procgen.textures import Finish, sample_finish
from auxnav.simulator.procgen.triangulation import triangulate_area
from auxnav.simulator.procgen.types import Door, Fixture, Furniture, Prism, Room, Wall, make_rectangle

TRIM_OFFSET_M = 0.004  # off the wall, against z-fighting
TRIM_WIDTH_M = 0.06
WINDOW_RECESS_M = 0.07
# Horizontal faces that no camera in this range of heights can see are omitted.
MIN_CAMERA_HEIGHT_M = 0.35
MAX_CAMERA_HEIGHT_M = 2.0

_PANEL_MATERIALS = {"picture": "picture", "screen": "dark", "front door": "door"}


class TriangleSink(Protocol):
    def add_triangles(self, triangles: np.ndarray, finish: Finish) -> None: ...


def build_house_mesh(
    rng: np.random.Generator, rooms: list[Room], doors: list[Door], furniture: list[Furniture]
) -> MeshBuilder:
    builder = MeshBuilder()
    trim = sample_finish(rng, "trim")
    ceiling = sample_finish(rng, "plaster")
    default_finishes = {
        material: sample_finish(rng, material) for material in ("wall", "floor", "wet wall", "wet floor")
    }

    def choose_finish(material: str) -> Finish:
        return default_finishes[material] if rng.random() < 0.5 else sample_finish(rng, material)

    floor_finishes = []
    for room in rooms:
        floor_finishes.append(
            choose_finish(
                "wet floor" if room.category in ("bathroom", "kitchen", "utility room") else "floor"
            )
        )
        builder.add_triangles(
            add_height(
                _triangulate_polygon(Polygon(room.footprint.exterior, _get_exteriors(room.floor_holes))), 0
            ),
            floor_finishes[-1],
        )
        ceiling_triangles = _triangulate_polygon(
            Polygon(room.footprint.exterior, _get_exteriors(room.ceiling_holes))
        )
        builder.add_triangles(add_height(ceiling_triangles, room.ceiling_height)[:, ::-1], ceiling)
        wall_finish = choose_finish("wet wall" if room.category == "bathroom" else "wall")
        for wall in room.walls:
            add_wall(
                builder,
                wall,
                room.ceiling_height,
                [door for door in doors if wall in door.walls],
                wall_finish,
                trim,
            )
            for fixture in wall.fixtures:
                add_fixture(builder, partial(sample_finish, rng), wall, fixture, trim)

    for door in doors:
        add_doorway(builder, door, floor_finishes[door.room_indices[0]], trim)

    # A room's furniture shares one finish per material, except for fabric and paint.
    furniture_finishes: dict[tuple[int, str, str], Finish] = {}
    for item in furniture:
        for prism in item.prisms:
            key = (
                item.room_index,
                prism.material,
                item.category if prism.material in ("fabric", "paint") else "",
            )
            if key not in furniture_finishes:
                furniture_finishes[key] = sample_finish(rng, prism.material)
            builder.add_triangles(_triangulate_prism(prism, item.wall), furniture_finishes[key])
    return builder


def add_doorway(builder: TriangleSink, door: Door, floor_finish: Finish, trim: Finish) -> None:
    sill = triangulate_fan(door.threshold)
    builder.add_triangles(add_height(sill, 0), floor_finish)
    builder.add_triangles(add_height(sill, door.height)[:, ::-1], trim)
    sides = triangulate_strip(add_height(door.threshold, 0), add_height(door.threshold, door.height))
    builder.add_triangles(sides[1::2].reshape(-1, 3, 3)[:, ::-1], trim)


def add_wall(
    builder: TriangleSink, wall: Wall, height: float, doors: list[Door], wall_finish: Finish, trim: Finish
) -> None:
    face = box(0, 0, wall.length, height)
    skirting_ends = [0.0, wall.length]
    for door in doors:
        left, right = door.get_span(wall)
        face = face.difference(box(left, -1, right, door.height))
        builder.add_triangles(
            _transform_wall_triangles(wall, _triangulate_frame(left, right, 0, door.height), TRIM_OFFSET_M),
            trim,
        )
        skirting_ends += [left - TRIM_WIDTH_M, right + TRIM_WIDTH_M]
    for fixture in wall.fixtures:
        if fixture.is_hole or fixture.category in ("window", "glass door"):
            face = face.difference(fixture.polygon)
        elif fixture.category == "front door":
            skirting_ends += [
                fixture.polygon.bounds[0] - TRIM_WIDTH_M,
                fixture.polygon.bounds[2] + TRIM_WIDTH_M,
            ]
    builder.add_triangles(_transform_wall_triangles(wall, _triangulate_polygon(face), 0), wall_finish)
    for left, right in np.sort(skirting_ends).reshape(-1, 2):
        builder.add_triangles(
            _transform_wall_triangles(
                wall, triangulate_fan(make_rectangle(left, right, 0, 0.09)), TRIM_OFFSET_M
            ),
            trim,
        )


def add_fixture(
    builder: TriangleSink, choose_finish: Callable[[str], Finish], wall: Wall, fixture: Fixture, trim: Finish
) -> None:
    if fixture.category == "gap":
        return
    left, bottom, right, top = fixture.polygon.bounds
    pane = make_rectangle(left, right, bottom, top)
    offset = TRIM_OFFSET_M
    if fixture.category in ("picture", "screen"):
        trim = choose_finish("dark" if fixture.category == "screen" else "wood")
    builder.add_triangles(
        _transform_wall_triangles(wall, _triangulate_frame(left, right, bottom, top), offset), trim
    )
    if fixture.category in ("window", "glass door"):
        offset = -WINDOW_RECESS_M
        reveal = triangulate_strip(
            _transform_wall_points(wall, pane, offset), _transform_wall_points(wall, pane, TRIM_OFFSET_M)
        )
        builder.add_triangles(reveal.reshape(-1, 3, 3), trim)
        for mullion_center in np.linspace(left, right, int((right - left) / 0.6) + 1)[1:-1]:
            mullion = triangulate_fan(
                make_rectangle(mullion_center - 0.025, mullion_center + 0.025, bottom, top)
            )
            builder.add_triangles(_transform_wall_triangles(wall, mullion, offset / 2), trim)
    if not fixture.is_hole:
        builder.add_triangles(
            _transform_wall_triangles(wall, triangulate_fan(pane), offset),
            choose_finish(_PANEL_MATERIALS.get(fixture.category, "glass")),
        )


def _triangulate_frame(left: float, right: float, bottom: float, top: float) -> np.ndarray:
    """Return the (T, 3, 2) trim around a rectangle, without the bottom side if `bottom` is 0."""
    outer = make_rectangle(
        left - TRIM_WIDTH_M, right + TRIM_WIDTH_M, max(bottom - TRIM_WIDTH_M, 0), top + TRIM_WIDTH_M
    )
    return triangulate_strip(outer, make_rectangle(left, right, bottom, top))[int(bottom == 0) :].reshape(
        -1, 3, 2
    )


def _triangulate_prism(prism: Prism, back_wall: Wall | None) -> np.ndarray:
    top_polygon = prism.base
    if prism.taper < 1:
        top_polygon = prism.taper * top_polygon + (1 - prism.taper) * top_polygon.mean(axis=0)
    lower = add_height(prism.base, prism.bottom)
    upper = add_height(top_polygon, prism.top)
    sides = triangulate_strip(lower, upper)
    if back_wall is not None and prism.taper == 1:
        touches_wall = back_wall.to_wall_frame(prism.base)[:, 1] < 0.02
        sides = sides[~(touches_wall & touches_wall[_get_next_indices(len(touches_wall))])]
    faces = [sides.reshape(-1, 3, 3)]
    if prism.top < MAX_CAMERA_HEIGHT_M and not prism.is_top_hidden:
        faces.append(triangulate_fan(upper))
    if prism.bottom > MIN_CAMERA_HEIGHT_M:
        faces.append(triangulate_fan(lower[::-1]))
    return np.concatenate(faces)


def _get_exteriors(polygons: list[Polygon]) -> list[shapely.LinearRing]:
    return [polygon.exterior for polygon in polygons]


def _triangulate_polygon(area: Polygon) -> np.ndarray:
    if shapely.get_num_coordinates(area) == 5 and area.convex_hull.area - area.area < 1e-9:
        vertices = shapely.get_coordinates(area)[:4]
        return triangulate_fan(vertices if area.exterior.is_ccw else vertices[::-1])
    points, triangles = triangulate_area(area)
    return points[triangles]


@lru_cache
def _get_next_indices(count: int) -> np.ndarray:
    return np.roll(np.arange(count), -1)


def triangulate_fan(ring: np.ndarray) -> np.ndarray:
    return ring[np.array([(0, index, index + 1) for index in range(1, len(ring) - 1)])]


def triangulate_strip(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, 2, 3, D) triangle pairs that join corresponding edges of two (N, D) rings."""
    next_indices = _get_next_indices(len(first))
    vertices = np.concatenate(
        [first, first[next_indices], second[next_indices], first, second[next_indices], second], axis=1
    )
    return vertices.reshape(len(first), 2, 3, -1)


def add_height(points: np.ndarray, height: float) -> np.ndarray:
    return np.concatenate([points, np.full((*points.shape[:-1], 1), height)], axis=-1)


def _transform_wall_points(wall: Wall, points: np.ndarray, offset: float) -> np.ndarray:
    """Map (..., 2) points (distance along `wall`, height) to the house frame, `offset` in front of it."""
    positions = wall.start + points[..., :1] * wall.axes[0] + offset * wall.axes[1]
    return np.concatenate([positions, points[..., 1:]], axis=-1)


def _transform_wall_triangles(wall: Wall, triangles: np.ndarray, offset: float) -> np.ndarray:
    # Seen from the room, a wall runs from right to left, which reverses the winding.
    return _transform_wall_points(wall, triangles, offset)[:, ::-1]
