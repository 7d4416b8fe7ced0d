"""Runs episodes as `auxnav eval` does, and records the policy's activations with the ground truth."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from auxnav.agent.encoders import EncoderOutput
from auxnav.agent.policy import Policy
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.recipe import DataSettings, SimulatorSettings
from auxnav.local_eval.episode_loop import run_episodes
from auxnav.local_eval.runners.policy import CPU_ROW_COUNT, PolicyRunner
from auxnav.tasks.dataset import read_shard
from auxnav.tasks.dataset_loading import load_split, open_split
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.episodes import Episodes, concatenate_episodes

Samples = dict[str, np.ndarray]  # arrays with one row per step

_MAX_TRAINING_SHARD_COUNT = 100
_SORT_KEY = "random_sort_key"


class StepRecord(NamedTuple):
    """One step of the active environments, before their actions are applied. Arrays have one row for each."""

    env: BatchedNavigationEnv
    env_indices: np.ndarray
    observations: Observations
    goal: np.ndarray  # as the network receives it
    visual_embedding: np.ndarray
    belief: np.ndarray
    actions: np.ndarray

    @property
    def episode_indices(self) -> np.ndarray:
        return self.env.episode_index[self.env_indices]

    def read_label(self, name: str) -> np.ndarray:
        return self.env.compute_label(name, self.observations)[self.env_indices]


SampleReader = Callable[[StepRecord], Samples]


class _RecordingRunner(PolicyRunner):
    """Captures activations with forward hooks, which `stack` removes."""

    _goal: Tensor
    _belief: Tensor

    def __init__(self, policy: Policy, read_samples: SampleReader, stack: ExitStack) -> None:
        super().__init__(policy)
        self.sample_batches: list[Samples] = []
        self._read_samples = read_samples
        self._visual_embedding: Tensor | None = None  # A blind agent has none.
        stack.enter_context(policy.sensor_encoder.register_forward_hook(self._record_goal))
        stack.enter_context(policy.rnn.register_forward_hook(self._record_belief))
        if policy.encoder:
            stack.enter_context(policy.encoder.register_forward_hook(self._record_visual_embedding))

    def get_pixel_stride(self, camera: Camera) -> int:
        return 1  # A `SampleReader` may use every pixel.

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        actions = super().act(env, env_indices, observations)
        row_indices = self._row_indices_by_env[env_indices]
        if self._visual_embedding is None:
            visual_embedding = np.zeros((len(env_indices), 0), np.float32)
        else:
            visual_embedding = self._visual_embedding.numpy()[row_indices]
        record = StepRecord(
            env=env,
            env_indices=env_indices,
            observations=observations,
            goal=self._goal.numpy()[row_indices],
            visual_embedding=visual_embedding,
            belief=self._belief.numpy()[row_indices],
            actions=actions,
        )
        self.sample_batches.append(self._read_samples(record))
        return actions

    def _record_goal(self, module: nn.Module, arguments: tuple[PolicyInputs], output: Tensor) -> None:
        self._goal = arguments[0].goal

    def _record_belief(self, module: nn.Module, arguments: tuple[Tensor, ...], beliefs: Tensor) -> None:
        self._belief = beliefs[0]

    def _record_visual_embedding(
        self, module: nn.Module, arguments: tuple[Tensor, ...], output: EncoderOutput
    ) -> None:
        self._visual_embedding = output.embedding


def record_activations(
    policy: Policy,
    episodes: Episodes,
    simulator_settings: SimulatorSettings,
    read_samples: SampleReader,
    extra_sensors: Collection[str] = (),
    image_size: int | None = None,
) -> Iterator[Samples]:
    """Yield `read_samples(record)` for each step. `extra_sensors` are added to those of `policy`."""
    # The hooks record one forward pass, which has at most CPU_ROW_COUNT rows.
    env_count = min(CPU_ROW_COUNT, len(episodes))
    sensors = {*policy.sensors, *extra_sensors}
    with ExitStack() as stack:
        env = BatchedNavigationEnv(
            policy.edition, episodes, env_count, sensors, image_size, simulation=simulator_settings
        )
        stack.enter_context(closing(env))
        runner = _RecordingRunner(policy, read_samples, stack)
        runner.attach_environment(env)
        for _ in run_episodes(runner, env):
            yield from runner.sample_batches
            runner.sample_batches.clear()


def subsample_rows(batches: Iterable[Samples], max_row_count: int) -> Samples:
    """Return a deterministic, uniform sample of the rows, buffering about twice `max_row_count` at most."""
    rng = np.random.default_rng(0)
    buffered_batches: list[Samples] = []
    buffered_row_count = 0
    for batch in batches:
        row_count = len(next(iter(batch.values())))
        buffered_batches.append({**batch, _SORT_KEY: rng.random(row_count)})
        buffered_row_count += row_count
        if buffered_row_count > 2 * max_row_count:
            buffered_batches = [_select_lowest_sort_keys(buffered_batches, max_row_count)]
            buffered_row_count = max_row_count
    return _select_lowest_sort_keys(buffered_batches, max_row_count)


def select_rows(samples: Samples, rows: np.ndarray) -> Samples:
    """`rows` is an index array or a boolean mask."""
    return {key: values[rows] for key, values in samples.items()}


def sample_val_episodes(data: DataSettings, edition: Edition, episode_count: int) -> Episodes:
    return load_split(data, "val", edition).sample_evenly(episode_count)


def sample_training_episodes(data: DataSettings, edition: Edition, episode_count: int) -> Episodes:
    """Return a deterministic sample across scenes, without loading a split that may have millions."""
    split = open_split(data, "train", edition)
    max_shard_count = min(episode_count, _MAX_TRAINING_SHARD_COUNT)
    shard_indices = np.random.default_rng(0).permutation(len(split.shards))[:max_shard_count]
    episodes_per_shard = math.ceil(episode_count / len(shard_indices))
    shard_episodes = [
        read_shard(split.reader, split.shards[index], episodes_per_shard, 0)[0] for index in shard_indices
    ]
    return concatenate_episodes(shard_episodes).sample_evenly(episode_count)


def _select_lowest_sort_keys(batches: list[Samples], row_count: int) -> Samples:
    samples = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return select_rows(samples, np.argsort(samples[_SORT_KEY])[:row_count])
