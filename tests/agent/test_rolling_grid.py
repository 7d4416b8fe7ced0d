"""The maps that follow the agent."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, strategies

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.maps.cost_map import RAY_COUNT
from auxnav.agent.maps.rolling_grid import RollingGrid

GRID = RollingGrid(cell_size_m=1, size=12, window_size=4)
_STEPS = strategies.tuples(strategies.integers(-2, 2), strategies.integers(-2, 2))


@given(strategies.lists(_STEPS, min_size=20, max_size=40), _STEPS)
def test_rolling_grid_equals_unbounded_map_that_drops_far_cells(steps, drift):
    cells = torch.zeros(1, GRID.size**2)
    expected = {}
    row, column = 0, 0
    for step_number, step in enumerate(steps, 1):
        row_step, column_step = step if step_number % 2 else drift
        row += row_step
        column += column_step
        pose = torch.tensor([[row, column, 0.0]])
        cells.scatter_(1, GRID.list_expired_cells(pose), 0)
        cells.scatter_(1, GRID.compute_cell_indices(pose[:, :1], pose[:, 1:2]), step_number)
        expected = {
            (r, c): value for (r, c), value in expected.items() if max(abs(r - row), abs(c - column)) < 5
        }
        expected[row, column] = step_number

        window = cells.gather(1, GRID.list_window_cells(GRID.compute_window_origin(pose)))
        assert window[0].tolist() == [
            expected.get((row + r, column + c), 0) for r in range(-2, 2) for c in range(-2, 2)
        ]
        assert cells.count_nonzero() == len(expected)


@torch.no_grad()
@pytest.mark.parametrize("distance_m", [45, 300])
def test_cost_map_points_around_wall_at_any_goal_distance(distance_m):
    """The goal is straight ahead, behind a wall at 2 m whose nearer end is on the right."""
    policy = load_checkpoint(Path("pretrained:pointnav")).build_policy()
    depth = torch.zeros(1, 64, 64, 1)
    depth[:, 28:48, :40] = 0.2
    observations = {"depth": depth, policy.edition.goal_sensor: torch.tensor([[distance_m, 0.0]])}
    state = policy.create_initial_state(1)
    for _ in range(4):
        inputs, _, state = policy.step(observations, state)
    forward, right = inputs.map_readout[0, 2 * RAY_COUNT :][:2]
    assert torch.atan2(right, forward).rad2deg() == pytest.approx(18, abs=7)


@torch.no_grad()
def test_occupancy_map_readout_is_independent_of_distance_from_start():
    policy = load_checkpoint(Path("pretrained:multion")).build_policy()
    depth = torch.zeros(3, 64, 64, 1)
    depth[:, 28:48, :40] = 0.2
    observations = {
        "rgb": torch.zeros(3, 64, 64, 3),
        "depth": depth,
        "multiobjectgoal": torch.zeros(3, 1),
        "gps": torch.tensor([[0.0625, 0.0625], [51.0625, -52.9375], [-299.9375, 75.0625]]),
        "compass": torch.zeros(3, 1),
    }
    inputs, _, _ = policy.step(observations, policy.create_initial_state(3))
    torch.testing.assert_close(inputs.map_readout[1:], inputs.map_readout[:1].expand(2, -1))
