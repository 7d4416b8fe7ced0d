"""Batched navmesh queries over several scenes, on CPU threads or on a GPU."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numba
import numpy as np

from auxnav.common.array_namespace import Array
from auxnav.simulator.array_backend import cast_array, get_device, invalidate_cuda_graphs, make_zeros
from auxnav.simulator.interface import PathResult
from auxnav.simulator.jit import ParallelKernel
from auxnav.simulator.navmesh.astar import MAX_NODE_COUNT, NODE
from auxnav.simulator.navmesh.geometry import get_point, set_point
from auxnav.simulator.navmesh.move_along_surface import try_step
from auxnav.simulator.navmesh.nearest_polygon import find_nearest_polygon
from auxnav.simulator.navmesh.serialization import Navmesh
from auxnav.simulator.navmesh.straight_path import MAX_PATH_POINT_COUNT, find_path
from auxnav.simulator.scene_table import SceneTable, get_scene_arrays, is_skipped

_MAX_GPU_THREAD_COUNT = 16384  # Each thread has about 80 KB of scratch buffers.


class ScratchBuffers(NamedTuple):
    """Preallocated memory for the kernels, with one row per thread."""

    nodes: Array  # (threads, MAX_NODE_COUNT) NODE
    node_indices: Array  # (threads, polygons) int32: each polygon's index in `nodes`
    heap: Array  # (threads, MAX_NODE_COUNT) int32: also holds the corridor, or `try_step`'s queue
    path_points: Array  # (threads, MAX_PATH_POINT_COUNT, 3) float32


class NavmeshQuery:
    """Queries on a list of navmeshes.

    `scene_indices` (N,) selects each row's navmesh and determines the device. Points are (N, 3) in the world
    frame, in meters.
    """

    def __init__(self, navmeshes: Sequence[Navmesh] = ()) -> None:
        self.meshes: SceneTable[Navmesh] = SceneTable()
        self._max_polygon_count = 0
        self._scratch_by_device: dict[Hashable, ScratchBuffers] = {}
        for navmesh in navmeshes:
            self.add_navmesh(navmesh)

    def add_navmesh(self, navmesh: Navmesh) -> None:
        """Assign the next scene index to `navmesh`."""
        self.meshes[len(self.meshes)] = navmesh
        if len(navmesh.polygons) > self._max_polygon_count:
            self._max_polygon_count = len(navmesh.polygons)
            self._scratch_by_device = {}

    def snap_points(self, scene_indices: Array, points: Array) -> Array:
        """Return the nearest navigable points, or NaN if none is within 2 m along x and z and 4 m along y."""
        snapped_points = _copy_points(points)
        self._launch_kernel(_snap_points_kernel, scene_indices, snapped_points)
        return snapped_points

    def try_step(self, scene_indices: Array, starts: Array, targets: Array, sliding: bool) -> Array:
        """Return the positions after moving from `starts` toward `targets` along the navmesh."""
        positions = _copy_points(starts)
        self._launch_kernel(_try_step_kernel, scene_indices, positions, _copy_points(targets), sliding)
        return positions

    def find_paths(
        self, scene_indices: Array, starts: Array, goals: Array, lookahead_m: float = 0
    ) -> PathResult:
        """Return the geodesic distances, infinite without a path, and the waypoints at `lookahead_m`."""
        distances_m = make_zeros(len(scene_indices), np.float32, get_device(scene_indices))
        waypoints = _copy_points(goals)
        self._launch_kernel(
            _find_paths_kernel,
            scene_indices,
            _copy_points(starts),
            float(lookahead_m),
            distances_m,
            waypoints,
        )
        return PathResult(distances_m, waypoints)

    def find_path_points(self, scene_index: int, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Return the (P, 3) points of the straight path from `start` to `goal`. P is 0 if there is none."""
        scene_indices = np.array([scene_index])
        if not 0 < self.find_paths(scene_indices, start, goal).distances_m[0] < np.inf:
            return np.empty((0, 3), np.float32)
        # The kernel does not store the point count, so repeat the query on a buffer that is filled with NaN.
        path_points = self._scratch_by_device[None].path_points[0]
        path_points[:] = np.nan
        self.find_paths(scene_indices, start, goal)
        return path_points[~np.isnan(path_points[:, 0])]

    def _launch_kernel(self, kernel: ParallelKernel, scene_indices: Array, *arguments: object) -> None:
        if not len(scene_indices):
            return
        device = get_device(scene_indices)
        max_thread_count = numba.get_num_threads() if device is None else _MAX_GPU_THREAD_COUNT
        thread_count = min(len(scene_indices), max_thread_count)
        scratch = self._scratch_by_device.get(device)
        if scratch is None or len(scratch.heap) < thread_count:
            invalidate_cuda_graphs(device)
            scratch = ScratchBuffers(
                nodes=make_zeros((thread_count, MAX_NODE_COUNT), NODE, device),
                node_indices=make_zeros((thread_count, self._max_polygon_count), np.int32, device),
                heap=make_zeros((thread_count, MAX_NODE_COUNT), np.int32, device),
                path_points=make_zeros((thread_count, MAX_PATH_POINT_COUNT, 3), np.float32, device),
            )
            self._scratch_by_device[device] = scratch
        kernel(device, thread_count, *self.meshes.get_kernel_arguments(scene_indices), scratch, *arguments)


def _copy_points(points: Array) -> Array:
    """Return a contiguous (N, 3) float32 copy, so that each kernel is compiled for one signature."""
    return cast_array(points, np.float32).reshape(-1, 3)


@ParallelKernel
def _snap_points_kernel(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    prototype: Navmesh,
    pointer_table: Array,
    scratch: ScratchBuffers,
    points: Array,
) -> None:
    """Snap `points` in place."""
    for row in range(chunk_index, len(pointer_table), chunk_count):
        if not is_skipped(pointer_table, row):
            navmesh = get_scene_arrays(prototype, pointer_table, row)
            set_point(points, row, find_nearest_polygon(navmesh, get_point(points, row))[1])


@ParallelKernel
def _try_step_kernel(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    prototype: Navmesh,
    pointer_table: Array,
    scratch: ScratchBuffers,
    positions: Array,
    targets: Array,
    sliding: bool,
) -> None:
    """Update `positions` in place."""
    nodes = scratch.nodes[thread_index]
    node_indices = scratch.node_indices[thread_index]
    queue = scratch.heap[thread_index]
    for row in range(chunk_index, len(pointer_table), chunk_count):
        if not is_skipped(pointer_table, row):
            navmesh = get_scene_arrays(prototype, pointer_table, row)
            start = get_point(positions, row)
            end = try_step(navmesh, start, get_point(targets, row), sliding, nodes, node_indices, queue)
            set_point(positions, row, end)


@ParallelKernel
def _find_paths_kernel(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    prototype: Navmesh,
    pointer_table: Array,
    scratch: ScratchBuffers,
    starts: Array,
    lookahead_m: float,
    distances_m: Array,
    waypoints: Array,
) -> None:
    """Fill `distances_m` and `waypoints`. On entry, `waypoints` holds the goals."""
    nodes = scratch.nodes[thread_index]
    node_indices = scratch.node_indices[thread_index]
    heap = scratch.heap[thread_index]
    path_points = scratch.path_points[thread_index]
    for row in range(chunk_index, len(pointer_table), chunk_count):
        if not is_skipped(pointer_table, row):
            navmesh = get_scene_arrays(prototype, pointer_table, row)
            start = get_point(starts, row)
            goal = get_point(waypoints, row)
            distances_m[row], waypoint = find_path(
                navmesh, start, goal, np.float32(lookahead_m), nodes, node_indices, heap, path_points
            )
            set_point(waypoints, row, waypoint)
