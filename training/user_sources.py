"""Finds the user's Python files that a recipe runs, without importing them.

auxnav's own files are never included, so that an upgrade does not invalidate a run or a study.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from auxnav.common.python_sources import SOURCE_KEY_PREFIX, SourceFile, describe_changed_import, read_sources
from auxnav.configs.plugin_settings import format_plugin_source_key
from auxnav.configs.recipe import Recipe

# Any other file in training/auxiliary/ is the user's.
BUILTIN_TASKS = frozenset(
    {
        "cpca",
        "dense_depth",
        "direction",
        "distance",
        "egomotion",
        "goal_detection",
        "inverse_dynamics",
        "occupancy",
        "path_length",
        "quantised_depth",
        "ranges",
        "reward_regression",
        "seen",
        "teacher",
    }
)
BUILTIN_AUXILIARY_MODULES = BUILTIN_TASKS | {"__init__", "base", "loader"}

_AUXILIARY_DIRECTORY = Path(__file__).parent / "auxiliary"


def read_user_sources(recipe: Recipe) -> dict[str, SourceFile]:
    """Return each task and plugin file, and the local modules that they import.

    The keys are relative paths that do not change when the files move: `tasks/NAME.py`, `agent/KEY.py` and
    `modules/MODULE.py`.
    """
    return read_sources(_get_recipe_files(recipe), _is_builtin_file)


def describe_changed_imports(recipe: Recipe, stored_digests: Mapping[str, str]) -> str | None:
    """Describe the first module that the files with a stored digest would now import differently."""
    changes = (
        describe_changed_import(path, stored_digests, _is_builtin_file)
        for key, path in _get_recipe_files(recipe).items()
        if SOURCE_KEY_PREFIX + key in stored_digests and path.is_file()
    )
    return next(filter(None, changes), None)


def _get_recipe_files(recipe: Recipe) -> dict[str, Path]:
    paths = {}
    for name, settings in recipe.tasks.items():
        if name.isidentifier() and (settings.file or name not in BUILTIN_TASKS):
            paths[f"tasks/{name}.py"] = Path(settings.file or _AUXILIARY_DIRECTORY / f"{name}.py")
    return paths | {format_plugin_source_key(key): path for key, path in recipe.agent.plugin_files.items()}


def _is_builtin_file(path: Path) -> bool:
    """Return whether `path` is one of auxnav's modules in training/auxiliary/.

    A user's task in that directory can reach them by a relative import.
    """
    return path.stem in BUILTIN_AUXILIARY_MODULES and path.resolve().parent == _AUXILIARY_DIRECTORY.resolve()
