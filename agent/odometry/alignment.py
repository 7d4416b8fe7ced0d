"""Direct alignment of two RGB-D frames: Gauss-Newton on intensity and inverse depth, with a motion prior.

A motion is (forward_m, right_m, left_turn_rad, down_m), in the previous agent frame. Each of N environments
refines K hypotheses at once, on P points of the current frame.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.odometry.frames import (
    INTENSITY,
    INVERSE_DEPTH,
    VALIDITY,
    append_gradients,
    downsample_frame,
)
from auxnav.agent.onnx_ops import interpolate_linearly
from auxnav.configs.edition import Camera
from auxnav.configs.sensors import CameraProjection

MOTION_SIZE = 4

_POINT_STRIDE = 2  # In pixels, along both axes.
_MIN_VALIDITY = 0.8
_MIN_DEPTH_M = 0.05
_MIN_INVERSE_DEPTH = 0.01

# The scales of the Cauchy loss. Inverse depth is in 1/m, with an error that is partly proportional to it.
_INTENSITY_SCALE = 0.008
_INVERSE_DEPTH_SCALE = 0.003
_POSITION_SCALE_PX = 0.3  # Aliasing adds an error that is proportional to the image gradient.
_OCCLUSION_FRACTION = 0.1  # A point whose depth is off by this fraction has half its intensity weight.
_MAX_SQUARED_ERROR = 25  # In squared scales. It bounds a point's cost, when hypotheses are compared.


class AlignmentLevel(NamedTuple):
    downsampling_factor: int
    iteration_count: int
    sample_count: int  # Neighboring errors are correlated, so all points count as this many independent ones.
    # Far above the depth noise, because a depth camera's fixed distortion does not average out.
    relative_depth_scale: float
    kept_hypothesis_count: int  # The best ones, which the next level refines.


class MotionPrior(NamedTuple):
    """Independent normal distributions. Both fields broadcast to (N, K, MOTION_SIZE)."""

    means: Tensor
    precisions: Tensor


class Alignment(NamedTuple):
    motions: Tensor  # (N, K, MOTION_SIZE)
    costs: Tensor  # (N, K): the negative log posterior before the last iteration, up to a constant.


class _Points(NamedTuple):
    """The current frame's points in its agent frame, relative to the camera. Each field is (N, 1, P)."""

    forward_m: Tensor
    right_m: Tensor
    down_m: Tensor
    intensities: Tensor
    weights: Tensor


class FrameAligner(nn.Module):
    """Aligns frames of `camera`'s size at the resolution of one `level`."""

    def __init__(self, camera: Camera, level: AlignmentLevel) -> None:
        super().__init__()
        self._level = level
        width = camera.width // level.downsampling_factor
        height = camera.height // level.downsampling_factor
        size = {"width": width, "height": height}
        self._projection = CameraProjection(camera.model_copy(update=size))
        rows, columns = torch.meshgrid(
            torch.arange(0, height, _POINT_STRIDE) + 0.5,
            torch.arange(0, width, _POINT_STRIDE) + 0.5,
            indexing="ij",
        )
        self._right_slopes = create_constant_buffer(self._projection.compute_right_slopes(columns.flatten()))
        self._down_slopes = create_constant_buffer(self._projection.compute_down_slopes(rows.flatten()))
        self._point_weight = level.sample_count / rows.numel()

    def forward(
        self, previous_frame: Tensor, frame: Tensor, motions: Tensor, prior: MotionPrior
    ) -> Alignment:
        """Refine the initial (N, K, MOTION_SIZE) `motions` between two results of `build_frame`."""
        target = append_gradients(downsample_frame(previous_frame, self._level.downsampling_factor))
        points = self._unproject_frame(downsample_frame(frame, self._level.downsampling_factor))
        identity = torch.eye(MOTION_SIZE, device=motions.device)
        for _ in range(self._level.iteration_count):
            normal_equations, costs = self._linearize_errors(target, points, motions)
            prior_gradients = (motions - prior.means) * prior.precisions
            prior_equations = torch.cat(
                [(motions * 0 + prior.precisions)[..., None] * identity, prior_gradients[..., None]], 3
            )
            costs = costs + (prior_gradients * (motions - prior.means)).sum(2) / 2
            motions = motions - solve_linear_systems(normal_equations + prior_equations)
        return Alignment(motions, costs)

    def _unproject_frame(self, frame: Tensor) -> _Points:
        pixels = frame[:, :, ::_POINT_STRIDE, ::_POINT_STRIDE].flatten(2)[:, None]
        depth_m = 1 / pixels[:, :, INVERSE_DEPTH].clamp(min=_MIN_INVERSE_DEPTH)
        forward_m, down_m = self._projection.rotate_to_level_axes(depth_m, depth_m * self._down_slopes)
        weights = _compute_validity_weights(pixels[:, :, VALIDITY])
        return _Points(forward_m, depth_m * self._right_slopes, down_m, pixels[:, :, INTENSITY], weights)

    def _linearize_errors(self, target: Tensor, points: _Points, motions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, K, MOTION_SIZE, MOTION_SIZE + 1) weighted normal equations, and (N, K) costs."""
        projection = self._projection
        forward_m, right_m, turn_rad, down_m = motions.split(1, 2)
        rotated_forward_m = points.forward_m * turn_rad.cos() + points.right_m * turn_rad.sin()
        rotated_right_m = points.right_m * turn_rad.cos() - points.forward_m * turn_rad.sin()
        right_m = rotated_right_m + right_m
        depth_m, below_m = projection.rotate_to_camera_axes(
            rotated_forward_m + forward_m, points.down_m + down_m
        )
        inverse_depths = 1 / depth_m.clamp(min=_MIN_DEPTH_M)
        pixels_per_meter = inverse_depths * projection.focal_length_px
        samples = sample_bilinear(
            target,
            projection.project_rows(below_m, pixels_per_meter),
            projection.project_columns(right_m, pixels_per_meter),
        )
        # The first axis of these tensors has the two channels.
        values, column_gradients, row_gradients, validity = samples.split([2, 2, 2, 1])
        overlap = points.weights * _compute_validity_weights(validity[0]) * (depth_m > _MIN_DEPTH_M)
        zeros = torch.zeros_like(inverse_depths)
        errors = values - torch.stack([points.intensities + zeros, inverse_depths])

        right_gradients = column_gradients * pixels_per_meter
        below_gradients = row_gradients * pixels_per_meter
        depth_gradients = (
            torch.stack([zeros, inverse_depths]) - right_gradients * right_m - below_gradients * below_m
        )
        forward_gradients, down_gradients = projection.rotate_to_level_axes(
            depth_gradients * inverse_depths, below_gradients
        )
        turn_gradients = forward_gradients * rotated_right_m - right_gradients * rotated_forward_m

        depth_scales = inverse_depths * self._level.relative_depth_scale + _INVERSE_DEPTH_SCALE
        variances = torch.stack([zeros + _INTENSITY_SCALE, depth_scales]).square()
        visibility = 1 / (1 + (errors[INVERSE_DEPTH] / inverse_depths / _OCCLUSION_FRACTION).square())
        variances = variances + (column_gradients.square() + row_gradients.square()) * _POSITION_SCALE_PX**2
        squared_errors = errors.square() / variances
        weights = torch.stack([visibility * overlap, overlap]) / ((1 + squared_errors) * variances)
        rows = torch.stack([forward_gradients, right_gradients, turn_gradients, down_gradients, errors], 3)
        equations = ((rows[:, :, :, :MOTION_SIZE] * weights[:, :, :, None]) @ rows.transpose(3, 4)).sum(0)

        # The mean is over the overlap, so that a hypothesis gains nothing by reducing it.
        point_costs = (1 + squared_errors.clamp(max=_MAX_SQUARED_ERROR)).log().sum(0) / 2
        mean_costs = ((point_costs * overlap).sum(2) + 2) / (overlap.sum(2) + 1)
        return equations * self._point_weight, mean_costs * self._level.sample_count


def _compute_validity_weights(validity: Tensor) -> Tensor:
    """Return weights in [0, 1]. A threshold would amplify the rounding differences of an exported agent."""
    return (validity - _MIN_VALIDITY).clamp(min=0) / (1 - _MIN_VALIDITY)


def sample_bilinear(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Sample (N, H, W, C) `images` at (N, K, P) pixel coordinates, clamped to them. Return (C, N, K, P).

    ONNX has `grid_sample` only from opset 16.
    """
    _, height, width, channel_count = images.shape
    rows = (rows - 0.5).clamp(0, height - 1)
    columns = (columns - 0.5).clamp(0, width - 1)
    top_rows = rows.floor().clamp(max=height - 2)
    left_columns = columns.floor().clamp(max=width - 2)
    first_pixels = torch.arange(images.shape[0], device=images.device)[:, None, None] * (height * width)
    indices = ((top_rows * width + left_columns).long() + first_pixels).flatten()
    pixels = images.reshape(-1, channel_count)
    column_weights = (columns - left_columns).reshape(-1, 1)
    top, bottom = (
        interpolate_linearly(
            pixels.index_select(0, indices + offset),
            pixels.index_select(0, indices + offset + 1),
            column_weights,
        )
        for offset in (0, width)
    )
    samples = interpolate_linearly(top, bottom, (rows - top_rows).reshape(-1, 1))
    return samples.t().contiguous().reshape(channel_count, *rows.shape)


def solve_linear_systems(systems: Tensor) -> Tensor:
    """Solve (..., D, D + 1) augmented positive definite systems by Gauss-Jordan elimination.

    `torch.linalg.solve` has no ONNX operator, and synchronizes with a GPU.
    """
    size = int(systems.shape[-2])
    row_indices = torch.arange(size, device=systems.device)[:, None]
    for index in range(size):
        pivot_row = systems[..., index : index + 1, :] / systems[..., index : index + 1, index : index + 1]
        systems = torch.where(
            row_indices == index, pivot_row, systems - systems[..., index : index + 1] * pivot_row
        )
    return systems[..., size]
