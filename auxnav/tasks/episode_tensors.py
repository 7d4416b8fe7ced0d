"""The numeric columns of `Episodes`, on the device where the simulation runs."""

from __future__ import annotations

from typing import NamedTuple

from auxnav.common.array_namespace import Array, Device
from auxnav.simulator.array_backend import get_device, make_range, to_device
from auxnav.simulator.interface import Simulator
from auxnav.tasks.episodes import Episodes


class EpisodeTensors(NamedTuple):
    """The fields are those of `Episodes`, except that `scene_indices` refer to the scene pool."""

    scene_indices: Array
    start_positions: Array
    start_yaws: Array
    stored_distances_m: Array
    goal_counts: Array
    object_positions: Array
    categories: Array
    goal_ids: Array

    def select_rows(self, rows: Array) -> EpisodeTensors:
        return EpisodeTensors(*(column[rows] for column in self))

    @property
    def goal_mask(self) -> Array:
        """(N, K), true for the objects that are goals."""
        object_indices = make_range(self.object_positions.shape[1], get_device(self.object_positions))
        return object_indices < self.goal_counts[:, None]


def build_episode_tensors(episodes: Episodes, simulator: Simulator, device: Device = None) -> EpisodeTensors:
    """Register the episodes' scenes with `simulator`, and copy the columns to `device`."""
    host_columns = EpisodeTensors(
        scene_indices=simulator.scene_pool.register_scenes(episodes.scene_list)[episodes.scene_indices],
        start_positions=episodes.start_positions,
        start_yaws=episodes.start_yaws,
        stored_distances_m=episodes.stored_distances_m,
        goal_counts=episodes.goal_counts,
        object_positions=episodes.object_positions,
        categories=episodes.categories,
        goal_ids=episodes.goal_ids,
    )
    return EpisodeTensors(*(to_device(column, device) for column in host_columns))
