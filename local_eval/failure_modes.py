"""Classifies how episodes ended, and ranks them by score."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from auxnav.configs.constants import ACTION_LETTERS, STOP
from auxnav.configs.edition import Edition
from auxnav.local_eval.path_estimate import PathEstimate
from auxnav.local_eval.schemas import EpisodeRecord

_STUCK_STEP_COUNT = 50
_STUCK_RADIUS_M = 0.5

# The outcomes' labels, as reports and videos display them.
SUCCESS = "success"
EARLY_STOP = "stopped early"
WRONG_FOUND = "wrong FOUND"
DRIFT = "drift"
STUCK = "stuck"
TIMEOUT = "out of steps"

FAILURE_DESCRIPTIONS = {
    EARLY_STOP: "The agent ended the episode before reaching a goal.",
    WRONG_FOUND: "The agent called FOUND away from the current goal.",
    DRIFT: "The agent stopped where it wrongly estimated the goal to be, or reached the step limit with a "
    "position error above the success distance.",
    STUCK: f"The agent reached the step limit, and its last {_STUCK_STEP_COUNT} steps stayed within "
    f"{_STUCK_RADIUS_M} m of its final position.",
    TIMEOUT: "The agent reached the step limit while still moving.",
}


def list_failure_modes(edition: Edition) -> list[str]:
    """Return the keys of `FAILURE_DESCRIPTIONS` that can occur in the task of `edition`."""
    is_possible = {WRONG_FOUND: edition.task_spec.has_multiple_goals, DRIFT: edition.has_constant_goal}
    return [mode for mode in FAILURE_DESCRIPTIONS if is_possible.get(mode, True)]


def classify_outcome(
    record: EpisodeRecord,
    path: np.ndarray,
    edition: Edition,
    goal_count: int,
    estimate: PathEstimate | None = None,
) -> str:
    """Return `SUCCESS` or a failure mode. `path` (steps + 1, 3) holds the agent's positions in meters."""
    if record["success"]:
        return SUCCESS
    if estimate and _has_drifted(record, path, estimate, edition.success_distance):
        return DRIFT
    found_goal_count = round(record["progress"] * goal_count)
    if record["actions"].count(ACTION_LETTERS[STOP]) > found_goal_count:
        return WRONG_FOUND if edition.task_spec.has_multiple_goals else EARLY_STOP
    if record["steps"] < edition.max_steps:  # A replay may end after a successful FOUND.
        return EARLY_STOP
    distances_m = np.linalg.norm(path[-1 - _STUCK_STEP_COUNT :] - path[-1], axis=1)
    return STUCK if distances_m.max() < _STUCK_RADIUS_M else TIMEOUT


def _has_drifted(
    record: EpisodeRecord, path: np.ndarray, estimate: PathEstimate, success_distance_m: float
) -> bool:
    """Compare the estimated and the true position before the last action."""
    estimated_position = estimate.positions[-1]
    position = path[-2]
    if not record["actions"].endswith(ACTION_LETTERS[STOP]):
        return math.dist(estimated_position, position) > success_distance_m
    estimated_distance_m = estimate.compute_goal_distance(estimated_position)
    return estimated_distance_m < success_distance_m <= estimate.compute_goal_distance(position)


def rank_episodes(records: Sequence[EpisodeRecord]) -> list[int]:
    """Return the episode indices by increasing PPL, which equals SPL for one goal.

    Among equal scores, an episode with a shorter geodesic ranks lower, since it was easier.
    """
    sort_keys = [(record["ppl"], record["shortest_path"]) for record in records]
    return sorted(range(len(records)), key=sort_keys.__getitem__)
