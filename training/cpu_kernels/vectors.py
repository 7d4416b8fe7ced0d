"""Loads and stores of `simulator.render.simd` vectors, in C-contiguous float32 arrays of any shape."""

from __future__ import annotations

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils, types
from numba.core.typing import Signature

from auxnav.simulator.jit import LANE_COUNT, Context, Intrinsic, IrValues, intrinsic
from auxnav.simulator.render.simd import INT32, SimdVector

VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANE_COUNT)

_FLOAT_BYTES = 4


def emit_load(builder: IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(_emit_vector_pointer(builder, data, offset), align=_FLOAT_BYTES)


def emit_store(builder: IRBuilder, data: ir.Value, offset: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, _emit_vector_pointer(builder, data, offset), align=_FLOAT_BYTES)


def _emit_vector_pointer(builder: IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(data, [offset]), VECTOR_TYPE.as_pointer())


@intrinsic
def load_vector(_: Context, array: types.Array, offset: types.Type) -> Intrinsic:
    """Return `array.flat[offset : offset + LANE_COUNT]`, without checking the bounds."""
    assert (array.layout, array.dtype) == ("C", types.float32), array

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        return emit_load(builder, context.make_array(array)(context, builder, values[0]).data, values[1])

    return SimdVector(types.float32)(array, types.intp), emit_ir


@intrinsic
def store_vector(_: Context, array: types.Array, offset: types.Type, vector: SimdVector) -> Intrinsic:
    """Set `array.flat[offset : offset + LANE_COUNT]`, without checking the bounds."""
    assert (array.layout, array.dtype) == ("C", types.float32), array

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        emit_store(builder, context.make_array(array)(context, builder, values[0]).data, *values[1:])
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), emit_ir


@intrinsic
def prefetch_vector(_: Context, array: types.Array, offset: types.Type) -> Intrinsic:
    """Start to load the cache line of `array.flat[offset]`. An offset beyond the array is harmless."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(
            prefetch, [pointer, INT32(0), INT32(2), INT32(1)]
        )  # For reading, into the L2 data cache.
        return context.get_dummy_value()

    return types.none(array, types.intp), emit_ir
