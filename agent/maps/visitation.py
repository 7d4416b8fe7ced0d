"""A map of visit counts. Without it, a GRU that is trained on short sequences revisits the same positions."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.localization import transform_to_episode_frame
from auxnav.agent.maps.base import MapUpdate, SpatialMap
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.state import AgentState, Observations

_CELL_SIZE_M = 0.75
_MAP_SIZE = 128
_DIRECTION_COUNT = 12
_RADII_M = (0.8, 1.6, 2.6)
_OPAQUE_LOG_COUNT = 3  # In videos, a cell is opaque from this value of log(1 + count).


class VisitationMap(SpatialMap):
    """Counts the steps spent in each cell, and reads the log counts at the agent and on three rings."""

    output_size = 32

    def __init__(self) -> None:
        super().__init__()
        angles_rad = torch.arange(_DIRECTION_COUNT)[:, None] * math.tau / _DIRECTION_COUNT
        radii_m = torch.tensor(_RADII_M)
        # The padding inserts the agent's own position as sample 0.
        self._forward_m = create_constant_buffer(
            functional.pad((radii_m * angles_rad.cos()).flatten(), (1, 0))
        )
        self._right_m = create_constant_buffer(functional.pad((radii_m * angles_rad.sin()).flatten(), (1, 0)))
        self.encoder = nn.Linear(len(self._forward_m), self.output_size)

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {"map": torch.zeros(batch_size, _MAP_SIZE * _MAP_SIZE)}

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        cell_indices = _compute_cell_indices(
            *transform_to_episode_frame(self._forward_m, self._right_m, pose)
        )
        sampled_counts = state["map"].gather(1, cell_indices)
        visit_counts = state["map"].scatter_(1, cell_indices[:, :1], sampled_counts[:, :1] + 1)
        return MapUpdate(inputs.map_inputs, (sampled_counts + 1).log() * 0.5, {"map": visit_counts})

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        return self.encoder(inputs.map_readout)

    def sample_layers(
        self, state: AgentState, map_readout: Tensor, forward_m: Tensor, right_m: Tensor
    ) -> dict[str, Tensor]:
        visit_counts = state["map"].gather(1, _compute_cell_indices(forward_m, right_m))
        return {"walked": (visit_counts.log1p() / _OPAQUE_LOG_COUNT).clamp(max=1)}


def _compute_cell_indices(forward_m: Tensor, right_m: Tensor) -> Tensor:
    """Unlike in `Grid`, the origin is at the corner of a cell."""
    rows, columns = (
        (coordinates_m / _CELL_SIZE_M + _MAP_SIZE // 2).floor().clamp(0, _MAP_SIZE - 1)
        for coordinates_m in (forward_m, right_m)
    )
    return (rows * _MAP_SIZE + columns).long()
