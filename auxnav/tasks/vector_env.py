"""The environment behind Gymnasium's `VectorEnv` interface, for other trainers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import TypeGuard

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from auxnav.common.array_namespace import Array, is_on_host
from auxnav.common.errors import ConfigError
from auxnav.configs.constants import ACTION_COUNT
from auxnav.configs.recipe import SimulatorSettings
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS, SensorSpec, build_sensor_specs
from auxnav.simulator.array_backend import (
    Mask,
    compact_rows,
    make_zeros,
    may_have_true,
    to_device,
    to_host,
    where_rows,
)
from auxnav.tasks.custom_label import LabelSpec
from auxnav.tasks.dataset import DatasetSplit
from auxnav.tasks.environment import BatchedNavigationEnv, Observations
from auxnav.tasks.episode_iterator import EpisodeIterator
from auxnav.tasks.step_info import Info, build_step_info

RENDER_MODES = ("rgb_array",)
RENDER_FPS = 10

_ACTION_IDS = frozenset(range(ACTION_COUNT))
_DEVICE_ROTATION_INTERVAL = 64  # In calls of `step`. Rotating the scenes synchronizes with the device.
_MAX_QUOTED_SEED_LENGTH = 80


class NavigationVectorEnv(VectorEnv):
    """Uses next-step autoreset: the step after an episode's end ignores its action and starts the next."""

    def __init__(
        self,
        environment: BatchedNavigationEnv,
        split: DatasetSplit,
        sensors: Collection[str],
        labels: Mapping[str, LabelSpec],
        returns_tensors: bool = False,
        render_mode: str | None = None,
    ) -> None:
        """With `returns_tensors`, a NumPy `environment`'s results are tensors that share their memory."""
        edition = environment.edition
        self.metadata = {
            "autoreset_mode": AutoresetMode.NEXT_STEP,
            "render_modes": list(RENDER_MODES),
            "render_fps": RENDER_FPS,
        }
        self.render_mode = render_mode
        self.num_envs = len(environment.env_indices)
        specs = build_sensor_specs(edition, environment.camera)
        keys = [key for key in specs if key in sensors or key not in IMAGE_SENSOR_KEYS]
        if edition.has_constant_goal:  # Localization is the task, so the pose is only in `info`.
            keys = [key for key in keys if key not in ("gps", "compass")]
        self.single_observation_space = spaces.Dict({key: _build_space(specs[key]) for key in keys})
        self.single_action_space = spaces.Discrete(ACTION_COUNT)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._env = environment
        self._labels = labels
        self._observation_keys = keys
        self._wraps_arrays = returns_tensors and environment.device is None
        actions = np.array([edition.decode_action_id(index) for index in range(ACTION_COUNT)])
        self._action_by_id = to_device(actions, environment.device)
        self._split = split
        self._episode_iterator = self._create_episode_iterator(self.np_random)
        # An environment with a seed of its own samples episodes with its own generator, with replacement.
        self._generators: dict[int, np.random.Generator] = {}
        self._was_reset = False
        self._needs_autoreset = make_zeros(self.num_envs, bool, environment.device)
        self._rotation_interval = 1 if environment.device is None else _DEVICE_ROTATION_INTERVAL
        self._step_call_count = 0

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Observations, Info]:
        """Start new episodes in all environments, or in those of `options["reset_mask"]`.

        `seed` is one integer, or an integer or None for each environment. With a mask, one integer gives
        environment `index` the seed `seed + index`, as in Gymnasium's `SyncVectorEnv`.
        """
        reset_mask = self._parse_reset_mask(options or {})
        if _is_seed(seed) and reset_mask.all():
            super().reset(seed=int(seed))
            self._generators.clear()
            self._restart_episode_iterator(self.np_random)
        elif seed is not None:
            self._seed_environments(self._parse_seeds(seed), reset_mask)
        device_mask = to_device(reset_mask, self._env.device)
        self._start_episodes(device_mask)
        self._needs_autoreset &= ~device_mask
        self._was_reset = True
        return self._observe_environments({})

    def step(self, actions: Array) -> tuple[Observations, Array, Array, Array, Info]:
        """At the step limit, an episode that also terminates is not reported as truncated."""
        if not self._was_reset:
            raise RuntimeError("Call reset() before step().")
        env = self._env
        is_active = ~self._needs_autoreset if may_have_true(self._needs_autoreset) else None
        mask, active_indices, actions = compact_rows(
            is_active, env.env_indices, self._decode_actions(actions)
        )
        result = env.step(active_indices, actions, mask)
        rewards = self._scatter_rows(result.rewards, is_active)
        terminated = self._scatter_rows(result.terminated, is_active)
        done = self._scatter_rows(result.done, is_active)
        if is_active is not None:
            self._start_episodes(self._needs_autoreset)
        self._needs_autoreset = done
        self._step_call_count += 1
        if self._step_call_count % self._rotation_interval == 0:
            self._episode_iterator.rotate_scenes(self._rotation_interval * self.num_envs)
        observations, info = self._observe_environments(self._build_episode_metrics(done))
        outputs = rewards, terminated, done & ~terminated
        rewards, terminated, truncated = map(_wrap_array, outputs) if self._wraps_arrays else outputs
        return observations, rewards, terminated, truncated, info

    def render(self) -> tuple[Array, ...] | None:
        """Return a (height, width, 3) uint8 NumPy frame per environment, or None without `render_mode`."""
        if self.render_mode is None:
            return None
        if not self._was_reset:
            raise RuntimeError("Call reset() before render().")
        from auxnav.tasks.frame_renderer import render_frames

        observations = self._env.get_observations(self._env.env_indices)
        image_keys = [key for key in IMAGE_SENSOR_KEYS if key in self._observation_keys]
        return render_frames(self._env, [to_host(observations[key]) for key in image_keys])

    def close_extras(self, **_: object) -> None:
        self._episode_iterator.close()
        self._env.close()

    def _parse_reset_mask(self, options: Mapping[str, object]) -> np.ndarray:
        if unknown_keys := [key for key in options if key != "reset_mask"]:
            raise ConfigError(
                "reset", f"unknown option {unknown_keys[0]!r}", "The only option is `reset_mask`."
            )
        reset_mask = np.array(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if reset_mask.dtype != bool or reset_mask.shape != (self.num_envs,):
            reason = f"`reset_mask` has dtype {reset_mask.dtype} and shape {reset_mask.shape}"
            raise ConfigError("reset", reason, f"Give {self.num_envs} booleans.")
        if not self._was_reset and not reset_mask.all():
            reason = "`reset_mask` omits an environment that was never reset"
            raise ConfigError("reset", reason, "Call reset() without a mask first.")
        return reset_mask

    def _parse_seeds(self, seed: int | Sequence[int | None]) -> list[int | None]:
        if _is_seed(seed):
            return [int(seed) + index for index in range(self.num_envs)]
        seeds = np.array(seed, object)
        if seeds.shape != (self.num_envs,) or not all(value is None or _is_seed(value) for value in seeds):
            hint = f"Give a non-negative integer, or a list of {self.num_envs} of them."
            raise ConfigError("reset", f"`seed` is {repr(seed)[:_MAX_QUOTED_SEED_LENGTH]}", hint)
        return list(seeds)

    def _seed_environments(self, seeds: Sequence[int | None], reset_mask: np.ndarray) -> None:
        if reset_mask.all():
            # Which scenes are resident must not depend on any one environment's seed.
            self._restart_episode_iterator(np.random.default_rng(0))
        for index in np.flatnonzero(reset_mask).tolist():
            if seeds[index] is not None:
                self._generators[index] = np.random.default_rng(seeds[index])
            elif index not in self._generators:
                (self._generators[index],) = self.np_random.spawn(1)
            if self._env.noise_keys:
                self._env.noise_keys.randomize_environments(np.array([index]), self._generators[index])

    def _create_episode_iterator(self, generator: np.random.Generator) -> EpisodeIterator:
        return EpisodeIterator(self._env, self._split, generator, SimulatorSettings().swap_steps)

    def _restart_episode_iterator(self, generator: np.random.Generator) -> None:
        self._episode_iterator.close()
        self._episode_iterator = self._create_episode_iterator(generator)

    def _decode_actions(self, action_ids: Array) -> Array:
        """Return the simulator's (N,) actions. On a GPU, an id out of range is a device-side assertion."""
        if self._env.device is not None and not is_on_host(action_ids):
            if action_ids.shape == (self.num_envs,):
                return self._action_by_id.index_select(0, action_ids.to(self._env.device).long())
        else:
            action_ids = np.asarray(to_host(action_ids))
            if action_ids.shape == (self.num_envs,) and _ACTION_IDS.issuperset(action_ids.tolist()):
                return self._action_by_id[to_device(action_ids.astype(int), self._env.device)]
        raise ValueError(f"step() takes {self.num_envs} actions, each 0 to {ACTION_COUNT - 1}.")

    def _start_episodes(self, reset_mask: Array) -> None:
        if not self._generators:
            self._episode_iterator.start_episodes(reset_mask)
            return
        device = self._env.device
        unseeded_mask = to_host(reset_mask).copy()
        seeded_indices = [index for index in self._generators if unseeded_mask[index]]
        unseeded_mask[seeded_indices] = False
        self._episode_iterator.start_episodes(to_device(unseeded_mask, device))
        if seeded_indices:
            episode_count = self._episode_iterator.episode_count
            rows = np.array([self._generators[index].integers(episode_count) for index in seeded_indices])
            self._env.start_episodes(to_device(np.array(seeded_indices), device), to_device(rows, device))

    def _observe_environments(self, episode_metrics: Info) -> tuple[Observations, Info]:
        """Return the observations without the sensors that only labels need, and the complete `info`."""
        all_observations = self._env.get_observations(self._env.env_indices)
        observations = {key: all_observations[key] for key in self._observation_keys}
        info = episode_metrics | build_step_info(self._env, self._labels, all_observations)
        if self._wraps_arrays:
            observations = {key: _wrap_array(array) for key, array in observations.items()}
            info = {key: _wrap_array(array) for key, array in info.items()}
        return observations, info

    def _build_episode_metrics(self, done: Array) -> Info:
        """Return the metrics of the finished episodes, each with Gymnasium's `_KEY` mask."""
        info: Info = {}
        if may_have_true(done):
            mask, done_indices = compact_rows(done, self._env.env_indices)
            for key, values in self._env.compute_episode_metrics(done_indices, mask).items():
                info[key] = self._scatter_rows(values, done)
                info[f"_{key}"] = done.copy() if is_on_host(done) else done.clone()
        return info

    def _scatter_rows(self, values: Array, mask: Mask) -> Array:
        """Invert `compact_rows`: return a row for each environment, with zeros where `mask` is false."""
        if mask is None or not is_on_host(mask):
            return where_rows(mask, values, False)  # `False` converts to the zero of every dtype.
        array = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
        array[mask] = values
        return array


def _wrap_array(array: np.ndarray) -> Array:
    """Return a tensor that shares the memory of a numeric `array`. Strings stay NumPy arrays."""
    return array if array.dtype.kind in "OTU" else import_module("torch").from_numpy(array)


def _build_space(spec: SensorSpec) -> spaces.Box:
    low = np.full(spec.shape, spec.low, spec.dtype)
    high = np.full(spec.shape, spec.high, spec.dtype)
    return spaces.Box(low, high, spec.shape, np.dtype(spec.dtype).type)


def _is_seed(value: object) -> TypeGuard[int]:
    return isinstance(value, (int, np.integer)) and int(value) >= 0
