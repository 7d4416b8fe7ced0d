"""The capabilities and data of each navigation task, for code that must not depend on the simulator."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from auxnav.common.errors import ConfigError
from auxnav.configs.constants import CYLINDER_CATEGORIES, GOAL_ID_SENSOR

# The headroom rule of a built navmesh. Up to habitat-sim 0.3.3, a floor needs more than the agent's height,
# counted in 0.2 m cells. In 0.3.4 it needs at least that height.
NavmeshBuilder = Literal["habitat-0.3.3", "habitat-0.3.4"]

# An unindented call, as a statement or as the value of an assignment.
_REGISTRATION_PATTERN = re.compile(rb"^(\w+ = )?(\w+\.)*register_task(_spec)?\(", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """Describes a task to agents, training and evaluation. Its rules are in `auxnav.tasks`.

    Attributes:
        name: The value of an edition's `task` key.
        display_name: The name in messages and reports.
        stop_action_name: The task's name for the action that declares a goal reached.
        primary_metric: The metric that ranks agents and selects the best checkpoint.
        reported_metrics: The metrics that tables show, ending with `primary_metric`.
        default_edition: The built-in edition that error hints suggest for the task's episodes.
        dataset_directory: The directory of the generated episodes, relative to `data/datasets`.
            `{variant}` is replaced with a name for the edition's sampling settings, such as `3_ON`, and
            `{version}` with `v2` for the body of `pointnav-2020`, else `v1`, as in Habitat's datasets.
        goal_categories: The categories of the goal objects, in goal id order. Empty if goals are points.
        max_object_count: The limit on an episode's goals and distractors together.
        has_point_goal: Whether the agent observes the goal's distance and bearing.
        has_pose_sensor: Whether the agent may rely on `gps` and `compass`.
        supports_stored_shortest_path: Whether episode files store the distance that SPL divides by.
        default_navmesh_builder: The default of an edition's `navmesh_builder` key.
    """

    name: str
    display_name: str
    stop_action_name: str = "STOP"
    primary_metric: str = "spl"
    reported_metrics: tuple[str, ...] = ("success", "spl")
    default_edition: str
    dataset_directory: str
    goal_categories: tuple[str, ...] = ()
    max_object_count: int = 1
    has_point_goal: bool = False
    has_pose_sensor: bool = False
    supports_stored_shortest_path: bool = False
    default_navmesh_builder: NavmeshBuilder = "habitat-0.3.4"

    @property
    def has_object_goals(self) -> bool:
        """Whether goals are rendered objects, whose category id the agent observes."""
        return bool(self.goal_categories)

    @property
    def has_multiple_goals(self) -> bool:
        return self.max_object_count > 1

    def get_vector_sensor_keys(self, goal_sensor: str) -> tuple[str, ...]:
        """Return the keys of the non-image observations that an agent may rely on, with the goal first.

        `goal_sensor` is the edition's key for a point goal.
        """
        keys = []
        if self.has_point_goal:
            keys.append(goal_sensor)
        if self.has_object_goals:
            keys.append(GOAL_ID_SENSOR)
        if self.has_pose_sensor:
            keys += ["gps", "compass"]
        return tuple(keys)


POINTNAV_SPEC = TaskSpec(
    name="pointnav",
    display_name="PointNav",
    default_edition="pointnav",
    dataset_directory="pointnav/houses/{version}",
    has_point_goal=True,
    supports_stored_shortest_path=True,
)
MULTION_SPEC = TaskSpec(
    name="multion",
    display_name="MultiON",
    stop_action_name="FOUND",
    primary_metric="ppl",
    reported_metrics=("success", "progress", "spl", "ppl"),
    default_edition="multion-2021",
    dataset_directory="multinav/houses/{variant}",
    goal_categories=CYLINDER_CATEGORIES,
    max_object_count=len(CYLINDER_CATEGORIES),
    has_pose_sensor=True,
    default_navmesh_builder="habitat-0.3.3",  # MultiON exists only in Habitat releases before 0.3.4.
)

_TASK_SPECS = {spec.name: spec for spec in (POINTNAV_SPEC, MULTION_SPEC)}


def register_task_spec(spec: TaskSpec) -> TaskSpec:
    """Make `spec.name` a valid `task` in editions, and return `spec`. An equal spec may register again."""
    if _TASK_SPECS.setdefault(spec.name, spec) != spec:
        raise ConfigError(spec.name, "a different task is registered under this name", "Rename the new task.")
    return spec


def get_task_spec(name: str) -> TaskSpec:
    if not _load_task_spec(name):
        raise ConfigError(name, "no such task", f"Use one of: {', '.join(_TASK_SPECS)}.")
    return _TASK_SPECS[name]


def list_task_specs() -> list[TaskSpec]:
    return list(_TASK_SPECS.values())


def _load_task_spec(name: str) -> bool:
    """Return whether `name` is registered, after importing `auxnav/tasks/NAME.py` if necessary.

    A task's module registers its spec on import. It is therefore found in worker processes too.
    """
    module_name = f"auxnav.tasks.{name}"
    if name not in _TASK_SPECS and name.isidentifier() and _is_task_module(module_name):
        import_module(module_name)
    return name in _TASK_SPECS


def _is_task_module(module_name: str) -> bool:
    """Search the source for a registration, so that a checkpoint's `task` cannot import any other module."""
    spec = find_spec(module_name)
    if spec is None or spec.origin is None:
        return False
    return bool(_REGISTRATION_PATTERN.search(Path(spec.origin).read_bytes()))


def _check_task_name(name: str) -> str:
    if not _load_task_spec(name):
        raise ValueError(f"must be {' or '.join(map(repr, _TASK_SPECS))}")
    return name


TaskName = Annotated[str, AfterValidator(_check_task_name)]
