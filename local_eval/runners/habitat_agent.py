"""Runs a user's `habitat.Agent` in the episode loop."""

from __future__ import annotations

import enum
import inspect
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, SupportsIndex

import numpy as np

from auxnav.common.errors import AgentError
from auxnav.configs.constants import ACTION_COUNT, FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.edition import Edition
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
from auxnav.local_eval.runners.agent_loader import call_agent_code, seed_global_generators
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.runners.habitat_config import list_action_names
from auxnav.local_eval.runners.lazy_observations import LazyObservations
from auxnav.local_eval.schemas import EpisodeRecord
from auxnav.tasks.environment import BatchedNavigationEnv, Observations

# The action names of all Habitat releases, in lower case.
_ACTIONS_BY_NAME = {
    **dict.fromkeys(("stop", "found"), STOP),
    **dict.fromkeys(("move_forward", "forward"), FORWARD),
    **dict.fromkeys(("turn_left", "left", "look_left"), LEFT),
    **dict.fromkeys(("turn_right", "right", "look_right"), RIGHT),
}
_MAX_REPR_LENGTH = 80


class HabitatAgentRunner(AgentRunner):
    """Passes exactly the edition's observations to the agent, one episode at a time."""

    sensors = IMAGE_SENSOR_KEYS
    renders_on_demand = True
    max_batch_size = 1

    def __init__(self, name: str, agent_context: AbstractContextManager[Any], seed: int) -> None:
        """`agent_context` provides the agent until `close`. `name` identifies the agent in errors."""
        self._name = name
        self._seed = seed
        self._exit_stack = ExitStack()
        self.agent = self._exit_stack.enter_context(agent_context)
        # The 2021 MultiON evaluator passes a list of observations, and a mask instead of calling reset().
        self._is_batched = _count_required_arguments(self.agent.act) == 2

    def close(self) -> None:
        self._exit_stack.close()

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        (env_index,) = env_indices
        edition = env.edition
        inputs = self._build_inputs(env, env_indices, observations)
        is_first_step = bool(env.step_count[env_index] == 0)
        if is_first_step:
            self._seed_episode(env, int(env.episode_index[env_index]))
        step_description = describe_step(env, env_index)
        with call_agent_code(self._name, edition, step_description):
            response = self._call_agent(inputs, is_first_step)
        # If the agent has kept the dictionary, it may read this step's images after the environment moves.
        inputs_reference = weakref.ref(inputs)
        del inputs
        if (retained_inputs := inputs_reference()) is not None:
            retained_inputs.render_pending_values()
        try:
            return np.array([read_action(response, edition)])
        except (LookupError, TypeError):
            reason = f"{step_description}, act() returned {repr(response)[:_MAX_REPR_LENGTH]}"
            hint = "Return an id from 0 to 3, a name such as move_forward, or {'action': either}."
            raise AgentError(self._name, reason, hint) from None

    def _build_inputs(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> LazyObservations:
        """An image that is absent from `observations` is rendered when read, and then at every later step."""
        enabled_sensors: list[str] = [key for key in self.sensors if key in observations]

        def render_sensor(key: str) -> np.ndarray:
            enabled_sensors.append(key)
            env.simulator.set_enabled_sensors(enabled_sensors)
            return env.get_observations(env_indices)[key][0].copy()

        keys = [*self.sensors, *env.edition.vector_sensor_keys]
        inputs = LazyObservations()
        inputs.defer_values(keys, render_sensor)
        # Copy the arrays, since the agent may retain or modify them.
        inputs.update({key: observations[key][0].copy() for key in keys if key in observations})
        return inputs

    def _call_agent(self, observations: Observations, is_first_step: bool) -> object:
        if self._is_batched:
            import torch

            not_done_masks = torch.tensor([[0.0 if is_first_step else 1.0]])
            return self.agent.act([observations], not_done_masks)
        if is_first_step:
            self.agent.reset()
        return self.agent.act(observations)

    def _seed_episode(self, env: BatchedNavigationEnv, episode_index: int) -> None:
        """Seed from the episode's start and first goal, so that its index in the file has no effect."""
        start_position = env.episodes.start_positions[episode_index]
        goal_position = env.episodes.object_positions[episode_index, 0]
        coordinates = np.concatenate([start_position, goal_position]).astype(np.float32)
        seed_global_generators(self._seed, *coordinates.view(np.uint32).tolist())

    def explain_scores(self, records: Sequence[EpisodeRecord], edition: Edition) -> list[str]:
        """List the action ids if no goal was reached: the agent may assume another order."""
        if any(record["progress"] for record in records):
            return []
        names = ", ".join(list_action_names(edition))
        return [
            f"The agent reached no goal. In the edition {edition.name}, "
            f"the action ids 0 to {ACTION_COUNT - 1} are {names}."
        ]


def _count_required_arguments(function: Callable[..., object]) -> int:
    return sum(
        parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        for parameter in inspect.signature(function).parameters.values()
    )


def describe_step(env: BatchedNavigationEnv, env_index: int) -> str:
    """Return a phrase for error messages, such as "at step 3 of episode 7 in hall.glb"."""
    episode_description = env.episodes.describe_episode(env.episode_index[env_index])
    return f"at step {env.step_count[env_index]} of {episode_description}"


def read_action(response: object, edition: Edition) -> int:
    """Convert the result of `habitat.Agent.act` to an action. Raise LookupError or TypeError if invalid."""
    if isinstance(response, Mapping):
        return read_action(response["action"], edition)
    if isinstance(response, enum.Enum):
        return read_action(response.value, edition)
    if isinstance(response, str):
        return _ACTIONS_BY_NAME[response.lower()]
    if hasattr(response, "tolist"):  # An array, a tensor or a NumPy scalar.
        return read_action(response.tolist(), edition)
    if isinstance(response, (list, tuple)) and len(response) == 1:
        return read_action(response[0], edition)
    if isinstance(response, bool) or not isinstance(response, SupportsIndex):
        raise TypeError(f"expected an action id, got {type(response).__name__}")
    action_id = operator.index(response)
    if action_id < 0:
        raise LookupError(action_id)
    return edition.decode_action_id(action_id)
