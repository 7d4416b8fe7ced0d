"""A* search over the polygon graph, as in Detour's `findPath`.

Nodes are at edge midpoints, so the resulting polygon corridor often does not contain the true shortest path.
SPL is defined by this corridor, so every tie is broken as in Habitat.
"""

from __future__ import annotations

import numpy as np

from auxnav.simulator.jit import device_function, inline_device_function, int64
from auxnav.simulator.navmesh.geometry import (
    HALF,
    INFINITY,
    ONE,
    ZERO,
    Point,
    Record,
    compute_distance,
    get_edge_vertices,
)
from auxnav.simulator.navmesh.serialization import NO_NEIGHBOR, Navmesh

MAX_NODE_COUNT = 2048
NO_NODE = -1
_MAX_CORRIDOR_LENGTH = 256
_HEURISTIC_SCALE = np.float32(0.999)

NODE = np.dtype(
    [
        ("x", "f4"),
        ("y", "f4"),
        ("z", "f4"),
        ("cost", "f4"),  # Path length from the start, in meters.
        ("total_cost", "f4"),  # `cost` plus the heuristic.
        ("polygon_index", "i4"),
        ("parent_index", "i4"),  # A node index, or NO_NODE.
        ("is_queued", "i4"),
    ],
    align=True,
)


@inline_device_function
def find_node(polygon_index: int, nodes: np.ndarray, node_indices: np.ndarray, node_count: int) -> int:
    """Return the index of the polygon's node in `nodes[:node_count]`, or NO_NODE.

    `node_indices` maps polygons to nodes. Stale entries are detected, so it is never cleared between queries.
    """
    node_index = node_indices[polygon_index]
    is_valid = node_index < node_count and nodes[node_index].polygon_index == polygon_index
    return node_index if is_valid else NO_NODE


@inline_device_function
def add_node(
    polygon_index: int, nodes: np.ndarray, node_indices: np.ndarray, node_count: int, position: Point
) -> None:
    """Initialize `nodes[node_count]`. The caller increments `node_count`."""
    node_indices[polygon_index] = node_count
    node = nodes[node_count]
    node.x, node.y, node.z = position
    node.cost = ZERO
    node.total_cost = INFINITY
    node.polygon_index = polygon_index
    node.parent_index = NO_NODE
    node.is_queued = 0


@inline_device_function
def get_portal(polygon: Record, neighbor_index: int) -> tuple[Point, Point]:
    """Return the left and right vertex of the edge that `polygon` shares with polygon `neighbor_index`."""
    edge_index = 0
    while edge_index + 1 < polygon.vertex_count and polygon.neighbors[edge_index] != neighbor_index:
        edge_index += 1
    return get_edge_vertices(polygon, edge_index)


@inline_device_function
def _sift_up(heap: np.ndarray, nodes: np.ndarray, heap_index: int, node_index: int) -> None:
    """Store `node_index` at `heap_index` or at an ancestor, so that `heap` is a min-heap by total cost."""
    while heap_index > 0 and nodes[heap[(heap_index - 1) >> 1]].total_cost > nodes[node_index].total_cost:
        heap[heap_index] = heap[(heap_index - 1) >> 1]
        heap_index = (heap_index - 1) >> 1
    heap[heap_index] = node_index


@inline_device_function
def _pop_heap(heap: np.ndarray, nodes: np.ndarray, remaining_count: int) -> int:
    """Remove and return the node index with the lowest total cost, leaving `remaining_count` entries."""
    root = heap[0]
    heap_index = 0
    child = 1
    while child < remaining_count:
        if child + 1 < remaining_count and nodes[heap[child]].total_cost > nodes[heap[child + 1]].total_cost:
            child += 1
        heap[heap_index] = heap[child]
        heap_index = child
        child = 2 * child + 1
    _sift_up(heap, nodes, heap_index, int(heap[remaining_count]))
    return root


@device_function
def find_corridor(
    navmesh: Navmesh,
    start_polygon_index: int,
    start: Point,
    goal_polygon_index: int,
    goal: Point,
    nodes: np.ndarray,
    node_indices: np.ndarray,
    heap: np.ndarray,
) -> int:
    """Write the corridor's polygon indices, from start to goal, to `heap` and return their count.

    Return 0 if the goal is unreachable, or if MAX_NODE_COUNT or _MAX_CORRIDOR_LENGTH is exceeded.
    """
    node_count = int64(0)
    add_node(start_polygon_index, nodes, node_indices, node_count, start)
    node_count += 1
    nodes[0].total_cost = compute_distance(start, goal) * _HEURISTIC_SCALE
    heap[0] = 0
    heap_size = 1
    while heap_size:
        heap_size -= 1
        node_index = _pop_heap(heap, nodes, heap_size)
        node = nodes[node_index]
        node.is_queued = 0
        if node.polygon_index == goal_polygon_index:
            return _write_corridor(nodes, node_index, heap)

        polygon = navmesh.polygons[node.polygon_index]
        has_parent = node.parent_index >= 0
        parent_polygon_index = int64(nodes[node.parent_index].polygon_index) if has_parent else NO_NEIGHBOR
        for edge_index in range(polygon.vertex_count):
            neighbor_index = int(polygon.neighbors[edge_index])
            if neighbor_index in (NO_NEIGHBOR, parent_polygon_index):
                continue
            successor_index = find_node(neighbor_index, nodes, node_indices, node_count)
            if successor_index < 0:
                if node_count == MAX_NODE_COUNT:
                    return 0
                a, b = get_edge_vertices(polygon, edge_index)
                midpoint = ((a[0] + b[0]) * HALF, (a[1] + b[1]) * HALF, (a[2] + b[2]) * HALF)
                add_node(neighbor_index, nodes, node_indices, node_count, midpoint)
                successor_index = node_count
                node_count += 1

            successor = nodes[successor_index]
            position = (successor.x, successor.y, successor.z)
            cost = node.cost + compute_distance((node.x, node.y, node.z), position)
            heuristic_scale = ONE if neighbor_index == goal_polygon_index else _HEURISTIC_SCALE
            total_cost = cost + compute_distance(position, goal) * heuristic_scale
            if total_cost >= successor.total_cost:
                continue
            successor.parent_index = node_index
            successor.cost = cost
            successor.total_cost = total_cost

            heap_index = 0
            if successor.is_queued:
                while heap[heap_index] != successor_index:
                    heap_index += 1
            else:
                heap_index = heap_size
                heap_size += 1
                successor.is_queued = 1
            _sift_up(heap, nodes, heap_index, successor_index)
    return 0


@inline_device_function
def _write_corridor(nodes: np.ndarray, goal_node_index: int, corridor: np.ndarray) -> int:
    """Follow the parent links from the goal. Return the corridor's length, or 0 if it exceeds the limit."""
    corridor_length = 0
    node_index = goal_node_index
    while node_index >= 0:
        corridor_length += 1
        node_index = nodes[node_index].parent_index
        if corridor_length > _MAX_CORRIDOR_LENGTH:
            return 0
    node_index = goal_node_index
    for offset in range(corridor_length):
        corridor[corridor_length - 1 - offset] = nodes[node_index].polygon_index
        node_index = nodes[node_index].parent_index
    return corridor_length
