"""The module that training optimizes: the policy, and the auxiliary tasks of a recipe."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from auxnav.agent.checkpoint_format import format_task_module_name
from auxnav.agent.plugin_loader import import_plugins, translate_plugin_errors
from auxnav.agent.policy import Policy
from auxnav.configs.edition import Edition
from auxnav.configs.recipe import Recipe
from auxnav.tasks.labels import list_label_sensors
from auxnav.training.auxiliary import AuxiliaryTask
from auxnav.training.auxiliary.loader import (
    build_task,
    check_supervised_modules,
    collect_labels,
)

_SEED_BYTES = 7


class TrainingModel(nn.Module):
    """Its `state_dict` has the tensor names of a checkpoint. The constructor runs the recipe's files.

    Attributes:
        tasks: The enabled auxiliary tasks, by name.
        labels: The labels that the enabled tasks need, by name.
        sensors: The sensors that the policy and the labels of all tasks need.
    """

    def __init__(self, recipe: Recipe, edition: Edition) -> None:
        super().__init__()
        with _fork_seeded_rng(recipe.seed, "policy"):
            self.policy = Policy(
                recipe.agent.get_training_settings(edition), edition, import_plugins(recipe.agent)
            )
        self.tasks: dict[str, AuxiliaryTask] = {}
        for name, settings in sorted(
            recipe.tasks.items()
        ):  # Results do not depend on the recipe's key order.
            with _fork_seeded_rng(recipe.seed, f"task {name}"):
                self.tasks[name] = build_task(name, settings, self.policy)
            self.add_module(format_task_module_name(name), self.tasks[name])
        check_supervised_modules(recipe, self.policy, self.tasks)
        self.labels = collect_labels(self.tasks.values())
        self.sensors = {*self.policy.sensors, *list_label_sensors(self.labels, edition)}

    def load_pretrained_weights(self, seed: int) -> None:
        """Let a user's encoder replace its random initial weights."""
        path = self.policy.settings.plugin_files.get("encoder")
        if path and self.policy.encoder:
            with (
                _fork_seeded_rng(seed, "pretrained"),
                translate_plugin_errors(path, "`load_pretrained_weights`"),
                torch.no_grad(),
            ):
                self.policy.encoder.load_pretrained_weights()

    def disable_tasks(self, names: Collection[str]) -> None:
        """Stop computing these tasks, and the labels that only they need. Their weights stay in the model."""
        self.tasks = {name: task for name, task in self.tasks.items() if name not in names}
        self.labels = collect_labels(self.tasks.values())

    def to(self, *args: Any, **kwargs: Any) -> Self:  # noqa: ANN401 (`nn.Module.to` is overloaded)
        """Also move the tensors that a user's task keeps in plain attributes instead of buffers."""
        super().to(*args, **kwargs)
        for task in self.tasks.values():
            for module in task.modules():
                attributes = vars(module)
                attributes |= {
                    name: _move_tensors(value, self.policy.device) for name, value in attributes.items()
                }
        return self


def _move_tensors(value: object, device: torch.device) -> object:
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) is tuple or type(value) is list:
        return type(value)(_move_tensors(element, device) for element in value)
    return value


@contextmanager
def _fork_seeded_rng(seed: int, stream_name: str) -> Iterator[None]:
    """Seed torch from `seed` and `stream_name`, so that adding a task changes no other initial weight."""
    digest = hashlib.sha256(f"{seed} {stream_name}".encode()).digest()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int.from_bytes(digest[:_SEED_BYTES], "little"))
        yield
