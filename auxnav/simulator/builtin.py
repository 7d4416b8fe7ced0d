"""The `builtin` backend."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import Future
from functools import partial

from auxnav.common.allocator import release_freed_memory
from auxnav.common.array_namespace import Array, is_on_host
from auxnav.configs.edition import Camera, Embodiment
from auxnav.configs.recipe import SimulatorSettings
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.base import NavmeshSimulator
from auxnav.simulator.interface import ObjectInstances
from auxnav.simulator.render.mip_selection import get_min_pixel_size
from auxnav.simulator.render.renderer import Renderer
from auxnav.simulator.render.scene_loader import PreparedScene, check_scene, prepare_scene
from auxnav.simulator.scene_resolution import Scene
from auxnav.simulator.worker import Worker

_MIN_RELEASED_BYTES = 16 << 20  # Below this, the page faults after a release cost more than it saves.


class BuiltinSceneLoader:
    """A `SceneLoader` that decodes scenes into `renderer`, within `settings.memory_gib`."""

    def __init__(
        self, renderer: Renderer, needs_rgb: bool, min_pixel_size_m: float, settings: SimulatorSettings
    ) -> None:
        self.renderer = renderer
        self._needs_rgb = needs_rgb
        self._min_pixel_size_m = min_pixel_size_m
        self._has_flat_lighting = settings.lighting == "flat"
        self._memory_limit_bytes = settings.memory_gib * 2**30
        self._bytes_by_scene_index: dict[int, int] = {}
        self.max_scene_bytes = 0  # The estimate for a scene that has not been loaded.
        # A thread would contend with the training loop for the GIL.
        self._worker = Worker("the scene loader")
        self._prefetch_futures: dict[int, Future[PreparedScene]] = {}

    def check_scene(self, scene: Scene) -> None:
        check_scene(scene, self._needs_rgb, self._has_flat_lighting)

    def load_scene(self, scene_index: int, scene: Scene) -> None:
        future = self._prefetch_futures.pop(scene_index, None)
        prepared_scene = future.result() if future else self._bind_prepare_scene(scene)()
        self.renderer.add_scene(scene_index, *prepared_scene)
        size_bytes = sum(array.nbytes for component in prepared_scene for array in component)
        self._bytes_by_scene_index[scene_index] = size_bytes
        self.max_scene_bytes = max(self.max_scene_bytes, size_bytes)

    def prefetch_scene(self, scene_index: int, scene: Scene) -> bool:
        if not self._has_memory_for(scene_count=1):
            return False
        self._prefetch_futures[scene_index] = self._worker.submit_call(
            scene.path, self._bind_prepare_scene(scene)
        )
        return True

    def unload_scenes(self, scene_indices: Collection[int]) -> None:
        evicted_bytes = 0
        for scene_index in scene_indices:
            self._prefetch_futures.pop(scene_index, None)
            if scene_index in self._bytes_by_scene_index:
                self.renderer.remove_scene(scene_index)
                evicted_bytes += self._bytes_by_scene_index.pop(scene_index)
        # Prefetched scenes are allocated by another thread, which cannot reuse this thread's heap.
        if evicted_bytes >= _MIN_RELEASED_BYTES:
            release_freed_memory()

    def has_capacity(self, resident_count: int) -> bool:
        return self._has_memory_for(scene_count=2)

    def close(self) -> None:
        self._worker.close()
        self._prefetch_futures.clear()

    def _has_memory_for(self, scene_count: int) -> bool:
        resident_bytes = sum(self._bytes_by_scene_index.values())
        return resident_bytes + scene_count * self.max_scene_bytes <= self._memory_limit_bytes

    def _bind_prepare_scene(self, scene: Scene) -> partial[PreparedScene]:
        """Return a picklable call of `prepare_scene`, which runs in this process or in the worker."""
        return partial(prepare_scene, scene, self._needs_rgb, self._min_pixel_size_m, self._has_flat_lighting)


class BuiltinSimulator(NavmeshSimulator):
    """A `Simulator` in numba. With no `sensors`, it reads only the scenes' navmeshes."""

    def __init__(
        self,
        embodiment: Embodiment,
        camera: Camera,
        sensors: Collection[str],
        settings: SimulatorSettings,
        is_downscaled: bool,
        navmesh_builder: NavmeshBuilder,
    ) -> None:
        """`is_downscaled` is true if `camera` is smaller than the edition's, so that mip levels can drop."""
        self._loader = None
        if sensors:
            min_pixel_size_m = get_min_pixel_size(embodiment, camera, is_downscaled)
            renderer = Renderer(camera, sensors)
            self._loader = BuiltinSceneLoader(renderer, "rgb" in sensors, min_pixel_size_m, settings)
        super().__init__(embodiment, navmesh_builder, self._loader)

    @property
    def max_scene_bytes(self) -> int:
        """The size of the largest scene that has been resident, or 0 without image sensors."""
        return self._loader.max_scene_bytes if self._loader else 0

    def render(
        self, scene_indices: Array, positions: Array, yaws: Array, objects: ObjectInstances | None
    ) -> dict[str, Array]:
        if not self._loader:
            return {}
        if is_on_host(scene_indices):
            self.scene_pool.load_scenes(scene_indices.tolist())
        return self._loader.renderer.render(scene_indices, positions, yaws, objects)

    def set_pixel_stride(self, stride: int) -> None:
        if self._loader:
            self._loader.renderer.set_pixel_stride(stride)

    def set_enabled_sensors(self, sensors: Collection[str]) -> None:
        if self._loader:
            self._loader.renderer.set_enabled_sensors(sensors)

    def close(self) -> None:
        if self._loader:
            self._loader.close()
