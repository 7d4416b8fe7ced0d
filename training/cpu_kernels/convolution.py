"""A channels-last float32 convolution with a fused ReLU, as matrix products over image patches.

Images are processed in groups that fit in a core's cache. The backward pass computes the gradients of the
ReLU, the bias, the weight and the input from one read of each group.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from auxnav.simulator.jit import ParallelKernel, device_function
from auxnav.simulator.render import simd
from auxnav.training.cpu_kernels.matrix_product import NO_MINIMUM, PANEL_WIDTH, multiply_matrices, pack_panels
from auxnav.training.cpu_kernels.vectors import load_vector, prefetch_vector, store_vector

BLOCK_PATCHES = 192  # The number of patches in one matrix product.
FORWARD_BLOCK_PATCHES = 6
ZERO = np.float32(0)

_PARTITIONS_PER_THREAD = 4


class PatchLayout(NamedTuple):
    """Offsets, in elements, into a flattened group of (height, width, channels) images."""

    patch_offsets: np.ndarray  # Of each patch's first element, in the order of the output's pixels.
    element_offsets: np.ndarray  # Of each element within a patch, in (row, column, channel) order.
    patch_row_size: int  # The number of consecutive elements in one row of a patch.
    group_size: int  # The number of elements in a group.


class FusedConvolution(nn.Module):
    """Computes `convolution`, and a ReLU if `has_relu`, with the same parameter objects and names."""

    def __init__(self, convolution: nn.Conv2d, has_relu: bool) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.bias = convolution.bias
        self._stride = convolution.stride
        row_padding, column_padding = map(int, convolution.padding)
        self._padding = 0, 0, column_padding, column_padding, row_padding, row_padding
        self._has_relu = has_relu

    @staticmethod
    def is_supported(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
        return (
            type(layer) is nn.Conv2d
            and layer.bias is not None
            and layer.out_channels % PANEL_WIDTH == 0
            and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
            and not isinstance(layer.padding, str)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Convolve (N, channels, height, width) `images`. The result is in the channels-last format."""
        images = images.permute(0, 2, 3, 1)
        if any(self._padding):
            images = functional.pad(images, self._padding)
        weight = self.weight.permute(0, 2, 3, 1)
        outputs = _ConvolutionFunction.apply(
            images.contiguous(), weight, self.bias, self._stride, self._has_relu
        )
        return outputs.permute(0, 3, 1, 2)


class _ConvolutionFunction(torch.autograd.Function):
    """`images` and the result are (N, height, width, channels), and `weight` has the same axis order."""

    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401 (PyTorch's own annotation)
        images: Tensor,
        weight: Tensor,
        bias: Tensor,
        stride: tuple[int, int],
        has_relu: bool,
    ) -> Tensor:
        layout, output_size = _compute_patch_layout(images.shape[1:], weight.shape[1:], stride)
        outputs = images.new_empty(len(images), *output_size, len(weight))
        _convolve_kernel(
            None,
            numba.get_num_threads(),
            images.detach().numpy().reshape(-1),
            layout,
            pack_panels(weight.flatten(1).t()),
            bias.detach().numpy()[None],
            ZERO if has_relu else NO_MINIMUM,
            outputs.numpy().reshape(-1, len(weight)),
        )
        ctx.save_for_backward(images, weight, outputs)
        ctx.layout = layout
        ctx.has_relu = has_relu
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        images, weight, outputs = ctx.saved_tensors
        needs_image_gradient = ctx.needs_input_grad[0]
        image_gradient = images.new_empty(images.shape if needs_image_gradient else 0)
        weight_matrix = weight.flatten(1)
        channel_count, patch_size = weight_matrix.shape
        weight_panels = pack_panels(weight_matrix)
        # Each partition of the images has its own sums, so that the result does not depend on scheduling.
        thread_count = numba.get_num_threads()
        partition_count = thread_count * _PARTITIONS_PER_THREAD if thread_count > 1 else 1
        weight_sums = images.new_zeros(partition_count, patch_size, channel_count)
        bias_sums = images.new_zeros(partition_count, channel_count)
        _backpropagate_kernel(
            None,
            thread_count,
            images.detach().numpy().reshape(-1),
            ctx.layout,
            weight_panels,
            outputs.detach().numpy().reshape(-1, channel_count),
            ctx.has_relu,
            output_gradients[0].contiguous().numpy().reshape(-1, channel_count),
            _create_workspace(thread_count, channel_count, len(weight_panels) * PANEL_WIDTH),
            image_gradient.numpy().reshape(-1),
            weight_sums.numpy(),
            bias_sums.numpy(),
        )
        weight_gradient = weight_sums.sum(0).t().reshape(weight.shape)
        return image_gradient if needs_image_gradient else None, weight_gradient, bias_sums.sum(0), None, None


@lru_cache
def _compute_patch_layout(
    image_shape: tuple[int, int, int], patch_shape: tuple[int, int, int], stride: tuple[int, int]
) -> tuple[PatchLayout, tuple[int, int]]:
    """Return the layout, and the output's (height, width). Both shapes are (height, width, channels)."""
    if image_shape[2] != patch_shape[2]:
        raise ValueError(f"the images have {image_shape[2]} channels, and the weight has {patch_shape[2]}")
    offsets = np.arange(np.prod(image_shape)).reshape(image_shape)
    patches = np.lib.stride_tricks.sliding_window_view(offsets, patch_shape)[:: stride[0], :: stride[1], 0]
    patch_offsets = patches[:, :, 0, 0, 0]
    image_count = max(BLOCK_PATCHES // patch_offsets.size, 1)
    layout = PatchLayout(
        patch_offsets=(np.arange(image_count)[:, None, None] * offsets.size + patch_offsets).flatten(),
        element_offsets=patches[0, 0].flatten(),
        patch_row_size=patch_shape[1] * patch_shape[2],
        group_size=image_count * offsets.size,
    )
    return layout, patch_offsets.shape


class _Workspace(NamedTuple):
    """Temporary arrays for one block of patches. The first three have one entry for each thread."""

    gradient_panels: np.ndarray  # The gradient before the ReLU, as the right operand of a product.
    patch_gradients: np.ndarray  # (threads, BLOCK_PATCHES, padded patch size)
    zero_row: np.ndarray  # (1, padded patch size)
    # The offset tables that address `gradient_panels` as a left operand.
    row_offsets: np.ndarray
    channel_offsets: np.ndarray


def _create_workspace(thread_count: int, channel_count: int, padded_patch_size: int) -> _Workspace:
    channels = np.arange(channel_count)
    return _Workspace(
        torch.empty(thread_count, channel_count // PANEL_WIDTH, BLOCK_PATCHES, PANEL_WIDTH).numpy(),
        torch.empty(thread_count, BLOCK_PATCHES, padded_patch_size).numpy(),
        np.zeros((1, padded_patch_size), np.float32),
        np.arange(BLOCK_PATCHES) * PANEL_WIDTH,
        channels // PANEL_WIDTH * (BLOCK_PATCHES * PANEL_WIDTH) + channels % PANEL_WIDTH,
    )


def _convolve(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    images: np.ndarray,
    layout: PatchLayout,
    weight_panels: np.ndarray,
    bias: np.ndarray,
    minimum: np.float32,
    outputs: np.ndarray,
) -> None:
    group_patches = len(layout.patch_offsets)
    blocks_per_group = -(-group_patches // FORWARD_BLOCK_PATCHES)
    block_count = -(-len(outputs) // group_patches) * blocks_per_group
    # The hardware prefetcher cannot follow the reads of a patch, so each block prefetches a linear range.
    prefetch_size = layout.group_size // blocks_per_group
    prefetch_distance = layout.element_offsets[-1] + 2 * prefetch_size
    for block in range(
        block_count * chunk_index // chunk_count, block_count * (chunk_index + 1) // chunk_count
    ):
        group_index, block_index = divmod(block, blocks_per_group)
        group = images[group_index * layout.group_size :]
        for offset in range(0, prefetch_size, PANEL_WIDTH):
            prefetch_vector(group, prefetch_distance + block_index * prefetch_size + offset)
        first_patch = block_index * FORWARD_BLOCK_PATCHES
        block_outputs = outputs[group_index * group_patches + first_patch :]
        patch_offsets = layout.patch_offsets[first_patch:][: min(FORWARD_BLOCK_PATCHES, len(block_outputs))]
        multiply_matrices(
            group, patch_offsets, layout.element_offsets, weight_panels, bias, minimum, block_outputs
        )


def _backpropagate(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    images: np.ndarray,
    layout: PatchLayout,
    weight_panels: np.ndarray,
    outputs: np.ndarray,
    has_relu: bool,
    output_gradient: np.ndarray,
    workspace: _Workspace,
    image_gradient: np.ndarray,
    weight_sums: np.ndarray,
    bias_sums: np.ndarray,
) -> None:
    """Chunk `i` processes partition `i`, if there is one. An empty `image_gradient` is not computed."""
    partition_count = len(weight_sums)
    if chunk_index >= partition_count:
        return
    weight_sum = weight_sums[chunk_index]
    gradient_panels = workspace.gradient_panels[thread_index]
    patch_gradients = workspace.patch_gradients[thread_index]
    group_patches = len(layout.patch_offsets)
    group_count = -(-len(outputs) // group_patches)
    for group_index in range(
        group_count * chunk_index // partition_count, group_count * (chunk_index + 1) // partition_count
    ):
        first_element = group_index * layout.group_size
        group = images[first_element:]
        group_gradient = image_gradient[first_element : first_element + layout.group_size]
        for index in range(len(group_gradient)):
            group_gradient[index] = ZERO
        first_row = group_index * group_patches
        patch_count = min(group_patches, len(outputs) - first_row)
        for first_patch in range(0, patch_count, BLOCK_PATCHES):
            patch_offsets = layout.patch_offsets[first_patch : min(first_patch + BLOCK_PATCHES, patch_count)]
            rows = slice(first_row + first_patch, first_row + first_patch + len(patch_offsets))
            _pack_gradient(
                output_gradient[rows], outputs[rows], has_relu, gradient_panels, bias_sums[chunk_index]
            )
            multiply_matrices(
                group,
                layout.element_offsets,
                patch_offsets,
                gradient_panels,
                weight_sum,
                NO_MINIMUM,
                weight_sum,
            )
            if len(image_gradient):
                multiply_matrices(
                    gradient_panels,
                    workspace.row_offsets[: len(patch_offsets)],
                    workspace.channel_offsets,
                    weight_panels,
                    workspace.zero_row,
                    NO_MINIMUM,
                    patch_gradients,
                )
                _add_patches(patch_gradients, patch_offsets, layout, group_gradient)


@device_function
def _pack_gradient(
    gradient: np.ndarray, outputs: np.ndarray, has_relu: bool, panels: np.ndarray, bias_sum: np.ndarray
) -> None:
    """Write the gradient before the ReLU to `panels`, and add its rows to `bias_sum`."""
    row_count, channel_count = gradient.shape
    for channel in range(0, channel_count, PANEL_WIDTH):
        total = load_vector(bias_sum, channel)
        for row in range(row_count):
            values = load_vector(gradient, row * channel_count + channel)
            if has_relu:
                values = simd.where(load_vector(outputs, row * channel_count + channel) <= ZERO, ZERO, values)
            store_vector(panels, channel * BLOCK_PATCHES + row * PANEL_WIDTH, values)
            total = total + values
        store_vector(bias_sum, channel, total)


@device_function
def _add_patches(
    patches: np.ndarray, patch_offsets: np.ndarray, layout: PatchLayout, images: np.ndarray
) -> None:
    """Add each row of `patches` to its elements of `images`."""
    row_size = layout.patch_row_size
    vectorized_size = row_size - row_size % PANEL_WIDTH
    for first_element in range(0, len(layout.element_offsets), row_size):
        for patch_index in range(len(patch_offsets)):
            source = patch_index * patches.shape[1] + first_element
            target = patch_offsets[patch_index] + layout.element_offsets[first_element]
            for index in range(0, vectorized_size, PANEL_WIDTH):
                total = load_vector(images, target + index) + load_vector(patches, source + index)
                store_vector(images, target + index, total)
            for index in range(vectorized_size, row_size):
                images[target + index] += patches[patch_index, first_element + index]


_convolve_kernel = ParallelKernel(_convolve)
_backpropagate_kernel = ParallelKernel(_backpropagate)
