"""Generates the files of on-demand shards in the background, before training reaches them."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from itertools import islice
from pathlib import Path

from auxnav.common.threads import get_usable_core_count
from auxnav.simulator.scene_resolution import Scene
from auxnav.simulator.worker import WorkerPool
from auxnav.tasks.dataset import EpisodeShard

_MAX_WORKER_COUNT = 8


class ShardGenerator:
    """Uses half of the cores. No process starts unless a file is missing."""

    def __init__(self, process_count: int) -> None:
        """`process_count` training processes each have a generator."""
        self._worker_count = min(max(get_usable_core_count() // (2 * process_count), 1), _MAX_WORKER_COUNT)
        self._pool = WorkerPool("the scene generator", self._worker_count)
        self._futures: dict[Scene, Future[None]] = {}

    def wait_for_first_shard(self, upcoming_shards: Iterable[EpisodeShard]) -> None:
        """Return when the first shard's files exist, and keep generating one more shard in each worker."""
        shards = list(islice(upcoming_shards, 1 + self._worker_count))
        for shard in shards:
            if shard.generate_files and shard.scene not in self._futures and not _has_files(shard):
                self._futures[shard.scene] = self._pool.submit_call(shard.scene.path, shard.generate_files)
        if future := self._futures.pop(shards[0].scene, None):
            future.result()

    def close(self) -> None:
        self._pool.close()
        self._futures.clear()


def _has_files(shard: EpisodeShard) -> bool:
    return isinstance(shard.source, Path) and shard.source.exists() and shard.scene.path.exists()
