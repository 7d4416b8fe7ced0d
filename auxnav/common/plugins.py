"""Imports users' Python files, and the local modules that they import."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from auxnav.common.errors import ConfigError
from auxnav.common.python_sources import LocalModule, SourceFile, resolve_imports


def import_file(name: str, path: Path) -> ModuleType | None:
    """Execute `path` as the module `name`. Return None if `path` is not a Python file."""
    if not path.is_file():
        return None
    loader = _SourceLoader(name, SourceFile(path, path.read_bytes())) if path.suffix == ".py" else None
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    if not (spec and spec.loader):
        return None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module


def register_local_imports(path: Path) -> None:
    """Make the import statements of `path` load the modules that `read_sources` reads for it."""
    if not path.is_file():
        return
    imports = {name: module for name, module in resolve_imports(path).items() if not name.startswith(".")}
    for name, module in imports.items():
        if module and module.source and name in sys.modules and name not in _FINDER.loaded_names:
            _check_imported_module(name, module.source)
    if any(_FINDER.modules.get(name, module) != module for name, module in imports.items()):
        # An unchanged module is unloaded too, because it may refer to a changed one.
        for name in _FINDER.loaded_names & imports.keys():
            sys.modules.pop(name, None)
        _FINDER.loaded_names -= imports.keys()
    _FINDER.modules |= imports
    if any(imports.values()) and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _check_imported_module(name: str, source: SourceFile) -> None:
    """Raise if other code has imported another file as `name`. Unloading that module could break the code."""
    imported_path = Path(getattr(sys.modules[name], "__file__", None) or "")
    imported_source = (
        SourceFile(imported_path, imported_path.read_bytes()) if imported_path.is_file() else None
    )
    if not imported_source or imported_source.digest != source.digest:
        reason = f"this process has already imported {sys.modules[name]!r} instead of this file"
        raise ConfigError(source.path, reason, "Rename the file, or use a new process.")


class _SourceLoader(SourceFileLoader):
    """Bypasses cached bytecode, which is matched by size and by mtime in seconds, and so may be outdated."""

    def __init__(self, name: str, source: SourceFile) -> None:
        super().__init__(name, str(source.path))
        self._content = source.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec", dont_inherit=True)


class _LocalModuleFinder:
    """A meta path finder of the registered modules. Unlike an entry in `sys.path`, it shadows no other."""

    def __init__(self) -> None:
        self.modules: dict[str, LocalModule | None] = {}
        self.loaded_names: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        module = self.modules.get(name)
        if not module:
            return None
        self.loaded_names.add(name)
        if module.source:
            spec = ModuleSpec(name, _SourceLoader(name, module.source), origin=str(module.source.path))
            spec.has_location = True
        else:
            spec = ModuleSpec(name, None)
        spec.submodule_search_locations = module.package_directories and list(module.package_directories)
        return spec


_FINDER = _LocalModuleFinder()
