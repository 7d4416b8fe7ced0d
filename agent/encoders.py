"""The encoder base class, and the convolutional encoders of images and map windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from auxnav.configs.validation import Settings

ImageShape = tuple[int, int, int]  # (height, width, channels)

_SIMPLE_CNN_CHANNELS = (32, 64, 32)
_SIMPLE_CNN_LAYERS = ((8, 4), (4, 2), (3, 1))  # (kernel size, stride)
_PATCH_SIZE = 8


class EncoderOutput(NamedTuple):
    feature_grid: Tensor  # (N, *grid_shape): what a projected map stores. It does not depend on the gates.
    feature_map: Tensor  # (N, *feature_map_shape): the last spatial features, for auxiliary tasks.
    embedding: Tensor  # (N, output_size): the recurrent core's input.


class Encoder(nn.Module):
    """Base class of image encoders. To be exportable, `forward` may use only operators of ONNX opset 15.

    Attributes:
        grid_shape: The (channels, height, width) of `EncoderOutput.feature_grid`.
        feature_map_shape: The (channels, height, width) of `EncoderOutput.feature_map`.
        output_size: The length of `EncoderOutput.embedding`.
    """

    grid_shape: tuple[int, ...]
    feature_map_shape: tuple[int, ...]
    output_size: int

    class Options(Settings):
        """A user's encoder's own keys under `agent.encoder` in a recipe."""

    def forward(self, image: Tensor, gates: Tensor | None = None) -> EncoderOutput:
        """Encode each image independently of the others in the batch.

        Args:
            image: (N, height, width, channels), RGB before depth. Values are in [0, 1], or in [-2.5, 3.5]
                for a built-in encoder under `InputEncoding.standardize_images`.
            gates: (N, grid_shape[0]) factors for the channels of the feature grid, with `agent.goal_gates`.
        """
        raise NotImplementedError

    def update_statistics(self, image: Tensor) -> None:
        """Update running input statistics, if any. Called before `forward` on each training minibatch."""

    def load_pretrained_weights(self) -> None:
        """Load initial weights, if any. Called only for a new run, so that a checkpoint needs no download."""


class ConvolutionalEncoder(Encoder):
    """`stem` computes the feature grid, `trunk` the feature map, and a linear `projection` the embedding.

    Tensors stay in the channels-last memory format, which CPUs convolve fastest.
    """

    def __init__(
        self,
        image_shape: ImageShape,
        output_size: int,
        *,
        stem_layers: Sequence[nn.Module],
        trunk_layers: Sequence[nn.Module] = (),
        output_layers: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.stem = nn.Sequential(*stem_layers)
        self.trunk = nn.Sequential(*trunk_layers)
        height, width, channel_count = image_shape
        with torch.no_grad():
            feature_grid = self.stem(torch.zeros(1, channel_count, height, width))
            self.grid_shape = tuple(feature_grid.shape[1:])
            self.feature_map_shape = tuple(self.trunk(feature_grid).shape[1:])
        linear = nn.Linear(math.prod(self.feature_map_shape), output_size)
        self.projection = nn.Sequential(linear, *output_layers)
        # The memory format of a one-channel image is ambiguous, so the weights must select it.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, gates: Tensor | None = None) -> EncoderOutput:
        feature_grid = self.stem(image.permute(0, 3, 1, 2))
        gated_grid = feature_grid
        if gates is not None:
            gated_grid = feature_grid * gates[:, :, None, None].to(feature_grid.dtype)
        feature_map = self.trunk(gated_grid)
        embedding = self.projection(feature_map.permute(0, 2, 3, 1).flatten(1))
        return EncoderOutput(feature_grid, feature_map, embedding)


def build_simple_cnn(
    image_shape: ImageShape,
    output_size: int,
    layers: Sequence[tuple[int, int]] = _SIMPLE_CNN_LAYERS,
    rectify_grid: bool = False,
) -> Encoder:
    """Build habitat-baselines' SimpleCNN, which Desai & Lee (2021) and Wani et al. (2020) use.

    `layers` holds the kernel size and the stride of each of the three convolutions. With `rectify_grid`, the
    final ReLU applies to the feature grid instead of the embedding, as in ProjNeuralMap.
    """
    stem_layers: list[nn.Module] = []
    in_channels = image_shape[2]
    for out_channels, (kernel_size, stride) in zip(_SIMPLE_CNN_CHANNELS, layers, strict=True):
        stem_layers += [nn.Conv2d(in_channels, out_channels, kernel_size, stride), nn.ReLU(inplace=True)]
        in_channels = out_channels
    output_layers = [] if rectify_grid else [stem_layers.pop()]
    encoder = ConvolutionalEncoder(
        image_shape, output_size, stem_layers=stem_layers, output_layers=output_layers
    )
    # habitat-baselines passes a gain of √2 where Kaiming initialization expects a slope. The papers do too.
    _initialize_kaiming(encoder.stem if rectify_grid else encoder, negative_slope=math.sqrt(2))
    return encoder


def build_small_cnn(image_shape: ImageShape, output_size: int) -> Encoder:
    """Build a CNN that starts with 8×8 patches, since the largest layer's outputs dominate the CPU time."""
    height, width, channel_count = image_shape
    # Pad to a multiple of the patch size, so that every pixel is in a patch.
    padding = (-height % _PATCH_SIZE + 1) // 2, (-width % _PATCH_SIZE + 1) // 2
    stem = nn.Conv2d(channel_count, 32, _PATCH_SIZE, stride=_PATCH_SIZE, padding=padding)
    trunk = nn.Conv2d(32, 64, 3, stride=2, padding=1)
    return _build_two_layer_cnn(image_shape, output_size, stem, trunk)


def build_small_map_cnn(image_shape: ImageShape, output_size: int) -> Encoder:
    stem = nn.Conv2d(image_shape[2], 32, 3, stride=2)
    trunk = nn.Conv2d(32, 32, 3, stride=2)
    return _build_two_layer_cnn(image_shape, output_size, stem, trunk)


def _build_two_layer_cnn(
    image_shape: ImageShape, output_size: int, stem: nn.Conv2d, trunk: nn.Conv2d
) -> Encoder:
    encoder = ConvolutionalEncoder(
        image_shape,
        output_size,
        stem_layers=[stem, nn.ReLU(inplace=True)],
        trunk_layers=[trunk, nn.ReLU(inplace=True)],
        output_layers=[nn.LayerNorm(output_size), nn.ReLU(inplace=True)],
    )
    _initialize_kaiming(encoder, negative_slope=0)
    return encoder


def _initialize_kaiming(module: nn.Module, negative_slope: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, a=negative_slope)
            nn.init.zeros_(layer.bias)
