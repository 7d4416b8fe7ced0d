"""The stack of a front-to-back BVH traversal, with frustum culling and occlusion culling."""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import inline_device_function
from auxnav.simulator.render.bvh import BOX_ROW_COUNT, HALF_SIZE_ROW
from auxnav.simulator.render.simd import (
    Value,
    count_trailing_zeros,
    extract_lane,
    movemask,
    synchronize_lanes,
)
from auxnav.simulator.render.simd_memory import load_lanes
from auxnav.simulator.render.viewport import (
    NEAR_PLANE_M,
    Viewport,
    count_tiles,
    load_view_points,
    project_box,
)

STACK_ENTRY_DTYPE = np.dtype(
    [
        ("child", np.int32),  # As in `Bvh.children`.
        ("min_depth", np.float32),
        # The inclusive tile bounds of the child's box.
        ("left", np.int32),
        ("right", np.int32),
        ("top", np.int32),
        ("bottom", np.int32),
    ],
    align=True,
)


@inline_device_function
def _copy_entry(source: Value, target: Value) -> None:
    """Copy each field separately, because NVVM copies a whole record byte by byte."""
    target.child = source.child
    target.min_depth = source.min_depth
    target.left = source.left
    target.right = source.right
    target.top = source.top
    target.bottom = source.bottom


@inline_device_function
def push_children(
    boxes: np.ndarray,
    children: np.ndarray,
    node_index: int,
    viewport: Viewport,
    stack: np.ndarray,
    stack_size: int,
) -> int:
    """Push the node's children that are in the view frustum, the nearest on top. Return the stack's size."""
    centers = load_view_points(viewport, boxes, node_index * BOX_ROW_COUNT)
    row = node_index * BOX_ROW_COUNT + HALF_SIZE_ROW
    half_sizes = load_lanes(boxes, row), load_lanes(boxes, row + 1), load_lanes(boxes, row + 2)
    (left, right, top, bottom), min_depths, is_in_frustum = project_box(viewport, centers, half_sizes)
    lane_mask = movemask((half_sizes[0] >= 0) & is_in_frustum)
    base_size = stack_size
    while lane_mask:
        lane_index = count_trailing_zeros(lane_mask)
        lane_mask &= lane_mask - 1
        min_depth = extract_lane(min_depths, lane_index)

        # Insertion sort among this node's children.
        entry_index = stack_size
        synchronize_lanes()
        while entry_index > base_size and stack[entry_index - 1].min_depth < min_depth:
            _copy_entry(stack[entry_index - 1], stack[entry_index])
            entry_index -= 1
            synchronize_lanes()

        entry = stack[entry_index]
        entry.child = children[node_index, lane_index]
        entry.min_depth = min_depth
        entry.left = extract_lane(left, lane_index)
        entry.right = extract_lane(right, lane_index)
        entry.top = extract_lane(top, lane_index)
        entry.bottom = extract_lane(bottom, lane_index)
        stack_size += 1
    return stack_size


@inline_device_function
def _is_occluded(viewport: Viewport, entry: Value) -> bool:
    max_inverse_depth = np.float32(1) / max(entry.min_depth, NEAR_PLANE_M)
    column_count = count_tiles(viewport.width)
    for row in range(entry.top, entry.bottom + 1):
        for tile_index in range(row * column_count + entry.left, row * column_count + entry.right + 1):
            if movemask(load_lanes(viewport.inverse_depths, tile_index) < max_inverse_depth):
                return False
    return True


@inline_device_function
def pop_occluded_entries(viewport: Viewport, stack: np.ndarray, stack_size: int, base_size: int) -> int:
    """Return the stack's size without the occluded entries on its top, but at least `base_size`."""
    while stack_size > base_size and _is_occluded(viewport, stack[stack_size - 1]):
        stack_size -= 1
    return stack_size
