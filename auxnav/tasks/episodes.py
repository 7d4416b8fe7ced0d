"""A table of episodes, stored as one array per column."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from auxnav.simulator.scene_resolution import Scene

NO_CATEGORY = -1  # The category and goal id of a goal without an object, and of padding.

# A goal or distractor: world-frame x, y and z, the category index, and the goal id.
EpisodeObject = tuple[float, float, float, int, int]


@dataclass(frozen=True)
class Episodes:
    """N episodes with up to K objects each. An array has the shape (N,) unless another is stated."""

    file: Path
    dataset_name: str  # Printed beside scores.
    scene_list: tuple[Scene, ...]
    scene_indices: np.ndarray  # Into `scene_list`.
    scene_ids: np.ndarray  # Strings, as in the file.
    episode_ids: np.ndarray  # Strings, as in the file.
    start_positions: np.ndarray  # (N, 3)
    start_yaws: np.ndarray
    stored_distances_m: np.ndarray  # `info.geodesic_distance`, or NaN.
    goal_counts: np.ndarray
    object_positions: np.ndarray  # (N, K, 3): the goals in order, then the distractors, then zeros.
    categories: np.ndarray  # (N, K): indices into the task's `goal_categories`, or NO_CATEGORY.
    goal_ids: np.ndarray  # (N, K): the id that the agent observes for each object, or NO_CATEGORY.

    def __len__(self) -> int:
        return len(self.episode_ids)

    @property
    def object_capacity(self) -> int:
        """K, the padded number of objects per episode."""
        return self.object_positions.shape[1]

    def describe_episode(self, row: int) -> str:
        return format_episode_name(self.episode_ids[row], self.scene_ids[row])

    def select_rows(self, rows: np.ndarray) -> Episodes:
        """Return the episodes at the indices `rows`, with only their scenes in `scene_list`."""
        columns = {name: column[rows] for name, column in self._get_columns().items()}
        used_indices, columns["scene_indices"] = np.unique(self.scene_indices[rows], return_inverse=True)
        return replace(self, **columns, scene_list=tuple(self.scene_list[index] for index in used_indices))

    def drop_rows(self, rows: Iterable[int]) -> Episodes:
        return self.select_rows(np.delete(np.arange(len(self)), list(rows)))

    def sample_evenly(self, max_count: int | None) -> Episodes:
        """Return a deterministic sample of `max_count` episodes, balanced over scenes, in file order."""
        if max_count is None or max_count >= len(self):
            return self
        shuffled_rows = np.random.default_rng(0).permutation(len(self))
        rows_by_scene = shuffled_rows[np.argsort(self.scene_indices[shuffled_rows], kind="stable")]
        sorted_scene_indices = self.scene_indices[rows_by_scene]
        rank_in_scene = np.arange(len(self)) - np.searchsorted(sorted_scene_indices, sorted_scene_indices)
        return self.select_rows(np.sort(rows_by_scene[np.argsort(rank_in_scene, kind="stable")[:max_count]]))

    def _get_columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _pad_objects(self, object_capacity: int) -> Episodes:
        if object_capacity == self.object_capacity:
            return self
        padding = ((0, 0), (0, object_capacity - self.object_capacity))
        return replace(
            self,
            object_positions=np.pad(self.object_positions, (*padding, (0, 0))),
            categories=np.pad(self.categories, padding, constant_values=NO_CATEGORY),
            goal_ids=np.pad(self.goal_ids, padding, constant_values=NO_CATEGORY),
        )


def concatenate_episodes(tables: Sequence[Episodes], min_object_capacity: int = 1) -> Episodes:
    """Return the rows of all `tables` in order, with the first table's `file` and `dataset_name`."""
    object_capacity = max(min_object_capacity, *(table.object_capacity for table in tables))
    index_by_scene: dict[Scene, int] = {}
    chunks = []
    for table in tables:
        new_indices = [index_by_scene.setdefault(scene, len(index_by_scene)) for scene in table.scene_list]
        chunk = table._pad_objects(object_capacity)._get_columns()
        chunk["scene_indices"] = np.array(new_indices, int)[table.scene_indices]
        chunks.append(chunk)
    columns: dict[str, Any] = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return replace(tables[0], **columns, scene_list=tuple(index_by_scene))


def format_episode_name(episode_id: str, scene_id: str) -> str:
    return f"episode {episode_id} in {scene_id}"
