"""A compiled convolution that replaces torch's in a policy that trains on a CPU with AVX2.

It rounds differently from torch's, so evaluation and export never use it.
"""

from __future__ import annotations

import torch
from torch import nn

from auxnav.agent.encoders import ConvolutionalEncoder
from auxnav.agent.policy import Policy
from auxnav.configs.recipe import Recipe
from auxnav.training.cpu_kernels.convolution import FusedConvolution


def install_cpu_kernels(policy: Policy, recipe: Recipe, dtype: torch.dtype) -> None:
    """Replace the supported layers of `policy`, which trains in `dtype`. Its `state_dict` does not change."""
    # The tiles are sized for AVX2. oneDNN has wider ones for AVX-512.
    has_avx2 = policy.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    # A user's loss may need a second derivative, which the kernel lacks.
    has_user_tasks = any(settings.file for settings in recipe.tasks.values())
    if not has_avx2 or dtype != torch.float32 or recipe.compile != "auto" or has_user_tasks:
        return
    for module in list(policy.modules()):
        if type(module) is ConvolutionalEncoder:
            _fuse_convolutions(module.stem)
            _fuse_convolutions(module.trunk)


def _fuse_convolutions(layers: nn.Sequential) -> None:
    for index, layer in enumerate(list(layers)):
        if FusedConvolution.is_supported(layer):
            has_relu = index + 1 < len(layers) and type(layers[index + 1]) is nn.ReLU
            layers[index] = FusedConvolution(layer, has_relu)
            if has_relu:
                layers[index + 1] = nn.Identity()  # Removing it would renumber the later parameters.
