"""An occupancy grid with goal estimates and frontier exploration, built from the agent's depth and pose.

A distance field leads to the goal if it has been detected, and otherwise to the nearest large unexplored
region. The policy reads the field along a fan of rays, and learns how closely to follow it.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.localization import transform_to_agent_frame, transform_to_episode_frame
from auxnav.agent.maps.base import MapUpdate, SpatialMap
from auxnav.agent.maps.depth_scan import (
    NO_OBSTACLE_RANGE_M,
    SURFACE_OFFSET_M,
    DepthScanner,
    compute_column_slopes,
)
from auxnav.agent.maps.distance_field import (
    MAX_VALUE,
    MIN_VALUE,
    STRAIGHT_COST,
    compute_erosion_depth,
    propagate_values,
)
from auxnav.agent.maps.goal_detector import MAX_DETECTION_RANGE_M, GoalDetector
from auxnav.agent.maps.readout import SCAN_SECTOR_COUNT, RayFan, ScanDownsampler, build_readout_encoder
from auxnav.agent.maps.rolling_grid import RollingGrid
from auxnav.agent.onnx_ops import cast_bytes_for_arithmetic
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.constants import FORWARD
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.sensors import denormalize_depth

UNEXPLORED, FREE, OCCUPIED, VISITED = range(
    4
)  # Cell states. A cell's state never decreases until it expires.
GRID = RollingGrid(cell_size_m=0.25, size=416, window_size=64)
_METERS_PER_COST = GRID.cell_size_m / STRAIGHT_COST
_MOVE_COUNT = 56  # The extent of the distance field, in cells.

_FREE_SPACE_RANGE_M = 6.0
_FREE_SPACE_RAY_COUNT = 32
_CONTACT_DISTANCE_M = 0.2
_MIN_STEP_DISPLACEMENT_M = 0.01

# An unexplored cell's seed value increases with its erosion depth, so that small regions are ignored.
_MIN_FRONTIER_DEPTH = 2
_MAX_FRONTIER_DEPTH = 4
_VALUE_PER_FRONTIER_DEPTH = 10

_MIN_DETECTION_LOGIT = 1.5
_SURFACE_TO_AXIS_IN_RADII = 0.8  # The mean depth of a cylinder's axis behind its visible surface.
_MIN_DETECTION_RANGE_M = 0.1
_GOAL_MARKER_RADIUS_M = 1.5 * GRID.cell_size_m

_RAY_COUNT = 24
_RAY_SAMPLE_COUNT = 12
_RAY_SPACING_M = 0.15
_PROGRESS_SAMPLE_INDICES = (1, 3, 7, 11)
_GOAL_FEATURE_COUNT = 10


class OccupancyMap(SpatialMap):
    """A goal estimate is (forward_m, right_m, logit) in the episode frame. A logit of 0 means undetected."""

    output_size = 128
    plans_on_one_floor = True

    def __init__(self, camera: Camera, edition: Edition) -> None:
        super().__init__()
        self._camera = camera
        self._goal_categories = edition.task_spec.goal_categories
        self._cylinder_radius_m = edition.cylinder_radius
        self.goal_detector = None
        if edition.task_spec.has_object_goals:
            self.goal_detector = GoalDetector(camera, edition.cylinder_radius, len(self._goal_categories))
        self._depth_scanner = DepthScanner(camera, edition.embodiment)
        self._scan_downsampler = ScanDownsampler(camera.width)
        self._ray_fan = RayFan(_RAY_COUNT, _RAY_SAMPLE_COUNT, _RAY_SPACING_M)

        right_slopes = compute_column_slopes(camera, camera.width)
        # For each column's nearest obstacle, each column's farthest, and a contact straight ahead.
        self._obstacle_slopes = create_constant_buffer(
            torch.cat([right_slopes, right_slopes, torch.zeros(1)])
        )
        free_space_columns = torch.linspace(0, camera.width - 1, _FREE_SPACE_RAY_COUNT).round().long()
        self._free_space_columns = create_constant_buffer(free_space_columns)
        self._free_space_slopes = create_constant_buffer(right_slopes[free_space_columns])
        free_space_steps = torch.arange(1, int(_FREE_SPACE_RANGE_M / GRID.cell_size_m) + 1)
        self._free_space_depths_m = create_constant_buffer(free_space_steps[:, None] * GRID.cell_size_m)
        self._progress_sample_indices = create_constant_buffer(torch.tensor(_PROGRESS_SAMPLE_INDICES))
        self._point_goal_estimate = create_constant_buffer(torch.tensor([0, 0, _MIN_DETECTION_LOGIT]))
        interior = torch.ones(GRID.window_size - 2, GRID.window_size - 2, dtype=torch.uint8)
        self._is_interior = create_constant_buffer(functional.pad(interior, (1, 1, 1, 1)))

        ray_feature_count = _RAY_COUNT * (len(_PROGRESS_SAMPLE_INDICES) + 2)
        readout_size = ray_feature_count + _GOAL_FEATURE_COUNT + SCAN_SECTOR_COUNT
        self.encoder = build_readout_encoder(readout_size, self.output_size)

    def create_initial_state(self, batch_size: int) -> AgentState:
        state = {"map": torch.zeros(batch_size, GRID.size, GRID.size, dtype=torch.uint8)}
        if self.goal_detector:
            state["goal_estimates"] = torch.zeros(batch_size, len(self._goal_categories), 3)
        return state

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        """With a goal detector, `map_inputs` are the points of `GoalDetector.extract_features`."""
        depth_m = denormalize_depth(observations["depth"][..., 0], self._camera)
        cells, ranges_m = self._integrate_frame(depth_m, pose, state)
        next_state = {"map": cells}
        if self.goal_detector:
            points = self.goal_detector.extract_features(inputs.image, depth_m)
            next_state["goal_estimates"] = _update_goal_estimates(
                state["goal_estimates"], points, self.goal_detector(points), pose, self._cylinder_radius_m
            )
            goal_estimate = (next_state["goal_estimates"] * inputs.goal[..., None]).sum(1)
        else:
            points = inputs.map_inputs
            goal_estimate = pose * 0 + self._point_goal_estimate  # The episode frame's origin, for each row.
        features = self._read_window(cells, pose, goal_estimate)
        return MapUpdate(points, torch.cat([*features, self._scan_downsampler(ranges_m)], 1), next_state)

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        return self.encoder(inputs.map_readout)

    def sample_layers(
        self, state: AgentState, map_readout: Tensor, forward_m: Tensor, right_m: Tensor
    ) -> dict[str, Tensor]:
        cells = state["map"].flatten(1).gather(1, GRID.compute_cell_indices(forward_m, right_m))
        cells = cells * GRID.is_stored(forward_m, right_m, state["pose"])
        layers = {"seen": cells == FREE, "blocked": cells == OCCUPIED, "walked": cells == VISITED}
        for goal_id, category in enumerate(self._goal_categories):
            goal_forward_m, goal_right_m, logit = state["goal_estimates"][0, goal_id]
            if logit > 0:
                distances_m = torch.hypot(forward_m - goal_forward_m, right_m - goal_right_m)
                layers[category] = distances_m < _GOAL_MARKER_RADIUS_M
        return layers

    def _integrate_frame(self, depth_m: Tensor, pose: Tensor, state: AgentState) -> tuple[Tensor, Tensor]:
        """Write (N, H, W) `depth_m` into the map. Return the map, and each column's nearest obstacle."""
        nearest_m, farthest_m = self._depth_scanner(depth_m)
        cells = state["map"].flatten(1).scatter_(1, GRID.list_expired_cells(pose), UNEXPLORED)

        visible_depths_m = depth_m[:, self._depth_scanner.first_row :].amax(1)
        visible_depths_m = visible_depths_m.index_select(1, self._free_space_columns)
        forward_m = torch.minimum(self._free_space_depths_m, visible_depths_m[:, None])
        right_m = forward_m * self._free_space_slopes
        cells = _mark_cells(
            cells, _compute_cell_indices(forward_m.flatten(1), right_m.flatten(1), pose), FREE
        )

        # A FORWARD action without displacement implies an obstacle, which may be outside the camera's view.
        displacement_m = (pose - state["pose"])[:, :2].abs().amax(1)
        is_blocked = (state["previous_action"][:, FORWARD] > 0) & (displacement_m < _MIN_STEP_DISPLACEMENT_M)
        forward_m = torch.cat([nearest_m, farthest_m, is_blocked[:, None] * _CONTACT_DISTANCE_M], 1)
        right_m = forward_m * self._obstacle_slopes
        is_obstacle = (forward_m > 0) & (forward_m < NO_OBSTACLE_RANGE_M)
        obstacle_indices = _compute_cell_indices(forward_m + SURFACE_OFFSET_M, right_m, pose)
        # To keep shapes static, the other points are written to the agent's cell, where VISITED prevails.
        agent_index = GRID.compute_cell_indices(pose[:, :1], pose[:, 1:2])
        cells = _mark_cells(cells, torch.where(is_obstacle, obstacle_indices, agent_index), OCCUPIED)
        cells = _mark_cells(cells, agent_index, VISITED)
        return cells.reshape(-1, GRID.size, GRID.size), nearest_m

    def _read_window(self, cells: Tensor, pose: Tensor, goal_estimate: Tensor) -> list[Tensor]:
        """Return three features of each ray (progress, free length, visited cells), then the goal's."""
        window_origin = GRID.compute_window_origin(pose)
        window = cast_bytes_for_arithmetic(_crop_window(cells, window_origin))
        has_goal = goal_estimate[:, 2:] > 0
        goal_index = GRID.compute_window_indices(goal_estimate[:, :1], goal_estimate[:, 1:2], window_origin)
        values = self._compute_value_field(window, goal_index, has_goal).flatten(1)
        agent_index = GRID.compute_window_indices(pose[:, :1], pose[:, 1:2], window_origin)
        agent_value = values.gather(1, agent_index).float()

        ray_forward_m, ray_right_m = self._ray_fan(pose)
        ray_indices = GRID.compute_window_indices(ray_forward_m, ray_right_m, window_origin)
        ray_values = values.gather(1, ray_indices).reshape(-1, _RAY_COUNT, _RAY_SAMPLE_COUNT).float()
        ray_cells = (
            window.flatten(1).gather(1, ray_indices).reshape(-1, _RAY_COUNT, _RAY_SAMPLE_COUNT).float()
        )
        is_reachable = ((ray_cells == OCCUPIED).float().cumsum(2) == 0).float()
        # Meters of progress per meter along the ray, or -1 from the ray's first obstacle.
        progress = (ray_values - agent_value[..., None]) * _METERS_PER_COST / self._ray_fan.radii_m
        progress = progress.clamp(-1.5, 1.5) * is_reachable + is_reachable - 1
        return [
            progress.index_select(2, self._progress_sample_indices).flatten(1),
            is_reachable.mean(2) * 2 - 1,
            ((ray_cells == VISITED) * is_reachable).mean(2) * 3,
            *_compute_goal_features(goal_estimate, has_goal, agent_value, pose),
        ]

    def _compute_value_field(self, window: Tensor, goal_index: Tensor, has_goal: Tensor) -> Tensor:
        """Propagate values from the goal where `has_goal`, else from frontiers. Unexplored cells are free."""
        dtype = window.dtype
        is_interior = self._is_interior.to(dtype)
        depths = compute_erosion_depth((window == UNEXPLORED).to(dtype) * is_interior, _MAX_FRONTIER_DEPTH)
        base_value = MAX_VALUE - _MAX_FRONTIER_DEPTH * _VALUE_PER_FRONTIER_DEPTH
        is_frontier = (depths >= _MIN_FRONTIER_DEPTH).to(dtype)
        frontier_values = (depths * _VALUE_PER_FRONTIER_DEPTH + base_value) * is_frontier
        seed_values = frontier_values.flatten(1) * (~has_goal).to(dtype)
        seed_values = seed_values.scatter(1, goal_index, has_goal.to(dtype) * MAX_VALUE)
        # Depth marks a cylinder's cell as occupied, but the agent does not collide with cylinders.
        is_passable = ((window != OCCUPIED).to(dtype) * is_interior).flatten(1)
        is_passable = is_passable.scatter(1, goal_index, torch.ones_like(has_goal, dtype=dtype))
        return propagate_values(
            seed_values.reshape(window.shape), is_passable.reshape(window.shape), _MOVE_COUNT
        )


def _compute_cell_indices(forward_m: Tensor, right_m: Tensor, pose: Tensor) -> Tensor:
    """Return the map indices of points in the agent frame."""
    return GRID.compute_cell_indices(*transform_to_episode_frame(forward_m, right_m, pose))


def _mark_cells(cells: Tensor, cell_indices: Tensor, cell_state: int) -> Tensor:
    """Set the (N, P) `cell_indices` of `cells` to at least `cell_state`, in place."""
    return cells.scatter_(1, cell_indices, cells.gather(1, cell_indices).clamp(min=cell_state))


def _crop_window(cells: Tensor, window_origin: Tensor) -> Tensor:
    """Return the (N, window_size, window_size) window of the (N, size, size) map `cells`."""
    row_indices, column_indices = GRID.list_window_lines(window_origin)
    batch_offsets = torch.arange(cells.shape[0], device=cells.device)[:, None] * GRID.size
    rows = cells.reshape(-1, GRID.size).index_select(0, (batch_offsets + row_indices).flatten())
    column_indices = column_indices[:, None].expand(-1, GRID.window_size, -1)
    return rows.reshape(-1, GRID.window_size, GRID.size).gather(2, column_indices)


def _compute_goal_features(
    goal_estimate: Tensor, has_goal: Tensor, agent_value: Tensor, pose: Tensor
) -> list[Tensor]:
    """Return `_GOAL_FEATURE_COUNT` values per row. The constants scale each to a range of a few units."""
    forward_m, right_m = transform_to_agent_frame(goal_estimate[:, :1], goal_estimate[:, 1:2], pose)
    distance_m = (forward_m**2 + right_m**2).sqrt() + 0.01
    path_length_m = (MAX_VALUE - agent_value) * _METERS_PER_COST
    goal_features = [
        distance_m.log(),
        forward_m / distance_m,
        right_m / distance_m,
        (2 - distance_m).clamp(0, 1) * 4,  # These two increase from 2 m to 1 m, around the success distance.
        (2 - path_length_m).clamp(0, 1) * 4,
        (path_length_m - distance_m).clamp(-1, 3),
        goal_estimate[:, 2:] / 4,
    ]
    goal_mask = has_goal.float()
    path_mask = (agent_value > MIN_VALUE).float()
    return [torch.cat(goal_features, 1) * goal_mask, goal_mask * 2, path_mask, path_mask * path_length_m / 8]


def _update_goal_estimates(
    estimates: Tensor, points: Tensor, logits: Tensor, pose: Tensor, cylinder_radius_m: float
) -> Tensor:
    """Replace each of the (N, categories, 3) `estimates` by the frame's best detection, if that is better."""
    is_out_of_range = (points[..., :1] <= 0) | (points[..., :1] > MAX_DETECTION_RANGE_M)
    best_logits, point_indices = logits.masked_fill(is_out_of_range, 0).max(1)
    forward_m = points[..., 0].gather(1, point_indices)
    right_m = points[..., 1].gather(1, point_indices)
    scale = 1 + _SURFACE_TO_AXIS_IN_RADII * cylinder_radius_m / forward_m.clamp(min=_MIN_DETECTION_RANGE_M)
    axis_position = transform_to_episode_frame(forward_m * scale, right_m * scale, pose)
    detections = torch.stack([*axis_position, best_logits], 2)
    is_better = detections[..., 2:] > estimates[..., 2:].clamp(min=_MIN_DETECTION_LOGIT)
    return torch.where(is_better, detections, estimates)
