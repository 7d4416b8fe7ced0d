"""The shortest-path follower. It is privileged, because it reads the navmesh."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.coordinates import (
    compute_distance_and_bearing,
    compute_forward_vectors,
    compute_vector_norms,
)
from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.simulator.array_backend import cast_array, make_range, repeat_rows

if TYPE_CHECKING:
    from auxnav.tasks.environment import BatchedNavigationEnv

# In turn angles. At 0.5 or less, the agent could alternate between left and right turns.
_BEARING_TOLERANCE = 0.75
_MAX_CANDIDATE_COUNT = 3  # The headings for which the remaining geodesic distance is computed.
_TURN_COST_M_PER_RAD = 0.06
_COLLISION_COST_M = 0.05
_COLLISION_TOLERANCE_M = 1e-3
_MIN_STEP_LENGTH_M = 0.01  # A shorter step is blocked, and costs 1 m more.


def select_steering_actions(bearings_rad: Array, tolerance_rad: float, is_at_goal: Array) -> Array:
    """Return STOP at the goal, a turn where the bearing exceeds `tolerance_rad`, and FORWARD elsewhere."""
    xp = get_array_namespace(bearings_rad)
    actions = xp.where(bearings_rad < -tolerance_rad, RIGHT, FORWARD)
    actions = xp.where(bearings_rad > tolerance_rad, LEFT, actions)
    return xp.where(is_at_goal, STOP, actions)


def compute_oracle_actions(env: BatchedNavigationEnv, env_indices: Array) -> Array:
    """Return the next action along the shortest path to each current goal."""
    goals = env.get_goal_positions(env_indices)
    waypoints = env.waypoint[env_indices]
    return compute_approach_actions(env, env_indices, goals, waypoints, env.is_at_goal(env_indices))


def compute_approach_actions(
    env: BatchedNavigationEnv, env_indices: Array, targets: Array, waypoints: Array, is_at_goal: Array
) -> Array:
    """Return the next action toward the (N, 3) `targets`, whose shortest paths begin with `waypoints`."""
    embodiment = env.edition.embodiment
    if embodiment.sliding:
        offsets = waypoints - env.position[env_indices]
        _, bearings_rad = compute_distance_and_bearing(offsets, env.yaw[env_indices])
    else:
        bearings_rad = _find_best_bearings(env, env_indices, targets, waypoints)
    tolerance_rad = math.radians(embodiment.turn_angle_deg) * _BEARING_TOLERANCE
    return select_steering_actions(bearings_rad, tolerance_rad, is_at_goal)


def _find_best_bearings(
    env: BatchedNavigationEnv, env_indices: Array, targets: Array, waypoints: Array
) -> Array:
    """Simulate a forward step at every reachable heading, and return the (N,) bearings of lowest cost.

    Without sliding, an agent that heads straight for the path's next vertex collides there and stops.
    """
    embodiment = env.edition.embodiment
    heading_count = round(360 / embodiment.turn_angle_deg)
    turn_counts = cast_array(make_range(heading_count, env.device) - heading_count // 2, float)
    bearings_rad = turn_counts * math.radians(embodiment.turn_angle_deg)
    scene_indices = env.get_scene_indices(env_indices)
    starts = env.position[env_indices]
    offsets = (
        compute_forward_vectors(env.yaw[env_indices][:, None] + bearings_rad) * embodiment.forward_step_m
    )
    ends = env.simulator.move_along_navmesh(
        repeat_rows(scene_indices, heading_count),
        repeat_rows(starts, heading_count),
        starts[:, None] + offsets,
    ).reshape(-1, heading_count, 3)
    step_lengths_m = compute_vector_norms(ends - starts[:, None])
    has_collided = step_lengths_m < embodiment.forward_step_m - _COLLISION_TOLERANCE_M
    collision_costs_m = _COLLISION_COST_M * cast_array(has_collided, float) + (
        step_lengths_m < _MIN_STEP_LENGTH_M
    )

    # The candidates must not depend on the current heading, or a turn could change the choice.
    estimated_costs_m = compute_vector_norms(ends - waypoints[:, None]) + collision_costs_m
    candidates = estimated_costs_m.argsort(1)[:, :_MAX_CANDIDATE_COUNT]
    candidate_count = candidates.shape[1]
    rows = make_range(len(env_indices), env.device)[:, None]
    remaining_m, _ = env.simulator.find_paths(
        repeat_rows(scene_indices, candidate_count),
        ends[rows, candidates],
        repeat_rows(targets, candidate_count),
    )
    turn_costs_m = _TURN_COST_M_PER_RAD * abs(bearings_rad[candidates])
    costs_m = remaining_m.reshape(-1, candidate_count) + collision_costs_m[rows, candidates] + turn_costs_m
    return bearings_rad[candidates[rows[:, 0], costs_m.argmin(1)]]
