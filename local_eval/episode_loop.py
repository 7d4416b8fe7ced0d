"""Runs every episode of an environment once, and records its trajectory."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.configs.constants import ACTION_LETTERS
from auxnav.local_eval.episode_scheduler import EpisodeClaimer, EpisodeScheduler
from auxnav.local_eval.path_estimate import PathEstimate, build_path_estimate
from auxnav.local_eval.runners.base import AgentRunner
from auxnav.local_eval.schemas import EpisodeRecord
from auxnav.simulator.array_backend import cast_array, get_buffer_generation, to_device, to_host
from auxnav.tasks.environment import BatchedNavigationEnv, Observations

_GPU_STEPS_PER_READ = 16  # Each read synchronizes with the GPU.


class EpisodeResult(NamedTuple):
    episode_index: int  # into `env.episodes`
    record: EpisodeRecord
    observations: list[Observations]  # After the reset and after each action, if `keep_observations` is set.
    path: np.ndarray  # (steps + 1, 3): the position after the reset and after each action
    path_estimate: PathEstimate | None = None  # If the agent localizes itself, and its runner reports that.


class _StepRecord(NamedTuple):
    """One step of all environments."""

    positions: Array  # (N, 3) before the action
    actions: Array  # (N,)
    is_running: Array  # (N,) after the action
    estimates: Array  # (N, 2) from `AgentRunner.get_estimated_positions`, or (N, 0)


@dataclass
class _Trajectory:
    actions: list[int] = field(default_factory=list)
    positions: list[list[float]] = field(default_factory=list)  # before each action
    estimates: list[list[float]] = field(default_factory=list)  # of those positions, if there are any
    observations: list[Observations] = field(default_factory=list)


class _HostStepper:
    """Advances only the running environments, by one step per call."""

    def __init__(self, runner: AgentRunner, env: BatchedNavigationEnv, keep_observations: bool) -> None:
        self.trajectories = [_Trajectory() for _ in range(len(env.env_indices))]
        self._runner = runner
        self._env = env
        self._keep_observations = keep_observations

    def extend_trajectories(self, env_indices: np.ndarray) -> np.ndarray:
        """Step `env_indices` (N,), and return whether each episode is still running."""
        env = self._env
        observations = env.get_observations(env_indices)
        if self._keep_observations:
            self._store_observations(env_indices, observations)
        positions = env.position[env_indices]
        actions = self._runner.act(env, env_indices, observations)
        if (estimates := _get_estimates(self._runner, env, env_indices)) is not None:
            for env_index, estimate in zip(env_indices, estimates.tolist(), strict=True):
                self.trajectories[env_index].estimates.append(estimate)
        step_result = env.step(env_indices, actions)
        # A runner that has no more actions truncates the episode, as the step limit does.
        dones = step_result.done | self._runner.has_finished(env, env_indices)
        for env_index, action, position in zip(env_indices, actions, positions.tolist(), strict=True):
            self.trajectories[env_index].actions.append(action)
            self.trajectories[env_index].positions.append(position)
        if self._keep_observations and dones.any():
            self._store_observations(env_indices[dones], env.get_observations(env_indices[dones]))
        return ~dones

    def _store_observations(self, env_indices: np.ndarray, observations: Observations) -> None:
        for row_index, env_index in enumerate(env_indices):
            observation = {key: values[row_index].copy() for key, values in observations.items()}
            observation["position"] = self._env.position[env_index].copy()
            self.trajectories[env_index].observations.append(observation)


class _DeviceStepper:
    """Replays a CUDA graph of one step several times per call. A mask disables the idle environments."""

    def __init__(self, runner: AgentRunner, env: BatchedNavigationEnv) -> None:
        from auxnav.simulator.cuda_graphs import CudaGraphRunner

        self.trajectories = [_Trajectory() for _ in range(len(env.env_indices))]
        self._runner = runner
        self._env = env
        self._graph_runner = CudaGraphRunner(env.device, enabled=True)

    def extend_trajectories(self, env_indices: np.ndarray) -> np.ndarray:
        """Step `env_indices` (N,), and return whether each episode is still running."""
        is_running = to_device(np.isin(range(len(self.trajectories)), env_indices), self._env.device)
        steps = []
        for _ in range(_GPU_STEPS_PER_READ):
            step = self._graph_runner.run_function(get_buffer_generation(), self._take_step, is_running)
            steps.append(_StepRecord(*(tensor.clone() for tensor in step)))
            is_running = step.is_running
        stack = get_array_namespace(is_running).stack
        history = _StepRecord(*(to_host(stack(column)) for column in zip(*steps, strict=True)))  # (T, N, ...)
        for env_index in env_indices:
            step_count = 1 + history.is_running[:-1, env_index].sum()
            self.trajectories[env_index].actions += history.actions[:step_count, env_index].tolist()
            self.trajectories[env_index].positions += history.positions[:step_count, env_index].tolist()
            if history.estimates.size:
                self.trajectories[env_index].estimates += history.estimates[:step_count, env_index].tolist()
        return history.is_running[-1, env_indices]

    def _take_step(self, is_running: Array) -> _StepRecord:
        env = self._env
        observations = env.get_observations(env.env_indices, is_running)
        positions = cast_array(env.position, np.float32)
        actions = self._runner.act(env, env.env_indices, observations)
        dones = env.step(env.env_indices, actions, is_running).done
        estimates = _get_estimates(self._runner, env, env.env_indices)
        if estimates is None:
            estimates = positions[:, :0]
        return _StepRecord(positions, actions, is_running & ~dones, estimates)


def _get_estimates(runner: AgentRunner, env: BatchedNavigationEnv, env_indices: Array) -> Array | None:
    return runner.get_estimated_positions(env_indices) if env.edition.has_constant_goal else None


def run_episodes(
    runner: AgentRunner,
    env: BatchedNavigationEnv,
    keep_observations: bool = False,
    claim_episode: EpisodeClaimer | None = None,
) -> Generator[EpisodeResult]:
    """Yield each episode when it ends. Call `runner.attach_environment(env)` first.

    If `env` is on a device, `runner.supports_gpu` must be true, and no observations are kept.
    """
    stepper = (
        _HostStepper(runner, env, keep_observations) if env.device is None else _DeviceStepper(runner, env)
    )
    needs_full_resolution = keep_observations or env.fog_of_war  # The fog of war reads the depth image.
    env.set_pixel_stride(1 if needs_full_resolution else runner.get_pixel_stride(env.camera))
    if runner.renders_on_demand and not needs_full_resolution:
        env.simulator.set_enabled_sensors(())
    scheduler = EpisodeScheduler(env, claim_episode)
    env_indices = scheduler.fill_idle_envs(np.zeros(0, int))
    while len(env_indices):
        is_running = stepper.extend_trajectories(env_indices)
        if not is_running.all():
            yield from _collect_results(env, env_indices[~is_running], stepper.trajectories)
            env_indices = scheduler.fill_idle_envs(env_indices[is_running])


def _collect_results(
    env: BatchedNavigationEnv, env_indices: np.ndarray, trajectories: list[_Trajectory]
) -> Iterator[EpisodeResult]:
    """Yield the episodes that have ended in `env_indices`, and reset their `trajectories`."""
    device_indices = to_device(env_indices, env.device)
    metrics = {
        key: to_host(values).tolist() for key, values in env.compute_episode_metrics(device_indices).items()
    }
    episode_indices = env.episode_index[device_indices].tolist()
    for row_index, (env_index, episode_index) in enumerate(zip(env_indices, episode_indices, strict=True)):
        trajectory = trajectories[env_index]
        trajectories[env_index] = _Trajectory()
        record: EpisodeRecord = {
            "scene_id": env.episodes.scene_ids[episode_index],
            "episode_id": env.episodes.episode_ids[episode_index],
            "success": metrics["success"][row_index],
            "progress": metrics["progress"][row_index],
            "spl": metrics["spl"][row_index],
            "ppl": metrics["ppl"][row_index],
            "steps": metrics["steps"][row_index],
            "collisions": metrics["collisions"][row_index],
            "path_length": metrics["path_length"][row_index],
            "shortest_path": metrics["shortest_path"][row_index],
            "final_position": metrics["final_position"][row_index],
            "actions": "".join(ACTION_LETTERS[action] for action in trajectory.actions),
        }
        if env.edition.has_soft_spl:
            record["distance_to_goal"] = metrics["distance_to_goal"][row_index]
            record["softspl"] = metrics["softspl"][row_index]
        path = np.array([*trajectory.positions, record["final_position"]], np.float32)
        path_estimate = None
        if trajectory.estimates:
            goal = env.episodes.object_positions[episode_index, 0]
            start_yaw_rad = env.episodes.start_yaws[episode_index]
            path_estimate = build_path_estimate(np.array(trajectory.estimates), path, goal, start_yaw_rad)
        yield EpisodeResult(episode_index, record, trajectory.observations, path, path_estimate)
