"""Pose estimation, and transforms between the agent frame and the episode frame.

A pose is (forward_m, right_m, heading_rad) in the episode frame, which is fixed for a whole episode. The
heading increases with left turns. The agent frame has its origin at the agent, and the same axis order.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.odometry.estimator import GeometricOdometry
from auxnav.agent.state import AgentState, Observations
from auxnav.common.coordinates import rotate_to_agent_frame
from auxnav.common.errors import ConfigError
from auxnav.configs.constants import LEFT, RIGHT
from auxnav.configs.edition import Edition
from auxnav.configs.noise import compute_mean_motions
from auxnav.configs.recipe import AgentSettings

POSE_SIZE = 3
# The key of the current frame among observations, and of the previous one in a state.
ODOMETRY_FRAME = "odometry_frame"
_ATAN2_OFFSET_M = 1e-12


class PoseEstimate(NamedTuple):
    pose: Tensor  # (N, 3)
    state: AgentState  # The estimator's own state entries that changed.


class PoseEstimator(Protocol):
    """Computes the pose that maps and motion features use. A learned estimator is also an `nn.Module`."""

    def create_initial_state(self, batch_size: int) -> AgentState:
        """Return the estimator's own state entries, such as the previous frame, as zeros."""
        ...

    def estimate_pose(self, observations: Observations, state: AgentState) -> PoseEstimate:
        """Estimate the current pose from resized `observations` and the previous step's `state`."""
        ...


class GpsCompassPoseEstimator:
    """Reads the `gps` and `compass` sensors. The episode frame's origin is the start position."""

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {}

    def estimate_pose(self, observations: Observations, state: AgentState) -> PoseEstimate:
        return PoseEstimate(torch.cat([observations["gps"], observations["compass"]], 1), {})


class PointGoalPoseEstimator:
    """Integrates noise-free turns for the heading, and derives the position from the static point goal.

    The episode frame's origin is the goal position.
    """

    def __init__(self, goal_sensor: str, turn_angle_rad: float) -> None:
        self._goal_sensor = goal_sensor
        self._turn_angle_rad = turn_angle_rad

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {}

    def estimate_pose(self, observations: Observations, state: AgentState) -> PoseEstimate:
        turn_sign = state["previous_action"][:, LEFT] - state["previous_action"][:, RIGHT]
        heading_rad = state["pose"][:, 2] + turn_sign * self._turn_angle_rad
        return PoseEstimate(compute_pose_from_goal(observations[self._goal_sensor], heading_rad), {})


class DeadReckoningPoseEstimator(nn.Module):
    """Integrates each action's mean motion, for an edition with `constant_goal`. It detects no collision.

    The episode frame's origin is the goal position, and its heading is the start heading.
    """

    def __init__(self, edition: Edition) -> None:
        super().__init__()
        self._goal_sensor = edition.goal_sensor
        mean_motions = torch.tensor(compute_mean_motions(edition.embodiment, edition.noise))
        self._mean_motions = create_constant_buffer(mean_motions)

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {}

    def estimate_pose(self, observations: Observations, state: AgentState) -> PoseEstimate:
        return PoseEstimate(self._advance_pose(observations, state, self._get_mean_motion(state)), {})

    def _get_mean_motion(self, state: AgentState) -> Tensor:
        """Return the previous action's (N, 3) mean motion. A matrix product would round under autocast."""
        return (state["previous_action"][:, :, None] * self._mean_motions).sum(1)

    def _advance_pose(self, observations: Observations, state: AgentState, motion: Tensor) -> Tensor:
        """Apply the (N, 3) `motion`, which is in the previous agent frame, or start an episode."""
        pose = state["pose"]
        position = transform_to_episode_frame(motion[:, :1], motion[:, 1:2], pose)
        moved_pose = torch.cat([*position, pose[:, 2:] + motion[:, 2:]], 1)
        start_pose = compute_pose_from_goal(observations[self._goal_sensor], torch.zeros_like(pose[:, 2]))
        return torch.where(state["previous_action"].sum(1, keepdim=True) > 0, moved_pose, start_pose)


class OdometryPoseEstimator(DeadReckoningPoseEstimator):
    """Integrates the motion between consecutive frames. `observations` must include `ODOMETRY_FRAME`."""

    def __init__(self, edition: Edition) -> None:
        super().__init__(edition)
        self.odometry = GeometricOdometry(edition)

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {ODOMETRY_FRAME: torch.zeros(batch_size, *self.odometry.frame_shape)}

    def estimate_pose(self, observations: Observations, state: AgentState) -> PoseEstimate:
        frame = observations[ODOMETRY_FRAME]
        with torch.autocast(frame.device.type, enabled=False):
            motion = self.odometry(state[ODOMETRY_FRAME], frame, state["previous_action"])
        return PoseEstimate(self._advance_pose(observations, state, motion), {ODOMETRY_FRAME: frame})


class TruePoseEstimator:
    """Reads `gps` and `compass`, which an edition with `constant_goal` withholds. The origin is the goal."""

    def __init__(self, goal_sensor: str) -> None:
        self._goal_sensor = goal_sensor

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {}

    def estimate_pose(self, observations: Observations, state: AgentState) -> PoseEstimate:
        displacement = torch.cat([observations["gps"], observations["compass"]], 1)
        start_pose = compute_pose_from_goal(
            observations[self._goal_sensor], torch.zeros_like(displacement[:, 2])
        )
        return PoseEstimate(start_pose + displacement, {})


def compute_pose_from_goal(goal: Tensor, heading_rad: Tensor) -> Tensor:
    """Return the (N, 3) pose, relative to the goal, of an agent that observes the (N, 2) polar `goal`."""
    distance_m = goal[:, 0]
    bearing_rad = goal[:, 1] + heading_rad
    return torch.stack([-distance_m * bearing_rad.cos(), distance_m * bearing_rad.sin(), heading_rad], 1)


def compute_goal_from_pose(pose: Tensor) -> Tensor:
    """Invert `compute_pose_from_goal`: return the (N, 2) distance in meters and bearing in radians."""
    origin = torch.zeros_like(pose[:, :1])
    forward_m, right_m = transform_to_agent_frame(origin, origin, pose)
    distance_m = (forward_m.square() + right_m.square()).sqrt()
    # The exported atan2 divides by its second argument.
    return torch.cat([distance_m, torch.atan2(-right_m, forward_m + _ATAN2_OFFSET_M)], 1)


def build_pose_estimator(settings: AgentSettings, edition: Edition) -> PoseEstimator:
    match settings.get_localization(edition):
        case "odometry":
            return OdometryPoseEstimator(edition)
        case "dead-reckoning":
            return DeadReckoningPoseEstimator(edition)
        case "true-pose":
            return TruePoseEstimator(edition.goal_sensor)
    if settings.localization:
        reason = (
            f"`agent.localization` is {settings.localization}, but the edition has `constant_goal: false`"
        )
        raise ConfigError("recipe", reason, "Remove that key, or use an edition such as pointnav-2021.")
    if edition.task_spec.has_pose_sensor:
        return GpsCompassPoseEstimator()
    return PointGoalPoseEstimator(edition.goal_sensor, math.radians(edition.embodiment.turn_angle_deg))


def transform_to_episode_frame(forward: Tensor, right: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
    """Transform (N, P) or (P,) points from the agent frame at the (N, 3) `pose`. Return (N, P) points."""
    cos_heading = pose[:, 2:].cos()
    sin_heading = pose[:, 2:].sin()
    episode_forward = pose[:, :1] + forward * cos_heading + right * sin_heading
    episode_right = pose[:, 1:2] - forward * sin_heading + right * cos_heading
    return episode_forward, episode_right


def transform_to_agent_frame(forward: Tensor, right: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
    """Invert `transform_to_episode_frame`."""
    cos_heading = pose[:, 2:].cos()
    sin_heading = pose[:, 2:].sin()
    return rotate_to_agent_frame(forward - pose[:, :1], right - pose[:, 1:2], cos_heading, sin_heading)
