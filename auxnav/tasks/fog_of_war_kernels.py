"""The kernels of the fog of war. Positions and lengths are in map cells, relative to the map's origin.

In both kernels, N is the number of rows, E of environments, F of floors and K of objects, and a map is X × Z:
    occupancy: (F, X, Z) cell states.
    is_cell_revealed: (E, X, Z).
    is_object_hit: (E, K).
    env_indices, floor_indices: (N,).
    poses: (N, 3) as (x, z, yaw).
    objects: (N, K, 3) as (x, z, goal id). A negative goal id excludes the object.
"""

from __future__ import annotations

import math

import numpy as np

from auxnav.configs.constants import MAP_CELL_SIZE_M, ORACLE_MAP_SIZE
from auxnav.simulator.jit import ParallelKernel, inline_device_function, int64

OUTSIDE, BLOCKED, NAVIGABLE = range(3)  # The states of a map cell.
VISIBILITY_RANGE_M = 6.0
HALF_FIELD_OF_VIEW_RAD = math.radians(40)
FINE_CELLS_PER_MAP_CELL = 8

_RANGE_CELLS = VISIBILITY_RANGE_M / MAP_CELL_SIZE_M
# At full range, adjacent rays are at most one map cell apart.
_RAY_COUNT = math.ceil(2 * HALF_FIELD_OF_VIEW_RAD * VISIBILITY_RANGE_M / MAP_CELL_SIZE_M) + 1
_RAY_STEP_FINE_CELLS = 0.5
_MIN_DISTANCE_CELLS = 1e-9
_BLOCK_SQUARED_RADIUS = 3  # An exclusive bound on the squared cell offset, which selects a 3×3 block.


@inline_device_function
def _compute_free_length(
    fine_grid: np.ndarray, x: float, z: float, direction_x: float, direction_z: float, max_length: float
) -> float:
    """Return the distance along a ray to the first fine cell that is not navigable, up to `max_length`.

    The ray starts one fine cell away, because an agent on the navmesh's edge may be in a blocked cell.
    """
    fine_distance = 1.0
    while fine_distance < max_length * FINE_CELLS_PER_MAP_CELL:
        i = int(x * FINE_CELLS_PER_MAP_CELL + direction_x * fine_distance)
        j = int(z * FINE_CELLS_PER_MAP_CELL + direction_z * fine_distance)
        if not (0 <= i < fine_grid.shape[0] and 0 <= j < fine_grid.shape[1] and fine_grid[i, j]):
            return (fine_distance - _RAY_STEP_FINE_CELLS) / FINE_CELLS_PER_MAP_CELL
        fine_distance += _RAY_STEP_FINE_CELLS
    return max_length


@ParallelKernel
def cast_visibility_rays(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    fine_grids: np.ndarray,
    occupancy: np.ndarray,
    is_cell_revealed: np.ndarray,
    is_object_hit: np.ndarray,
    env_indices: np.ndarray,
    floor_indices: np.ndarray,
    poses: np.ndarray,
    objects: np.ndarray,
    revealed_counts: np.ndarray,
) -> None:
    """Update `is_cell_revealed` and `is_object_hit`, and count the newly revealed navigable cells."""
    for row in range(chunk_index, len(env_indices), chunk_count):
        env_index = env_indices[row]
        floor_index = floor_indices[row]
        x = poses[row, 0]
        z = poses[row, 1]
        yaw = poses[row, 2]
        for ray_index in range(_RAY_COUNT):
            angle = yaw + HALF_FIELD_OF_VIEW_RAD * (2 * ray_index / (_RAY_COUNT - 1) - 1)
            dx = -math.sin(angle)
            dz = -math.cos(angle)
            free_length = _compute_free_length(fine_grids[floor_index], x, z, dx, dz, _RANGE_CELLS)
            for sample_index in range(int(free_length * FINE_CELLS_PER_MAP_CELL) + 1):
                i = int(x + dx * sample_index / FINE_CELLS_PER_MAP_CELL)
                j = int(z + dz * sample_index / FINE_CELLS_PER_MAP_CELL)
                is_on_map = 0 <= i < is_cell_revealed.shape[1] and 0 <= j < is_cell_revealed.shape[2]
                if is_on_map and not is_cell_revealed[env_index, i, j]:
                    is_cell_revealed[env_index, i, j] = True
                    revealed_counts[row] += occupancy[floor_index, i, j] == NAVIGABLE
        # An object's map cell may straddle a wall, so each object gets a ray to its exact position.
        for object_index in range(objects.shape[1]):
            dx = objects[row, object_index, 0] - x
            dz = objects[row, object_index, 1] - z
            distance = max(math.hypot(dx, dz), _MIN_DISTANCE_CELLS)
            forward = -(dx * math.sin(yaw) + dz * math.cos(yaw))
            is_in_field_of_view = forward >= distance * math.cos(HALF_FIELD_OF_VIEW_RAD)
            if is_in_field_of_view and distance <= _RANGE_CELLS and objects[row, object_index, 2] >= 0:
                ray_length = distance - 1 / FINE_CELLS_PER_MAP_CELL  # Excludes the object's own fine cell.
                free_length = _compute_free_length(
                    fine_grids[floor_index], x, z, dx / distance, dz / distance, ray_length
                )
                is_object_hit[env_index, object_index] |= free_length >= ray_length


@ParallelKernel
def crop_oracle_maps(
    thread_index: int,
    chunk_index: int,
    chunk_count: int,
    occupancy: np.ndarray,
    is_cell_revealed: np.ndarray,
    is_object_hit: np.ndarray,
    env_indices: np.ndarray,
    floor_indices: np.ndarray,
    poses: np.ndarray,
    objects: np.ndarray,
    windows: np.ndarray,
) -> None:
    """Fill the egocentric `windows`, whose channels `FogOfWar.render_oracle_map` describes."""
    center = (ORACLE_MAP_SIZE - 1) / 2
    for line_index in range(chunk_index, len(env_indices) * ORACLE_MAP_SIZE, chunk_count):
        row = line_index // ORACLE_MAP_SIZE
        window_row = line_index % ORACLE_MAP_SIZE
        env_index = env_indices[row]
        floor_index = floor_indices[row]
        x = poses[row, 0]
        z = poses[row, 1]
        sin_yaw = math.sin(poses[row, 2])
        cos_yaw = math.cos(poses[row, 2])
        for window_column in range(ORACLE_MAP_SIZE):
            forward = center - window_row
            right = window_column - center
            i = int64(math.floor(x - forward * sin_yaw + right * cos_yaw))
            j = int64(math.floor(z - forward * cos_yaw - right * sin_yaw))
            cell_state = OUTSIDE
            object_code = 0
            visibility_code = 0
            if 0 <= i < is_cell_revealed.shape[1] and 0 <= j < is_cell_revealed.shape[2]:
                cell_state = occupancy[floor_index, i, j]
                visibility_code = int(is_cell_revealed[env_index, i, j])
                if i == int(x) and j == int(z):
                    cell_state = NAVIGABLE
                # Each object covers 3×3 cells. Where two blocks overlap, a cell shows the nearer object.
                min_squared_distance = _BLOCK_SQUARED_RADIUS
                min_hit_squared_distance = _BLOCK_SQUARED_RADIUS
                for object_index in range(objects.shape[1]):
                    di = i - int(objects[row, object_index, 0])
                    dj = j - int(objects[row, object_index, 1])
                    squared_distance = di * di + dj * dj
                    goal_id = int(objects[row, object_index, 2])
                    if goal_id >= 0 and squared_distance < min_squared_distance:
                        min_squared_distance = squared_distance
                        object_code = 1 + goal_id
                        if squared_distance == 0:
                            cell_state = NAVIGABLE
                    if squared_distance < min_hit_squared_distance and is_object_hit[env_index, object_index]:
                        min_hit_squared_distance = squared_distance
                        visibility_code = 2 + goal_id
            cell = windows[row, window_row, window_column]
            cell[0] = cell_state
            cell[1] = object_code
            cell[2] = visibility_code
