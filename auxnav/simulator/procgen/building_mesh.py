"""Triangulates a building, and chooses its finishes and lights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import shapely

from auxnav.simulator.procgen.baked_lighting import Light
from auxnav.simulator.procgen.building import Building, Storey
from auxnav.simulator.procgen.building_types import HOME
from auxnav.simulator.procgen.mesh import (
    add_doorway,
    add_fixture,
    add_height,
    add_wall,
    triangulate_fan,
    triangulate_strip,
)
from auxnav.simulator.procgen.scan_export import ScanBuilder
from auxnav.simulator.procgen.styles import sample_style_finish
from auxnav.simulator.procgen.textures import Finish
from auxnav.simulator.procgen.types import Prism, Room, make_rectangle

_OPEN_ROOF_PROBABILITY = 0.2  # Many scans and modeled scenes have no ceiling on the top storey.
_SOFT_MATERIALS = ("fabric", "linen")
_BEVEL_M = 0.05
_MIN_VISIBLE_UNDERSIDE_M = 0.6
# Each item has its own finish of these materials, and each prism of the next ones. A room shares all others.
_ITEM_MATERIALS = ("fabric", "paint", "goal color", "picture")
_PRISM_MATERIALS = ("assorted", "cardboard")
_DAYLIGHT_COLOR = np.array([0.9, 1.0, 1.15])
_LAMP_WARMTH = np.array([1.0, 0.0, -1.6])


def export_building_glb(building: Building) -> bytes:
    """Return the content of the scene's GLB file. It is Z-up, as Habitat assumes without a config."""
    rng = np.random.default_rng(building.decor_seed)
    mesher = _BuildingMesher(rng, building)
    for storey_index, storey in enumerate(building.storeys):
        mesher.add_storey(storey_index, storey)
    return mesher.builder.export_glb(rng)


class _BuildingMesher:
    def __init__(self, rng: np.random.Generator, building: Building) -> None:
        self.builder = ScanBuilder()
        self._rng = rng
        self._frame = building.frame
        self._sample_finish = partial(sample_style_finish, rng, building.style.build_finish_options())
        self._default_finishes = {
            material: self._sample_finish(material)
            for material in ("wall", "floor", "trim", "ceiling", "tread", "railing", "lamp")
        }
        if building.frame.building_type is HOME:
            self._default_finishes["ceiling"] = self._sample_finish("plaster")
        self._has_roof = rng.random() > _OPEN_ROOF_PROBABILITY
        self._daylight = rng.uniform(0.3, 3.0)
        self._lamp_warmth = rng.uniform(-0.03, 0.18)
        self._lamp_spacing_m = rng.uniform(3, 5)
        self._lamp_size_m = rng.choice([(0.08, 0.08), (0.2, 0.2), (0.3, 0.3), (0.6, 0.1)])

    def add_storey(self, storey_index: int, storey: Storey) -> None:
        builder = self.builder
        frame = self._frame
        has_storey_below = storey_index > 0
        has_storey_above = storey_index < frame.storey_count - 1
        builder.elevation_m = storey_index * frame.storey_height_m
        trim = self._default_finishes["trim"]
        for room_index, room in enumerate(storey.rooms):
            builder.room_index += 1
            finishes = self._default_finishes | {
                material: self._sample_finish(material)
                for material in ("wall", "floor")
                if self._rng.random() < 0.45
            }
            staircases = [
                stairs for stairs in frame.staircases if room.footprint.contains(stairs.footprint.centroid)
            ]
            openings = [stairs.footprint for stairs in staircases]
            floor = room.footprint.difference(
                shapely.union_all(room.floor_holes + openings * has_storey_below)
            )
            builder.add_triangles(add_height(_triangulate_area(floor), 0), finishes["floor"])
            ceiling = room.footprint.difference(
                shapely.union_all(room.ceiling_holes + openings * has_storey_above)
            )
            has_ceiling = has_storey_above or self._has_roof
            if has_ceiling:
                builder.add_triangles(
                    add_height(_triangulate_area(ceiling), room.ceiling_height)[:, ::-1], finishes["ceiling"]
                )
            self._add_lights(room, ceiling if has_ceiling else shapely.Polygon())
            for wall in room.walls:
                doors = [door for door in storey.doors if wall in door.walls]
                add_wall(builder, wall, room.ceiling_height, doors, finishes["wall"], trim)
                for fixture in wall.fixtures:
                    add_fixture(builder, self._sample_finish, wall, fixture, trim)
            for door in storey.doors:
                if door.room_indices[0] == room_index:
                    add_doorway(builder, door, finishes["floor"], trim)

            items = [item.prisms for item in storey.furniture if item.room_index == room_index]
            items += [stairs.build_prisms(has_storey_below, has_storey_above) for stairs in staircases]
            self._add_items(items, finishes)
            for opening in openings * has_storey_above:
                ring = shapely.get_coordinates(opening)[:-1]
                slab_edges = triangulate_strip(
                    add_height(ring, room.ceiling_height), add_height(ring, frame.storey_height_m)
                )
                builder.add_triangles(slab_edges.reshape(-1, 3, 3)[:, ::-1], finishes["ceiling"])

    def _add_lights(self, room: Room, ceiling: shapely.Geometry) -> None:
        """Add a light at each window, and a grid of lamps, which are visible where there is `ceiling`."""
        rng = self._rng
        low, high = np.reshape(room.footprint.bounds, (2, 2))
        counts = np.ceil((high - low) / self._lamp_spacing_m).astype(int)
        centers = low + (np.argwhere(np.ones(counts)) + 0.5) * (high - low) / counts
        centers = centers[shapely.contains_xy(room.footprint, *centers.T)]
        color = 1 + (self._lamp_warmth + rng.normal(0, 0.03)) * _LAMP_WARMTH
        half_x, half_y = self._lamp_size_m
        for center in centers if len(centers) else shapely.get_coordinates(room.footprint.point_on_surface()):
            self._add_light(center, room.ceiling_height - 0.35, color * rng.uniform(0.6, 2.0))
            panel = make_rectangle(-half_x, half_x, -half_y, half_y) + center
            if ceiling.contains(shapely.Polygon(panel)):
                triangles = add_height(triangulate_fan(panel), room.ceiling_height - 0.02)[:, ::-1]
                self.builder.add_triangles(triangles, self._default_finishes["lamp"])
        for wall in room.walls:
            for fixture in wall.fixtures:
                if fixture.category in ("window", "glass door"):
                    along_m, height_m = fixture.polygon.centroid.coords[0]
                    position = wall.to_house_frame(np.array([along_m, 0.1]))
                    self._add_light(
                        position, height_m, self._daylight * fixture.polygon.area**0.5 * _DAYLIGHT_COLOR
                    )

    def _add_light(self, position: np.ndarray, height_m: float, color: np.ndarray) -> None:
        x, y = position
        light = Light(self.builder.room_index, (x, y, self.builder.elevation_m + height_m), tuple(color))
        self.builder.lights.append(light)

    def _add_items(self, items: list[list[Prism]], room_finishes: dict[str, Finish]) -> None:
        """Triangulate prisms in batches of one shape. Sampled finishes are added to `room_finishes`."""
        batches: dict[tuple[int, bool, bool], list[tuple[Prism, Finish]]] = defaultdict(list)
        for prisms in items:
            item_finishes: dict[str, Finish] = {}
            for prism in prisms:
                finishes = item_finishes if prism.material in _ITEM_MATERIALS else room_finishes
                if prism.material in _PRISM_MATERIALS or prism.material not in finishes:
                    finishes[prism.material] = self._sample_finish(prism.material)
                shape = (len(prism.base), prism.material in _SOFT_MATERIALS, prism.material == "rug")
                batches[shape].append((prism, finishes[prism.material]))
        for (_, is_soft, is_rug), batch in batches.items():
            batch_prisms, batch_finishes = zip(*batch, strict=True)
            triangles, is_visible = _triangulate_prisms(batch_prisms, is_soft)
            self.builder.add_objects(triangles, is_visible, batch_finishes, follows_floor=is_rug)


def _triangulate_area(area: shapely.Geometry) -> np.ndarray:
    """Return (T, 3, 2) counterclockwise triangles, with no vertices but those of `area`."""
    triangles = shapely.orient_polygons(shapely.constrained_delaunay_triangles(area))
    return shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3]


def _triangulate_prisms(prisms: Sequence[Prism], is_beveled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return (P, T, 3, 3) triangles of prisms with one side count, and the (P, T) mask of visible ones."""
    bases = np.array([prism.base for prism in prisms])
    side_count = bases.shape[1]
    bottoms, tops, tapers = np.array([(prism.bottom, prism.top, prism.taper) for prism in prisms]).T[
        ..., None, None
    ]
    no_offsets = np.zeros(side_count)
    offsets = np.array([no_offsets if p.height_offsets is None else p.height_offsets for p in prisms])[
        ..., None
    ]
    centers = bases.mean(1, keepdims=True)
    top_polygons = centers + tapers * (bases - centers)
    rings = [np.dstack([bases, bottoms + offsets]), np.dstack([top_polygons, tops + offsets])]
    if is_beveled:
        bevels_m = np.minimum(_BEVEL_M, (tops - bottoms) / 3)
        insets = np.zeros_like(bases)
        for shift in (-1, 1):
            edges = np.roll(top_polygons, shift, axis=1) - top_polygons
            insets += edges * np.minimum(bevels_m / np.linalg.norm(edges, axis=2, keepdims=True), 0.3)
        rings[1:] = (
            np.dstack([top_polygons, tops - bevels_m + offsets]),
            np.dstack([top_polygons + insets, tops + offsets]),
        )

    ring_indices = np.arange(len(rings) * side_count).reshape(-1, side_count, 1)
    sides = [triangulate_strip(lower, upper) for lower, upper in pairwise(ring_indices)]
    caps = [triangulate_fan(ring_indices[-1]), triangulate_fan(ring_indices[0, ::-1])]
    faces = np.concatenate([indices.reshape(-1, 3) for indices in sides + caps])
    cap_size = side_count - 2
    is_visible = np.ones((len(prisms), len(faces)), bool)
    is_visible[:, -2 * cap_size : -cap_size] = [[not prism.is_top_hidden] for prism in prisms]
    is_visible[:, -cap_size:] = (bottoms + offsets).max(1) > _MIN_VISIBLE_UNDERSIDE_M
    return np.concatenate(rings, axis=1)[:, faces], is_visible
