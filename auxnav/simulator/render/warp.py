"""NVVM instructions that implement `simd.py` on a GPU, where each of a block's 16 threads holds one lane."""

from __future__ import annotations

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

from auxnav.simulator.jit import Context

_INT32 = ir.IntType(32)
_BOOL = ir.IntType(1)
_VALUE_AND_PREDICATE = ir.LiteralStructType([_INT32, _BOOL])

_MEMBER_MASK = _INT32(0xFFFF)
_SHUFFLE_BY_INDEX = _INT32(0)
_SHUFFLE_LAST_LANE = _INT32(31)
_VOTE_BALLOT = _INT32(3)


def is_gpu_target(context: Context) -> bool:
    return context.target.__name__ == "CUDA"


def emit_call(builder: IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic `name`."""
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_lane_index(builder: IRBuilder) -> ir.Value:
    return emit_call(builder, "llvm.nvvm.read.ptx.sreg.tid.x", _INT32)


def emit_broadcast(builder: IRBuilder, value: ir.Value, lane_index: ir.Value) -> ir.Value:
    """Return the 32-bit `value` of the thread `lane_index` in every thread."""
    operands = builder.bitcast(value, _INT32), builder.trunc(lane_index, _INT32), _SHUFFLE_LAST_LANE
    result = emit_call(
        builder, "llvm.nvvm.shfl.sync.i32", _VALUE_AND_PREDICATE, _MEMBER_MASK, _SHUFFLE_BY_INDEX, *operands
    )
    return builder.bitcast(builder.extract_value(result, 0), value.type)


def emit_ballot(builder: IRBuilder, condition: ir.Value) -> ir.Value:
    """Return an int32 with one bit set for each thread whose `condition` is true."""
    result = emit_call(
        builder, "llvm.nvvm.vote.sync", _VALUE_AND_PREDICATE, _MEMBER_MASK, _VOTE_BALLOT, condition
    )
    return builder.extract_value(result, 0)


def emit_barrier(builder: IRBuilder) -> None:
    emit_call(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), _MEMBER_MASK)
