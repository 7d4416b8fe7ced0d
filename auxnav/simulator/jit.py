"""Decorators that compile the simulator's functions with numba, for the CPU and for CUDA."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import extending
from numba.core import cgutils, types
from numba.core.typing import Signature
from numba.extending import models, register_model

from auxnav.common.array_namespace import Device
from auxnav.common.code_cache import enable_cache_checksums, use_code_cache

# An intrinsic takes numba's typing context and its argument types, and returns an `Intrinsic`: a signature,
# and a function that emits LLVM IR from (context, builder, signature, argument values).
type Context = Any  # numba and numba-cuda have unrelated context classes.
type IrValues = Sequence[ir.Value]
type Intrinsic = tuple[Signature, Callable[..., ir.Value]]

LANE_COUNT = 16  # The width of the renderer's SIMD vectors.

_CHUNKS_PER_THREAD = 32

intrinsic: Any = extending.intrinsic  # numba's annotations count the typing context as an argument.

# numba specializes a function for each literal and each integer width. Casting arguments avoids that.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]

kernel_body: Any = None  # `bind_kernel_body` replaces this global in each copy of an entry point.


def device_function[Function: Callable[..., Any]](function: Function, force_inline: bool = False) -> Function:
    """Compile a `function` that only other compiled code calls, on the CPU or on a GPU.

    It cannot allocate arrays. That removes reference counting, on which threads would contend.
    """
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=force_inline, **options)(function)


def inline_device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a device function that LLVM always inlines into its callers."""
    return device_function(function, force_inline=True)


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a single-threaded CPU entry point at its first call, and cache the machine code on disk."""
    with use_code_cache(function):
        return _create_cached_dispatcher(function, is_parallel=False)


def _create_cached_dispatcher(function: Callable[..., Any], is_parallel: bool) -> Callable[..., Any]:
    dispatcher = numba.njit(cache=True, nogil=True, parallel=is_parallel, error_model="numpy")(function)
    enable_cache_checksums(dispatcher)
    return dispatcher


class ParallelKernel:
    """Runs `function(thread_index, chunk_index, chunk_count, *arguments)` on CPU threads or on a GPU.

    Each call of `function` processes one of `chunk_count` chunks of the work. It must not allocate, so
    `thread_index` selects its row of any scratch array. If `uses_simd` is true, each `thread_index` on a GPU
    is a block of LANE_COUNT CUDA threads, one for each SIMD lane.
    """

    def __init__(self, function: Callable[..., None], uses_simd: bool = False) -> None:
        self._function = function
        self._uses_simd = uses_simd
        entry_point = bind_kernel_body(_run_on_cpu_threads, function, device_function(function))
        with use_code_cache(function):
            self._cpu_dispatcher = _create_cached_dispatcher(entry_point, is_parallel=True)

    def __call__(self, device: Device, thread_count: int, *arguments: object) -> None:
        """Run the kernel. `device=None` selects the CPU, where numba's thread limit caps `thread_count`."""
        if device is None:
            self._cpu_dispatcher(min(thread_count, numba.get_num_threads()), arguments)
        elif thread_count:
            from auxnav.simulator.cuda import launch_kernel

            launch_kernel(self._function, thread_count, arguments, self._uses_simd)


def bind_kernel_body(
    template: Callable[..., None], function: Callable[..., None], compiled_function: Callable[..., None]
) -> Callable[..., None]:
    """Return a copy of `template` whose global `kernel_body` is `compiled_function`.

    numba cannot cache a closure over a dispatcher. The copy takes its cache file's name from `function`.
    """
    entry_point = FunctionType(template.__code__, {**template.__globals__, "kernel_body": compiled_function})
    entry_point.__qualname__ = f"{template.__name__}_{function.__name__}"
    return entry_point


def _run_on_cpu_threads(thread_count: int, arguments: tuple) -> None:
    """Distribute chunks through an atomic counter, so that no thread waits for a slower core."""
    chunk_count = thread_count * _CHUNKS_PER_THREAD if thread_count > 1 else 1
    arguments_pointer = _store_on_stack(arguments)
    counter_pointer = _store_on_stack(int64(0))
    for thread_index in numba.prange(thread_count):
        chunk_index = _fetch_and_increment(counter_pointer)
        while chunk_index < chunk_count:
            kernel_body(int64(thread_index), chunk_index, chunk_count, *_load_pointee(arguments_pointer))
            chunk_index = _fetch_and_increment(counter_pointer)


class _ArgumentPointer(types.Type):
    """The numba type of a pointer to a value. `prange` cannot pass nested tuples to its threads directly."""

    def __init__(self, pointee: types.Type) -> None:
        self.pointee = pointee
        super().__init__(f"ArgumentPointer({pointee})")


register_model(_ArgumentPointer)(models.OpaqueModel)


@intrinsic
def _store_on_stack(_: Context, value: types.Type) -> Intrinsic:
    """Copy `value` to the caller's stack frame, and return a pointer to the copy."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        return builder.bitcast(cgutils.alloca_once_value(builder, values[0]), cgutils.voidptr_t)

    return _ArgumentPointer(value)(value), emit_ir


@intrinsic
def _load_pointee(_: Context, pointer: _ArgumentPointer) -> Intrinsic:
    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        pointer_type = context.get_value_type(pointer.pointee).as_pointer()
        pointee = builder.load(builder.bitcast(values[0], pointer_type))
        context.nrt.incref(builder, pointer.pointee, pointee)
        return pointee

    return pointer.pointee(pointer), emit_ir


@intrinsic
def _fetch_and_increment(_: Context, pointer: _ArgumentPointer) -> Intrinsic:
    """Atomically increment the int64 at `pointer`, and return its previous value."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        one = context.get_constant(types.int64, 1)
        return builder.atomic_rmw("add", builder.bitcast(values[0], one.type.as_pointer()), one, "monotonic")

    return types.int64(pointer), emit_ir
