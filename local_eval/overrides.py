"""Parses and applies the `key=value` arguments of `auxnav eval`, `export` and `image`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from auxnav.common.errors import ConfigError
from auxnav.configs.recipe import AgentSettings
from auxnav.configs.validation import validate_settings
from auxnav.configs.yaml_loader import parse_yaml

if TYPE_CHECKING:
    from auxnav.agent.checkpoint import Checkpoint

# The recipe keys that control action selection and localization. The weights fix all other keys.
_EVALUATION_KEYS = ("agent.stop_confidence", "agent.sample_actions", "agent.localization")


def parse_agent_arguments(overrides: Sequence[str]) -> dict[str, Any]:
    """Parse each value as YAML. A value that JSON cannot represent, such as a date, becomes a string."""
    arguments = {}
    for override in overrides:
        key, separator, text = map(str.strip, override.partition("="))
        try:
            if not (key and separator and text):
                raise ValueError("expected a key, `=` and a value")
            arguments[key] = json.loads(json.dumps(parse_yaml(text), default=str))
        except (ValueError, TypeError, RecursionError) as error:
            hint = "Use key=value, such as agent.stop_confidence=0.7."
            raise ConfigError(override, f"not a valid override ({error})", hint) from error
    return arguments


def apply_overrides(checkpoint: Checkpoint, overrides: Sequence[str]) -> tuple[Checkpoint, dict[str, Any]]:
    """Return `checkpoint` with the new settings, and the new value of each key that changed."""
    old_values = checkpoint.recipe.agent.model_dump()
    new_values = dict(old_values)
    for key, value in parse_agent_arguments(overrides).items():
        if key not in _EVALUATION_KEYS:
            hint = f"The keys that can are: {', '.join(_EVALUATION_KEYS)}."
            raise ConfigError(key, "this key cannot be changed after training", hint)
        new_values[key.removeprefix("agent.")] = value
    settings = validate_settings(AgentSettings, new_values, "the overrides", prefix="agent.")
    check_stop_confidence(settings, checkpoint.path)
    changes = {
        f"agent.{key}": value for key, value in settings.model_dump().items() if value != old_values.get(key)
    }
    return replace(checkpoint, recipe=checkpoint.recipe.model_copy(update={"agent": settings})), changes


def check_stop_confidence(settings: AgentSettings, source: object) -> None:
    """Raise `ConfigError` for `source` if the agent could practically never stop."""
    if settings.stop_confidence == 1:
        reason = "`agent.stop_confidence` is 1, which suppresses STOP and FOUND at every probability below 1"
        raise ConfigError(source, reason, "Set a lower value, such as agent.stop_confidence=0.7.")
