"""The images that odometry aligns, at several resolutions."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from auxnav.agent.onnx_ops import resize_area
from auxnav.agent.state import Observations
from auxnav.configs.edition import Camera
from auxnav.configs.sensors import denormalize_depth

# A frame's channels. The last is the fraction of the camera's pixels that have a depth reading.
INTENSITY, INVERSE_DEPTH, VALIDITY = range(3)
CHANNEL_COUNT = 3

_MIN_VALIDITY = 1e-3


def build_frame(observations: Observations, camera: Camera, size: tuple[int, int]) -> Tensor:
    """Average the camera's images to an (N, CHANNEL_COUNT, *size) frame, which reduces their noise.

    Depth is inverted because a plane's inverse depth is linear in the pixel coordinates.
    """
    depth = observations["depth"]
    # Depth is in [0, 1], so `ceil` equals `depth > 0`, which takes 4 ms in onnxruntime 1.10.
    validity = resize_area(depth.ceil(), size)
    mean_depth = resize_area(depth, size) / validity.clamp(min=_MIN_VALIDITY)
    inverse_depth = validity / denormalize_depth(mean_depth, camera, keep_zero=False)
    intensity = resize_area(observations["rgb"], size).mean(3, keepdim=True) / 255
    return torch.cat([intensity, inverse_depth, validity], 3).movedim(3, 1)


def downsample_frame(frame: Tensor, factor: int) -> Tensor:
    """Return `frame` with `factor` × `factor` blocks averaged, and invalid depths excluded from the mean.

    The intensity is also blurred. Otherwise noise would dominate its gradients on a plain wall.
    """
    if factor > 1:
        frame = functional.avg_pool2d(frame, factor)
    intensity, weighted_inverse_depth, validity = frame.split(1, 1)
    intensity = functional.avg_pool2d(intensity, 3, stride=1, padding=1, count_include_pad=False)
    return torch.cat([intensity, weighted_inverse_depth / validity.clamp(min=_MIN_VALIDITY), validity], 1)


def append_gradients(frame: Tensor) -> Tensor:
    """Return (N, H, W, 7): intensity and inverse depth, their two gradients per pixel, and the validity.

    A pixel is valid only if the four neighbors of its central differences are.
    """
    padded = functional.pad(frame, (1, 1, 1, 1))
    left = padded[:, :, 1:-1, :-2]
    right = padded[:, :, 1:-1, 2:]
    above = padded[:, :, :-2, 1:-1]
    below = padded[:, :, 2:, 1:-1]
    validity = torch.minimum(torch.minimum(left, right), torch.minimum(above, below))[:, VALIDITY:]
    column_gradients = (right - left)[:, :VALIDITY] / 2
    row_gradients = (below - above)[:, :VALIDITY] / 2
    return torch.cat([frame[:, :VALIDITY], column_gradients, row_gradients, validity], 1).movedim(1, 3)
