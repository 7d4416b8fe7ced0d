"""Combines configuration layers: base files, the file that extends them, and overrides."""

from __future__ import annotations

from typing import Any

from auxnav.configs.yaml_loader import Blank

Layer = dict[str, Any]

_TASKS_KEY = "tasks"
_ARMS_KEY = "arms"


class _Replacement(dict):
    """A mapping that replaces the base mapping: `tasks: {}` together with dotted `tasks.NAME` keys."""


def merge_layers(base: Layer, changes: Layer) -> Layer:
    """Merge mappings recursively. Blank and empty values change nothing, but `tasks: {}` clears tasks."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, Blank) and key in base:
            continue
        if isinstance(value, dict) and isinstance(base.get(key), dict) and not _is_replacement(key, value):
            merged[key] = merge_layers(base[key], value)
        else:
            merged[key] = value
    return merged


def expand_dotted_keys(layer: Layer, key_path: tuple[str, ...] = ()) -> Layer:
    """Convert `a.b: 1` to `a: {b: 1}` at any depth. Raise `ValueError` if a key is set twice."""
    is_task_option = len(key_path) >= 3 and key_path[-3] == _TASKS_KEY  # tasks.NAME.OPTION
    if isinstance(layer, Blank) or is_task_option:
        return layer
    expanded: Layer = {}
    for key, value in layer.items():
        components = [key] if key_path == (_ARMS_KEY,) else key.split(".")  # An arm's name may contain dots.
        if isinstance(value, dict):
            value = expand_dotted_keys(value, (*key_path, *components))
        for component in reversed(components[1:]):
            value = {component: value}
        _insert_value(expanded, components[0], value, key_path)
    return expanded


def _insert_value(layer: Layer, key: str, value: object, key_path: tuple[str, ...]) -> None:
    existing = layer.get(key, Blank())
    if isinstance(existing, Blank):
        layer[key] = value
    elif isinstance(existing, dict) and isinstance(value, dict):
        if _is_replacement(key, existing) or _is_replacement(key, value):
            layer[key] = _Replacement(existing)
        for child_key, child_value in value.items():
            _insert_value(layer[key], child_key, child_value, (*key_path, key))
    elif not isinstance(value, Blank):
        raise ValueError(f"`{'.'.join((*key_path, key))}` is set twice")


def _is_replacement(key: str, value: Layer) -> bool:
    return isinstance(value, _Replacement) or (key == _TASKS_KEY and type(value) is dict and not value)
