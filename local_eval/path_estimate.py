"""Where an agent without GPS estimated that it was, for comparison with its true path."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from auxnav.common.coordinates import compute_forward_vectors


class PathEstimate(NamedTuple):
    positions: np.ndarray  # (steps, 3) in the world frame, before each action. The heights are the true ones.
    goal: np.ndarray  # (3,)

    def compute_goal_distance(self, position: np.ndarray) -> float:
        """Return the horizontal distance in meters from `position` (3,) to the goal."""
        return math.dist(position[::2], self.goal[::2])


def build_path_estimate(
    offsets_m: np.ndarray, path: np.ndarray, goal: np.ndarray, start_yaw_rad: float
) -> PathEstimate:
    """Convert the (steps, 2) results of `AgentRunner.get_estimated_positions`, for the true `path`."""
    axes = compute_forward_vectors(start_yaw_rad - np.array([0, math.pi / 2]))  # forward, right
    positions = goal + offsets_m @ axes
    positions[:, 1] = path[:-1, 1]
    return PathEstimate(positions, goal)
