"""Looks up the stages, objects and scene instances of a scene dataset config by name."""

from __future__ import annotations

import glob
import logging
import os
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from auxnav.simulator.scene_configs import (
    DatasetConfig,
    InstanceConfig,
    ObjectConfig,
    StageConfig,
    TemplateSection,
    get_config_path,
    read_config,
)

_log = logging.getLogger(__name__)

_EMPTY_CONFIG = DatasetConfig()
_MAX_UNCACHED_ENTRY_COUNT = 64  # patterns and files; a dataset this small is listed again for each lookup


class Template(NamedTuple):
    """A stage, an object or a scene instance."""

    path: Path  # the config or mesh; nonexistent for a template that the dataset config defines
    overrides: tuple[Any, ...] = ()  # configs from the dataset config, in order of application
    alias: str = ""  # the `template_handle` of an overridden copy


class _Listing(NamedTuple):
    """Templates with their handles in lower case, in the order in which habitat-sim tries them."""

    config: DatasetConfig
    instances: list[tuple[str, Template]]
    stages: list[tuple[str, Template]]


class _ObjectListing(NamedTuple):
    config: DatasetConfig
    templates: list[tuple[str, Template]]
    matches: dict[str, Template | None]  # cached results of `find_template`

    def find_template(self, name: str) -> Template | None:
        if name not in self.matches:
            lowercase_name = name.lower()
            candidates = [entry for entry in self.templates if lowercase_name in entry[0]]
            self.matches[name] = dict(candidates).get(lowercase_name) or _find_first_template(
                candidates, name
            )
        return self.matches[name]


_listing_cache: dict[tuple[str, Path], _Listing] = {}
_object_listing_cache: dict[tuple[str, Path | None], _ObjectListing] = {}


class SceneDataset:
    """A scene dataset config. `path=None` is habitat-sim's "default" dataset, which is empty."""

    def __init__(self, path: Path | None) -> None:
        path = path and get_config_path(path, DatasetConfig.SUFFIX)
        self.path = path
        self.config = _EMPTY_CONFIG
        self.directory = path.parent if path else Path()
        if path and os.path.lexists(path):
            self.config = read_config(path, DatasetConfig)
        elif path:
            _warn_missing_config(path)

    @property
    def has_template_variants(self) -> bool:
        return bool(self.config.stages.configs or self.config.scene_instances.configs)

    def list_templates(self) -> tuple[list[Template], list[Template]]:
        """Return the scene instances and the stages."""
        instances = self._list_section(self.config.scene_instances, InstanceConfig.SUFFIX)
        stages = self._list_section(self.config.stages, StageConfig.SUFFIX)
        return [template for _, template in instances], [template for _, template in stages]

    def find_templates(self, name: str, stages_only: bool = False) -> tuple[Template | None, Template | None]:
        """Return the first scene instance and the first stage whose handles contain `name`, ignoring case.

        A large listing is cached until the config changes, or `name` has no match or matches a deleted file.
        """
        if not self.path:
            return None, None

        def search_listing(listing: _Listing) -> tuple[Template | None, Template | None]:
            instance = None if stages_only else _find_first_template(listing.instances, name)
            return instance, _find_first_template(listing.stages, name)

        key = os.getcwd(), self.path
        cached = _listing_cache.pop(key, None)
        if cached and cached.config is self.config:
            matches = [template for template in search_listing(cached) if template]
            # Listing again for each missing mesh path would take minutes in a partly downloaded dataset.
            is_mesh_path = "/" in name and name.endswith(".glb")
            if (matches or is_mesh_path) and all(map(_is_template_available, matches)):
                _listing_cache[key] = cached
                return search_listing(cached)
        instances = self.config.scene_instances
        stages = self.config.stages
        listing = _Listing(
            self.config,
            self._list_section(instances, InstanceConfig.SUFFIX),
            self._list_section(stages, StageConfig.SUFFIX),
        )
        pattern_count = sum(map(len, (*instances.paths.values(), *stages.paths.values())))
        if pattern_count + len(listing.instances) + len(listing.stages) > _MAX_UNCACHED_ENTRY_COUNT:
            _listing_cache[key] = listing
        return search_listing(listing)

    def find_objects(self, names: Collection[str]) -> dict[str, Template | None]:
        """Return, for each name, the object with that handle, else the first whose handle contains it.

        A large listing is cached until the config changes, or a name has no match or matches a deleted file.
        """
        key = os.getcwd(), self.path
        if (cached := _object_listing_cache.get(key)) and cached.config is self.config:
            matches = {name: cached.find_template(name) for name in names}
            if all(match and _is_template_available(match) for match in matches.values()):
                return matches
        listing = _ObjectListing(
            self.config, self._list_section(self.config.objects, ObjectConfig.SUFFIX), {}
        )
        if len(listing.templates) > _MAX_UNCACHED_ENTRY_COUNT:
            _object_listing_cache[key] = listing
        return {name: listing.find_template(name) for name in names}

    def _list_section(self, section: TemplateSection[Any], config_suffix: str) -> list[tuple[str, Template]]:
        """Return the section's (lowercase handle, template) pairs, sorted by handle."""
        templates: dict[str, Template] = {}
        for suffix, patterns in section.paths.items():
            for pattern in patterns:
                for file in self._list_files(pattern, config_suffix if ".json" in suffix else suffix):
                    config_path = get_config_path(file, config_suffix)  # takes precedence over its mesh
                    path = config_path if os.path.exists(config_path) else file
                    templates[str(path)] = Template(path)
        for variant in section.configs:
            handle = variant.template_handle
            original = Template(self.directory / handle)
            if variant.original_file:
                matches = [name for name in templates if variant.original_file.lower() in name.lower()]
                if not matches:
                    continue
                handle = handle or min(matches)
                original = templates[min(matches)]
            if handle and variant.attributes:
                overrides = (*original.overrides, variant.attributes)
                templates[handle] = Template(original.path, overrides, variant.template_handle)
        return [(handle.lower(), templates[handle]) for handle in sorted(templates)]

    def _list_files(self, pattern: str, suffix: str) -> list[Path]:
        """Return the files with `suffix` that `pattern` matches, or that are in a matching directory."""
        files: list[Path] = []
        for match in map(Path, glob.glob(os.path.join(glob.escape(str(self.directory)), pattern))):
            if os.path.isdir(match):
                child_pattern = os.path.join(glob.escape(str(match)), "*" + glob.escape(suffix))
                files += map(Path, glob.glob(child_pattern))
            elif os.path.exists(file := get_config_path(match, suffix)):
                files.append(file)
        return files


def _is_template_available(template: Template) -> bool:
    return bool(template.overrides) or os.path.exists(template.path)


def _find_first_template(templates: list[tuple[str, Template]], name: str) -> Template | None:
    name = name.lower()
    return next((template for handle, template in templates if name in handle), None)


@cache
def _warn_missing_config(path: Path) -> None:
    _log.warning(f"{path}: no such scene dataset config. As in Habitat, meshes load without it.")
