"""Predicts the egocentric occupancy in front of the agent, including the cells that are out of view."""

from __future__ import annotations

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from auxnav.agent.predictions import OccupancyPrediction
from auxnav.tasks.egocentric_occupancy import OCCUPANCY_LABEL
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp


class Occupancy(AuxiliaryTask):
    labels = ("occupancy",)

    class Options(AuxiliaryTask.Options):
        hidden_size: int = Field(128, gt=0, le=4096)

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        cell_count = math.prod(OCCUPANCY_LABEL.shape)
        self.head = build_mlp(sizes.visual + sizes.belief, options.hidden_size, cell_count)

    def loss(self, batch: Minibatch) -> Tensor:
        targets = batch.labels["occupancy"].float()
        return functional.binary_cross_entropy_with_logits(self._predict_logits(batch), targets)

    def get_visualization(self, batch: Minibatch) -> OccupancyPrediction:
        probabilities = self._predict_logits(batch)[-1, 0].sigmoid()
        target = batch.labels["occupancy"][-1, 0].float()
        return OccupancyPrediction("Occupancy ahead", probabilities.numpy(), target.numpy())

    def _predict_logits(self, batch: Minibatch) -> Tensor:
        features = torch.cat([batch.visual, batch.belief], -1)
        return self.head(features).float().unflatten(-1, OCCUPANCY_LABEL.shape)
