"""Unbatched rendering and navmesh queries in one scene."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from auxnav.api.arguments import PathLike, check_integer
from auxnav.common.errors import ConfigError
from auxnav.common.paths import expand_user_path
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.recipe import DataSettings, SimulatorSettings
from auxnav.simulator.backends import open_simulator
from auxnav.simulator.navmesh.sampling import sample_navigable_points
from auxnav.simulator.scene_resolution import Scene
from auxnav.tasks.scene_episodes import check_episode_options, write_episodes

_MIN_CELL_SIZE_M = 0.01
_FLOOR_SAMPLE_COUNT = 255  # An odd count, so that the median height is that of one sample.


class TopDownMap(NamedTuple):
    """One floor from above, for `plt.imshow(top_down_map.is_navigable, extent=top_down_map.extent)`."""

    is_navigable: np.ndarray  # (Z, X) bool: rows follow the world's z, and columns its x
    extent: tuple[float, float, float, float]  # in meters: minimum x, maximum x, maximum z, minimum z


class NavigableScene:
    """The result of `auxnav.load_scene`.

    A position is (x, y, z) in meters in Habitat's world frame, with +Y up, at the agent's base.
    """

    def __init__(
        self,
        scene: Scene,
        edition: Edition,
        camera: Camera,
        sensors: Collection[str],
        settings: SimulatorSettings,
    ) -> None:
        self.path = scene.path
        self.edition = edition
        self.camera = camera
        self._scene = scene
        self._simulator = open_simulator(settings, edition, camera, sensors)
        self._scene_indices = self._simulator.scene_pool.register_scenes([scene])
        self._scene_index = int(self._scene_indices[0])

    def render(self, position: ArrayLike, yaw: float = 0.0) -> dict[str, np.ndarray]:
        """Return the images of an agent at `position`, turned left from -Z by `yaw` radians.

        "rgb" is (H, W, 3) uint8. "depth" is (H, W, 1) float32, from 0 at `camera.min_depth` to 1 at
        `camera.max_depth`.
        """
        if not np.isfinite(yaw):
            raise ConfigError("render", f"`yaw` is {yaw!r}", "Pass an angle in radians.")
        positions = _convert_to_batch(position, "position")
        images = self._simulator.render(self._scene_indices, positions, np.array([yaw], float), None)
        return {sensor: batch[0] for sensor, batch in images.items()}

    def compute_geodesic_distance(self, start: ArrayLike, goal: ArrayLike) -> float:
        """Return Habitat's geodesic distance in meters, or infinity if no path exists."""
        starts = _convert_to_batch(start, "start")
        goals = _convert_to_batch(goal, "goal")
        return float(self._simulator.find_paths(self._scene_indices, starts, goals).distances_m[0])

    def find_shortest_path(self, start: ArrayLike, goal: ArrayLike) -> np.ndarray:
        """Return the (P, 3) polyline of the geodesic, which is empty if no path exists."""
        (start_position,) = _convert_to_batch(start, "start")
        (goal_position,) = _convert_to_batch(goal, "goal")
        return self._simulator.find_path_points(self._scene_index, start_position, goal_position)

    def snap_point(self, point: ArrayLike) -> np.ndarray:
        """Return the nearest navigable position, or NaN if none is within 2 m in XZ and 4 m in Y."""
        return self._simulator.snap_points(self._scene_indices, _convert_to_batch(point, "point"))[0]

    def sample_points(self, count: int, seed: int = 0) -> np.ndarray:
        """Return (count, 3) navigable positions, uniform by area over all floors."""
        check_integer("sample_points", "count", count, minimum=1)
        check_integer("sample_points", "seed", seed, minimum=0)
        navmesh = self._simulator.scene_pool.navmeshes.meshes[self._scene_index]
        points, _ = sample_navigable_points(navmesh, count, np.random.default_rng(seed))
        return points

    def build_top_down_map(self, height_m: float | None = None, cell_size_m: float = 0.05) -> TopDownMap:
        """Rasterize the floor near `height_m`. The default is the median height of the navigable area."""
        if not cell_size_m >= _MIN_CELL_SIZE_M:
            hint = f"Pass at least {_MIN_CELL_SIZE_M}."
            raise ConfigError("build_top_down_map", f"`cell_size_m` is {cell_size_m!r}", hint)
        if height_m is None:
            height_m = float(np.median(self.sample_points(_FLOOR_SAMPLE_COUNT)[:, 1]))
        grid = self._simulator.build_occupancy_grid(self._scene_index, height_m, cell_size_m)
        if not grid.is_navigable.any():
            hint = "Pass the y of a navigable position, such as one from `sample_points`."
            raise ConfigError(
                "build_top_down_map", f"the scene has no floor near `height_m`, {height_m!r}", hint
            )
        min_x, min_z = grid.origin.tolist()
        max_x, max_z = (grid.origin + np.array(grid.is_navigable.shape) * cell_size_m).tolist()
        return TopDownMap(grid.is_navigable.T, (min_x, max_x, max_z, min_z))

    def write_episodes(self, path: PathLike, count: int = 100, seed: int = 0) -> Path:
        """Sample `count` episodes into a new Habitat episode file, as `auxnav data episodes` does."""
        check_integer("write_episodes", "count", count, minimum=1)
        check_integer("write_episodes", "seed", seed, minimum=0)
        output_path = expand_user_path(Path(path))
        check_episode_options(output_path, self.edition, cross_floor_fraction=0)
        scenes_directory = Path(DataSettings().scenes)
        write_episodes(
            [self._scene], scenes_directory, self.edition, count, seed, output_path, indoor_only=True
        )
        return output_path


def _convert_to_batch(position: ArrayLike, parameter_name: str) -> np.ndarray:
    """Return one position as a (1, 3) float32 array."""
    values = np.asarray(position, np.float32)
    if values.shape != (3,) or not np.isfinite(values).all():
        raise ConfigError(parameter_name, f"expected a finite (x, y, z), got {position!r}", "Pass 3 numbers.")
    return values[None]
