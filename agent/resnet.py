"""The encoder of DD-PPO (Wijmans et al. 2020): a half-width ResNet with GroupNorm, on half-size frames."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from auxnav.agent.encoders import ConvolutionalEncoder, ImageShape

_BASE_CHANNELS = 32
_GROUP_COUNT = 16
_BOTTLENECK_EXPANSION = 4
_RESNEXT_WIDENING = 2
_RESNEXT_CARDINALITY = 16
_EXCITATION_REDUCTION = 16
_INPUT_POOLING = 2
_BACKBONE_STRIDE = 32
_FEATURE_MAP_VALUE_COUNT = 2048  # The compression layer's channel count is chosen to approximate this.
_MIN_VARIANCE = 0.01


class ResNetArchitecture(NamedTuple):
    block_counts: tuple[int, ...]  # One per stage.
    uses_bottlenecks: bool = True
    is_resnext: bool = False  # Bottlenecks are twice as wide, and the first of each stage is grouped.
    uses_excitation: bool = False  # Squeeze-and-excitation (Hu et al. 2018) scales each block's branch.


# By `agent.network`. These are habitat-baselines' backbones.
RESNET_ARCHITECTURES = {
    "resnet-18": ResNetArchitecture((2, 2, 2, 2), uses_bottlenecks=False),
    "resnet": ResNetArchitecture((3, 4, 6, 3)),
    "resnext": ResNetArchitecture((3, 4, 6, 3), is_resnext=True),
    "se-resnet": ResNetArchitecture((3, 4, 6, 3), uses_excitation=True),
    "se-resnext": ResNetArchitecture((3, 4, 6, 3), is_resnext=True, uses_excitation=True),
    "se-resnext-101": ResNetArchitecture((3, 4, 23, 3), is_resnext=True, uses_excitation=True),
}


class ResNet(ConvolutionalEncoder):
    """`stem` is the backbone, and `trunk` the convolution that compresses its channels."""

    def __init__(
        self, architecture: ResNetArchitecture, image_shape: ImageShape, output_size: int, normalize: bool
    ) -> None:
        height, width, image_channels = image_shape
        channels = _BASE_CHANNELS
        backbone = [
            nn.AvgPool2d(_INPUT_POOLING),
            RunningNormalization(image_channels) if normalize else nn.Identity(),
            *_build_conv_norm(image_channels, channels, 7, stride=2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        ]
        for stage_index, block_count in enumerate(architecture.block_counts):
            stage_channels = _BASE_CHANNELS << stage_index
            for block_index in range(block_count):
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                block = _ResidualBlock(channels, stage_channels, stride, architecture, block_index == 0)
                backbone.append(block)
                channels = block.out_channels
        cell_count = math.prod(
            math.ceil(size // _INPUT_POOLING / _BACKBONE_STRIDE) for size in (height, width)
        )
        compressed_channels = round(_FEATURE_MAP_VALUE_COUNT / cell_count)
        compression = _build_conv_norm(channels, compressed_channels, 3, group_count=1)
        super().__init__(
            image_shape,
            output_size,
            stem_layers=backbone,
            trunk_layers=[*compression, nn.ReLU(inplace=True)],
            output_layers=[nn.ReLU(inplace=True)],
        )

    @torch.no_grad()
    def update_statistics(self, image: Tensor) -> None:
        pooling = self.stem[0]
        normalization = self.stem[1]
        if isinstance(normalization, RunningNormalization):
            normalization.update_statistics(pooling(image.permute(0, 3, 1, 2).float()))


class RunningNormalization(nn.Module):
    """Standardizes each channel with the mean and variance of all training frames so far, over all ranks."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(channel_count, 1, 1))
        self.variance = nn.Buffer(torch.zeros(channel_count, 1, 1))
        self.count = nn.Buffer(torch.zeros(()))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) * self.variance.clamp(min=_MIN_VARIANCE).rsqrt()

    def update_statistics(self, images: Tensor) -> None:
        """Add (N, C, H, W) `images` to the statistics. All ranks must call this together."""
        deviations = images - self.mean
        moments = torch.stack([deviations.mean((0, 2, 3)), deviations.square().mean((0, 2, 3))])
        moments = moments[..., None, None]
        world_size = 1
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(moments)
            world_size = distributed.get_world_size()
        frame_count = len(images) * world_size
        self.count.add_(frame_count)
        batch_weight = frame_count / self.count
        mean_shift, weighted_second_moment = moments * (batch_weight / world_size)
        self.mean.add_(mean_shift)
        self.variance.mul_(1 - batch_weight).add_(weighted_second_moment - mean_shift.square())


class _ResidualBlock(nn.Module):
    def __init__(
        self, in_channels: int, channels: int, stride: int, architecture: ResNetArchitecture, is_first: bool
    ) -> None:
        super().__init__()
        if architecture.uses_bottlenecks:
            self.out_channels = channels * _BOTTLENECK_EXPANSION
            cardinality = _RESNEXT_CARDINALITY if architecture.is_resnext and is_first else 1
            if architecture.is_resnext:
                channels *= _RESNEXT_WIDENING
            self.branch = nn.Sequential(
                *_build_conv_norm(in_channels, channels, 1),
                nn.ReLU(inplace=True),
                *_build_conv_norm(channels, channels, 3, stride, cardinality=cardinality),
                nn.ReLU(inplace=True),
                *_build_conv_norm(channels, self.out_channels, 1),
            )
        else:
            self.out_channels = channels
            self.branch = nn.Sequential(
                *_build_conv_norm(in_channels, channels, 3, stride),
                nn.ReLU(inplace=True),
                *_build_conv_norm(channels, channels, 3),
            )
        if architecture.uses_excitation:
            self.branch.append(_SqueezeExcitation(self.out_channels))
        self.shortcut = nn.Sequential()
        if stride > 1 or in_channels != self.out_channels:
            self.shortcut.extend(_build_conv_norm(in_channels, self.out_channels, 1, stride))

    def forward(self, features: Tensor) -> Tensor:
        return (self.branch(features) + self.shortcut(features)).relu_()


class _SqueezeExcitation(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        hidden_size = channel_count // _EXCITATION_REDUCTION
        self.gate = nn.Sequential(
            nn.Linear(channel_count, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, channel_count),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gate(features.mean((2, 3)))[:, :, None, None]


class _TrimmedConv2d(nn.Conv2d):
    """A padded convolution that skips the weights that overlap only padding, as on 1×1 feature maps.

    Those weights cost time, and oneDNN computes an incorrect bfloat16 gradient for them.
    """

    def forward(self, input: Tensor) -> Tensor:
        weight: Tensor = self.weight
        padding = [kernel_size // 2 for kernel_size in self.kernel_size]
        for axis, size in enumerate(map(int, input.shape[2:])):
            if padding[axis] and size <= self.stride[axis]:
                weight = weight.narrow(2 + axis, padding[axis], size)
                padding[axis] = 0
        return functional.conv2d(input, weight, None, self.stride, padding, groups=self.groups)


def _build_conv_norm(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    group_count: int = _GROUP_COUNT,
    cardinality: int = 1,
) -> list[nn.Module]:
    """`group_count` is the number of groups of the normalization, and `cardinality` of the convolution."""
    convolution = _TrimmedConv2d(
        in_channels, out_channels, kernel_size, stride, groups=cardinality, bias=False
    )
    return [convolution, nn.GroupNorm(group_count, out_channels)]
