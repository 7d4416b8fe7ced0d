"""Regresses the geodesic distance to the goal, in meters, from the image and the goal (Desai & Lee 2021)."""

from __future__ import annotations

import torch
from pydantic import Field
from torch import Tensor

from auxnav.agent.predictions import DistancePrediction
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp, masked_mean


class PathLength(AuxiliaryTask):
    labels = ("geodesic",)
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        hidden_size: int = Field(256, gt=0, le=4096)

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self.head = build_mlp(sizes.visual + sizes.goal, options.hidden_size, 1)

    def loss(self, batch: Minibatch) -> Tensor:
        targets_m = batch.labels["geodesic"]
        # Infinite targets are replaced before squaring. Otherwise their gradient is NaN despite the mask.
        errors_m = self._predict_distances(batch) - targets_m.nan_to_num(posinf=0)
        return masked_mean(errors_m**2, targets_m.isfinite())

    def get_visualization(self, batch: Minibatch) -> DistancePrediction:
        predicted_m = float(self._predict_distances(batch)[-1, 0])
        return DistancePrediction("Path length", predicted_m, float(batch.labels["geodesic"][-1, 0]))

    def _predict_distances(self, batch: Minibatch) -> Tensor:
        # The belief is not an input, because the head could then count steps and ignore the image.
        return self.head(torch.cat([batch.visual, batch.goal], -1))[..., 0]
