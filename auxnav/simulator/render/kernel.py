"""The render kernel. A CPU thread, or a block of 16 GPU threads, renders one viewport at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.common.array_namespace import Array
from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.render.bvh import Bvh
from auxnav.simulator.render.cylinders import render_cylinder
from auxnav.simulator.render.instance_pass import render_instances
from auxnav.simulator.render.materials import ShadingData
from auxnav.simulator.render.rasterizer import rasterize_stage
from auxnav.simulator.render.shading import shade_tile
from auxnav.simulator.render.simd import maximum, where
from auxnav.simulator.render.simd_memory import TILE_SIZE, load_lanes, store_tile
from auxnav.simulator.render.vectors import Matrix, clamp_value, read_matrix, read_vector
from auxnav.simulator.render.viewport import FAR_INVERSE_DEPTH, Viewport, compute_tile_rays, count_tiles
from auxnav.simulator.scene_table import get_scene_arrays, is_skipped

# Rows of each camera in `cameras`.
CAMERA_POSITION = 0
VIEW_MATRIX = 1  # Three rows.
RAY_BASIS = 4  # The three columns of the view matrix's inverse.
CAMERA_ROW_COUNT = 7


class RenderScratch(NamedTuple):
    """Working memory, with one row for each thread."""

    inverse_depths: Array  # (threads, tiles, LANE_COUNT) float32
    fragments: Array  # (threads, tiles, LANE_COUNT) int32, with 0 tiles if only depth is rendered
    stacks: Array  # (threads, entries) of STACK_ENTRY_DTYPE


@device_function
def _write_depth(
    viewport: Viewport, min_depth_m: float, max_depth_m: float, image: np.ndarray, top: int, left: int
) -> None:
    """Write depth as habitat-lab does: [min_depth_m, max_depth_m] maps to [0, 1], and the background is 0."""
    column_count = count_tiles(viewport.width)
    for row in range(count_tiles(viewport.height)):
        for column in range(column_count):
            inverse_depth = load_lanes(viewport.inverse_depths, row * column_count + column)
            depth = clamp_value((1 / inverse_depth - min_depth_m) * (1 / (max_depth_m - min_depth_m)), 0, 1)
            pixels = where(inverse_depth > FAR_INVERSE_DEPTH, depth, 0)
            store_tile(image, top + row * TILE_SIZE, left + column * TILE_SIZE, pixels)


@device_function
def _write_rgb(
    viewport: Viewport, shading_data: ShadingData, ray_basis: Matrix, image: np.ndarray, top: int, left: int
) -> None:
    """Shade the stage's fragments, and write them with the already shaded ones. The background is black."""
    column_count = count_tiles(viewport.width)
    for row in range(count_tiles(viewport.height)):
        for column in range(column_count):
            x, y = compute_tile_rays(viewport, row, column)
            tile_index = row * column_count + column
            inverse_depth = load_lanes(viewport.inverse_depths, tile_index)
            fragments = load_lanes(viewport.fragments, tile_index)
            colors = shade_tile(
                shading_data, maximum(fragments, 0), viewport.camera_position, ray_basis, x, y, inverse_depth
            )
            colors = where(fragments < 0, -1 - fragments, colors)
            pixels = where(inverse_depth > FAR_INVERSE_DEPTH, colors, 0)
            store_tile(image, top + row * TILE_SIZE, left + column * TILE_SIZE, pixels)


@inline_device_function
def _count_viewports(pixel_count: int, viewport_size: int) -> int:
    return (pixel_count + viewport_size - 1) // viewport_size


def render_viewports(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    bvh_prototype: Bvh,
    bvh_pointers: np.ndarray,
    shading_prototype: ShadingData,
    shading_pointers: np.ndarray,
    cameras: np.ndarray,
    cylinders: np.ndarray,
    image_size: tuple[int, int],
    pixel_stride: int,
    viewport_size: int,
    depth_range_m: tuple[float, float],
    scratch: RenderScratch,
    rgb_images: np.ndarray,
    depth_images: np.ndarray,
    *instance_arguments: Array,
) -> None:
    """Render one chunk of the viewports of N images.

    Args:
        cameras: (N, CAMERA_ROW_COUNT, 3) float32, in the world frame.
        cylinders: The result of `build_cylinder_table`.
        image_size: The (width, height) in rendered pixels. Each is the central camera pixel of a
            `pixel_stride` × `pixel_stride` block.
        viewport_size: The side length of the squares into which each image is split.
        rgb_images, depth_images: The outputs, padded to whole tiles. A disabled sensor's has no rows.
        instance_arguments: The prototype and pointer table of `MeshInstances`, or nothing. In that case numba
            omits the instance pass, so scenes without objects use neither time nor GPU registers for it.
    """
    inverse_depths = scratch.inverse_depths[thread_index]
    fragments = scratch.fragments[thread_index]
    stack = scratch.stacks[thread_index]
    width, height = image_size
    first_pixel_offset = pixel_stride // 2
    column_count = _count_viewports(width, viewport_size)
    viewports_per_image = column_count * _count_viewports(height, viewport_size)
    for viewport_index in range(chunk_index, len(cameras) * viewports_per_image, chunk_count):
        image_index = viewport_index // viewports_per_image
        if is_skipped(bvh_pointers, image_index):
            continue
        top = viewport_index % viewports_per_image // column_count * viewport_size
        left = viewport_index % column_count * viewport_size
        camera = cameras[image_index]
        principal_point = (
            (width / 2 - left) * pixel_stride - first_pixel_offset,
            (height / 2 - top) * pixel_stride - first_pixel_offset,
        )
        viewport = Viewport(
            read_vector(camera, int64(CAMERA_POSITION)),
            read_matrix(camera, int64(VIEW_MATRIX)),
            min(viewport_size, width - left),
            min(viewport_size, height - top),
            pixel_stride,
            principal_point,
            inverse_depths,
            fragments,
        )
        rasterize_stage(get_scene_arrays(bvh_prototype, bvh_pointers, image_index), viewport, stack)
        ray_basis = read_matrix(camera, int64(RAY_BASIS))
        if len(instance_arguments) == 2:
            instances = get_scene_arrays(instance_arguments[0], instance_arguments[1], image_index)
            shading_data = get_scene_arrays(shading_prototype, shading_pointers, image_index)
            bvh = get_scene_arrays(bvh_prototype, bvh_pointers, image_index)
            render_instances(instances, bvh, shading_data, viewport, ray_basis, stack)
        for cylinder_index in range(cylinders.shape[1]):
            render_cylinder(viewport, ray_basis, cylinders[image_index, cylinder_index])
        if len(depth_images):
            _write_depth(viewport, depth_range_m[0], depth_range_m[1], depth_images[image_index], top, left)
        if len(rgb_images):
            shading_data = get_scene_arrays(shading_prototype, shading_pointers, image_index)
            _write_rgb(viewport, shading_data, ray_basis, rgb_images[image_index], top, left)
