"""A float32 matrix product for compiled code, whose left operand is addressed through offset tables.

Element (i, k) of the left operand is `left[row_offsets[i] + inner_offsets[k]]`. The patches of an image are
therefore a matrix without a copy, and exchanging the two tables transposes it. The right operand is stored
as panels of PANEL_WIDTH columns, with the shape (panel count, inner size, PANEL_WIDTH).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils, types
from numba.core.typing import Signature
from torch import Tensor
from torch.nn import functional

from auxnav.simulator.jit import LANE_COUNT, Context, Intrinsic, IrValues, device_function, intrinsic
from auxnav.simulator.render.simd import SimdVector, emit_conversion
from auxnav.training.cpu_kernels.vectors import VECTOR_TYPE, emit_load, emit_store

PANEL_WIDTH = LANE_COUNT
NO_MINIMUM = np.float32(-np.inf)
# A large tile has 12 AVX2 accumulators, which leaves 4 registers for the operands.
LARGE_TILE_ROWS = 6
SMALL_TILE_ROWS = 4


def pack_panels(matrix: Tensor) -> np.ndarray:
    """Return the panels of an (inner size, column count) `matrix`. The last one is padded with zeros."""
    matrix = matrix.detach()
    if matrix.shape[1] % PANEL_WIDTH:
        matrix = functional.pad(matrix, (0, -matrix.shape[1] % PANEL_WIDTH))
    return matrix.unflatten(1, (-1, PANEL_WIDTH)).transpose(0, 1).contiguous().numpy()


@device_function
def multiply_matrices(
    left: np.ndarray,
    row_offsets: np.ndarray,
    inner_offsets: np.ndarray,
    panels: np.ndarray,
    addend: np.ndarray,
    minimum: np.float32,
    output: np.ndarray,
) -> None:
    """Set the first `len(row_offsets)` rows of `output` to `max(left × panels + addend, minimum)`.

    `addend` and `output` are 2-D, with PANEL_WIDTH columns for each panel. `addend` may be `output` itself,
    or one row that is broadcast. All arrays are C-contiguous, and no index is checked.
    """
    arrays = left, row_offsets, inner_offsets, panels, addend, output
    for panel_index in range(len(panels)):
        first_row = 0
        while first_row < len(row_offsets):
            remaining_rows = len(row_offsets) - first_row
            if remaining_rows <= SMALL_TILE_ROWS or remaining_rows == 2 * SMALL_TILE_ROWS:
                _multiply_small_tile(arrays, panel_index, first_row, minimum)
                first_row += SMALL_TILE_ROWS
            else:
                _multiply_large_tile(arrays, panel_index, first_row, minimum)
                first_row += LARGE_TILE_ROWS


def _create_tile_intrinsic(tile_rows: int) -> Any:  # noqa: ANN401 (numba's intrinsics have no type)
    """Return an intrinsic that computes `tile_rows` rows of one panel, with the sums in registers."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        array_values, panel_index, first_row, minimum = values
        left, row_offsets, inner_offsets, panels, addend, output = (
            context.make_array(array_type)(context, builder, builder.extract_value(array_values, index))
            for index, array_type in enumerate(signature.args[0])
        )
        index_type = first_row.type
        panel_width = index_type(PANEL_WIDTH)

        def get_size(array: Any, axis: int) -> ir.Value:  # noqa: ANN401
            return builder.extract_value(array.shape, axis)

        def clamp_row(row: ir.Value, array: Any) -> ir.Value:  # noqa: ANN401
            last_row = builder.sub(get_size(array, 0), index_type(1))
            return builder.select(builder.icmp_signed("<", row, last_row), row, last_row)

        def compute_offset(array: Any, row: ir.Value, column: ir.Value) -> ir.Value:  # noqa: ANN401
            return builder.add(builder.mul(row, get_size(array, 1)), column)

        def broadcast_scalar(scalar: ir.Value) -> ir.Value:
            return emit_conversion(context, builder, scalar, types.float32, SimdVector(types.float32))

        def load_element(pointer: ir.Value, index: ir.Value) -> ir.Value:
            return builder.load(builder.gep(pointer, [index]))

        # A partial tile repeats its last row. Every load precedes every store, so the copies are equal.
        rows = [clamp_row(builder.add(first_row, index_type(row)), row_offsets) for row in range(tile_rows)]
        row_pointers = [builder.gep(left.data, [load_element(row_offsets.data, row)]) for row in rows]
        column = builder.mul(panel_index, panel_width)
        sums = []
        for row in rows:
            offset = compute_offset(addend, clamp_row(row, addend), column)
            sums.append(cgutils.alloca_once_value(builder, emit_load(builder, addend.data, offset)))

        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(VECTOR_TYPE, [VECTOR_TYPE] * 3), f"llvm.fmuladd.v{PANEL_WIDTH}f32"
        )
        with cgutils.for_range(builder, get_size(inner_offsets, 0)) as loop:
            offset = compute_offset(panels, column, builder.mul(loop.index, panel_width))
            right = emit_load(builder, panels.data, offset)
            inner_offset = load_element(inner_offsets.data, loop.index)
            for row_pointer, row_sum in zip(row_pointers, sums, strict=True):
                factor = broadcast_scalar(load_element(row_pointer, inner_offset))
                builder.store(builder.call(multiply_add, [factor, right, builder.load(row_sum)]), row_sum)

        minimums = broadcast_scalar(minimum)
        for row, row_sum in zip(rows, sums, strict=True):
            total = builder.load(row_sum)
            total = builder.select(builder.fcmp_ordered("<", total, minimums), minimums, total)  # Keeps NaN.
            emit_store(builder, output.data, compute_offset(output, row, column), total)
        return context.get_dummy_value()

    @intrinsic
    def multiply_tile(
        _: Context,
        arrays: types.Tuple,
        panel_index: types.Type,
        first_row: types.Type,
        minimum: types.Type,
    ) -> Intrinsic:
        assert all(array.layout == "C" for array in arrays), f"expected C-contiguous arrays: {arrays}"
        return types.none(arrays, types.intp, types.intp, types.float32), emit_ir

    return multiply_tile


_multiply_large_tile = _create_tile_intrinsic(LARGE_TILE_ROWS)
_multiply_small_tile = _create_tile_intrinsic(SMALL_TILE_ROWS)
