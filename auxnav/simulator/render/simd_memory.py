"""Loads, stores and gathers of SIMD vectors. Arrays must be C-contiguous, with 4-byte elements."""

from __future__ import annotations

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import types
from numba.core.typing import Signature

from auxnav.simulator.jit import LANE_COUNT, Context, Intrinsic, IrValues, intrinsic
from auxnav.simulator.render import warp
from auxnav.simulator.render.simd import (
    INT32,
    SimdVector,
    broadcast_types,
    emit_conversion,
    emit_shuffle,
    is_float,
)

TILE_SIZE = 4  # A vector of pixels is a TILE_SIZE × TILE_SIZE square, in row-major order.

_INT8 = ir.IntType(8)
_ELEMENT_BYTES = 4
_RGB_CHANNEL_COUNT = 3


def _emit_element_pointer(
    context: Context, builder: IRBuilder, array_type: types.Array, array: ir.Value, flat_index: ir.Value
) -> ir.Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [flat_index])


def _emit_row_pointer(
    context: Context, builder: IRBuilder, array_type: types.Array, array: ir.Value, row: ir.Value
) -> ir.Value:
    """Return a pointer to a row of LANE_COUNT elements, or on a GPU to this thread's element of the row."""
    flat_index = builder.mul(row, row.type(LANE_COUNT))
    row_start = _emit_element_pointer(context, builder, array_type, array, flat_index)
    if warp.is_gpu_target(context):
        return builder.gep(row_start, [warp.emit_lane_index(builder)])
    return builder.bitcast(row_start, context.get_value_type(SimdVector(array_type.dtype)).as_pointer())


@intrinsic
def load_lanes(_: Context, array: types.Array, row: types.Type) -> Intrinsic:
    """Return `array.reshape(-1, LANE_COUNT)[row]` as a vector."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        return builder.load(_emit_row_pointer(context, builder, array, *values), align=_ELEMENT_BYTES)

    return SimdVector(array.dtype)(array, types.intp), emit_ir


@intrinsic
def store_lanes(_: Context, array: types.Array, row: types.Type, value: types.Type) -> Intrinsic:
    """Set `array.reshape(-1, LANE_COUNT)[row] = value`."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        vector = emit_conversion(context, builder, values[2], value, SimdVector(array.dtype))
        pointer = _emit_row_pointer(context, builder, array, values[0], values[1])
        builder.store(vector, pointer, align=_ELEMENT_BYTES)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), emit_ir


@intrinsic
def gather_lanes(_: Context, array: types.Array, flat_index: types.Type) -> Intrinsic:
    """Return `array.flat[flat_index]`, for a scalar index or a vector of indices."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        if not isinstance(flat_index, SimdVector) or warp.is_gpu_target(context):
            return builder.load(_emit_element_pointer(context, builder, array, *values))
        vector = ir.Constant(context.get_value_type(signature.return_type), None)
        for lane_index in map(INT32, range(LANE_COUNT)):
            element_index = builder.extract_element(values[1], lane_index)
            pointer = _emit_element_pointer(context, builder, array, values[0], element_index)
            vector = builder.insert_element(vector, builder.load(pointer), lane_index)
        return vector

    return broadcast_types(flat_index, dtype=array.dtype)(array, flat_index), emit_ir


@intrinsic
def store_tile(
    _: Context, image: types.Array, top: types.Type, left: types.Type, pixels: SimdVector
) -> Intrinsic:
    """Write a tile of floats into an (H, W, 1) `image`, or of packed colors into an (H, W, 3) uint8 one."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        width = builder.extract_value(context.make_array(image)(context, builder, values[0]).shape, 1)
        channel_count = width.type(_RGB_CHANNEL_COUNT if image.dtype == types.uint8 else 1)
        pixel_index = builder.add(builder.mul(values[1], width), values[2])
        flat_index = builder.mul(pixel_index, channel_count)
        first_pixel = _emit_element_pointer(context, builder, image, values[0], flat_index)
        emit_stores = _emit_tile_pixel if warp.is_gpu_target(context) else _emit_tile_rows
        emit_stores(builder, first_pixel, builder.mul(width, channel_count), values[3])
        return context.get_dummy_value()

    return types.none(image, types.intp, types.intp, pixels), emit_ir


def _emit_tile_rows(
    builder: IRBuilder, first_pixel: ir.Value, row_stride: ir.Value, pixels: ir.Value
) -> None:
    """Store a vector of 4×4 depths or packed colors. `row_stride` counts the image's elements."""
    channel_count = 1 if is_float(pixels) else _RGB_CHANNEL_COUNT
    lane_stride = 1 if is_float(pixels) else _ELEMENT_BYTES
    if not is_float(pixels):
        pixels = builder.bitcast(pixels, ir.VectorType(_INT8, _ELEMENT_BYTES * LANE_COUNT))
    for row in range(TILE_SIZE):
        indices = [
            (row * TILE_SIZE + column) * lane_stride + channel
            for column in range(TILE_SIZE)
            for channel in range(channel_count)
        ]
        elements = emit_shuffle(builder, pixels, indices)
        row_start = builder.gep(first_pixel, [builder.mul(row_stride, row_stride.type(row))])
        builder.store(elements, builder.bitcast(row_start, elements.type.as_pointer()), align=1)


def _emit_tile_pixel(
    builder: IRBuilder, first_pixel: ir.Value, row_stride: ir.Value, pixel: ir.Value
) -> None:
    """Store one GPU thread's lane of a tile: a depth or a packed color."""
    lane_index = warp.emit_lane_index(builder)
    row = builder.zext(builder.udiv(lane_index, INT32(TILE_SIZE)), row_stride.type)
    column = builder.urem(lane_index, INT32(TILE_SIZE))
    row_start = builder.gep(first_pixel, [builder.mul(row, row_stride)])
    if is_float(pixel):
        builder.store(pixel, builder.gep(row_start, [column]))
        return
    pixel_start = builder.gep(row_start, [builder.mul(column, INT32(_RGB_CHANNEL_COUNT))])
    for channel in range(_RGB_CHANNEL_COUNT):
        channel_value = builder.trunc(builder.lshr(pixel, INT32(_INT8.width * channel)), _INT8)
        builder.store(channel_value, builder.gep(pixel_start, [INT32(channel)]))
