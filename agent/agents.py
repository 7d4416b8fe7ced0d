"""Trained policies with the interface of `habitat.Agent`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.agent.inference import InferencePolicy
from auxnav.common.errors import CheckpointError, InputError
from auxnav.configs.edition import load_edition
from auxnav.configs.task_spec import MULTION_SPEC, POINTNAV_SPEC, TaskSpec

if not TYPE_CHECKING and find_spec("habitat") and find_spec("habitat_sim"):
    from habitat import Agent
else:
    Agent = object


class TrainedAgent(Agent):
    """Loads a checkpoint or run directory of any task. `policy` is its network."""

    task_spec: ClassVar[TaskSpec | None] = None  # None accepts any task.
    expected_sensors: ClassVar[tuple[str, ...] | None] = None  # None accepts any sensors.

    def __init__(
        self,
        checkpoint: str | Path,
        seed: int = 0,
        edition: str | None = None,
        plugins: Sequence[str | Path] = (),
    ) -> None:
        """`edition` sets the observation keys and the action ids. It defaults to the checkpoint's.

        `plugins` are the files of the agent's own encoder, recurrent core and map, if it has any.
        """
        requested_edition = load_edition(edition) if edition else None
        self.checkpoint = load_checkpoint(Path(checkpoint), plugins)
        policy = self.checkpoint.build_policy(requested_edition)
        self.policy = policy
        self.seed = seed
        self.sensors = policy.sensors
        if self.task_spec not in (None, policy.edition.task_spec) or self.expected_sensors not in (
            None,
            self.sensors,
        ):
            task_name = policy.edition.task_spec.display_name
            reason = (
                f"the checkpoint has a {task_name} policy with the sensors {list(self.sensors)}, "
                f"which does not match {type(self).__name__}"
            )
            raise CheckpointError(checkpoint, reason, f"Load the checkpoint with {task_name}Agent.")
        self._inference_policy = InferencePolicy(policy, seed)
        self.reset()

    def reset(self) -> None:
        self._state = self._inference_policy.create_initial_state(1)

    @torch.no_grad()
    def act(self, observations: Mapping[str, ArrayLike]) -> int | dict[str, int]:
        """Return the action for one unbatched observation, in the form that the edition's Habitat expects."""
        batch = {}
        for key in self._inference_policy.observation_keys:
            if key not in observations:
                raise InputError("observations", f"`{key}` is missing", "Add that sensor to the task.")
            batch[key] = torch.from_numpy(np.array(observations[key], np.float32))[None]
        actions, self._state = self._inference_policy(batch, self._state)
        edition = self.policy.edition
        action_id = edition.encode_action(int(actions))
        # The Habitat releases whose goal sensor is `pointgoal` expect a plain action id.
        return action_id if edition.goal_sensor == "pointgoal" else {"action": action_id}


class MultiONAgent(TrainedAgent):
    """Loads any MultiON checkpoint or run directory."""

    task_spec = MULTION_SPEC


class PointNavAgent(TrainedAgent):
    """Loads any PointNav checkpoint or run directory. Each subclass also requires specific sensors."""

    task_spec = POINTNAV_SPEC


class BlindAgent(PointNavAgent):
    expected_sensors = ()


class RGBAgent(PointNavAgent):
    expected_sensors = ("rgb",)


class DepthAgent(PointNavAgent):
    expected_sensors = ("depth",)


class RGBDAgent(PointNavAgent):
    expected_sensors = ("rgb", "depth")
