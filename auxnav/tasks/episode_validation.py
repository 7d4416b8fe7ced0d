"""Finds episodes that Habitat would score without an error, although they are probably mistakes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.simulator.interface import Simulator
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.episodes import Episodes

# The vertical tolerance is that of habitat-sim's `is_navigable`. The horizontal one accepts episodes
# sampled for a thinner agent: a radius of 0.18 m erodes 0.1 m more than 0.1 m does, and contours are
# simplified by up to 0.065 m.
MAX_HORIZONTAL_OFFSET_M = 0.2
MAX_VERTICAL_OFFSET_M = 0.5

_HASH_UNITS_PER_METER = 1000


def find_off_navmesh_episodes(simulator: Simulator, episodes: Episodes) -> dict[int, str]:
    """Return a description for each row whose start or a goal is off the navmesh.

    A point with no navmesh within 2 m horizontally and 4 m vertically is omitted: its episode has no path.
    """
    points = np.concatenate([episodes.start_positions[:, None], episodes.object_positions], axis=1)
    rows, columns = np.nonzero(np.arange(points.shape[1]) <= episodes.goal_counts[:, None])
    scene_indices = simulator.scene_pool.register_scenes(episodes.scene_list)[episodes.scene_indices[rows]]
    offsets = points[rows, columns] - simulator.snap_points(scene_indices, points[rows, columns])
    horizontal_m = np.linalg.norm(offsets[:, ::2], axis=1)
    is_off_horizontally = horizontal_m > MAX_HORIZONTAL_OFFSET_M
    is_off_vertically = np.abs(offsets[:, 1]) > MAX_VERTICAL_OFFSET_M

    descriptions: dict[int, list[str]] = {}
    for index in np.flatnonzero(is_off_horizontally | is_off_vertically):
        row = int(rows[index])
        directions = []
        if is_off_horizontally[index]:
            directions.append(f"{horizontal_m[index]:.2f} m outside")
        if is_off_vertically[index]:
            height_m = offsets[index, 1]
            directions.append(f"{abs(height_m):.2f} m {'above' if height_m > 0 else 'below'}")
        goal_name = f"goal {columns[index]}" if episodes.goal_counts[row] > 1 else "goal"
        point_name = goal_name if columns[index] else "start"
        descriptions.setdefault(row, []).append(f"its {point_name} {' and '.join(directions)} the navmesh")
    return {row: f"has {' and '.join(phrases)}" for row, phrases in descriptions.items()}


def format_off_navmesh_warning(off_navmesh_count: int, episode_count: int) -> str:
    return (
        f"{off_navmesh_count:,} of {episode_count:,} episodes have a start or goal off the navmesh. "
        "As in Habitat, distances use the nearest navigable point. `auxnav data check` lists them."
    )


class _HashedEpisodes(NamedTuple):
    path: Path
    hashes: np.ndarray
    episode_ids: np.ndarray


class DuplicateFinder:
    """Finds episodes with the same scene, start pose and objects, across the files of one split.

    Ids are not compared, because published files repeat them. The memory use is 16 bytes per episode.
    """

    def __init__(self) -> None:
        self._files_by_scene: dict[Scene, list[_HashedEpisodes]] = {}

    def find_duplicates(self, episodes: Episodes) -> Iterator[tuple[int, str]]:
        """Yield the row and a description of each episode that repeats an earlier one."""
        hashes = _hash_episodes(episodes)
        for scene_index, scene in enumerate(episodes.scene_list):
            rows = np.flatnonzero(episodes.scene_indices == scene_index)
            earlier_files = self._files_by_scene.setdefault(scene, [])
            originals = {
                episode_hash: (record.path, episode_id)
                for record in reversed(earlier_files)
                for episode_hash, episode_id in zip(
                    record.hashes[::-1].tolist(), record.episode_ids[::-1], strict=True
                )
            }
            for row, episode_hash in zip(rows.tolist(), hashes[rows].tolist(), strict=True):
                if episode_hash in originals:
                    path, episode_id = originals[episode_hash]
                    location = "" if path == episodes.file else f" of {path}"
                    yield row, f"is a duplicate of episode {episode_id}{location}"
                originals.setdefault(episode_hash, (episodes.file, episodes.episode_ids[row]))
            earlier_files.append(_HashedEpisodes(episodes.file, hashes[rows], episodes.episode_ids[rows]))


def _hash_episodes(episodes: Episodes) -> np.ndarray:
    """Return (N,) hashes of the start pose and the objects, rounded to 1 mm and 1 mrad."""
    poses = np.column_stack(
        [episodes.start_positions, np.cos(episodes.start_yaws), np.sin(episodes.start_yaws)]
    )
    objects = np.concatenate([episodes.object_positions, episodes.categories[..., None]], axis=2)
    rows = np.column_stack([episodes.goal_counts, poses, objects.reshape(-1, np.prod(objects.shape[1:]))])
    rounded = np.rint(rows * _HASH_UNITS_PER_METER).astype(np.int64)
    # Files pad their episodes to different object counts, and the padding must not change the hash.
    object_counts = np.maximum(episodes.goal_counts, (episodes.categories >= 0).sum(axis=1))
    lengths = 1 + poses.shape[1] + objects.shape[2] * object_counts
    return np.array(
        [hash(row[:length].tobytes()) for row, length in zip(rounded, lengths, strict=True)], np.int64
    )
