"""Classifies an action from the preceding image and the goal before and after it (Desai & Lee 2021)."""

from __future__ import annotations

import torch
from pydantic import Field
from torch import Tensor

from auxnav.agent.predictions import ACTION_NAMES, ClassPrediction
from auxnav.configs.constants import ACTION_COUNT
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp
from auxnav.training.auxiliary.base import compute_masked_cross_entropy


class InverseDynamics(AuxiliaryTask):
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        hidden_size: int = Field(256, gt=0, le=4096)

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self.head = build_mlp(sizes.visual + 2 * sizes.goal, options.hidden_size, ACTION_COUNT)

    def loss(self, batch: Minibatch) -> Tensor:
        return compute_masked_cross_entropy(self._compute_logits(batch), batch.actions, batch.continues)

    def get_visualization(self, batch: Minibatch) -> ClassPrediction:
        probabilities = self._compute_logits(batch)[0, 0].softmax(0).numpy()
        target = int(batch.actions[0, 0]) if batch.continues[0, 0] else None
        return ClassPrediction("Previous action", probabilities, target, ACTION_NAMES)

    def _compute_logits(self, batch: Minibatch) -> Tensor:
        # The belief is not an input, because it would leak the action.
        return self.head(torch.cat([batch.visual, batch.goal, batch.goal.roll(-1, 0)], -1))
