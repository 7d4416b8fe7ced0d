"""Registers the Gymnasium ids without importing Gymnasium, which would slow down every command's start."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_EDITIONS_BY_ID = {"auxnav/PointNav-v0": "pointnav", "auxnav/MultiON-v0": "multion-2021"}
_GYMNASIUM = "gymnasium"


def register_environments() -> None:
    """Register the ids now if Gymnasium has been imported, and otherwise when it is."""
    if gymnasium := sys.modules.get(_GYMNASIUM):
        _register_ids(gymnasium)
    elif not any(isinstance(finder, _PostImportHook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PostImportHook())


def _register_ids(gymnasium: ModuleType) -> None:
    for environment_id, edition in _EDITIONS_BY_ID.items():
        if environment_id not in gymnasium.registry:
            gymnasium.register(
                environment_id,
                entry_point="auxnav.tasks.single_env:NavigationEnv",
                vector_entry_point="auxnav:make_env",
                kwargs={"edition": edition},
                disable_env_checker=True,  # The passive checker rejects the tensors of `device=`.
            )


class _PostImportHook:
    """A meta path finder that registers the ids after Gymnasium's own loader has run.

    Gymnasium 1.0 removed its plugin entry points, so an id exists only if imported code registers it.
    """

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _GYMNASIUM or self._is_searching:
            return None
        from importlib.util import find_spec

        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute_module(module)
                if module.__name__ == _GYMNASIUM:  # Modules in one archive share a loader.
                    _register_ids(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
