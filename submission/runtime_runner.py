"""Adapts an agent of `runtime/` to the local evaluator."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from auxnav.common.errors import SubmissionError
from auxnav.configs.compatibility import check_edition_compatibility
from auxnav.configs.edition import Edition
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.runners.habitat_agent import describe_step, read_action
from auxnav.submission.runtime.agents import AGENT_CLASSES
from auxnav.submission.runtime.onnx_policy import OnnxPolicy
from auxnav.tasks.environment import BatchedNavigationEnv, Observations

_MAX_QUOTED_ACTION_LENGTH = 80


class ImageError(SubmissionError):
    """A defect of the image itself, as opposed to an invalid option. A verification records it."""


class RuntimeRunner(AgentRunner):
    """Runs one episode at a time, with the goal sensor key and the action ids of the agent's `edition`."""

    max_batch_size = 1

    def __init__(self, name: str, edition: Edition, observation_keys: Sequence[str]) -> None:
        self.edition = edition
        self.sensors = tuple(key for key in IMAGE_SENSOR_KEYS if key in observation_keys)
        self._name = name
        self._observation_keys = observation_keys

    def attach_environment(self, env: BatchedNavigationEnv) -> None:
        check_edition_compatibility(
            self.edition, env.edition, self._name, fixed_resolution=True, error_type=SubmissionError
        )

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        (env_index,) = env_indices
        env_keys: dict[str, str] = {self.edition.goal_sensor: env.edition.goal_sensor}
        agent_observations = {key: observations[env_keys.get(key, key)][0] for key in self._observation_keys}
        step_description = describe_step(env, env_index)
        action = self.request_action(
            agent_observations, int(env.step_count[env_index]) == 0, step_description
        )
        try:
            return np.array([read_action(action, self.edition)])
        except (LookupError, TypeError):
            quoted_action = repr(action)[:_MAX_QUOTED_ACTION_LENGTH]
            reason = f"{step_description}, the agent returned {quoted_action}, which is not an action"
            raise ImageError(self._name, reason, "Rebuild the image with `auxnav image`.") from None

    def request_action(
        self, observations: Observations, is_first_step: bool, step_description: str
    ) -> object:
        """Return the result of the agent's `act` for unbatched `observations`."""
        raise NotImplementedError


class OnnxRunner(RuntimeRunner):
    """Runs the graph in `agent_directory` in this process, on the CPU."""

    def __init__(self, agent_directory: Path, edition: Edition) -> None:
        policy = OnnxPolicy(str(agent_directory), use_gpu=False)
        super().__init__("the export", edition, policy.observation_keys)
        self._agent = AGENT_CLASSES[edition.name](policy, is_quiet=True)

    def request_action(
        self, observations: Observations, is_first_step: bool, step_description: str
    ) -> object:
        return self._agent.request_action(observations, is_first_step)
