"""Device placement of constant tensors, and of tensors that are created without a device."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn


def create_constant_buffer(tensor: Tensor) -> Tensor:
    """Wrap `tensor` so that, as a module's attribute, it follows `.to(device)` and is not in checkpoints."""
    return nn.Buffer(tensor, persistent=False)


def use_default_device(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which tensor factories allocate on `device`, as users' task losses expect.

    The context intercepts every torch call, so for the CPU it is a no-op instead.
    """
    return nullcontext() if device.type == "cpu" else device
