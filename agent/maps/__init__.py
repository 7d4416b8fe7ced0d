"""Spatial memory: one module for each value of `agent.map`."""

from __future__ import annotations

from auxnav.agent.encoders import Encoder
from auxnav.agent.maps.base import NullMap, SpatialMap
from auxnav.agent.maps.cost_map import CostMap
from auxnav.agent.maps.occupancy import OccupancyMap
from auxnav.agent.maps.oracle import OracleMap
from auxnav.agent.maps.projected import ProjectedMap
from auxnav.agent.maps.visitation import VisitationMap
from auxnav.agent.presets import get_preset
from auxnav.common.errors import ConfigError
from auxnav.configs.edition import Camera, Edition
from auxnav.configs.recipe import AgentSettings

_MAX_PITCHES_DEG = {"planner": 30, "geometric": 0, "projected": 0}  # In either direction.
_OTHER_MAP_HINT = "Set `agent.map` to another value."


def build_map(
    settings: AgentSettings, edition: Edition, camera: Camera, encoder: Encoder | None
) -> SpatialMap:
    """Build the built-in map that `settings.map` names. `camera` has the agent's image size."""
    assert isinstance(settings.map, str)
    preset = get_preset(settings.network)
    task_spec = edition.task_spec
    max_pitch_deg = _MAX_PITCHES_DEG.get(settings.map)
    if max_pitch_deg is not None and abs(camera.pitch_deg) > max_pitch_deg:
        reason = (
            f"`agent.map` is {settings.map}, which needs a `camera.pitch` of at most {max_pitch_deg}°, "
            f"got {camera.pitch_deg:g}"
        )
        raise ConfigError("recipe", reason, _OTHER_MAP_HINT)
    match settings.map:
        case "none":
            return NullMap()
        case "trail":
            return VisitationMap()
        case "planner":
            if not (
                task_spec.has_point_goal and settings.sensors and preset.input_encoding.include_deflection
            ):
                reason = (
                    "`agent.map` is planner, which needs a point goal, a camera and `agent.network: small`"
                )
                raise ConfigError("recipe", reason, _OTHER_MAP_HINT)
            return CostMap(camera, edition, has_depth="depth" in settings.sensors)
        case "geometric":
            if task_spec.has_object_goals and "rgb" not in settings.sensors:
                reason = "`agent.map` is geometric, which identifies goals by color and needs RGB"
                raise ConfigError("recipe", reason, "Add rgb to `agent.sensors`.")
            return OccupancyMap(camera, edition)
        case "projected":
            if preset.projected_map is None:
                reason = f"the features of the network {settings.network} are too coarse for a projected map"
                raise ConfigError("recipe", reason, "Set `agent.network` or `agent.map` to another value.")
            assert encoder, "AgentSettings requires depth for a projected map"
            return ProjectedMap(preset.projected_map, camera, encoder.grid_shape, settings.feature_depth)
        case "oracle" | "oracle-ego":
            if not task_spec.has_object_goals:
                reason = f"`agent.map` is {settings.map}, which only MultiON provides"
                raise ConfigError("recipe", reason, _OTHER_MAP_HINT)
            revealed_only = settings.map == "oracle-ego"
            return OracleMap(preset.oracle_map, task_spec.goal_categories, revealed_only)
