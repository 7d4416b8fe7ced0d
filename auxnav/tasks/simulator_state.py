"""The view of the simulator from which a `CustomLabel` is computed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from auxnav.common.array_namespace import Array, is_on_host
from auxnav.common.coordinates import compute_forward_vectors, project_to_agent_frame, wrap_angle
from auxnav.simulator.array_backend import repeat_rows
from auxnav.tasks.scene_grids import SceneGrids

if TYPE_CHECKING:
    from auxnav.tasks.environment import BatchedNavigationEnv


class SimulatorState:
    """A read-only view of N environments at the time of their current observation.

    Every tensor is a copy on the simulator's device. Points are in meters in Habitat's world frame, where +Y
    is up. Arguments broadcast against each other, and their first axis is N, or 1 for all environments. Row
    `i` is evaluated in the scene of environment `i`.
    """

    def __init__(self, env: BatchedNavigationEnv) -> None:
        self._env = env
        self._grids = SceneGrids(env.simulator, env.device)

    @property
    def device(self) -> torch.device:
        return self._env.device or torch.device("cpu")

    @property
    def scene_paths(self) -> tuple[Path, ...]:
        """The scene files, in the order of `scene_index`."""
        return tuple(scene.path for scene in self._env.simulator.scene_pool.scenes)

    @property
    def scene_index(self) -> Tensor:
        """(N,) int64: each environment's index in `scene_paths`."""
        return _to_tensor(self._env.get_scene_indices(self._env.env_indices))

    @property
    def position(self) -> Tensor:
        """(N, 3) float32: the agent's base, on the navmesh."""
        return _to_tensor(self._env.position).clone()

    @property
    def yaw(self) -> Tensor:
        """(N,) float32: the heading in radians, counterclockwise from -Z, from -π to π."""
        return _to_tensor(wrap_angle(self._env.yaw)).float()

    @property
    def goal_position(self) -> Tensor:
        """(N, 3) float32: the current goal."""
        return _to_tensor(self._env.get_goal_positions(self._env.env_indices)).float()

    def transform_to_world_frame(self, forward_m: Tensor | float, right_m: Tensor | float) -> Tensor:
        """Return the (N, ..., 3) points at these (N, ...) offsets from the agent, at the agent's height."""
        offsets_m = [
            value if isinstance(value, Tensor) else torch.full((1,), value, device=self.device)
            for value in (forward_m, right_m)
        ]
        forward, right = (
            self._expand_rows(value)[..., None] for value in torch.broadcast_tensors(*offsets_m)
        )
        position = _insert_axes(self.position, forward.ndim)
        forward_axis = _insert_axes(compute_forward_vectors(self.yaw), forward.ndim)
        right_axis = _insert_axes(compute_forward_vectors(self.yaw - torch.pi / 2), forward.ndim)
        return position + forward * forward_axis + right * right_axis

    def transform_to_agent_frame(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, ...) forward and right offsets from the agent of the (N, ..., 3) `points`."""
        offsets = self._expand_points(points) - _insert_axes(self.position, points.ndim)
        return project_to_agent_frame(offsets, _insert_axes(self.yaw[:, None], points.ndim)[..., 0])

    def sample_occupancy(self, points: Tensor) -> Tensor:
        """Return the (N, ...) mask of the (N, ..., 3) `points` at which the agent cannot stand.

        This reads a top-down grid of the navmesh with 0.1 m cells, on the floor at each point's height. It is
        much faster than the navmesh queries. Points outside the scene, and NaN, are occupied.
        """
        points = self._expand_points(points)
        self._grids.load_grids(self._env.episodes)
        is_occupied = self._grids.sample_occupancy(self.scene_index, points.reshape(len(points), -1, 3))
        return is_occupied.reshape(points.shape[:-1])

    def snap_points(self, points: Tensor) -> Tensor:
        """Return the navigable points nearest to the (N, ..., 3) `points`, or NaN if none is within 2 m."""
        shape, arguments = self._flatten_query(points)
        return _to_tensor(self._env.simulator.snap_points(*arguments)).reshape(shape)

    def compute_geodesic_distances(self, starts: Tensor, goals: Tensor) -> Tensor:
        """Return the (N, ...) shortest path lengths from `starts` to `goals`, or infinity without a path."""
        shape, arguments = self._flatten_query(starts, goals)
        return _to_tensor(self._env.simulator.find_paths(*arguments).distances_m).reshape(shape[:-1])

    def move_along_navmesh(self, starts: Tensor, targets: Tensor) -> Tensor:
        """Return the (N, ..., 3) ends of moves from `starts` toward `targets`, with the edition's sliding."""
        shape, arguments = self._flatten_query(starts, targets)
        return _to_tensor(self._env.simulator.move_along_navmesh(*arguments)).reshape(shape)

    def _expand_rows(self, values: Tensor) -> Tensor:
        env_count = len(self._env.env_indices)
        if values.ndim and len(values) not in (1, env_count):
            raise ValueError(
                f"an argument has the shape {tuple(values.shape)}, whose first axis is neither 1 nor the "
                f"environment count, {env_count}"
            )
        return values.expand(env_count, *values.shape[1:])

    def _expand_points(self, points: Tensor) -> Tensor:
        if points.ndim < 2 or points.shape[-1] != 3:
            raise ValueError(f"points must have the shape (N, ..., 3), not {tuple(points.shape)}")
        return self._expand_rows(points.detach().float())

    def _flatten_query(self, *point_sets: Tensor) -> tuple[torch.Size, list[Array]]:
        """Return the broadcast shape, and the simulator's arguments: scene indices, then (M, 3) points."""
        if len({points.ndim for points in point_sets}) > 1:  # Broadcasting would misalign the first axes.
            shapes = " and ".join(str(tuple(points.shape)) for points in point_sets)
            raise ValueError(f"both sets of points must have the same number of axes, not {shapes}")
        expanded = torch.broadcast_tensors(*map(self._expand_points, point_sets))
        shape = expanded[0].shape
        arguments = [repeat_rows(self.scene_index, shape[1:-1].numel())]
        arguments += [points.reshape(-1, 3) for points in expanded]
        return shape, [tensor.numpy() if self._env.device is None else tensor for tensor in arguments]


def _to_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array) if is_on_host(array) else array


def _insert_axes(rows: Tensor, axis_count: int) -> Tensor:
    """Return (N, C) `rows` as (N, 1, ..., 1, C), with `axis_count` axes."""
    return rows.reshape(len(rows), *[1] * (axis_count - 2), -1)
