"""A numba type for SIMD vectors of 16 lanes, with arithmetic and cross-lane operations.

numba auto-vectorizes only simple loops, so the renderer uses explicit vectors, which LLVM lowers to the CPU's
instruction set. On a GPU, 16 threads run the same code and each holds one lane (`warp.py`), so both devices
share one rasterizer. Operators and elementwise functions also accept scalars, and broadcast them. Floats are
float32 and integers are int32.

Multiplications and additions are never fused: the edge functions of two triangles must be exact negatives
along their shared edge.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import types
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from auxnav.simulator.jit import LANE_COUNT, Context, Intrinsic, IrValues, intrinsic
from auxnav.simulator.render import warp

type Value = Any  # In compiled code, a scalar or a SIMD vector.
type _Emitter = Callable[..., ir.Value]

INT32 = ir.IntType(32)


class SimdVector(types.Type):
    """The numba type of LANE_COUNT values of `dtype`."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"SimdVector({dtype})")


@register_model(SimdVector)
class _CpuVectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: SimdVector) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, LANE_COUNT))


def broadcast_types(*operands: types.Type, dtype: types.Type | None = None) -> types.Type:
    """Return a vector type if any of `operands` is one, else a scalar type. A None `dtype` is inferred."""
    if dtype is None:
        dtypes = [operand.dtype if isinstance(operand, SimdVector) else operand for operand in operands]
        if any(isinstance(operand_dtype, types.Float) for operand_dtype in dtypes):
            dtype = types.float32
        elif all(isinstance(operand_dtype, types.Boolean) for operand_dtype in dtypes):
            dtype = types.boolean
        else:
            dtype = types.int32
    return SimdVector(dtype) if any(isinstance(operand, SimdVector) for operand in operands) else dtype


def is_float(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element", value.type), ir.FloatType)


def emit_shuffle(builder: IRBuilder, vector: ir.Value, indices: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(indices)), indices))


def emit_conversion(
    context: Context, builder: IRBuilder, value: ir.Value, source_type: types.Type, target_type: types.Type
) -> ir.Value:
    """Cast `value` to `target_type`, and broadcast it if only `target_type` is a vector."""
    if not isinstance(target_type, SimdVector):
        return context.cast(builder, value, source_type, target_type)
    llvm_type = context.get_value_type(target_type)
    if isinstance(source_type, SimdVector):
        if source_type == target_type:
            return value
        return builder.fptosi(value, llvm_type) if is_float(value) else builder.sitofp(value, llvm_type)
    scalar = context.cast(builder, value, source_type, target_type.dtype)
    if warp.is_gpu_target(context):
        return scalar
    vector = builder.insert_element(ir.Constant(llvm_type, None), scalar, INT32(0))
    return emit_shuffle(builder, vector, [0] * LANE_COUNT)


def _wrap_with_broadcast(emit_operation: _Emitter) -> _Emitter:
    """Return a numba lowering that calls `emit_operation(builder, *operands)` with operands of one type."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        common_type = broadcast_types(*signature.args)
        operands = [
            emit_conversion(context, builder, value, value_type, common_type)
            for value, value_type in zip(values, signature.args, strict=True)
        ]
        return emit_operation(builder, *operands)

    return emit_ir


def _register_operator(
    function: Callable[..., object], emit_operation: _Emitter, result_dtype: types.Type | None = None
) -> None:
    """Overload the binary operator `function` for operands of which at least one is a vector."""

    def infer_result_type(a: types.Type, b: types.Type) -> types.Type | None:
        return broadcast_types(a, b, dtype=result_dtype) if SimdVector in (type(a), type(b)) else None

    type_callable(function)(lambda context: infer_result_type)
    for operand_types in ((SimdVector, SimdVector), (SimdVector, types.Number), (types.Number, SimdVector)):
        lower_builtin(function, *operand_types)(_wrap_with_broadcast(emit_operation))


def _make_arithmetic_emitter(integer_opcode: str, float_opcode: str) -> _Emitter:
    def emit_arithmetic(builder: IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, float_opcode if is_float(a) else integer_opcode)(a, b)

    return emit_arithmetic


def _make_comparison_emitter(predicate: str) -> _Emitter:
    def emit_comparison(builder: IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.fcmp_ordered(predicate, a, b) if is_float(a) else builder.icmp_signed(predicate, a, b)

    return emit_comparison


# The `IRBuilder` method for integers and for floats. "" marks an unsupported dtype.
_OPCODES_BY_OPERATOR: dict[Callable[..., object], tuple[str, str]] = {
    operator.add: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.truediv: ("", "fdiv"),
    operator.and_: ("and_", ""),
    operator.or_: ("or_", ""),
    operator.lshift: ("shl", ""),
    operator.rshift: ("ashr", ""),
}
_PREDICATES_BY_OPERATOR: dict[Callable[..., object], str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}
for _function, _opcodes in _OPCODES_BY_OPERATOR.items():
    _register_operator(_function, _make_arithmetic_emitter(*_opcodes))
for _function, _predicate in _PREDICATES_BY_OPERATOR.items():
    _register_operator(_function, _make_comparison_emitter(_predicate), types.boolean)


def _define_extremum(predicate: str) -> Callable[[Value, Value], Value]:
    """Return an intrinsic that selects `a` where `a <predicate> b`, else `b`. NaN therefore selects `b`."""
    emit_comparison = _make_comparison_emitter(predicate)

    def emit_selection(builder: IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(emit_comparison(builder, a, b), a, b)

    return intrinsic(lambda _, a, b: (broadcast_types(a, b)(a, b), _wrap_with_broadcast(emit_selection)))


def _define_llvm_function(name: str) -> Callable[[Value], Value]:
    def emit_llvm_call(builder: IRBuilder, value: ir.Value) -> ir.Value:
        vector_prefix = f"v{LANE_COUNT}" if isinstance(value.type, ir.VectorType) else ""
        return warp.emit_call(builder, f"llvm.{name}.{vector_prefix}f32", value.type, value)

    return intrinsic(lambda _, value: (broadcast_types(value)(value), _wrap_with_broadcast(emit_llvm_call)))


def _define_conversion(dtype: types.Type) -> Callable[[Value], Value]:
    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        return emit_conversion(context, builder, values[0], signature.args[0], signature.return_type)

    return intrinsic(lambda _, value: (broadcast_types(value, dtype=dtype)(value), emit_ir))


# Elementwise functions, with NumPy's names.
minimum = _define_extremum("<")
maximum = _define_extremum(">")
floor = _define_llvm_function("floor")
sqrt = _define_llvm_function("sqrt")
to_int = _define_conversion(types.int32)
to_float = _define_conversion(types.float32)


@intrinsic
def where(_: Context, condition: types.Type, a: types.Type, b: types.Type) -> Intrinsic:
    result_type = broadcast_types(condition, a, b)

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        if_true = emit_conversion(context, builder, values[1], signature.args[1], result_type)
        if_false = emit_conversion(context, builder, values[2], signature.args[2], result_type)
        return builder.select(values[0], if_true, if_false)

    return result_type(condition, a, b), emit_ir


@intrinsic
def bitcast_to_int(_: Context, value: types.Type) -> Intrinsic:
    """Reinterpret the bits of a float32 `value` as int32."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return broadcast_types(value, dtype=types.int32)(value), emit_ir


@intrinsic
def get_lane_indices(_: Context) -> Intrinsic:
    """Return the vector (0, 1, ..., LANE_COUNT - 1)."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        if warp.is_gpu_target(context):
            return warp.emit_lane_index(builder)
        return ir.Constant(ir.VectorType(INT32, LANE_COUNT), list(range(LANE_COUNT)))

    return SimdVector(types.int32)(), emit_ir


@intrinsic
def extract_lane(_: Context, vector: SimdVector, lane_index: types.Type) -> Intrinsic:
    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        if warp.is_gpu_target(context):
            return warp.emit_broadcast(builder, *values)
        return builder.extract_element(*values)

    return vector.dtype(vector, lane_index), emit_ir


@intrinsic
def movemask(_: Context, condition: types.Type) -> Intrinsic:
    """Return an int64 with one bit set for each lane in which `condition` is true, as in SSE."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        if not isinstance(condition, SimdVector):
            lane_mask = values[0]
        elif warp.is_gpu_target(context):
            lane_mask = warp.emit_ballot(builder, values[0])
        else:
            lane_mask = builder.bitcast(values[0], ir.IntType(LANE_COUNT))
        return builder.zext(lane_mask, ir.IntType(64))

    return types.int64(condition), emit_ir


@intrinsic
def count_trailing_zeros(_: Context, lane_mask: types.Type) -> Intrinsic:
    """Return the index of the lowest set bit of `lane_mask`, which must not be 0."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        return builder.cttz(values[0], ir.IntType(1)(True))

    return lane_mask(lane_mask), emit_ir


@intrinsic
def synchronize_lanes(_: Context) -> Intrinsic:
    """Emit a warp barrier on a GPU, where all 16 threads write each scalar that a CPU writes once."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        if warp.is_gpu_target(context):
            warp.emit_barrier(builder)
        return context.get_dummy_value()

    return types.none(), emit_ir
