"""Expands the paths on a command line into scenes, and declares the up axis of bare meshes."""

from __future__ import annotations

import glob
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from auxnav.common.errors import SceneError
from auxnav.simulator.geometry_check import MIN_FLOOR_FRACTION, measure_floor_fraction, read_supplied_navmesh
from auxnav.simulator.render.scene_loader import load_rendered_triangles
from auxnav.simulator.scene_configs import DatasetConfig, InstanceConfig, StageConfig, get_config_path
from auxnav.simulator.scene_dataset import SceneDataset
from auxnav.simulator.scene_resolution import SEMANTIC_PLY_SUFFIX, Scene, read_stage
from auxnav.simulator.up_axis import (
    MESH_SUFFIXES,
    UpAxis,
    format_up_axis_hint,
    get_up_axis,
    is_up_axis_ambiguous,
    rotate_to_other_axis,
    write_stage_config,
)

_SCENE_CONFIG_SUFFIXES = (InstanceConfig.SUFFIX, StageConfig.SUFFIX)
# HM3D, Matterport3D and Replica store a second mesh of each scene, for its annotations.
_ANNOTATION_SUFFIXES = (".semantic.glb", SEMANTIC_PLY_SUFFIX)
_MAX_DATASET_DEPTH = 4  # directory levels between a dataset config and the configs that it lists
_HINT = (
    "Pass meshes, stage configs, scene instances, scene dataset configs, or directories that contain them."
)

_log = logging.getLogger(__name__)


def find_scenes(paths: Sequence[Path]) -> list[Scene]:
    """Return the scenes that `paths` name or contain, each once."""
    scenes: dict[Path, Scene] = {}
    for path in paths:
        found = _search_directory(path) if path.is_dir() else _expand_file(path)
        if not found:
            raise SceneError(path, "no .glb, .gltf, .obj or .ply scene is at this path", _HINT)
        for scene in found:
            # A mesh and the config beside it are one scene.
            scenes.setdefault(read_stage(scene).source.absolute(), scene)
    return list(scenes.values())


def _expand_file(path: Path) -> list[Scene]:
    if not path.exists():
        return []
    if path.name.endswith(DatasetConfig.SUFFIX):
        instances, stages = _list_dataset(path)
        return instances or stages
    if path.name.endswith(_SCENE_CONFIG_SUFFIXES):
        return [Scene(path, _find_dataset_config(path))]
    if path.suffix.lower() == ".json":
        suffixes = ", ".join((*_SCENE_CONFIG_SUFFIXES, DatasetConfig.SUFFIX))
        raise SceneError(path, f"the name of a scene config ends in one of {suffixes}", _HINT)
    return [Scene(path)]


def _list_dataset(config_path: Path) -> tuple[list[Scene], list[Scene]]:
    """Return the dataset's scene instances and its stages."""
    instances, stages = (
        [Scene(Path(template.alias or template.path), config_path) for template in templates]
        for templates in SceneDataset(config_path).list_templates()
    )
    return instances, [scene for scene in stages if not scene.path.name.endswith(_ANNOTATION_SUFFIXES)]


def _find_dataset_config(path: Path) -> Path | None:
    """Return the nearest dataset config that lists `path`. A scene instance needs it to resolve its names."""
    for directory in list(Path(os.path.abspath(path)).parents)[:_MAX_DATASET_DEPTH]:
        for config_path in sorted(directory.glob(f"*{DatasetConfig.SUFFIX}")):
            instances, stages = _list_dataset(config_path)
            if any(scene.path.resolve() == path.resolve() for scene in instances + stages):
                return config_path
    return None


def _search_directory(directory: Path) -> list[Scene]:
    # Unlike pathlib's glob, this one follows symbolic links.
    files = sorted(
        map(Path, glob.glob(os.path.join(glob.escape(str(directory)), "**", "*.*"), recursive=True))
    )
    scenes: list[Scene] = []
    for config_path in [path for path in files if path.name.endswith(DatasetConfig.SUFFIX)]:
        instances, stages = _list_dataset(config_path)
        scenes += instances or stages
        if instances or SceneDataset(config_path).config.objects.paths:  # the other meshes are furniture
            files = [path for path in files if not path.is_relative_to(config_path.parent)]
    meshes = [
        path
        for suffix in MESH_SUFFIXES
        for path in files
        if path.suffix.lower() == suffix and not path.name.endswith(_ANNOTATION_SUFFIXES) and path.is_file()
    ]
    # A stage config beside its mesh is applied implicitly, so the scene keeps the name of the mesh.
    skipped_paths = {scene.path for scene in scenes} | {
        get_config_path(path, StageConfig.SUFFIX) for path in meshes
    }
    for path in files:
        if path.name.endswith(_SCENE_CONFIG_SUFFIXES) and path not in skipped_paths:
            scenes += _expand_file(path)

    # A scene instance replaces its stage, and a stage replaces its mesh.
    stages_by_scene = {scene: read_stage(scene) for scene in scenes}
    instance_meshes = {
        stage.mesh for stage in stages_by_scene.values() if stage.source.name.endswith(InstanceConfig.SUFFIX)
    }
    scenes = [
        scene
        for scene, stage in stages_by_scene.items()
        if stage.source.name.endswith(InstanceConfig.SUFFIX) or stage.mesh not in instance_meshes
    ]
    used_stems = {stage.mesh.parent.resolve() / stage.mesh.stem for stage in stages_by_scene.values()}
    for path in meshes:  # of one mesh in several formats, the first in MESH_SUFFIXES is used
        if (stem := path.parent.resolve() / path.stem) not in used_stems:
            used_stems.add(stem)
            scenes.append(Scene(path))
    return sorted(scenes, key=lambda scene: scene.path)


def declare_up_axis(scene: Scene, axis: UpAxis) -> Path | None:
    """Make the scene load with `axis` up. Return the stage config that was written, if one was needed."""
    stage = read_stage(scene)
    current_axis = get_up_axis(stage)
    is_bare = stage.source == stage.mesh
    can_rotate = is_bare and not stage.mesh.name.endswith(SEMANTIC_PLY_SUFFIX)
    if current_axis is None or (current_axis != axis and not can_rotate):
        raise SceneError(
            stage.source, f"--up {axis} cannot rotate this scene", format_up_axis_hint(stage, axis)
        )
    if not is_bare:
        return None

    triangles = load_rendered_triangles(scene)
    navmesh = read_supplied_navmesh(stage)
    is_default_plausible = not is_up_axis_ambiguous(triangles, current_axis)
    if current_axis == axis and is_default_plausible:
        return None
    if current_axis != axis:
        if is_default_plausible:
            reason = f"--up {axis} contradicts the mesh's shape, which suggests {current_axis.upper()}-up"
            if navmesh and measure_floor_fraction(navmesh, triangles) >= MIN_FLOOR_FRACTION:
                raise SceneError(stage.mesh, f"{reason}, and its navmesh", "Omit --up for this mesh.")
            _log.warning("%s: %s. To undo it, delete the stage config.", stage.mesh, reason)
        triangles = rotate_to_other_axis(triangles, current_axis)
    # A navmesh that was built with the wrong up axis is omitted from the config.
    has_valid_navmesh = navmesh and measure_floor_fraction(navmesh, triangles) >= MIN_FLOOR_FRACTION
    return write_stage_config(stage.mesh, axis, stage.navmesh if has_valid_navmesh else None)
