"""What a user's encoder, recurrent core or map imports, and the arguments of its constructor.

A recipe names the file as `agent.encoder`, `agent.recurrent` or `agent.map: {file: PATH, ...options}`. The
file defines one subclass of `Encoder`, `RecurrentCore` or `SpatialMap`, whose constructor takes
`(spec, options)`. `options` is an instance of the class's `Options`.
"""

from __future__ import annotations

from typing import NamedTuple

from auxnav.agent.encoders import Encoder, EncoderOutput, ImageShape
from auxnav.agent.localization import transform_to_agent_frame, transform_to_episode_frame
from auxnav.agent.maps.base import MapUpdate, SpatialMap
from auxnav.agent.maps.grid import Grid
from auxnav.agent.onnx_ops import scatter_add, scatter_max
from auxnav.agent.preprocessing import PolicyInputs
from auxnav.agent.recurrent import RecurrentCore
from auxnav.agent.state import AgentState, Observations
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.sensors import CameraProjection, denormalize_depth

__all__ = [
    "AgentState",
    "CameraProjection",
    "Encoder",
    "EncoderOutput",
    "EncoderSpec",
    "Grid",
    "MapSpec",
    "MapUpdate",
    "Observations",
    "PolicyInputs",
    "RecurrentCore",
    "RecurrentSpec",
    "SpatialMap",
    "denormalize_depth",
    "scatter_add",
    "scatter_max",
    "transform_to_agent_frame",
    "transform_to_episode_frame",
]


class EncoderSpec(NamedTuple):
    image_shape: ImageShape  # (height, width, channels)
    sensors: tuple[str, ...]  # `agent.sensors`, in the order of the image's channels
    hidden_size: int  # `agent.hidden_size`


class RecurrentSpec(NamedTuple):
    input_size: int
    hidden_size: int  # `agent.hidden_size`


class MapSpec(NamedTuple):
    camera: Camera  # the edition's camera, at the agent's image size
    edition: Edition
    sensors: tuple[str, ...]  # `agent.sensors`
    grid_shape: tuple[int, ...]  # of the encoder's feature grid; (0, 0, 0) for a blind agent
    goal_size: int  # of `PolicyInputs.goal`
