"""The cost map, its eikonal solver, and the measured and predicted scans."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import LineString, Point, box

from auxnav import make_env
from auxnav.agent.maps import cost_map, distance_field
from auxnav.agent.maps.depth_scan import NO_OBSTACLE_RANGE_M, DepthScanner
from auxnav.agent.maps.distance_field import relax_eikonal
from auxnav.agent.maps.range_estimator import RANGE_BIN_SIZE_M, RangeEstimator
from auxnav.agent.policy import Policy
from auxnav.configs.constants import FORWARD
from auxnav.configs.recipe import load_recipe
from auxnav.training.auxiliary import Minibatch
from auxnav.training.model import TrainingModel

GRID_SIZE = 41
CELLS = np.stack(np.indices((GRID_SIZE, GRID_SIZE)), 2).reshape(-1, 2) - GRID_SIZE // 2
GOAL_DISTANCES = torch.tensor(np.hypot(*CELLS.T), dtype=torch.float32)[None]


@given(st.integers(0, 2**32), st.integers(3, 40))
def test_relax_by_slicing_matches_cpu_kernel(seed, size):
    distances, costs, samples = torch.rand(3, 2, size * size, generator=torch.Generator().manual_seed(seed))
    is_variable = (samples < 0.9) & torch.tensor(np.pad(np.ones((size - 2,) * 2, bool), 1)).flatten()
    arguments = distances * 50, costs * 5 + 1, is_variable, size, 4
    # Only with AVX is torch known to fuse the multiply-add.
    tolerance = 0 if torch.backends.cpu.get_cpu_capability().startswith("AVX") else 1e-4
    expected = distance_field.relax_by_slicing(*arguments)
    torch.testing.assert_close(distance_field._relax_by_kernel(*arguments), expected, atol=tolerance, rtol=0)


@settings(max_examples=10)
@given(st.integers(3, 8), st.integers(2, 7), st.floats(0, 50))
def test_relax_eikonal_converges_to_path_around_wall_from_above_or_below(
    wall_row, half_length, initial_scale
):
    is_wall = (CELLS[:, 0] == wall_row) & (abs(CELLS[:, 1]) <= half_length)
    is_border = torch.tensor(abs(CELLS).max(1) == GRID_SIZE // 2)
    initial_distances = torch.where(is_border, 1000, GOAL_DISTANCES * initial_scale)
    costs = torch.tensor(1 + 999.0 * is_wall).float()[None]
    distances = relax_eikonal(initial_distances, costs, GOAL_DISTANCES, 200)[0]

    wall = box(wall_row - 0.5, -half_length - 0.5, wall_row + 0.5, half_length + 0.5)
    wall_end = np.array([wall_row, half_length + 1])
    for cell, actual in zip(CELLS[::7], distances[::7], strict=True):
        if abs(cell).max() == GRID_SIZE // 2 or wall.contains(Point(cell)):
            continue
        expected = np.hypot(*cell)
        if LineString([(0, 0), cell]).intersects(wall):
            expected = np.hypot(*wall_end) + np.hypot(*(abs(cell) - wall_end))
        assert expected - 1 < actual < expected * 1.06 + 1.5, "a first-order scheme overestimates"


def test_depth_scanner_ignores_floor_and_points_above_agent(edition):
    down_slopes = (torch.arange(64) + 0.5 - 32) / 32
    floor_depths_m = torch.where(down_slopes > 0, 1.25 / down_slopes, 0).clamp(max=10)
    depth_m = floor_depths_m[None, :, None].repeat(1, 1, 64)
    depth_m[0, 40:50, 5] = 2  # A table.
    depth_m[0, 30:36, 5] = 4  # A wall behind the table.
    depth_m[0, :10, 6] = 2  # A ceiling lamp.
    nearest_m, farthest_m = DepthScanner(edition.camera.resize_to_width(64), edition.embodiment)(depth_m)
    assert nearest_m[0, 4:7].tolist() == [NO_OBSTACLE_RANGE_M, 2, NO_OBSTACLE_RANGE_M]
    assert farthest_m[0, 4:7].tolist() == [0, 4, 0]


@pytest.mark.parametrize(
    ("wall_columns", "expected_angle_deg"), [(slice(0, 0), 0), (slice(0, 40), 18), (slice(24, 64), -18)]
)
def test_cost_map_points_to_nearer_end_of_wall(edition, wall_columns, expected_angle_deg):
    """The goal is 4 m ahead, and the wall 2 m."""
    policy = Policy(load_recipe("pointnav-best").agent, edition)
    depth = torch.zeros(1, 64, 64, 1)
    depth[:, 28:48, wall_columns] = 0.2
    state = policy.create_initial_state(1)
    for _ in range(4):
        inputs, _, state = policy.step({"depth": depth, edition.goal_sensor: torch.tensor([[4.0, 0]])}, state)
    forward, right = inputs.map_readout[0, 2 * cost_map.RAY_COUNT :][:2].tolist()
    assert np.degrees(np.arctan2(right, forward)) == pytest.approx(expected_angle_deg, abs=7)


def test_cost_map_marks_obstacle_opposite_to_deflection(edition):
    """A step toward the goal slides to the left, so the obstacle is ahead and to the right."""
    policy = Policy(load_recipe("pointnav-best").agent, edition)
    state = policy.create_initial_state(1)
    for forward_m, left_m in ((4, 0), (3.875, -0.125)):
        goal = torch.tensor(
            [[np.hypot(forward_m, left_m), np.arctan2(left_m, forward_m)]], dtype=torch.float32
        )
        _, _, state = policy.step({"depth": torch.zeros(1, 64, 64, 1), edition.goal_sensor: goal}, state)
        state = policy.set_previous_action(state, torch.tensor([FORWARD]))
    contact_point_m = torch.tensor([-3.875, -0.125]) + 0.22 / 2**0.5
    expected = [cost_map.GRID.compute_cell_indices(*contact_point_m)]
    assert state["obstacle_evidence"].nonzero()[:, 1].tolist() == expected


def test_range_estimator_prediction_is_independent_of_batch(workspace, edition):
    estimator = RangeEstimator(edition.camera.resize_to_width(64))
    images = torch.from_numpy(make_env(num_envs=4).reset(seed=0)[0]["rgb"]) / 64 - 2
    estimator(images, is_training=True)
    torch.testing.assert_close(estimator(images)[:1], estimator(images[:1]), atol=1e-4, rtol=0)


def test_range_estimator_learns_depth_scan(workspace, edition):
    model = TrainingModel(load_recipe("pointnav-rgb-best"), edition)
    observations, _ = make_env(num_envs=16).reset(seed=0)
    images = torch.from_numpy(observations["rgb"]) / 64 - 2
    depth = torch.from_numpy(observations["depth"][..., 0])
    batch = Minibatch(*[None] * len(Minibatch._fields))
    batch = batch._replace(image=images[None], labels={"depth": depth[None]}, agent=model.policy)
    optimizer = torch.optim.Adam(model.policy.map.parameters(), 5e-3)
    for _ in range(50):
        optimizer.zero_grad()
        model.tasks["ranges"].loss(batch).backward()
        optimizer.step()
    predicted_m = (model.policy.map.range_estimator(images).argmax(2) + 0.5) * RANGE_BIN_SIZE_M
    measured_m = model.policy.map.depth_scanner(depth * 10)[0].reshape(16, 32, 2).amin(2).clamp(max=4.5)
    assert ((predicted_m - measured_m).abs() <= 0.11).float().mean() > 0.9
