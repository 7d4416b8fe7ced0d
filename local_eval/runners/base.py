"""The interface between the episode loop and an agent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from auxnav.configs.edition import Camera, Edition
from auxnav.local_eval.schemas import EpisodeRecord
from auxnav.tasks.environment import BatchedNavigationEnv, Observations


class AgentRunner:
    """Selects actions for a batch of episodes. A subclass must override `act`."""

    sensors: tuple[str, ...] = ()  # The sensors that the environment must render.
    is_privileged: bool = False  # Whether the agent reads more than the edition's observations.
    supports_gpu: bool = False  # Whether `act` accepts an environment on a torch device.
    renders_on_demand: bool = False  # Whether `act` enables each image sensor itself, once it is needed.
    max_batch_size: int | None = None  # The maximum number of concurrent episodes.
    plans_on_one_floor: bool = False  # Whether the agent's map plans paths that cannot use stairs.
    recorded_noise_seed: int | None = None  # The seed of the noise under which replayed actions were taken.

    def attach_environment(self, env: BatchedNavigationEnv) -> None:
        """Validate `env` and allocate state for it. Called once, before the first episode."""

    def supports_workers(self, thread_count: int) -> bool:
        """Return whether a pickled copy, in a process with `thread_count` threads, acts identically."""
        return False

    def get_pixel_stride(self, camera: Camera) -> int:
        """Return N if the agent reads only the central pixel of each N×N block, and accepts only those."""
        return 1

    def act(
        self, env: BatchedNavigationEnv, env_indices: np.ndarray, observations: Observations
    ) -> np.ndarray:
        """Return an action for each of `env_indices` (N,). An `env.step_count` of 0 marks a new episode."""
        raise NotImplementedError

    def get_estimated_positions(self, env_indices: np.ndarray) -> np.ndarray | None:
        """Return the agent's own (N, 2) position estimates in the latest `act`, or None if it has none.

        Each is an offset from the goal in meters, forward and right along the axes of the start pose. Only an
        edition with `constant_goal` asks for them.
        """
        return None

    def has_finished(self, env: BatchedNavigationEnv, env_indices: np.ndarray) -> np.ndarray:
        """Return whether the runner truncates the episode of each of `env_indices` after the latest step."""
        return np.zeros(len(env_indices), bool)

    def explain_scores(self, records: Sequence[EpisodeRecord], edition: Edition) -> list[str]:
        """Return notes to display with the scores. `records` are in the order of `env.episodes`."""
        return []

    def close(self) -> None:
        """Release the runner's processes and other resources."""
