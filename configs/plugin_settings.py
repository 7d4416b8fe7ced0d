"""The recipe entries that name a user's encoder, recurrent core or map."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import ConfigDict

from auxnav.configs.validation import Settings

PLUGIN_KEYS = ("encoder", "recurrent", "map")  # under `agent`


class PluginSettings(Settings):
    """`{file: PATH, ...}`. Extra keys are the module's options, which its `Options` validates."""

    model_config = ConfigDict(extra="allow")

    file: str


def parse_module_choice(value: object, key: str, builtin_values: Sequence[str | None]) -> object:
    """Validate the value of `agent.KEY`. pydantic would report one error for each member of the union.

    An option that is null takes its default, so that a layer can remove the options of another file.
    """
    if isinstance(value, dict):
        if not isinstance(value.get("file"), str):
            raise ValueError(f"`agent.{key}` is a mapping, so `agent.{key}.file` must name a Python file")
        options = {name: option for name, option in value.items() if option is not None}
        return PluginSettings.model_validate(options)
    if isinstance(value, PluginSettings) or value in builtin_values:
        return value
    choices = ", ".join("null" if name is None else repr(name) for name in builtin_values)
    raise ValueError(f"must be {choices} or {{file: PATH}}")


def format_plugin_source_key(key: str) -> str:
    """Return the path of the copy of `agent.KEY.file`, relative to a run's `sources` directory."""
    return f"agent/{key}.py"
