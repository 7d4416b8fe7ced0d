"""A dataset split: an index file and, as in habitat-lab, a content file for each scene."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.common.errors import DatasetError
from auxnav.configs.task_spec import get_task_spec
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.episode_io import open_document, read_document, translate_episode_file_errors
from auxnav.tasks.episode_reader import (
    DATASET_NAME_KEY,
    EpisodeReader,
    ErrorHandler,
    get_default_goal_ids,
    raise_error,
    read_goal_ids,
)
from auxnav.tasks.episodes import Episodes, concatenate_episodes

_DEFAULT_CONTENT_TEMPLATE = "{data_path}/content/{scene}.json.gz"
_EPISODE_LIST_START = re.compile(r'"episodes"\s*:\s*\[\s*')
_PEEK_BYTES = 1 << 15


class EpisodeShard(NamedTuple):
    """Episodes that can be loaded independently of the rest of their split."""

    scene: Scene  # Of the first episode, and usually of all.
    source: Path | Episodes  # A content file, or one scene's episodes in the index file.
    generate_files: Callable[[], None] | None = None  # Writes those that are missing, in an on-demand split.


class DatasetSplit:
    """The constructor reads only the index file. Content files are read on demand."""

    is_on_demand = False  # Whether the shards' files are generated on first use.

    def __init__(
        self, index_path: Path, scenes_directory: Path, task_name: str, on_error: ErrorHandler = raise_error
    ) -> None:
        document = read_document(index_path)
        goal_ids = read_goal_ids(document, index_path, get_default_goal_ids(get_task_spec(task_name)))
        dataset_name = str(document.get(DATASET_NAME_KEY, index_path))
        self.reader = EpisodeReader(dataset_name, scenes_directory, task_name, goal_ids)
        self.index_episodes = self.reader.parse_document(document, index_path, on_error)
        template = str(document.get("content_scenes_path") or _DEFAULT_CONTENT_TEMPLATE)
        self.content_files = _find_content_files(index_path, template)

    def read_all_episodes(self) -> Episodes:
        tables = [self.index_episodes, *map(self.reader.read_file, self.content_files)]
        episodes = concatenate_episodes(tables)
        self.require_episodes(len(episodes))
        return episodes

    @cached_property
    def shards(self) -> list[EpisodeShard]:
        """A shard for each scene of the index file, and for each content file that has episodes."""
        episodes = self.index_episodes
        sorted_rows = np.argsort(episodes.scene_indices, kind="stable")
        boundaries = np.flatnonzero(np.diff(episodes.scene_indices[sorted_rows])) + 1
        # An empty index file has no scenes, but `np.split` still returns one group.
        row_groups = zip(episodes.scene_list, np.split(sorted_rows, boundaries), strict=False)
        shards = [EpisodeShard(scene, episodes.select_rows(rows)) for scene, rows in row_groups]
        for path in self.content_files:
            if scenes := self._read_first_episode(path).scene_list:
                shards.append(EpisodeShard(scenes[0], path))
        self.require_episodes(len(shards))
        return shards

    def require_episodes(self, count: int) -> None:
        """Raise `DatasetError` if `count` is 0."""
        if not count:
            hint = "If the split has a `content` directory, put it beside this file."
            raise DatasetError(self.index_episodes.file, "the split holds no episodes", hint)

    def _read_first_episode(self, path: Path) -> Episodes:
        """Parse only the first episode if it is within the first _PEEK_BYTES, and otherwise all."""
        with translate_episode_file_errors(path), open_document(path) as file:
            text = file.read(_PEEK_BYTES).decode(errors="replace")
        if list_start := _EPISODE_LIST_START.search(text):
            with suppress(ValueError, RecursionError):
                entry, _ = json.JSONDecoder().raw_decode(text, list_start.end())
                return self.reader.parse_document({"episodes": [entry]}, path)
        return self.reader.read_file(path)


def read_shard(
    reader: EpisodeReader, shard: EpisodeShard, max_episode_count: int, seed: int
) -> tuple[Episodes, int]:
    """Return a random sample of up to `max_episode_count` episodes of `shard`, and the shard's size."""
    if shard.generate_files:
        shard.generate_files()
    episodes = shard.source if isinstance(shard.source, Episodes) else reader.read_file(shard.source)
    rows = np.sort(np.random.default_rng(seed).permutation(len(episodes))[:max_episode_count])
    return episodes.select_rows(rows), len(episodes)


def _find_content_files(index_path: Path, template: str) -> list[Path]:
    """Return the files that match `template`. A decompressed file counts only if its `.gz` is absent."""
    pattern = glob.escape(template).replace("{scene}", "*")
    pattern = pattern.replace("{data_path}", glob.escape(str(index_path.parent)))
    paths = {Path(name) for variant in {pattern, pattern.removesuffix(".gz")} for name in glob.glob(variant)}
    decompressed_copies = {path for path in paths if Path(f"{path}.gz") in paths}
    return sorted(paths - decompressed_copies - {index_path, Path(f"{index_path}.gz")})
