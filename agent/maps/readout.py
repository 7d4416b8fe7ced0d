"""Components of the vector readout that the cost map and the occupancy map share."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.localization import transform_to_episode_frame

SCAN_SECTOR_COUNT = 16
_COLUMNS_PER_SECTOR = 2
_MAX_SCAN_RANGE_M = 3


class RayFan(nn.Module):
    """Sample points on rays at equal angles around the agent, counterclockwise from straight ahead."""

    def __init__(self, ray_count: int, sample_count: int, spacing_m: float) -> None:
        super().__init__()
        angles_rad = torch.arange(ray_count)[:, None] * math.tau / ray_count
        self.radii_m = create_constant_buffer(torch.arange(1, sample_count + 1) * spacing_m)
        self._forward_m = create_constant_buffer((self.radii_m * angles_rad.cos()).flatten())
        self._right_m = create_constant_buffer((-self.radii_m * angles_rad.sin()).flatten())

    def forward(self, pose: Tensor) -> tuple[Tensor, Tensor]:
        """Return (forward_m, right_m) in the episode frame, each (N, ray_count × sample_count)."""
        return transform_to_episode_frame(self._forward_m, self._right_m, pose)


class ScanDownsampler(nn.Module):
    """Reduces (N, column_count) obstacle ranges in meters to (N, SCAN_SECTOR_COUNT) values in [-1.5, 1.5]."""

    def __init__(self, column_count: int) -> None:
        super().__init__()
        columns = torch.linspace(0, column_count - 1, _COLUMNS_PER_SECTOR * SCAN_SECTOR_COUNT)
        self._columns = create_constant_buffer(columns.round().long())

    def forward(self, ranges_m: Tensor) -> Tensor:
        sectors = ranges_m.index_select(1, self._columns).reshape(-1, SCAN_SECTOR_COUNT, _COLUMNS_PER_SECTOR)
        return sectors.amin(2).clamp(max=_MAX_SCAN_RANGE_M) - _MAX_SCAN_RANGE_M / 2


def build_readout_encoder(readout_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(readout_size, output_size), nn.LayerNorm(output_size), nn.ReLU(inplace=True)
    )
