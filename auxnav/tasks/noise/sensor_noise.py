"""Applies an edition's RGB and depth noise to the frames of any backend, on the CPU or on a GPU."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import DTypeLike

from auxnav.common.array_namespace import Array, Device
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.sensors import normalize_depth
from auxnav.simulator.array_backend import cast_array, invalidate_cuda_graphs, make_zeros, to_device
from auxnav.simulator.jit import ParallelKernel
from auxnav.tasks.noise.kernels import (
    QUANTILE_BITS,
    REDWOOD_RANGE_M,
    AxisIndices,
    add_gaussian_noise,
    add_redwood_noise,
)
from auxnav.tasks.noise.random_keys import DEPTH_STREAM, RGB_STREAM, NoiseKeys
from auxnav.tasks.noise.redwood_table import CALIBRATED_SHAPE, CELL_COUNT, load_redwood_table

_GAUSSIAN_KERNEL = ParallelKernel(add_gaussian_noise)
_REDWOOD_KERNEL = ParallelKernel(add_redwood_noise)
_MAX_THREAD_COUNT = 1 << 18
_LEVEL_COUNT = 256
_MOMENT_QUANTILE_STRIDE = 16


class SensorNoise:
    """The noise of those `sensors` that have a model in `edition`.

    `camera` is the edition's at any resolution. A smaller one gets the noise that an agent's resizing leaves
    of the full frame's: RGB noise is averaged, and depth noise is point-sampled.

    Attributes:
        render_camera: The camera of the simulator. Depth noise precedes clipping, so its range may differ.
        depth_table_name: The `RedwoodTable.name` in use, if depth is noisy.
    """

    def __init__(
        self, edition: Edition, camera: Camera, sensors: Collection[str], keys: NoiseKeys, device: Device
    ) -> None:
        from scipy.special import ndtri  # Other editions do not import SciPy.

        self._camera = camera
        self._full_camera = edition.camera
        self._keys = keys
        self._device = device
        self._noisy_sensors = [key for key in edition.noise.noisy_sensors if key in sensors]
        quantile_count = 1 << QUANTILE_BITS
        quantiles = ndtri((np.arange(quantile_count) + 0.5) / quantile_count).astype(np.float32)
        self._quantiles = to_device(quantiles, device)
        self.render_camera = camera
        self.depth_table_name: str | None = None
        if "rgb" in self._noisy_sensors:
            pixel_count = edition.camera.width * edition.camera.height / (camera.width * camera.height)
            moments = _compute_level_moments(edition.noise.rgb_intensity, pixel_count, quantiles)
            self._level_moments = to_device(moments, device)
        if "depth" in self._noisy_sensors:
            table = load_redwood_table()
            self.depth_table_name = table.name
            self._depth_table = to_device(table.arrange_cells(edition.noise.depth), device)
            self.render_camera = camera.model_copy(
                update={"min_depth": 0.0, "max_depth": float(REDWOOD_RANGE_M)}
            )
        self.set_pixel_stride(1)

    def set_pixel_stride(self, stride: int) -> None:
        """Return only `image[stride // 2 :: stride, stride // 2 :: stride]` of each full input frame."""
        self._pixel_stride = stride
        axes = zip(
            (self._camera.height, self._camera.width),
            (self._full_camera.height, self._full_camera.width),
            CALIBRATED_SHAPE,
            strict=True,
        )
        self._rows, self._columns = (_build_axis_indices(*sizes, stride, self._device) for sizes in axes)
        invalidate_cuda_graphs(self._device)

    def get_true_depth(self, depth: Array) -> Array:
        """Normalize a frame of `render_camera` to the edition's range, without noise."""
        if self.render_camera == self._camera:
            return depth
        return normalize_depth(depth * self.render_camera.max_depth, self._camera)

    def add_noise(self, images: dict[str, Array], env_indices: Array, step_counts: Array) -> dict[str, Array]:
        """Return the observed images, for the frames of `render_camera` after `step_counts` (N,) actions."""
        noisy_images = {}
        for sensor, frames in images.items():
            dtype = np.uint8 if sensor == "rgb" else np.float32
            if sensor not in self._noisy_sensors:
                pixels = slice(self._pixel_stride // 2, None, self._pixel_stride)
                noisy_images[sensor] = cast_array(frames[:, pixels, pixels], dtype)
            elif sensor == "rgb":
                keys = self._keys.derive_step_keys(env_indices, step_counts, RGB_STREAM)
                noisy_images[sensor] = self._run_kernel(
                    _GAUSSIAN_KERNEL, frames, keys, dtype, self._level_moments
                )
            else:
                keys = self._keys.derive_step_keys(env_indices, step_counts, DEPTH_STREAM)
                depth_range_m = (float(self._camera.min_depth), float(self._camera.max_depth))
                noisy_images[sensor] = self._run_kernel(
                    _REDWOOD_KERNEL, frames, keys, dtype, self._depth_table, depth_range_m
                )
        return noisy_images

    def _run_kernel(
        self, kernel: ParallelKernel, frames: Array, keys: Array, dtype: DTypeLike, *model_arguments: object
    ) -> Array:
        shape = len(frames), len(self._rows.camera_indices), len(self._columns.camera_indices)
        outputs = make_zeros((*shape, frames.shape[3]), dtype, self._device)
        run_length = shape[2] if self._device is None else 1
        thread_count = min(math.prod(shape) // run_length, _MAX_THREAD_COUNT)
        arguments = frames, keys, self._quantiles, self._rows, self._columns, run_length, outputs
        kernel(self._device, thread_count, *arguments, *model_arguments)
        return outputs


def _build_axis_indices(
    rendered_size: int, camera_size: int, calibrated_size: int, stride: int, device: Device
) -> AxisIndices:
    rendered_indices = np.arange(stride // 2, rendered_size, stride)
    camera_indices = np.arange(camera_size)
    calibrated_indices = (camera_indices / max(camera_size - 1, 1) * (calibrated_size - 1) + 0.5).astype(int)
    tables = (
        (2 * rendered_indices + 1) * camera_size // (2 * rendered_size),
        (2 * camera_indices + 1) * rendered_size // (2 * camera_size),
        calibrated_indices // (calibrated_size // CELL_COUNT),
    )
    return AxisIndices(*(to_device(table, device) for table in tables))


def _compute_level_moments(intensity: float, pixel_count: float, quantiles: np.ndarray) -> np.ndarray:
    """Return the `level_moments` of `add_gaussian_noise`, for means of `pixel_count` camera pixels.

    Clipping biases dark and bright pixels toward gray, and averaging does not remove that bias.
    """
    levels = np.arange(_LEVEL_COUNT)
    deviation = intensity * (_LEVEL_COUNT - 1)
    if pixel_count <= 1:
        return np.stack([levels, np.full(_LEVEL_COUNT, deviation)], 1).astype(np.float32)
    noise = deviation * quantiles[_MOMENT_QUANTILE_STRIDE // 2 :: _MOMENT_QUANTILE_STRIDE]
    samples = np.floor(levels[:, None] + noise).clip(0, _LEVEL_COUNT - 1)
    # The kernel rounds down, so the added half keeps the mean.
    return np.stack([samples.mean(1) + 0.5, samples.std(1) / math.sqrt(pixel_count)], 1).astype(np.float32)
