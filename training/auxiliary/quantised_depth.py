"""Classifies the mean depth in each cell of a 4×4 grid at the center of the image (Desai & Lee 2021)."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from auxnav.agent.predictions import DepthPrediction
from auxnav.training.auxiliary import AuxiliaryTask, FeatureSizes, Minibatch

_GRID_SIZE = 4
_GROUP_COUNT = 32
_INNER_BIN_EDGES = (0.05, 0.175, 0.3, 0.425, 0.55, 0.675, 0.8)
_CLASS_COUNT = len(_INNER_BIN_EDGES) + 1


def quantize_depth(depth: Tensor) -> Tensor:
    """Convert (N, H, W) normalized `depth` to (N, 16) class indices. A bin includes its lower edge."""
    height, width = depth.shape[1:]
    center = depth[:, height // 4 : height - height // 4, width // 4 : width - width // 4]
    cell_means = functional.adaptive_avg_pool2d(center, _GRID_SIZE).flatten(1)
    return torch.stack([cell_means >= edge for edge in _INNER_BIN_EDGES]).sum(0)


class _PaddedConv2d(nn.Conv2d):
    """Pads explicitly. oneDNN's bfloat16 gradient is incorrect for weights that overlap only its padding."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(functional.pad(input, (1, 1, 1, 1)))


class QuantizedDepth(AuxiliaryTask):
    labels = ("depth",)
    needs_camera = True

    class Options(AuxiliaryTask.Options):
        # The output channels of each convolution in the head. If it is empty, the head is one linear layer.
        channels: tuple[Annotated[int, Field(gt=0, le=4096, multiple_of=_GROUP_COUNT)], ...] = ()

    def __init__(self, sizes: FeatureSizes, options: Options) -> None:
        super().__init__(sizes, options)
        self.blocks = nn.Sequential()
        for in_channels, out_channels in pairwise((sizes.feature_map[0] + sizes.belief, *options.channels)):
            convolution = _PaddedConv2d(in_channels, out_channels, 3, stride=2)
            self.blocks.extend([convolution, nn.GroupNorm(_GROUP_COUNT, out_channels), nn.ReLU()])
        if options.channels:
            feature_count = options.channels[-1]
        else:
            feature_count = math.prod(sizes.feature_map) + sizes.belief
        self.classifier = nn.Linear(feature_count, _CLASS_COUNT * _GRID_SIZE**2)

    def loss(self, batch: Minibatch) -> Tensor:
        targets = quantize_depth(batch.labels["depth"].flatten(0, 1))
        return functional.cross_entropy(self._compute_logits(batch), targets)

    def get_visualization(self, batch: Minibatch) -> DepthPrediction:
        bin_edges = torch.tensor([0, *_INNER_BIN_EDGES, 1])
        bin_centers = (bin_edges[:-1] + bin_edges[1:]) / 2
        predicted = bin_centers[self._compute_logits(batch)[-1].argmax(0)].reshape(_GRID_SIZE, _GRID_SIZE)
        target = bin_centers[quantize_depth(batch.labels["depth"][-1])].reshape(_GRID_SIZE, _GRID_SIZE)
        return DepthPrediction("Quantised depth", predicted.numpy(), target.numpy())

    def _compute_logits(self, batch: Minibatch) -> Tensor:
        """Return (T × N, class count, 16) logits."""
        feature_map = batch.feature_map.flatten(0, 1)
        belief = batch.belief.flatten(0, 1).to(feature_map.dtype)
        if self.blocks:
            tiled_belief = belief[:, :, None, None].expand(-1, -1, *feature_map.shape[2:])
            features = self.blocks(torch.cat([feature_map, tiled_belief], 1)).mean((2, 3))
        else:
            features = torch.cat([feature_map.permute(0, 2, 3, 1).flatten(1), belief], 1)
        return self.classifier(features).reshape(len(features), _CLASS_COUNT, -1)
