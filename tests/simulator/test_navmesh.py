"""Navmesh queries and file validation, against analytic values and recordings of Habitat."""

import gzip
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auxnav.common.errors import SceneError
from auxnav.simulator.navmesh.file_resolution import get_navmesh_path
from auxnav.simulator.navmesh.query import NavmeshQuery
from auxnav.simulator.navmesh.sampling import compute_island_radii, sample_navigable_points
from auxnav.simulator.navmesh.serialization import read_navmesh
from tests.helpers.commands import read_json_lines
from tests.helpers.markers import needs_public_reference
from tests.helpers.paths import HABITAT_REFERENCE_DIRECTORY, PUBLIC_REFERENCE_DIRECTORY

TWO_STORY_NAVMESH_PATH = HABITAT_REFERENCE_DIRECTORY / "scenes/two-storey.navmesh"
VAN_GOGH_DIRECTORY = PUBLIC_REFERENCE_DIRECTORY / "public/van-gogh-room"
FORWARD_STEP_M = 0.25
YAW_CHANGES_RAD = {"L": np.radians(30), "R": -np.radians(30)}


@pytest.fixture(scope="module")
def corridor_navmesh(corridor_scene):
    return read_navmesh(corridor_scene.with_suffix(".navmesh"))


@pytest.fixture(scope="module")
def query(corridor_navmesh):
    """Scene 0 is the corridor, and scene 1 is the two-story house."""
    return NavmeshQuery([corridor_navmesh, read_navmesh(TWO_STORY_NAVMESH_PATH)])


@pytest.fixture(scope="module")
def van_gogh_query():
    path = PUBLIC_REFERENCE_DIRECTORY / "scenes/habitat-test-scenes/van-gogh-room.navmesh"
    return NavmeshQuery([read_navmesh(path)])


def compute_yaw(quaternion):
    """Return the angle in radians of an (x, y, z, w) rotation around the y axis."""
    return 2 * np.arctan2(quaternion[1], quaternion[3])


def compute_forward_step(yaw_rad):
    return np.array([-np.sin(yaw_rad), 0, -np.cos(yaw_rad)]) * FORWARD_STEP_M


def test_snap_points_returns_nearest_point_or_nan(query):
    snapped = query.snap_points([0] * 4, [(1, 0.7, -1), (2.5, 0, -1), (7, 0, -1), (np.nan, 0, 0)])
    np.testing.assert_allclose(snapped, [(1, 0, -1), (2, 0, -1), [np.nan] * 3, [np.nan] * 3])


def test_find_paths_returns_geodesic_distance_or_infinity(query):
    goals = [(1, 0, -3.5), (3.5, 0, -2.5), (11, 0, -1), (50, 0, 0), (1, 0, -0.5)]
    paths = query.find_paths([0] * 5, [(1, 0, -0.5)] * 5, goals, lookahead_m=0.5)
    np.testing.assert_allclose(paths.distances_m, [3, 3.25**0.5 + 2.5**0.5, np.inf, np.inf, 0], rtol=1e-6)
    np.testing.assert_allclose(paths.waypoints[0], (1, 0, -1))


def test_find_path_points_returns_funnel_vertices(query):
    start = np.array([1, 0, -0.5])
    points = query.find_path_points(0, start, np.array([3.5, 0, -2.5]))
    np.testing.assert_allclose(points, [start, (2, 0, -2), (3.5, 0, -2.5)])
    assert query.find_path_points(0, start, np.array([11, 0, -1])).shape == (0, 3)


@pytest.mark.parametrize(("sliding", "expected"), [(True, (2, 0, -1.2)), (False, (2, 0, -1.1))])
def test_try_step_slides_or_stops_at_boundary(query, sliding, expected):
    ends = query.try_step([0], [(1.9, 0, -1)], [(2.1, 0, -1.2)], sliding)
    np.testing.assert_allclose(ends[0], expected, atol=1e-6)


def test_try_step_returns_start_for_target_on_another_island(query):
    ends = query.try_step([0], [(3, 0, -3)], [(10.5, 0, -1)], sliding=True)
    np.testing.assert_array_equal(ends, [(3, 0, -3)])


@given(seed=st.integers(0, 2**32), sliding=st.booleans())
def test_try_step_ends_on_navmesh_and_reachable_from_start(query, seed, sliding):
    rng = np.random.default_rng(seed)
    scene_indices = np.ones(50)
    starts, _ = sample_navigable_points(query.meshes[1], 50, rng)
    displacements = rng.uniform(-0.3, 0.3, (50, 3)) * (1, 0, 1)
    ends = query.try_step(scene_indices, starts, starts + displacements, sliding)
    np.testing.assert_allclose(query.snap_points(scene_indices, ends)[:, ::2], ends[:, ::2], atol=1e-3)
    assert np.isfinite(query.find_paths(scene_indices, starts, ends).distances_m).all()


@given(seed=st.integers(0, 2**32))
def test_find_paths_distance_is_at_least_euclidean(query, seed):
    starts, _ = sample_navigable_points(query.meshes[1], 50, np.random.default_rng(seed))
    goals = starts[::-1]
    euclidean_distances_m = np.linalg.norm(goals - starts, axis=1)
    assert (query.find_paths(np.ones(50), starts, goals).distances_m >= euclidean_distances_m - 1e-4).all()


def test_try_step_without_sliding_matches_recorded_final_positions():
    case_directory = HABITAT_REFERENCE_DIRECTORY / "cases/multion-two-storey"
    navmesh_path = get_navmesh_path(HABITAT_REFERENCE_DIRECTORY / "scenes/two-storey.glb", 0.1, 0.88)
    query = NavmeshQuery([read_navmesh(navmesh_path, 0.1, 0.88)])
    episodes = json.loads(gzip.decompress((case_directory / "episodes.json.gz").read_bytes()))["episodes"]
    for episode, expected in zip(episodes, read_json_lines(case_directory / "expected.jsonl"), strict=True):
        position = np.array(episode["start_position"])
        yaw_rad = compute_yaw(episode["start_rotation"])
        for action in expected["actions"].replace("S", ""):
            target = position + compute_forward_step(yaw_rad) if action == "F" else position
            position = query.try_step([0], position, target, sliding=False)[0]
            yaw_rad += YAW_CHANGES_RAD.get(action, 0)
        np.testing.assert_allclose(position, expected["final_position"], atol=1e-3)


def test_sample_navigable_points_is_uniform_by_area(corridor_navmesh):
    sample_count = 8000
    points, polygon_indices = sample_navigable_points(
        corridor_navmesh, sample_count, np.random.default_rng(0)
    )
    np.testing.assert_allclose(np.bincount(polygon_indices) / sample_count, 0.25, atol=0.02)
    island_points = points[polygon_indices == 3]
    np.testing.assert_allclose(island_points.mean(axis=0), (11, 0, -1), atol=0.05)
    np.testing.assert_allclose(island_points.std(axis=0), (3**-0.5, 0, 3**-0.5), atol=0.03)


def test_compute_island_radii_matches_analytic_values(corridor_navmesh):
    expected = [(25 / 9 + 49 / 9) ** 0.5, 2**0.5]
    np.testing.assert_allclose(compute_island_radii(corridor_navmesh)[[0, 3]], expected, rtol=1e-6)


def test_read_navmesh_rejects_other_agent_size():
    with pytest.raises(SceneError, match=r"radius 0.1 m and height 0.88 m, expected 0.1 m and 1.5 m"):
        read_navmesh(TWO_STORY_NAVMESH_PATH.with_suffix(".r0.10-h0.88.navmesh"))


def test_read_navmesh_reports_wrong_magic_number(tmp_path):
    path = tmp_path / "page.navmesh"
    path.write_bytes(b"<html>".ljust(200))
    with pytest.raises(SceneError, match="expected the magic number 0x4D534554, got 0x6D74683C"):
        read_navmesh(path)


@given(fraction=st.floats(0, 0.9999))
def test_read_navmesh_rejects_truncated_file(tmp_path_factory, fraction):
    content = TWO_STORY_NAVMESH_PATH.read_bytes()
    path = tmp_path_factory.getbasetemp() / "truncated.navmesh"
    path.write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(SceneError, match="the file is truncated"):
        read_navmesh(path)


@settings(max_examples=300)
@given(mutations=st.lists(st.tuples(st.floats(0, 0.9999), st.integers(0, 255)), min_size=1, max_size=6))
def test_read_navmesh_rejects_corrupted_file_or_returns_queryable_navmesh(corridor_scene, mutations):
    content = bytearray(corridor_scene.with_suffix(".navmesh").read_bytes())
    for relative_offset, value in mutations:
        content[int(relative_offset * len(content))] = value
    path = corridor_scene.with_name("corrupted.navmesh")
    path.write_bytes(content)
    points = np.array([(1, 0, -1), (3, 0, -3), (11, 0, -1), (1, 0, -3)])
    scene_indices = np.zeros(len(points))
    with suppress(SceneError):
        query = NavmeshQuery([read_navmesh(path)])
        assert (query.find_paths(scene_indices, points, points[::-1]).distances_m >= 0).all()
        assert np.isfinite(query.try_step(scene_indices, points, points + 1.2, sliding=True)).all()


@needs_public_reference
def test_find_paths_matches_published_distances(van_gogh_query):
    reference = json.loads((VAN_GOGH_DIRECTORY / "test-sim-geodesic-distance-test-golden.json").read_text())
    for case in reference["single_end"] + reference["multi_end"]:
        goals = case.get("ends") or [case["end"]]
        paths = van_gogh_query.find_paths([0] * len(goals), [case["start"]] * len(goals), goals)
        assert paths.distances_m.min() == pytest.approx(case["expected"], abs=1e-5)


@needs_public_reference
def test_try_step_matches_published_trajectory(van_gogh_query):
    trajectory = json.loads((VAN_GOGH_DIRECTORY / "habitat-sim_trajectory_data.json").read_text())
    position = np.array(trajectory["positions"][0])
    # The first pose is the initial one, so the lists differ in length.
    steps = zip(trajectory["actions"], trajectory["rotations"], trajectory["positions"][1:], strict=False)
    for action, rotation, expected in steps:
        target = (
            position + compute_forward_step(compute_yaw(rotation)) if action == "move_forward" else position
        )
        position = van_gogh_query.try_step([0], position, target, sliding=True)[0]
        np.testing.assert_allclose(position, expected, atol=1e-4)
