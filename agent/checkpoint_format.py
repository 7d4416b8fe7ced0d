"""The stored schema of checkpoints, and the migration of older formats.

A checkpoint is a safetensors file with `CheckpointMetadata` as JSON under the metadata key `auxnav`, and
with these tensors:

    policy.PATH                  The policy's parameters and running statistics.
    task_NAME.PATH               Those of each auxiliary task.
    optimizer.PARAMETER.KEY      Adam's state for each parameter above, in a resumable checkpoint.

Renaming a module attribute that is part of a PATH needs a new format, and a migration here.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from auxnav.configs.edition import Edition
from auxnav.configs.recipe import Recipe
from auxnav.configs.stored_schema import StoredSchema

CHECKPOINT_FORMAT = 2
METADATA_KEY = "auxnav"
POLICY_PREFIX = "policy."
OPTIMIZER_PREFIX = "optimizer."

_FORMAT_1_OPTIMIZER_PREFIX = "optimiser."
# From format 1 to format 2. The first matching prefix applies, and matches only complete components.
_FORMAT_1_POLICY_PREFIXES = {
    "policy.encoder.fine.1.frames": "policy.encoder.stem.1.count",
    "policy.encoder.fine": "policy.encoder.stem",
    "policy.encoder.coarse": "policy.encoder.trunk",
    "policy.encoder.summary": "policy.encoder.projection",
    "policy.memory.from_input": "policy.rnn.input_projection",
    "policy.memory.from_state": "policy.rnn.hidden_projection",
    "policy.readings.embedding": "policy.sensor_encoder.embedding",
    "policy.readings.goals": "policy.sensor_encoder.goal_embedding",
    "policy.readings.actions": "policy.sensor_encoder.action_embedding",
    "policy.gates": "policy.goal_gates",
    "policy.map.encoder.fine": "policy.map.encoder.stem",
    "policy.map.encoder.coarse": "policy.map.encoder.trunk",
    "policy.map.encoder.summary": "policy.map.encoder.projection",
    "policy.map.project": "policy.map.feature_projection",
    "policy.map.tables": "policy.map.embeddings",
    "policy.map.spotter.classify": "policy.map.goal_detector.classifier",
    "policy.map.rangefinder.trunk": "policy.map.range_estimator.trunk",
    "policy.map.rangefinder.sideways": "policy.map.range_estimator.dilated_layers",
    "policy.map.rangefinder.classify": "policy.map.range_estimator.classifier",
}
_FORMAT_1_BUILTIN_TASK_PREFIXES = {
    "quantised_depth": {"task_quantised_depth.classify": "task_quantised_depth.classifier"},
    "cpca": {
        "task_cpca.actions": "task_cpca.action_embedding",
        "task_cpca.forecast": "task_cpca.forward_model",
        "task_cpca.judge": "task_cpca.discriminator",
    },
}


class CheckpointMetadata(StoredSchema):
    """Formats 1 and 2 have the same keys."""

    CURRENT_FORMAT: ClassVar[int] = CHECKPOINT_FORMAT

    recipe: Recipe
    edition: Edition
    step: NonNegativeInt  # The number of environment steps trained.
    training: dict[str, Any]  # Resume state and provenance, whose schema `auxnav.training` versions.


def format_task_module_name(task_name: str) -> str:
    """Return the first component of the tensor names of the auxiliary task `task_name`."""
    return f"task_{task_name}"


def migrate_tensor_name(name: str, stored_format: int, recipe: Recipe) -> str:
    """Convert a tensor's `name` in a checkpoint of `stored_format` and `recipe` to the current format.

    A task with a `file` defines its own tensor names, even if it has the name of a built-in task.
    """
    if stored_format > 1:
        return name
    if name.startswith(_FORMAT_1_OPTIMIZER_PREFIX):
        state_name = name.removeprefix(_FORMAT_1_OPTIMIZER_PREFIX)
        return OPTIMIZER_PREFIX + migrate_tensor_name(state_name, stored_format, recipe)
    for task_name, prefixes in _FORMAT_1_BUILTIN_TASK_PREFIXES.items():
        if task_name in recipe.tasks and not recipe.tasks[task_name].file:
            name = _replace_prefix(name, prefixes)
    return _replace_prefix(name, _FORMAT_1_POLICY_PREFIXES)


def _replace_prefix(name: str, prefixes: Mapping[str, str]) -> str:
    for old_prefix, new_prefix in prefixes.items():
        if name == old_prefix or name.startswith(f"{old_prefix}."):
            return new_prefix + name.removeprefix(old_prefix)
    return name
