"""The subset of the `habitat` package that an agent needs: its base class, config, action ids and evaluator.

The challenges' starter code targets habitat-lab 0.1 and 0.2, and no later release has all of their names.
If habitat-lab is installed in this interpreter, it is used, and patched with the missing names, the edition's
action ids and support for the starter code's config files.
"""

from __future__ import annotations

import enum
import importlib
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import NoReturn

from auxnav.configs.constants import FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.edition import Edition
from auxnav.local_eval.runners.habitat_config import (
    Config,
    list_action_names,
    load_any_config,
    load_task_config,
)


class Agent:
    def reset(self) -> None:
        """Called before each episode."""

    def act(self, observations: Mapping[str, object]) -> object:
        raise NotImplementedError


class AgentSubmitted(BaseException):
    """Aborts a starter script where its evaluation would begin. `except Exception` does not catch it."""

    def __init__(self, agent: object) -> None:
        self.agent = agent


class StubEvaluator:
    """Replaces `habitat.Challenge` and `habitat.Benchmark`."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def submit(self, agent: object, *args: object, **kwargs: object) -> NoReturn:
        raise AgentSubmitted(agent)

    evaluate = submit


class SimulatorActions(enum.Enum):
    """habitat-lab's action names in 2019."""

    FORWARD = "move_forward"
    LEFT = "look_left"
    RIGHT = "look_right"
    STOP = "stop"


class _ActionIds:
    """`HabitatSimActions` with the edition's ids, in upper and lower case.

    Any other attribute is that of `installed_actions`, which is habitat-lab's object or None.
    """

    def __init__(self, edition: Edition, installed_actions: object = None) -> None:
        ids = {name: action_id for action_id, name in enumerate(list_action_names(edition))}
        ids["STOP"] = edition.encode_action(STOP)
        vars(self).update(ids, **{name.lower(): action_id for name, action_id in ids.items()})
        self._installed_actions = installed_actions

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or self._installed_actions is None:
            raise AttributeError(f"the edition has no action `{name}`")
        return getattr(self._installed_actions, name)

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)


def _build_exports(edition: Edition) -> dict[str, dict[str, object]]:
    """Return the attributes of each module, with parent packages first."""
    ids_2019 = {
        SimulatorActions.FORWARD.value: edition.encode_action(FORWARD),
        SimulatorActions.LEFT.value: edition.encode_action(LEFT),
        SimulatorActions.RIGHT.value: edition.encode_action(RIGHT),
        SimulatorActions.STOP.value: edition.encode_action(STOP),
    }
    config: dict[str, object] = {"Config": Config, "get_config": partial(load_task_config, edition)}
    logger: dict[str, object] = {"logger": logging.getLogger("habitat")}
    return {
        "habitat": {
            "Agent": Agent,
            "Challenge": StubEvaluator,
            "Benchmark": StubEvaluator,
            **config,
            **logger,
        },
        "habitat.config": config,
        "habitat.config.default": config,
        "habitat.core": {},
        "habitat.core.agent": {"Agent": Agent},
        "habitat.core.benchmark": {"Benchmark": StubEvaluator},
        "habitat.core.challenge": {"Challenge": StubEvaluator},
        "habitat.core.logging": logger,
        "habitat.core.simulator": {"Observations": dict},
        "habitat.sims": {},
        "habitat.sims.habitat_simulator": {
            "SimulatorActions": SimulatorActions,
            "SIM_NAME_TO_ACTION": ids_2019,
            "SIM_ACTION_TO_NAME": {action_id: name for name, action_id in ids_2019.items()},
        },
        "habitat.sims.habitat_simulator.actions": {"HabitatSimActions": _ActionIds(edition)},
    }


@contextmanager
def provide_habitat(edition: Edition) -> Iterator[None]:
    """Make `import habitat` work until the context exits."""
    installed_habitat = _import_installed_habitat()
    uses_hydra = installed_habitat is not None and not hasattr(installed_habitat, "Config")
    with ExitStack() as stack:
        for module_name, attributes in _build_exports(edition).items():
            module = None
            if installed_habitat:
                with suppress(ModuleNotFoundError):
                    module = importlib.import_module(module_name)
            module = module or stack.enter_context(_register_package(module_name))
            for name, value in attributes.items():
                if hasattr(module, name) and value is not StubEvaluator:
                    if name == "HabitatSimActions":
                        value = _ActionIds(edition, getattr(module, name))
                    elif name == "get_config" and uses_hydra:
                        value = partial(load_any_config, edition, getattr(module, name))
                    else:
                        continue
                stack.enter_context(_override_attribute(module, name, value))
        yield


def _import_installed_habitat() -> ModuleType | None:
    """Return None if the import fails, as it does for the fork in the MultiON 2022 starter's directory."""
    if find_spec("habitat_sim"):
        with suppress(Exception):
            return importlib.import_module("habitat")
    return None


@contextmanager
def _override_attribute(module: ModuleType, name: str, value: object) -> Iterator[None]:
    original = {name: vars(module)[name]} if name in vars(module) else {}
    setattr(module, name, value)
    try:
        yield
    finally:
        vars(module).pop(name, None)
        vars(module).update(original)


@contextmanager
def _register_package(name: str) -> Iterator[ModuleType]:
    module = module_from_spec(ModuleSpec(name, None, is_package=True))
    parent_name, _, attribute = name.rpartition(".")
    if parent_name:
        setattr(sys.modules[parent_name], attribute, module)
    sys.modules[name] = module
    try:
        yield module
    finally:
        sys.modules.pop(name, None)
