"""Finds, reads and digests users' Python files and the local modules that they import, without running any.

`common.plugins` imports the modules that `resolve_imports` finds, so digests describe the code that runs.
"""

from __future__ import annotations

import ast
import codecs
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from auxnav.common.digests import digest_bytes
from auxnav.common.errors import ConfigError

SOURCES_DIRECTORY = "sources"  # In a run directory.
SOURCE_KEY_PREFIX = f"{SOURCES_DIRECTORY}/"  # Of a source file's key among a checkpoint's digests.

_MODULES_DIRECTORY = "modules"  # In `SOURCES_DIRECTORY`.
_LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


class SourceFile(NamedTuple):
    path: Path
    content: bytes

    @property
    def digest(self) -> str:
        """A Windows checkout's byte order mark and CRLF do not change the digest."""
        return digest_bytes(self.content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))


class LocalModule(NamedTuple):
    """A module that is neither installed nor in the standard library."""

    source: SourceFile | None  # None for a namespace package.
    package_directories: list[str] | None  # None unless the module is a package.


# By module name; None for a module that is not local. A name has a leading dot if it is relative to the
# directory of the importing file.
type ResolvedImports = dict[str, LocalModule | None]


def resolve_imports(path: Path, is_excluded: Callable[[Path], bool] = lambda path: False) -> ResolvedImports:
    """Resolve the import statements of `path` and, transitively, those of the local modules that it imports.

    The directory of `path` takes precedence over `sys.path`, but never shadows a library. For a run's copy of
    a file, the run's copies of modules take precedence over both.
    """
    PathFinder.invalidate_caches()
    path = path.resolve()
    imports: ResolvedImports = {}
    pending_names = _list_imported_names(path.read_bytes(), package=".")
    for name in pending_names:
        if name in imports:
            continue
        parent_name, _, base_name = name.rpartition(".")
        if parent_name:
            parent = imports[parent_name]
            spec = _find_spec(base_name, (parent and parent.package_directories) or ())
        elif name.startswith("."):
            spec = _find_spec(base_name, [path.parent])
        else:
            spec = _find_top_level_spec(name, path)
        imports[name] = module = _read_module(spec, is_excluded) if spec else None
        if module and module.source:
            package = name if module.package_directories else name.removesuffix(base_name)
            pending_names += _list_imported_names(module.source.content, package)
    return imports


def read_sources(
    paths: Mapping[str, Path], is_excluded: Callable[[Path], bool] = lambda path: False
) -> dict[str, SourceFile]:
    """Return each existing file of `paths`, and the local modules that it imports.

    A module's key is `modules/MODULE.py`, wherever the module is.
    """
    sources = {}
    for key, path in paths.items():
        if not path.is_file() or is_excluded(path):
            continue
        sources[key] = SourceFile(path, path.read_bytes())
        for name, module in resolve_imports(path, is_excluded).items():
            if not (module and module.source):
                continue
            other = sources.setdefault(_format_key(name, bool(module.package_directories)), module.source)
            if other.digest != module.source.digest:
                reason = f"the recipe's files import both this file and {other.path} as the module `{name}`"
                raise ConfigError(module.source.path, reason, "Rename one of them.")
    return sources


def digest_sources(sources: Mapping[str, SourceFile]) -> dict[str, str]:
    """Return the digests by stored key."""
    return {SOURCE_KEY_PREFIX + key: source.digest for key, source in sources.items()}


def describe_changed_import(
    path: Path, stored_digests: Mapping[str, str], is_excluded: Callable[[Path], bool] = lambda path: False
) -> str | None:
    """Describe the first module that `path` would import differently than when the digests were stored."""
    for name, module in resolve_imports(path, is_excluded).items():
        keys = [SOURCE_KEY_PREFIX + _format_key(name, is_package) for is_package in (False, True)]
        digests = [stored_digests[key] for key in keys if key in stored_digests]
        source = module.source if module else None
        if source and not digests:
            return f"the imported module `{name}` is now {source.path}, and was not a local file in training"
        if source and source.digest not in digests:
            return f"the imported module {source.path} has changed since training"
        if digests and not source:
            return f"the imported module `{name}` was a local file in training, and no such file was found"
    return None


def _format_key(module_name: str, is_package: bool) -> str:
    stem = module_name.lstrip(".").replace(".", "/")
    return f"{_MODULES_DIRECTORY}/{stem}/__init__.py" if is_package else f"{_MODULES_DIRECTORY}/{stem}.py"


def _find_top_level_spec(name: str, importing_path: Path) -> ModuleSpec | None:
    """Return None unless the module `name` is local."""
    if name == "auxnav" or name in sys.stdlib_module_names:
        return None
    run_sources = importing_path.parent.parent
    copy_directories = [run_sources / _MODULES_DIRECTORY] if run_sources.name == SOURCES_DIRECTORY else []
    if (copy_spec := _find_spec(name, copy_directories)) and copy_spec.origin:
        return copy_spec
    default_spec = _find_spec(name, sys.path)
    if default_spec and _is_library(default_spec):
        return None
    return _find_spec(name, [*copy_directories, importing_path.parent, *sys.path])


def _find_spec(base_name: str, directories: Sequence[str | Path]) -> ModuleSpec | None:
    return PathFinder.find_spec(base_name, [str(Path(directory).absolute()) for directory in directories])


def _is_library(spec: ModuleSpec) -> bool:
    locations = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
    return any(
        path.is_relative_to(sysconfig.get_path("stdlib")) or _LIBRARY_DIRECTORY_NAMES.intersection(path.parts)
        for path in map(Path, locations)
    )


def _read_module(spec: ModuleSpec, is_excluded: Callable[[Path], bool]) -> LocalModule | None:
    """Return None for a compiled or archived module, which Python imports by its own rules."""
    package_directories = list(spec.submodule_search_locations or ()) or None
    if not spec.origin:
        return LocalModule(None, package_directories)
    path = Path(spec.origin)
    if path.suffix != ".py" or not path.is_file() or is_excluded(path):
        return None
    return LocalModule(SourceFile(path, path.read_bytes()), package_directories)


def _list_imported_names(source: bytes, package: str) -> list[str]:
    """Return the names that `source` may import as modules, each after its packages.

    `package` resolves relative imports. Its leading dot, if any, is kept.
    """
    try:
        syntax_tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Importing the file reports the error.
        return []
    package_prefix = "." if package.startswith(".") else ""
    package_components = list(filter(None, package.split(".")))
    names = []
    for node in ast.walk(syntax_tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        prefix = ""
        parents = []
        if isinstance(node, ast.ImportFrom):
            if node.level:
                prefix = package_prefix
                parents = package_components[: len(package_components) - node.level + 1]
            parents += node.module.split(".") if node.module else []
        for alias in node.names:
            components = parents + alias.name.split(".")
            names += [prefix + ".".join(components[: index + 1]) for index in range(len(components))]
    return names
