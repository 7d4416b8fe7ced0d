"""Collects rollouts with the current policy."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from auxnav.agent.device import use_default_device
from auxnav.agent.inference import sample_actions
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.state import AgentState, reset_state
from auxnav.common.array_namespace import Array, get_array_namespace, is_on_host
from auxnav.simulator.array_backend import (
    cast_array,
    compact_rows,
    get_buffer_generation,
    make_zeros,
    may_have_true,
    to_host,
    where_rows,
)
from auxnav.simulator.cuda_graphs import CudaGraphRunner
from auxnav.tasks.environment import Observations
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.measures import SCORE_KEYS
from auxnav.training.device import enable_autocast
from auxnav.training.distributed import DistributedContext
from auxnav.training.model import TrainingModel
from auxnav.training.storage import Rollout, RolloutStorage, StepIndex, resize_label

_EPISODE_METRIC_KEYS = (*SCORE_KEYS, "steps", "collisions")


class _PendingStep(NamedTuple):
    """Observations that the policy has processed, before an action is sampled. The leading axis is N."""

    observations: Observations
    inputs: PolicyInputs
    episode_starts: Tensor  # true at the first observation of an episode
    previous_belief: Tensor  # before the observation
    state: AgentState  # after the observation
    logits: Tensor
    values: Tensor


class RolloutCollector:
    """Steps the environments of `episode_iterator`. Episodes continue from one rollout to the next.

    If the environment is on the policy's GPU, each step is one CUDA graph, and the host reads no value until
    the rollout is complete.
    """

    def __init__(
        self,
        model: TrainingModel,
        episode_iterator: EpisodeIterator,
        dtype: torch.dtype,
        rng: np.random.Generator,
        use_cuda_graphs: bool = True,
    ) -> None:
        self._model = model
        self._episode_iterator = episode_iterator
        self._env = episode_iterator.environment
        self._dtype = dtype
        self._rng = rng
        self._device = next(model.parameters()).device
        self._graph_runner = CudaGraphRunner(self._device, use_cuda_graphs and self._env.device is not None)
        self._storage = RolloutStorage(step_count=0)
        self._metric_sums = make_zeros(len(_EPISODE_METRIC_KEYS) + 1, float, self._env.device)
        self._acting_seconds = 0.0

        env_count = len(self._env.env_indices)
        episode_iterator.start_episodes(self._env.env_indices >= 0)
        with torch.no_grad(), use_default_device(self._device), enable_autocast(self._device, dtype):
            episode_starts = torch.ones(env_count, dtype=torch.bool)
            initial_state = model.policy.create_initial_state(env_count)
            self._pending = self._process_observations(initial_state, episode_starts)

    def collect_rollout(self, step_count: int) -> tuple[Rollout, dict[str, float]]:
        """Return the next `step_count` steps and their metrics. The next call overwrites the rollout."""
        start_time = time.perf_counter()
        context = DistributedContext.get_current()
        rollout, metric_sums = self.run_steps(step_count)
        *totals, episode_count = context.all_reduce_sum(metric_sums).tolist()
        metrics = {}
        if episode_count:
            for key, total in zip(_EPISODE_METRIC_KEYS, totals, strict=True):
                metrics[f"train/{key}"] = total / episode_count
        metrics["train/reward"] = float(context.all_reduce_mean(rollout.rewards.mean()))
        self._episode_iterator.rotate_scenes(rollout.actions.numel())
        metrics["data/scenes_opened"] = self._episode_iterator.shard_load_count
        timings = {
            "time/simulating": time.perf_counter() - start_time - self._acting_seconds,
            "time/acting": self._acting_seconds,
        }
        return rollout, timings | metrics

    @torch.no_grad()
    def run_steps(self, step_count: int) -> tuple[Rollout, Tensor]:
        """Return the rollout and its metric sums, without synchronizing with the GPU.

        The sums are those of `_EPISODE_METRIC_KEYS` over the finished episodes, followed by their count.
        """
        if self._storage.step_count != step_count:
            self._storage = RolloutStorage(step_count)
        initial_belief = self._pending.previous_belief.clone()
        initial_episode_starts = self._pending.episode_starts.clone()
        uniform_samples = self._to_tensor(self._rng.random((step_count, len(self._env.env_indices)), "f4"))
        self._metric_sums[:] = 0
        self._acting_seconds = 0.0

        with use_default_device(self._device), enable_autocast(self._device, self._dtype):
            self._pending = self._recompute_outputs(self._pending)
            step_indices = (
                range(step_count) if self._env.device is None else torch.arange(step_count)[:, None]
            )
            for step_index, step_samples in zip(step_indices, uniform_samples, strict=True):
                graph_key = (get_buffer_generation(), step_count, tuple(self._model.labels))
                self._pending = self._graph_runner.run_function(
                    graph_key, self._run_step, self._pending, step_index, step_samples
                )

        rollout = self._storage.build_rollout(
            self._model.labels, initial_belief, initial_episode_starts, self._pending.values
        )
        return rollout, self._to_tensor(self._metric_sums)

    def _run_step(
        self, pending: _PendingStep, step_index: StepIndex, uniform_samples: Tensor
    ) -> _PendingStep:
        """Sample actions, step the environments, store the transition, and process the next observations."""
        env = self._env
        start_time = time.perf_counter()
        actions = sample_actions(pending.logits, uniform_samples)
        log_probabilities = pending.logits.log_softmax(1).gather(1, actions[:, None])[:, 0]
        self._storage.store_policy_step(
            step_index, pending.inputs, actions, log_probabilities, pending.values
        )
        self._acting_seconds += time.perf_counter() - start_time

        labels = {name: self._compute_label(name, pending.observations) for name in self._model.labels}
        self._storage.store_labels(step_index, labels)
        result = env.step(env.env_indices, to_host(actions) if env.device is None else actions)
        self._storage.store_env_step(
            step_index,
            rewards=self._to_tensor(result.rewards),
            terminated=self._to_tensor(result.terminated),
            truncated=self._to_tensor(result.truncated),
        )
        self._accumulate_episode_metrics(result.done)
        state = self._model.policy.set_previous_action(pending.state, actions)
        self._episode_iterator.start_episodes(result.done)

        episode_starts = self._to_tensor(result.done)
        reset_state(state, episode_starts)
        return self._process_observations(state, episode_starts)

    def _process_observations(self, state: AgentState, episode_starts: Tensor) -> _PendingStep:
        observations = self._env.get_observations(self._env.env_indices)
        start_time = time.perf_counter()
        tensors = {key: self._to_tensor(array) for key, array in observations.items()}
        inputs, outputs, next_state = self._model.policy.step(tensors, state, self._dtype)
        self._acting_seconds += time.perf_counter() - start_time
        return _PendingStep(
            observations=observations,
            inputs=inputs,
            episode_starts=episode_starts,
            previous_belief=state["belief"].clone(),  # The graph's next replay overwrites its arguments.
            state=next_state,
            logits=outputs.logits[0],
            values=outputs.values[0],
        )

    def _recompute_outputs(self, pending: _PendingStep) -> _PendingStep:
        """Apply the new weights to `pending.inputs`. `Policy.step` would update the map a second time."""
        inputs = PolicyInputs(*(tensor[None] for tensor in pending.inputs))
        outputs = self._model.policy(inputs, pending.previous_belief, pending.episode_starts[None])
        state = {**pending.state, "belief": outputs.belief[0]}
        return pending._replace(state=state, logits=outputs.logits[0], values=outputs.values[0])

    def _compute_label(self, name: str, observations: Observations) -> Tensor:
        label = self._to_tensor(self._env.compute_label(self._model.labels[name], observations))
        return resize_label(self._model.policy, name, label)

    def _accumulate_episode_metrics(self, done: Array) -> None:
        if not may_have_true(done):
            return
        done, env_indices = compact_rows(done, self._env.env_indices)
        episode_metrics = self._env.compute_episode_metrics(env_indices, done)
        columns = [cast_array(episode_metrics[key], float) for key in _EPISODE_METRIC_KEYS]
        columns.append(cast_array(env_indices >= 0, float))  # Ones, which sum to the episode count.
        self._metric_sums += where_rows(done, get_array_namespace(env_indices).stack(columns, 1), 0).sum(0)

    def _to_tensor(self, array: Array) -> Tensor:
        return (torch.from_numpy(array) if is_on_host(array) else array).to(self._device)
