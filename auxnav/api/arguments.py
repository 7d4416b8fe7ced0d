"""Converts Python arguments to the forms that the command line passes."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from auxnav.common.errors import ConfigError

type PathLike = str | os.PathLike[str]
type Overrides = Mapping[str, object] | Sequence[str]  # {"ppo.epochs": 2} or ["ppo.epochs=2"]

_VIDEO_SIDES_PX = range(64, 4097, 2)


def format_overrides(overrides: Overrides) -> list[str]:
    """Return `overrides` as `key=value` strings. JSON is valid YAML, so values keep their types."""
    if isinstance(overrides, str):
        return [overrides]
    if not isinstance(overrides, Mapping):
        return list(overrides)
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=_convert_to_builtin)}"
        for key, value in overrides.items()
    ]


def check_integer(function_name: str, parameter_name: str, value: object, minimum: int) -> None:
    """Raise `ConfigError` unless `value` is None or an integer of at least `minimum`."""
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
    if value is not None and not (is_integer and value >= minimum):  # type: ignore[operator]
        hint = f"Pass an integer of at least {minimum}."
        raise ConfigError(function_name, f"`{parameter_name}` is {value!r}", hint)


def convert_video_size(source: str, size: object) -> tuple[int, int | None]:
    """Return the width and the height of `size`, which is a width or both. A missing height is None."""
    sides: Sequence[Any] = size if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2) or not all(side in _VIDEO_SIDES_PX for side in sides):
        hint = (
            "Pass WIDTH or WIDTHxHEIGHT, or in Python a (width, height) tuple, in even numbers from "
            f"{_VIDEO_SIDES_PX[0]} to {_VIDEO_SIDES_PX[-1]}."
        )
        raise ConfigError(source, f"{'x'.join(map(repr, sides))} is not a valid video size", hint)
    return int(sides[0]), int(sides[1]) if len(sides) == 2 else None


def _convert_to_builtin(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # A NumPy array or scalar, or a tensor.
        return value.tolist()
    raise ConfigError("overrides", f"{value!r} is not a valid value", "Pass a number, string, list or dict.")
