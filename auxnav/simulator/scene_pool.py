"""Assigns indices to scenes, and tracks which scenes are resident: loaded and ready to render."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from auxnav.configs.edition import Embodiment
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.geometry_check import check_floor, check_navmesh
from auxnav.simulator.navmesh.file_resolution import resolve_navmesh
from auxnav.simulator.navmesh.query import NavmeshQuery
from auxnav.simulator.navmesh.serialization import read_navmesh
from auxnav.simulator.scene_resolution import Scene, read_stage

# Each registration checks the floors of this much mesh data, so that a small dataset fails before any work
# and a large one starts at once. The other scenes are checked when they first become resident.
_EAGER_CHECK_BYTES = 64 << 20


class SceneLoader(Protocol):
    """A backend's storage for renderable scenes. Only `ScenePool` calls it."""

    def check_scene(self, scene: Scene) -> None:
        """Raise `InputError` if the backend cannot render `scene`. Nothing is decoded."""

    def load_scene(self, scene_index: int, scene: Scene) -> None:
        """Make `scene` renderable, with the result of `prefetch_scene` if there is one."""

    def prefetch_scene(self, scene_index: int, scene: Scene) -> bool:
        """Start to load `scene` in the background. Return False if the backend has no capacity for that."""

    def unload_scenes(self, scene_indices: Collection[int]) -> None:
        """Free resident or prefetched scenes."""

    def has_capacity(self, resident_count: int) -> bool:
        """Return whether one more scene can become resident while another is prefetched."""


class ScenePool:
    """The scenes of one simulator. Navmeshes are small and always loaded; meshes and textures are evicted.

    Attributes:
        scenes: The registered scenes, by scene index.
        navmesh_paths: Their navmesh files for the embodiment.
        navmeshes: Batched queries on those navmeshes.
    """

    def __init__(
        self, embodiment: Embodiment, navmesh_builder: NavmeshBuilder, loader: SceneLoader | None
    ) -> None:
        """`loader` is None for a simulator without image sensors, whose capacity is unlimited."""
        self.scenes: list[Scene] = []
        self.navmesh_paths: list[Path] = []
        self.navmeshes = NavmeshQuery()
        self._embodiment = embodiment
        self._navmesh_builder = navmesh_builder
        self._loader = loader
        self._indices_by_scene: dict[Scene, int] = {}
        self._unchecked_indices: set[int] = set()
        self._resident_indices: set[int] = set()
        self._prefetched_index: int | None = None

    def register_scenes(self, scenes: Sequence[Scene]) -> np.ndarray:
        """Return each scene's index. For a new scene, check its files and read or build its navmesh."""
        new_scenes = [scene for scene in dict.fromkeys(scenes) if scene not in self._indices_by_scene]
        if self._loader:
            for scene in new_scenes:
                self._loader.check_scene(scene)
        checked_bytes = 0
        for scene in new_scenes:
            navmesh_path = resolve_navmesh(scene, self._embodiment, self._navmesh_builder)
            navmesh = read_navmesh(navmesh_path, self._embodiment.radius, self._embodiment.height)
            check_navmesh(navmesh_path, navmesh)
            if checked_bytes < _EAGER_CHECK_BYTES:
                check_floor(scene, navmesh_path, navmesh)
                mesh_path = read_stage(scene).mesh
                checked_bytes += mesh_path.stat().st_size if mesh_path.exists() else 0
            else:
                self._unchecked_indices.add(len(self.scenes))
            self.navmeshes.add_navmesh(navmesh)
            self._indices_by_scene[scene] = len(self.scenes)
            self.scenes.append(scene)
            self.navmesh_paths.append(navmesh_path)
        return np.array([self._indices_by_scene[scene] for scene in scenes], int)

    def set_resident_scenes(self, scene_indices: Collection[int]) -> None:
        """Evict every scene that is not in `scene_indices`, and then load those that are missing."""
        for index in sorted(self._unchecked_indices.intersection(scene_indices)):
            check_floor(self.scenes[index], self.navmesh_paths[index], self.navmeshes.meshes[index])
            self._unchecked_indices.remove(index)
        evicted_indices = self._resident_indices.difference(scene_indices)
        if self._loader and evicted_indices:
            self._loader.unload_scenes(evicted_indices)
            self._resident_indices -= evicted_indices
        self.load_scenes(scene_indices)

    def load_scenes(self, scene_indices: Collection[int]) -> None:
        """Make `scene_indices` resident without evicting any scene, even beyond the loader's capacity."""
        if not self._loader:
            return
        for index in set(scene_indices) - self._resident_indices:
            if index == self._prefetched_index:
                self._prefetched_index = None
            self._loader.load_scene(index, self.scenes[index])
            self._resident_indices.add(index)

    def prefetch_scene(self, scene_index: int) -> None:
        """Start to load the scene that becomes resident next. It replaces any earlier prefetched scene."""
        if not self._loader or scene_index in self._resident_indices or scene_index == self._prefetched_index:
            return
        if self._prefetched_index is not None:
            self._loader.unload_scenes([self._prefetched_index])
        is_started = self._loader.prefetch_scene(scene_index, self.scenes[scene_index])
        self._prefetched_index = scene_index if is_started else None

    def has_capacity(self) -> bool:
        """Return whether one more scene can become resident."""
        return not self._loader or self._loader.has_capacity(len(self._resident_indices))
