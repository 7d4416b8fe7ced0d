"""Resolves the navmesh file for a scene and an agent size, and builds a missing one."""

from __future__ import annotations

import glob
import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from auxnav.common.atomic_write import remove_partial_writes, write_atomically
from auxnav.common.cache_directory import get_cache_directory
from auxnav.configs.edition import Embodiment
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.geometry_check import build_checked_navmesh, digest_geometry
from auxnav.simulator.navmesh.file_format import DEFAULT_AGENT_SIZE_M
from auxnav.simulator.navmesh.serialization import has_matching_settings
from auxnav.simulator.scene_configs import get_base_name
from auxnav.simulator.scene_resolution import (
    Scene,
    Stage,
    find_sibling_file,
    make_missing_scene_error,
    read_stage,
)

_DIGEST_LENGTH = 10  # hexadecimal digits in the name of a built file

_log = logging.getLogger(__name__)


def get_navmesh_path(scene: Path, radius: float, height: float) -> Path:
    """Return the path of the supplied navmesh for the bare mesh `scene` and this agent size."""
    is_default_size = (radius, height) == DEFAULT_AGENT_SIZE_M
    suffix = ".navmesh" if is_default_size else f".{_format_agent_size(radius, height)}.navmesh"
    return find_sibling_file(scene, suffix)


def resolve_navmesh(scene: Scene, embodiment: Embodiment, rule: NavmeshBuilder) -> Path:
    """Return the navmesh file for `embodiment`: a supplied file, or else one built with `rule`.

    A built file's name contains the rule and a digest of the geometry, so it is never used for another rule
    or an edited mesh. Processes that need the same file build it once.
    """
    stage = read_stage(scene)
    if supplied_path := _find_supplied_navmesh(stage, embodiment):
        return supplied_path
    if not stage.mesh.exists():
        raise make_missing_scene_error(stage.mesh)

    stem = get_base_name(stage.source) if stage.source.suffix == ".json" else stage.source.stem
    prefix = f"{stem}.{_format_agent_size(embodiment.radius, embodiment.height)}.{rule}."
    name = f"{prefix}{digest_geometry(stage)[:_DIGEST_LENGTH]}.navmesh"
    directory_digest = hashlib.sha256(os.fsencode(stage.source.parent.resolve())).hexdigest()[:24]
    local_path = stage.source.parent / name
    cached_path = get_cache_directory() / "navmeshes" / directory_digest / name
    for path in (local_path, cached_path):
        if path.exists():
            return path

    path = local_path if os.access(local_path.parent, os.W_OK) else cached_path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(".navmesh.lock")):
        if not path.exists():
            content = build_checked_navmesh(scene, embodiment, rule)
            _remove_stale_navmeshes(path.parent, prefix, stage)
            remove_partial_writes(path)
            write_atomically(path, content)
            _log.warning("Built %s", path)
    return path


def _format_agent_size(radius: float, height: float) -> str:
    radius_text, height_text = (
        f"{size:.2f}" if round(size, 2) == size else str(size) for size in (radius, height)
    )
    return f"r{radius_text}-h{height_text}"


def _find_supplied_navmesh(stage: Stage, embodiment: Embodiment) -> Path | None:
    """A file name with the agent's size takes precedence, since the episodes may be sampled on that file."""
    path = find_sibling_file(
        stage.source, f".{_format_agent_size(embodiment.radius, embodiment.height)}.navmesh"
    )
    if path.exists():
        return path
    if (
        stage.navmesh
        and stage.navmesh.exists()
        and has_matching_settings(stage.navmesh, embodiment.radius, embodiment.height)
    ):
        return stage.navmesh
    return None


def _remove_stale_navmeshes(directory: Path, prefix: str, stage: Stage) -> None:
    """Delete the built files that predate the stage. A newer file belongs to another stage config."""
    modified_ns = max(path.stat().st_mtime_ns for path in (stage.source, stage.mesh) if path.exists())
    digest_pattern = "[0-9a-f]" * _DIGEST_LENGTH
    for path in directory.glob(f"{glob.escape(prefix)}{digest_pattern}.navmesh"):
        with suppress(OSError):  # The file may belong to another user.
            if path.stat().st_mtime_ns <= modified_ns:
                path.unlink()
