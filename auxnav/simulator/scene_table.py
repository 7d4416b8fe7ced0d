"""Passes many scenes to one kernel, as a table of pointers to each scene's own arrays.

Adding or removing a scene therefore copies no other scene.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import types
from numba.core.typing import Signature
from numba.extending import overload

from auxnav.common.array_namespace import Array, Device, is_on_host
from auxnav.simulator.array_backend import invalidate_cuda_graphs, to_device
from auxnav.simulator.jit import Context, Intrinsic, IrValues, inline_device_function, intrinsic

# A pointer table is (rows, _FIELD_COUNT, _ENTRY_SIZE) int64: the address and the length of each array.
_FIELD_COUNT = 4
_ADDRESS, _LENGTH = range(2)
_ENTRY_SIZE = 2
_ABSENT = -1

_INT64 = ir.IntType(64)


class _DeviceTable(NamedTuple):
    device: Device
    prototype: tuple
    pointer_table: Array


class SceneTable[Arrays: tuple]:
    """Maps scene indices to named tuples of four arrays. Between scenes, only the first axes may differ."""

    def __init__(self) -> None:
        self._arrays_by_scene: dict[int, Arrays] = {}
        self._prototype: tuple = ()
        self._pointer_table = _create_pointer_table(0)
        self._device_arrays_by_scene: dict[int, list[Array]] = {}
        self._device_table: _DeviceTable | None = None

    def __len__(self) -> int:
        return len(self._arrays_by_scene)

    def __getitem__(self, scene_index: int) -> Arrays:
        return self._arrays_by_scene[scene_index]

    def __setitem__(self, scene_index: int, arrays: Arrays) -> None:
        fields = [np.ascontiguousarray(field) for field in arrays]
        if not self._prototype:
            single_rows = [np.zeros((1, *field.shape[1:]), field.dtype) for field in fields]
            self._prototype = type(arrays)(*single_rows)
        for field, expected in zip(fields, self._prototype, strict=True):
            assert (field.dtype, field.shape[1:]) == (expected.dtype, expected.shape[1:])
        if scene_index >= len(self._pointer_table) - 1:
            self._pointer_table = np.concatenate([self._pointer_table, _create_pointer_table(scene_index)])
        self._arrays_by_scene[scene_index] = type(arrays)(*fields)
        self._pointer_table[scene_index] = [(field.ctypes.data, len(field)) for field in fields]
        self._invalidate_device_copy(scene_index)

    def __delitem__(self, scene_index: int) -> None:
        del self._arrays_by_scene[scene_index]
        self._pointer_table[scene_index] = _ABSENT
        self._invalidate_device_copy(scene_index)

    def get_kernel_arguments(self, scene_indices: Array) -> tuple[tuple, Array]:
        """Return the `prototype` and `pointer_table` of `get_scene_arrays`, for (N,) `scene_indices`.

        For a tensor, both are on its device, and scenes that are not yet there are uploaded.
        """
        if is_on_host(scene_indices):
            pointer_table = self._pointer_table[np.asarray(scene_indices, np.int64)]
            assert pointer_table.min(initial=0) > _ABSENT
            return self._prototype, pointer_table
        if self._device_table is None or self._device_table.device != scene_indices.device:
            self._device_table = self._upload_scenes(scene_indices.device)
        return self._device_table.prototype, self._device_table.pointer_table[scene_indices]

    def _invalidate_device_copy(self, scene_index: int) -> None:
        if self._device_table is not None:
            invalidate_cuda_graphs(self._device_table.device)
        self._device_arrays_by_scene.pop(scene_index, None)
        self._device_table = None

    def _upload_scenes(self, device: Device) -> _DeviceTable:
        pointer_table = self._pointer_table.copy()
        for scene_index, fields in self._arrays_by_scene.items():
            device_arrays = self._device_arrays_by_scene.get(scene_index)
            if device_arrays is None or device_arrays[0].device != device:
                device_arrays = [to_device(field.reshape(-1).view(np.uint8), device) for field in fields]
                self._device_arrays_by_scene[scene_index] = device_arrays
            pointer_table[scene_index, :, _ADDRESS] = [array.data_ptr() for array in device_arrays]
        prototype = type(self._prototype)(*(to_device(field, device) for field in self._prototype))
        return _DeviceTable(device, prototype, to_device(pointer_table, device))


def _create_pointer_table(scene_count: int) -> np.ndarray:
    """Return a table of absent scenes. The extra last row stays absent, for `SKIPPED_SCENE`, which is -1."""
    return np.full((scene_count + 1, _FIELD_COUNT, _ENTRY_SIZE), _ABSENT, np.int64)


@inline_device_function
def is_skipped(pointer_table: np.ndarray, row: int) -> bool:
    return pointer_table[row, 0, _LENGTH] == _ABSENT


def get_scene_arrays[Arrays: tuple](prototype: Arrays, pointer_table: np.ndarray, row: int) -> Arrays:
    """Return the scene of batch row `row`, with the array types of `prototype`. Compiled code only."""
    raise NotImplementedError("get_scene_arrays is only available in compiled code")


@overload(get_scene_arrays, inline="always")
def _overload_get_scene_arrays(prototype: types.NamedTuple, pointer_table: Array, row: int) -> Callable:
    tuple_class = prototype.instance_class

    # numba requires the annotations of both functions to be equal.
    def view_arrays(prototype: types.NamedTuple, pointer_table: Array, row: int) -> tuple:
        return tuple_class(
            _view_array(prototype[0], pointer_table, row, 0),
            _view_array(prototype[1], pointer_table, row, 1),
            _view_array(prototype[2], pointer_table, row, 2),
            _view_array(prototype[3], pointer_table, row, 3),
        )

    return view_arrays


@intrinsic
def _view_array(
    _: Context, prototype: types.Array, pointer_table: types.Array, row: types.Type, field_index: types.Type
) -> Intrinsic:
    """Return a non-owning array like `prototype`, with the address and length in `pointer_table`."""

    def emit_ir(context: Context, builder: IRBuilder, signature: Signature, values: IrValues) -> ir.Value:
        array = context.make_array(prototype)(context, builder, values[0])
        table = context.make_array(pointer_table)(context, builder, values[1])
        entry_index = builder.add(builder.mul(values[2], _INT64(_FIELD_COUNT)), values[3])
        offset = builder.mul(entry_index, _INT64(_ENTRY_SIZE))
        address = builder.load(builder.gep(table.data, [builder.add(offset, _INT64(_ADDRESS))]))
        length = builder.load(builder.gep(table.data, [builder.add(offset, _INT64(_LENGTH))]))
        array.data = builder.inttoptr(address, array.data.type)
        array.shape = builder.insert_value(array.shape, length, 0)
        array.nitems = builder.mul(array.nitems, length)
        array.meminfo = array.meminfo.type(None)
        array.parent = array.parent.type(None)
        return array._getvalue()

    return prototype(prototype, pointer_table, types.int64, types.int64), emit_ir
