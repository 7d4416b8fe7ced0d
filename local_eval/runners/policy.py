"""Runs a trained policy in the episode loop. Only this runner module imports torch at load time."""

from __future__ import annotations

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from auxnav.agent.device import use_default_device
from auxnav.agent.inference import InferencePolicy
from auxnav.agent.policy import Policy
from auxnav.agent.state import AgentState, reset_state
from auxnav.common.array_namespace import Array, is_on_host
from auxnav.configs.edition import Camera
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.runners.rounding_probe import RoundingProbe
from auxnav.tasks.environment import BatchedNavigationEnv, Observations

# Matrix kernels round differently for different batch sizes, which occasionally changes a sampled action.
# The network therefore receives this many rows, regardless of the number of running episodes.
CPU_ROW_COUNT = 32
GPU_ROW_COUNT = 256
# A partly filled batch on the CPU is padded only to one of these, if `RoundingProbe` finds no difference.
_REDUCED_ROW_COUNTS = (4, 8, 16, 24)


class PolicyRunner(AgentRunner):
    """Runs `policy` in float32, on the device of the attached environment."""

    supports_gpu = True

    def __init__(self, policy: Policy, seed: int = 0) -> None:
        self.sensors = policy.sensors
        self.is_privileged = bool(policy.privileged_sensors)
        self.plans_on_one_floor = policy.map.plans_on_one_floor
        self._inference = InferencePolicy(policy, seed)
        self._probe = RoundingProbe(policy, CPU_ROW_COUNT)

    def attach_environment(self, env: BatchedNavigationEnv) -> None:
        self._device = env.device or torch.device("cpu")
        self._row_count = GPU_ROW_COUNT if self._device.type == "cuda" else CPU_ROW_COUNT
        batch_count = math.ceil(len(env.env_indices) / self._row_count)
        self._inference.to(self._device)
        self._states = [self._inference.create_initial_state(self._row_count) for _ in range(batch_count)]
        self._row_indices_by_env = np.arange(len(env.env_indices))  # Into the concatenated batches.

    def __getstate__(self) -> dict[str, object]:
        """Omit the episodes' states, which are large. A copy must be attached to an environment."""
        return {key: value for key, value in vars(self).items() if key != "_states"}

    def supports_workers(self, thread_count: int) -> bool:
        return self._probe.is_equivalent(CPU_ROW_COUNT, thread_count)

    def get_pixel_stride(self, camera: Camera) -> int:
        return self._inference.policy.get_pixel_stride(camera)

    @torch.no_grad()
    def act(self, env: BatchedNavigationEnv, env_indices: Array, observations: Observations) -> Array:
        # By default cuDNN convolves in TF32, which has a 10-bit mantissa.
        with use_default_device(self._device), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            tensors = {key: torch.as_tensor(observations[key]) for key in self._inference.observation_keys}
            tensors = self._inference.policy.resize_observations(tensors)
            is_new_episode = env.step_count[env_indices] == 0
            if is_on_host(env_indices):
                row_indices = torch.as_tensor(self._compact_rows(env_indices, is_new_episode))
                row_counts = self._select_row_counts(len(env_indices))
            else:  # Reading `env_indices` would synchronize, so environment i stays in row i.
                row_indices = env_indices
                row_counts = [self._row_count] * len(self._states)
            shape = (len(self._states), self._row_count)
            observation_indices = torch.zeros(shape, dtype=torch.long)  # Idle rows receive observation 0.
            observation_indices.view(-1)[row_indices] = torch.arange(len(env_indices))
            is_first_step = torch.zeros(shape, dtype=torch.bool)
            is_first_step.view(-1)[row_indices] = torch.as_tensor(is_new_episode)

            actions = torch.zeros(shape, dtype=torch.long)
            for index, row_count in enumerate(row_counts):
                indices = observation_indices[index, :row_count]
                # Inference mode shortens each operator's dispatch, which a CUDA graph skips anyway.
                with torch.inference_mode() if is_on_host(env_indices) else nullcontext():
                    actions[index, :row_count] = self._act_on_batch(
                        {key: rows.index_select(0, indices) for key, rows in tensors.items()},
                        {key: rows[:row_count] for key, rows in self._states[index].items()},
                        is_first_step[index, :row_count],
                    )
            actions = actions.view(-1)[row_indices]
        return actions.numpy() if is_on_host(env_indices) else actions

    def get_estimated_positions(self, env_indices: Array) -> Array:
        positions = torch.cat([state["pose"][:, :2] for state in self._states])
        if is_on_host(env_indices):
            return positions.numpy()[self._row_indices_by_env[env_indices]]
        return positions[env_indices]

    def _compact_rows(self, env_indices: np.ndarray, is_new_episode: np.ndarray) -> np.ndarray:
        """Assign the first N rows to `env_indices` (N,), move their states there, and return their rows."""
        row_indices = self._row_indices_by_env[env_indices]
        keeps_row = ~is_new_episode & (row_indices < len(env_indices))
        free_rows = np.setdiff1d(np.arange(len(env_indices)), row_indices[keeps_row], assume_unique=True)
        for index, free_row in zip(np.flatnonzero(~keeps_row), free_rows, strict=True):
            if not is_new_episode[index]:
                source_batch, source_row = divmod(row_indices[index], self._row_count)
                target_batch, target_row = divmod(free_row, self._row_count)
                for key, tensor in self._states[source_batch].items():
                    self._states[target_batch][key][target_row] = tensor[source_row]
            row_indices[index] = free_row
        self._row_indices_by_env[env_indices] = row_indices
        return row_indices

    def _select_row_counts(self, episode_count: int) -> list[int]:
        """Return the size of each batch that is needed for `episode_count` compacted rows."""
        full_batch_count, remainder = divmod(episode_count, self._row_count)
        row_counts = [self._row_count] * full_batch_count
        if remainder:
            reduced_counts = (
                count
                for count in _REDUCED_ROW_COUNTS
                if remainder <= count < self._row_count
                and self._probe.is_equivalent(count, torch.get_num_threads())
            )
            row_counts.append(next(reduced_counts, self._row_count))
        return row_counts

    def _act_on_batch(
        self, observations: dict[str, Tensor], state: AgentState, is_first_step: Tensor
    ) -> Tensor:
        """Return the actions, and update `state` in place so that a CUDA graph can replay the call."""
        reset_state(state, is_first_step)
        actions, next_state = self._inference(observations, state)
        for key, tensor in state.items():
            if tensor.data_ptr() != next_state[key].data_ptr():
                tensor.copy_(next_state[key])
        return actions
