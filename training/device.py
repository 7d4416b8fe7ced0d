"""Selects the device and the floating-point type of training."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from llvmlite.binding import get_host_cpu_features

from auxnav.common.errors import DependencyError

_MIN_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)


def select_training_device(device_setting: str, local_rank: int = 0) -> torch.device:
    """Resolve the recipe's `device`. On a GPU, also make `local_rank` the current CUDA device."""
    if device_setting == "cpu" or (device_setting == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count()
    if local_rank >= gpu_count:
        reason = f"torch detects {gpu_count} GPUs, and this machine's processes need {local_rank + 1}"
        raise DependencyError(
            "recipe", reason, "Run `auxnav doctor`, start fewer processes, or add device=cpu."
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def select_training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Resolve the recipe's `precision`. `auto` is bfloat16 only with native support, as emulation is slow."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        has_native_bfloat16 = torch.cuda.get_device_capability(device) >= _MIN_BFLOAT16_COMPUTE_CAPABILITY
    else:
        has_native_bfloat16 = get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def enable_autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    """Return an autocast context for bfloat16, and a null context for any other `dtype`."""
    if dtype != torch.bfloat16:
        return nullcontext()
    # A CUDA graph must capture the cast of the weights. With the cache, it would replay a stale copy.
    return torch.autocast(device.type, dtype, cache_enabled=device.type == "cpu")
