"""The label `occupancy`: a top-down view of the floor in front of the agent."""

from __future__ import annotations

from typing import TYPE_CHECKING

from auxnav.tasks.custom_label import CustomLabel

if TYPE_CHECKING:
    from torch import Tensor

    from auxnav.tasks.simulator_state import SimulatorState

GRID_SIZE = 16
CELL_SIZE_M = 0.2


def compute_egocentric_occupancy(state: SimulatorState) -> Tensor:
    """Return (N, GRID_SIZE, GRID_SIZE), true where the agent cannot stand at a cell's center.

    As in an image with the heading up, row 0 is the farthest and column 0 the leftmost. The agent is at the
    center of the bottom edge.
    """
    import torch

    centers_m = (torch.arange(GRID_SIZE) + 0.5) * CELL_SIZE_M
    extent_m = GRID_SIZE * CELL_SIZE_M
    forward_m = extent_m - centers_m[None, :, None]
    right_m = centers_m[None, None, :] - extent_m / 2
    return state.sample_occupancy(state.transform_to_world_frame(forward_m, right_m))


OCCUPANCY_LABEL = CustomLabel("occupancy", compute_egocentric_occupancy, (GRID_SIZE, GRID_SIZE))
