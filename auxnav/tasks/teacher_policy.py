"""A teacher for imitation learning, which approaches a goal only once it is known, and otherwise explores."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.coordinates import compute_distance_and_bearing
from auxnav.configs.constants import LEFT, MAP_CELL_SIZE_M
from auxnav.simulator.array_backend import (
    Mask,
    assign_masked,
    cast_array,
    compact_rows,
    find_smallest_indices,
    make_range,
    make_zeros,
    may_have_true,
    repeat_rows,
)
from auxnav.tasks.shortest_path_follower import compute_approach_actions

if TYPE_CHECKING:
    from auxnav.tasks.environment import BatchedNavigationEnv

_CANDIDATE_COUNT = 5  # The cells for which the geodesic distance is computed.
# Costs are in meters of travel. The turn cost favors the student's heading and a constant turn direction.
_TURN_COST_M_PER_RAD = 0.8
# For a cell whose whole 3×3 neighborhood is unexplored, so that a room is preferred to an isolated cell.
_UNEXPLORED_AREA_BONUS_M = 4.0
_NEIGHBORHOOD_CELL_COUNT = 9


def compute_teacher_actions(env: BatchedNavigationEnv, env_indices: Array) -> Array:
    """Return the (N,) actions. The teacher is stateless, so they are valid wherever the student has moved."""
    is_goal_known = env.is_goal_known(env_indices)
    targets = env.get_goal_positions(env_indices)
    waypoints = env.waypoint[env_indices]
    has_no_target = make_zeros(len(env_indices), bool, env.device)
    if env.fog_of_war and may_have_true(~is_goal_known):
        is_exploring, rows = compact_rows(~is_goal_known, make_range(len(env_indices), env.device))
        selection = _select_exploration_targets(env, env_indices[rows], is_exploring)
        for array, values in zip((targets, waypoints, has_no_target), selection, strict=True):
            assign_masked(array, rows, is_exploring, values)
    should_stop = is_goal_known & env.is_at_goal(env_indices)
    actions = compute_approach_actions(env, env_indices, targets, waypoints, should_stop)
    return get_array_namespace(env_indices).where(has_no_target, LEFT, actions)


def _select_exploration_targets(
    env: BatchedNavigationEnv, env_indices: Array, mask: Mask
) -> tuple[Array, Array, Array]:
    """Return (N, 3) unexplored cell centers, the waypoints toward them, and where none is reachable."""
    assert env.fog_of_war
    xp = get_array_namespace(env_indices)
    is_unexplored = env.fog_of_war.get_unexplored_cells(env_indices)
    _, x_count, z_count = is_unexplored.shape
    bonuses_m = -_UNEXPLORED_AREA_BONUS_M / _NEIGHBORHOOD_CELL_COUNT * _count_in_neighborhood(is_unexplored)
    cell_costs_m = xp.where(is_unexplored, bonuses_m, math.inf).reshape(len(env_indices), -1)

    # Select the candidates by Euclidean distance.
    positions = env.position[env_indices]
    origins = env.fog_of_war.get_map_origins(env_indices)
    cell_xs = origins[:, :1] + (cast_array(make_range(x_count, env.device), float) + 0.5) * MAP_CELL_SIZE_M
    cell_zs = origins[:, 1:] + (cast_array(make_range(z_count, env.device), float) + 0.5) * MAP_CELL_SIZE_M
    squared_x_offsets = (cell_xs - positions[:, :1]) ** 2
    squared_z_offsets = (cell_zs - positions[:, 2:]) ** 2
    euclidean_m = xp.sqrt(squared_x_offsets[:, :, None] + squared_z_offsets[:, None])
    cells = find_smallest_indices(cell_costs_m + euclidean_m.reshape(cell_costs_m.shape), _CANDIDATE_COUNT)

    # Rank them by geodesic distance and turn angle.
    rows = make_range(len(env_indices), env.device)[:, None]
    starts = repeat_rows(positions, _CANDIDATE_COUNT).reshape(-1, _CANDIDATE_COUNT, 3)
    targets = xp.stack([cell_xs[rows, cells // z_count], starts[..., 1], cell_zs[rows, cells % z_count]], 2)
    scene_indices = repeat_rows(env.get_scene_indices(env_indices, mask), _CANDIDATE_COUNT)
    geodesics_m, waypoints = env.simulator.find_paths(scene_indices, starts, targets)
    waypoints = waypoints.reshape(targets.shape)
    _, bearings_rad = compute_distance_and_bearing(waypoints - starts, env.yaw[env_indices][:, None])
    turn_costs_m = _TURN_COST_M_PER_RAD * abs(bearings_rad)
    costs_m = cell_costs_m[rows, cells] + geodesics_m.reshape(cells.shape) + turn_costs_m
    best_index = (rows[:, 0], costs_m.argmin(1))
    return targets[best_index], waypoints[best_index], xp.isinf(costs_m[best_index])


def _count_in_neighborhood(masks: Array) -> Array:
    """Return the number of true cells in each 3×3 neighborhood of the (N, X, Z) `masks`.

    The neighborhoods wrap around at the borders, where a map has only its empty margin.
    """
    xp = get_array_namespace(masks)
    counts = cast_array(masks, np.float32)
    for axis in (1, 2):
        counts = counts + xp.roll(counts, 1, axis) + xp.roll(counts, -1, axis)
    return counts
