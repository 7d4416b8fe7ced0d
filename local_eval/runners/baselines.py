"""Agents that need no training: `random`, `goal-follower` and `oracle`."""

from __future__ import annotations

import numpy as np

from auxnav.common.coordinates import rotate_to_agent_frame
from auxnav.common.errors import ConfigError
from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.noise import compute_mean_motions
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.shortest_path_follower import compute_oracle_actions, select_steering_actions

_HEADING_TOLERANCE_RAD = np.radians(15)
_TOLERANCE_TURN_FRACTION = 0.6
_RANDOM_STOP_PROBABILITY = 0.01
_MOTION_ACTIONS = np.array([FORWARD, LEFT, RIGHT])


class _PointGoalRunner(AgentRunner):
    """Provides the point goal in the agent's current frame. A constant goal is updated by dead reckoning."""

    def attach_environment(self, env: BatchedNavigationEnv) -> None:
        self._edition = env.edition
        self._mean_motions = np.array(compute_mean_motions(env.edition.embodiment, env.edition.noise))
        # The offsets from the goal along the start pose's forward and right axes, and the heading change.
        self._poses = np.zeros((len(env.env_indices), 3))
        self._previous_actions = np.full(len(env.env_indices), STOP)

    def get_estimated_positions(self, env_indices: np.ndarray) -> np.ndarray:
        return self._poses[env_indices, :2]

    def _read_goals(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each agent is at its goal, and the goal's bearing in radians."""
        distances_m, bearings_rad = observations[self._edition.goal_sensor].T
        if self._edition.has_constant_goal:
            start_poses = np.stack([-np.cos(bearings_rad), np.sin(bearings_rad), 0 * bearings_rad], 1)
            is_first_step = env.step_count[env_indices, None] == 0
            poses = np.where(
                is_first_step, start_poses * distances_m[:, None], self._advance_poses(env_indices)
            )
            self._poses[env_indices] = poses
            forward_m, right_m = rotate_to_agent_frame(
                -poses[:, 0], -poses[:, 1], np.cos(poses[:, 2]), np.sin(poses[:, 2])
            )
            distances_m = np.hypot(forward_m, right_m)
            bearings_rad = -np.arctan2(right_m, forward_m)
        return distances_m < self._edition.success_distance, bearings_rad

    def _advance_poses(self, env_indices: np.ndarray) -> np.ndarray:
        """Return the (N, 3) poses that the previous actions lead to on average."""
        poses = self._poses[env_indices]
        forward_m, right_m, turns_rad = self._mean_motions[self._previous_actions[env_indices]].T
        offsets_m = rotate_to_agent_frame(forward_m, right_m, np.cos(poses[:, 2]), -np.sin(poses[:, 2]))
        return poses + np.stack([*offsets_m, turns_rad], 1)

    def _record_actions(self, env_indices: np.ndarray, actions: np.ndarray) -> np.ndarray:
        self._previous_actions[env_indices] = actions
        return actions


class GoalFollowerRunner(_PointGoalRunner):
    """Turns toward the point goal and moves forward, ignoring obstacles."""

    def attach_environment(self, env: BatchedNavigationEnv) -> None:
        if not env.edition.task_spec.has_point_goal:
            reason = f"the edition {env.edition.name} does not tell an agent where its goal is"
            raise ConfigError("goal-follower", reason, "Use random or oracle.")
        super().attach_environment(env)
        self._tolerance_rad = _HEADING_TOLERANCE_RAD
        if env.edition.has_constant_goal:  # Below half the mean turn, left and right turns would alternate.
            self._tolerance_rad = max(
                self._tolerance_rad, self._mean_motions[LEFT, 2] * _TOLERANCE_TURN_FRACTION
            )

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        is_at_goal, bearings_rad = self._read_goals(env, env_indices, observations)
        actions = select_steering_actions(bearings_rad, self._tolerance_rad, is_at_goal)
        return self._record_actions(env_indices, actions)


class RandomRunner(_PointGoalRunner):
    """Samples uniformly among the motion actions.

    Like habitat-baselines' random agent, it stops when it is at a point goal. In a task without a point
    goal, it stops with a constant probability per step.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[int, np.random.Generator] = {}

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        for env_index in env_indices[env.step_count[env_indices] == 0]:
            # Seeding with the start position makes the result independent of the batch and the order.
            entropy = [self._seed, *env.position[env_index].view(np.uint32)]
            self._generators[env_index] = np.random.default_rng(entropy)
        samples = np.array([self._generators[env_index].random(2) for env_index in env_indices])
        motion_samples, stop_samples = samples.T
        if env.edition.task_spec.has_point_goal:
            is_stopping, _ = self._read_goals(env, env_indices, observations)
        else:
            is_stopping = stop_samples < _RANDOM_STOP_PROBABILITY
        motion_actions = _MOTION_ACTIONS[(motion_samples * len(_MOTION_ACTIONS)).astype(int)]
        return self._record_actions(env_indices, np.where(is_stopping, STOP, motion_actions))


class OracleRunner(AgentRunner):
    """Follows the geodesic to the current goal."""

    is_privileged = True

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        return compute_oracle_actions(env, env_indices)
