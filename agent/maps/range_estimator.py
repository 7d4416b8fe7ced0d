"""A network that predicts a pseudo laser scan from an RGB image."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from auxnav.agent.maps.base import SupervisedModule
from auxnav.agent.preprocessing import RGB_OFFSET
from auxnav.configs.edition import Camera

RANGE_BIN_COUNT = 22  # One further class covers all greater ranges.
RANGE_BIN_SIZE_M = 0.2
_CLASS_COUNT = RANGE_BIN_COUNT + 1

_EDGE_CHANNELS = 4
_STRIP_CHANNELS = 128
_PATCH_SIZE = 4  # The width of a strip, in pixels.
_COLUMNS_PER_STRIP = 2
_VERTICAL_STRIDE = 4  # Of the two layers after the patch layer.
_DILATIONS = (2, 4, 1)
_INTENSITY_OFFSET = 3 * RGB_OFFSET + 0.5  # Makes the sum of standardized RGB 0.5 for black.
_WEIGHT_DIVISOR = 3


class RangeEstimator(SupervisedModule):
    """Classifies the range of the nearest obstacle for every second image column.

    Its input is the gradient of log intensity, which depends on a room's geometry more than on its colors.
    """

    description = "the range estimator of a planner map without depth"

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self.column_count = camera.width // _PATCH_SIZE * _COLUMNS_PER_STRIP
        row_count = math.ceil(camera.height // _PATCH_SIZE / _VERTICAL_STRIDE)
        self.trunk = nn.Sequential(
            _build_conv_block(_EDGE_CHANNELS, 32, _PATCH_SIZE, stride=_PATCH_SIZE),
            _build_conv_block(32, 48, 3, stride=(2, 1), padding=1),
            _build_conv_block(48, 64, 3, stride=(2, 1), padding=1),
            _build_conv_block(64, _STRIP_CHANNELS, (row_count, 3), padding=(0, 1)),
        )
        # A strip of untextured wall has no depth cue, so its range is inferred from the neighboring strips.
        self.dilated_layers = nn.ModuleList(
            _build_conv_block(
                _STRIP_CHANNELS, _STRIP_CHANNELS, (1, 3), padding=(0, dilation), dilation=(1, dilation)
            )
            for dilation in _DILATIONS
        )
        self.classifier = nn.Sequential(
            nn.LayerNorm(_STRIP_CHANNELS), nn.Linear(_STRIP_CHANNELS, _COLUMNS_PER_STRIP * _CLASS_COUNT)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, is_training: bool = False) -> Tensor:
        """Return (N, column_count, RANGE_BIN_COUNT + 1) logits for a standardized (N, H, W, 3) `image`.

        BatchNorm uses batch statistics only with `is_training`. Otherwise the frames are independent.
        """
        self.train(is_training)
        strips = self.trunk(_compute_edge_features(image).permute(0, 3, 1, 2))
        for layer in self.dilated_layers:
            strips = strips + layer(strips)
        logits = self.classifier(strips[:, :, 0].transpose(1, 2))
        return logits.reshape(-1, self.column_count, _CLASS_COUNT).float()


def _compute_edge_features(image: Tensor) -> Tensor:
    """Return (N, H, W, 4) features: the magnitudes of the x and y gradients, then their signed values."""
    log_intensity = (image[..., 0] + image[..., 1] + image[..., 2] + _INTENSITY_OFFSET).log_().mul_(4)
    gradients = [
        functional.pad(log_intensity[:, :, 1:] - log_intensity[:, :, :-1], (0, 1)),
        functional.pad(log_intensity[:, 1:] - log_intensity[:, :-1], (0, 0, 0, 1)),
    ]
    # Both compress strong edges, and scale the result to about [-1, 1].
    magnitudes = [gradient.abs().add_(0.02).sqrt_().mul_(3).sub_(1.5) for gradient in gradients]
    signed_values = [gradient.mul(4).tanh_() for gradient in gradients]
    return torch.stack([*magnitudes, *signed_values], 3)


def _build_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int | tuple[int, int],
    *,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    dilation: int | tuple[int, int] = 1,
) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
    # BatchNorm cancels the weights' scale, so dividing them only multiplies the effective learning rate.
    convolution.weight.data /= _WEIGHT_DIVISOR
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
