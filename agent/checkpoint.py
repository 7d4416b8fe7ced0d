"""Saving and loading of checkpoints. Loading one never runs code from it. See also `checkpoint_format`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from auxnav.agent.checkpoint_format import (
    CHECKPOINT_FORMAT,
    METADATA_KEY,
    POLICY_PREFIX,
    CheckpointMetadata,
    migrate_tensor_name,
)
from auxnav.agent.plugin_loader import find_plugin, import_plugins, resolve_plugins
from auxnav.agent.policy import Policy
from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import CheckpointError, translate_read_errors
from auxnav.common.format_version import check_format_version
from auxnav.common.paths import expand_user_path
from auxnav.configs.compatibility import adopt_conventions, check_edition_compatibility
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import AgentSettings, Recipe

BEST_CHECKPOINT_NAME = "best.safetensors"
LAST_CHECKPOINT_NAME = "last.safetensors"
PRETRAINED_PREFIX = "pretrained:"
TRAINING_SCENES_KEY = "training_scenes"  # In `Checkpoint.training`.
CONVERTED_FROM_KEY = "converted_from"  # In `Checkpoint.training`: the digest of another trainer's file.
INVALID_CHECKPOINT_HINT = "Pass a complete .safetensors file that `auxnav train` wrote, or its run directory."

_FOREIGN_CHECKPOINT_HINT = (
    f"{INVALID_CHECKPOINT_HINT} Evaluate another trainer's agent as python:MODULE:CLASS."
)
_INPUT_DIGESTS_KEY = "input_digests"  # In `Checkpoint.training`.
_PRETRAINED_DIRECTORY = Path(__file__).parent / "pretrained"
_MAX_LISTED_CHECKPOINTS = 10
_ZIP_MAGIC = b"PK\x03\x04"
_PICKLE_MAGIC = b"\x80"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory. `tensors` have the names of the current format, whatever format was loaded."""

    recipe: Recipe
    edition: Edition
    step: int
    tensors: Mapping[str, Tensor]
    training: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None  # The file that it was loaded from.
    plugins: tuple[Path, ...] = ()  # The only files that `build_policy` may import.

    @property
    def training_scenes(self) -> list[str]:
        """The digests of the meshes that the policy was trained on."""
        return self.training.get(TRAINING_SCENES_KEY, [])

    def write_file(self, path: Path) -> None:
        write_atomically(path, self.serialize_safetensors())

    def serialize_safetensors(self) -> bytes:
        metadata = CheckpointMetadata(
            recipe=self.recipe, edition=self.edition, step=self.step, training=self.training
        )
        # safetensors rejects tensors that share memory, as a user's tied weights do.
        tensors = {
            name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in self.tensors.items()
        }
        return safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(metadata.model_dump())})

    def get_tensors(self, prefix: str) -> dict[str, Tensor]:
        """Return the tensors whose names start with `prefix`, by the remainder of the name."""
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(prefix)
        }

    def load_policy_weights(self, policy: Policy, hint: str = INVALID_CHECKPOINT_HINT) -> None:
        """Copy the weights into `policy`. `hint` is for the error if their names or shapes do not match."""
        weights = self.get_tensors(POLICY_PREFIX)
        expected = policy.state_dict()
        for name in {**expected, **weights}:
            if name not in weights or name not in expected or weights[name].shape != expected[name].shape:
                reason = f"the checkpoint's weights do not fit the policy, starting at `{name}`"
                raise CheckpointError(self.path, reason, hint)
            # A constant buffer, such as an attention mask, may contain infinities.
            if not (weights[name].isfinite() | (weights[name] == expected[name].cpu())).all():
                raise CheckpointError(
                    self.path, f"the weights `{name}` are not finite", INVALID_CHECKPOINT_HINT
                )
        policy.load_state_dict(weights)

    def build_policy(self, edition: Edition | None = None) -> Policy:
        """Return the trained policy, with the action ids and sensor keys of `edition` if that is given."""
        policy_edition = self.edition
        if edition:
            check_edition_compatibility(self.edition, edition, self.path)
            policy_edition = adopt_conventions(self.edition, edition)
        settings = self.resolve_agent_settings()
        with torch.random.fork_rng(devices=[]):  # Initialization must not advance the caller's generator.
            policy = Policy(settings, policy_edition, import_plugins(settings))
        self.load_policy_weights(policy)
        return policy

    def resolve_agent_settings(self) -> AgentSettings:
        """Return `recipe.agent`, with each module's `file` set to the one of `plugins` with its digest."""
        stored_digests = self.training.get(_INPUT_DIGESTS_KEY, {})
        return resolve_plugins(self.recipe.agent, stored_digests, self.plugins, self.path)

    def find_task_file(self, task_name: str) -> Path | None:
        """Return the one of `plugins` that equals `tasks.NAME.file` in training, or None."""
        stored_digests = self.training.get(_INPUT_DIGESTS_KEY, {})
        return find_plugin(f"tasks/{task_name}.py", stored_digests, self.plugins, self.path)


def load_checkpoint(path: Path, plugins: Iterable[str | Path] = ()) -> Checkpoint:
    """Load a checkpoint file, a run directory's best checkpoint, or `pretrained:NAME`.

    `plugins` are the files of the agent's own encoder, recurrent core and map. None is imported here.
    """
    if isinstance(plugins, str | Path):
        plugins = [plugins]
    plugin_paths = tuple(expand_user_path(str(plugin)) for plugin in plugins)
    if str(path).startswith(PRETRAINED_PREFIX):
        path = _find_pretrained_checkpoint(str(path))
    if path.is_dir():
        path = _find_run_checkpoint(path)
    parse_errors = safetensors.SafetensorError, KeyError, TypeError
    with translate_read_errors(
        path, "checkpoint", INVALID_CHECKPOINT_HINT, *parse_errors, error_type=CheckpointError
    ):
        _check_not_pickle(path)
        file = safetensors.safe_open(path, "pt")
        metadata, stored_format = _parse_metadata(file.metadata() or {}, path)
        # The tensors are cloned because the file is memory-mapped, and training may replace it.
        tensors = {
            migrate_tensor_name(name, stored_format, metadata.recipe): file.get_tensor(name).clone()
            for name in file.keys()  # noqa: SIM118
        }
    return Checkpoint(
        metadata.recipe, metadata.edition, metadata.step, tensors, metadata.training, path, plugin_paths
    )


def _parse_metadata(file_metadata: Mapping[str, str], path: Path) -> tuple[CheckpointMetadata, int]:
    """Return the validated metadata and the format that it was stored in."""
    if METADATA_KEY not in file_metadata:
        reason = "the file is a bare state dictionary, with no auxnav recipe"
        raise CheckpointError(path, reason, _FOREIGN_CHECKPOINT_HINT)
    content = json.loads(file_metadata[METADATA_KEY])
    stored_format = check_format_version(content["format"], CHECKPOINT_FORMAT, path, CheckpointError)
    try:
        return CheckpointMetadata.parse_stored_content(content, path, CheckpointError), stored_format
    except CheckpointError as error:
        reason = f"the checkpoint's metadata is invalid or from a newer auxnav ({error.reason})"
        raise CheckpointError(path, reason, "Upgrade auxnav.") from error


def _find_run_checkpoint(directory: Path) -> Path:
    """Return the run's best checkpoint, or else its last. Other files are ambiguous, and are only listed."""
    for name in (BEST_CHECKPOINT_NAME, LAST_CHECKPOINT_NAME):
        if (directory / name).exists():
            return directory / name
    paths = sorted(directory.glob("*.safetensors"))
    if not paths:
        return directory / BEST_CHECKPOINT_NAME
    names = ", ".join(path.name for path in paths[:_MAX_LISTED_CHECKPOINTS])
    if len(paths) > _MAX_LISTED_CHECKPOINTS:
        names += f" and {len(paths) - _MAX_LISTED_CHECKPOINTS} more"
    reason = f"the directory has no {BEST_CHECKPOINT_NAME}, but contains {names}"
    raise CheckpointError(directory, reason, f"Pass one file, such as {paths[0]}.")


def _find_pretrained_checkpoint(name: str) -> Path:
    paths = {PRETRAINED_PREFIX + path.stem: path for path in _PRETRAINED_DIRECTORY.glob("*.safetensors")}
    if name not in paths:
        raise CheckpointError(name, "no such pretrained agent", f"Use one of: {', '.join(sorted(paths))}.")
    return paths[name]


def _check_not_pickle(path: Path) -> None:
    """Reject the output of `torch.save`: a zip archive of pickles or, in old versions, a plain pickle."""
    with path.open("rb") as file:
        header = file.read(9)
    # A safetensors file starts with a little-endian uint64, which may equal a magic number, and then JSON.
    is_safetensors = header[6:] == b"\0\0{"
    if header.startswith((_ZIP_MAGIC, _PICKLE_MAGIC)) and not is_safetensors:
        reason = "the file is a pickle, as torch.save writes, and loading a pickle can run arbitrary code"
        arguments = shlex.join([str(path), "--out", str(path.with_suffix(".safetensors"))])
        hint = (
            f"If habitat-baselines or multiON wrote the file, import it with `auxnav convert {arguments}`. "
            "Evaluate any other trainer's agent as python:MODULE:CLASS."
        )
        raise CheckpointError(path, reason, hint)
