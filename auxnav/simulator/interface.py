"""The batched interface between a navigation task and a simulator backend.

Positions are (N, 3) arrays in meters, in Habitat's world frame (+Y is up). Yaws are (N,) angles in radians,
counterclockwise from -Z.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from auxnav.common.array_namespace import Array

if TYPE_CHECKING:
    from auxnav.simulator.scene_pool import ScenePool


class PathResult(NamedTuple):
    distances_m: Array  # (N,) geodesic distances; infinite where no path exists
    waypoints: Array  # (N, 3): the point one forward step along each path


class ObjectModel(NamedTuple):
    """The appearance of an object that a task adds to scenes: an upright cylinder, centered on its origin."""

    radius_m: float
    height_m: float
    color: tuple[float, float, float]  # RGB, from 0 to 1


class ObjectInstances(NamedTuple):
    """Up to K objects in each of N environments. They are rendered, but do not block movement."""

    models: tuple[ObjectModel, ...]
    model_ids: Array  # (N, K) indices into `models`; -1 marks padding
    positions: Array  # (N, K, 3)
    brightness: Array  # (N,) factors on the objects' lighting; 1 is Habitat's default

    def select_rows(self, rows: Array) -> ObjectInstances:
        return ObjectInstances(self.models, self.model_ids[rows], self.positions[rows], self.brightness[rows])


class OccupancyGrid(NamedTuple):
    origin: np.ndarray  # (2,): the minimum world x and z of cell (0, 0)
    is_navigable: np.ndarray  # (X, Z) bool


class Simulator(Protocol):
    """Navmesh queries and rendering for one embodiment and camera. A simulator stores no agent state.

    `scene_indices` is (N,), from `scene_pool.register_scenes`. The builtin backend also accepts CUDA tensors:
    it then returns CUDA tensors, and skips the rows whose scene index is `SKIPPED_SCENE`.
    """

    scene_pool: ScenePool

    def render(
        self, scene_indices: Array, positions: Array, yaws: Array, objects: ObjectInstances | None
    ) -> dict[str, Array]:
        """Return (N, H, W, 3) uint8 "rgb" and (N, H, W, 1) normalized "depth", for the enabled sensors.

        For CUDA tensors the scenes must be resident. Otherwise they are loaded on demand.
        """

    def set_pixel_stride(self, stride: int) -> None:
        """Allow `render` to return only `image[stride // 2 :: stride, stride // 2 :: stride]`."""

    def set_enabled_sensors(self, sensors: Collection[str]) -> None:
        """Allow `render` to return only `sensors`, a subset of those that the simulator was opened with."""

    def move_along_navmesh(self, scene_indices: Array, starts: Array, targets: Array) -> Array:
        """Return the positions that agents reach when they move from `starts` toward `targets`."""

    def find_paths(self, scene_indices: Array, starts: Array, goals: Array) -> PathResult:
        """Compute Habitat's geodesics from `starts` to `goals`. They are not symmetric."""

    def snap_points(self, scene_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the nearest navigable points, or NaN where none is within 2 m in XZ and 4 m in Y."""

    def build_occupancy_grid(self, scene_index: int, height_m: float, cell_size_m: float) -> OccupancyGrid:
        """Rasterize the navmesh of the floor near `height_m`."""

    def get_navmesh_triangles(self, scene_index: int) -> np.ndarray:
        """Return the (T, 3, 3) vertices of the navmesh's triangles, on all floors."""

    def find_path_points(self, scene_index: int, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Return the (P, 3) polyline of one geodesic, which is empty if no path exists."""

    def close(self) -> None:
        """Terminate the backend's worker processes. A later call starts new ones."""
