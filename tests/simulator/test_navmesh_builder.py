"""The navmesh builder, against habitat-sim's and Recast's results and against geometric invariants."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from auxnav.simulator.navmesh.builder import build_navmesh
from auxnav.simulator.navmesh.serialization import (
    NO_NEIGHBOR,
    decode_navmesh,
    encode_navmesh,
    has_matching_settings,
)
from auxnav.simulator.render.scene_loader import load_stage_mesh
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.markers import needs_public_reference
from tests.helpers.navmesh_cases import DIGESTS_PATH, SEEDS, digest_navmesh, write_case
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY, PUBLIC_REFERENCE_DIRECTORY
from tests.helpers.rooms import create_room, create_room_episode, read_summary, write_episode_file, write_mesh

RULE_0_3_3 = "habitat-0.3.3"
RULE_0_3_4 = "habitat-0.3.4"
AGENT_SIZES_BY_SUFFIX = {"": (0.1, 1.5), ".r0.10-h0.88": (0.1, 0.88), ".r0.18-h0.88": (0.18, 0.88)}
STATIC_OBJECTS_OFFSET = 95  # The last settings byte, which was padding before habitat-sim 0.2.5


def create_floor(size_m, y=0.0):
    vertices = np.array([(0, y, 0), (0, y, size_m), (size_m, y, size_m), (size_m, y, 0)], np.float32)
    return vertices[[[0, 1, 2], [0, 2, 3]]]


def list_polygon_vertices(navmesh):
    return [polygon["vertices"][: polygon["vertex_count"]] for polygon in navmesh.polygons]


@pytest.mark.parametrize(
    ("path", "suffixes"),
    [(HABITAT_REFERENCE_DIRECTORY / "scenes/two-storey.glb", ["", ".r0.10-h0.88"])]
    + [
        pytest.param(
            PUBLIC_REFERENCE_DIRECTORY / f"scenes/{name}.glb",
            list(AGENT_SIZES_BY_SUFFIX),
            marks=needs_public_reference,
            id=name,
        )
        for name in ("two-storey", "small-house", "bookstore", "warehouse")
    ],
)
def test_build_navmesh_equals_file_saved_by_habitat(path, suffixes):
    triangles, bounds = load_stage_mesh(Scene(path))
    for suffix in suffixes:
        expected = path.with_suffix(f"{suffix}.navmesh").read_bytes()
        assert build_navmesh(triangles, *AGENT_SIZES_BY_SUFFIX[suffix], RULE_0_3_4, bounds) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_build_navmesh_matches_recorded_digests(tmp_path, seed):
    path, radius, height = write_case(tmp_path, seed)
    triangles, bounds = load_stage_mesh(Scene(path))
    for rule, digests in json.loads(DIGESTS_PATH.read_text()).items():
        assert digest_navmesh(build_navmesh(triangles, radius, height, rule, bounds)) == digests[str(seed)]


@pytest.mark.parametrize(
    ("rule", "ceiling_m", "is_walkable"),
    [(RULE_0_3_4, 1.1, False), (RULE_0_3_4, 1.3, True), (RULE_0_3_3, 1.3, False), (RULE_0_3_3, 1.5, True)],
)
def test_build_navmesh_applies_headroom_rule(rule, ceiling_m, is_walkable):
    """The floor's span ends at 0.2 m, so a ceiling at 1.3 m leaves the 5 cells that 0.88 m rounds up to."""
    triangles = np.concatenate([create_floor(4), create_floor(4, ceiling_m)[:, ::-1]])
    if is_walkable:
        assert len(decode_navmesh(build_navmesh(triangles, 0.1, 0.88, rule))[0].polygons) == 1
    else:
        with pytest.raises(ValueError, match="no walkable surface"):
            build_navmesh(triangles, 0.1, 0.88, rule)


@given(size_m=st.floats(2, 6), radius=st.floats(0, 0.3), rule=st.sampled_from([RULE_0_3_3, RULE_0_3_4]))
def test_build_navmesh_insets_floor_by_radius(size_m, radius, rule):
    navmesh, _ = decode_navmesh(build_navmesh(create_floor(size_m), radius, 1.5, rule))
    area = shapely.union_all(
        [shapely.Polygon(vertices[:, ::2]) for vertices in list_polygon_vertices(navmesh)]
    )
    floor = shapely.box(0, 0, size_m, size_m)
    assert floor.buffer(-radius).contains(area)
    assert area.contains(floor.buffer(-radius - 0.13))  # a ledge cell, and rounding of the radius and grid


@given(
    cells=arrays(np.int8, st.tuples(st.integers(1, 30), st.just(3), st.just(3)), fill=st.nothing()),
    vertical_scale=st.sampled_from([0, 0.1, 1]),
    offset_m=st.sampled_from([0, 0.013, -3e3, 9e5]),
    radius=st.sampled_from([0, 0.1]),
    rule=st.sampled_from([RULE_0_3_3, RULE_0_3_4]),
)
@example(np.array([[(0, 0, 2), (0, 0, -107), (69, 0, 0)], [(0, 0, 0)] * 3]), 0, 9e5, 0, RULE_0_3_3)
def test_build_navmesh_returns_valid_file_for_arbitrary_triangles(
    cells, vertical_scale, offset_m, radius, rule
):
    """The triangles are often degenerate, coincident or exactly on cell boundaries."""
    triangles = (cells * [0.025, 0.025 * vertical_scale, 0.025] + offset_m).astype(np.float32)
    try:
        navmesh, agent_size_m = decode_navmesh(build_navmesh(triangles, radius, 0.5, rule))
    except ValueError as error:
        assert "no walkable surface" in str(error)
        return
    assert agent_size_m == pytest.approx((radius, 0.5))
    vertices = np.concatenate(list_polygon_vertices(navmesh))[:, ::2]
    assert (vertices >= triangles.min(axis=(0, 1))[::2]).all()
    assert (vertices <= triangles.max(axis=(0, 1))[::2]).all()
    neighbors = navmesh.polygons["neighbors"]
    for index in np.flatnonzero(navmesh.polygons["walkable"]):
        assert all(
            index in neighbors[neighbor_index]
            for neighbor_index in neighbors[index]
            if neighbor_index != NO_NEIGHBOR
        )


@given(index=st.integers(0, 17), value=st.sampled_from([np.nan, np.inf, -np.inf, 1e6, -3e38]))
def test_build_navmesh_rejects_invalid_coordinate(index, value):
    triangles = create_floor(4)
    triangles.flat[index] = value
    with pytest.raises(ValueError, match="NaN or beyond"):
        build_navmesh(triangles, 0.1, 1.5, RULE_0_3_4)


@pytest.mark.parametrize(
    ("triangles", "expected"),
    [
        (np.zeros((0, 3, 3)), "no triangles"),
        (np.zeros((4, 3)), r"shape \(T, 3, 3\)"),
        (np.ones((5, 3, 3)), "no walkable surface"),
        (create_floor(4)[:, :, [0, 2, 1]], "no walkable surface"),
        (create_floor(4)[:, ::-1], "no walkable surface"),
        (create_floor(0.9), "no walkable surface"),
        (create_floor(400), "400 × 400 m.*unit is the meter"),
        (create_floor(1) * [4000, 1, 1], "4,000 × 1 m"),
        (np.concatenate([create_floor(4), create_floor(4, 2000)]), "2,000 m high"),
        (np.tile(create_floor(200), (100, 1, 1)), "grid cells in total"),
        (np.concatenate([create_floor(2, 3 * level) for level in range(64)]), "more than 63 floors"),
    ],
)
def test_build_navmesh_rejects_invalid_mesh(triangles, expected):
    with pytest.raises(ValueError, match=expected):
        build_navmesh(triangles, 0.1, 1.5, RULE_0_3_4)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("rasterize.MAX_SPAN_COUNT", "grid spans"),
        ("watershed.MAX_REGION_COUNT", "floor regions"),
        ("contours.MAX_CONTOUR_VERTICES", "vertices"),
        ("polygons.MAX_POLYGON_COUNT", "polygons"),
    ],
)
def test_build_navmesh_enforces_count_limit(monkeypatch, limit, expected):
    monkeypatch.setattr(f"auxnav.simulator.navmesh.builder.{limit}", 1)
    with pytest.raises(ValueError, match=f"more than 1 {expected}"):
        build_navmesh(np.concatenate([create_floor(2), create_floor(2, 3)]), 0.1, 1.5, RULE_0_3_4)


@pytest.mark.parametrize(
    ("radius", "height", "rule", "expected"),
    [
        (-0.1, 1.5, RULE_0_3_4, "radius"),
        (np.nan, 1.5, RULE_0_3_4, "radius"),
        (0.1, 0.2, RULE_0_3_4, "height"),
        (0.1, np.inf, RULE_0_3_4, "height"),
        (0.1, 1.5, "habitat-0.3.5", "rule"),
    ],
)
def test_build_navmesh_rejects_invalid_argument(radius, height, rule, expected):
    with pytest.raises(ValueError, match=f"{expected} must be"):
        build_navmesh(create_floor(4), radius, height, rule)


@pytest.mark.parametrize("value", [0, 1, 76, 77, 255])
def test_eval_rebuilds_navmesh_with_nonzero_padding_byte_as_habitat_does(
    run_cli, tmp_path, monkeypatch, value
):
    """habitat-sim reads the byte as `include_static_objects`, and rebuilds unless it is 0."""
    monkeypatch.chdir(tmp_path)
    write_mesh(Path("scenes/room.glb"), create_room())
    content = bytearray(
        build_navmesh(load_stage_mesh(Scene(Path("scenes/room.glb"))).triangles, 0.1, 1.5, RULE_0_3_4)
    )
    content[STATIC_OBJECTS_OFFSET] = value
    supplied_path = Path("scenes/room.navmesh")
    supplied_path.write_bytes(content)
    write_episode_file(Path("val.json"), create_room_episode())
    run_cli("eval", "oracle", "--episodes", "val.json", "--scenes", "scenes", "--out", "out")
    assert read_summary(Path("out"))["success"] == 1
    assert len(list(Path("scenes").glob(f"*.{RULE_0_3_4}.*.navmesh"))) == (value != 0)
    assert supplied_path.read_bytes() == content


def test_has_matching_settings_ignores_only_region_merge_size(tmp_path):
    path = tmp_path / "scene.navmesh"
    original = encode_navmesh(create_floor(1)[0], [[0, 1, 2]], 0.1, 1.5)
    ignored_offsets = []
    for offset in [*range(43, 92, 4), *range(92, 96)]:  # the high byte of each float, then each boolean
        content = bytearray(original)
        content[offset] ^= 2
        path.write_bytes(content)
        if has_matching_settings(path, 0.1, 1.5):
            ignored_offsets.append(offset)
    assert ignored_offsets == [71]
