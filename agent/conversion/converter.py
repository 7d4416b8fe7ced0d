"""Converts a foreign checkpoint, and writes it with the recipe that fine-tunes it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from auxnav.agent.checkpoint import CONVERTED_FROM_KEY, Checkpoint
from auxnav.agent.checkpoint_format import POLICY_PREFIX
from auxnav.agent.conversion.layouts import POLICY_PREFIXES, SourceWeights, convert_weights
from auxnav.agent.conversion.source_config import (
    ConfigNode,
    UnsupportedLayoutError,
    has_known_layout,
    has_omegaconf_layout,
    read_source_settings,
)
from auxnav.agent.conversion.torch_file import TorchFile, read_torch_file
from auxnav.agent.policy import Policy
from auxnav.common.atomic_write import write_atomically
from auxnav.common.digests import digest_file
from auxnav.common.errors import CheckpointError, ConfigError, OutputError
from auxnav.configs.compatibility import check_edition_compatibility, list_rule_changes
from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.recipe import load_recipe
from auxnav.configs.validation import validate_settings

_UNSUPPORTED_HINT = "Wrap the original network in a habitat.Agent, and evaluate it as python:MODULE:CLASS."
_MAX_TRAINING_WIDTH = 1024  # The limit of `simulator.image_size`.


@dataclass(frozen=True)
class Conversion:
    checkpoint: Checkpoint
    recipe_keys: dict[str, Any]  # The content of a recipe file for fine-tuning, without `edition` and `init`.
    notes: list[str]  # Assumptions and differences that the user should know.

    def write_files(self, path: Path) -> list[Path]:
        """Write the checkpoint to `path`, and beside it the recipe and any custom edition. Return the paths.

        Nothing is written if one of the files exists with other content.
        """
        edition = self.checkpoint.edition
        edition_files = {}
        if edition.name not in list_builtin_configs("edition"):
            edition_path = path.with_suffix(".edition.yaml")
            edition = edition.model_copy(update={"name": edition_path.name})
            edition_files[edition_path] = _serialize_yaml(edition.model_dump(mode="json", exclude={"name"}))
        recipe = self.checkpoint.recipe.model_copy(update={"edition": edition.name})
        recipe_keys = {**self.recipe_keys, "edition": edition.name, "init": str(path.resolve())}
        files = {
            path: replace(self.checkpoint, recipe=recipe, edition=edition).serialize_safetensors(),
            path.with_suffix(".recipe.yaml"): _serialize_yaml(recipe_keys),
            **edition_files,
        }
        for file_path, content in files.items():
            if file_path.exists() and (not file_path.is_file() or file_path.read_bytes() != content):
                raise OutputError(file_path, "this path exists with other content", "Pass another --out.")
        for file_path, content in files.items():
            write_atomically(file_path, content)
        return list(files)


def convert_checkpoint(path: Path, edition: Edition | None = None) -> Conversion:
    """Convert the habitat-baselines or multiON checkpoint at `path`, without running code from it.

    The result has the edition that the file's config describes, or `edition`, in which the agent must sense
    and move in the same way. For a file without a config, `edition` states how the agent was trained.
    """
    file = read_torch_file(path)
    try:
        return _convert_file(file, path, edition)
    except UnsupportedLayoutError as error:
        raise CheckpointError(path, f"cannot be converted: {error}", _UNSUPPORTED_HINT) from error
    except ConfigError as error:
        raise CheckpointError(path, f"cannot be converted: {error.reason}", _UNSUPPORTED_HINT) from error


def _convert_file(file: TorchFile, path: Path, requested_edition: Edition | None) -> Conversion:
    source = SourceWeights(file.weights)
    agent_keys = source.infer_agent_settings()
    sensors = tuple(agent_keys["sensors"])
    config = ConfigNode(file.content.get("config"))
    notes = []

    default_edition = load_edition(_get_default_edition_name(source))
    edition = requested_edition or default_edition
    if edition.task_spec is not default_edition.task_spec:
        reason = (
            f"the policy is for {default_edition.task}, and the edition {edition.name} is for {edition.task}"
        )
        raise CheckpointError(path, reason, f"Omit --edition, or pass one such as {default_edition.name}.")
    source_edition = edition
    image_shape = (edition.camera.height, edition.camera.width)
    if has_known_layout(config):
        edition_keys, image_shape, has_noise = read_source_settings(
            config, edition, sensors, source.is_resnet
        )
        source_edition = validate_settings(Edition, {**edition_keys, "name": path.name}, path)
        edition = _select_edition(source_edition, requested_edition, path)
        if has_noise:
            notes.append("The agent was trained with sensor or actuation noise, which its edition lacks.")
    else:
        notes.append(
            f"The file has no Habitat config, so the camera, body and action order of {edition.name} are "
            "assumed. If the agent was trained with others, pass --edition."
        )

    recipe_keys = _build_recipe_keys(source, agent_keys, source_edition, image_shape)
    layer = {key: value for key, value in recipe_keys.items() if key != "extends"}
    recipe = load_recipe(recipe_keys["extends"], extra_layers=[layer])
    with torch.device("meta"):  # The config's sizes allocate nothing before the weights have confirmed them.
        policy = Policy(recipe.agent, edition)
    is_depth_first = source.is_resnet and len(sensors) == 2 and _is_depth_first(file, config)
    weights = convert_weights(source, policy, source_edition.action_order, is_depth_first)
    if dropped_count := sum(not name.startswith(POLICY_PREFIXES) for name in source.tensors):
        notes.append(
            f"Dropped {dropped_count} tensors outside the policy, such as those of auxiliary losses."
        )
    step = ConfigNode(file.content.get("extra_state"))["step"].get_scalar(default=0)
    checkpoint = Checkpoint(
        recipe,
        edition,
        step=max(int(step), 0) if isinstance(step, int | float) else 0,
        tensors={POLICY_PREFIX + name: tensor for name, tensor in weights.items()},
        training={CONVERTED_FROM_KEY: digest_file(path)},
    )
    return Conversion(checkpoint, recipe_keys, notes)


def _get_default_edition_name(source: SourceWeights) -> str:
    if source.is_multion:
        return "multion-2020"
    return "pointnav-2019" if source.has_2019_names else "pointnav"


def _select_edition(source_edition: Edition, requested_edition: Edition | None, path: Path) -> Edition:
    """Return `requested_edition`, else a built-in edition with the source's rules, else the source's."""
    if requested_edition:
        try:
            check_edition_compatibility(source_edition, requested_edition, path)
        except CheckpointError as error:
            raise CheckpointError(path, error.reason, "Omit --edition to use the file's config.") from error
        return requested_edition
    for name in sorted(list_builtin_configs("edition")):
        edition = load_edition(name)
        if edition.goal_sensor == source_edition.goal_sensor and not list_rule_changes(
            source_edition, edition
        ):
            return edition
    return source_edition


def _build_recipe_keys(
    source: SourceWeights, agent_keys: dict[str, Any], source_edition: Edition, image_shape: tuple[int, int]
) -> dict[str, Any]:
    """Extend the built-in recipe that has the source trainer's PPO settings."""
    base_recipe = "multion-paper-nomap" if source.is_multion else "pointnav-ddppo"
    recipe_keys = {"extends": base_recipe, "tasks": {}, "agent": agent_keys}
    if not agent_keys["sensors"]:
        return recipe_keys
    camera = source_edition.camera
    height, width = image_shape
    recipe_keys["agent"] = {**agent_keys, "image_size": width}
    if image_shape != (camera.height, camera.width):
        recipe_keys["agent"] = {**agent_keys, "image_size": width, "image_height": height, "resize": "area"}
        recipe_keys["simulator"] = {"image_size": min(camera.width, _MAX_TRAINING_WIDTH)}
    return recipe_keys


def _is_depth_first(file: TorchFile, config: ConfigNode) -> bool:
    """Since 2022-08-31, between versions 0.2.2 and 0.2.3, the ResNet policy sorts its sensors by name."""
    if has_omegaconf_layout(config) or config["task_config.task.instance_imagegoal_sensor"]:
        return True  # That key was added a week after the change.
    if has_known_layout(config) and not config["task_config.env_task_gym_dependencies"]:
        return False  # That key was added a week before the change.
    if file.is_legacy_format and not has_known_layout(config):  # PyTorch replaced this format in 2020.
        return False
    raise UnsupportedLayoutError(
        "the order of RGB and depth depends on the version of habitat-baselines, which the file does not show"
    )


def _serialize_yaml(content: dict[str, Any]) -> bytes:
    return yaml.safe_dump(content, sort_keys=False).encode()
