"""The observation specs, the camera projection and the depth encoding.

The arithmetic uses only operators and `clip`, so it runs on NumPy arrays and torch tensors, and under ONNX
tracing. Trained agents depend on its rounding: do not reorder the operations.
"""

# ruff: noqa: UP047 (one constrained `ArrayT` serves all functions and methods)

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from auxnav.configs.constants import GOAL_ID_SENSOR

if TYPE_CHECKING:
    import numpy as np
    import torch

    from auxnav.configs.edition import Camera, Edition, ImageSensorName

ArrayT = TypeVar("ArrayT", "np.ndarray", "torch.Tensor")

IMAGE_SENSOR_KEYS: tuple[ImageSensorName, ...] = ("rgb", "depth")


class SensorSpec(NamedTuple):
    """One observation, as Habitat returns it.

    Attributes:
        key: The key in the observation dictionary.
        shape: The shape without a batch axis. An image is (height, width, channels).
        dtype: The name of the element type in NumPy and torch.
        low: The inclusive lower bound, for all elements or for each.
        high: The inclusive upper bound, for all elements or for each.
    """

    key: str
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32", "int64"]
    low: float | tuple[float, ...]
    high: float | tuple[float, ...]


def build_sensor_specs(edition: Edition, camera: Camera | None = None) -> dict[str, SensorSpec]:
    """Return the specs of the images, the goal, `gps` and `compass`, by key.

    `camera` replaces the edition's camera. The environment always provides the pose, but an agent may rely
    only on the images and `edition.vector_sensor_keys`.
    """
    camera = camera or edition.camera
    task_spec = edition.task_spec
    specs = [
        SensorSpec("rgb", (camera.height, camera.width, 3), "uint8", 0, 255),
        SensorSpec("depth", (camera.height, camera.width, 1), "float32", 0, 1),
    ]
    if task_spec.has_point_goal:
        # (distance in meters, bearing in radians, positive to the left)
        specs.append(SensorSpec(edition.goal_sensor, (2,), "float32", (0, -math.pi), (math.inf, math.pi)))
    if task_spec.has_object_goals:
        specs.append(SensorSpec(GOAL_ID_SENSOR, (1,), "int64", 0, len(task_spec.goal_categories) - 1))
    # Relative to the episode's start pose: (forward, right) in meters, and the heading in radians.
    specs.append(SensorSpec("gps", (2,), "float32", -math.inf, math.inf))
    specs.append(SensorSpec("compass", (1,), "float32", -math.pi, math.pi))
    return {spec.key: spec for spec in specs}


def normalize_depth(depth_m: ArrayT, camera: Camera) -> ArrayT:
    """Clip `depth_m` to the camera's depth range, and map that range to [0, 1]."""
    clipped_m = depth_m.clip(camera.min_depth, camera.max_depth)
    return (clipped_m - camera.min_depth) / (camera.max_depth - camera.min_depth)


def scale_depth(depth: ArrayT, camera: Camera) -> ArrayT:
    """Convert normalized depth to meters beyond `camera.min_depth`, or a depth difference to meters."""
    return depth * (camera.max_depth - camera.min_depth)


def denormalize_depth(depth: ArrayT, camera: Camera, *, keep_zero: bool = True) -> ArrayT:
    """Convert normalized depth to meters along the optical axis.

    A value of 0 means no reading, or a surface nearer than `camera.min_depth`. It stays 0 with `keep_zero`,
    and otherwise becomes `camera.min_depth`.
    """
    beyond_minimum_m = scale_depth(depth, camera)
    if not camera.min_depth:
        return beyond_minimum_m
    if keep_zero:
        return beyond_minimum_m + camera.min_depth * (depth > 0)
    return beyond_minimum_m + camera.min_depth


def _rotate_about_right_axis(forward: ArrayT, down: ArrayT, pitch_deg: float) -> tuple[ArrayT, ArrayT]:
    if not pitch_deg:
        return forward, down
    cos_pitch = math.cos(math.radians(pitch_deg))
    sin_pitch = math.sin(math.radians(pitch_deg))
    return forward * cos_pitch + down * sin_pitch, down * cos_pitch - forward * sin_pitch


@dataclass(frozen=True)
class CameraProjection:
    """Maps between the pixels of `camera` and points in the agent's frame.

    Pixel coordinates are continuous and start at the top left corner, so the center of pixel `i` is at
    `i + 0.5`. A slope is a ray's offset from the optical axis per meter of depth. Arguments broadcast.

    Depth and "below the camera" are along the camera's own axes. `rotate_to_camera_axes` and
    `rotate_to_level_axes` convert them for a pitched camera, and `unproject_pixels` applies the pitch itself.
    """

    camera: Camera

    @property
    def focal_length_px(self) -> float:
        return self.camera.focal_length

    @property
    def center_column(self) -> float:
        return self.camera.width / 2

    @property
    def center_row(self) -> float:
        return self.camera.height / 2

    def compute_right_slopes(self, columns: ArrayT) -> ArrayT:
        return (columns - self.center_column) / self.focal_length_px

    def compute_down_slopes(self, rows: ArrayT) -> ArrayT:
        return (rows - self.center_row) / self.focal_length_px

    def compute_rows(self, down_slopes: ArrayT) -> ArrayT:
        """Invert `compute_down_slopes`."""
        return self.center_row + down_slopes * self.focal_length_px

    def unproject_pixels(self, columns: ArrayT, rows: ArrayT, depth_m: ArrayT) -> tuple[ArrayT, ArrayT]:
        """Return each point's distance to the right of the agent and height above the navmesh, in meters."""
        right_m = depth_m * (columns - self.center_column) / self.focal_length_px
        below_camera_m = depth_m * (rows - self.center_row) / self.focal_length_px
        _, below_camera_m = self.rotate_to_level_axes(depth_m, below_camera_m)
        return right_m, self.camera.mount_height_m - below_camera_m

    def rotate_to_level_axes(self, depth_m: ArrayT, below_camera_m: ArrayT) -> tuple[ArrayT, ArrayT]:
        """Return a point's horizontal distance ahead of the camera, and its vertical distance below it."""
        return _rotate_about_right_axis(depth_m, below_camera_m, self.camera.pitch_deg)

    def rotate_to_camera_axes(self, forward_m: ArrayT, below_camera_m: ArrayT) -> tuple[ArrayT, ArrayT]:
        """Invert `rotate_to_level_axes`."""
        return _rotate_about_right_axis(forward_m, below_camera_m, -self.camera.pitch_deg)

    def compute_pixels_per_meter(self, depth_m: ArrayT) -> ArrayT:
        """Return the image scale at `depth_m`, which must be positive."""
        return self.focal_length_px / depth_m

    def project_columns(self, right_m: ArrayT | float, pixels_per_meter: ArrayT) -> ArrayT:
        """Return the columns of points that are `right_m` to the right of the camera."""
        return self.center_column + right_m * pixels_per_meter

    def project_rows(self, below_camera_m: ArrayT | float, pixels_per_meter: ArrayT) -> ArrayT:
        """Return the rows of points that are `below_camera_m` lower than the camera."""
        return self.center_row + below_camera_m * pixels_per_meter
