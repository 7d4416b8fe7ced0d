"""The navmesh queries of the `Simulator` protocol, which both backends inherit."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from auxnav.common.array_namespace import Array
from auxnav.common.errors import SceneError, translate_read_errors
from auxnav.configs.edition import Embodiment
from auxnav.configs.task_spec import NavmeshBuilder
from auxnav.simulator.interface import OccupancyGrid, PathResult
from auxnav.simulator.navmesh.occupancy_grid import get_walkable_triangles, rasterize_occupancy_grid
from auxnav.simulator.scene_pool import SceneLoader, ScenePool


class NavmeshSimulator:
    """Implements `Simulator`, except for `render` and `close`."""

    def __init__(
        self, embodiment: Embodiment, navmesh_builder: NavmeshBuilder, loader: SceneLoader | None
    ) -> None:
        self.embodiment = embodiment
        self.scene_pool = ScenePool(embodiment, navmesh_builder, loader)
        self._navmeshes = self.scene_pool.navmeshes

    def set_pixel_stride(self, stride: int) -> None:
        """Ignore `stride`. A backend overrides this if it can render a subset of the pixels."""

    def set_enabled_sensors(self, sensors: Collection[str]) -> None:
        """Ignore `sensors`. A backend overrides this if it can skip a sensor."""

    def move_along_navmesh(self, scene_indices: Array, starts: Array, targets: Array) -> Array:
        return self._navmeshes.try_step(scene_indices, starts, targets, self.embodiment.sliding)

    def find_paths(self, scene_indices: Array, starts: Array, goals: Array) -> PathResult:
        return self._navmeshes.find_paths(
            scene_indices, starts, goals, lookahead_m=self.embodiment.forward_step_m
        )

    def snap_points(self, scene_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._navmeshes.snap_points(scene_indices, points)

    def build_occupancy_grid(self, scene_index: int, height_m: float, cell_size_m: float) -> OccupancyGrid:
        path = self.scene_pool.scenes[scene_index].path
        hint = "Check that the scene's units are meters."
        with translate_read_errors(path, "scene for a map", hint, error_type=SceneError):
            return rasterize_occupancy_grid(self._navmeshes.meshes[scene_index], height_m, cell_size_m)

    def get_navmesh_triangles(self, scene_index: int) -> np.ndarray:
        return get_walkable_triangles(self._navmeshes.meshes[scene_index])

    def find_path_points(self, scene_index: int, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return self._navmeshes.find_path_points(scene_index, start, goal)
