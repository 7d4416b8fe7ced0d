"""Classifies whether the current goal has been seen in this episode (Marza et al. 2022)."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional

from auxnav.agent.predictions import ClassPrediction
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch
from auxnav.training.auxiliary.base import build_linear_head

_CLASS_NAMES = {0: "no", 1: "yes"}


class GoalSeen(AuxiliaryTask):
    labels = ("goal_seen",)

    def __init__(self, sizes: FeatureSizes, options: AuxiliaryTask.Options) -> None:
        super().__init__(sizes, options)
        self.head = build_linear_head(sizes.belief, len(_CLASS_NAMES))

    def loss(self, batch: Minibatch) -> Tensor:
        logits = self.head(batch.belief).flatten(0, 1)
        return functional.cross_entropy(logits, batch.labels["goal_seen"].flatten().long())

    def get_visualization(self, batch: Minibatch) -> ClassPrediction:
        probabilities = self.head(batch.belief[-1, 0]).softmax(0).numpy()
        return ClassPrediction(
            "Goal seen", probabilities, int(batch.labels["goal_seen"][-1, 0]), _CLASS_NAMES
        )
