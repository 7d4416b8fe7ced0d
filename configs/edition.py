"""An edition is a benchmark configuration: task, embodiment, camera, actions, limits and metrics."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from auxnav.configs.config_files import find_config_file, list_builtin_configs, read_layers
from auxnav.configs.constants import ACTION_LETTERS, SOFT_SPL_KEYS
from auxnav.configs.layers import merge_layers
from auxnav.configs.noise import NoiseSettings
from auxnav.configs.task_spec import NavmeshBuilder, TaskName, TaskSpec, get_task_spec
from auxnav.configs.validation import Settings, validate_settings

ImageSensorName = Literal["rgb", "depth"]

DEFAULT_MAX_GOAL_SPACING_M = 20.0
_MAX_CAMERA_SIZE_PX = 4096
_HEIGHT_2020_M = 1.5
_DEPTH_RANGE_2020_M = (0.5, 5)
_LOCOBOT_SIZE_M = (0.18, 0.88)  # (radius, height)


class Embodiment(Settings):
    """The agent's collision cylinder, in meters, and the motion of one action."""

    radius: PositiveFloat
    height: PositiveFloat
    forward_step_m: Annotated[PositiveFloat, Field(alias="step")]
    turn_angle_deg: Annotated[float, Field(alias="turn", gt=0, le=180)]
    sliding: bool  # whether a blocked step continues along the obstacle


class Camera(Settings):
    """A pinhole camera with square pixels. The depth range is in meters."""

    width: int = Field(gt=0, le=_MAX_CAMERA_SIZE_PX)
    height: int = Field(gt=0, le=_MAX_CAMERA_SIZE_PX)
    hfov: float = Field(gt=0, lt=180)  # horizontal field of view, in degrees
    mount_height_m: Annotated[float, Field(alias="elevation")]  # above the navmesh
    min_depth: NonNegativeFloat
    max_depth: PositiveFloat
    pitch_deg: Annotated[float, Field(alias="pitch", ge=-90, le=90)] = 0.0  # Negative is down.

    @model_validator(mode="after")
    def _check_depth_range(self) -> Camera:
        if self.min_depth >= self.max_depth:
            raise ValueError(
                f"`camera.min_depth` ({self.min_depth:g}) must be less than "
                f"`camera.max_depth` ({self.max_depth:g})"
            )
        return self

    @property
    def focal_length(self) -> float:
        """The focal length in pixels."""
        return self.width / 2 / math.tan(math.radians(self.hfov) / 2)

    def resize_to_width(self, width: int | None) -> Camera:
        """Return a camera with the same field of view and aspect ratio. None keeps the resolution."""
        if width is None:
            return self
        height = max(round(self.height * width / self.width), 1)
        return validate_settings(
            Camera, {**self.model_dump(), "width": width, "height": height}, "image size"
        )


class Edition(Settings):
    """A new field also needs an entry in `edition_digest.py`."""

    name: str
    task: TaskName
    embodiment: Annotated[Embodiment, Field(alias="body")]
    camera: Camera
    noise: NoiseSettings = NoiseSettings()
    max_steps: PositiveInt
    success_distance: PositiveFloat  # geodesic, in meters
    cylinder_radius: float = Field(default=0.1, gt=0, le=1)  # in meters
    # The next three fields control episode sampling. An episode file is evaluated with the goals that it has.
    goal_count: Annotated[PositiveInt, Field(alias="goals")] = 1
    distractor_count: Annotated[NonNegativeInt, Field(alias="distractors")] = 0
    # The maximum geodesic distance between consecutive object goals.
    max_goal_spacing_m: Annotated[float, Field(alias="longest_leg", ge=3, le=1000)] = (
        DEFAULT_MAX_GOAL_SPACING_M
    )
    action_order: Annotated[str, Field(alias="actions")] = ACTION_LETTERS  # indexed by an agent's action id
    goal_sensor: Literal["pointgoal_with_gps_compass", "pointgoal"] = "pointgoal_with_gps_compass"
    # Whether the point goal stays relative to the start pose, so that the agent must localize itself.
    has_constant_goal: Annotated[bool, Field(alias="constant_goal")] = False
    has_soft_spl: Annotated[bool, Field(alias="soft_spl")] = False  # It adds `distance_to_goal` too.
    search_from_goal: bool = False  # Habitat's geodesic distance is not symmetric.
    stored_shortest_path: bool = False  # whether SPL divides by the distance in the episode file
    # This must follow the fields that `get_default_navmesh_builder` reads: pydantic validates in field order.
    navmesh_builder: NavmeshBuilder = Field(default=None, validate_default=True)  # type: ignore[arg-type]

    @field_validator("navmesh_builder", mode="before")
    @classmethod
    def _fill_navmesh_builder(cls, value: object, info: ValidationInfo) -> object:
        return get_default_navmesh_builder(info.data) if value is None else value

    @field_validator("action_order")
    @classmethod
    def _check_action_order(cls, action_order: str) -> str:
        if sorted(action_order) != sorted(ACTION_LETTERS):
            raise ValueError("must be a permutation of the letters S, F, L and R")
        return action_order

    @model_validator(mode="after")
    def _check_task_limits(self) -> Edition:
        spec = self.task_spec
        if self.goal_count + self.distractor_count > spec.max_object_count:
            raise ValueError(
                f"`goals` ({self.goal_count}) and `distractors` ({self.distractor_count}) "
                f"exceed {spec.display_name}'s limit of {spec.max_object_count}"
            )
        if self.stored_shortest_path and not spec.supports_stored_shortest_path:
            raise ValueError(
                f"`stored_shortest_path` must be false when `task` is {self.task}, "
                "whose episode files do not store the geodesic distances"
            )
        if (self.has_constant_goal or self.has_soft_spl) and spec.has_multiple_goals:
            raise ValueError(f"`constant_goal` and `soft_spl` must be false when `task` is {self.task}")
        if self.has_constant_goal and self.goal_sensor != "pointgoal":
            raise ValueError(f"`constant_goal` needs `goal_sensor: pointgoal`, got {self.goal_sensor}")
        return self

    @property
    def task_spec(self) -> TaskSpec:
        return get_task_spec(self.task)

    @property
    def primary_metric(self) -> str:
        return self.task_spec.primary_metric

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        """The metrics that tables show, ending with `primary_metric`."""
        return (*(SOFT_SPL_KEYS if self.has_soft_spl else ()), *self.task_spec.reported_metrics)

    @property
    def vector_sensor_keys(self) -> tuple[str, ...]:
        """The keys of the non-image observations that an agent may rely on, with the goal first."""
        return self.task_spec.get_vector_sensor_keys(self.goal_sensor)

    @property
    def has_2020_embodiment(self) -> bool:
        """Whether this is the agent of `multion-2020`, which is too tall for some episodes of 2021."""
        depth_range_m = (self.camera.min_depth, self.camera.max_depth)
        return self.embodiment.height == _HEIGHT_2020_M and depth_range_m == _DEPTH_RANGE_2020_M

    @property
    def has_locobot_navmesh(self) -> bool:
        """Whether the navmesh is that of `pointnav-2020`, on which some `pointnav` episodes have no path."""
        size_m = (self.embodiment.radius, self.embodiment.height)
        return size_m == _LOCOBOT_SIZE_M and self.navmesh_builder == "habitat-0.3.3"

    @property
    def generated_dataset_directory(self) -> str:
        """The directory of this edition's generated episodes, relative to the data directory."""
        variant = f"{self.goal_count}_ON"
        if self.distractor_count:
            variant += "_CYL"
        if self.has_2020_embodiment:
            variant += "_2020"
        if self.max_goal_spacing_m != DEFAULT_MAX_GOAL_SPACING_M:
            variant += f"_{self.max_goal_spacing_m:g}m"
        version = "v2" if self.has_locobot_navmesh else "v1"
        return "datasets/" + self.task_spec.dataset_directory.format(variant=variant, version=version)

    def replace_goal_count(self, goal_count: int) -> Edition:
        """Return a copy with `goal_count` goals, and as many distractors as the task's limit allows."""
        free_object_count = max(self.task_spec.max_object_count - goal_count, 0)
        counts = {"goals": goal_count, "distractors": min(self.distractor_count, free_object_count)}
        return validate_settings(Edition, {**self.model_dump(), **counts}, "--goals")

    def decode_action_id(self, action_id: int) -> int:
        """Convert an id that an agent returns to the internal action number."""
        return ACTION_LETTERS.index(self.action_order[action_id])

    def encode_action(self, action: int) -> int:
        """Convert an internal action number to the id that an agent returns."""
        return self.action_order.index(ACTION_LETTERS[action])


def get_default_navmesh_builder(values: Mapping[str, object]) -> NavmeshBuilder:
    """Return the `navmesh_builder` that the other edition keys in `values` imply.

    An edition that was stored without the key therefore equals the one that its YAML file gives.
    """
    if values.get("search_from_goal") or values.get("stored_shortest_path"):
        return "habitat-0.3.3"  # The 2019 conventions exist only in Habitat releases before 0.3.4.
    if "task" not in values:  # `task` has failed validation, and that error is the one reported.
        return "habitat-0.3.4"
    return get_task_spec(str(values["task"])).default_navmesh_builder


def load_edition(name: str) -> Edition:
    """Load a built-in edition by name, or a YAML file by path."""
    path = find_config_file("edition", name)
    content = reduce(merge_layers, (layer for _, layer in read_layers("edition", path)))
    # A user's file is named with its suffix, so that its results cannot be taken for a built-in edition's.
    edition_name = name if name in list_builtin_configs("edition") else path.name
    return validate_settings(Edition, {**content, "name": edition_name}, path)
