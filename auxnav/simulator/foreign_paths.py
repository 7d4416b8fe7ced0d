"""Resolves paths that an episode file recorded on another machine."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PureWindowsPath

SCENE_PREFIX = "data/scene_datasets/"
_SCENES_DIRECTORY_NAME = "scene_datasets"


def rebase_foreign_path(path: str, scenes_directory: Path, exists: Callable[[Path], bool]) -> str:
    """Return `path` rewritten to start with `SCENE_PREFIX`, or unchanged if it needs no rebasing.

    The part after a `scene_datasets` directory is looked up under `scenes_directory`. For a path that is
    absolute or starts with `..`, so is each shorter suffix, longest first. Both separators are accepted.
    """
    if exists(scenes_directory / path):
        return path
    parsed = PureWindowsPath(path)
    parts = parsed.parts[1:] if parsed.anchor else parsed.parts
    has_known_root = _SCENES_DIRECTORY_NAME in parts[:-1]
    if has_known_root:
        parts = parts[parts.index(_SCENES_DIRECTORY_NAME) + 1 :]
    suffix_count = len(parts) if parsed.anchor or parsed.parts[:1] == ("..",) else 1
    for start in range(suffix_count):
        suffix = "/".join(parts[start:])
        if ".." not in parts[start:] and exists(scenes_directory / suffix):
            return SCENE_PREFIX + suffix
    # An error about a missing scene then names the path under `scenes_directory`.
    return SCENE_PREFIX + "/".join(parts) if has_known_root and not exists(Path(path)) else path
