from __future__ import annotations

import io
import json
import struct

import numpy as np
import pytest
import shapely
import trimesh

from auxnav.simulator.procgen import generate_house
from auxnav.simulator.procgen.navmesh_builder import decompose_into_convex_polygons
from auxnav.simulator.procgen.triangulation import triangulate_area

AGENT_SIZES = [(0.1, 1.5), (0.1, 0.88), (0.18, 0.88)]


@pytest.fixture(scope="module")
def houses():
    return [generate_house([7, index]) for index in range(16)]


@pytest.fixture(scope="module")
def meshes(houses):
    """The first few houses, each with the triangles read back from its GLB."""
    scenes = [
        trimesh.load(io.BytesIO(house.export_glb()), file_type="glb", process=False) for house in houses[:4]
    ]
    triangles = [np.concatenate([mesh.triangles for mesh in scene.geometry.values()]) for scene in scenes]
    return list(zip(houses[:4], triangles, strict=True))


def cast_rays(triangles, origin, directions):
    """Return the distance along each ray to the first front face, or infinity."""
    a, b, c = (triangles - origin).transpose(1, 0, 2)
    sides = np.stack([np.cross(p, q) @ directions.T for p, q in ((a, b), (b, c), (c, a))])
    normals = np.cross(b - a, c - a)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = (normals * a).sum(axis=1)[:, None] / (normals @ directions.T)
    return np.where((sides <= 0).all(axis=0) & (distance > 0), distance, np.inf).min(axis=0)


def find_camera_position(house, room):
    return np.array(
        [*house.compute_navigable_area().intersection(room.footprint).representative_point().coords[0], 1.0]
    )


def test_generate_house_is_deterministic():
    first = generate_house([1, 2])
    repeated = generate_house([1, 2])
    other = generate_house([1, 3])
    assert first.export_glb() == repeated.export_glb() == first.export_glb() != other.export_glb()
    assert (
        first.export_navmesh(0.1, 1.5) == repeated.export_navmesh(0.1, 1.5) != other.export_navmesh(0.1, 1.5)
    )


def test_generate_house_has_required_rooms_without_overlap(houses):
    for house in houses:
        categories = {room.category for room in house.rooms}
        assert 4 <= len(house.rooms) <= 12
        assert {"hall", "bedroom", "bathroom"} <= categories
        assert "open plan" in categories or {"kitchen", "living room"} <= categories
        footprints = [room.footprint for room in house.rooms]
        assert shapely.MultiPolygon(footprints).is_valid  # no two overlap
        assert 45 <= shapely.area(footprints).sum() <= 200
        assert all(footprints[item.room_index].contains(item.footprint) for item in house.furniture)


def test_floor_plans_have_cycles_dead_ends_slanted_walls_and_varied_doors(houses):
    def has_slanted_wall(house):
        headings = np.array([np.arctan2(*w.axes[0, ::-1]) for room in house.rooms for w in room.walls])
        return (np.abs(np.sin(2 * (headings - house.rotation))) > 0.2).any()

    assert sum(len(house.doors) >= len(house.rooms) for house in houses) >= 4
    assert sum(has_slanted_wall(house) for house in houses) >= 6
    assert all((np.bincount(np.ravel([door.room_indices for door in h.doors])) == 1).any() for h in houses)
    widths = [door.width for house in houses for door in house.doors]
    assert 0.7 <= min(widths) < 0.75
    assert max(widths) > 1.8


@pytest.mark.parametrize(("radius", "height"), AGENT_SIZES)
def test_navigable_area_connects_every_room_and_door(houses, radius, height):
    for house in houses:
        island = max(house.compute_navigable_area(radius, height).geoms, key=lambda polygon: polygon.area)
        assert all(
            island.intersection(room.footprint).area > 0.15 * room.footprint.area for room in house.rooms
        )
        assert shapely.contains_xy(island, [door.threshold.mean(axis=0) for door in house.doors]).all()


def test_navigable_area_extends_under_overhangs_for_short_agent(houses):
    assert (
        sum(
            h.compute_navigable_area(0.1, 0.88).area - h.compute_navigable_area(0.1, 1.5).area for h in houses
        )
        > 2
    )


def test_export_navmesh_rejects_oversized_agent(houses):
    for agent_size in ((5.0, 1.5), (0.1, 4.0)):
        with pytest.raises(ValueError, match="no navigable area"):
            houses[0].export_navmesh(*agent_size)


@pytest.mark.parametrize(("radius", "height"), AGENT_SIZES)
def test_navigable_area_keeps_agent_radius_from_mesh(meshes, radius, height):
    for house, triangles in meshes:
        heights = triangles[..., 2]
        obstacles = triangles[(heights.max(axis=1) > 0.2001) & (heights.min(axis=1) < height - 1e-4)]
        # Clip each edge to the agent's height range, because wall triangles extend over doors.
        start = obstacles
        step = np.roll(obstacles, -1, axis=1) - obstacles
        rise = np.where(step[..., 2] == 0, 1e-12, step[..., 2])
        ends = [
            start + ((level - start[..., 2]) / rise).clip(0, 1)[..., None] * step for level in (0.2, height)
        ]
        slices = [
            p[np.abs(p[:, 2] - p[:, 2].clip(0.2, height)) < 1e-6, :2] for p in np.concatenate(ends, axis=1)
        ]
        shadows = shapely.convex_hull([shapely.linestrings(points) for points in slices])
        area = house.compute_navigable_area(radius, height)
        shapely.prepare(area)
        assert not shapely.dwithin(area, shadows, radius).any()
        floor = shapely.union_all(shapely.polygons(triangles[(heights == 0).all(axis=1), :, :2]))
        assert area.difference(floor).area < 1e-3


def test_navmesh_polygons_are_convex_and_meet_edge_to_edge(houses):
    for house in houses[:8]:
        area = house.compute_navigable_area()
        points, polygons = decompose_into_convex_polygons(area)
        edges = set()
        for polygon in polygons:
            assert 3 <= len(polygon) <= 6
            sides = points[np.roll(polygon, -1)] - points[polygon]
            following = np.roll(sides, -1, axis=0)
            assert (sides[:, 0] * following[:, 1] > sides[:, 1] * following[:, 0]).all()
            edges.update(zip(polygon, np.roll(polygon, -1), strict=True))
        areas = shapely.area([shapely.Polygon(points[polygon]) for polygon in polygons])
        assert areas.sum() == pytest.approx(area.area)
        assert areas.min() > 1e-4
        # A T-junction would show as an unshared edge away from the outline.
        unshared = sum(np.hypot(*(points[a] - points[b])) for a, b in edges if (b, a) not in edges)
        assert unshared == pytest.approx(area.length)


def test_triangulate_area_follows_thin_hole():
    area = shapely.Polygon([(0, 0), (4, 0), (4, 3), (0, 3)], [[(0.1, 0.02), (3.9, 0.03), (2.3, 0.06)]])
    points, triangles = triangulate_area(area)
    assert shapely.union_all(shapely.polygons(points[triangles])).symmetric_difference(area).area < 1e-9


def test_house_mesh_is_closed_except_at_intended_holes():
    directions = np.random.default_rng(0).normal(size=(150, 3))

    def compute_escape_fraction(house):
        scene = trimesh.load(io.BytesIO(house.export_glb()), file_type="glb", process=False)
        triangles = np.concatenate([mesh.triangles for mesh in scene.geometry.values()])
        return np.isinf(
            [cast_rays(triangles, find_camera_position(house, room), directions) for room in house.rooms]
        ).mean()

    house = generate_house([7, 0])
    assert 0 < compute_escape_fraction(house) < 0.2
    for room in house.rooms:
        room.floor_holes = []
        room.ceiling_holes = []
        for wall in room.walls:
            wall.fixtures = [fixture for fixture in wall.fixtures if not fixture.is_hole]
    assert compute_escape_fraction(house) == 0


def test_export_glb_is_small_textured_and_shaded(meshes):
    for house, triangles in meshes:
        data = house.export_glb()
        document = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
        assert len(data) < 500_000
        assert 1000 < len(triangles) < 6000
        assert triangles[..., 2].min() == 0
        assert triangles[..., 2].max() == pytest.approx(max(room.ceiling_height for room in house.rooms))
        for mesh in document["meshes"]:
            (primitive,) = mesh["primitives"]
            assert {"COLOR_0", "TEXCOORD_0"} <= primitive["attributes"].keys()
            assert document["accessors"][primitive["attributes"]["COLOR_0"]]["normalized"]
            assert "baseColorTexture" in document["materials"][primitive["material"]]["pbrMetallicRoughness"]
