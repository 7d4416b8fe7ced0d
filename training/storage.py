"""The storage of one rollout, and the construction of minibatches.

T is the number of steps and N the number of environments.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from auxnav.agent.policy import Policy, PolicyOutputs
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.training.auxiliary import Minibatch

StepIndex = int | Tensor  # On a GPU it is a tensor of shape (1,), so that one CUDA graph serves every step.


class Rollout(NamedTuple):
    """T steps of N environments. Tensors have the leading axes (T, N) unless noted."""

    inputs: PolicyInputs
    labels: dict[str, Tensor]
    initial_belief: Tensor  # (N, belief size), before the first observation
    episode_starts: Tensor  # (T + 1, N), true at the first observation of an episode
    actions: Tensor
    log_probabilities: Tensor  # of `actions`
    values: Tensor  # (T + 1, N)
    rewards: Tensor
    terminated: Tensor  # true if the action ended the episode by the task's rules
    truncated: Tensor  # true if the action reached the step limit


class _StepBuffer:
    """A (T, N, ...) tensor. The first write allocates it, with the shape, dtype and device of the value."""

    tensor: Tensor

    def __init__(self, step_count: int) -> None:
        self._step_count = step_count
        self.is_allocated = False

    def write_step(self, step_index: StepIndex, value: Tensor) -> None:
        if not self.is_allocated:
            self.tensor = value.new_empty(self._step_count, *value.shape)
            self.is_allocated = True
        self.tensor[step_index] = value


class RolloutStorage:
    """Buffers that every rollout overwrites. Their addresses are constant, as a CUDA graph requires."""

    def __init__(self, step_count: int) -> None:
        self.step_count = step_count
        create_buffer = partial(_StepBuffer, step_count)
        self._inputs: dict[int, _StepBuffer] = defaultdict(create_buffer)  # by index in `PolicyInputs`
        self._labels: dict[str, _StepBuffer] = defaultdict(create_buffer)
        self._actions = create_buffer()
        self._log_probabilities = create_buffer()
        self._values = create_buffer()
        self._rewards = create_buffer()
        self._terminated = create_buffer()
        self._truncated = create_buffer()

    def store_policy_step(
        self,
        step_index: StepIndex,
        inputs: PolicyInputs,
        actions: Tensor,
        log_probabilities: Tensor,
        values: Tensor,
    ) -> None:
        for input_index, tensor in enumerate(inputs):
            self._inputs[input_index].write_step(step_index, tensor)
        self._actions.write_step(step_index, actions)
        self._log_probabilities.write_step(step_index, log_probabilities)
        self._values.write_step(step_index, values)

    def store_labels(self, step_index: StepIndex, labels: Mapping[str, Tensor]) -> None:
        for name, label in labels.items():
            self._labels[name].write_step(step_index, label)

    def store_env_step(
        self, step_index: StepIndex, rewards: Tensor, terminated: Tensor, truncated: Tensor
    ) -> None:
        self._rewards.write_step(step_index, rewards)
        self._terminated.write_step(step_index, terminated)
        self._truncated.write_step(step_index, truncated)

    def build_rollout(
        self,
        label_names: Iterable[str],
        initial_belief: Tensor,
        initial_episode_starts: Tensor,
        final_values: Tensor,
    ) -> Rollout:
        """Return the stored steps. Only `episode_starts` and `values` are copies.

        `initial_episode_starts` (N,) belongs to the first observation, and `final_values` (N,) to the
        observation after the last action.
        """
        dones = self._terminated.tensor | self._truncated.tensor
        return Rollout(
            inputs=PolicyInputs(*(buffer.tensor for buffer in self._inputs.values())),
            labels={name: self._labels[name].tensor for name in label_names},
            initial_belief=initial_belief,
            episode_starts=torch.cat([initial_episode_starts[None], dones]),
            actions=self._actions.tensor,
            log_probabilities=self._log_probabilities.tensor,
            values=torch.cat([self._values.tensor, final_values[None]]),
            rewards=self._rewards.tensor,
            terminated=self._terminated.tensor,
            truncated=self._truncated.tensor,
        )


def build_minibatch(
    policy: Policy,
    inputs: PolicyInputs,
    outputs: PolicyOutputs,
    *,
    actions: Tensor,
    rewards: Tensor,
    dones: Tensor,
    labels: dict[str, Tensor],
) -> Minibatch:
    """Assemble the argument of `AuxiliaryTask.loss` from tensors with the leading axes (T, N).

    `dones` is true where the step's action ended its episode.
    """
    has_next_step = ~dones
    has_next_step[-1].zero_()
    return Minibatch(
        image=inputs.image,
        feature_map=outputs.feature_map,
        visual=outputs.visual_embedding,
        goal=inputs.goal,
        belief=outputs.belief,
        logits=outputs.logits,
        actions=actions,
        rewards=rewards,
        continues=has_next_step,
        points=inputs.map_inputs,
        agent=policy,
        labels=labels,
    )


def resize_label(policy: Policy, name: str, label: Tensor) -> Tensor:
    """Resize the `depth` label to the policy's image size. Other labels are returned unchanged."""
    return policy.preprocessor.resize_nearest(label) if name == "depth" else label
