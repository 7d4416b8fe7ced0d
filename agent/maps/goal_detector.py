"""A network that detects MultiON's cylinders in an RGB-D frame."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.maps.base import SupervisedModule
from auxnav.configs.constants import CYLINDER_LENGTH_M
from auxnav.configs.edition import Camera
from auxnav.configs.sensors import CameraProjection

MAX_DETECTION_RANGE_M = 8.0  # Beyond it, a cylinder is narrower than a pixel of a 64-pixel frame.

# The sampled image rows, as slopes below the horizon. A cylinder at 0.5 to 8 m crosses at least one.
_ROW_SLOPES = (0.05, 0.12, 0.3)
# Each sampled pixel is compared with context pixels. Their offsets are metric, to be invariant to distance.
_CONTEXT_OFFSETS_IN_RADII = (-2.5, -0.8, 0.8, 2.5)
_CYLINDER_TOP_M = CYLINDER_LENGTH_M / 2
_CONTEXT_HEIGHTS_M = (_CYLINDER_TOP_M + 0.12, _CYLINDER_TOP_M - 0.12, _CYLINDER_TOP_M / 3)
_CONTEXT_COUNT = len(_CONTEXT_OFFSETS_IN_RADII) + len(_CONTEXT_HEIGHTS_M)
_POSITION_SIZE = 3
_FEATURE_COUNT = 5 + 2 * _CONTEXT_COUNT  # RGB, height and depth; and two differences per context pixel.
_MIN_DEPTH_M = 0.1
_INITIAL_LOGIT = -5  # Nearly all points are negatives.


class GoalDetector(SupervisedModule):
    """Classifies each pixel of three image rows by its color and its differences from context pixels."""

    description = "the goal detector of a geometric map"

    def __init__(self, camera: Camera, cylinder_radius_m: float, category_count: int) -> None:
        super().__init__()
        self._camera = camera
        self._projection = CameraProjection(camera)
        self._context_offsets_m = [cylinder_radius_m * offset for offset in _CONTEXT_OFFSETS_IN_RADII]
        rows = self._projection.compute_rows(torch.tensor(_ROW_SLOPES)).long().clamp(max=camera.height - 1)
        self._rows = create_constant_buffer(rows.repeat_interleave(camera.width).float())
        self._columns = create_constant_buffer(torch.arange(camera.width).repeat(len(_ROW_SLOPES)).float())
        self._pixel_indices = create_constant_buffer((self._rows * camera.width + self._columns).long())
        self.classifier = nn.Sequential(
            nn.Linear(_FEATURE_COUNT, 48),
            nn.ReLU(inplace=True),
            nn.Linear(48, 32),
            nn.ReLU(inplace=True),
            nn.Linear(32, category_count),
        )
        nn.init.constant_(self.classifier.get_parameter("4.bias"), _INITIAL_LOGIT)

    def extract_features(self, image: Tensor, depth_m: Tensor) -> Tensor:
        """Return (N, P, 3 + features) points for the encoder's (N, H, W, C) `image` and (N, H, W) `depth_m`.

        A point starts with its position in the agent frame: forward_m, right_m and height above the navmesh.
        """
        forward_m = depth_m.flatten(1).index_select(1, self._pixel_indices)
        right_m, height_m = self._projection.unproject_pixels(
            self._columns + 0.5, self._rows + 0.5, forward_m
        )
        indices = self._compute_context_indices(forward_m)
        # Each is (N, 1 + context pixels, P), with the sampled pixel first.
        red, green, blue, depths_m = (
            channel.flatten(1).gather(1, indices).reshape(-1, 1 + _CONTEXT_COUNT, len(self._pixel_indices))
            for channel in (*image.unbind(3)[:3], depth_m)
        )
        red_difference, green_difference, blue_difference = (
            (channel[:, 1:] - channel[:, :1]).abs() for channel in (red, green, blue)
        )
        color_contrast = (red_difference + green_difference + blue_difference).sqrt()
        context_depths_m = torch.where(depths_m > 0, depths_m, self._camera.max_depth)[:, 1:]
        depth_contrast = ((context_depths_m - depths_m[:, :1]) * 4).clamp(-2, 2)
        # The offsets center the features near 0.
        pixel_features = [
            red[:, 0] + 1,
            green[:, 0] + 1,
            blue[:, 0] + 1,
            height_m * 2 - 1,
            forward_m.sqrt() - 1.5,
        ]
        pixel_values = torch.stack([forward_m, right_m, height_m, *pixel_features], 1)
        return torch.cat([pixel_values, color_contrast, depth_contrast], 1).transpose(1, 2)

    def forward(self, points: Tensor) -> Tensor:
        """Return the (N, P, category_count) logits that each of `points` is on each category's cylinder."""
        return self.classifier(points[..., _POSITION_SIZE:])

    def _compute_context_indices(self, forward_m: Tensor) -> Tensor:
        """Return the flat indices, (N, (1 + context pixels) × P), of the pixels and then their contexts."""
        camera = self._camera
        pixels_per_meter = self._projection.compute_pixels_per_meter(forward_m.clamp(min=_MIN_DEPTH_M))
        indices = [self._pixel_indices + forward_m * 0]  # The addition broadcasts to (N, P).
        for offset_m in self._context_offsets_m:
            offsets_px = (pixels_per_meter * abs(offset_m)).clamp(min=1).round() * math.copysign(1, offset_m)
            indices.append(
                self._rows * camera.width + (self._columns + offsets_px).clamp(0, camera.width - 1)
            )
        for height_m in _CONTEXT_HEIGHTS_M:
            rows = self._projection.project_rows(camera.mount_height_m - height_m, pixels_per_meter).floor()
            indices.append(rows.clamp(0, camera.height - 1) * camera.width + self._columns)
        return torch.stack(indices, 1).long().flatten(1)
