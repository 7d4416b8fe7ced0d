"""Imports, validates and constructs the auxiliary tasks that a recipe or a checkpoint names."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import ModuleType

import torch

from auxnav.agent.checkpoint import INVALID_CHECKPOINT_HINT, Checkpoint
from auxnav.agent.checkpoint_format import format_task_module_name
from auxnav.agent.maps.base import SupervisedModule
from auxnav.agent.policy import Policy
from auxnav.common.errors import CheckpointError, ConfigError
from auxnav.common.plugins import import_file, register_local_imports
from auxnav.configs.recipe import AuxiliaryTaskSettings, Recipe
from auxnav.configs.validation import validate_settings
from auxnav.tasks.custom_label import CustomLabel, LabelSpec, index_labels
from auxnav.tasks.labels import find_tasks_with_label, get_labels, list_label_names
from auxnav.training.auxiliary.base import AuxiliaryTask
from auxnav.training.user_sources import BUILTIN_TASKS

_NON_TASK_MODULES = {"base", "loader"}
_PPO_METRIC_NAMES = {"policy", "value", "entropy", "total"}  # They share `loss/` and `gradient/` with tasks.


def list_builtin_tasks() -> list[str]:
    """Return the names of the tasks that need no `file` key: the task modules of this package."""
    return sorted({path.stem for path in Path(__file__).parent.glob("[!_]*.py")} - _NON_TASK_MODULES)


def collect_labels(tasks: Iterable[AuxiliaryTask]) -> Mapping[str, LabelSpec]:
    """Return the labels of `tasks` by name. Raise `ConfigError` if two different labels have one name."""
    return index_labels((label for task in tasks for label in task.labels), list_label_names())


def build_task(name: str, settings: AuxiliaryTaskSettings, policy: Policy) -> AuxiliaryTask:
    """Construct the task `tasks.NAME` of a recipe for `policy`. This imports `settings.file`, if set."""
    _check_task_name(name, settings)
    module = _import_user_task(Path(settings.file)) if settings.file else _import_builtin_task(name)
    task_class = _get_task_class(module)
    _check_task_requirements(name, task_class, policy)
    options = validate_settings(task_class.Options, settings.model_extra, "recipe", f"tasks.{name}.")
    return task_class(policy.sizes, options)


def check_supervised_modules(recipe: Recipe, policy: Policy, tasks: Mapping[str, AuxiliaryTask]) -> None:
    """Raise `ConfigError` if a component of the map would keep its random initial weights."""
    if recipe.initial_checkpoint:
        return
    weighted_tasks = {name: task for name, task in tasks.items() if recipe.tasks[name].weight}
    for module in policy.modules():
        if not isinstance(module, SupervisedModule):
            continue
        if any(_is_trained_by(module, type(task)) for task in weighted_tasks.values()):
            continue
        builtin_names = [
            name
            for name in list_builtin_tasks()
            if _is_trained_by(module, _get_task_class(_import_builtin_task(name)))
        ]
        # A user's file that replaces a built-in task need not declare `supervised_module`.
        if weighted_tasks.keys().isdisjoint(builtin_names):
            overrides = " or ".join(f"tasks.{name}=1" for name in builtin_names) or "a `file` of your own"
            reason = f"no task with a nonzero weight trains {module.description}"
            raise ConfigError("recipe", reason, f"Add one with {overrides}.")


def load_trained_tasks(checkpoint: Checkpoint, policy: Policy) -> dict[str, AuxiliaryTask]:
    """Return the tasks that were still active at `checkpoint`, with their trained weights.

    A task with a `file` is skipped unless `checkpoint.plugins` has that file, because loading a checkpoint
    must not import code by itself.
    """
    tasks = {}
    for name, settings in checkpoint.recipe.tasks.items():
        if settings.compute_weight(checkpoint.step) <= 0:
            continue
        if settings.file:
            path = checkpoint.find_task_file(name)
            if not path:
                continue
            settings = settings.model_copy(update={"file": str(path)})
        elif name not in list_builtin_tasks():
            continue
        with torch.random.fork_rng(devices=[]):
            task = build_task(name, settings, policy)
        weights = checkpoint.get_tensors(f"{format_task_module_name(name)}.")
        if task.state_dict() and not weights:  # The checkpoint has only the policy.
            continue
        try:
            task.load_state_dict(weights)
        except RuntimeError as error:
            reason = f"the checkpoint's weights do not fit the task `{name}`"
            raise CheckpointError(checkpoint.path, reason, INVALID_CHECKPOINT_HINT) from error
        tasks[name] = task
    return tasks


def _check_task_name(name: str, settings: AuxiliaryTaskSettings) -> None:
    if not name.isidentifier():
        raise ConfigError(
            "recipe", f"`{name}` is not a valid task name", "Use letters, digits and underscores."
        )
    if name in _PPO_METRIC_NAMES:
        raise ConfigError(
            "recipe", f"the task name `{name}` is reserved for PPO's metrics", "Rename the task."
        )
    if not settings.file and name not in list_builtin_tasks():
        hint = f"Use one of {', '.join(list_builtin_tasks())}, or set `tasks.{name}.file` to your own file."
        raise ConfigError("recipe", f"unknown key `tasks.{name}`", hint)


def _import_builtin_task(name: str) -> ModuleType:
    if name not in BUILTIN_TASKS:  # A user has added the file to this package.
        register_local_imports(Path(__file__).with_name(f"{name}.py"))
    return importlib.import_module(f"{__package__}.{name}")


def _import_user_task(path: Path) -> ModuleType:
    register_local_imports(path)
    try:
        module = import_file(f"auxnav_user_task_{path.stem}", path)
    except Exception as error:
        reason = f"importing the task file raised {type(error).__name__}: {error}"
        raise ConfigError(path, reason, "Correct the file; --debug shows the traceback.") from error
    if not module:
        raise ConfigError(
            path, "no such Python file", "Set the task's `file` to a path relative to the recipe."
        )
    return module


def _get_task_class(module: ModuleType) -> type[AuxiliaryTask]:
    """Return the only subclass of `AuxiliaryTask` that `module` defines, after checking its `labels`."""
    task_classes = [
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, AuxiliaryTask)
        and value.__module__ == module.__name__
    ]
    if len(task_classes) != 1:
        reason = f"the task file defines {len(task_classes)} subclasses of AuxiliaryTask"
        raise ConfigError(module.__file__, reason, "Define exactly one.")
    task_class = task_classes[0]
    labels = task_class.labels
    builtin_names = list_label_names()
    if not isinstance(labels, Collection) or not all(
        isinstance(label, CustomLabel) or label in builtin_names for label in labels
    ):
        hint = f"Set `labels` to a tuple of `CustomLabel`s and of names from: {', '.join(builtin_names)}."
        raise ConfigError(module.__file__, f"`labels` is {labels!r}", hint)
    return task_class


def _check_task_requirements(name: str, task_class: type[AuxiliaryTask], policy: Policy) -> None:
    key = f"tasks.{name}"
    hint = f"Remove the task with {key}=null."
    for label in task_class.labels:
        if isinstance(label, str) and label not in get_labels(policy.edition.task):
            task_names = " or ".join(task_spec.display_name for task_spec in find_tasks_with_label(label))
            raise ConfigError("recipe", f"`{key}` needs {task_names}, for the label `{label}`", hint)
    if task_class.needs_camera and not policy.encoder:
        raise ConfigError("recipe", f"`{key}` trains the image encoder, and a blind agent has none", hint)
    module_class = task_class.supervised_module
    if module_class and not any(isinstance(module, module_class) for module in policy.modules()):
        raise ConfigError(
            "recipe", f"`{key}` trains {module_class.description}, and the agent has none", hint
        )


def _is_trained_by(module: SupervisedModule, task_class: type[AuxiliaryTask]) -> bool:
    return task_class.supervised_module is not None and isinstance(module, task_class.supervised_module)
