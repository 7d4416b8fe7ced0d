"""The base class of maps."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.validation import Settings


class MapUpdate(NamedTuple):
    """The result of one step. Rollouts store the first two fields, so their shapes must be constant."""

    map_inputs: Tensor  # (N, ...): becomes `PolicyInputs.map_inputs`.
    map_readout: Tensor  # (N, ...): becomes `PolicyInputs.map_readout`.
    state: AgentState  # The map's own state entries that changed.


class SupervisedModule(nn.Module):
    """A map component that `forward` does not call, so that only an auxiliary task can train it."""

    description: ClassVar[str]  # A noun phrase for error messages.


class SpatialMap(nn.Module):
    """Base class of maps.

    `update_state` writes and reads the map once per environment step, without gradients. `forward` embeds
    the stored readout, both then and in every training minibatch, which therefore needs no copy of the map.

    To be exportable, both may use only operators of ONNX opset 15 (see `onnx_ops`). To run in a CUDA graph,
    they must have static shapes and must not read tensor values in Python.

    Attributes:
        output_size: The length of the vector that `forward` returns.
        privileged_sensors: The keys of observations that it reads and that the edition does not provide.
        plans_on_one_floor: Whether it plans paths that cannot use stairs.
    """

    output_size: int
    privileged_sensors: tuple[str, ...] = ()
    plans_on_one_floor: bool = False

    class Options(Settings):
        """A user's map's own keys under `agent.map` in a recipe."""

    def create_initial_state(self, batch_size: int) -> AgentState:
        """Return the map's state entries as (batch_size, ...) zeros. They are zeroed for each episode."""
        return {}

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        """Write one frame into the map, and read the map around the agent. Autocast is disabled.

        Args:
            observations: At the agent's image size: `rgb` (N, H, W, 3) in [0, 255], and `depth` (N, H, W, 1)
                in [0, 1], which `configs.sensors.denormalize_depth` converts to meters.
            inputs: This step's network inputs. The map's two fields are empty, (N, 0).
            feature_grid: (N, *encoder.grid_shape), the image encoder's features.
            pose: (N, 3), as (forward_m, right_m, heading_rad) in the episode frame.
            state: The previous step's state. The map's own entries may be modified in place.
        """
        raise NotImplementedError

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        """Return the (N, output_size) embedding of `inputs.map_readout`, for the recurrent core."""
        raise NotImplementedError

    def sample_layers(
        self, state: AgentState, map_readout: Tensor, forward_m: Tensor, right_m: Tensor
    ) -> dict[str, Tensor]:
        """Sample one episode's map at (1, P) points in the episode frame, for videos.

        Return (1, P) opacities in [0, 1] by layer name, in drawing order.
        """
        return {}


class NullMap(SpatialMap):
    """The map of an agent with `agent.map: none`. Its readout and its embedding are empty."""

    output_size = 0

    def update_state(
        self,
        observations: Observations,
        inputs: PolicyInputs,
        feature_grid: Tensor,
        pose: Tensor,
        state: AgentState,
    ) -> MapUpdate:
        return MapUpdate(inputs.map_inputs, inputs.map_readout, {})

    def forward(self, inputs: PolicyInputs, feature_grid: Tensor) -> Tensor:
        return inputs.map_readout
