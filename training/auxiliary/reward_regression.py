"""Regresses the reward from the image and the goal: Desai & Lee's baseline, after Jaderberg et al. (2016)."""

from __future__ import annotations

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp


class RewardRegression(AuxiliaryTask):
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        hidden_size: int = Field(256, gt=0, le=4096)

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self.head = build_mlp(sizes.visual + sizes.goal, options.hidden_size, 1)

    def loss(self, batch: Minibatch) -> Tensor:
        predicted = self.head(torch.cat([batch.visual, batch.goal], -1))[..., 0]
        return functional.mse_loss(predicted.float(), batch.rewards)
