"""An agent class for the calling convention of each challenge."""

import sys
import time
import traceback
from typing import Dict, List, Optional, Sequence

import numpy as np

from .onnx_policy import Observations, OnnxPolicy, convert_to_array

LOG_PREFIX = "auxnav: "
FAILURE_MESSAGE = "failed in episode"

_ACTION_COUNT = 4
# By MultiON's action id: FOUND, MOVE_FORWARD, TURN_LEFT, TURN_RIGHT.
_FORWARD_STEPS_M = (0, 0.25, 0, 0)
_TURN_ANGLES_RAD = (0, 0, np.pi / 6, -np.pi / 6)


def log_message(message: str) -> None:
    """Write to stderr and flush, because an evaluator kills the process at its timeout."""
    print(LOG_PREFIX + message, file=sys.stderr, flush=True)


class _Episode:
    def __init__(self, policy: OnnxPolicy, ordinal: int) -> None:
        self.ordinal = ordinal  # Counts from 1, for the log.
        self.state = policy.create_initial_state()
        self.step_count = 0
        self.elapsed_seconds = 0.0
        self.last_pose = np.zeros(3)
        self.last_action_id = 0


class ChallengeAgent:
    """Keeps the state of one episode per environment, and logs each episode unless `is_quiet`."""

    def __init__(self, policy: OnnxPolicy, is_quiet: bool = False) -> None:
        self._policy = policy
        self._is_quiet = is_quiet
        self._episode_count = 0
        self._episodes: List[Optional[_Episode]] = [None]

    def reset(self) -> None:
        self.end_episodes()

    def end_episodes(self) -> None:
        for env_index in range(len(self._episodes)):
            self._end_episode(env_index)

    def request_action(self, observations: Observations, is_first_step: bool) -> object:
        """Call `reset` and `act` for a single environment, as this agent's challenge would."""
        raise NotImplementedError

    def _end_episode(self, env_index: int) -> None:
        episode = self._episodes[env_index]
        self._episodes[env_index] = None
        if episode and episode.step_count and not self._is_quiet:
            ms_per_step = 1000 * episode.elapsed_seconds / episode.step_count
            log_message(f"episode {episode.ordinal}: {episode.step_count} steps, {ms_per_step:.2f} ms a step")

    def _step_episode(self, env_index: int, observations: Observations) -> _Episode:
        """Select the environment's next action, which is the returned episode's `last_action_id`."""
        start_time = time.perf_counter()
        episode = self._episodes[env_index]
        if episode is None:
            self._episode_count += 1
            episode = _Episode(self._policy, self._episode_count)
            self._episodes[env_index] = episode
        try:
            if episode.step_count == 0:
                self._policy.validate_observations(observations)
            episode.last_action_id, episode.state = self._policy.step(observations, episode.state)
        except Exception as error:
            location = f"{FAILURE_MESSAGE} {episode.ordinal}, at step {episode.step_count}"
            log_message(f"{location}: {format_exception(error)}\n{traceback.format_exc()}")
            raise
        episode.step_count += 1
        episode.elapsed_seconds += time.perf_counter() - start_time
        return episode


class SingleEnvironmentAgent(ChallengeAgent):
    def act(self, observations: Observations) -> object:
        raise NotImplementedError

    def request_action(self, observations: Observations, is_first_step: bool) -> object:
        if is_first_step:
            self.reset()
        return self.act(observations)


class PointNav2019Agent(SingleEnvironmentAgent):
    is_stop_zero = False  # Whether the evaluator is habitat-lab 0.1.2 or newer.

    def act(self, observations: Observations) -> int:
        action_id = self._step_episode(0, observations).last_action_id
        return convert_2019_action_id(action_id) if self.is_stop_zero else action_id


class DictActionAgent(SingleEnvironmentAgent):
    """Returns builtin values only, since a remote evaluator unpickles them."""

    def act(self, observations: Observations) -> Dict[str, int]:
        return {"action": self._step_episode(0, observations).last_action_id}


class MultiON2021Agent(ChallengeAgent):
    """Acts in a list of environments, whose length may change. A mask of 0 starts an episode."""

    def reset(self) -> None:
        """Do nothing: the evaluator might call this when any one episode ends, so only the masks count."""

    def act(self, observations: Sequence[Observations], not_done_masks: object) -> List[int]:
        is_continuing = convert_to_array(not_done_masks).reshape(-1) != 0
        if len(is_continuing) != len(observations):
            raise ValueError(f"got {len(observations)} observations and {len(is_continuing)} masks")
        self._match_environments(observations, is_continuing)
        action_ids = []
        for env_index, env_observations in enumerate(observations):
            if not is_continuing[env_index]:
                self._end_episode(env_index)
            episode = self._step_episode(env_index, env_observations)
            episode.last_pose = _read_pose(env_observations)
            action_ids.append(episode.last_action_id)
        return action_ids

    def request_action(self, observations: Observations, is_first_step: bool) -> List[int]:
        return self.act([observations], np.array([[not is_first_step]], np.float32))

    def _match_environments(self, observations: Sequence[Observations], is_continuing: np.ndarray) -> None:
        """Resize the episode list. The evaluator removes finished environments, which the poses identify."""
        env_count = len(observations)
        for env_index, env_observations in enumerate(observations):
            surplus_count = len(self._episodes) - env_count
            if surplus_count > 0 and is_continuing[env_index]:
                candidates = self._episodes[env_index : env_index + surplus_count + 1]
                pose_errors = [_compute_pose_error(episode, env_observations) for episode in candidates]
                self._remove_environments(env_index, int(np.argmin(pose_errors)))
        self._remove_environments(env_count, len(self._episodes) - env_count)
        self._episodes += [None] * (env_count - len(self._episodes))

    def _remove_environments(self, env_index: int, count: int) -> None:
        for _ in range(count):
            self._end_episode(env_index)
            del self._episodes[env_index]


def convert_2019_action_id(action_id: int) -> int:
    """Convert from the order MOVE_FORWARD, TURN_LEFT, TURN_RIGHT, STOP to the one with STOP first."""
    return (action_id + 1) % _ACTION_COUNT


def format_exception(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _read_pose(observations: Observations) -> np.ndarray:
    """Return (forward_m, right_m, heading_rad), relative to the episode's start."""
    return np.concatenate([convert_to_array(observations[key]).reshape(-1) for key in ("gps", "compass")])


def _compute_pose_error(episode: Optional[_Episode], observations: Observations) -> float:
    """Return the distance from the observed pose to the nearest that the episode's last action can reach."""
    if episode is None:
        return np.inf
    pose_change = _read_pose(observations) - episode.last_pose
    heading_rad = episode.last_pose[2]
    forward = np.array([np.cos(heading_rad), -np.sin(heading_rad)])
    # A collision may shorten the step.
    advance_m = np.clip(pose_change[:2] @ forward, 0, _FORWARD_STEPS_M[episode.last_action_id])
    position_error_m = np.hypot(*(pose_change[:2] - advance_m * forward))
    heading_error_rad = pose_change[2] - _TURN_ANGLES_RAD[episode.last_action_id]
    return float(position_error_m + abs(np.sin(heading_error_rad / 2)))


AGENT_CLASSES = {
    "pointnav-2019": PointNav2019Agent,
    "pointnav-2020": DictActionAgent,
    "pointnav-2021": DictActionAgent,
    "multion-2021": MultiON2021Agent,
    "multion-2022": DictActionAgent,
}
