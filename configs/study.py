"""A study compares arms, each a variant of a recipe, over several seeds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt, StringConstraints, field_validator, model_validator

from auxnav.common.errors import ConfigError, InputError
from auxnav.configs.config_files import CURRENT_REVISION, find_config_file, list_builtin_configs, read_layers
from auxnav.configs.layers import Layer, merge_layers
from auxnav.configs.recipe import Recipe, load_recipe, normalize_recipe_layer
from auxnav.configs.validation import Settings, validate_settings

# An arm's name is used in file names, table rows and plot legends.
ArmName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_+.-]{0,59}$")]
_RESERVED_RECIPE_KEYS = ("steps", "seed", "validation")


class Study(Settings):
    recipe: str
    settings: dict[str, Any] = Field(default_factory=dict)  # recipe keys that apply to every arm
    arms: dict[ArmName, dict[str, Any] | None] = Field(min_length=1, max_length=100)
    baseline: str | None = None  # None selects the first arm.
    steps: tuple[PositiveInt, ...] = Field(min_length=1, max_length=1000)  # where each run is evaluated
    seeds: int = Field(default=3, gt=0, le=100)  # the number of runs per arm
    split: str = "val"
    episodes: PositiveInt | None = None  # the number per evaluation; None selects the whole split

    @field_validator("episodes", mode="before")
    @classmethod
    def _parse_all_episodes(cls, episodes: object) -> object:
        return None if episodes == "all" else episodes

    @field_validator("steps", mode="before")
    @classmethod
    def _wrap_single_step_count(cls, steps: object) -> object:
        return [steps] if type(steps) in (int, float) else steps

    @field_validator("steps")
    @classmethod
    def _check_step_order(cls, steps: tuple[int, ...]) -> tuple[int, ...]:
        if list(steps) != sorted(set(steps)):
            raise ValueError("must be strictly increasing")
        return steps

    @model_validator(mode="after")
    def _check_arm_names(self) -> Study:
        if self.baseline not in (None, *self.arms):
            raise ValueError(f"`baseline` must be one of `arms`, got {self.baseline!r}")
        if len({name.lower() for name in self.arms}) < len(self.arms):
            raise ValueError("two `arms` differ only in case, so their files collide on some file systems")
        return self


def load_study(name: str, revision: int = CURRENT_REVISION) -> tuple[Study, dict[str, Recipe]]:
    """Load a built-in study or a YAML file, and return it with each arm's recipe."""
    path = find_config_file("study", name)
    file_layers = read_layers("study", path, revision)
    layers = [_resolve_layer_paths(layer, file.parent) for file, layer in file_layers]
    study = validate_settings(Study, reduce(merge_layers, layers), path)
    return study, {arm: _build_arm_recipe(study, layers, arm, path, revision) for arm in study.arms}


def _resolve_layer_paths(layer: Layer, base_directory: Path) -> Layer:
    """Make the paths in `layer` absolute, since a study that extends it may be in another directory."""
    arms = layer["arms"].values() if isinstance(layer.get("arms"), dict) else ()
    for section in (layer, layer.get("settings"), *arms):
        if not isinstance(section, dict):
            continue
        recipe_name = section.get("recipe")
        if isinstance(recipe_name, str) and recipe_name not in list_builtin_configs("recipe"):
            section["recipe"] = str(find_config_file("recipe", recipe_name, base_directory).resolve())
        normalize_recipe_layer(section, base_directory)
    return layer


def _collect_mappings(values: Iterable[object]) -> list[Layer]:
    """Return the mappings after the last explicit `null`, which discards those of the base studies."""
    mappings: list[Layer] = []
    for value in values:
        mappings = [*mappings, dict(value)] if isinstance(value, dict) else []
    return mappings


def _build_arm_recipe(study: Study, layers: list[Layer], arm: str, path: Path, revision: int) -> Recipe:
    """Apply each file's layer to the recipe in turn. Merging the layers first would lose a `tasks: {}`."""
    shared_layers = _collect_mappings(layer.get("settings", {}) for layer in layers)
    arm_tables = _collect_mappings(layer.get("arms", {}) for layer in layers)
    arm_layers = _collect_mappings(table.get(arm, {}) for table in arm_tables)
    base_recipe = study.recipe
    for layer in arm_layers:
        base_recipe = str(layer.pop("recipe", None) or base_recipe)
    extra_layers = [*shared_layers, *arm_layers]
    for key in _RESERVED_RECIPE_KEYS:
        if any(key in layer for layer in extra_layers):
            hint = "Remove that key: the study's `steps`, `seeds` and `episodes` determine it."
            raise ConfigError(path, f"the arm {arm} sets `{key}`", hint)
    try:
        recipe = load_recipe(base_recipe, extra_layers=extra_layers, revision=revision)
    except InputError as error:
        raise ConfigError(f"{path}, arm {arm}", error.reason, error.hint) from error
    return configure_staged_training(recipe, study.steps[-1])


def configure_staged_training(recipe: Recipe, steps: int) -> Recipe:
    """Return `recipe` for a run of `steps` steps that is trained in stages, with an evaluation after each.

    The learning rate decays as in an uninterrupted run. Evaluations replace the usual validation.
    """
    ppo = recipe.ppo.model_copy(update={"decay_steps": recipe.ppo.decay_steps or steps})
    validation = recipe.validation.model_copy(update={"every_steps": steps, "episodes": 1})
    return recipe.model_copy(update={"steps": steps, "ppo": ppo, "validation": validation})
