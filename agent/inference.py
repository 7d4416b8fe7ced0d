"""Action selection for evaluation and export: observations in, actions out, in float32."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.policy import Policy
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.constants import ACTION_COUNT, STOP

_UNIFORM_SAMPLE_COUNT = 4096


class InferencePolicy(nn.Module):
    """Every episode uses the same sequence of random numbers, so results do not depend on episode order."""

    def __init__(self, policy: Policy, seed: int = 0) -> None:
        super().__init__()
        self.policy = policy
        self.observation_keys = (*policy.sensors, *policy.edition.vector_sensor_keys)
        uniform_samples = np.random.default_rng(seed).random(_UNIFORM_SAMPLE_COUNT, np.float32)
        self._uniform_samples = create_constant_buffer(torch.from_numpy(uniform_samples).to(policy.device))

    def create_initial_state(self, batch_size: int) -> AgentState:
        step_count = torch.zeros(batch_size, dtype=torch.long, device=self.policy.device)
        return {**self.policy.create_initial_state(batch_size), "step_count": step_count}

    def forward(self, observations: Observations, state: AgentState) -> tuple[Tensor, AgentState]:
        """Return the (N,) actions and the next state. Maps in `state` are modified in place."""
        _, outputs, next_state = self.policy.step(observations, state)
        uniform_samples = self._uniform_samples[state["step_count"] % _UNIFORM_SAMPLE_COUNT]
        is_after_stop = state["previous_action"][:, STOP] > 0
        actions = self.select_actions(outputs.logits[0], uniform_samples, is_after_stop)
        next_state = self.policy.set_previous_action(next_state, actions)
        return actions, {**next_state, "step_count": state["step_count"] + 1}

    def select_actions(self, logits: Tensor, uniform_samples: Tensor, is_after_stop: Tensor) -> Tensor:
        """Sample from (N, ACTION_COUNT) `logits`, or take their argmax, as `agent.sample_actions` says.

        STOP is masked where its probability is below `agent.stop_confidence`, and where `is_after_stop`: in
        the step after FOUND the goal id is stale, and a second FOUND would end the episode.
        """
        settings = self.policy.settings
        is_stop_masked = (logits.softmax(1)[:, STOP] < settings.stop_confidence) | is_after_stop
        is_stop = torch.arange(ACTION_COUNT, device=logits.device) == STOP
        logits = logits.masked_fill(is_stop_masked[:, None] & is_stop, -torch.inf)
        return sample_actions(logits, uniform_samples) if settings.sample_actions else logits.argmax(1)


def sample_actions(logits: Tensor, uniform_samples: Tensor) -> Tensor:
    """Sample from (N, ACTION_COUNT) `logits` by inverting their CDF at (N,) `uniform_samples` in [0, 1)."""
    return (logits.softmax(1).cumsum(1)[:, :-1] <= uniform_samples[:, None]).sum(1)
