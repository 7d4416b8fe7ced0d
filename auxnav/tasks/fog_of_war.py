"""The fog of war: which map cells and which objects an episode has revealed.

Map cells are 0.8 m wide, too coarse to distinguish a door from a thin wall. Rays are therefore cast on an
occupancy grid of the navmesh that is eight times finer, and reveal the map cells that they cross.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from auxnav.common.array_namespace import Array, get_array_namespace
from auxnav.common.coordinates import project_to_agent_frame
from auxnav.configs.constants import MAP_CELL_SIZE_M, ORACLE_MAP_SIZE
from auxnav.configs.edition import Camera
from auxnav.configs.sensors import CameraProjection, denormalize_depth
from auxnav.simulator.array_backend import (
    Mask,
    assign_masked,
    cast_array,
    get_device,
    make_range,
    make_zeros,
    to_device,
)
from auxnav.simulator.interface import Simulator
from auxnav.tasks.episode_tensors import EpisodeTensors
from auxnav.tasks.episodes import NO_CATEGORY, Episodes
from auxnav.tasks.fog_of_war_kernels import (
    BLOCKED,
    FINE_CELLS_PER_MAP_CELL,
    NAVIGABLE,
    OUTSIDE,
    VISIBILITY_RANGE_M,
    cast_visibility_rays,
    crop_oracle_maps,
)

_LEVEL_HEIGHT_M = 0.5  # Episodes whose start heights round to the same multiple of this share a map.
_MAX_OBJECT_HEIGHT_OFFSET_M = 2 * _LEVEL_HEIGHT_M  # From the start. Other objects are on another floor.
_MIN_NAVIGABLE_FRACTION = 0.5  # Of a navigable map cell's fine cells.
_DETECTION_HEIGHT_M = 0.5  # Of the point on an object that is looked up in the depth image.
_DETECTION_TOLERANCE_RADII = 1.5
_MIN_PROJECTION_DEPTH_M = 0.01
_FLOOR_CACHE_SIZE = 256


class _FloorMap(NamedTuple):
    origin: np.ndarray  # The world x and z of the first cell's corner.
    fine_grid: np.ndarray  # True where navigable.
    occupancy: np.ndarray  # The state of each map cell.


class FogOfWar:
    """Tracks the visibility state of E environments, whose maps are X × Z cells and have K objects.

    Attributes:
        is_cell_revealed: (E, X, Z).
        is_object_hit_by_ray: (E, K). Rays stop at the navmesh's boundary, and thus at furniture.
        is_object_seen: (E, K). The objects that were hit by a ray or detected in a depth image.
    """

    def __init__(self, simulator: Simulator, episode_index: Array) -> None:
        """`episode_index` is the environment's own (E,) array, which it updates in place."""
        self._simulator = simulator
        self._episode_index = episode_index
        self._device = get_device(episode_index)
        self._get_floor_map = lru_cache(_FLOOR_CACHE_SIZE)(partial(_build_floor_map, simulator))
        self.is_cell_revealed = make_zeros((len(episode_index), 0, 0), bool, self._device)
        self.is_object_hit_by_ray = make_zeros((len(episode_index), 0), bool, self._device)
        self.is_object_seen = make_zeros((len(episode_index), 0), bool, self._device)

    def set_episodes(self, episodes: Episodes, episode_tensors: EpisodeTensors) -> None:
        """Build the maps of the floors on which `episodes` start. Running episodes keep their state."""
        levels = np.rint(episodes.start_positions[:, 1] / _LEVEL_HEIGHT_M)
        floor_keys = np.column_stack([episodes.scene_indices, levels]).astype(int)
        unique_keys, floor_indices = np.unique(floor_keys, axis=0, return_inverse=True)
        simulator_indices = self._simulator.scene_pool.register_scenes(episodes.scene_list).tolist()
        floors = [
            self._get_floor_map(simulator_indices[index], level) for index, level in unique_keys.tolist()
        ]
        shape = np.max(
            [self.is_cell_revealed.shape[1:], *(floor.occupancy.shape for floor in floors)], axis=0
        )
        fine_grids = [_pad_rows(floor.fine_grid[None], shape * FINE_CELLS_PER_MAP_CELL) for floor in floors]
        occupancy = [_pad_rows(floor.occupancy[None], shape) for floor in floors]

        self._episode_tensors = episode_tensors
        self._episode_floor_indices = to_device(floor_indices.ravel(), self._device)
        self._fine_grids = to_device(np.concatenate(fine_grids), self._device)
        self._occupancy = to_device(np.concatenate(occupancy), self._device)
        self._origins = to_device(np.array([floor.origin for floor in floors]), self._device)
        self.is_cell_revealed = _pad_rows(self.is_cell_revealed, shape)
        self.is_object_hit_by_ray = _pad_rows(self.is_object_hit_by_ray, [episodes.object_capacity])
        self.is_object_seen = _pad_rows(self.is_object_seen, [episodes.object_capacity])

    def start_episodes(self, env_indices: Array, reset_mask: Mask, positions: Array, yaws: Array) -> None:
        for array in (self.is_cell_revealed, self.is_object_hit_by_ray, self.is_object_seen):
            assign_masked(array, env_indices, reset_mask, False)
        # The rows outside `reset_mask` have not moved since their last update, so they do not change.
        self.update_visibility(env_indices, positions, yaws)

    def update_visibility(self, env_indices: Array, positions: Array, yaws: Array) -> Array:
        """Cast the rays, and return the (N,) numbers of newly revealed navigable cells, as float64."""
        counts = make_zeros(len(env_indices), float, self._device)
        arguments = self._build_kernel_arguments(env_indices, positions, yaws)
        cast_visibility_rays(self._device, len(env_indices), self._fine_grids, *arguments, counts)
        self.is_object_seen |= self.is_object_hit_by_ray
        return counts

    def detect_objects_in_depth(
        self, env_indices: Array, positions: Array, yaws: Array, depth: Array, camera: Camera, radius_m: float
    ) -> None:
        """Mark an object as seen if the normalized (N, H, W, 1) `depth` at its pixel matches its distance."""
        xp = get_array_namespace(env_indices)
        offsets = (
            self._episode_tensors.object_positions[self._episode_index[env_indices]] - positions[:, None]
        )
        forward_m, right_m = project_to_agent_frame(offsets, yaws[:, None])
        below_camera_m = camera.mount_height_m - _DETECTION_HEIGHT_M - offsets[..., 1]
        projection = CameraProjection(camera)
        forward_m, below_camera_m = projection.rotate_to_camera_axes(forward_m, below_camera_m)
        pixels_per_meter = projection.compute_pixels_per_meter(forward_m.clip(min=_MIN_PROJECTION_DEPTH_M))
        columns = projection.project_columns(right_m, pixels_per_meter)
        rows = projection.project_rows(below_camera_m, pixels_per_meter)
        is_in_image = (columns >= 0) & (columns < camera.width) & (rows >= 0) & (rows < camera.height)

        image_indices = make_range(len(env_indices), self._device)[:, None]
        row_indices = cast_array(xp.where(is_in_image, rows, 0), int)
        column_indices = cast_array(xp.where(is_in_image, columns, 0), int)
        pixel_depths = depth[..., 0][image_indices, row_indices, column_indices]
        depths_m = denormalize_depth(pixel_depths, camera, keep_zero=False)
        matches_depth = abs(depths_m - forward_m) < _DETECTION_TOLERANCE_RADII * radius_m
        is_in_range = (forward_m > 0) & (forward_m < VISIBILITY_RANGE_M)
        self.is_object_seen[env_indices] |= is_in_image & matches_depth & is_in_range

    def get_unexplored_cells(self, env_indices: Array) -> Array:
        """Return the (N, X, Z) mask of the navigable cells that have not been revealed."""
        is_navigable = self._occupancy[self._get_floor_indices(env_indices)] == NAVIGABLE
        return is_navigable & ~self.is_cell_revealed[env_indices]

    def get_map_origins(self, env_indices: Array) -> Array:
        """Return the (N, 2) world x and z of the corner of each map's first cell."""
        return self._origins[self._get_floor_indices(env_indices)]

    def render_oracle_map(self, env_indices: Array, positions: Array, yaws: Array) -> Array:
        """Return (N, ORACLE_MAP_SIZE, ORACLE_MAP_SIZE, 3) windows, centered on the agent with its heading up.

        The channels are: the cell state; 0, or 1 + the goal id of an object; and 0 if the cell is hidden,
        1 if it is revealed and empty, or 2 + the goal id of an object that a ray has hit.
        """
        windows = make_zeros((len(env_indices), ORACLE_MAP_SIZE, ORACLE_MAP_SIZE, 3), np.uint8, self._device)
        arguments = self._build_kernel_arguments(env_indices, positions, yaws)
        crop_oracle_maps(self._device, len(env_indices) * ORACLE_MAP_SIZE, *arguments, windows)
        return windows

    def _get_floor_indices(self, env_indices: Array) -> Array:
        return self._episode_floor_indices[self._episode_index[env_indices]]

    def _build_kernel_arguments(self, env_indices: Array, positions: Array, yaws: Array) -> tuple[Array, ...]:
        """Return the arguments from `occupancy` to `objects` that both kernels take."""
        xp = get_array_namespace(env_indices)
        episodes = self._episode_tensors.select_rows(self._episode_index[env_indices])
        origins = self.get_map_origins(env_indices)
        poses = xp.column_stack([(positions[:, ::2] - origins) / MAP_CELL_SIZE_M, yaws])
        object_cells = (episodes.object_positions[..., ::2] - origins[:, None]) / MAP_CELL_SIZE_M
        height_offsets_m = abs(episodes.object_positions[..., 1] - episodes.start_positions[:, 1:2])
        is_on_other_floor = height_offsets_m > _MAX_OBJECT_HEIGHT_OFFSET_M
        goal_ids = xp.where(is_on_other_floor, NO_CATEGORY, cast_array(episodes.goal_ids, float))
        return (
            self._occupancy,
            self.is_cell_revealed,
            self.is_object_hit_by_ray,
            cast_array(env_indices, int),
            self._get_floor_indices(env_indices),
            cast_array(poses, float),
            cast_array(xp.dstack([object_cells, goal_ids]), float),
        )


def _build_floor_map(simulator: Simulator, scene_index: int, level: int) -> _FloorMap:
    factor = FINE_CELLS_PER_MAP_CELL
    origin, is_navigable = simulator.build_occupancy_grid(
        scene_index, level * _LEVEL_HEIGHT_M, MAP_CELL_SIZE_M / factor
    )
    fine_grid = np.pad(is_navigable, [(0, -length % factor) for length in is_navigable.shape])
    fractions = fine_grid.reshape(len(fine_grid) // factor, factor, -1, factor).mean((1, 3))
    occupancy = np.select(
        [fractions >= _MIN_NAVIGABLE_FRACTION, fractions > 0], [NAVIGABLE, BLOCKED], OUTSIDE
    )
    return _FloorMap(origin, fine_grid, occupancy.astype(np.uint8))


def _pad_rows(array: Array, row_shape: Iterable[int]) -> Array:
    """Return a copy of `array` in which each row is zero-padded to `row_shape`."""
    dtype_name = str(array.dtype).removeprefix("torch.")
    padded = make_zeros((len(array), *map(int, row_shape)), dtype_name, get_device(array))
    padded[tuple(map(slice, array.shape))] = array
    return padded
