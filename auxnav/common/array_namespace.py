"""Selects NumPy or torch for an array, so that one function serves both without importing torch."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # A NumPy array or a torch tensor.
Device = Any  # A torch device, or None for NumPy arrays.


def is_on_host(array: Array) -> bool:
    """Return whether `array` is a NumPy array or a scalar, as opposed to a torch tensor."""
    return not hasattr(array, "is_cuda")


def get_array_namespace(array: Array) -> ModuleType:
    return np if is_on_host(array) else sys.modules["torch"]
