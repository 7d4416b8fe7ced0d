"""Reports every error in a split's episode files and scenes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.common.errors import DatasetError, InputError
from auxnav.configs.edition import Edition
from auxnav.simulator.interface import Simulator
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.dataset import DatasetSplit
from auxnav.tasks.episode_reader import ErrorHandler
from auxnav.tasks.episode_validation import DuplicateFinder, find_off_navmesh_episodes
from auxnav.tasks.episodes import Episodes
from auxnav.tasks.geodesics import UNSCORABLE_EPISODE_HINT, find_unscorable_episodes

SAMPLED_EPISODE_COUNT = 16  # Per scene.


class SplitCheckResult(NamedTuple):
    valid_episode_count: int  # The episodes that can be scored.
    samples: dict[Scene, Episodes]  # Up to SAMPLED_EPISODE_COUNT of them for each scene.


@contextmanager
def report_input_errors(on_error: ErrorHandler) -> Iterator[None]:
    """Pass an `InputError` that the block raises to `on_error`, and continue after the block."""
    try:
        yield
    except InputError as error:
        on_error(error)


def check_split(
    index_path: Path, scenes_directory: Path, edition: Edition, simulator: Simulator, on_error: ErrorHandler
) -> SplitCheckResult:
    """Read one episode file at a time, and call `on_error` for each error."""
    checker = _EpisodeChecker(edition, simulator, on_error)
    with report_input_errors(on_error):
        split = DatasetSplit(index_path, scenes_directory, edition.task, on_error)
        with report_input_errors(on_error):
            checker.check_episodes(split.index_episodes)
        for path in split.content_files:
            with report_input_errors(on_error):
                checker.check_episodes(split.reader.read_file(path, on_error))
        split.require_episodes(len(checker.is_scene_valid))
    return SplitCheckResult(checker.valid_episode_count, checker.samples)


class _EpisodeChecker:
    """Accumulates the results over the files of one split."""

    def __init__(self, edition: Edition, simulator: Simulator, on_error: ErrorHandler) -> None:
        self.is_scene_valid: dict[Scene, bool] = {}
        self.samples: dict[Scene, Episodes] = {}
        self.valid_episode_count = 0
        self._edition = edition
        self._simulator = simulator
        self._on_error = on_error
        self._duplicate_finder = DuplicateFinder()

    def check_episodes(self, episodes: Episodes) -> None:
        is_scene_valid = np.array([self._check_scene(scene) for scene in episodes.scene_list], bool)
        if not is_scene_valid.any():
            return
        episodes = episodes.select_rows(np.flatnonzero(is_scene_valid[episodes.scene_indices]))
        unscorable_reasons = find_unscorable_episodes(self._simulator, self._edition, episodes)
        self._report_rows(episodes, unscorable_reasons.items(), UNSCORABLE_EPISODE_HINT)
        episodes = episodes.drop_rows(unscorable_reasons)
        off_navmesh_reasons = find_off_navmesh_episodes(self._simulator, episodes)
        self._report_rows(episodes, off_navmesh_reasons.items(), UNSCORABLE_EPISODE_HINT)
        self._report_rows(episodes, self._duplicate_finder.find_duplicates(episodes), "Remove one of them.")
        for scene_index, scene in enumerate(episodes.scene_list):
            rows = np.flatnonzero(episodes.scene_indices == scene_index)
            self.samples.setdefault(scene, episodes.select_rows(rows[:SAMPLED_EPISODE_COUNT]))
        self.valid_episode_count += len(episodes)

    def _check_scene(self, scene: Scene) -> bool:
        """Return whether `scene` loads. Each scene is loaded and reported only once."""
        if scene not in self.is_scene_valid:
            self.is_scene_valid[scene] = False
            with report_input_errors(self._on_error):
                scene_pool = self._simulator.scene_pool
                scene_pool.set_resident_scenes(scene_pool.register_scenes([scene]).tolist())
                self.is_scene_valid[scene] = True
        return self.is_scene_valid[scene]

    def _report_rows(self, episodes: Episodes, reasons: Iterable[tuple[int, str]], hint: str) -> None:
        for row, reason in reasons:
            self._on_error(DatasetError(episodes.file, f"{episodes.describe_episode(row)} {reason}", hint))
