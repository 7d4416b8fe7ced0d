"""Samples episodes in a user's scenes, and writes them as one Habitat episode file."""

from __future__ import annotations

import logging
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import ConfigError, InputError, OutputError, SceneError
from auxnav.common.progress import track_progress
from auxnav.configs.edition import Edition
from auxnav.simulator.geometry_check import check_floor, check_navmesh
from auxnav.simulator.navmesh.file_resolution import resolve_navmesh
from auxnav.simulator.navmesh.serialization import Navmesh, read_navmesh
from auxnav.simulator.render.scene_loader import load_rendered_triangles
from auxnav.simulator.scene_resolution import SCENE_PREFIX, Scene
from auxnav.tasks.episode_io import encode_document
from auxnav.tasks.episode_sampling import build_episode_document, sample_episodes
from auxnav.tasks.navmesh_sampler import NavmeshSampler, has_connected_floors
from auxnav.tasks.task import get_task

_logger = logging.getLogger(__name__)


def write_episodes(
    scenes: Sequence[Scene | Path],
    scenes_directory: Path,
    edition: Edition,
    episodes_per_scene: int,
    seed: int,
    output_path: Path,
    dataset_name: str = "",
    *,
    indoor_only: bool = False,
    cross_floor_fraction: float = 0.0,
) -> int:
    """Write the episodes, and return how many of them change floor.

    A `scene_id` is relative to `scenes_directory` if the scene is inside it, and absolute otherwise. A
    scene's episodes do not depend on the other scenes. A single-floor scene gets no cross-floor episodes.
    """
    check_episode_options(output_path, edition, cross_floor_fraction)
    episodes = []
    cross_floor_total = 0
    single_floor_paths = []
    for scene_or_path in track_progress(scenes, "Sampling episodes", len(scenes)):
        scene = scene_or_path if isinstance(scene_or_path, Scene) else Scene(scene_or_path)
        navmesh = load_checked_navmesh(scene, edition)
        polygon_mask = _find_indoor_mask(scene, navmesh) if indoor_only else None
        cross_floor_count = round(cross_floor_fraction * episodes_per_scene)
        if cross_floor_fraction and not has_connected_floors(navmesh, polygon_mask):
            single_floor_paths.append(scene.path)
            cross_floor_count = 0
        cross_floor_total += cross_floor_count

        rng = np.random.default_rng((seed, zlib.crc32(scene.path.name.encode())))
        scene_id, dataset_keys = _format_scene_reference(scene, scenes_directory)
        try:
            entries = sample_episodes(
                navmesh, edition, scene_id, episodes_per_scene, rng, polygon_mask, cross_floor_count
            )
        except ValueError as error:
            hint = _format_sampling_hint(edition, cross_floor_count > 0, indoor_only)
            raise SceneError(scene.path, error, hint) from error
        episodes += [{**entry, **dataset_keys} for entry in entries]

    if single_floor_paths:
        reason = f"no stairs connect floors at least {NavmeshSampler.MIN_CROSS_FLOOR_HEIGHT_M:g} m apart"
        if len(single_floor_paths) == len(scenes):
            raise SceneError(single_floor_paths[0], reason, "Omit --cross-floor, or add a scene with stairs.")
        for path in single_floor_paths:
            _logger.warning("%s: %s, so each of its episodes stays on one floor.", path, reason)
    # The name is part of the file's digest: rewording it would make a regenerated file count as changed.
    dataset_name = dataset_name or f"drawn in {len(scenes)} of the user's scenes"
    document = build_episode_document(edition, episodes, dataset_name)
    write_atomically(output_path, encode_document(document, output_path))
    return cross_floor_total


def check_episode_options(output_path: Path, edition: Edition, cross_floor_fraction: float) -> None:
    if output_path.exists():
        hint = "Choose another file with --out, or delete this one."
        raise OutputError(output_path, "the file exists already", hint)
    if not 0 <= cross_floor_fraction <= 1:
        reason = f"expected a fraction, got {cross_floor_fraction}"
        raise ConfigError("--cross-floor", reason, "Pass a value from 0 to 1.")
    if cross_floor_fraction and not get_task(edition.task).supports_cross_floor_episodes:
        task_name = edition.task_spec.display_name
        reason = f"the edition {edition.name} is {task_name}, whose episodes stay on one floor"
        raise ConfigError("--cross-floor", reason, "Omit the flag, or use a PointNav edition.")


def load_checked_navmesh(scene: Scene, edition: Edition) -> Navmesh:
    """Return the navmesh of the edition's agent, built if it is missing, after the geometry checks."""
    path = resolve_navmesh(scene, edition.embodiment, edition.navmesh_builder)
    navmesh = read_navmesh(path, edition.embodiment.radius, edition.embodiment.height)
    check_navmesh(path, navmesh)
    check_floor(scene, path, navmesh)
    return navmesh


def _format_sampling_hint(edition: Edition, is_cross_floor: bool, indoor_only: bool) -> str:
    corrections = ["Omit that scene"]
    if edition.task_spec.has_multiple_goals:
        corrections.append("reduce --goals")
    if is_cross_floor:
        corrections.append("omit --cross-floor")
    if indoor_only:
        corrections.append("add --all-surfaces")
    return f"{', or '.join(corrections)}."


def _find_indoor_mask(scene: Scene, navmesh: Navmesh) -> np.ndarray:
    from auxnav.simulator.indoor import find_indoor_polygons  # SciPy is slow to import.

    try:
        triangles = load_rendered_triangles(scene)
    except InputError as error:
        hint = f"{error.hint} --all-surfaces samples from the navmesh alone."
        raise SceneError(error.source, error.reason, hint) from error
    return find_indoor_polygons(navmesh, triangles)


def _format_scene_reference(scene: Scene, scenes_directory: Path) -> tuple[str, dict[str, str]]:
    """Return an episode's `scene_id`, and its `scene_dataset_config` key if the scene has a dataset."""
    root = Path(os.path.abspath(scenes_directory))

    def format_path(path: Path, prefix: str) -> str:
        # Symlinks are not resolved, because a linked mesh's navmesh and configs are beside the link.
        path = Path(os.path.abspath(path))
        return prefix + path.relative_to(root).as_posix() if path.is_relative_to(root) else path.as_posix()

    if not scene.dataset:
        return format_path(scene.path, ""), {}
    # A scene that only the dataset config defines has a name and no file. habitat-lab resolves the config's
    # path from the working directory.
    scene_id = format_path(scene.path, "") if scene.path.exists() else scene.path.as_posix()
    return scene_id, {"scene_dataset_config": format_path(scene.dataset, SCENE_PREFIX)}
