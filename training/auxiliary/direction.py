"""Classifies the bearing of the current goal, in steps after it has been seen (Marza et al. 2022)."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from auxnav.agent.predictions import ClassPrediction
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch
from auxnav.training.auxiliary.base import build_linear_head, compute_masked_cross_entropy

_CLASS_COUNT = 12
# Videos show the classes clockwise from behind the agent.
_DISPLAY_ORDER = [(_CLASS_COUNT // 2 - index) % _CLASS_COUNT for index in range(_CLASS_COUNT)]
_DISPLAY_NAMES = {3: "left", 6: "ahead", 9: "right"}


def quantize_bearings(bearings_rad: Tensor) -> Tensor:
    """Return class indices. Class 0 is centered straight ahead, and the indices increase to the left."""
    return torch.floor(bearings_rad * (_CLASS_COUNT / math.tau) + 0.5).long() % _CLASS_COUNT


class Direction(AuxiliaryTask):
    labels = ("goal_offset", "goal_seen")

    def __init__(self, sizes: FeatureSizes, options: AuxiliaryTask.Options) -> None:
        super().__init__(sizes, options)
        self.head = build_linear_head(sizes.belief, _CLASS_COUNT)

    def loss(self, batch: Minibatch) -> Tensor:
        targets = quantize_bearings(batch.labels["goal_offset"][..., 1])
        return compute_masked_cross_entropy(self.head(batch.belief), targets, batch.labels["goal_seen"])

    def get_visualization(self, batch: Minibatch) -> ClassPrediction:
        probabilities = self.head(batch.belief[-1, 0]).softmax(0)[_DISPLAY_ORDER].numpy()
        target = None
        if batch.labels["goal_seen"][-1, 0]:
            target = _DISPLAY_ORDER.index(int(quantize_bearings(batch.labels["goal_offset"][-1, 0, 1])))
        return ClassPrediction("Goal's direction", probabilities, target, _DISPLAY_NAMES)
