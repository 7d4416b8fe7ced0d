"""Imports and constructs a user's modules, and matches `--plugin` files to the digests in a checkpoint."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.plugins import Encoder, EncoderSpec, MapSpec, RecurrentCore, RecurrentSpec, SpatialMap
from auxnav.common.errors import CheckpointError, ConfigError, InputError, translate_read_errors
from auxnav.common.plugins import import_file, register_local_imports
from auxnav.common.python_sources import SOURCE_KEY_PREFIX, SourceFile, describe_changed_import
from auxnav.configs.plugin_settings import PluginSettings, format_plugin_source_key
from auxnav.configs.recipe import AgentSettings
from auxnav.configs.validation import validate_settings

PluginClasses = Mapping[str, type[Encoder | RecurrentCore | SpatialMap]]  # by key under `agent`

_BASE_CLASSES: PluginClasses = {"encoder": Encoder, "recurrent": RecurrentCore, "map": SpatialMap}
_SIZE_ATTRIBUTES = {"encoder": "output_size", "recurrent": "state_size", "map": "output_size"}
_REQUIRED_METHODS = {"encoder": ("forward",), "recurrent": ("forward",), "map": ("update_state", "forward")}
_ENCODER_SHAPE_ATTRIBUTES = ("grid_shape", "feature_map_shape")
_SHAPE_AXIS_COUNT = 3


def import_plugins(settings: AgentSettings) -> PluginClasses:
    """Run the files that `settings` names. Settings from a checkpoint must pass `resolve_plugins` first."""
    return {key: _import_plugin_class(key, path) for key, path in settings.plugin_files.items()}


def resolve_plugins(
    settings: AgentSettings, stored_digests: Mapping[str, str], plugins: Sequence[Path], source: Path | None
) -> AgentSettings:
    """Return stored `settings` with each `file` replaced by the file of `plugins` that has its digest.

    Nothing is imported, and the stored paths are never opened. `source` is the checkpoint's path.
    """
    for path in plugins:
        hint = "Pass a Python file to --plugin."
        with translate_read_errors(path, "plugin file", hint, error_type=ConfigError):
            path.open("rb").close()
    changes = {}
    for key, stored_path in settings.plugin_files.items():
        path = _match_plugin(key, stored_path.name, stored_digests, plugins, source)
        changes[key] = getattr(settings, key).model_copy(update={"file": str(path.resolve())})
    return settings.model_copy(update=changes)


def find_plugin(
    source_key: str, stored_digests: Mapping[str, str], plugins: Sequence[Path], source: Path | None
) -> Path | None:
    """Return the file of `plugins` with the stored digest of `source_key`, and unchanged local imports."""
    digest_key = SOURCE_KEY_PREFIX + source_key
    error = None
    for path in plugins:
        if not path.is_file() or SourceFile(path, path.read_bytes()).digest != stored_digests.get(digest_key):
            continue
        change = describe_changed_import(path, stored_digests)
        if not change:
            return path
        error = CheckpointError(path, change, f"Undo that change.{_format_copy_hint(digest_key, source)}")
    if error:
        raise error
    return None


def build_plugin(
    key: str, classes: PluginClasses, settings: PluginSettings, spec: EncoderSpec | RecurrentSpec | MapSpec
) -> Any:  # noqa: ANN401 (`key` determines the type)
    """Construct the module `agent.KEY`, and check the sizes that it declares."""
    plugin_class = classes[key]
    path = Path(settings.file)
    options = validate_settings(plugin_class.Options, settings.model_extra, path, f"agent.{key}.")
    with translate_plugin_errors(path, f"{plugin_class.__name__}(spec, options)"):
        module = plugin_class(spec, options)
    size = getattr(module, _SIZE_ATTRIBUTES[key], None)
    if not isinstance(size, int) or size < 1:
        reason = f"`{_SIZE_ATTRIBUTES[key]}` of {plugin_class.__name__} is {size!r}"
        raise ConfigError(path, reason, "Set it to a positive integer in the constructor.")
    if isinstance(spec, RecurrentSpec) and size < spec.hidden_size:
        reason = f"`state_size` is {size}, and the actor reads the first {spec.hidden_size} values"
        raise ConfigError(path, reason, "Set `state_size` to at least `spec.hidden_size`.")
    for name in _ENCODER_SHAPE_ATTRIBUTES if isinstance(spec, EncoderSpec) else ():
        shape = getattr(module, name, None)
        if not isinstance(shape, Sequence) or len(shape) != _SHAPE_AXIS_COUNT:
            reason = f"`{name}` of {plugin_class.__name__} is {shape!r}"
            raise ConfigError(path, reason, "Set it to (channels, height, width) in the constructor.")
        setattr(module, name, tuple(shape))
    _register_tensor_attributes(module)
    return module


@contextmanager
def translate_plugin_errors(path: Path, operation: str, key_error_note: str = "") -> Iterator[None]:
    """Raise `ConfigError` for any exception from `operation`, with the line of `path` that raised it.

    `key_error_note` lists the valid keys, and is appended to the reason of a `KeyError`.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f" at line {frames[-1].lineno}" if frames else ""
        reason = f"{operation} raised {type(error).__name__}{location}: {error}"
        if key_error_note and isinstance(error, KeyError):
            reason += f"; {key_error_note}"
        raise ConfigError(path, reason, "Correct the cause; --debug shows the traceback.") from error


def _import_plugin_class(key: str, path: Path) -> type[Encoder | RecurrentCore | SpatialMap]:
    with translate_plugin_errors(path, "importing the file"):
        register_local_imports(path)
        module = import_file(f"auxnav_user_{key}_{path.stem}", path)
    if not module:
        hint = f"Set `agent.{key}.file` to a path relative to the recipe."
        raise ConfigError(path, "no such Python file", hint)
    base_class = _BASE_CLASSES[key]
    classes = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, base_class) and value.__module__ == module.__name__
    }
    if len(classes) != 1:
        reason = f"the file of `agent.{key}` defines {len(classes)} subclasses of {base_class.__name__}"
        raise ConfigError(path, reason, "Define exactly one.")
    plugin_class = classes.pop()
    for name in _REQUIRED_METHODS[key]:
        if getattr(plugin_class, name) is getattr(base_class, name):
            hint = f"Override `{base_class.__name__}.{name}`."
            raise ConfigError(path, f"{plugin_class.__name__} does not define `{name}`", hint)
    return plugin_class


def _match_plugin(
    key: str, file_name: str, stored_digests: Mapping[str, str], plugins: Sequence[Path], source: Path | None
) -> Path:
    """Return the file of `plugins` that equals `agent.KEY.file` in training, as do its local imports."""
    source_key = format_plugin_source_key(key)
    digest_key = SOURCE_KEY_PREFIX + source_key
    if digest_key not in stored_digests:
        reason = f"the checkpoint stores no digest of {file_name}, the file of `agent.{key}`"
        raise CheckpointError(source, reason, "Pass a checkpoint that `auxnav train` wrote.")
    if matching_path := find_plugin(source_key, stored_digests, plugins, source):
        return matching_path

    copy_hint = _format_copy_hint(digest_key, source)
    for path in plugins:
        if path.name == file_name:
            reason = f"the file differs from the `agent.{key}` that {source} was trained with"
            raise CheckpointError(path, reason, f"Pass the unchanged file to --plugin.{copy_hint}")
    reason = f"`agent.{key}` needs the code in {file_name}, and "
    if plugins:
        reason += f"its digest from training matches none of the given files ({', '.join(map(str, plugins))})"
    else:
        reason += "loading a checkpoint imports no file by itself"
    hint = f"If you trust {file_name}, pass it with --plugin FILE, or with `plugins=` in Python.{copy_hint}"
    raise CheckpointError(source, reason, hint)


def _format_copy_hint(digest_key: str, checkpoint_path: Path | None) -> str:
    copy_path = checkpoint_path.parent / digest_key if checkpoint_path else None
    return (
        f" The run's copy, {copy_path}, works with --plugin too." if copy_path and copy_path.exists() else ""
    )


def _register_tensor_attributes(plugin: nn.Module) -> None:
    """Convert tensors in plain attributes to constant buffers, so that they follow `.to(device)`."""
    for module in plugin.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor) and not value.requires_grad:
                delattr(module, name)
                setattr(module, name, create_constant_buffer(value))
