"""Launches a `ParallelKernel` on a GPU, in torch's current stream and on the memory of torch tensors."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import numba
import torch
from numba import cuda

from auxnav.common.array_namespace import Array, is_on_host
from auxnav.common.code_cache import enable_cache_checksums, use_code_cache
from auxnav.simulator.array_backend import StructuredTensor
from auxnav.simulator.jit import LANE_COUNT, bind_kernel_body, compile_kernel, device_function, int64
from auxnav.simulator.render.simd import SimdVector

type _CudaDispatcher = Any  # numba-cuda and its simulator have unrelated dispatcher classes.

BLOCKS_PER_MULTIPROCESSOR = 16

_WARP_SIZE = 32
_IS_SIMULATED: bool = getattr(numba.config, "ENABLE_CUDASIM", False)

kernel_body: Any = None  # `bind_kernel_body` replaces this global in each copy of an entry point.

if not _IS_SIMULATED:
    from numba.cuda.datamodel import DataModelManager, PrimitiveModel
    from numba.cuda.models import register_model

    @register_model(SimdVector)
    class _ThreadLaneModel(PrimitiveModel):
        """Each CUDA thread holds one lane of a SIMD vector, as a scalar."""

        def __init__(self, manager: DataModelManager, vector_type: SimdVector) -> None:
            super().__init__(manager, vector_type, manager.lookup(vector_type.dtype).get_value_type())


def launch_kernel(
    function: Callable[..., None], thread_count: int, arguments: tuple, uses_simd: bool
) -> None:
    """Enqueue `function` with one chunk for each of `thread_count` threads, without synchronizing."""
    stream = 0 if _IS_SIMULATED else cuda.external_stream(torch.cuda.current_stream().cuda_stream)
    block_count, block_size = _compute_launch_grid(thread_count, uses_simd)
    with warnings.catch_warnings(), nullcontext() if _IS_SIMULATED else disable_fused_multiply_add():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # Low occupancy is expected of a small batch.
        dispatcher = _create_dispatcher(function, uses_simd)
        dispatcher[block_count, block_size, stream](thread_count, convert_argument(arguments))


def convert_argument(value: Array | tuple) -> Array | tuple:
    """Replace each tensor in `value` by a view that numba accepts: a device array, or a NumPy array."""
    if isinstance(value, tuple):
        elements = map(convert_argument, value)
        return type(value)(*elements) if hasattr(value, "_fields") else tuple(elements)
    if isinstance(value, StructuredTensor):
        return _view_tensor(value.content).view(value.dtype)
    return value if is_on_host(value) else _view_tensor(value)


def _view_tensor(tensor: torch.Tensor) -> Array:
    return cuda.as_cuda_array(tensor, sync=False) if tensor.is_cuda else tensor.numpy()


def build_entry_point(function: Callable[..., None], uses_simd: bool) -> Callable[..., None]:
    """Return the uncompiled CUDA entry point that calls `function`."""
    template = _run_per_block if uses_simd else _run_per_thread
    # numba's CUDA simulator interprets the entry point, so `function` must be callable from Python.
    compiled_function = compile_kernel(function) if _IS_SIMULATED else device_function(function)
    return bind_kernel_body(template, function, compiled_function)


@contextmanager
def disable_fused_multiply_add() -> Iterator[None]:
    """Compile CUDA code in this context with `fma=False`, so that it rounds as the CPU's code does.

    Fused rounding moves a sliding agent off its navmesh edge, and opens cracks between triangles. numba-cuda
    has no option for this, so its call to NVVM is wrapped.
    """
    from numba.cuda.cudadrv import nvvm

    compile_ir = nvvm.compile_ir
    nvvm.compile_ir = partial(compile_ir, fma=False)
    try:
        yield
    finally:
        nvvm.compile_ir = compile_ir


def _run_per_thread(thread_count: int, arguments: tuple) -> None:
    thread_index = int64(cuda.grid(1))  # type: ignore[call-arg]
    if thread_index < thread_count:
        kernel_body(thread_index, thread_index, thread_count, *arguments)


def _run_per_block(block_count: int, arguments: tuple) -> None:
    block_index = int64(cuda.blockIdx.x)
    kernel_body(block_index, block_index, block_count, *arguments)


@cache
def _create_dispatcher(function: Callable[..., None], uses_simd: bool) -> _CudaDispatcher:
    entry_point = build_entry_point(function, uses_simd)
    options = {} if _IS_SIMULATED else {"lto": False, "cache": True}
    with use_code_cache(function):
        dispatcher = cuda.jit(entry_point, **options)
    enable_cache_checksums(dispatcher)
    return dispatcher


def _compute_launch_grid(thread_count: int, uses_simd: bool) -> tuple[int, int]:
    """Return the block count and the number of CUDA threads in each block.

    Navmesh searches diverge, and a warp serializes divergent branches. The threads of a scalar kernel are
    therefore spread over as many warps as the GPU keeps resident.
    """
    if _IS_SIMULATED:  # The simulator runs the CPU's code, in which one thread computes all lanes.
        return thread_count, 1
    if uses_simd:
        return thread_count, LANE_COUNT
    multiprocessor_count = torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count
    resident_block_count = multiprocessor_count * BLOCKS_PER_MULTIPROCESSOR
    block_size = min(math.ceil(thread_count / resident_block_count), _WARP_SIZE)
    return math.ceil(thread_count / block_size), block_size
