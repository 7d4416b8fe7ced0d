"""Runs the render kernel's GPU lowering on 16 CPU threads that synchronize only at warp instructions.

It replaces the data model of `SimdVector`, so it must run in its own process. Its argument is a pickled test
case, and it prints the number of image values that differ from the expected ones.
"""

import ctypes
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.extending import models, register_model

from auxnav.simulator import cuda as launcher
from auxnav.simulator.interface import ObjectInstances
from auxnav.simulator.jit import LANE_COUNT
from auxnav.simulator.render import warp
from auxnav.simulator.render.simd import SimdVector
from tests.helpers.scene_files import make_renderer

INT32 = ir.IntType(32)
BARRIER_TIMEOUT_SECONDS = 60

emit_llvm_call = warp.emit_call
thread_state = threading.local()
lane_values = [0] * LANE_COUNT
exchanged_values = []


def publish_values():
    exchanged_values[:] = lane_values


barrier = threading.Barrier(LANE_COUNT, publish_values, BARRIER_TIMEOUT_SECONDS)


def exchange_values(value):
    """Wait for all lanes, and return the `value` of each."""
    lane_values[thread_state.lane_index] = value
    barrier.wait()
    return exchanged_values


def compute_ballot(condition, _):
    return sum(bit << lane_index for lane_index, bit in enumerate(exchange_values(condition)))


CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.c_int32)
CALLBACKS_BY_SYMBOL = {
    "emulated_lane_index": CALLBACK_TYPE(lambda *_: thread_state.lane_index),
    "emulated_shuffle": CALLBACK_TYPE(lambda value, source_lane: exchange_values(value)[source_lane]),
    "emulated_ballot": CALLBACK_TYPE(compute_ballot),
}


def emit_emulated_call(builder, name, return_type, *arguments):
    """Emit a callback for an NVVM intrinsic, and any other intrinsic unchanged."""
    if not name.startswith("llvm.nvvm."):
        return emit_llvm_call(builder, name, return_type, *arguments)
    if name.endswith("tid.x"):
        return emit_llvm_call(builder, "emulated_lane_index", INT32, INT32(0), INT32(0))
    if "shfl" in name:
        result = emit_llvm_call(builder, "emulated_shuffle", INT32, *arguments[2:4])
    else:  # A barrier is a ballot whose result is unused.
        condition = builder.zext(arguments[2], INT32) if "vote" in name else INT32(0)
        result = emit_llvm_call(builder, "emulated_ballot", INT32, condition, INT32(0))
    return None if "bar.warp" in name else builder.insert_value(return_type(None), result, 0)


def launch_single_block(function, _, arguments, uses_simd):
    """Replace `launch_kernel`: run all the work as one chunk on one block."""
    assert uses_simd
    kernel = numba.njit(function, nogil=True, error_model="numpy")
    arguments = launcher.convert_argument(arguments)

    def run_lane(lane_index):
        thread_state.lane_index = lane_index
        kernel(0, 0, 1, *arguments)

    with ThreadPoolExecutor(LANE_COUNT) as pool:
        list(pool.map(run_lane, range(LANE_COUNT)))


class ScalarLaneModel(models.PrimitiveModel):
    def __init__(self, manager, vector_type):
        super().__init__(manager, vector_type, manager.lookup(vector_type.dtype).get_value_type())


def install_emulator():
    for symbol, callback in CALLBACKS_BY_SYMBOL.items():
        binding.add_symbol(symbol, ctypes.cast(callback, ctypes.c_void_p).value)
    register_model(SimdVector)(ScalarLaneModel)
    warp.emit_call = emit_emulated_call
    warp.is_gpu_target = lambda context: True
    launcher.launch_kernel = launch_single_block


def main():
    install_emulator()
    scene, camera, arguments, objects, expected = pickle.loads(Path(sys.argv[1]).read_bytes())
    object_models, *object_arrays = objects
    objects = ObjectInstances(object_models, *map(torch.from_numpy, object_arrays))
    renderer = make_renderer([scene], camera, ("rgb", "depth"))
    images = renderer.render(*map(torch.from_numpy, arguments), objects)
    print(sum(int(np.sum(images[sensor].numpy() != expected[sensor])) for sensor in expected))


if __name__ == "__main__":
    main()
