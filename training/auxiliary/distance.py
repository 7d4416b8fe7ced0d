"""Classifies the Euclidean distance to the current goal, after it has been seen (Marza et al. 2022)."""

from __future__ import annotations

from torch import Tensor

from auxnav.agent.predictions import ClassPrediction
from auxnav.configs.constants import MAP_CELL_SIZE_M
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch
from auxnav.training.auxiliary.base import build_linear_head, compute_masked_cross_entropy

_CLASS_COUNT = 35
_DISPLAY_NAMES = {index: f"{index * MAP_CELL_SIZE_M:.0f} m" for index in range(5, _CLASS_COUNT, 10)}


def quantize_distances(distances_m: Tensor) -> Tensor:
    """Return class indices, in map cells. The last class also covers the corners of the map window."""
    return (distances_m / MAP_CELL_SIZE_M).long().clamp(max=_CLASS_COUNT - 1)


class Distance(AuxiliaryTask):
    labels = ("goal_offset", "goal_seen")

    def __init__(self, sizes: FeatureSizes, options: AuxiliaryTask.Options) -> None:
        super().__init__(sizes, options)
        self.head = build_linear_head(sizes.belief, _CLASS_COUNT)

    def loss(self, batch: Minibatch) -> Tensor:
        targets = quantize_distances(batch.labels["goal_offset"][..., 0])
        return compute_masked_cross_entropy(self.head(batch.belief), targets, batch.labels["goal_seen"])

    def get_visualization(self, batch: Minibatch) -> ClassPrediction:
        probabilities = self.head(batch.belief[-1, 0]).softmax(0).numpy()
        target = None
        if batch.labels["goal_seen"][-1, 0]:
            target = int(quantize_distances(batch.labels["goal_offset"][-1, 0, 0]))
        return ClassPrediction("Goal's distance", probabilities, target, _DISPLAY_NAMES)
