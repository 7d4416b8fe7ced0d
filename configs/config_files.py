"""Finds and reads the YAML files of editions, recipes and studies."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from auxnav.common.errors import ConfigError, InputError, OutputError, translate_read_errors
from auxnav.common.paths import expand_user_path
from auxnav.configs.layers import Layer, expand_dotted_keys
from auxnav.configs.yaml_loader import MAX_YAML_BYTES, parse_yaml

ConfigType = Literal["edition", "recipe", "study"]

# A release that changes built-in files increments this, and keeps their previous content in
# `revisions/N/`, where N is the previous number.
CURRENT_REVISION = 2

_CONFIGS_DIRECTORY = Path(__file__).parent
_BUILTIN_DIRECTORY_NAMES = {"edition": "editions", "recipe": "recipes", "study": "studies"}
_YAML_HINT = "Write YAML, with a `key: value` on each line. Quote a value that starts with `{split}`."


def list_builtin_configs(config_type: ConfigType) -> dict[str, Path]:
    """Return the files of `config_type` that are installed with the package, by name."""
    directory = _CONFIGS_DIRECTORY / _BUILTIN_DIRECTORY_NAMES[config_type]
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def find_config_file(config_type: ConfigType, name: str, base_directory: Path = Path()) -> Path:
    """Resolve `name`, which is a built-in name or a path relative to `base_directory`."""
    builtin_paths = list_builtin_configs(config_type)
    path = builtin_paths.get(name, base_directory / expand_user_path(name))
    if not path.is_file():
        hint = f"Name a YAML file or one of: {', '.join(builtin_paths)}."
        raise ConfigError(name, f"no such {config_type}", hint)
    return path


def read_layers(
    config_type: ConfigType, path: Path, revision: int = CURRENT_REVISION
) -> list[tuple[Path, Layer]]:
    """Follow the `extends` chain from `path`. Return each file and its content, with the base first."""
    layers: list[tuple[Path, Layer]] = []
    while True:
        if any(path.samefile(visited_path) for visited_path, _ in layers):
            raise ConfigError(path, f"the {config_type} extends itself", "Remove one `extends` line.")
        layer = _read_layer(config_type, _find_revision_file(path, revision))
        layers.insert(0, (path, layer))
        if "extends" not in layer:
            return layers
        base_name = layer.pop("extends")
        if not isinstance(base_name, str):
            hint = "Set it to a built-in name or a file, or remove the line."
            raise ConfigError(path, f"`extends` names no {config_type}", hint)
        path = find_config_file(config_type, base_name, path.parent)


def open_with_stored_revision[Opened](open_directory: Callable[[int], Opened]) -> Opened:
    """Return `open_directory(revision)` for the newest revision of the built-in files that it accepts.

    A run or study thereby resumes with the settings that it started with. If every revision conflicts with
    the directory's content, the current revision's error is raised.
    """
    try:
        return open_directory(CURRENT_REVISION)
    except OutputError:
        for revision in reversed(range(1, CURRENT_REVISION)):
            with suppress(InputError):
                return open_directory(revision)
        raise


def _find_revision_file(path: Path, revision: int) -> Path:
    """Return the file that has the content of `path` in `revision`. A user's file has only one."""
    if path.parent.parent == _CONFIGS_DIRECTORY:
        for later_revision in range(revision, CURRENT_REVISION):
            stored_path = _CONFIGS_DIRECTORY / f"revisions/{later_revision}/{path.parent.name}/{path.name}"
            if stored_path.exists():
                return stored_path
    return path


def _read_layer(config_type: ConfigType, path: Path) -> Layer:
    with translate_read_errors(path, config_type, _YAML_HINT, error_type=ConfigError):
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ValueError(f"the file is larger than {MAX_YAML_BYTES >> 10} KiB")
        content = parse_yaml(path.read_bytes()) or {}
        if not isinstance(content, dict):
            raise ValueError("the file does not map keys to values")
        return expand_dotted_keys(content)
