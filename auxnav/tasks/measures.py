"""Success, Progress, SPL, PPL and SoftSPL. PointNav is the case of one goal."""

from __future__ import annotations

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.simulator.array_backend import cast_array, get_device, make_range

SCORE_KEYS = ("success", "progress", "spl", "ppl")  # Every edition has these.
SCORE_TITLES = {
    "success": "Success",
    "progress": "Progress",
    "spl": "SPL",
    "ppl": "PPL",
    "softspl": "SoftSPL",
    "distance_to_goal": "Goal distance (m)",
}


def compute_scores(
    goal_geodesics_m: Array, found_goal_counts: Array, path_lengths_m: Array
) -> dict[str, Array]:
    """Return the (N,) scores of finished episodes, by SCORE_KEYS.

    Args:
        goal_geodesics_m: (N, K) distances from the start to the first goal, from there to the second, and so
            on, with zeros after the last goal.
        found_goal_counts: (N,) numbers of goals found.
        path_lengths_m: (N,) distances traveled until the last goal that was found. Later travel is ignored.
    """
    xp = get_array_namespace(goal_geodesics_m)
    goal_counts = (goal_geodesics_m != 0).sum(1)
    is_found = (
        make_range(goal_geodesics_m.shape[1], get_device(goal_geodesics_m)) < found_goal_counts[:, None]
    )
    shortest_paths_m = xp.where(is_found, cast_array(goal_geodesics_m, float), 0).sum(1)
    denominators_m = xp.where(found_goal_counts > 0, xp.maximum(shortest_paths_m, path_lengths_m), 1)
    efficiency = shortest_paths_m / denominators_m
    success = cast_array(found_goal_counts == goal_counts, float)
    progress = cast_array(found_goal_counts, float) / goal_counts
    return {
        "success": success,
        "progress": progress,
        "spl": success * efficiency,
        "ppl": progress * efficiency,
    }


def compute_soft_scores(
    shortest_paths_m: Array, distances_m: Array, path_lengths_m: Array
) -> dict[str, Array]:
    """Return the (N,) SOFT_SPL_KEYS of one-goal episodes that end at the geodesic `distances_m` from it."""
    xp = get_array_namespace(distances_m)
    distances_m = cast_array(distances_m, float)
    soft_success = (1 - distances_m / shortest_paths_m).clip(min=0)
    efficiency = shortest_paths_m / xp.maximum(shortest_paths_m, path_lengths_m)
    return {"distance_to_goal": distances_m, "softspl": soft_success * efficiency}
