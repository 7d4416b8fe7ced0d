"""Conversion of observations to network inputs, shared by training, evaluation and export."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from auxnav.agent.localization import transform_to_agent_frame
from auxnav.agent.onnx_ops import resize_area
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.constants import ACTION_COUNT, FORWARD, GOAL_ID_SENSOR, STOP
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.recipe import AgentSettings
from auxnav.configs.sensors import build_sensor_specs

_EXPANDED_POINT_GOAL_SIZE = 6
_DEFLECTION_SIZE = 2

# Standardized RGB is `value / _RGB_DIVISOR - RGB_OFFSET`, in [-2, 2).
_RGB_DIVISOR = 64
RGB_OFFSET = 2
# Standardized depth is `sqrt(depth) * _DEPTH_SCALE - _DEPTH_OFFSET`, in [-2.5, 3.5].
_DEPTH_SCALE = 6
_DEPTH_OFFSET = 2.5
_LOG_DISTANCE_OFFSET_M = 0.05
_TRUNCATION_TOLERANCE = 2e-4  # The float32 mean of equal pixels may be slightly less than their value.


@dataclass(frozen=True, kw_only=True)
class InputEncoding:
    """How observations are presented to a network. With every field false, they are as in the papers."""

    standardize_images: bool  # Center images near 0 with a spread near 1. Otherwise they are in [0, 1].
    expand_point_goal: bool  # Six features that resolve the final approach, for (distance_m, bearing_rad).
    mask_stale_goal_id: bool  # Zero the goal in the step after FOUND, when its id is still the old one.
    include_deflection: bool  # Append the effect of a collision to the previous action.


class PolicyInputs(NamedTuple):
    """Everything but the recurrent state that a step's outputs depend on. Rollouts store these.

    The leading axes are (N,) for one step and (T, N) for sequences.
    """

    image: Tensor  # (..., height, width, channels). A blind agent has 0 channels.
    goal: Tensor  # (..., goal_size)
    motion: Tensor  # (..., motion_size): the one-hot previous action, then its deflection, if included.
    map_inputs: Tensor  # What the map extracted from the frame; empty if it needs nothing for training.
    map_readout: Tensor  # What was read from the map around the agent; empty without a map.


class Preprocessor:
    """Resizes observations to the agent's image size, and encodes them as `PolicyInputs`."""

    def __init__(self, settings: AgentSettings, edition: Edition, encoding: InputEncoding) -> None:
        self.camera = edition.camera.resize_to_width(settings.image_size)
        if settings.image_height:
            self.camera = self.camera.model_copy(update={"height": settings.image_height})
        self._encoding = encoding
        self._image_sensors = settings.sensors
        self._goal_sensor = edition.goal_sensor
        self._has_point_goal = edition.task_spec.has_point_goal
        self._forward_step_m = edition.embodiment.forward_step_m
        # A geometric map needs a distant cylinder's own color, not a blend with the wall behind it.
        self._averaged_sensors = set() if settings.map == "geometric" else {"rgb"}
        self._truncates_rgb = settings.resize == "area"
        if settings.resize == "area":
            self._averaged_sensors = {"rgb", "depth"}

        sensor_specs = build_sensor_specs(edition, self.camera)
        channel_count = sum(sensor_specs[key].shape[-1] for key in settings.sensors)
        self.image_shape = (self.camera.height, self.camera.width, channel_count)
        self.motion_size = ACTION_COUNT + (_DEFLECTION_SIZE if encoding.include_deflection else 0)
        if not self._has_point_goal:
            self.goal_size = len(edition.task_spec.goal_categories)
        elif encoding.expand_point_goal:
            self.goal_size = _EXPANDED_POINT_GOAL_SIZE
        else:
            self.goal_size = sensor_specs[edition.goal_sensor].shape[0]

    def resize_observations(self, observations: Observations) -> dict[str, Tensor]:
        """Resize frames to approximate those that the renderer produces at the agent's image size.

        The renderer averages RGB through mipmaps, and point-samples depth, which keeps edges and holes.
        """
        resized = dict(observations)
        size = self.image_shape[:2]
        for sensor in self._image_sensors:
            images = observations[sensor]
            if tuple(images.shape[1:3]) == size:
                continue
            if sensor in self._averaged_sensors:
                resized[sensor] = resize_area(images, size)
                if sensor == "rgb" and self._truncates_rgb:
                    resized[sensor] = (resized[sensor] + _TRUNCATION_TOLERANCE).floor()
            else:
                resized[sensor] = self.resize_nearest(images)
        return resized

    def get_pixel_stride(self, camera: Camera) -> int:
        """Return the spacing of the pixels that resizing reads in `camera`'s frames, or 1 if it varies."""
        stride = camera.width // self.camera.width
        is_uniform = (self.camera.width * stride, self.camera.height * stride) == (
            camera.width,
            camera.height,
        )
        return stride if is_uniform and self._averaged_sensors.isdisjoint(self._image_sensors) else 1

    def resize_nearest(self, images: Tensor) -> Tensor:
        """Point-sample (N, H, W, ...) `images` at the pixel centers of the agent's image size."""
        height, width = self.image_shape[:2]
        if tuple(images.shape[1:3]) == (height, width):
            return images
        rows = _compute_sample_indices(int(images.shape[1]), height, images.device)
        columns = _compute_sample_indices(int(images.shape[2]), width, images.device)
        return images.index_select(1, rows).index_select(2, columns)

    def build_inputs(self, observations: Observations, state: AgentState, pose: Tensor) -> PolicyInputs:
        """Encode resized `observations`, given the previous step's `state` and the current (N, 3) `pose`.

        The map's fields are left empty.
        """
        if self._image_sensors:
            image = self.normalize_images(observations)
        else:
            image = pose.new_zeros(len(pose), *self.image_shape)
        if self._has_point_goal:
            goal = self._encode_point_goal(observations[self._goal_sensor])
        else:
            goal = self._encode_goal_id(observations[GOAL_ID_SENSOR], state["previous_action"])
        empty = pose[:, :0]
        return PolicyInputs(image, goal, self._encode_motion(state, pose), empty, empty)

    def normalize_images(self, observations: Observations) -> Tensor:
        """Return the encoder's (N, H, W, C) input: the resized frames, RGB before depth."""
        images = [self._normalize_image(sensor, observations[sensor]) for sensor in self._image_sensors]
        return torch.cat(images, -1) if len(images) > 1 else images[0]

    def convert_to_unit_range(self, image: Tensor) -> Tensor:
        """Convert the result of `normalize_images` to float32 in [0, 1], under any `InputEncoding`."""
        image = image.float()
        if not self._encoding.standardize_images:
            return image
        planes = []
        if "rgb" in self._image_sensors:
            planes.append((image[..., :3] + RGB_OFFSET) * (_RGB_DIVISOR / 255))
        if "depth" in self._image_sensors:
            planes.append(((image[..., -1:] + _DEPTH_OFFSET) / _DEPTH_SCALE).square())
        return torch.cat(planes, -1)

    def _normalize_image(self, sensor: str, image: Tensor) -> Tensor:
        if not self._encoding.standardize_images:
            return image.float() / 255 if sensor == "rgb" else image
        if sensor == "rgb":
            return (image.float() / _RGB_DIVISOR).sub_(RGB_OFFSET)
        # The square root expands the near range, where most obstacles are.
        return image.sqrt().mul_(_DEPTH_SCALE).sub_(_DEPTH_OFFSET)

    def _encode_point_goal(self, goal: Tensor) -> Tensor:
        if not self._encoding.expand_point_goal:
            return goal
        distance_m = goal[:, :1]
        bearing_rad = goal[:, 1:]
        direction = torch.cat([bearing_rad.cos(), bearing_rad.sin()], 1)
        log_distance = torch.log(distance_m + _LOG_DISTANCE_OFFSET_M) * 0.5
        # The proximity features resolve the final approach, where a few centimeters decide success.
        proximity = torch.exp(-2 * distance_m) * 4
        return torch.cat([log_distance, direction, proximity, proximity * direction], 1)

    def _encode_goal_id(self, goal_ids: Tensor, previous_action: Tensor) -> Tensor:
        one_hot = (goal_ids == torch.arange(self.goal_size, device=goal_ids.device)).float()
        if not self._encoding.mask_stale_goal_id:
            return one_hot
        return one_hot * (1 - previous_action[:, STOP, None])

    def _encode_motion(self, state: AgentState, pose: Tensor) -> Tensor:
        """Append the deflection: twice the (forward, right) error of a FORWARD action, in step lengths.

        An unobstructed step gives (0, 0), a fully blocked one (-2, 0), and any other action (0, 0).
        """
        previous_action = state["previous_action"]
        if not self._encoding.include_deflection:
            return previous_action
        # The previous position, in the current agent frame.
        forward_m, right_m = transform_to_agent_frame(state["pose"][:, :1], state["pose"][:, 1:2], pose)
        shortfall = torch.cat([forward_m / self._forward_step_m + 1, right_m / self._forward_step_m], 1)
        return torch.cat([previous_action, -2 * shortfall * previous_action[:, FORWARD, None]], 1)


def _compute_sample_indices(source_size: int, target_size: int, device: torch.device) -> Tensor:
    """Return the index of the source pixel that contains the center of each target pixel."""
    return (2 * torch.arange(target_size, device=device) + 1) * source_size // (2 * target_size)
