"""Identifies scenes and splits by content, whatever their files are named."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from auxnav.common.digests import cache_result_by_inode, combine_digests, digest_bytes, digest_file
from auxnav.common.errors import InputError
from auxnav.configs.edition import Embodiment
from auxnav.simulator.navmesh.file_resolution import get_navmesh_path
from auxnav.simulator.render.formats.mesh_file import inspect_mesh
from auxnav.simulator.scene_objects import read_objects
from auxnav.simulator.scene_resolution import Scene, Stage, read_stage
from auxnav.tasks.dataset import DatasetSplit
from auxnav.tasks.episode_io import read_json_bytes, translate_episode_file_errors
from auxnav.tasks.episodes import Episodes

_SCENE_ID_PATTERN = re.compile(rb'"scene_id"\s*:\s*("[^"]*")')
_READER_THREAD_COUNT = 8
_POSE_DECIMALS = 6


def digest_scenes(scenes: Collection[Scene]) -> dict[Scene, str]:
    """Return the digest of each scene's mesh, or else of its navmesh. Missing scenes are omitted."""
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as executor:
        digests = executor.map(_digest_scene, scenes)
        return {scene: digest for scene, digest in zip(scenes, digests, strict=True) if digest}


def _digest_scene(scene: Scene) -> str | None:
    with suppress(InputError, OSError):  # The simulator reports an unreadable scene when loading it.
        stage = read_stage(scene)
        if stage.mesh.is_file():
            return _digest_mesh(stage.mesh)
        if stage.navmesh and stage.navmesh.is_file():
            return digest_file(stage.navmesh)
    return None


def _digest_mesh(path: Path) -> str:
    if path.suffix.lower() == ".gltf":  # The vertices are usually in a separate file.
        with suppress(InputError):  # habitat-sim may support what the builtin reader does not.
            return combine_digests(map(digest_file, inspect_mesh(path, needs_rgb=False).geometry_files))
    return digest_file(path)


def _digest_objects_and_materials(scene: Scene, stage: Stage) -> str:
    """Digest the objects' meshes and poses, and the material and image files of every mesh."""
    digests = []
    with suppress(InputError, OSError):  # As in `_digest_scene`.
        objects = read_objects(scene, stage)
        mesh_digests = {path: _digest_mesh(path) for path in {instance.asset.path for instance in objects}}
        for instance in objects:
            pose = _round_values(instance.asset.transform, instance.linear, instance.translation)
            pivot = None if instance.pivot is None else _round_values(instance.pivot)
            digests.append(f"{mesh_digests[instance.asset.path]} {pose} {pivot}")
        for mesh_path in sorted({stage.mesh, *mesh_digests}):
            material_files = inspect_mesh(mesh_path, needs_rgb=True).material_files
            digests += [digest_file(path) for path in material_files if path.is_file()]
    return combine_digests(digests)


def _round_values(*arrays: ArrayLike) -> list[float]:
    """Flatten `arrays`, dropping the last bits and the sign of zero, which may differ between machines."""
    return (np.concatenate([np.ravel(array) for array in arrays]).round(_POSE_DECIMALS) + 0.0).tolist()


def _summarize_episode_file(path: Path) -> str:
    """Return "DIGEST COUNT": the decompressed content's digest, and its number of distinct scene ids."""
    content = read_json_bytes(path)
    return f"{digest_bytes(content)} {len(set(_SCENE_ID_PATTERN.findall(content)))}"


class SplitFingerprint:
    """Decompresses each new episode file of a split, but parses only those that refer to several scenes."""

    def __init__(self, split: DatasetSplit) -> None:
        self.file = split.index_episodes.file
        self._split = split
        self._files_by_scene: dict[Scene, list[Path]] = defaultdict(list)
        first_scenes = {shard.source: shard.scene for shard in split.shards if isinstance(shard.source, Path)}
        file_digests = []
        for path in (self.file, *split.content_files):
            with translate_episode_file_errors(path):
                file_digest, scene_id_count = cache_result_by_inode(path, _summarize_episode_file).split()
            file_digests.append(file_digest)
            if path in first_scenes:
                has_one_scene = int(scene_id_count) == 1
                scenes = (first_scenes[path],) if has_one_scene else split.reader.read_file(path).scene_list
                for scene in scenes:
                    self._files_by_scene[scene].append(path)
        self._scenes = {*split.index_episodes.scene_list, *self._files_by_scene}
        self._episode_digest = combine_digests(file_digests)
        self.scene_digests = digest_scenes(self._scenes)
        self.has_all_scenes = len(self.scene_digests) == len(self._scenes)

    def compute_digests(self, split_name: str, embodiment: Embodiment) -> dict[str, str]:
        """Return the digests under the keys that checkpoints and study results store.

        Each navmesh has its own digest, since a missing one may be built later.
        """
        digests = {f"episodes/{split_name}": self._episode_digest}
        if not self.has_all_scenes:
            return digests
        scene_states = set()
        for scene, mesh_digest in self.scene_digests.items():
            stage = read_stage(scene)
            details = f"{_round_values(stage.transform)} {_digest_objects_and_materials(scene, stage)}"
            scene_states.add(f"{stage.mesh.name} {mesh_digest} {details}")
            candidates = (get_navmesh_path(stage.source, embodiment.radius, embodiment.height), stage.navmesh)
            navmesh = next((path for path in candidates if path and path.is_file()), None)
            if navmesh:
                digests[f"navmeshes/{mesh_digest[:6]}/{navmesh.name}"] = digest_file(navmesh)
        return {f"scenes/{split_name}": combine_digests(scene_states), **dict(sorted(digests.items()))}

    def read_scene_episodes(self, scenes: Collection[Scene]) -> Iterator[Episodes]:
        """Yield the episodes of each file that refers to one of `scenes`, one file at a time."""
        yield self._split.index_episodes
        for path in sorted({path for scene in scenes for path in self._files_by_scene.get(scene, ())}):
            yield self._split.reader.read_file(path)
