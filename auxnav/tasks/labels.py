"""The labels that every task has. Each function returns a row for every environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.coordinates import compute_distance_and_bearing, wrap_angle
from auxnav.configs.edition import Edition
from auxnav.configs.task_spec import TaskSpec
from auxnav.simulator.array_backend import cast_array
from auxnav.tasks.egocentric_occupancy import OCCUPANCY_LABEL
from auxnav.tasks.shortest_path_follower import compute_oracle_actions
from auxnav.tasks.task import FOG_OF_WAR_SENSOR, Label, get_task, list_tasks
from auxnav.tasks.teacher_policy import compute_teacher_actions

if TYPE_CHECKING:
    from auxnav.tasks.environment import BatchedNavigationEnv, Observations


def _compute_pose(env: BatchedNavigationEnv, _: Observations) -> Array:
    """Return (N, 4): the world-frame position in meters and the yaw in radians."""
    return cast_array(
        get_array_namespace(env.yaw).column_stack([env.position, wrap_angle(env.yaw)]), np.float32
    )


def _compute_goal_offset(env: BatchedNavigationEnv, _: Observations) -> Array:
    """Return (N, 2): the current goal's horizontal distance in meters and its bearing in radians."""
    offsets = env.get_goal_positions(env.env_indices) - env.position
    polar = compute_distance_and_bearing(offsets, env.yaw)
    return cast_array(get_array_namespace(offsets).stack(polar, 1), np.float32)


COMMON_LABELS = {
    "pose": Label(_compute_pose),
    "geodesic": Label(lambda env, _: env.geodesic_distance_m),
    "collision": Label(lambda env, _: env.collided),
    "depth": Label(lambda _, observations: observations["depth"][..., 0], ("depth",)),  # Normalized.
    "oracle_action": Label(lambda env, _: compute_oracle_actions(env, env.env_indices)),
    "teacher_action": Label(
        lambda env, _: compute_teacher_actions(env, env.env_indices), (FOG_OF_WAR_SENSOR,)
    ),
    "goal_known": Label(lambda env, _: env.is_goal_known(env.env_indices), (FOG_OF_WAR_SENSOR,)),
    "goal_offset": Label(_compute_goal_offset),
    OCCUPANCY_LABEL.name: Label(lambda env, _: OCCUPANCY_LABEL.compute_values(env)),
}


def get_labels(task_name: str) -> Mapping[str, Label]:
    """Return the common labels and the task's own, by name."""
    return {**COMMON_LABELS, **get_task(task_name).labels}


def list_label_names() -> list[str]:
    """Return the label names of all tasks."""
    task_label_names = [name for task in list_tasks() for name in task.labels]
    return list(dict.fromkeys([*COMMON_LABELS, *task_label_names]))


def list_label_sensors(label_names: Iterable[str], edition: Edition) -> list[str]:
    """Return the sensors that an environment needs to compute these labels. A `CustomLabel` needs none."""
    labels = get_labels(edition.task)
    builtin_labels = [labels[name] for name in label_names if name in labels]
    return sorted({sensor for label in builtin_labels for sensor in label.required_sensors})


def find_tasks_with_label(label_name: str) -> list[TaskSpec]:
    return [task.spec for task in list_tasks() if label_name in get_labels(task.spec.name)]
