"""Constructs the agent that `python:MODULE:CLASS` or `python:SCRIPT` names."""

from __future__ import annotations

import importlib
import inspect
import operator
import os
import random
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from auxnav.common.errors import AgentError, InputError
from auxnav.common.plugins import import_file
from auxnav.configs.config_files import list_builtin_configs
from auxnav.configs.edition import Edition, load_edition
from auxnav.configs.sensors import IMAGE_SENSOR_KEYS
from auxnav.local_eval.runners.habitat_config import Config, build_task_config
from auxnav.local_eval.runners.habitat_shim import AgentSubmitted, provide_habitat

_CONFIG_PARAMETER_NAMES = ("task_config", "config", "cfg")
_CONFIG_ANNOTATIONS = (Config, "Config", "habitat.Config")


@contextmanager
def load_agent(reference: str, edition: Edition, seed: int, arguments: Mapping[str, object]) -> Iterator[Any]:
    """Yield the agent of `MODULE:CLASS`, `MODULE:FUNCTION` or `SCRIPT`, with `habitat` importable.

    A class or function receives `arguments` as keywords, and a script or its `main` as `--key value`.
    A function or a script may pass its agent to `habitat.Challenge().submit`. As with `python -m`, the
    working directory is on the module search path.
    """
    name = f"python:{reference}"
    module_name, _, attribute = reference.partition(":")
    module_name = module_name.removesuffix(".py")
    script = Path(f"{module_name}.py")
    is_valid = "/" not in module_name if attribute else script.is_file()
    if not module_name or not is_valid:
        hint = "For agent.py, write python:agent:MyAgent, or python:agent.py if the script submits its agent."
        raise AgentError(name, "expected a module and a class, or a script that exists", hint)
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    is_script = not attribute or (attribute == "main" and script.is_file())
    with provide_habitat(edition), _provide_config_file(edition):
        seed_global_generators(seed)  # For the agent's initial weights, and any generators that it derives.
        try:
            if is_script:
                agent = _run_script(name, script, attribute, edition, arguments)
            else:
                agent = _construct_agent(name, module_name, attribute, edition, arguments)
        except AgentSubmitted as submission:
            agent = submission.agent
        if not callable(getattr(agent, "act", None)):
            raise AgentError(name, "the agent has no act() method", "Specify a habitat.Agent.")
        yield agent


def seed_global_generators(*entropy: int) -> None:
    """Seed `random`, NumPy's legacy generator and torch."""
    import torch

    python_seed, numpy_seed, torch_seed = np.random.SeedSequence(entropy).generate_state(3).tolist()
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    torch.manual_seed(torch_seed)


@contextmanager
def _provide_config_file(edition: Edition) -> Iterator[None]:
    """Set CHALLENGE_CONFIG_FILE as the challenges do. On exit, also undo the agent's `os.environ` changes."""
    original_environment = dict(os.environ)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "task_config.yaml")
        path.write_text(yaml.safe_dump(build_task_config(edition)))
        os.environ.setdefault("CHALLENGE_CONFIG_FILE", str(path))
        try:
            yield
        finally:
            for key in os.environ.keys() - original_environment.keys():
                del os.environ[key]
            os.environ.update(original_environment)


def _construct_agent(
    name: str, module_name: str, attribute: str, edition: Edition, arguments: Mapping[str, object]
) -> object:
    hint = "Correct the agent; its module is searched for in the working directory"
    with call_agent_code(name, edition, "during import", hint):
        try:
            # ./agent.py takes precedence over ./agent/, which is auxnav's own package in a clone.
            module = import_file(module_name, Path(f"{module_name}.py"))
            module = module or importlib.import_module(module_name)
        except AgentSubmitted:
            hint = f"Evaluate python:{module_name}.py, or guard that call with `if __name__ == '__main__'`."
            raise AgentError(name, "the module submits an agent while it is imported", hint) from None
        factory = operator.attrgetter(attribute)(module)
    with call_agent_code(name, edition, "during construction"):
        return factory(**_resolve_arguments(name, factory, edition, arguments))


def _resolve_arguments(
    name: str, factory: Callable[..., object], edition: Edition, arguments: Mapping[str, object]
) -> dict[str, object]:
    """Return `arguments` plus the edition's value for each other required parameter of `factory`."""
    config = Config(build_task_config(edition))
    edition_values = {
        **dict.fromkeys(_CONFIG_PARAMETER_NAMES, config),
        "success_distance": edition.success_distance,
        "goal_sensor_uuid": edition.vector_sensor_keys[0],
    }
    resolved = dict(arguments)
    for key, parameter in inspect.signature(factory).parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if key in resolved or is_variadic or parameter.default is not parameter.empty:
            continue
        if key not in edition_values and parameter.annotation not in _CONFIG_ANNOTATIONS:
            hint = f"Add {key}=VALUE to the command."
            raise AgentError(name, f"the agent needs the argument `{key}`", hint)
        resolved[key] = edition_values.get(key, config)
    return resolved


def _run_script(
    name: str, script: Path, function_name: str, edition: Edition, arguments: Mapping[str, object]
) -> object:
    """Run `script` as `__main__` or, given a `function_name`, import it and return that function's result."""
    # Since 2020 the challenges pass this flag, and their starter scripts require it.
    defaults = {"evaluation": "local"} if b"--evaluation" in script.read_bytes() else {}
    sys.path.insert(0, str(script.resolve().parent))
    with call_agent_code(name, edition, "while the script ran"):
        for key, value in {**defaults, **arguments}.items():
            sys.argv += [f"--{key}"] if value is True else [f"--{key}", str(value)]
        if function_name:
            return getattr(import_file(script.stem, script), function_name)()
        runpy.run_path(str(script), run_name="__main__")
    hint = f"Specify the agent's class, as in python:{script.stem}:MyAgent."
    raise AgentError(name, "the script submitted no agent to habitat.Challenge", hint)


@contextmanager
def call_agent_code(
    name: str, edition: Edition, context: str, hint: str = "Correct the agent"
) -> Iterator[None]:
    """Replace `sys.argv` while the agent's code runs, and convert its exceptions to `AgentError`.

    `context` is a phrase for the error message, such as "during import".
    """
    original_argv = sys.argv
    sys.argv = [name]
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        reason = f"{context}, the agent raised {type(error).__name__}: {error}"
        if isinstance(error, KeyError) and error.args:
            keys = ", ".join((*IMAGE_SENSOR_KEYS, *edition.vector_sensor_keys))
            reason += f"; the observations of the edition {edition.name} are {keys}"
            hint = _suggest_editions(error.args[0], edition) or hint
        elif isinstance(error, ModuleNotFoundError) and str(error.name).startswith("habitat"):
            hint = (
                "auxnav provides only Habitat's agent interface, "
                "so install Habitat in auxnav's environment or remove that import"
            )
        raise AgentError(name, reason, f"{hint}; --debug shows the traceback.") from error
    finally:
        sys.argv = original_argv


def _suggest_editions(key: object, edition: Edition) -> str | None:
    """Return a hint that lists the built-in editions with the observation `key`, if `edition` lacks it."""
    names = [name for name in list_builtin_configs("edition") if key in load_edition(name).vector_sensor_keys]
    if names and key not in edition.vector_sensor_keys:
        return f"Select an --edition that has `{key}`: {', '.join(names)}"
    return None
