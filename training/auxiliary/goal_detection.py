"""Trains a geometric map's goal detector to classify which cylinder, if any, each point is on."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from auxnav.agent.maps.goal_detector import GoalDetector
from auxnav.agent.maps.occupancy import OccupancyMap
from auxnav.configs.constants import CYLINDER_CATEGORIES, CYLINDER_LENGTH_M
from auxnav.training.auxiliary import AuxiliaryTask, Minibatch

_FRAME_STRIDE = 4  # Consecutive frames are highly correlated.
_SURFACE_TOLERANCE_M = 0.01


def compute_cylinder_membership(points: Tensor, cylinders: Tensor, radius_m: float) -> Tensor:
    """Return (N, P, categories) targets: 1 where a point is on the cylinder with that goal id, else 0.

    `points` are (N, P, 3 or more), and `cylinders` is the (N, K, 4) label of that name.
    """
    forward_m, right_m, up_m = (points[:, :, axis, None] - cylinders[:, None, :, axis] for axis in range(3))
    is_within_radius = forward_m**2 + right_m**2 < (radius_m + _SURFACE_TOLERANCE_M) ** 2
    is_on_cylinder = is_within_radius & (up_m.abs() < CYLINDER_LENGTH_M / 2 + _SURFACE_TOLERANCE_M)
    one_hot_ids = cylinders[..., 3, None] == torch.arange(len(CYLINDER_CATEGORIES), device=cylinders.device)
    return (is_on_cylinder.float() @ one_hot_ids.float()).clamp(max=1).float()


class GoalDetection(AuxiliaryTask):
    labels = ("cylinders",)
    supervised_module = GoalDetector

    def loss(self, batch: Minibatch) -> Tensor:
        occupancy_map = batch.agent.map
        assert isinstance(occupancy_map, OccupancyMap) and occupancy_map.goal_detector
        points = batch.points[::_FRAME_STRIDE].flatten(0, 1)
        cylinders = batch.labels["cylinders"][::_FRAME_STRIDE].flatten(0, 1)
        targets = compute_cylinder_membership(points, cylinders, batch.agent.edition.cylinder_radius)
        logits = occupancy_map.goal_detector(points)
        # The loss is summed over each frame, because nearly all points are easy negatives.
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(points)
