"""An endless supply of training episodes from a split of any size, in bounded memory."""

from __future__ import annotations

import logging
from collections import deque
from concurrent.futures import Future

import numpy as np

from auxnav.common.array_namespace import Array
from auxnav.common.errors import DatasetError
from auxnav.simulator.array_backend import (
    invalidate_cuda_graphs,
    make_zeros,
    may_have_true,
    to_device,
    to_host,
)
from auxnav.simulator.worker import Worker
from auxnav.tasks.dataset import DatasetSplit, EpisodeShard, read_shard
from auxnav.tasks.environment import BatchedNavigationEnv
from auxnav.tasks.episode_reader import EpisodeReader
from auxnav.tasks.episodes import Episodes, concatenate_episodes
from auxnav.tasks.geodesics import build_unscorable_error, find_unscorable_episodes
from auxnav.tasks.shard_generation import ShardGenerator

_MIN_EPISODES_PER_LOAD = 5_000  # A larger shard may be subsampled, differently at each load.
_MIN_STEPS_PER_EPISODE = 10  # An estimate, which bounds the episodes used between two swaps.
_MAX_LOADED_EPISODE_COUNT = 1_000_000
_MAX_INITIAL_EPISODE_COUNT = 300_000  # A few seconds of parsing. Later shards load in the background.
_MAX_UNSCORABLE_FRACTION = 0.05  # A larger fraction indicates the wrong navmesh.
_SEED_LIMIT = 1 << 62
# An on-demand split starts with few scenes, since each takes a second to generate, and gains one per swap.
_INITIAL_ON_DEMAND_SHARD_COUNT = 16
_MAX_ON_DEMAND_SHARD_COUNT = 64

_logger = logging.getLogger(__name__)


class EpisodeIterator:
    """Iterates over the episodes of the loaded shards, reshuffling after each epoch.

    If the split is not loaded completely, the next shard is prefetched. Every `swap_steps` environment steps
    it is loaded if it fits, and the oldest shard is evicted if the next one does not. A running episode is
    never truncated: its scene stays resident until it ends. Counting steps and not seconds keeps a run
    reproducible.
    """

    def __init__(
        self,
        environment: BatchedNavigationEnv,
        split: DatasetSplit,
        rng: np.random.Generator,
        swap_steps: int,
        rank_slice: slice = slice(None),
    ) -> None:
        """`rank_slice` selects this process's shards, unless there are fewer shards than processes."""
        self.environment = environment
        self.shard_load_count = 0
        self._split = split
        self._swap_steps = swap_steps
        self._scene_pool = environment.simulator.scene_pool
        self._rng = rng
        (self._shard_rng,) = rng.spawn(1)
        if environment.noise_keys:
            environment.noise_keys.randomize_environments(np.arange(len(environment.env_indices)), rng)
        has_shard_per_rank = len(split.shards) >= (rank_slice.step or 1)
        self._shards = split.shards[rank_slice] if has_shard_per_rank else split.shards
        if not split.is_on_demand:  # A missing scene is then an error at startup.
            self._scene_pool.register_scenes([shard.scene for shard in self._shards])
        self._generator = ShardGenerator(process_count=rank_slice.step or 1)
        self._shard_queue = deque(self._shard_rng.permutation(len(self._shards)).tolist())
        self._loaded_shards: dict[int, Episodes] = {}  # By shard index, the oldest first.
        self._warned_shard_indices: set[int] = set()
        self._running_scene_indices: set[int] = set()
        self._loader = Worker("the episode loader")
        self._steps_since_swap = 0
        self._object_capacity: int | None = None
        self._shuffled_rows = make_zeros(0, int, environment.device)
        self._started_count = make_zeros(1, int, environment.device)  # Since the last shuffle.

        is_complete = self._load_initial_shards()
        self._prefetch_future = None if is_complete else self._prefetch_next_shard()
        episodes = self._concatenate_loaded_shards()
        # Labels have a column for each object, so the capacity must also fit the shards that load later.
        min_capacity = 1 if is_complete else environment.task.spec.max_object_count
        self._object_capacity = max(episodes.object_capacity, min_capacity)
        environment.set_episodes(concatenate_episodes([episodes], self._object_capacity))
        self._shuffle_rows(len(episodes))

    @property
    def episode_count(self) -> int:
        """The number of leading rows in `environment.episodes` that may be started."""
        return len(self._shuffled_rows)

    def start_episodes(self, reset_mask: Array) -> None:
        """Start the next episodes in the environments where `reset_mask` is true."""
        if may_have_true(reset_mask):
            started_counts = self._started_count + reset_mask.cumsum(0)
            self._started_count[:] = started_counts[-1:]
            rows = self._shuffled_rows[(started_counts - 1) % self.episode_count]
            self.environment.start_episodes(self.environment.env_indices, rows, reset_mask)

    def rotate_scenes(self, step_count: int) -> None:
        """Swap shards or reshuffle if either is due, `step_count` environment steps after the last call.

        Call this between rollouts, because it may synchronize with the GPU.
        """
        self._steps_since_swap += step_count
        if self._prefetch_future and self._steps_since_swap >= self._swap_steps:
            self._steps_since_swap = 0
            self._swap_shards(self._prefetch_future)
        elif self._started_count >= self.episode_count:
            self._shuffle_rows(self.episode_count)

    def close(self) -> None:
        self._loader.close()
        self._generator.close()

    def _load_initial_shards(self) -> bool:
        """Load shards in this process until a limit is reached. Return whether all episodes are loaded."""
        parsed_count = 0
        is_subsampled = False
        while not self._is_next_shard_loaded() and self._has_capacity():
            if parsed_count >= _MAX_INITIAL_EPISODE_COUNT and len(self._loaded_shards) > 1:
                break
            if self._split.is_on_demand and len(self._loaded_shards) >= _INITIAL_ON_DEMAND_SHARD_COUNT:
                break
            self._wait_for_next_shard()
            episodes, shard_size = read_shard(*self._build_read_arguments())
            self._add_next_shard(episodes)
            parsed_count += shard_size
            is_subsampled |= shard_size > len(episodes)
        return len(self._loaded_shards) == len(self._shards) and not is_subsampled

    def _swap_shards(self, prefetch_future: Future[tuple[Episodes, int]]) -> None:
        env = self.environment
        self._running_scene_indices = set(env.get_scene_indices(env.env_indices).tolist())
        self._update_resident_scenes()
        if self._can_load_next_shard():
            episodes, _ = prefetch_future.result()
            self._add_next_shard(episodes)
            self._prefetch_future = self._prefetch_next_shard()
        # These scenes' shards were evicted, and their memory is freed once their episodes end.
        draining_count = len(self._running_scene_indices - self._get_loaded_scene_indices())
        if not self._can_load_next_shard() and len(self._loaded_shards) > max(draining_count, 1):
            del self._loaded_shards[next(iter(self._loaded_shards))]
        episodes = self._concatenate_loaded_shards()
        running_episodes = env.episodes.select_rows(to_host(env.episode_index))
        env.set_episodes(concatenate_episodes([episodes, running_episodes]))
        env.episode_index[:] = len(episodes) + env.env_indices
        self._shuffle_rows(len(episodes))

    def _build_read_arguments(self) -> tuple[EpisodeReader, EpisodeShard, int, int]:
        """Return the arguments of `read_shard` for the next shard, with a new seed."""
        max_count = min(
            self._swap_steps // _MIN_STEPS_PER_EPISODE, _MAX_LOADED_EPISODE_COUNT // len(self._shards)
        )
        seed = int(self._shard_rng.integers(_SEED_LIMIT))
        shard = self._shards[self._shard_queue[0]]
        return self._split.reader, shard, max(max_count, _MIN_EPISODES_PER_LOAD), seed

    def _wait_for_next_shard(self) -> None:
        self._generator.wait_for_first_shard(self._shards[index] for index in self._shard_queue)

    def _prefetch_next_shard(self) -> Future[tuple[Episodes, int]]:
        self._wait_for_next_shard()
        (scene_index,) = self._scene_pool.register_scenes([self._shards[self._shard_queue[0]].scene]).tolist()
        self._scene_pool.prefetch_scene(scene_index)
        return self._loader.submit_call(
            self._split.index_episodes.file, read_shard, *self._build_read_arguments()
        )

    def _add_next_shard(self, episodes: Episodes) -> None:
        """Make `episodes` the newest loaded shard, and advance the queue."""
        shard_index = self._shard_queue[0]
        self._shard_queue.rotate(-1)
        self.shard_load_count += 1
        if self._object_capacity and episodes.object_capacity > self._object_capacity:
            reason = (
                f"an episode has {episodes.object_capacity} goals and distractors, and the split's earlier "
                f"files set a limit of {self._object_capacity}"
            )
            raise DatasetError(episodes.file, reason, "Train on this file as a split of its own.")
        episodes = self._drop_unscorable_episodes(episodes, shard_index)
        self._loaded_shards.pop(shard_index, None)
        self._loaded_shards[shard_index] = episodes
        self._update_resident_scenes()

    def _drop_unscorable_episodes(self, episodes: Episodes, shard_index: int) -> Episodes:
        reasons = find_unscorable_episodes(self.environment.simulator, self.environment.edition, episodes)
        if not reasons:
            return episodes
        error = build_unscorable_error(episodes, reasons)
        if len(reasons) > _MAX_UNSCORABLE_FRACTION * len(episodes):
            raise error
        if shard_index not in self._warned_shard_indices:
            _logger.warning("%s: %s. Training continues with the other episodes.", error.source, error.reason)
            self._warned_shard_indices.add(shard_index)
        return episodes.drop_rows(reasons)

    def _get_loaded_scene_indices(self) -> set[int]:
        scenes = [scene for episodes in self._loaded_shards.values() for scene in episodes.scene_list]
        return set(self._scene_pool.register_scenes(scenes).tolist())

    def _get_required_scene_indices(self) -> set[int]:
        return self._get_loaded_scene_indices() | self._running_scene_indices

    def _update_resident_scenes(self) -> None:
        self._scene_pool.set_resident_scenes(self._get_required_scene_indices())

    def _is_next_shard_loaded(self) -> bool:
        return self._shard_queue[0] in self._loaded_shards

    def _can_load_next_shard(self) -> bool:
        return self._is_next_shard_loaded() or self._has_capacity()

    def _has_capacity(self) -> bool:
        """Return whether another shard fits. Two always do, because a swap needs the old and the new one."""
        loaded_episode_count = sum(map(len, self._loaded_shards.values()))
        if loaded_episode_count >= _MAX_LOADED_EPISODE_COUNT and len(self._loaded_shards) > 1:
            return False
        if self._split.is_on_demand and len(self._loaded_shards) >= _MAX_ON_DEMAND_SHARD_COUNT:
            return False
        return self._scene_pool.has_capacity() or len(self._get_required_scene_indices()) < 2

    def _concatenate_loaded_shards(self) -> Episodes:
        return concatenate_episodes([self._loaded_shards[index] for index in sorted(self._loaded_shards)])

    def _shuffle_rows(self, episode_count: int) -> None:
        rows = to_device(self._rng.permutation(episode_count), self.environment.device)
        if episode_count == self.episode_count:
            self._shuffled_rows[:] = rows  # In place, so that a captured CUDA graph stays valid.
        else:
            invalidate_cuda_graphs(self.environment.device)
            self._shuffled_rows = rows
        self._started_count[:] = 0
