"""`SimulatorState`, `CustomLabel` and the label `occupancy`, against geometry and navmesh queries."""

import math

import numpy as np
import pytest
import torch

from auxnav import InputError
from auxnav.configs.recipe import DataSettings
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.tasks.custom_label import CustomLabel
from auxnav.tasks.dataset_loading import load_split
from tests.helpers.environments import make_paired_envs, start_env, step_actions
from tests.helpers.episodes import load_episodes, make_pointnav_episode, write_gzipped_episodes

FACING_POSITIVE_X = [0, -math.sqrt(0.5), 0, math.sqrt(0.5)]


@pytest.fixture
def env(edition, corridor_scene, tmp_path):
    """Two agents in the L-shaped corridor: at (1, 0, -1) facing -z, and at (1, 0, -3) facing +x."""
    path = write_gzipped_episodes(
        tmp_path / "episodes.json.gz",
        make_pointnav_episode(goal=(3, 0, -2.5)),
        make_pointnav_episode(start=(1, 0, -3), goal=(3, 0, -3), start_rotation=FACING_POSITIVE_X),
    )
    return start_env(edition, load_episodes(path, corridor_scene.parent))


def assert_tensor_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_state_reports_scene_pose_and_goal_as_copies(env):
    state = env.simulator_state
    for tensor in (state.position, state.yaw, state.goal_position, state.scene_index):
        tensor.fill_(7)
    assert_tensor_close(state.position, [(1, 0, -1), (1, 0, -3)])
    assert_tensor_close(state.yaw, [0, -math.pi / 2])
    assert_tensor_close(state.goal_position, [(3, 0, -2.5), (3, 0, -3)])
    assert [state.scene_paths[index].name for index in state.scene_index] == ["hall.glb"] * 2
    step_actions(env, "F")
    assert_tensor_close(state.position, [(1, 0, -1.25), (1.25, 0, -3)])


def test_frame_transforms_broadcast_and_invert_each_other(env):
    state = env.simulator_state
    assert_tensor_close(state.transform_to_world_frame(2, 0.5), [(1.5, 0, -3), (3, 0, -2.5)])
    assert_tensor_close(torch.stack(state.transform_to_agent_frame(state.goal_position)), [(1.5, 2), (2, 0)])
    forward_m = torch.randn(1, 4, 1)
    right_m = torch.randn(2, 1, 5)
    offsets_m = state.transform_to_agent_frame(state.transform_to_world_frame(forward_m, right_m))
    assert_tensor_close(torch.stack(offsets_m), torch.stack(torch.broadcast_tensors(forward_m, right_m)))


def test_navmesh_queries_match_corridor_geometry(env):
    state = env.simulator_state
    starts = state.position[:, None]
    goals = torch.tensor([[(3, 0, -2.5), (11, 0, -1), (math.nan,) * 3]])  # Around the corner; on the island.
    expected_m = [(2**0.5 + 1.25**0.5, math.inf, math.inf), (4.25**0.5, math.inf, math.inf)]
    assert_tensor_close(state.compute_geodesic_distances(starts, goals), expected_m)
    snapped = state.snap_points(torch.tensor([(-1, 0, -1), (7, 0, -9)]))
    assert_tensor_close(snapped, [(0, 0, -1), (math.nan,) * 3])
    ends = state.move_along_navmesh(state.position, state.transform_to_world_frame(0, -1.5))
    assert_tensor_close(ends, [(0, 0, -1), (1, 0, -4)])
    points = torch.tensor([[(1, 0, -1), (3, 0, -1), (11, 0.4, -1), (1, 2, -1), (-99, 0, 0), (math.nan,) * 3]])
    assert state.sample_occupancy(points).tolist() == [[False, True, False, True, True, True]] * 2


def test_occupancy_label_has_heading_up_and_left_on_the_left(env):
    expected = np.ones((2, 16, 16), bool)
    expected[0, 1:, 3:13] = False  # 3 m ahead, and 1 m to each side.
    expected[0, 1:11, 13:] = False  # The corridor turns right after 1 m.
    expected[1, 1:, 3:13] = False
    expected[1, 11:, 13:] = False  # The corridor's other arm is to the right, up to 1 m ahead.
    np.testing.assert_array_equal(env.compute_label("occupancy", {}), expected)


def assert_occupancy_matches_snapping(env):
    """A cell is free if snapping its center to the navmesh keeps x and z, and stays on the same floor."""
    forward_m, right_m = np.meshgrid(np.linspace(3.1, 0.1, 16), np.linspace(-1.5, 1.5, 16), indexing="ij")
    sines = np.sin(env.yaw)[:, None, None]
    cosines = np.cos(env.yaw)[:, None, None]
    x_offsets = right_m * cosines - forward_m * sines
    z_offsets = -right_m * sines - forward_m * cosines
    points = env.position[:, None, None] + np.stack([x_offsets, 0 * x_offsets, z_offsets], -1)
    scene_indices = env.get_scene_indices(env.env_indices).repeat(16 * 16)
    offsets = env.simulator.snap_points(scene_indices, points.reshape(-1, 3)).reshape(points.shape) - points
    distances_m = np.hypot(offsets[..., 0], offsets[..., 2])
    is_free = (distances_m < 1e-4) & (abs(offsets[..., 1]) < 0.75)
    is_occupied = env.compute_label("occupancy", {})
    assert 0.2 < is_free.mean() < 0.8
    assert (is_occupied != is_free).mean() > 0.97  # The others are within a grid cell of a boundary.
    return distances_m[~is_occupied]


def test_occupancy_label_matches_snapping_on_both_floors():
    env, _, _ = make_paired_envs("pointnav", 32, 8, None, ())
    env.start_episodes(env.env_indices, env.env_indices)
    navmesh = env.simulator.scene_pool.navmeshes.meshes[0]
    env.position[:], _ = sample_navigable_points(navmesh, 32, np.random.default_rng(0))
    assert np.ptp(env.position[:, 1]) > 2
    assert_occupancy_matches_snapping(env)


def test_occupancy_label_follows_replaced_episodes(workspace, edition):
    episodes = load_split(DataSettings(), "val", edition).sample_evenly(16)
    env = start_env(edition, episodes)
    assert len(set(env.get_scene_indices(env.env_indices))) == 2
    assert assert_occupancy_matches_snapping(env).max() < 0.1 / 2**0.5
    env.set_episodes(load_split(DataSettings(), "test", edition).sample_evenly(16))
    env.start_episodes(env.env_indices, env.env_indices)
    assert_occupancy_matches_snapping(env)


def test_custom_label_ignores_autocast(env):
    label = CustomLabel("product", lambda state: state.position @ torch.full((3, 1), 1.001), (1,))
    with torch.autocast("cpu", torch.bfloat16):
        assert_tensor_close(env.compute_label(label, {}), [[0], [-2.002]])


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda state: state.position, r"has the shape \(2, 3\), not \(2,\)"),
        (lambda state: np.zeros(2), "returned a value of type ndarray"),
        (lambda state: state.velocity, "raised AttributeError"),
        (lambda state: state.sample_occupancy(torch.zeros(5, 3)), "neither 1 nor the environment count, 2"),
        (lambda state: state.snap_points(torch.zeros(2, 2)), r"the shape \(N, ..., 3\), not \(2, 2\)"),
        (lambda state: state.move_along_navmesh(state.position, torch.zeros(2, 2, 3)), "number of axes"),
    ],
)
def test_custom_label_error_names_file_and_label(env, compute, message):
    with pytest.raises(InputError, match=rf"test_simulator_state\.py: the label `mine` .*{message}"):
        env.compute_label(CustomLabel("mine", compute), {})
