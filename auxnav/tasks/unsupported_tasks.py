"""Recognizes the episode files of Habitat tasks other than PointNav and MultiON."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from auxnav.common.errors import DatasetError
from auxnav.tasks.episode_io import JsonObject

# An episode key that identifies each task. InstanceImageNav also has ObjectNav's, so order matters.
_TASK_NAMES_BY_KEY = {
    "goal_image_id": "an InstanceImageNav",
    "instruction": "a vision-and-language navigation (VLN)",
    "question": "an embodied question answering (EQA)",
    "rigid_objs": "a rearrangement",
    "object_category": "an ObjectNav",
}


def reject_unsupported_task(entries: Sequence[object], path: Path) -> None:
    """Raise `DatasetError` if the first of a file's `entries` is an episode of an unsupported task."""
    if not entries or not isinstance(entries[0], dict):
        return
    entry = entries[0]
    for key, task_name in _TASK_NAMES_BY_KEY.items():
        if entry.get(key) is None or (key == "object_category" and not _has_objectnav_goals(entry)):
            continue
        raise DatasetError(
            path,
            f"this is {task_name} episode file (its episodes have `{key}`), and auxnav evaluates only "
            "PointNav and MultiON",
            "Pass a file of those tasks, or sample one in the same scenes with `auxnav data episodes`.",
        )


def _has_objectnav_goals(entry: JsonObject) -> bool:
    """Distinguish ObjectNav from MultiON, whose episodes may have a list as `object_category`.

    ObjectNav stores its goals in the file's `goals_by_category`, or in older files in the episode, with
    view points.
    """
    if not isinstance(entry["object_category"], str):
        return False
    goals = entry.get("goals") or []
    return isinstance(goals, list) and all(
        isinstance(goal, dict) and goal.get("view_points") for goal in goals
    )
