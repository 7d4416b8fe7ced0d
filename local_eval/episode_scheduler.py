"""Assigns the episodes of an evaluation to environments, within the simulator's scene capacity."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable

import numpy as np

from auxnav.simulator.array_backend import to_device
from auxnav.tasks.environment import BatchedNavigationEnv

# Called once with the index of each episode. It returns False if another process runs that episode.
type EpisodeClaimer = Callable[[int], bool]


class EpisodeScheduler:
    """Starts each episode of `env` once, and loads each scene once."""

    def __init__(self, env: BatchedNavigationEnv, claim_episode: EpisodeClaimer | None = None) -> None:
        self._env = env
        self._claim_episode = claim_episode
        self._pending_episodes: dict[int, deque[int]] = defaultdict(deque)  # Episode indices by scene index.
        pool_indices = env.simulator.scene_pool.register_scenes(env.episodes.scene_list)
        scene_indices = pool_indices[env.episodes.scene_indices]
        for episode_index, scene_index in enumerate(scene_indices.tolist()):
            self._pending_episodes[scene_index].append(episode_index)
        self._unloaded_scenes = deque(self._pending_episodes)
        self._resident_scenes: list[int] = []

    def fill_idle_envs(self, running_indices: np.ndarray) -> np.ndarray:
        """Start episodes in the environments outside `running_indices`, and return all running indices."""
        env = self._env
        env_counts_by_scene = Counter(env.get_scene_indices(to_device(running_indices, env.device)).tolist())
        self._update_resident_scenes(env_counts_by_scene)

        idle_indices = np.setdiff1d(range(len(env.env_indices)), running_indices)
        episode_indices: list[int] = []
        while len(episode_indices) < len(idle_indices):
            scene_indices = self._list_scenes_with_pending_episodes()
            if not scene_indices:
                break
            if self._claim_episode:  # This process renders alone, and few scenes' textures fit in the cache.
                scene_index = scene_indices[0]
            else:  # Balance the scenes, since each may be rendered by its own process.
                scene_index = min(scene_indices, key=env_counts_by_scene.__getitem__)
            episode_index = self._pending_episodes[scene_index].popleft()
            if self._claim_episode is None or self._claim_episode(episode_index):
                episode_indices.append(episode_index)
                env_counts_by_scene[scene_index] += 1
            elif not self._pending_episodes[scene_index]:
                self._update_resident_scenes(env_counts_by_scene)
        started_indices = idle_indices[: len(episode_indices)]
        if episode_indices:
            env.start_episodes(
                to_device(started_indices, env.device), to_device(np.array(episode_indices), env.device)
            )
        return np.concatenate([running_indices, started_indices])

    def _update_resident_scenes(self, env_counts_by_scene: Counter[int]) -> None:
        """Evict the completed scenes, load as many new ones as are useful, and prefetch the next."""
        scene_pool = self._env.simulator.scene_pool
        self._resident_scenes = [
            scene_index
            for scene_index in self._resident_scenes
            if self._pending_episodes[scene_index] or env_counts_by_scene[scene_index]
        ]
        scene_pool.set_resident_scenes(self._resident_scenes)
        while self._unloaded_scenes and (not self._resident_scenes or scene_pool.has_capacity()):
            if len(self._list_scenes_with_pending_episodes()) >= len(self._env.env_indices):
                break  # More scenes than environments would only use memory.
            self._resident_scenes.append(self._unloaded_scenes.popleft())
            scene_pool.set_resident_scenes(self._resident_scenes)
        if self._unloaded_scenes and not scene_pool.has_capacity():
            scene_pool.prefetch_scene(self._unloaded_scenes[0])

    def _list_scenes_with_pending_episodes(self) -> list[int]:
        return [scene_index for scene_index in self._resident_scenes if self._pending_episodes[scene_index]]
