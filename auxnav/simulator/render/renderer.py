"""Renders a batch of cameras in many scenes with one kernel launch, on the CPU or on a GPU."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numba
import numpy as np
from numpy.typing import DTypeLike

from auxnav.common.array_namespace import Array, Device, get_array_namespace
from auxnav.configs.edition import Camera
from auxnav.configs.sensors import CameraProjection
from auxnav.simulator.array_backend import cast_array, get_device, invalidate_cuda_graphs, make_zeros
from auxnav.simulator.interface import ObjectInstances
from auxnav.simulator.jit import LANE_COUNT, ParallelKernel
from auxnav.simulator.render.bvh import Bvh
from auxnav.simulator.render.cylinders import CYLINDER_ROW_COUNT, build_cylinder_table
from auxnav.simulator.render.instances import ROOT_NODE, MeshInstances
from auxnav.simulator.render.kernel import CAMERA_ROW_COUNT, RenderScratch, render_viewports
from auxnav.simulator.render.materials import ShadingData
from auxnav.simulator.render.simd_memory import TILE_SIZE
from auxnav.simulator.render.traversal import STACK_ENTRY_DTYPE
from auxnav.simulator.scene_table import SceneTable

# On a GPU, each image is split into square viewports of this size, so that a small batch has high occupancy.
GPU_VIEWPORT_SIZE = 32
MAX_GPU_BLOCKS = 1 << 15  # Each block has about 10 KB of scratch memory.

_RENDER_KERNEL = ParallelKernel(render_viewports, uses_simd=True)
_DTYPES_BY_SENSOR = {"rgb": np.uint8, "depth": np.float32}
_CHANNEL_COUNTS_BY_SENSOR = {"rgb": 3, "depth": 1}
_CACHE_LINE_BYTES = 64


class Renderer:
    """Renders `sensors`, a subset of "rgb" and "depth", in the scenes that `add_scene` has registered."""

    def __init__(self, camera: Camera, sensors: Collection[str]) -> None:
        self._camera = camera
        self._projection = CameraProjection(camera)
        self._sensors = sensors
        self._pixel_stride = 1
        self._bvhs: SceneTable[Bvh] = SceneTable()
        self._shading_data: SceneTable[ShadingData] = SceneTable()
        self._instances: SceneTable[MeshInstances] = SceneTable()
        self._has_instances = False  # Stays true after the scene is removed.
        self._max_stack_size = 0
        self._scratch_by_device: dict[Device, RenderScratch] = {}

    def add_scene(
        self, scene_index: int, bvh: Bvh, shading_data: ShadingData, instances: MeshInstances
    ) -> None:
        self._bvhs[scene_index] = bvh
        self._shading_data[scene_index] = shading_data
        self._instances[scene_index] = instances
        root_indices = np.unique([0, *instances.meshes[:, ROOT_NODE]])
        stack_size = _compute_stack_size(bvh.children, root_indices)
        if len(instances.meshes):
            self._has_instances = True
            stack_size += _compute_stack_size(instances.children, np.zeros(1, int))
        if stack_size > self._max_stack_size:
            self._max_stack_size = stack_size
            self._scratch_by_device = {}

    def remove_scene(self, scene_index: int) -> None:
        del self._bvhs[scene_index]
        del self._shading_data[scene_index]
        del self._instances[scene_index]

    def set_pixel_stride(self, stride: int) -> None:
        """Render only `image[stride // 2 :: stride, stride // 2 :: stride]`. `stride` must divide H and W."""
        self._pixel_stride = stride
        self._scratch_by_device = {}

    def set_enabled_sensors(self, sensors: Collection[str]) -> None:
        """Render only `sensors`. "rgb" requires scenes that were added with their shading data."""
        self._sensors = sensors
        self._scratch_by_device = {}

    def render(
        self, scene_indices: Array, positions: Array, yaws: Array, objects: ObjectInstances | None = None
    ) -> dict[str, Array]:
        """Return (N, H, W, 3) uint8 "rgb" and (N, H, W, 1) normalized "depth", on the arguments' device.

        `positions` (N, 3) and `yaws` (N,) are the agents' poses in the world frame.
        """
        if not self._sensors:
            return {}
        image_count = len(scene_indices)
        device = get_device(scene_indices)
        height = self._camera.height // self._pixel_stride
        width = self._camera.width // self._pixel_stride
        padded_shape = _pad_to_tiles(height), _pad_to_tiles(width)
        if device is None:
            viewport_size = max(padded_shape)
            thread_count = numba.get_num_threads()
        else:
            viewport_size = GPU_VIEWPORT_SIZE
            viewports_per_image = math.prod(math.ceil(length / viewport_size) for length in padded_shape)
            thread_count = min(image_count * viewports_per_image, MAX_GPU_BLOCKS)
        tile_count = math.prod(min(length, viewport_size) for length in padded_shape) // LANE_COUNT
        if objects is None:
            cylinders = make_zeros((image_count, 0, CYLINDER_ROW_COUNT, 3), np.float32, device)
        else:
            cylinders = build_cylinder_table(objects)
        images = self._allocate_images(image_count, padded_shape, device)
        _RENDER_KERNEL(
            device,
            thread_count,
            *self._bvhs.get_kernel_arguments(scene_indices),
            *self._shading_data.get_kernel_arguments(scene_indices),
            _build_camera_table(self._projection, positions, yaws),
            cylinders,
            (width, height),
            self._pixel_stride,
            viewport_size,
            (self._camera.min_depth, self._camera.max_depth),
            self._reserve_scratch(device, thread_count, tile_count),
            images["rgb"],
            images["depth"],
            *(self._instances.get_kernel_arguments(scene_indices) if self._has_instances else ()),
        )
        if padded_shape == (height, width):
            return {sensor: images[sensor] for sensor in self._sensors}
        return {
            sensor: cast_array(images[sensor][:, :height, :width], _DTYPES_BY_SENSOR[sensor])
            for sensor in self._sensors
        }

    def _allocate_images(self, image_count: int, shape: tuple[int, int], device: Device) -> dict[str, Array]:
        """Allocate both sensors' outputs, with no rows for a disabled one. On a GPU, skipped rows stay 0."""
        images = {}
        for sensor, dtype in _DTYPES_BY_SENSOR.items():
            row_count = image_count if sensor in self._sensors else 0
            batch_shape = row_count, *shape, _CHANNEL_COUNTS_BY_SENSOR[sensor]
            if device is None:
                images[sensor] = np.empty(batch_shape, dtype)
            else:
                images[sensor] = make_zeros(batch_shape, dtype, device)
        return images

    def _reserve_scratch(self, device: Device, thread_count: int, tile_count: int) -> RenderScratch:
        """Return the scratch memory on `device`, reallocated if it has fewer than `thread_count` rows."""
        scratch = self._scratch_by_device.get(device)
        if scratch is None or len(scratch.inverse_depths) < thread_count:
            invalidate_cuda_graphs(device)
            fragment_tile_count = tile_count if "rgb" in self._sensors else 0
            stack_size = self._max_stack_size + LANE_COUNT  # The padding prevents false sharing.
            scratch = RenderScratch(
                _allocate_tile_buffers(thread_count, tile_count, np.float32, device),
                _allocate_tile_buffers(thread_count, fragment_tile_count, np.int32, device),
                make_zeros((thread_count, stack_size), STACK_ENTRY_DTYPE, device),
            )
            self._scratch_by_device[device] = scratch
        return scratch


def _pad_to_tiles(pixel_count: int) -> int:
    return pixel_count + -pixel_count % TILE_SIZE


def _compute_stack_size(node_children: np.ndarray, root_indices: np.ndarray) -> int:
    """Return an upper bound on the stack entries of a traversal from any one of `root_indices`."""
    node_indices = root_indices
    level_count = 0
    while len(node_indices):
        children = node_children[node_indices]
        node_indices = children[children > 0]
        level_count += 1
    return level_count * (LANE_COUNT - 1) + 1


def _allocate_tile_buffers(thread_count: int, tile_count: int, dtype: DTypeLike, device: Device) -> Array:
    """Return (threads, tiles, LANE_COUNT) zeros. On the CPU, each tile is aligned to one cache line."""
    shape = thread_count, tile_count, LANE_COUNT
    if device is not None:
        return make_zeros(shape, dtype, device)
    element_count = math.prod(shape)
    buffer = np.zeros(element_count + LANE_COUNT, dtype)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + element_count].reshape(shape)


def _build_camera_table(projection: CameraProjection, positions: Array, yaws: Array) -> Array:
    """Return the kernel's (N, CAMERA_ROW_COUNT, 3) float32 positions, view matrices and ray bases."""
    xp = get_array_namespace(yaws)
    focal_length_px = projection.focal_length_px
    x, y, z = cast_array(positions, float).T
    sin_yaw = xp.sin(yaws)
    cos_yaw = xp.cos(yaws)
    zero = xp.zeros_like(yaws)
    forward = -sin_yaw, zero, -cos_yaw
    view_down: Sequence[Array] = zero, zero - focal_length_px, zero
    ray_down: Sequence[Array] = zero, zero - 1 / focal_length_px, zero
    if pitch_rad := math.radians(projection.camera.pitch_deg):
        cos_pitch = math.cos(pitch_rad)
        sin_pitch = math.sin(pitch_rad)
        forward = -sin_yaw * cos_pitch, zero + sin_pitch, -cos_yaw * cos_pitch
        down = -sin_yaw * sin_pitch, zero - cos_pitch, -cos_yaw * sin_pitch
        view_down = tuple(component * focal_length_px for component in down)
        ray_down = tuple(component / focal_length_px for component in down)
    camera_position = x, y + projection.camera.mount_height_m, z
    view_matrix = (
        (cos_yaw * focal_length_px, zero, -sin_yaw * focal_length_px),
        view_down,
        forward,
    )
    ray_basis = (
        (cos_yaw / focal_length_px, zero, -sin_yaw / focal_length_px),
        ray_down,
        forward,
    )
    components = [component for row in (camera_position, *view_matrix, *ray_basis) for component in row]
    return cast_array(xp.stack(components).T, np.float32).reshape(-1, CAMERA_ROW_COUNT, 3)
