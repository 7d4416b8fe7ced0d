"""Array operations that accept NumPy arrays on the host and torch tensors on a GPU.

The tasks and the simulator are written once, with these functions and the operations that both libraries
share. Reading a CUDA tensor's value synchronizes with the device, so rows are selected by masks and shapes
stay static. `compact_rows` and `may_have_true` let the host skip the rows that a mask excludes.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from auxnav.common.array_namespace import Array, Device, get_array_namespace, is_on_host

type Mask = Array | None  # (N,) bool. None selects every row.

SKIPPED_SCENE = -1  # A scene index that makes a kernel skip the row.

_buffer_generation = 0


def get_buffer_generation() -> int:
    """Return a counter that `invalidate_cuda_graphs` increments. A graph is valid for one value of it."""
    return _buffer_generation


def invalidate_cuda_graphs(device: Device) -> None:
    """Record that a buffer on `device` was reallocated, since a captured graph may hold its old address."""
    global _buffer_generation
    if device is not None:
        _buffer_generation += 1


@dataclass(frozen=True)
class StructuredTensor:
    """A structured array on a device. torch has no structured dtypes, so `content` is a uint8 tensor."""

    content: Array
    dtype: np.dtype


def get_device(array: Array) -> Device:
    """Return the torch device of a tensor, or None for a NumPy array."""
    return None if is_on_host(array) else array.device


def to_device(values: np.ndarray, device: Device) -> Array:
    """Copy `values` to `device`. For `device=None`, return `values` itself."""
    if device is None:
        return values
    if values.dtype.names:
        return StructuredTensor(to_device(np.ascontiguousarray(values).view(np.uint8), device), values.dtype)
    return sys.modules["torch"].from_numpy(np.array(values, order="C")).to(device, non_blocking=True)


def to_host(array: Array) -> np.ndarray:
    return array if is_on_host(array) else array.cpu().numpy()


def make_zeros(shape: int | tuple[int, ...], dtype: DTypeLike, device: Device) -> Array:
    if device is None:
        return np.zeros(shape, dtype)
    dtype = np.dtype(dtype)
    if dtype.names:
        *leading_shape, length = (shape,) if isinstance(shape, int) else shape
        return StructuredTensor(
            make_zeros((*leading_shape, length * dtype.itemsize), np.uint8, device), dtype
        )
    torch = sys.modules["torch"]
    return torch.zeros(shape, dtype=getattr(torch, dtype.name), device=device)


def make_range(count: int, device: Device) -> Array:
    """Return the int64 values from 0 to `count - 1`."""
    return np.arange(count) if device is None else sys.modules["torch"].arange(count, device=device)


def cast_array(array: Array, dtype: DTypeLike) -> Array:
    """Return a C-contiguous copy of `array` with `dtype`."""
    if is_on_host(array):
        return np.array(array, dtype, order="C")
    torch = get_array_namespace(array)
    return array.to(getattr(torch, np.dtype(dtype).name), copy=True, memory_format=torch.contiguous_format)


def repeat_rows(array: Array, repeat_count: int) -> Array:
    """Repeat each row `repeat_count` times consecutively."""
    return array.repeat(repeat_count, 0) if is_on_host(array) else array.repeat_interleave(repeat_count, 0)


def find_smallest_indices(values: Array, count: int) -> Array:
    """Return the (N, count) column indices of the smallest (N, M) `values` in each row, unsorted."""
    if is_on_host(values):
        return np.argpartition(values, count)[:, :count]
    return values.topk(count, largest=False, sorted=False).indices


def may_have_true(mask: Array) -> bool:
    """Return `mask.any()` for a NumPy array, and True for a tensor, to avoid a device synchronization."""
    return bool(mask.any()) if is_on_host(mask) else True


def compact_rows(mask: Mask, *arrays: Array) -> tuple[Array, ...]:
    """For a NumPy `mask`, return `(None, *arrays)` with only the selected rows.

    For a tensor or None, return the arguments unchanged, so that shapes stay static.
    """
    if mask is not None and is_on_host(mask):
        return (None, *(array[mask] for array in arrays))
    return (mask, *arrays)


def where_rows(mask: Mask, values: Array, other: Array) -> Array:
    """Select rows from `values` where `mask` is true, else from `other`. One of the two may be a scalar."""
    if mask is None:
        return values
    axis_count = max(getattr(operand, "ndim", 0) for operand in (values, other))
    return get_array_namespace(mask).where(mask[(..., *[None] * (axis_count - 1))], values, other)


def assign_masked(array: Array, rows: Array, mask: Mask, values: Array) -> None:
    """Set `array[rows] = values`, except in the entries of `rows` where `mask` is false."""
    if mask is not None:
        values = where_rows(mask, values, array[rows])
    array[rows] = values if is_on_host(array) or is_on_host(values) else values.to(array.dtype)
