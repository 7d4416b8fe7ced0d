"""A 16-wide bounding volume hierarchy with 16 triangles per leaf, built with the surface area heuristic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from auxnav.simulator.jit import LANE_COUNT, compile_kernel, device_function, int64

BOX_ROW_COUNT = 6  # The center's x, y and z, then the half-size's.
HALF_SIZE_ROW = 3
VERTEX_ROW_COUNT = 9  # The x, y and z of each of three vertices.

_BOX_PADDING_M = 1e-4
# Each side of a split gets about 1 / 32 of the triangles or more, which bounds the depth for any mesh.
_MAX_SPLIT_IMBALANCE = 32

type _IndexRange = tuple[int, int]  # The start and the exclusive end of a range of the sorted triangles.


class Bvh(NamedTuple):
    """Nodes and leaves in structure-of-arrays layout, so that each row loads as one SIMD vector.

    Attributes:
        boxes: (nodes, BOX_ROW_COUNT, 16) float32 bounds of each child. An unused child's half-size is -1.
        children: (nodes, 16) int32: a node index, or `~leaf_index`. Node 0 is the root.
        vertices: (leaves, VERTEX_ROW_COUNT, 16) float32. Unused lanes hold degenerate triangles.
        triangle_indices: (leaves, 16) int32 indices into the mesh's triangles.
    """

    boxes: np.ndarray
    children: np.ndarray
    vertices: np.ndarray
    triangle_indices: np.ndarray


class _SplitScratch(NamedTuple):
    """Arrays with one element for each triangle."""

    partitioned_order: np.ndarray
    is_in_first_half: np.ndarray
    costs: np.ndarray


def build_bvh(triangles: np.ndarray) -> Bvh:
    """Build a BVH over (T, 3, 3) float32 `triangles`. Every leaf but the last is full."""
    triangle_count = len(triangles)
    a, b, c = triangles.swapaxes(0, 1)
    low = np.minimum(np.minimum(a, b), c)
    high = np.maximum(np.maximum(a, b), c)
    bounds = np.concatenate([low, high], axis=1)
    # Size is a fourth split axis, so that floors and walls do not inflate the boxes of small triangles.
    orders = np.argsort(np.vstack([(low + high).T, (high - low).sum(1)]), axis=1, kind="stable")
    orders = np.ascontiguousarray(orders, np.int32)
    del low, high
    scratch = _SplitScratch(
        np.empty(triangle_count, np.int32), np.empty(triangle_count, np.bool_), np.empty(triangle_count)
    )

    node_ranges = [(0, triangle_count)]
    boxes = []
    children = []
    for node_range in node_ranges:  # Breadth first: the list grows during the iteration.
        child_ranges = _split_node(bounds, orders, node_range, scratch)
        boxes.append(_compute_child_boxes(bounds, orders[0], child_ranges))
        node_children = np.zeros(LANE_COUNT, np.int32)
        for child_index, (start, end) in enumerate(child_ranges):
            if end - start <= LANE_COUNT:
                node_children[child_index] = ~(start // LANE_COUNT)
            else:
                node_children[child_index] = len(node_ranges)
                node_ranges.append((start, end))
        children.append(node_children)

    padding = -triangle_count % LANE_COUNT
    vertices = np.pad(triangles[orders[0]].reshape(-1, VERTEX_ROW_COUNT), ((0, padding), (0, 0)))
    vertices = np.ascontiguousarray(vertices.reshape(-1, LANE_COUNT, VERTEX_ROW_COUNT).swapaxes(1, 2))
    triangle_indices = np.pad(orders[0], (0, padding)).reshape(-1, LANE_COUNT)
    return Bvh(np.array(boxes), np.array(children), vertices, triangle_indices)


def _split_node(
    bounds: np.ndarray, orders: np.ndarray, node_range: _IndexRange, scratch: _SplitScratch
) -> list[_IndexRange]:
    """Split the largest range until there are 16, or each fits in a leaf. Return them in ascending order."""
    child_ranges = [node_range]
    while len(child_ranges) < LANE_COUNT:
        start, end = max(child_ranges, key=lambda child_range: child_range[1] - child_range[0])
        if end - start <= LANE_COUNT:
            break
        split_index = _split_range(bounds, orders, start, end, *scratch)
        child_ranges.remove((start, end))
        child_ranges += [(start, split_index), (split_index, end)]
    return sorted(child_ranges)


def _compute_child_boxes(
    bounds: np.ndarray, order: np.ndarray, child_ranges: list[_IndexRange]
) -> np.ndarray:
    """Return one node's (BOX_ROW_COUNT, 16) boxes, for adjacent `child_ranges` of `order`."""
    node_start = child_ranges[0][0]
    node_end = child_ranges[-1][1]
    node_bounds = bounds[order[node_start:node_end]]
    offsets = [start - node_start for start, _ in child_ranges]
    low = np.minimum.reduceat(node_bounds[:, :3], offsets)
    high = np.maximum.reduceat(node_bounds[:, 3:], offsets)
    boxes = np.full((BOX_ROW_COUNT, LANE_COUNT), -1, np.float32)
    boxes[:, : len(child_ranges)] = np.hstack([(low + high) / 2, (high - low) / 2 + _BOX_PADDING_M]).T
    return boxes


@device_function
def _sweep_split_costs(
    bounds: np.ndarray, order: np.ndarray, first_index: int, count: int, step: int, costs: np.ndarray
) -> None:
    """Compute surface area × triangle count for each prefix (`step=1`) or suffix (`step=-1`) of a range.

    The prefix sweep sets `costs` at the split index after each prefix. The suffix sweep then adds to them.
    """
    min_x = min_y = min_z = np.float32(np.inf)
    max_x = max_y = max_z = np.float32(-np.inf)
    for swept_count in range(1, count):
        index = first_index + (swept_count - 1) * step
        box = bounds[order[index]]
        min_x = min(min_x, box[0])
        min_y = min(min_y, box[1])
        min_z = min(min_z, box[2])
        max_x = max(max_x, box[3])
        max_y = max(max_y, box[4])
        max_z = max(max_z, box[5])
        size_x = max_x - min_x
        size_y = max_y - min_y
        size_z = max_z - min_z
        half_area = size_x * size_y + size_y * size_z + size_z * size_x
        if step > 0:
            costs[index + 1] = half_area * swept_count
        else:
            costs[index] += half_area * swept_count


@compile_kernel
def _split_range(
    bounds: np.ndarray,
    orders: np.ndarray,
    start: int,
    end: int,
    partitioned_order: np.ndarray,
    is_in_first_half: np.ndarray,
    costs: np.ndarray,
) -> int:
    """Return the split index of minimum cost in [start, end), and stably partition all `orders` by it.

    `bounds` is (T, 6) minima and maxima. `orders` is (4, T) triangle indices, sorted along each split axis.
    """
    margin = max((end - start) // (_MAX_SPLIT_IMBALANCE * LANE_COUNT), 1) * LANE_COUNT
    best_axis = 0
    best_split_index = start + margin
    best_cost = np.inf
    for axis in range(len(orders)):
        _sweep_split_costs(bounds, orders[axis], start, end - start, int64(1), costs)
        _sweep_split_costs(bounds, orders[axis], end - 1, end - start, int64(-1), costs)
        for split_index in range(start + margin, end - margin + LANE_COUNT, LANE_COUNT):
            if costs[split_index] < best_cost:
                best_axis = axis
                best_split_index = split_index
                best_cost = costs[split_index]

    for index in range(start, end):
        is_in_first_half[orders[best_axis, index]] = index < best_split_index
    for axis in range(len(orders)):
        order = orders[axis]
        first_half_index = start
        second_half_index = best_split_index
        for index in range(start, end):
            if is_in_first_half[order[index]]:
                partitioned_order[first_half_index] = order[index]
                first_half_index += 1
            else:
                partitioned_order[second_half_index] = order[index]
                second_half_index += 1
        for index in range(start, end):
            order[index] = partitioned_order[index]
    return best_split_index
