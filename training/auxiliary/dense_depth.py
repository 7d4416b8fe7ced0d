"""Regresses a depth image from the image embedding: Desai & Lee's baseline, after Mirowski et al. (2016)."""

from __future__ import annotations

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from auxnav.agent.predictions import DepthPrediction
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch, build_mlp


class DenseDepth(AuxiliaryTask):
    labels = ("depth",)
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        hidden_size: int = Field(128, gt=0, le=4096)
        output_size: int = Field(64, gt=0, le=256, alias="side")  # The predicted image's height and width.

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self._output_size = options.output_size
        self.head = build_mlp(sizes.visual, options.hidden_size, options.output_size**2)

    def loss(self, batch: Minibatch) -> Tensor:
        return functional.mse_loss(self._predict_depth(batch), self._compute_targets(batch))

    def get_visualization(self, batch: Minibatch) -> DepthPrediction:
        predicted = self._predict_depth(batch)[-1, 0].reshape(self._output_size, -1)
        target = self._compute_targets(batch)[-1, 0].reshape(self._output_size, -1)
        return DepthPrediction("Dense depth", predicted.numpy(), target.numpy())

    def _predict_depth(self, batch: Minibatch) -> Tensor:
        return self.head(batch.visual).float()

    def _compute_targets(self, batch: Minibatch) -> Tensor:
        return functional.adaptive_avg_pool2d(batch.labels["depth"], self._output_size).flatten(2)
