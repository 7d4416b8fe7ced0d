"""The tensors that an agent receives at each step, and those that it carries between steps."""

from __future__ import annotations

from collections.abc import Mapping

from torch import Tensor

# By sensor key. Each tensor has the leading axis N, one row per environment.
Observations = Mapping[str, Tensor]

# Each tensor has the leading axis N and is all zeros at the start of an episode. Every agent has:
#   "belief": (N, state_size), the recurrent core's state.
#   "previous_action": (N, ACTION_COUNT), one-hot.
#   "pose": (N, 3), the latest pose estimate (see `localization`).
# A map or a pose estimator adds its own keys.
AgentState = dict[str, Tensor]


def reset_state(state: AgentState, episode_starts: Tensor) -> None:
    """Zero, in place, the rows of `state` where the (N,) mask `episode_starts` is true."""
    for tensor in state.values():
        if episode_starts.is_cpu:  # Maps are large, and few episodes start in the same step.
            for env_index in episode_starts.nonzero()[:, 0].tolist():
                tensor[env_index].zero_()
        else:
            tensor.masked_fill_(episode_starts.reshape(-1, *[1] * (tensor.dim() - 1)), 0)
