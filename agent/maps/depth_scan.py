"""A pseudo laser scan: the forward distance to the obstacles in each column of a depth image."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.configs.edition import Camera, Embodiment
from auxnav.configs.sensors import CameraProjection

NO_OBSTACLE_RANGE_M = 100.0
SURFACE_OFFSET_M = 0.02  # Added to a range, so that the point falls in a cell behind the obstacle's surface.
_MIN_OBSTACLE_HEIGHT_M = 0.15  # Lower points are treated as floor.
_MAX_DEPTH_FRACTION = 0.99  # Pixels at `camera.max_depth` are clipped, and are not obstacles.
_MIN_SLOPE = 1e-6
_MIN_SCANNED_DEPTH_M = 1  # Top rows that can show an obstacle only within this depth are skipped.


def compute_column_slopes(camera: Camera, column_count: int) -> Tensor:
    """Return right_m / forward_m at the centers of `column_count` equal vertical strips of the image."""
    centers = (torch.arange(column_count) + 0.5) * (camera.width / column_count)
    return CameraProjection(camera).compute_right_slopes(centers)


class DepthScanner(nn.Module):
    """Treats a pixel as an obstacle if its point is above the floor and below the top of the agent."""

    def __init__(self, camera: Camera, embodiment: Embodiment) -> None:
        super().__init__()
        projection = CameraProjection(camera)
        camera_slopes = projection.compute_down_slopes(torch.arange(camera.height) + 0.5)
        forward_scales, down_scales = projection.rotate_to_level_axes(
            torch.ones(camera.height), camera_slopes
        )
        down_slopes = down_scales / forward_scales
        extent_below_m = camera.mount_height_m - _MIN_OBSTACLE_HEIGHT_M
        extent_above_m = max(embodiment.height - camera.mount_height_m, 0)
        extents_m = torch.where(down_slopes > 0, extent_below_m, extent_above_m)
        # The depth at which each row's rays leave the range of obstacle heights.
        max_depths_m = extents_m / down_slopes.abs().clamp(min=_MIN_SLOPE)
        self.first_row = int((max_depths_m < _MIN_SCANNED_DEPTH_M).cumprod(0).sum())
        max_depths_m = torch.minimum(max_depths_m, forward_scales * (camera.max_depth * _MAX_DEPTH_FRACTION))
        self._max_depths_m = create_constant_buffer(max_depths_m[self.first_row :, None])

        # Under pitch, an image column has no constant bearing, so each row is resampled to level columns.
        self._is_pitched = bool(camera.pitch_deg)
        forward_scales = forward_scales[self.first_row :, None]
        right_slopes = compute_column_slopes(camera, camera.width) * forward_scales
        columns = projection.center_column + right_slopes * projection.focal_length_px
        columns = columns.clamp(0, camera.width - 1)
        pixel_indices = torch.arange(len(columns))[:, None] * camera.width + columns.long()
        self._level_pixel_indices = create_constant_buffer(pixel_indices)
        self._forward_scales = create_constant_buffer(forward_scales)

    def forward(self, depth_m: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, W) forward distances of each column's nearest and farthest obstacle in `depth_m`.

        `depth_m` is (N, H, W). For a column without an obstacle they are `NO_OBSTACLE_RANGE_M` and 0.
        """
        scanned_m = depth_m[:, self.first_row :]
        if self._is_pitched:
            scanned_m = scanned_m.flatten(1)[:, self._level_pixel_indices] * self._forward_scales
        obstacles_m = scanned_m * (scanned_m < self._max_depths_m)
        return torch.where(obstacles_m > 0, obstacles_m, NO_OBSTACLE_RANGE_M).amin(1), obstacles_m.amax(1)
