"""A recipe selects the edition, data, agent, losses and optimizer of a training run."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from auxnav.common.errors import ConfigError
from auxnav.common.paths import expand_user_path
from auxnav.configs.config_files import CURRENT_REVISION, find_config_file, list_builtin_configs, read_layers
from auxnav.configs.edition import Edition, ImageSensorName
from auxnav.configs.layers import Layer, merge_layers
from auxnav.configs.overrides import parse_override
from auxnav.configs.plugin_settings import PLUGIN_KEYS, PluginSettings, parse_module_choice
from auxnav.configs.validation import Settings, validate_settings

MIN_IMAGE_SIZE = 36  # the smallest input that the convolutions of simple-cnn accept
_MAX_IMAGE_SIZE = 1024

UnitInterval = Annotated[float, Field(ge=0, le=1)]
_ImageSize = Annotated[int, Field(ge=MIN_IMAGE_SIZE, le=_MAX_IMAGE_SIZE)]
# An unset key is not dumped, so that a stored recipe without it equals the dump.
_OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)
PresetName = Literal["houses", "buildings"]
MapName = Literal["none", "trail", "planner", "geometric", "projected", "oracle", "oracle-ego"]
FeatureDepth = Literal["corner", "center", "nearest"]
LocalizationName = Literal["odometry", "dead-reckoning", "true-pose"]
RecurrentName = Literal["gru", "lstm"]
NetworkName = Literal[
    "small", "simple-cnn", "resnet", "resnet-18", "resnext", "se-resnet", "se-resnext", "se-resnext-101"
]


class DataSettings(Settings):
    preset: PresetName = Field(default="houses", exclude_if=lambda name: name == "houses")
    episodes: str | None = None  # a path with `{split}`; None selects the generated episodes of `preset`
    scenes: str = "data/scene_datasets"
    allow_seen_scenes: bool = False  # whether held-out episodes may be in training scenes

    @property
    def is_default(self) -> bool:
        """Whether the paths select a generated dataset in ./data."""
        return self.episodes is None and self.scenes == DataSettings().scenes

    def get_generated_directory(self, edition: Edition) -> Path:
        """Return the directory of the preset's episodes, relative to the data directory."""
        directory = Path(edition.generated_dataset_directory)
        if self.preset == "houses":
            return directory
        datasets, task_name, *variant = (part for part in directory.parts if part != "houses")
        return Path(datasets, task_name, self.preset, *variant)

    def get_split_file(self, split: str, edition: Edition) -> Path:
        pattern = self.episodes or f"data/{self.get_generated_directory(edition)}/{{split}}/{{split}}.json.gz"
        return expand_user_path(pattern.replace("{split}", split))

    def replace_paths(self, episodes: str | Path | None, scenes: str | Path | None) -> DataSettings:
        """Return settings with these paths. An argument that is None keeps the current path."""
        return DataSettings(
            preset=self.preset,
            episodes=str(episodes) if episodes else self.episodes,
            scenes=str(scenes or self.scenes),
        )


class SimulatorSettings(Settings):
    backend: Literal["builtin", "habitat"] = "builtin"
    lighting: Literal["scene", "flat"] = "scene"  # `flat` renders a lit scene unlit
    memory_gib: PositiveFloat = 4  # the limit for the builtin renderer's resident scenes
    workers: Annotated[int, Field(ge=2, le=256)] | None = None  # habitat-sim processes, one scene in each
    image_size: _ImageSize | None = None  # the rendered width in training; None uses `agent.image_size`
    swap_steps: PositiveInt = 25_000  # environment steps between scene swaps, if not all scenes are resident

    @model_validator(mode="after")
    def _check_lighting(self) -> SimulatorSettings:
        if self.lighting == "flat" and self.backend == "habitat":
            raise ValueError("`lighting: flat` needs `backend: builtin`")
        return self


class AgentSettings(Settings):
    sensors: tuple[ImageSensorName, ...] = ("depth",)
    network: NetworkName = "small"
    map: MapName | PluginSettings = "none"
    image_size: _ImageSize = 64
    hidden_size: int = Field(default=256, ge=8, le=4096)
    goal_gates: bool = False
    sample_actions: bool = True
    stop_confidence: UnitInterval = 0.0  # In evaluation, STOP is masked below this probability.
    # The pixel that locates a feature in a `projected` map. None is the published `corner`.
    feature_depth: Annotated[FeatureDepth | None, _OMIT_IF_NONE] = None
    localization: Annotated[LocalizationName | None, _OMIT_IF_NONE] = None  # See `get_localization`.
    # The remaining keys override choices of `network`, as other trainers' checkpoints need. None keeps them.
    encoder: Annotated[PluginSettings | None, _OMIT_IF_NONE] = None
    recurrent: Annotated[RecurrentName | PluginSettings | None, _OMIT_IF_NONE] = None
    recurrent_layers: Annotated[int | None, Field(ge=1, le=8), _OMIT_IF_NONE] = None
    visual_size: Annotated[int | None, Field(ge=8, le=4096), _OMIT_IF_NONE] = None  # of the image embedding
    normalize_images: Annotated[bool | None, _OMIT_IF_NONE] = None  # with running statistics, in a ResNet
    # `area` averages depth too, and rounds RGB down to integers, as habitat-baselines does.
    resize: Annotated[Literal["area"] | None, _OMIT_IF_NONE] = None
    image_height: Annotated[_ImageSize | None, _OMIT_IF_NONE] = None  # None keeps the camera's aspect ratio.

    @property
    def is_privileged(self) -> bool:
        """Whether the agent reads more than the edition's observations."""
        return self.map in ("oracle", "oracle-ego") or self.localization == "true-pose"

    def get_localization(self, edition: Edition) -> LocalizationName | None:
        """Return how the agent tracks a constant goal, or None in an edition without one."""
        if not edition.has_constant_goal:
            return None
        return self.localization or ("odometry" if self.sensors else "dead-reckoning")

    def get_training_settings(self, edition: Edition) -> AgentSettings:
        """Replace odometry, which needs full-size frames and has no weights, by the true pose."""
        uses_odometry = self.get_localization(edition) == "odometry"
        return self.model_copy(update={"localization": "true-pose"}) if uses_odometry else self

    @property
    def plugin_files(self) -> dict[str, Path]:
        """The files of the user's own modules, by key."""
        choices = {key: getattr(self, key) for key in PLUGIN_KEYS}
        return {
            key: Path(choice.file) for key, choice in choices.items() if isinstance(choice, PluginSettings)
        }

    @field_validator(*PLUGIN_KEYS, mode="before")
    @classmethod
    def _parse_module_choice(cls, value: object, info: ValidationInfo) -> object:
        allowed_values = {
            "encoder": (None,),
            "recurrent": (None, *get_args(RecurrentName)),
            "map": get_args(MapName),
        }
        return parse_module_choice(value, str(info.field_name), allowed_values[str(info.field_name)])

    @field_validator("sensors", mode="before")
    @classmethod
    def _wrap_single_sensor(cls, sensors: object) -> object:
        return [sensors] if isinstance(sensors, str) else sensors

    @field_validator("sensors")
    @classmethod
    def _sort_sensors(cls, sensors: tuple[ImageSensorName, ...]) -> tuple[ImageSensorName, ...]:
        """Put `rgb` before `depth`, since the order of the sensors is the order of the image channels."""
        return tuple(sorted(set(sensors), reverse=True))

    @model_validator(mode="after")
    def _check_depth_sensor(self) -> AgentSettings:
        if self.map in ("geometric", "projected") and "depth" not in self.sensors:
            raise ValueError(f"`agent.map` is {self.map}, which needs depth among `agent.sensors`")
        return self

    @model_validator(mode="after")
    def _check_network_overrides(self) -> AgentSettings:
        if (self.image_height or self.resize) and self.map in ("planner", "geometric", "projected"):
            raise ValueError(
                f"`agent.map` is {self.map}, which needs square pixels and point-sampled depth, "
                "so `agent.image_height` and `agent.resize` must be unset"
            )
        if self.normalize_images is not None and self.network in ("small", "simple-cnn"):
            raise ValueError(
                f"`agent.normalize_images` needs a ResNet, but `agent.network` is {self.network}"
            )
        return self

    @model_validator(mode="after")
    def _check_plugin_keys(self) -> AgentSettings:
        if self.encoder and not self.sensors:
            raise ValueError("`agent.encoder` is set, but `agent.sensors` is empty")
        if self.encoder and (self.visual_size or self.normalize_images is not None):
            raise ValueError(
                "`agent.visual_size` and `agent.normalize_images` have no effect on `agent.encoder.file`"
            )
        if "recurrent" in self.plugin_files and self.recurrent_layers:
            raise ValueError("`agent.recurrent_layers` has no effect on `agent.recurrent.file`")
        return self


class RewardSettings(Settings):
    """Terms that are added to each step's decrease in geodesic distance. The defaults are habitat-lab's."""

    success: float = 2.5
    step: float = -0.01
    # Per meter traveled. SPL penalizes path length, but not turns.
    path_length: Annotated[float, Field(alias="walking")] = 0.0
    wrong_stop: float = 0.0
    # Per radian turned toward the shortest path to a known goal.
    heading_alignment: Annotated[NonNegativeFloat, Field(alias="facing")] = 0.0
    coverage: NonNegativeFloat = 0.0  # per map cell revealed while the goal is unseen
    # Scales the decrease in geodesic distance while the goal is unseen.
    unseen_goal_progress_scale: Annotated[UnitInterval, Field(alias="unseen_gain")] = 1.0


class TrainingOverrides(Settings):
    """Changes to the edition's rules that apply only in training."""

    max_steps: PositiveInt | None = None
    continue_after_wrong_stop: Annotated[bool, Field(alias="forgiving")] = False
    # The maximum relative change in the brightness of the goal objects, sampled per episode.
    brightness_jitter: Annotated[UnitInterval, Field(alias="brightness")] = 0.0
    # The maximum relative change in the gain of the RGB image, and of each channel, sampled per episode.
    exposure_jitter: Annotated[UnitInterval, Field(alias="exposure", exclude_if=operator.not_)] = 0.0
    color_jitter: Annotated[UnitInterval, Field(alias="color", exclude_if=operator.not_)] = 0.0


class PpoSettings(Settings):
    environment_count: Annotated[int, Field(alias="environments", gt=0, le=65536)] = 128
    rollout_steps: int = Field(default=32, gt=1, le=4096)
    epochs: PositiveInt = 1
    minibatches: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-3
    adam_epsilon: PositiveFloat = 1e-5
    decay_steps: PositiveInt | None = None
    clip: PositiveFloat = 0.2
    decay_clip: bool = False
    gamma: UnitInterval = 0.99
    gae_lambda: UnitInterval = 0.95
    bootstrap_timeouts: bool = False  # whether the return at a timeout includes the last value estimate
    normalize_advantages: Annotated[bool, Field(alias="normalise_advantages")] = True
    value_weight: NonNegativeFloat = 0.5
    entropy_weight: NonNegativeFloat = 0.01
    max_gradient_norm: PositiveFloat = 0.5

    @model_validator(mode="after")
    def _check_minibatch_count(self) -> PpoSettings:
        if self.environment_count < self.minibatches:
            raise ValueError(
                f"`ppo.minibatches` ({self.minibatches}) "
                f"exceeds `ppo.environments` ({self.environment_count})"
            )
        return self


class AuxiliaryTaskSettings(Settings):
    """One entry under `tasks`. Extra keys are the auxiliary task's options, which its `Options` validates."""

    model_config = ConfigDict(extra="allow")

    weight: NonNegativeFloat
    anneal_steps: Annotated[PositiveInt | None, Field(alias="fade_steps")] = None
    file: str | None = None

    def compute_weight(self, step: int) -> float:
        """Return the loss weight at `step`. It decreases linearly to 0 at `anneal_steps`, if that is set."""
        return self.weight * (max(1 - step / self.anneal_steps, 0) if self.anneal_steps else 1)

    def is_fully_annealed(self, step: int) -> bool:
        return self.anneal_steps is not None and step >= self.anneal_steps

    def is_builtin_and_active(self, step: int) -> bool:
        """Whether a built-in head still trains at `step`. Otherwise it no longer fits its input features."""
        return not self.file and self.compute_weight(step) > 0


class ValidationSettings(Settings):
    every_steps: PositiveInt = 500_000
    episodes: PositiveInt = 200


class Recipe(Settings):
    edition: str = "pointnav"
    data: DataSettings = DataSettings()
    simulator: SimulatorSettings = SimulatorSettings()
    steps: PositiveInt = 5_000_000
    seed: NonNegativeInt = 0
    initial_checkpoint: Annotated[str | None, Field(alias="init")] = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    compile: Literal["auto", "always", "never"] = "auto"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    agent: AgentSettings = AgentSettings()
    reward: RewardSettings = RewardSettings()
    training_overrides: Annotated[TrainingOverrides, Field(alias="aids")] = TrainingOverrides()
    ppo: PpoSettings = PpoSettings()
    tasks: dict[str, AuxiliaryTaskSettings] = Field(default_factory=dict)
    validation: ValidationSettings = ValidationSettings()

    def dump_experiment_settings(self, *excluded_fields: str) -> dict[str, Any]:
        """Dump the settings that determine a run's result, except the top-level `excluded_fields`.

        Hardware settings and the paths of editions and Python files are omitted: they may change on resume.
        """
        exclusions: dict[str, Any] = {
            **dict.fromkeys(("device", "compile", "edition", *excluded_fields), True),
            "agent": {key: {"file"} for key in self.agent.plugin_files},
            "data": {"allow_seen_scenes"},
            "simulator": {"memory_gib", "workers"},
            "tasks": {"__all__": {"file"}},
        }
        return self.model_dump(exclude=exclusions)

    @field_validator("tasks", mode="before")
    @classmethod
    def _drop_removed_tasks(cls, tasks: object) -> object:
        if isinstance(tasks, dict):
            return {name: entry for name, entry in tasks.items() if entry is not None}
        return {} if tasks is None else tasks


def load_recipe(
    name: str,
    overrides: Sequence[str] = (),
    extra_layers: Sequence[Layer] = (),
    revision: int = CURRENT_REVISION,
) -> Recipe:
    """Load a built-in recipe or a YAML file, then apply `extra_layers` and the `key=value` `overrides`.

    `extra_layers` must have passed through `normalize_recipe_layer`.
    `revision` selects the version of the built-in files.
    """
    path = find_config_file("recipe", name)
    file_layers = read_layers("recipe", path, revision)
    layers = [normalize_recipe_layer(layer, file.parent) for file, layer in file_layers]
    layers += extra_layers
    layers += [normalize_recipe_layer(parse_override(override, Recipe), Path()) for override in overrides]
    source = f"{name} with its overrides" if overrides else name
    _check_removed_tasks(layers, source)
    recipe = validate_settings(Recipe, reduce(merge_layers, layers), source)
    if recipe.data.episodes and "{split}" not in recipe.data.episodes:
        reason = "`data.episodes` has no `{split}`, so the agent would be evaluated on its training episodes"
        raise ConfigError(source, reason, "Name the train and val files at once, as in mine/{split}.json.gz.")
    return recipe


def _check_removed_tasks(layers: list[Layer], source: str) -> None:
    """Reject `tasks.NAME: null` if no layer adds NAME. A typo would leave the task enabled in an ablation."""
    entries = [
        entry for layer in layers if isinstance(layer.get("tasks"), dict) for entry in layer["tasks"].items()
    ]
    added_names = dict.fromkeys(str(name) for name, entry in entries if entry is not None)
    for name, entry in entries:
        if entry is None and name not in added_names:
            hint = f"The tasks that can be removed are: {', '.join(added_names) or 'none'}."
            raise ConfigError(source, f"unknown key `tasks.{name}`", hint)


def normalize_recipe_layer(layer: Layer, base_directory: Path) -> Layer:
    """Expand `NAME: WEIGHT` tasks, and resolve the paths of files against `base_directory`, in place."""
    edition = layer.get("edition")
    if isinstance(edition, str) and edition not in list_builtin_configs("edition"):
        layer["edition"] = str(find_config_file("edition", edition, base_directory).resolve())
    tasks = layer.get("tasks")
    if isinstance(tasks, dict):
        for name, entry in tasks.items():
            _resolve_entry_file(entry, base_directory)
            if entry is not None and not isinstance(entry, dict):
                tasks[name] = {"weight": entry}
    agent = layer.get("agent")
    if isinstance(agent, dict):
        for key in PLUGIN_KEYS:
            _resolve_entry_file(agent.get(key), base_directory)
    return layer


def _resolve_entry_file(entry: object, base_directory: Path) -> None:
    if isinstance(entry, dict) and isinstance(entry.get("file"), str):
        entry["file"] = str((base_directory / expand_user_path(entry["file"])).resolve())
