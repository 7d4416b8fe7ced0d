"""Digests of the user's files on which a training result depends, and their comparison.

Checkpoints and study results store the digests under these keys:

| Key | Input | Key in format 1 |
|---|---|---|
| `init` | the initial checkpoint | the `init` checkpoint |
| `sources/PATH` | a user's Python file | PATH |
| `episodes/SPLIT` | the episode files | the SPLIT episodes |
| `scenes/SPLIT` | the meshes, textures and objects | the SPLIT scenes |
| `navmeshes/SCENE/FILE` | a navmesh; SCENE is a prefix of its mesh's digest | FILE (scene SCENE) |
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from auxnav.agent.checkpoint import load_checkpoint
from auxnav.common.digests import digest_file
from auxnav.common.errors import InputError, OutputError
from auxnav.common.paths import expand_user_path
from auxnav.common.python_sources import SOURCE_KEY_PREFIX, SourceFile, digest_sources
from auxnav.configs.recipe import Recipe
from auxnav.training.user_sources import read_user_sources

INIT_DIGEST_KEY = "init"

_MAX_LISTED_CHANGES = 4

# Pairs of a regular expression and its replacement.
_FORMAT_1_KEY_RULES = (
    (r"the `init` checkpoint", INIT_DIGEST_KEY),
    (r"the (.+) (episodes|scenes)", r"\2/\1"),
    (r"(.+) \(scene (\w+)\)", r"navmeshes/\2/\1"),
    (r"((?:tasks|modules)/.+\.py)", r"sources/\1"),
)
_KEY_DESCRIPTION_RULES = (
    (INIT_DIGEST_KEY, "the `init` checkpoint"),
    (r"(episodes|scenes)/(.+)", r"the \2 \1"),
    (r"navmeshes/(\w+)/(.+)", r"\2 (scene \1)"),
)


class RecipeInputs:
    """The user's source files and the `init` checkpoint of a recipe. Missing files are omitted."""

    def __init__(self, recipe: Recipe) -> None:
        self.sources = read_user_sources(recipe)
        self.digests = digest_sources(self.sources)
        self.training_scenes: list[str] = []  # of the `init` checkpoint
        if recipe.initial_checkpoint:
            with suppress(InputError):  # Only a new run needs the checkpoint, and it reports the error.
                checkpoint = load_checkpoint(expand_user_path(recipe.initial_checkpoint))
                self.digests[INIT_DIGEST_KEY] = digest_file(Path(str(checkpoint.path)))
                self.training_scenes = checkpoint.training_scenes


def is_recipe_input(digest_key: str) -> bool:
    """Return whether `digest_key` belongs to `RecipeInputs`, as opposed to `DatasetInputs`."""
    return digest_key == INIT_DIGEST_KEY or digest_key.startswith(SOURCE_KEY_PREFIX)


def check_digests(
    stored: Mapping[str, str],
    current: Mapping[str, str],
    source_files: Mapping[str, SourceFile],
    source: Path,
    hint: str,
) -> None:
    """Raise if a key of both mappings has two different digests. A result without digests always passes.

    `source_files` is `RecipeInputs.sources`, whose paths the error names.
    """
    changed_keys = [key for key, digest in current.items() if stored.get(key, digest) != digest]
    if not changed_keys:
        return
    paths = {SOURCE_KEY_PREFIX + key: str(file.path) for key, file in source_files.items()}
    names = ", ".join(
        paths.get(key) or _rewrite_key(key, _KEY_DESCRIPTION_RULES)
        for key in changed_keys[:_MAX_LISTED_CHANGES]
    )
    if len(changed_keys) > _MAX_LISTED_CHANGES:
        names += f" and {len(changed_keys) - _MAX_LISTED_CHANGES:,} more"
    raise OutputError(source, f"the run's inputs have changed since training began: {names}", hint)


def migrate_digest_keys(content: dict[str, object], stored_format: int) -> dict[str, object]:
    """Convert the keys of `content["input_digests"]` from `stored_format` to format 2."""
    digests = content.get("input_digests")
    if stored_format > 1 or not isinstance(digests, dict):
        return content
    migrated_digests = {_rewrite_key(key, _FORMAT_1_KEY_RULES): digest for key, digest in digests.items()}
    return {**content, "input_digests": migrated_digests}


def _rewrite_key(key: str, rules: tuple[tuple[str, str], ...]) -> str:
    for pattern, replacement in rules:
        if match := re.fullmatch(pattern, key):
            return match.expand(replacement)
    return key
