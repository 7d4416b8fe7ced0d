"""Regresses the motion between consecutive frames from their feature maps (Partsey et al. 2022)."""

from __future__ import annotations

import math

import torch
from pydantic import Field
from torch import Tensor

from auxnav.common.coordinates import project_to_agent_frame, wrap_angle
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp, masked_mean

_MOTION_SIZE = 3


def compute_motions(poses: Tensor, next_poses: Tensor) -> Tensor:
    """Return (..., 3) forward_m, right_m and left_turn_rad between two values of the `pose` label."""
    offsets = next_poses - poses
    forward_m, right_m = project_to_agent_frame(offsets[..., :3], poses[..., 3])
    return torch.stack([forward_m, right_m, wrap_angle(offsets[..., 3])], -1)


def mirror_poses(poses: Tensor) -> Tensor:
    """Return the poses in the scene mirrored along x, whose frames are the horizontally flipped ones."""
    x, y, z, yaw = poses.unbind(-1)
    return torch.stack([-x, y, z, -yaw], -1)


class Egomotion(AuxiliaryTask):
    """The action is not an input, so every pair of frames is also valid in reverse."""

    labels = ("pose",)
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        hidden_size: int = Field(128, gt=0, le=4096)
        mirrored_fraction: float = Field(0.25, ge=0, le=1)  # Of the environments. They are encoded again.

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self._mirrored_fraction = options.mirrored_fraction
        self.head = build_mlp(2 * math.prod(sizes.feature_map), options.hidden_size, _MOTION_SIZE)

    def loss(self, batch: Minibatch) -> Tensor:
        features = batch.feature_map.flatten(2)
        poses = batch.labels["pose"]
        has_next_step = batch.continues[:-1]
        if mirrored_count := round(poses.shape[1] * self._mirrored_fraction):
            images = batch.image[:, :mirrored_count].flip(3).flatten(0, 1)
            output = batch.agent.encode_images(images, batch.goal[:, :mirrored_count].flatten(0, 1))
            features = torch.cat([features, output.feature_map.reshape(len(poses), mirrored_count, -1)], 1)
            poses = torch.cat([poses, mirror_poses(poses[:, :mirrored_count])], 1)
            has_next_step = torch.cat([has_next_step, has_next_step[:, :mirrored_count]], 1)

        forward_errors = self._compute_errors(features[:-1], features[1:], poses[:-1], poses[1:])
        reversed_errors = self._compute_errors(features[1:], features[:-1], poses[1:], poses[:-1])
        return masked_mean((forward_errors + reversed_errors) / 2, has_next_step)

    def _compute_errors(
        self, features: Tensor, next_features: Tensor, poses: Tensor, next_poses: Tensor
    ) -> Tensor:
        """Return each pair's squared error, with meters and radians weighted equally."""
        motions = self.head(torch.cat([features, next_features], 2))
        return (motions - compute_motions(poses, next_poses)).square().sum(2)
