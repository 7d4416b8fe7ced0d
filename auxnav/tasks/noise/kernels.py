"""The kernels of the RGB and depth noise models.

Noise belongs to the pixels of the edition's camera. An output pixel stands for one of them, whose index is
its random counter, so a subsampled frame equals the same pixels of the full frame.

The unit of work is a run of consecutive pixels in one row: a whole row on the CPU, and one pixel on a GPU.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.common.array_namespace import Array
from auxnav.simulator.jit import inline_device_function, int64
from auxnav.tasks.noise.random_keys import derive_key_in_kernel

QUANTILE_BITS = 16  # A normal sample is a table lookup, which is fast and equal on all devices.
REDWOOD_RANGE_M = np.float32(10)  # From this depth on, the sensor has no reading.

_QUANTILE_MASK = (1 << QUANTILE_BITS) - 1
_HALF = np.float32(0.5)
_MAX_LEVEL = np.float32(255)
_ZERO = np.float32(0)
_ONE = np.float32(1)
_JITTER_PX = np.float32(0.25)
_MIN_DIVISOR = np.float32(1e-5)
_LAST_RANGE_INDEX = 4
# Disparity is in eighths of a pixel: it is this constant divided by the depth in meters.
_DISPARITY_AT_ONE_METER = np.float32(8 * 35.130)
_DISPARITY_DEVIATION = np.float32(8 * 0.027778)


class AxisIndices(NamedTuple):
    """Int64 index tables for the rows, or for the columns."""

    camera_indices: Array  # By output pixel: the camera pixel that it stands for.
    input_indices: Array  # By camera pixel: the rendered pixel that contains it.
    cell_indices: Array  # By camera pixel: the cell of the calibration table.


@inline_device_function
def _sample_normal(quantiles: np.ndarray, bits: int, sample_index: int) -> np.float32:
    """Return one of the four independent standard normal samples in 64 random `bits`."""
    return quantiles[(bits >> (sample_index * QUANTILE_BITS)) & _QUANTILE_MASK]


@inline_device_function
def _count_runs(outputs: np.ndarray, run_length: int) -> int:
    return outputs.shape[0] * outputs.shape[1] * (outputs.shape[2] // run_length)


@inline_device_function
def _locate_run(outputs: np.ndarray, run_length: int, run_index: int) -> tuple[int, int, int]:
    """Return the run's image, row and first column."""
    height = outputs.shape[1]
    width = outputs.shape[2]
    pixel_index = run_index * run_length
    return pixel_index // (height * width), pixel_index // width % height, pixel_index % width


def add_gaussian_noise(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    images: np.ndarray,
    keys: np.ndarray,
    quantiles: np.ndarray,
    rows: AxisIndices,
    columns: AxisIndices,
    run_length: int,
    outputs: np.ndarray,
    level_moments: np.ndarray,
) -> None:
    """Write noisy (N, H, W, 3) uint8 `outputs`, which are clipped and rounded down.

    `level_moments` is the (256, 2) float32 mean and standard deviation for each value in `images`.
    """
    camera_width = len(columns.input_indices)
    for run_index in range(chunk_index, _count_runs(outputs, run_length), chunk_count):
        image_index, row, first_column = _locate_run(outputs, run_length, run_index)
        key = keys[image_index]
        camera_row = rows.camera_indices[row]
        input_row = images[image_index, rows.input_indices[camera_row]]
        output_row = outputs[image_index, row]
        for column in range(first_column, first_column + run_length):
            camera_column = columns.camera_indices[column]
            input_column = columns.input_indices[camera_column]
            bits = derive_key_in_kernel(key, camera_row * camera_width + camera_column)
            for channel in range(3):
                level = input_row[input_column, channel]
                noise = level_moments[level, 1] * _sample_normal(quantiles, bits, channel)
                output_row[column, channel] = int64(
                    min(max(level_moments[level, 0] + noise, _ZERO), _MAX_LEVEL)
                )


@inline_device_function
def _jitter_pixel(axis: AxisIndices, camera_index: int, sample: np.float32) -> int:
    position = np.float32(camera_index) + sample * _JITTER_PX + _HALF
    return min(int64(max(position, _ZERO)), len(axis.input_indices) - 1)


@inline_device_function
def _measure_depth(depth_m: np.float32, divisors: np.ndarray, sample: np.float32) -> np.float32:
    """Distort `depth_m` by a cell's `divisors` for 1, 3, 5, 7 and 9 m, and quantize its noisy disparity."""
    if not _ZERO < depth_m < REDWOOD_RANGE_M:
        return _ZERO
    position = (depth_m + _ONE) * _HALF
    upper_index = int64(position)
    weight = position - np.float32(upper_index)
    lower_divisor = divisors[max(upper_index - 1, 0)]
    divisor = (_ONE - weight) * lower_divisor + weight * divisors[min(upper_index, _LAST_RANGE_INDEX)]
    if divisor < _MIN_DIVISOR:
        return _ZERO
    disparity = int64(_DISPARITY_AT_ONE_METER * divisor / depth_m + sample * _DISPARITY_DEVIATION + _HALF)
    return _DISPARITY_AT_ONE_METER / np.float32(disparity) if disparity > 0 else _ZERO


def add_redwood_noise(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    images: np.ndarray,
    keys: np.ndarray,
    quantiles: np.ndarray,
    rows: AxisIndices,
    columns: AxisIndices,
    run_length: int,
    outputs: np.ndarray,
    table: np.ndarray,
    depth_range_m: tuple[float, float],
) -> None:
    """Apply the depth noise of Choi, Zhou and Koltun (2015), with the (80, 80, 5) calibration `table`.

    `images` are (N, H, W, 1) fractions of REDWOOD_RANGE_M, and `outputs` are normalized to `depth_range_m`.
    """
    camera_width = len(columns.input_indices)
    min_depth_m = np.float32(depth_range_m[0])
    span_m = np.float32(depth_range_m[1] - depth_range_m[0])
    for run_index in range(chunk_index, _count_runs(outputs, run_length), chunk_count):
        image_index, row, first_column = _locate_run(outputs, run_length, run_index)
        key = keys[image_index]
        image = images[image_index]
        output_row = outputs[image_index, row]
        camera_row = rows.camera_indices[row]
        for column in range(first_column, first_column + run_length):
            camera_column = columns.camera_indices[column]
            bits = derive_key_in_kernel(key, camera_row * camera_width + camera_column)
            y = _jitter_pixel(rows, camera_row, _sample_normal(quantiles, bits, int64(0)))
            x = _jitter_pixel(columns, camera_column, _sample_normal(quantiles, bits, int64(1)))
            # The sensor has half the camera's resolution, so it reads only even pixels.
            depth_m = image[rows.input_indices[y & ~1], columns.input_indices[x & ~1], 0] * REDWOOD_RANGE_M
            divisors = table[rows.cell_indices[y], columns.cell_indices[x]]
            measured_m = _measure_depth(depth_m, divisors, _sample_normal(quantiles, bits, int64(2)))
            output_row[column, 0] = min(max((measured_m - min_depth_m) / span_m, _ZERO), _ONE)
