"""Parses and validates the entries of Habitat's episode files."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, NoReturn

import numpy as np

from auxnav.common.errors import DatasetError, InputError
from auxnav.configs.task_spec import TaskSpec
from auxnav.simulator.scene_resolution import Scene, locate_scene
from auxnav.tasks.episode_io import MAX_MAGNITUDE, JsonObject, parse_vector, read_document
from auxnav.tasks.episodes import NO_CATEGORY, EpisodeObject, Episodes, format_episode_name
from auxnav.tasks.task import NavigationTask, get_task, list_tasks
from auxnav.tasks.unsupported_tasks import reject_unsupported_task

CATEGORY_TABLE_KEY = "category_to_task_category_id"
DATASET_NAME_KEY = "data_set"
MAX_OBJECT_COUNT = 32

_PADDING_OBJECT: EpisodeObject = (0, 0, 0, NO_CATEGORY, NO_CATEGORY)
_MAX_TILT_RATIO = 1e-3  # Of a quaternion's (x, z) norm to its (y, w) norm.

ErrorHandler = Callable[[InputError], None]


def raise_error(error: InputError) -> NoReturn:
    raise error


class _ParsedEpisode(NamedTuple):
    scene_key: tuple[str, str | None]  # `scene_id` and `scene_dataset_config`.
    episode_id: str
    start_position: list[float]
    start_yaw: float
    stored_distance_m: float
    goal_count: int
    objects: list[EpisodeObject]


@dataclass(frozen=True)
class EpisodeReader:
    """Converts the files of one split to `Episodes`. It is pickled for the episode-loading worker."""

    dataset_name: str
    scenes_directory: Path
    task_name: str
    goal_ids: dict[str, int]  # For the files without a category table.

    def read_file(self, path: Path, on_error: ErrorHandler = raise_error) -> Episodes:
        return self.parse_document(read_document(path), path, on_error)

    def parse_document(
        self, document: JsonObject, path: Path, on_error: ErrorHandler = raise_error
    ) -> Episodes:
        """Return the valid episodes of `document`, and call `on_error` for each invalid entry."""
        reject_unsupported_task(document["episodes"], path)
        task = get_task(self.task_name)
        goal_ids = read_goal_ids(document, path, self.goal_ids)
        rows = []
        for entry_index, entry in enumerate(document["episodes"]):
            try:
                rows.append(_parse_episode(entry, path, task, goal_ids))
            except DatasetError as error:
                on_error(error)
            except (KeyError, TypeError, ValueError) as error:
                on_error(_build_entry_error(error, entry, entry_index, path))
        return self._build_episodes(rows, path)

    def _build_episodes(self, rows: Sequence[_ParsedEpisode], path: Path) -> Episodes:
        scene_keys = [row.scene_key for row in rows]
        scene_by_key = {key: locate_scene(*key, self.scenes_directory) for key in dict.fromkeys(scene_keys)}
        _reject_ambiguous_ids(scene_by_key, path)
        index_by_scene = {scene: index for index, scene in enumerate(dict.fromkeys(scene_by_key.values()))}
        index_by_key = {key: index_by_scene[scene] for key, scene in scene_by_key.items()}

        capacity = max((len(row.objects) for row in rows), default=1)
        padded_objects = [row.objects + [_PADDING_OBJECT] * (capacity - len(row.objects)) for row in rows]
        objects = np.array(padded_objects, np.float32).reshape(len(rows), capacity, len(_PADDING_OBJECT))
        return Episodes(
            file=path,
            dataset_name=self.dataset_name,
            scene_list=tuple(index_by_scene),
            scene_indices=np.array([index_by_key[key] for key in scene_keys], int),
            scene_ids=np.array([scene_id for scene_id, _ in scene_keys], object),
            episode_ids=np.array([row.episode_id for row in rows], object),
            start_positions=np.array([row.start_position for row in rows], np.float32).reshape(-1, 3),
            start_yaws=np.array([row.start_yaw for row in rows]),
            stored_distances_m=np.array([row.stored_distance_m for row in rows], np.float32),
            goal_counts=np.array([row.goal_count for row in rows], int),
            object_positions=objects[..., :3].copy(),
            categories=objects[..., 3].astype(np.int8),
            goal_ids=objects[..., 4].astype(np.int8),
        )


def get_default_goal_ids(spec: TaskSpec) -> dict[str, int]:
    return {category: goal_id for goal_id, category in enumerate(spec.goal_categories)}


def read_goal_ids(document: JsonObject, path: Path, default_ids: Mapping[str, int]) -> dict[str, int]:
    """Return the id that the agent observes for each category. Habitat takes the ids from the file."""
    table = document.get(CATEGORY_TABLE_KEY) or {}
    if not isinstance(table, dict):
        raise DatasetError(path, f"`{CATEGORY_TABLE_KEY}` is not a JSON object", "Correct that table.")
    goal_ids = {category: table.get(category, default_id) for category, default_id in default_ids.items()}
    if not all(type(goal_id) is int and 0 <= goal_id < len(goal_ids) for goal_id in goal_ids.values()):
        reason = (
            f"`{CATEGORY_TABLE_KEY}` does not map the goal categories to ids from 0 to {len(goal_ids) - 1}"
        )
        raise DatasetError(path, reason, "Correct that table.")
    return goal_ids


def _parse_episode(
    entry: JsonObject, path: Path, task: NavigationTask, goal_ids: Mapping[str, int]
) -> _ParsedEpisode:
    """Raise KeyError, TypeError or ValueError for a malformed entry, and DatasetError for another task's."""
    # Millions of episodes share few distinct strings.
    scene_id = sys.intern(str(entry["scene_id"]))
    episode_id = sys.intern(str(entry["episode_id"]))
    goal_count = len(entry["goals"])
    if goal_count and not task.has_episode_format(entry):
        _raise_task_mismatch(entry, path, task.spec)
    if not goal_count or (goal_count > 1 and not task.spec.has_multiple_goals):
        raise ValueError(f"has {goal_count} goals, which {task.spec.display_name} cannot score")
    start_position = parse_vector(entry["start_position"], 3, "start_position")
    start_yaw = _convert_quaternion_to_yaw(parse_vector(entry["start_rotation"], 4, "start_rotation"))
    objects = task.parse_objects(entry, goal_ids)
    if len(objects) > MAX_OBJECT_COUNT:
        raise ValueError(f"has more than {MAX_OBJECT_COUNT} goals and distractors")
    dataset_config = entry.get("scene_dataset_config")
    scene_key = (scene_id, str(dataset_config) if dataset_config else None)
    stored_distance_m = _parse_stored_distance(entry)
    return _ParsedEpisode(
        scene_key, episode_id, start_position, start_yaw, stored_distance_m, goal_count, objects
    )


def _parse_stored_distance(entry: JsonObject) -> float:
    """Return `info.geodesic_distance`, or NaN if it is missing or not a finite number."""
    info = entry.get("info")
    if not isinstance(info, dict):
        return math.nan
    distance_m = info.get("geodesic_distance", math.nan)
    return distance_m if type(distance_m) in (int, float) and abs(distance_m) < MAX_MAGNITUDE else math.nan


def _convert_quaternion_to_yaw(quaternion: list[float]) -> float:
    """Return the yaw in radians of (x, y, z, w). Published quaternions are not all of unit length."""
    x, y, z, w = quaternion
    if not any(quaternion):
        raise ValueError("has a `start_rotation` of zero")
    if math.hypot(x, z) > _MAX_TILT_RATIO * math.hypot(y, w):
        raise ValueError("has a `start_rotation` that tilts the agent (the order is x, y, z, w)")
    return 2 * math.atan2(y, w)


def _raise_task_mismatch(entry: JsonObject, path: Path, expected: TaskSpec) -> NoReturn:
    actual = next((task.spec for task in list_tasks() if task.has_episode_format(entry)), None)
    if actual is None:
        raise ValueError(f"is not a {expected.display_name} episode")
    episode_name = format_episode_name(entry["episode_id"], entry["scene_id"])
    raise DatasetError(
        path,
        f"{episode_name} is a {actual.display_name} episode, and the edition is {expected.display_name}",
        f"Use a {actual.display_name} edition such as {actual.default_edition}, or another file.",
    )


def _build_entry_error(error: Exception, entry: object, entry_index: int, path: Path) -> DatasetError:
    """Convert an exception of `_parse_episode` to a message that names the entry."""
    if isinstance(entry, dict) and {"episode_id", "scene_id"} <= entry.keys():
        subject = format_episode_name(entry["episode_id"], entry["scene_id"])
    else:
        subject = f"entry {entry_index + 1} of `episodes`"
    if isinstance(error, KeyError):
        problem = f"has no `{error.args[0]}`"
    elif isinstance(error, TypeError):
        problem = "does not have the structure of a Habitat episode"
    else:
        problem = str(error)
    return DatasetError(path, f"{subject} {problem}", "Correct or remove that episode.")


def _reject_ambiguous_ids(scene_by_key: Mapping[tuple[str, str | None], Scene], path: Path) -> None:
    """Raise if the scene ids of different directories resolve to one file by their common suffix."""
    id_by_path: dict[Path, str] = {}
    for (scene_id, _), scene in scene_by_key.items():
        if PureWindowsPath(scene_id).anchor and "scene_datasets" not in scene_id:
            other_id = id_by_path.setdefault(scene.path, scene_id)
            if PureWindowsPath(other_id) != PureWindowsPath(scene_id):
                reason = f"the scene ids {other_id} and {scene_id} both resolve to {scene.path}"
                raise DatasetError(path, reason, "Pass the directory that contains both scenes as --scenes.")
