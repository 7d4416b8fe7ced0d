"""OracleMap and OracleEgoMap (Wani et al. 2020), which read a privileged ground-truth map."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from auxnav.agent.localization import transform_to_agent_frame
from auxnav.agent.maps.base import MapUpdate, SpatialMap
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.presets import OracleMapPreset
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.constants import MAP_CELL_SIZE_M, ORACLE_MAP, ORACLE_MAP_SIZE

# The channels of the `oracle_map` observation:
#   0: occupancy. 0 is outside the scene, 1 occupied and 2 free.
#   1: objects. 0 is none, and 1 + goal id a cylinder.
#   2: revealed objects. 0 is unexplored, 1 explored, and 2 + goal id a cylinder.
_OCCUPANCY_VALUE_COUNT = 3
_OCCUPIED = 1
_EMBEDDING_SIZE = 16
_HIGHLIGHT_CHANNEL_COUNT = 3
_GOAL_HIGHLIGHT = 4


class OracleMap(SpatialMap):
    """Encodes the center of the egocentric `oracle_map`: channels 0 and 1, or 2 if `revealed_only`."""

    privileged_sensors = (ORACLE_MAP,)

    def __init__(
        self, preset: OracleMapPreset, goal_categories: tuple[str, ...], revealed_only: bool
    ) -> None:
        super().__init__()
        self.output_size = preset.output_size
        self._preset = preset
        self._goal_categories = goal_categories
        self._revealed_only = revealed_only
        if revealed_only:
            self._channels = slice(2, 3)
            self._first_goal_value = 2
            self._max_terrain_value = 1
            value_counts = [self._first_goal_value + len(goal_categories)]
        else:
            self._channels = slice(0, 2)
            self._first_goal_value = 1
            self._max_terrain_value = _OCCUPANCY_VALUE_COUNT - 1
            value_counts = [_OCCUPANCY_VALUE_COUNT, self._first_goal_value + len(goal_categories)]
        if preset.highlight_goal:
            channel_count = _HIGHLIGHT_CHANNEL_COUNT
        else:
            self.embeddings = nn.ModuleList(nn.Embedding(count, _EMBEDDING_SIZE) for count in value_counts)
            channel_count = _EMBEDDING_SIZE * len(value_counts)
        window_shape = preset.window_size, preset.window_size, channel_count
        self.encoder = preset.build_encoder(window_shape, self.output_size)

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        window_size = self._preset.window_size
        crop = slice((ORACLE_MAP_SIZE - window_size) // 2, (ORACLE_MAP_SIZE + window_size) // 2)
        return MapUpdate(inputs.map_inputs, observations[ORACLE_MAP][:, crop, crop, self._channels], {})

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        if self._preset.highlight_goal:
            image = self._highlight_goal(inputs.map_readout, inputs.goal)
        else:
            image = self._embed_cells(inputs.map_readout)
        return self.encoder(image).embedding

    def sample_layers(
        self, state: AgentState, map_readout: Tensor, forward_m: Tensor, right_m: Tensor
    ) -> dict[str, Tensor]:
        window_size = self._preset.window_size
        forward_m, right_m = transform_to_agent_frame(forward_m, right_m, state["pose"])
        indices = (window_size / 2 + torch.stack([-forward_m, right_m]) / MAP_CELL_SIZE_M).floor().long()
        clamped_indices = indices.clamp(0, window_size - 1)
        is_inside = (clamped_indices == indices).all(0)
        rows, columns = clamped_indices
        values = map_readout[0, rows, columns] * is_inside[..., None]
        layers = {"seen": values[..., 0] > 0}
        if not self._revealed_only:
            layers["blocked"] = values[..., 0] == _OCCUPIED
        goal_ids = values[..., -1].long() - self._first_goal_value
        return layers | {name: goal_ids == goal_id for goal_id, name in enumerate(self._goal_categories)}

    def _embed_cells(self, window: Tensor) -> Tensor:
        channels = [embedding(window[..., index].long()) for index, embedding in enumerate(self.embeddings)]
        return torch.cat(channels, 3)

    def _highlight_goal(self, window: Tensor, goal: Tensor) -> Tensor:
        """Return three channels: the terrain, all objects, and the object of the one-hot `goal`, if any."""
        goal_values = torch.where(goal.any(1), goal.argmax(1) + self._first_goal_value, -1)
        objects = window[..., -1]
        channels = [
            window[..., 0].clamp(max=self._max_terrain_value),
            objects >= self._first_goal_value,
            (objects == goal_values[:, None, None]) * _GOAL_HIGHLIGHT,
        ]
        return torch.stack([channel.float() for channel in channels], 3)
