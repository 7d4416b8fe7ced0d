"""The `habitat` backend."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np

from auxnav.common.threads import get_usable_core_count
from auxnav.configs.edition import Camera, Embodiment
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.base import NavmeshSimulator
from auxnav.simulator.habitat import require_habitat
from auxnav.simulator.habitat.client import PathfinderWorker, RenderWorker, resolve_scene_files
from auxnav.simulator.interface import ObjectInstances, PathResult
from auxnav.simulator.scene_resolution import Scene, make_missing_scene_error
from auxnav.simulator.worker import gather_results
from auxnav.simulator.worker_runtime.habitat_protocol import SceneFiles

_MIN_DEFAULT_WORKER_COUNT = 4
_MAX_DEFAULT_WORKER_COUNT = 16


class HabitatSceneLoader:
    """A `SceneLoader` with one worker process for each resident or prefetched scene."""

    def __init__(self, camera: Camera, sensors: Collection[str], max_scene_count: int) -> None:
        self._camera = camera
        self._sensors = tuple(sensors)
        self._max_scene_count = max_scene_count
        self._scene_files: dict[Scene, SceneFiles] = {}
        self._scene_files_by_index: dict[int, SceneFiles] = {}
        self._workers: dict[int, RenderWorker] = {}  # By scene index.
        self._idle_workers: list[RenderWorker] = []

    def check_scene(self, scene: Scene) -> None:
        self._scene_files[scene] = resolve_scene_files(scene)
        mesh_path = Path(self._scene_files[scene]["mesh"])
        if not mesh_path.exists():
            raise make_missing_scene_error(mesh_path)

    def load_scene(self, scene_index: int, scene: Scene) -> None:
        """Start to load `scene` in the background. `render_frames` reports a failure."""
        self._scene_files_by_index[scene_index] = self._scene_files[scene]
        self._assign_worker(scene_index)

    def prefetch_scene(self, scene_index: int, scene: Scene) -> bool:
        self.load_scene(scene_index, scene)
        return True

    def unload_scenes(self, scene_indices: Collection[int]) -> None:
        for scene_index in self._workers.keys() & scene_indices:
            worker = self._workers.pop(scene_index)
            if worker.has_exited:  # `render_frames` reported that, and `auxnav data check` continues.
                worker.close()
            else:
                self._idle_workers.append(worker)

    def has_capacity(self, resident_count: int) -> bool:
        return resident_count < self._max_scene_count

    def render_frames(
        self,
        scene_indices: np.ndarray,
        positions: np.ndarray,
        yaws: np.ndarray,
        objects: ObjectInstances | None,
    ) -> dict[str, np.ndarray]:
        """Render each row in its scene's worker, with all workers in parallel."""
        for scene_index, worker in self._workers.items():
            if worker.has_exited:  # Any request raises, with the worker's exit status and output.
                worker.load_scene(self._scene_files_by_index[scene_index]).result()
        rows_by_scene = {
            scene_index: np.flatnonzero(scene_indices == scene_index)
            for scene_index in np.unique(scene_indices).tolist()
        }
        batches = gather_results(
            self._assign_worker(scene_index).render_frames(
                self._scene_files_by_index[scene_index],
                positions[rows],
                yaws[rows],
                objects.select_rows(rows) if objects else None,
            )
            for scene_index, rows in rows_by_scene.items()
        )
        row_order = np.argsort(np.concatenate(list(rows_by_scene.values())))
        return {
            sensor: np.concatenate([batch[sensor] for batch in batches])[row_order]
            for sensor in self._sensors
        }

    def close(self) -> None:
        for worker in (*self._workers.values(), *self._idle_workers):
            worker.close()
        self._workers.clear()
        self._idle_workers.clear()

    def _assign_worker(self, scene_index: int) -> RenderWorker:
        """Return the scene's worker, reusing an idle one or starting a new one if it has none."""
        if scene_index not in self._workers:
            worker = (
                self._idle_workers.pop() if self._idle_workers else RenderWorker(self._camera, self._sensors)
            )
            worker.load_scene(self._scene_files_by_index[scene_index])
            self._workers[scene_index] = worker
        return self._workers[scene_index]


class HabitatSimulator(NavmeshSimulator):
    """A `Simulator` with one worker for the navmesh queries, and one for each resident scene."""

    def __init__(
        self,
        embodiment: Embodiment,
        camera: Camera,
        sensors: Collection[str],
        worker_count: int | None,
        navmesh_builder: NavmeshBuilder,
    ) -> None:
        require_habitat()
        max_scene_count = worker_count or min(
            max(get_usable_core_count(), _MIN_DEFAULT_WORKER_COUNT), _MAX_DEFAULT_WORKER_COUNT
        )
        self._loader = HabitatSceneLoader(camera, sensors, max_scene_count) if sensors else None
        self._pathfinder = PathfinderWorker()
        super().__init__(embodiment, navmesh_builder, self._loader)

    def render(
        self,
        scene_indices: np.ndarray,
        positions: np.ndarray,
        yaws: np.ndarray,
        objects: ObjectInstances | None,
    ) -> dict[str, np.ndarray]:
        if not self._loader:
            return {}
        self.scene_pool.load_scenes(scene_indices.tolist())
        return self._loader.render_frames(scene_indices, positions, yaws, objects)

    def move_along_navmesh(
        self, scene_indices: np.ndarray, starts: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        # The challenges used `try_step_no_sliding` of habitat-sim 0.3.3. That of 0.3.4 sometimes slides, and
        # 0.3.4 reports its version as 0.3.3.
        if not self.embodiment.sliding:
            return super().move_along_navmesh(scene_indices, starts, targets)
        return self._pathfinder.move_along_navmesh(self._get_navmesh_paths(scene_indices), starts, targets)

    def find_paths(self, scene_indices: np.ndarray, starts: np.ndarray, goals: np.ndarray) -> PathResult:
        navmesh_paths = self._get_navmesh_paths(scene_indices)
        return self._pathfinder.find_paths(navmesh_paths, starts, goals, self.embodiment.forward_step_m)

    def close(self) -> None:
        self._pathfinder.close()
        if self._loader:
            self._loader.close()

    def _get_navmesh_paths(self, scene_indices: np.ndarray) -> list[Path]:
        return [self.scene_pool.navmesh_paths[scene_index] for scene_index in scene_indices]
