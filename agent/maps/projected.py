"""ProjNeuralMap (Wani et al. 2020): image features, projected onto a top-down grid and max-pooled."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from auxnav.agent.device import create_constant_buffer
from auxnav.agent.localization import transform_to_agent_frame, transform_to_episode_frame
from auxnav.agent.maps.base import MapUpdate, SpatialMap
from auxnav.agent.maps.grid import Grid
from auxnav.agent.onnx_ops import scatter_max
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.presets import ProjectedMapPreset
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.constants import MAP_CELL_SIZE_M
from auxnav.configs.edition import Camera
from auxnav.configs.recipe import FeatureDepth
from auxnav.configs.sensors import CameraProjection, denormalize_depth

# One frame is projected onto a local grid, with the agent at its center and facing row 0.
_LOCAL_SIZE = 13
_LOCAL_CENTER = _LOCAL_SIZE // 2
_ROTATED_RADIUS = 9  # In cells: the extent of the local grid from its center, at any rotation.
_MIN_HEIGHT_M = -0.5  # Relative to the camera.
_MAX_HEIGHT_M = 1.0
_OUT_OF_RANGE_M = _LOCAL_SIZE * MAP_CELL_SIZE_M
_NO_CELL = -1


class FeatureLocator(nn.Module):
    """Assigns each feature of a grid to a cell of the local map, by one pixel of its image region.

    `corner` is the region's top-left pixel, as published, and `center` its central one. `nearest` is its
    nearest pixel within the height limits, which also finds an object that is narrower than the region.
    """

    def __init__(self, camera: Camera, grid_size: tuple[int, int], feature_depth: FeatureDepth) -> None:
        super().__init__()
        self._camera = camera
        self._grid_size = grid_size
        rows = _list_candidate_pixels(camera.height, grid_size[0], feature_depth)
        columns = _list_candidate_pixels(camera.width, grid_size[1], feature_depth)
        self._region_size = rows.shape[1], columns.shape[1]
        self._reads_every_pixel = (rows.flatten().tolist(), columns.flatten().tolist()) == (
            list(range(camera.height)),
            list(range(camera.width)),
        )
        self._rows = create_constant_buffer(rows.flatten())
        self._columns = create_constant_buffer(columns.flatten())
        projection = CameraProjection(camera)
        pixel_offset = 0 if feature_depth == "corner" else 0.5  # The published code omits the half pixel.
        up_slopes = -projection.compute_down_slopes(self._rows[:, None] + pixel_offset)
        self._up_slopes = create_constant_buffer(up_slopes)
        self.right_slopes = create_constant_buffer(
            projection.compute_right_slopes(self._columns + pixel_offset)
        )

    def forward(self, depth: Tensor) -> Tensor:
        """Convert (N, H, W) normalized `depth` to (N, P) row-major cell indices, or `_NO_CELL`."""
        if not self._reads_every_pixel:
            depth = depth.index_select(1, self._rows).index_select(2, self._columns)
        forward_m = denormalize_depth(depth, self._camera)
        heights_m = forward_m * self._up_slopes
        is_valid = (forward_m > 0) & (heights_m > _MIN_HEIGHT_M) & (heights_m < _MAX_HEIGHT_M)
        forward_m = torch.where(is_valid, forward_m, _OUT_OF_RANGE_M)

        grid_height, grid_width = self._grid_size
        region_height, region_width = self._region_size
        forward_m = forward_m.reshape(-1, grid_height, region_height, grid_width * region_width).amin(2)
        right_m = (forward_m * self.right_slopes).reshape(-1, grid_height * grid_width, region_width)
        forward_m, nearest_columns = forward_m.reshape(right_m.shape).min(2, keepdim=True)
        rows = (_LOCAL_CENTER - forward_m / MAP_CELL_SIZE_M).round()
        columns = (_LOCAL_CENTER + right_m.gather(2, nearest_columns) / MAP_CELL_SIZE_M).round()
        is_inside = (rows >= 0) & (columns >= 0) & (columns < _LOCAL_SIZE)
        return torch.where(is_inside, rows * _LOCAL_SIZE + columns, _NO_CELL).long().flatten(1)


class ProjectedMap(SpatialMap):
    """Only the cells near the agent are written and read, so a step's cost is independent of the map size.

    In the map, rows decrease forward and columns increase to the right.
    """

    def __init__(
        self,
        preset: ProjectedMapPreset,
        camera: Camera,
        grid_shape: tuple[int, ...],
        feature_depth: FeatureDepth | None = None,
    ) -> None:
        super().__init__()
        self.output_size = preset.output_size
        self._map_size = preset.map_size
        self._window_size = preset.window_size
        self._channel_count = preset.channel_count
        grid_channels, grid_height, grid_width = grid_shape
        self.feature_projection: nn.Module = nn.Identity()
        if preset.project_features:
            self.feature_projection = nn.Sequential(nn.Linear(grid_channels, preset.channel_count), nn.ReLU())
        self._window_shape = preset.window_size, preset.window_size, preset.channel_count
        self.encoder = preset.build_encoder(self._window_shape, self.output_size)

        self.locator = FeatureLocator(camera, (grid_height, grid_width), feature_depth or "corner")

        # At any heading, a frame's features fall within a disc, so only its cells are written.
        half_width = min(
            round((_LOCAL_SIZE / 2) * float(self.locator.right_slopes.abs().max())), _LOCAL_CENTER
        )
        offsets = _list_cell_offsets(2 * _ROTATED_RADIUS + 1)
        is_in_disc = offsets.square().sum(0) < (_LOCAL_CENTER + 1) ** 2 + (half_width + 1) ** 2
        self._write_offsets = create_constant_buffer(offsets[:, is_in_disc])
        self._read_offsets = create_constant_buffer(_list_cell_offsets(preset.window_size))

    def create_initial_state(self, batch_size: int) -> AgentState:
        return {"map": torch.zeros(batch_size, self._map_size, self._map_size, self._channel_count)}

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        """`map_inputs` are the features' local cell indices, and `map_readout` is the egocentric window."""
        cell_indices = self.locator(observations["depth"][..., 0])
        features = self._project_features(cell_indices, feature_grid.float())
        local_map = features.new_zeros(len(features), _LOCAL_SIZE**2, self._channel_count)
        local_map = scatter_max(local_map, cell_indices.clamp(min=0), features)
        local_map = local_map.reshape(-1, _LOCAL_SIZE, _LOCAL_SIZE, self._channel_count)

        # Writing and reading both rotate about the center of the agent's cell.
        rotation = torch.cat([pose[:, :2] * 0, pose[:, 2:]], 1)
        center = self._map_size // 2
        limits = _ROTATED_RADIUS, self._map_size - 1 - _ROTATED_RADIUS
        agent_row = (center - (pose[:, :1] / MAP_CELL_SIZE_M).round()).clamp(*limits)
        agent_column = (center + (pose[:, 1:2] / MAP_CELL_SIZE_M).round()).clamp(*limits)

        forward, right = self._write_offsets
        local_forward, local_right = transform_to_agent_frame(forward, right, rotation)
        rotated = _sample_bilinear(local_map, _LOCAL_CENTER - local_forward, _LOCAL_CENTER + local_right)
        indices = _compute_flat_indices(state["map"], agent_row - forward, agent_column + right)
        cells = state["map"].view(-1, self._channel_count)
        cells[indices] = torch.maximum(cells.index_select(0, indices), rotated.flatten(0, 1))
        global_map = cells.view(state["map"].shape)

        forward, right = transform_to_episode_frame(self._read_offsets[0], self._read_offsets[1], rotation)
        window = _sample_bilinear(global_map, agent_row - forward, agent_column + right)
        window = window.reshape(-1, *self._window_shape)
        return MapUpdate(cell_indices, window.to(feature_grid.dtype), {"map": global_map})

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        """The stored window is a constant. Gradients flow only to the current frame's features."""
        features = self._project_features(inputs.map_inputs, feature_grid)
        local_indices = inputs.map_inputs.clamp(min=0)
        margin = (self._window_size - _LOCAL_SIZE) // 2
        window_rows = local_indices // _LOCAL_SIZE + margin
        window_columns = local_indices % _LOCAL_SIZE + margin
        window_indices = window_rows * self._window_size + window_columns
        stored_window = inputs.map_readout.flatten(1, 2)
        window = scatter_max(stored_window, window_indices, features.detach().to(stored_window.dtype))
        if features.requires_grad:
            # Adding zeros that depend on the maxima gives scatter_max's gradient, much faster than autograd.
            indices = _compute_flat_indices(inputs.map_readout, window_rows, window_columns)
            features = features.flatten(0, 1)
            window = window.flatten(0, 1)
            is_maximum = features == window.index_select(0, indices)
            window = window.index_add(0, indices, (features - features.detach()) * is_maximum)
        return self.encoder(window.reshape(inputs.map_readout.shape)).embedding

    def sample_layers(
        self, state: AgentState, map_readout: Tensor, forward_m: Tensor, right_m: Tensor
    ) -> dict[str, Tensor]:
        """The features are not interpretable, so the only layer is their relative L2 norm."""
        norms = state["map"].norm(dim=3).flatten(1)
        grid = Grid(MAP_CELL_SIZE_M, self._map_size)
        cell_indices = grid.compute_cell_indices(-forward_m, right_m)
        return {"features": norms.gather(1, cell_indices) / norms.max().clamp(min=1e-6)}

    def _project_features(self, cell_indices: Tensor, feature_grid: Tensor) -> Tensor:
        """Return non-negative (N, P, channel_count) features, which are zero at `_NO_CELL`."""
        features = self.feature_projection(feature_grid.permute(0, 2, 3, 1).flatten(1, 2))
        return features * (cell_indices >= 0)[..., None].to(feature_grid.dtype)


def _list_candidate_pixels(pixel_count: int, region_count: int, feature_depth: FeatureDepth) -> Tensor:
    """Return the (region_count, K) indices along one image axis of the pixels that may locate a feature."""
    edges = torch.arange(region_count + 1)[:, None] * pixel_count // region_count
    if feature_depth == "corner":
        return edges[:-1]
    if feature_depth == "center":
        return (edges[:-1] + edges[1:]) // 2
    # A smaller region repeats its last pixel.
    return torch.minimum(edges[:-1] + torch.arange(math.ceil(pixel_count / region_count)), edges[1:] - 1)


def _list_cell_offsets(size: int) -> Tensor:
    """Return the (2, size²) forward and right offsets of a square's cells from its center, row by row."""
    indices = torch.arange(size * size)
    return torch.stack([size // 2 - indices // size, indices % size - size // 2]).float()


def _compute_flat_indices(grids: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the (N × P,) indices of (N, P) cells in (N, size, size, C) `grids` viewed as (-1, C)."""
    size = grids.shape[1]
    batch_offsets = torch.arange(grids.shape[0], device=grids.device)[:, None] * (size * size)
    return (batch_offsets + (rows * size + columns).long()).flatten()


def _sample_bilinear(grids: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Sample (N, size, size, C) `grids` at (N, P) points, with zero padding. Opset 15 has no GridSample."""
    size = int(grids.shape[1])
    cells = grids.reshape(-1, grids.shape[3])
    column_taps = _compute_linear_taps(columns, size)
    total = None
    for row_indices, row_weights in _compute_linear_taps(rows, size):
        for column_indices, column_weights in column_taps:
            values = cells.index_select(0, _compute_flat_indices(grids, row_indices, column_indices))
            weights = (row_weights * column_weights).reshape(-1, 1)
            total = values.mul_(weights) if total is None else total.addcmul_(values, weights)
    assert total is not None
    return total.reshape(*rows.shape, -1)


def _compute_linear_taps(coordinates: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """Return the (indices, weights) of the two neighbors along one axis. Outside the grid, weights are 0."""
    lower = coordinates.floor()
    taps = []
    for indices, weights in ((lower, lower + 1 - coordinates), (lower + 1, coordinates - lower)):
        clamped_indices = indices.clamp(0, size - 1)
        taps.append((clamped_indices, weights * (indices == clamped_indices)))
    return taps
