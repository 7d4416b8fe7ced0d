"""The stored formats of an evaluation: `summary.json` and `episodes.jsonl`.

The keys of the `TypedDict`s below are the stored keys. Renaming or removing one, or
changing its meaning, requires a new `SUMMARY_FORMAT` and a migration in `StoredSummary.migrate_content`.
The summary's `format` also applies to the `episodes.jsonl` in its directory.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NotRequired, TypedDict, cast

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator

from auxnav.configs.stored_schema import StoredSchema
from auxnav.configs.task_spec import TaskName

SUMMARY_FILE_NAME = "summary.json"
EPISODES_FILE_NAME = "episodes.jsonl"
SUMMARY_FORMAT = 1


class EpisodeRecord(TypedDict):
    """One line of episodes.jsonl. Lengths and positions are in meters."""

    scene_id: str
    episode_id: str
    success: float
    progress: float
    spl: float
    ppl: float
    steps: int
    collisions: int
    path_length: float
    shortest_path: float  # The geodesic distance from the start through all goals.
    final_position: list[float]  # (3,) in the world frame
    actions: str  # One of ACTION_LETTERS per step.
    # In an edition with `soft_spl`.
    distance_to_goal: NotRequired[float]  # Geodesic, from the final position.
    softspl: NotRequired[float]


class ScoreSummary(TypedDict):
    """The mean scores of some episodes."""

    episodes: int
    success: float
    progress: float
    spl: float
    ppl: float
    distance_to_goal: NotRequired[float]
    softspl: NotRequired[float]
    intervals: dict[str, list[float]]  # The bounds of each score's 95% confidence interval.
    resampled: Literal["scenes", "episodes"]  # The sampling unit of the intervals.
    scene_count: int


class EvaluationSummary(ScoreSummary):
    """The content of summary.json. The optional keys are the `metadata` of `evaluate`."""

    format: int
    edition: str
    task: str
    scene_aliases: dict[str, str]  # The result of `find_scene_aliases`.
    notes: list[str]  # Known causes of a low score.
    seed: NotRequired[int]
    limit: NotRequired[int | None]
    agent: NotRequired[str]
    trained_steps: NotRequired[int]
    overrides: NotRequired[dict[str, Any]]
    image_id: NotRequired[str]
    checkpoint_sha256: NotRequired[str]
    generated_houses_only: NotRequired[bool]
    privileged: bool
    edition_settings: dict[str, Any]
    data: str  # The dataset's name.
    episode_file: str
    digests: dict[str, str]  # Of "edition" and "episodes". Evaluations with equal digests can be paired.
    backend: str
    lighting: str
    versions: dict[str, str]
    device: Literal["cpu", "cuda"]
    off_navmesh_episodes: int
    noise_seed: NotRequired[int]  # In an edition with noise.
    depth_noise_table: NotRequired[str]  # The `RedwoodTable.name`, if noisy depth was rendered.


def get_score(scores: Mapping[str, object], key: str) -> float:
    """Return `scores[key]` for a variable `key`, which type checkers reject on a `TypedDict`."""
    return cast(float, scores[key])


def read_episode_records(directory: Path) -> list[EpisodeRecord]:
    """Decode the episodes.jsonl in `directory`, without validation."""
    lines = (directory / EPISODES_FILE_NAME).read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


class StoredSummary(StoredSchema):
    """Validates the keys of summary.json that a comparison reads. Defaults apply to older summaries."""

    CURRENT_FORMAT: ClassVar[int] = SUMMARY_FORMAT
    model_config = ConfigDict(extra="ignore")

    edition: str
    task: TaskName
    episode_count: Annotated[int, Field(alias="episodes", gt=0)]
    dataset_name: Annotated[str, Field(alias="data")]
    backend: str
    lighting: str = "scene"
    is_privileged: Annotated[bool, Field(alias="privileged")]
    agent: str = ""
    trained_steps: int | None = None
    digests: dict[str, str] = Field(default_factory=dict)
    scene_aliases: dict[str, str] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)


_Score = Annotated[float, Field(ge=0, le=1)]


class StoredEpisode(BaseModel):
    """Validates the keys of an `EpisodeRecord` that a comparison reads."""

    scene_id: str
    episode_id: str
    shortest_path: FiniteFloat
    success: _Score
    progress: _Score
    spl: _Score
    ppl: _Score

    @field_validator("scene_id", "episode_id", mode="plain")
    @classmethod
    def _convert_to_string(cls, identifier: object) -> str:
        return str(identifier)
