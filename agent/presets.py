"""One preset for each value of `agent.network`, with everything that this key decides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from auxnav.agent.encoders import Encoder, ImageShape, build_simple_cnn, build_small_cnn, build_small_map_cnn
from auxnav.agent.preprocessing import InputEncoding
from auxnav.agent.resnet import RESNET_ARCHITECTURES, ResNet, ResNetArchitecture
from auxnav.agent.sensor_encoders import (
    GoalIdActionEncoder,
    IdentityGoalEncoder,
    LinearSensorEncoder,
    PointGoalActionEncoder,
    SensorEncoder,
)
from auxnav.configs.constants import ORACLE_MAP_SIZE
from auxnav.configs.recipe import MIN_IMAGE_SIZE, AgentSettings

_SIMPLE_CNN_OUTPUT_SIZE = 512


@dataclass(frozen=True, kw_only=True)
class ProjectedMapPreset:
    map_size: int  # Cells along each axis of the global map.
    window_size: int  # Cells along each axis of the egocentric window.
    channel_count: int
    project_features: bool  # Apply a learned layer to the feature grid. Otherwise it is stored unchanged.
    output_size: int
    build_encoder: Callable[[ImageShape, int], Encoder]  # For the window.


@dataclass(frozen=True, kw_only=True)
class OracleMapPreset:
    window_size: int  # Cells along each axis of the central crop of the observation.
    highlight_goal: bool  # Mark the current goal in its own channel. Otherwise cell values are embedded.
    output_size: int
    build_encoder: Callable[[ImageShape, int], Encoder]  # For the window.


@dataclass(frozen=True, kw_only=True)
class NetworkPreset:
    input_encoding: InputEncoding
    build_image_encoder: Callable[[ImageShape, AgentSettings], Encoder]
    min_image_height: int
    activation_bytes_per_pixel: int  # An upper estimate for the image encoder in a training step.
    synchronizes_statistics: bool  # Whether the encoder may communicate between ranks in a training step.
    point_goal_encoder: Callable[[int, int], SensorEncoder]
    goal_id_encoder: Callable[[int, int], SensorEncoder]
    recurrent_cell_type: str  # The default of `agent.recurrent`.
    initial_stop_logit: float
    projected_map: ProjectedMapPreset | None  # None if the feature grid is too coarse to project.
    oracle_map: OracleMapPreset


def _build_small_encoder(image_shape: ImageShape, settings: AgentSettings) -> Encoder:
    return build_small_cnn(image_shape, settings.visual_size or settings.hidden_size)


def _build_simple_cnn_encoder(image_shape: ImageShape, settings: AgentSettings) -> Encoder:
    output_size = settings.visual_size or _SIMPLE_CNN_OUTPUT_SIZE
    return build_simple_cnn(image_shape, output_size, rectify_grid=settings.map == "projected")


def _build_resnet_encoder(
    architecture: ResNetArchitecture, image_shape: ImageShape, settings: AgentSettings
) -> Encoder:
    normalize = "rgb" in settings.sensors if settings.normalize_images is None else settings.normalize_images
    return ResNet(architecture, image_shape, settings.visual_size or settings.hidden_size, normalize)


# Designed to learn in few steps on a CPU.
_SMALL = NetworkPreset(
    input_encoding=InputEncoding(
        standardize_images=True, expand_point_goal=True, mask_stale_goal_id=True, include_deflection=True
    ),
    build_image_encoder=_build_small_encoder,
    min_image_height=0,
    activation_bytes_per_pixel=50,
    synchronizes_statistics=False,
    point_goal_encoder=LinearSensorEncoder,
    goal_id_encoder=LinearSensorEncoder,
    recurrent_cell_type="gru",
    # An untrained agent that selects STOP in a quarter of its steps converges to selecting only STOP.
    initial_stop_logit=-2,
    projected_map=ProjectedMapPreset(
        map_size=121,
        window_size=15,
        channel_count=8,
        project_features=True,  # This encoder's feature grid is only one layer deep.
        output_size=128,
        build_encoder=build_small_map_cnn,
    ),
    oracle_map=OracleMapPreset(
        window_size=28,
        highlight_goal=True,  # Learning to match cell values to goal ids takes millions of steps.
        output_size=128,
        build_encoder=build_small_map_cnn,
    ),
)

# As published by Desai & Lee (2021) for PointNav, and by Wani et al. (2020) for MultiON.
_SIMPLE_CNN = NetworkPreset(
    input_encoding=InputEncoding(
        standardize_images=False, expand_point_goal=False, mask_stale_goal_id=False, include_deflection=False
    ),
    build_image_encoder=_build_simple_cnn_encoder,
    min_image_height=MIN_IMAGE_SIZE,
    activation_bytes_per_pixel=300,
    synchronizes_statistics=False,
    point_goal_encoder=IdentityGoalEncoder,
    goal_id_encoder=GoalIdActionEncoder,
    recurrent_cell_type="gru",
    initial_stop_logit=0,
    projected_map=ProjectedMapPreset(
        map_size=275,
        window_size=51,
        channel_count=32,
        project_features=False,
        output_size=256,
        build_encoder=partial(build_simple_cnn, layers=((6, 3), (4, 2), (2, 1))),
    ),
    oracle_map=OracleMapPreset(
        window_size=ORACLE_MAP_SIZE,
        highlight_goal=False,
        output_size=256,
        build_encoder=partial(build_simple_cnn, layers=((4, 2), (3, 1), (2, 1))),
    ),
)

# DD-PPO (Wijmans et al. 2020).
_RESNETS = {
    network: replace(
        _SIMPLE_CNN,
        build_image_encoder=partial(_build_resnet_encoder, architecture),
        synchronizes_statistics=True,
        point_goal_encoder=PointGoalActionEncoder,
        recurrent_cell_type="lstm",
        projected_map=None,
    )
    for network, architecture in RESNET_ARCHITECTURES.items()
}

_PRESETS = {"small": _SMALL, "simple-cnn": _SIMPLE_CNN, **_RESNETS}


def get_preset(network: str) -> NetworkPreset:
    return _PRESETS[network]
