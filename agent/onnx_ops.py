"""Operators that need another formulation when a policy is exported.

Submission images run onnxruntime 1.10, which reads ONNX opset 15 at most. Outside an export, each function
here calls the native PyTorch operator.
"""

from __future__ import annotations

import math
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional


def scatter_add(totals: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """Add (N, P) `values` to (N, K) `totals` at (N, P) `indices`. `totals` may be modified in place."""
    if not torch.onnx.is_in_onnx_export():
        return totals.scatter_add_(1, indices, values)
    # In opset 15 a scatter only overwrites, so each value is replaced by the sum of all with its index.
    sums = (indices[:, :, None] == indices[:, None]).float() @ values[..., None]
    return totals.scatter(1, indices, totals.gather(1, indices) + sums[..., 0])


def scatter_max(base: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """Return the maximum of (N, K, C) `base` and the non-negative (N, P, C) `values` at (N, P) `indices`."""
    expanded_indices = indices[..., None].expand_as(values)
    if not torch.onnx.is_in_onnx_export():
        return base.scatter_reduce(1, expanded_indices, values, "amax")
    has_same_index = (indices[:, :, None] == indices[:, None]).float()
    maxima = (has_same_index[..., None] * values[:, None]).amax(2)
    return base.scatter(1, expanded_indices, torch.maximum(base.gather(1, expanded_indices), maxima))


def cast_bytes_for_arithmetic(tensor: Tensor) -> Tensor:
    """Return a uint8 `tensor` as float32 during an export: onnxruntime 1.10 has no uint8 arithmetic."""
    return tensor.float() if torch.onnx.is_in_onnx_export() else tensor


def interpolate_linearly(start: Tensor, end: Tensor, weights: Tensor) -> Tensor:
    """Return `torch.lerp`, whose export would evaluate two formulas and select one with a slow `Where`."""
    if torch.onnx.is_in_onnx_export():
        return start + (end - start) * weights
    return torch.lerp(start, end, weights)


def resize_area(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Downsample (N, H, W, C) `images` to float32 images of `size` (height, width) by average pooling."""
    source_height, source_width = map(int, images.shape[1:3])
    height, width = size
    is_divisible = source_height % height == 0 and source_width % width == 0
    is_exporting = torch.onnx.is_in_onnx_export()
    if is_divisible and not is_exporting:
        return _average_blocks(images, source_height // height, source_width // width)
    planes = images.movedim(3, 1).float()
    if is_exporting and not is_divisible:  # ONNX has no pooling with windows of different sizes.
        row_weights = _build_averaging_matrix(source_height, height)
        column_weights = _build_averaging_matrix(source_width, width)
        return (row_weights @ planes @ column_weights.T).movedim(1, 3)
    return functional.adaptive_avg_pool2d(planes, size).movedim(1, 3)


def _average_blocks(images: Tensor, block_height: int, block_width: int) -> Tensor:
    """Sum strided slices. That is several times as fast as pooling, which takes half as long as rendering."""
    row_sums = reduce(torch.add, (images[:, row::block_height].float() for row in range(block_height)))
    block_sums = reduce(torch.add, (row_sums[:, :, column::block_width] for column in range(block_width)))
    return block_sums / (block_height * block_width)


def _build_averaging_matrix(source_size: int, target_size: int) -> Tensor:
    """Return the (target_size, source_size) weights of adaptive average pooling along one axis."""
    weights = []
    for index in range(target_size):
        window = range(index * source_size // target_size, math.ceil((index + 1) * source_size / target_size))
        weights.append([1 / len(window) if pixel in window else 0.0 for pixel in range(source_size)])
    return torch.tensor(weights)
