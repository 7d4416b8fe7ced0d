"""A PointNav agent's map of traversal costs, and the distance field to the goal over it.

Unexplored cells count as free, so the shortest path turns the camera toward possible shortcuts, and SPL does
not penalize turns. The policy reads the field along a fan of rays, and learns how closely to follow it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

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
from auxnav.agent.maps.distance_field import relax_eikonal
from auxnav.agent.maps.range_estimator import RANGE_BIN_COUNT, RANGE_BIN_SIZE_M, RangeEstimator
from auxnav.agent.maps.readout import SCAN_SECTOR_COUNT, RayFan, ScanDownsampler, build_readout_encoder
from auxnav.agent.maps.rolling_grid import RollingGrid
from auxnav.agent.onnx_ops import scatter_add
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.constants import FORWARD
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.noise import MAX_SIGMAS, build_motion_components
from auxnav.configs.sensors import denormalize_depth

GRID = RollingGrid(cell_size_m=0.2, size=320, window_size=64)  # The goal is at the origin.
_STATE_KEYS = "obstacle_evidence", "total_evidence", "detours"
RAY_COUNT = 36
_RAY_SAMPLE_COUNT = 9
_RAY_SPACING_M = 0.18
_PATH_FEATURE_COUNT = 7
_ITERATIONS_PER_STEP = 12  # The field persists between steps, so a few iterations track new obstacles.
_EPSILON = 1e-3

# A depth measurement has weight 1, and a prediction at most about 1.
_PRIOR_FREE_WEIGHT = 0.1
_VISITED_CELL_WEIGHT = 1000.0  # Free-space weight of the agent's own cell.
_MIN_OBSTACLE_PROBABILITY = 0.3  # Subtracted from predictions, so that their tails do not block doorways.
_PREDICTED_OBSTACLE_GAIN = 1.5
_FULL_CONFIDENCE_RANGE_M = 1.5

# The deflection is in the units of `PolicyInputs.motion`, where a fully blocked step is -2.
_MIN_COLLISION_DEFLECTION = 0.3
_BLOCKED_STEP_DEFLECTION = -1.8
_CONTACT_DISTANCE_M = 0.22
_CORNER_CONTACT_ANGLE_RAD = 0.7

_SKIPPED_SAMPLE_COUNT = 2  # A ray's first samples are too close to the agent to resolve its direction.
_MAX_FREE_RAY_COST = 5
_LENGTH_PREFERENCE = 3  # Per meter, in the softmax that selects the direction of the path.
_REGRET_PENALTY = 20


class _SensorModel(NamedTuple):
    occupancy_threshold: float  # The obstacle evidence fraction above which a cell's cost increases.
    obstacle_cost: float  # In free cells. It is finite because a gap that appears closed may be open.
    collision_weight: float


_DEPTH_MODEL = _SensorModel(occupancy_threshold=0.25, obstacle_cost=300, collision_weight=10)
_RGB_MODEL = _SensorModel(occupancy_threshold=0.05, obstacle_cost=60, collision_weight=200)


class _Evidence(NamedTuple):
    """Weighted points in the agent frame. Each field is (N, P)."""

    forward_m: Tensor
    right_m: Tensor
    obstacle_weights: Tensor
    total_weights: Tensor  # Obstacle plus free-space weight.


class CostMap(SpatialMap):
    """Accumulates obstacle evidence from collisions, and from depth or from ranges predicted from RGB."""

    output_size = 128
    plans_on_one_floor = True

    def __init__(self, camera: Camera, edition: Edition, has_depth: bool) -> None:
        super().__init__()
        self._camera = camera
        self._sensor_model = _DEPTH_MODEL if has_depth else _RGB_MODEL
        self.depth_scanner = DepthScanner(camera, edition.embodiment)
        forward_component = build_motion_components(edition.embodiment, edition.noise)[FORWARD][0]
        # Actuation noise alone can shorten a step by this much, in the units of the deflection.
        self._noise_deflection = 2 * MAX_SIGMAS * forward_component.scale / edition.embodiment.forward_step_m
        self.range_estimator = None if has_depth else RangeEstimator(camera)
        column_count = self.range_estimator.column_count if self.range_estimator else camera.width
        self._right_slopes = create_constant_buffer(compute_column_slopes(camera, column_count))
        self._bin_centers_m = create_constant_buffer((torch.arange(RANGE_BIN_COUNT) + 0.5) * RANGE_BIN_SIZE_M)
        self._scan_downsampler = ScanDownsampler(column_count)
        self._ray_fan = RayFan(RAY_COUNT, _RAY_SAMPLE_COUNT, _RAY_SPACING_M)
        readout_size = 2 * RAY_COUNT + _PATH_FEATURE_COUNT + SCAN_SECTOR_COUNT
        self.encoder = build_readout_encoder(readout_size, self.output_size)

    def create_initial_state(self, batch_size: int) -> AgentState:
        """A cell's detour is its path distance to the goal minus its Euclidean distance, in cells."""
        return {key: torch.zeros(batch_size, GRID.size**2) for key in _STATE_KEYS}

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        model = self._sensor_model
        if self.range_estimator:
            camera_evidence, ranges_m = self._compute_predicted_evidence(self.range_estimator(inputs.image))
        else:
            camera_evidence, ranges_m = self._compute_depth_evidence(observations["depth"][..., 0])
        motion = inputs.motion
        if self._noise_deflection:
            motion = motion * (motion[:, -2:-1] < -self._noise_deflection)
        evidence = _concatenate_evidence(
            camera_evidence, *_compute_contact_evidence(motion, model.collision_weight)
        )
        points = transform_to_episode_frame(evidence.forward_m, evidence.right_m, pose)
        cell_indices = GRID.compute_cell_indices(*points)
        expired_cells = GRID.list_expired_cells(pose)
        obstacle_evidence, total_evidence, detours = (
            state[key].scatter_(1, expired_cells, 0) for key in _STATE_KEYS
        )
        obstacle_evidence = scatter_add(obstacle_evidence, cell_indices, evidence.obstacle_weights)
        total_evidence = scatter_add(total_evidence, cell_indices, evidence.total_weights)

        window_origin = GRID.compute_window_origin(pose)
        window_cells = GRID.list_window_cells(window_origin)
        occupancy = _compute_occupancy(
            obstacle_evidence.gather(1, window_cells), total_evidence.gather(1, window_cells)
        )
        costs = ((occupancy - model.occupancy_threshold) * 2).clamp(0, 1).square() * model.obstacle_cost + 1
        euclidean_distances = GRID.compute_origin_distances(window_origin)
        distances = euclidean_distances + detours.gather(1, window_cells)
        distances = relax_eikonal(distances, costs, euclidean_distances, _ITERATIONS_PER_STEP)
        detours = detours.scatter_(1, window_cells, distances - euclidean_distances)

        features = self._read_distance_field(distances, costs, window_origin, pose)
        readout = torch.cat([*features, self._scan_downsampler(ranges_m)], 1)
        maps = {"obstacle_evidence": obstacle_evidence, "total_evidence": total_evidence, "detours": detours}
        return MapUpdate(inputs.map_inputs, readout, maps)

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        return self.encoder(inputs.map_readout)

    def sample_layers(
        self, state: AgentState, map_readout: Tensor, forward_m: Tensor, right_m: Tensor
    ) -> dict[str, Tensor]:
        cell_indices = GRID.compute_cell_indices(forward_m, right_m)
        obstacle_evidence = state["obstacle_evidence"].gather(1, cell_indices)
        total_evidence = state["total_evidence"].gather(1, cell_indices)
        detours_m = state["detours"].gather(1, cell_indices) * GRID.cell_size_m
        distances_m = torch.hypot(forward_m, right_m) + detours_m
        layers = {
            "seen": total_evidence.clamp(max=1),
            "distance": (distances_m % 2 < 1) * 0.3,  # Contour bands, 1 m wide.
            "blocked": _compute_occupancy(obstacle_evidence, total_evidence).clamp(max=1),
        }
        is_stored = GRID.is_stored(forward_m, right_m, state["pose"])
        return {name: opacities * is_stored for name, opacities in layers.items()}

    def _compute_depth_evidence(self, depth: Tensor) -> tuple[_Evidence, Tensor]:
        """Return each column's nearest and farthest obstacle in normalized `depth`, and (N, W) ranges."""
        nearest_m, farthest_m = self.depth_scanner(denormalize_depth(depth, self._camera))
        forward_m = torch.cat([nearest_m, farthest_m], 1)
        weights = ((forward_m > 0) & (forward_m < NO_OBSTACLE_RANGE_M)).float()
        right_m = forward_m * self._right_slopes.repeat(2)
        return _Evidence(forward_m + SURFACE_OFFSET_M, right_m, weights, weights), nearest_m

    def _compute_predicted_evidence(self, range_logits: Tensor) -> tuple[_Evidence, Tensor]:
        """Return a point for each range bin of each column, and the (N, column_count) expected ranges."""
        probabilities = range_logits.softmax(2)[..., :RANGE_BIN_COUNT]
        free_probabilities = 1 - probabilities.cumsum(2)
        # An obstacle is two bins thick. Otherwise rays at a grazing angle would mark a wall's cells as free.
        obstacle_probabilities = probabilities + functional.pad(probabilities[..., :-1], (1, 0))
        obstacle_weights = (obstacle_probabilities - _MIN_OBSTACLE_PROBABILITY).clamp(min=0)
        obstacle_weights = obstacle_weights * _PREDICTED_OBSTACLE_GAIN
        # The confidence peaks at `_FULL_CONFIDENCE_RANGE_M`. Nearer bins put more points in each cell.
        far_ranges_m = self._bin_centers_m.clamp(min=_FULL_CONFIDENCE_RANGE_M)
        confidence = 1 / far_ranges_m * self._bin_centers_m.clamp(max=_FULL_CONFIDENCE_RANGE_M)
        forward_m = self._bin_centers_m.expand_as(probabilities)
        evidence = _Evidence(
            forward_m=forward_m.flatten(1),
            right_m=(forward_m * self._right_slopes[:, None]).flatten(1),
            obstacle_weights=(obstacle_weights * confidence).flatten(1),
            total_weights=((obstacle_weights + free_probabilities) * confidence).flatten(1),
        )
        return evidence, free_probabilities.sum(2) * RANGE_BIN_SIZE_M

    def _read_distance_field(
        self, distances: Tensor, costs: Tensor, window_origin: Tensor, pose: Tensor
    ) -> list[Tensor]:
        """Return two (N, RAY_COUNT) features, then `_PATH_FEATURE_COUNT` (N, 1) features of the best path.

        A sample's regret is the extra length of the path through it, per meter of distance to the sample.
        """
        episode_forward_m, episode_right_m = self._ray_fan(pose)
        sample_indices = GRID.compute_window_indices(episode_forward_m, episode_right_m, window_origin)
        forward_m, right_m = transform_to_agent_frame(
            GRID.round_to_cell_centers(episode_forward_m), GRID.round_to_cell_centers(episode_right_m), pose
        )
        radii_m = (forward_m**2 + right_m**2).sqrt() + _EPSILON

        # Each ray starts at the agent's cell.
        agent_index = GRID.compute_window_indices(pose[:, :1], pose[:, 1:2], window_origin)
        ray_starts = agent_index[..., None].expand(-1, RAY_COUNT, 1)
        ray_indices = torch.cat([ray_starts, sample_indices.reshape(-1, RAY_COUNT, _RAY_SAMPLE_COUNT)], 2)
        ray_indices = ray_indices.flatten(1)
        ray_distances = distances.gather(1, ray_indices).reshape(-1, RAY_COUNT, _RAY_SAMPLE_COUNT + 1)
        ray_costs = costs.gather(1, ray_indices).reshape(-1, RAY_COUNT, _RAY_SAMPLE_COUNT + 1)
        # Where a ray passes between diagonal wall cells, the distance drops by more than the costs allow.
        excess_drops = (ray_distances[..., :-1] - ray_distances[..., 1:] - 2 * ray_costs[..., :-1]).clamp(
            min=0
        )
        obstacle_costs = (ray_costs[..., 1:] - 1 + 2 * excess_drops).cumsum(2)

        path_lengths_m = radii_m + (ray_distances[..., 1:] + obstacle_costs).flatten(1) * GRID.cell_size_m
        shortest_path_m = path_lengths_m.amin(1, keepdim=True)
        regrets = (path_lengths_m - shortest_path_m) / radii_m.clamp(min=GRID.cell_size_m)
        ray_regrets = regrets.reshape(-1, RAY_COUNT, _RAY_SAMPLE_COUNT)[..., _SKIPPED_SAMPLE_COUNT:].amin(2)
        weights = (radii_m * _LENGTH_PREFERENCE - regrets * _REGRET_PENALTY).softmax(1) / radii_m
        goal_distance_m = (pose[:, :2] ** 2).sum(1, keepdim=True).sqrt()
        return [
            1 - ray_regrets.clamp(max=2),
            (obstacle_costs < _MAX_FREE_RAY_COST).float().mean(2) * 2 - 1,
            *_compute_direction_features(weights, forward_m, right_m),
            (shortest_path_m + 0.1).log(),
            (shortest_path_m - goal_distance_m + 1).clamp(min=1).log(),
        ]


def _compute_occupancy(obstacle_evidence: Tensor, total_evidence: Tensor) -> Tensor:
    return obstacle_evidence / (total_evidence + _PRIOR_FREE_WEIGHT)


def _compute_direction_features(weights: Tensor, forward_m: Tensor, right_m: Tensor) -> list[Tensor]:
    """Return five (N, 1) features of the weighted sum of (N, P) points.

    They are its unit direction, a steering signal and its magnitude, each multiplied by 3; and its norm,
    which is small where short paths lead in different directions.
    """
    forward = (weights * forward_m).sum(1, keepdim=True)
    right = (weights * right_m).sum(1, keepdim=True)
    norm = (forward**2 + right**2).sqrt() + _EPSILON
    forward = forward / norm
    right = right / norm
    steering = (right / forward.clamp(min=0.01) * 4).clamp(-1.5, 1.5)
    steering_magnitude = steering.abs().clamp(max=1) * 2 - 1
    return [*(feature * 3 for feature in (forward, right, steering, steering_magnitude)), norm]


def _compute_contact_evidence(motion: Tensor, collision_weight: float) -> list[_Evidence]:
    """Return (N, 1) points: the agent's own free cell, and the obstacles that a deflected step implies.

    The obstacle is opposite to the deflection. A fully blocked step implies a corner, and marks both sides.
    """
    forward_deflection = motion[:, -2:-1]
    right_deflection = motion[:, -1:]
    deflection = (forward_deflection**2 + right_deflection**2).sqrt() + _EPSILON
    contact_weights = (deflection > _MIN_COLLISION_DEFLECTION) * motion[:, FORWARD, None] * collision_weight
    contact_forward_m = -forward_deflection / deflection * _CONTACT_DISTANCE_M
    contact_right_m = -right_deflection / deflection * _CONTACT_DISTANCE_M
    zeros = torch.zeros_like(forward_deflection)
    corner_weights = (forward_deflection < _BLOCKED_STEP_DEFLECTION) * contact_weights
    corner_forward_m = zeros + _CONTACT_DISTANCE_M * math.cos(_CORNER_CONTACT_ANGLE_RAD)
    corner_right_m = zeros + _CONTACT_DISTANCE_M * math.sin(_CORNER_CONTACT_ANGLE_RAD)
    return [
        _Evidence(zeros, zeros, zeros, zeros + _VISITED_CELL_WEIGHT),
        _Evidence(contact_forward_m, contact_right_m, contact_weights, contact_weights),
        _Evidence(corner_forward_m, -corner_right_m, corner_weights, corner_weights),
        _Evidence(corner_forward_m, corner_right_m, corner_weights, corner_weights),
    ]


def _concatenate_evidence(*batches: _Evidence) -> _Evidence:
    return _Evidence(*(torch.cat(tensors, 1) for tensors in zip(*batches, strict=True)))
