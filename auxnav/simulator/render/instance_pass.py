"""Renders a scene's mesh instances over its rasterized stage, front to back.

Each instance is rasterized and shaded with the camera transformed into its frame, so no mesh is copied.
"""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.render.bvh import Bvh
from auxnav.simulator.render.instances import (
    FIRST_TRIANGLE,
    IS_MIRRORED,
    ROOT_NODE,
    TO_OBJECT_ROWS,
    TO_WORLD_COLUMNS,
    TRANSLATION,
    MeshInstances,
)
from auxnav.simulator.render.materials import ShadingData
from auxnav.simulator.render.rasterizer import rasterize_mesh
from auxnav.simulator.render.shading import shade_tile
from auxnav.simulator.render.simd import count_trailing_zeros, extract_lane, movemask, where
from auxnav.simulator.render.simd_memory import load_lanes, store_lanes
from auxnav.simulator.render.traversal import pop_occluded_entries, push_children
from auxnav.simulator.render.vectors import (
    Matrix,
    read_matrix,
    read_vector,
    subtract_vectors,
    transform_vector,
)
from auxnav.simulator.render.viewport import ScreenBounds, Viewport, compute_tile_rays, count_tiles


@inline_device_function
def _transform_basis(matrix: Matrix, basis: Matrix) -> Matrix:
    """Multiply each of the three vectors in `basis` by `matrix`."""
    return (
        transform_vector(matrix, basis[0]),
        transform_vector(matrix, basis[1]),
        transform_vector(matrix, basis[2]),
    )


@inline_device_function
def _transform_viewport(viewport: Viewport, transform: np.ndarray) -> Viewport:
    """Return `viewport` with its camera in the frame of the instance that has this `transform`."""
    camera_offset = subtract_vectors(viewport.camera_position, read_vector(transform, TRANSLATION))
    return Viewport(
        transform_vector(read_matrix(transform, TO_OBJECT_ROWS), camera_offset),
        _transform_basis(read_matrix(transform, TO_WORLD_COLUMNS), viewport.view_matrix),
        viewport.width,
        viewport.height,
        viewport.pixel_stride,
        viewport.principal_point,
        viewport.inverse_depths,
        viewport.fragments,
    )


@device_function
def _shade_instance(
    viewport: Viewport,
    shading_data: ShadingData,
    ray_basis: Matrix,
    tile_bounds: ScreenBounds,
    first_triangle_index: int,
) -> None:
    """Replace the instance's triangle indices within `tile_bounds` by shaded colors.

    The stage's indices are below `first_triangle_index`, and earlier instances are already shaded.
    """
    left, right, top, bottom = tile_bounds
    column_count = count_tiles(viewport.width)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            tile_index = row * column_count + column
            fragments = load_lanes(viewport.fragments, tile_index)
            is_covered = fragments >= first_triangle_index
            lane_mask = movemask(is_covered)
            if lane_mask:
                # Uncovered lanes repeat a covered lane's triangle, so that every gather is in bounds.
                covered_triangle_index = extract_lane(fragments, count_trailing_zeros(lane_mask))
                triangle_indices = where(is_covered, fragments, covered_triangle_index)
                x, y = compute_tile_rays(viewport, row, column)
                inverse_depth = load_lanes(viewport.inverse_depths, tile_index)
                colors = shade_tile(
                    shading_data, triangle_indices, viewport.camera_position, ray_basis, x, y, inverse_depth
                )
                store_lanes(viewport.fragments, tile_index, where(is_covered, -1 - colors, fragments))


@device_function
def render_instances(
    instances: MeshInstances,
    bvh: Bvh,
    shading_data: ShadingData,
    viewport: Viewport,
    ray_basis: Matrix,
    stack: np.ndarray,
) -> None:
    """Traverse the top-level BVH, and rasterize and shade each instance that is not culled."""
    if not len(instances.boxes):
        return
    stack_size = push_children(instances.boxes, instances.children, int64(0), viewport, stack, int64(0))
    stack_size = pop_occluded_entries(viewport, stack, stack_size, int64(0))
    while stack_size:
        stack_size -= 1
        entry = stack[stack_size]
        child = int64(entry.child)
        tile_bounds = entry.left, entry.right, entry.top, entry.bottom  # The next push overwrites `entry`.
        if child >= 0:
            stack_size = push_children(
                instances.boxes, instances.children, child, viewport, stack, stack_size
            )
        else:
            mesh = instances.meshes[~child]
            transform = instances.transforms[~child]
            local_viewport = _transform_viewport(viewport, transform)
            root_index = int64(mesh[ROOT_NODE])
            rasterize_mesh(bvh, root_index, int64(mesh[IS_MIRRORED]), local_viewport, stack, stack_size)
            if len(viewport.fragments):
                local_basis = _transform_basis(read_matrix(transform, TO_OBJECT_ROWS), ray_basis)
                _shade_instance(local_viewport, shading_data, local_basis, tile_bounds, mesh[FIRST_TRIANGLE])
        stack_size = pop_occluded_entries(viewport, stack, stack_size, int64(0))
