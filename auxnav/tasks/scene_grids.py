"""Top-down occupancy grids of all floors of an environment's scenes, packed for batched lookup."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from auxnav.common.array_namespace import Device
from auxnav.simulator.array_backend import to_device
from auxnav.simulator.interface import Simulator
from auxnav.tasks.episodes import Episodes

CELL_SIZE_M = 0.1
_LEVEL_HEIGHT_M = 0.5
_BITS_PER_BYTE = 8


class _SceneGrid(NamedTuple):
    origin: np.ndarray  # (3,): the world x and z of the first cell's corner, and the y of level 0.
    shape: tuple[int, int, int]  # The cell count along x, the level count, and the cell count along z.
    bits: np.ndarray  # uint8: the flattened grid, with the least significant bit first. 1 is navigable.


class SceneGrids:
    """Stores one bit for each cell and level of a scene, without padding scenes to a common size.

    A level is the navmesh within 0.75 m of a height. Levels are `_LEVEL_HEIGHT_M` apart, so they overlap.
    """

    def __init__(self, simulator: Simulator, device: Device) -> None:
        self._simulator = simulator
        self._device = device
        self._episodes: Episodes | None = None
        self._grids: dict[int, _SceneGrid] = {}

    def load_grids(self, episodes: Episodes) -> None:
        """Keep the grids of the scenes of `episodes`, and free the others.

        This may be called inside a step that a CUDA graph captures. A change of `episodes` invalidates the
        graph, so the upload happens in the eager warm-up call.
        """
        if episodes is self._episodes:
            return
        scene_pool = self._simulator.scene_pool
        self._grids = {
            index: self._grids.get(index) or _rasterize_scene(self._simulator, index)
            for index in scene_pool.register_scenes(episodes.scene_list).tolist()
        }
        scene_count = len(scene_pool.scenes)
        origins = np.zeros((scene_count, 3), np.float32)
        shapes = np.zeros((scene_count, 3), np.int64)
        byte_offsets = np.zeros(scene_count, np.int64)
        byte_count = 0
        for index, grid in self._grids.items():
            origins[index] = grid.origin
            shapes[index] = grid.shape
            byte_offsets[index] = byte_count
            byte_count += len(grid.bits)
        self._origins = self._upload_array(origins)
        self._shapes = self._upload_array(shapes)
        self._byte_offsets = self._upload_array(byte_offsets)
        self._bits = self._upload_array(np.concatenate([grid.bits for grid in self._grids.values()]))
        self._episodes = episodes

    def sample_occupancy(self, scene_indices: Tensor, points: Tensor) -> Tensor:
        """Return the (N, P) mask of the (N, P, 3) world-frame `points` whose cell is not navigable."""
        x_m, y_m, z_m = (points - self._origins[scene_indices, None]).unbind(-1)
        x_count, level_count, z_count = self._shapes[scene_indices, None].unbind(-1)
        x = (x_m / CELL_SIZE_M).floor()
        level = (y_m / _LEVEL_HEIGHT_M).round()
        z = (z_m / CELL_SIZE_M).floor()
        is_inside = (x >= 0) & (x < x_count) & (level >= 0) & (level < level_count) & (z >= 0) & (z < z_count)
        bit_indices = torch.where(is_inside, (x.long() * level_count + level.long()) * z_count + z.long(), 0)
        packed = self._bits[self._byte_offsets[scene_indices, None] + bit_indices // _BITS_PER_BYTE]
        is_navigable = (packed >> (bit_indices % _BITS_PER_BYTE)) & 1 == 1
        return ~(is_inside & is_navigable)

    def _upload_array(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array) if self._device is None else to_device(array, self._device)


def _rasterize_scene(simulator: Simulator, scene_index: int) -> _SceneGrid:
    heights_m = simulator.get_navmesh_triangles(scene_index)[..., 1]
    # One extra level at each end covers the points just above or below the navmesh.
    min_height_m = float(heights_m.min()) - _LEVEL_HEIGHT_M
    level_count = round((float(heights_m.max()) - min_height_m) / _LEVEL_HEIGHT_M) + 2
    levels = [
        simulator.build_occupancy_grid(scene_index, min_height_m + level * _LEVEL_HEIGHT_M, CELL_SIZE_M)
        for level in range(level_count)
    ]
    origin_x, origin_z = levels[0].origin
    is_navigable = np.stack([level.is_navigable for level in levels], 1)
    return _SceneGrid(
        np.array([origin_x, min_height_m, origin_z]),
        is_navigable.shape,
        np.packbits(is_navigable, axis=None, bitorder="little"),
    )
