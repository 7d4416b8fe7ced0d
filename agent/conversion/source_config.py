"""Reads the benchmark settings from the yacs or OmegaConf config that a foreign checkpoint stores."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from auxnav.agent.conversion.pickle_parser import PickledObject, get_items
from auxnav.configs.edition import Edition
from auxnav.configs.layers import merge_layers

_INTERPOLATION = re.compile(r"\$\{(\w{1,80}(?:\.\w{1,80}){0,9})\}")
_MAX_INTERPOLATION_DEPTH = 2
_MAX_CHILD_COUNT = 1000
_MAX_STRING_LENGTH = 200
_ACTION_LETTERS = {"stop": "S", "found": "S", "moveforward": "F", "turnleft": "L", "turnright": "R"}
_IMPLICIT_RESNET_SIZE = (256, 256)


class UnsupportedLayoutError(Exception):
    """The checkpoint's agent cannot be reproduced. The argument says why."""


class ConfigNode:
    """A node of a parsed config. Children are unwrapped on access, since the config has cycles."""

    def __init__(self, value: object, root: ConfigNode | None = None, path: str = "", depth: int = 0) -> None:
        self._root = root or self
        self._path = path
        if isinstance(value, PickledObject) and value.name.startswith("omegaconf."):
            state = get_items(value.state)
            value = state.get("_content", state.get("_val"))
        if isinstance(value, str) and (match := _INTERPOLATION.fullmatch(value)) and root:
            value = (
                root._find_descendant(match[1], depth + 1)._value
                if depth < _MAX_INTERPOLATION_DEPTH
                else None
            )
        self._value: object = value

    def __getitem__(self, path: str) -> ConfigNode:
        """Return the descendant at the dotted `path`. If it is missing, the node is false."""
        return self._find_descendant(path, 0)

    def __bool__(self) -> bool:
        return self._value is not None

    def list_children(self) -> list[ConfigNode]:
        """Return the elements of a sequence, or the values of a mapping."""
        values = self._value if isinstance(self._value, list | tuple) else get_items(self._value).values()
        if len(values) > _MAX_CHILD_COUNT:
            raise UnsupportedLayoutError(f"the config's `{self._path}` has {len(values)} entries")
        return [ConfigNode(value, self._root, f"{self._path}[{index}]") for index, value in enumerate(values)]

    def get_scalar(self, default: object = None) -> Any:  # noqa: ANN401 (`Edition` validates the values.)
        """Return a number, Boolean or string. A missing value is an error unless `default` is given."""
        value = default if self._value is None else self._value
        if isinstance(value, str):
            return value[:_MAX_STRING_LENGTH]
        if isinstance(value, int | float) and abs(value) < 2**63:
            return value
        raise UnsupportedLayoutError(f"the config has no valid `{self._path}`")

    def list_scalars(self) -> list[Any]:
        return [child.get_scalar() for child in self.list_children()]

    def _find_descendant(self, path: str, depth: int) -> ConfigNode:
        """Keys match in lower or upper case, which covers most differences between OmegaConf and yacs."""
        node = self
        for key in path.split("."):
            items = get_items(node._value)
            value = items.get(key, items.get(key.upper()))
            node = ConfigNode(value, self._root, f"{node._path}.{key}".lstrip("."), depth)
        return node


class SourceSettings(NamedTuple):
    edition_keys: dict[str, Any]  # The content of an edition file.
    image_shape: tuple[int, int]  # The (height, width) of the network's input.
    has_noise: bool


def has_omegaconf_layout(config: ConfigNode) -> bool:
    """Return whether habitat-baselines 0.2.3 or later wrote `config`."""
    return bool(config["habitat.simulator.agents"])


def has_known_layout(config: ConfigNode) -> bool:
    return has_omegaconf_layout(config) or bool(config["task_config.simulator"])


def read_source_settings(
    config: ConfigNode, base: Edition, sensors: tuple[str, ...], is_resnet: bool
) -> SourceSettings:
    """Read the settings of an agent with `sensors`. Those that cannot affect it are taken from `base`."""
    is_omegaconf = has_omegaconf_layout(config)
    habitat = config["habitat" if is_omegaconf else "task_config"]
    simulator = habitat["simulator"]
    task = habitat["task"]
    agents = simulator["agents"].list_children() if is_omegaconf else [simulator["agent_0"]]
    if len(agents) != 1:
        raise UnsupportedLayoutError(f"the config has {len(agents)} agents, and an edition has one")
    cameras = {sensor: _find_camera(agents[0], simulator, sensor) for sensor in sensors}
    if base.task_spec.has_point_goal:
        _check_goal_sensor(task)
    success_distance = (
        task["measurements.success.success_distance"]
        or task["success.success_distance"]
        or task["success_distance"]
    )
    changes = {
        "body": {
            "radius": agents[0]["radius"].get_scalar(),
            "height": agents[0]["height"].get_scalar(),
            "step": simulator["forward_step_size"].get_scalar(),
            "turn": simulator["turn_angle"].get_scalar(),
            "sliding": simulator["habitat_sim_v0.allow_sliding"].get_scalar(default=True),
        },
        "camera": _read_camera(cameras),
        "max_steps": habitat["environment.max_episode_steps"].get_scalar(),
        "success_distance": success_distance.get_scalar(),
        "actions": _read_action_order(task),
    }
    keys = merge_layers(base.model_dump(exclude={"name"}), changes)
    image_shape = (keys["camera"]["height"], keys["camera"]["width"])
    if sensors:
        image_shape = _apply_transforms(config, image_shape, sensors, is_resnet)
    has_noise = "noisy" in str(simulator["action_space_config"].get_scalar("")) or any(
        camera["noise_model"].get_scalar("None") != "None" for camera in cameras.values()
    )
    return SourceSettings(keys, image_shape, has_noise)


def _find_camera(agent: ConfigNode, simulator: ConfigNode, sensor: str) -> ConfigNode:
    candidates = agent["sim_sensors"].list_children() or [simulator[f"{sensor}_sensor"]]
    for camera in candidates:
        if str(camera["type"].get_scalar("")).lower() == f"habitatsim{sensor}sensor":
            return camera
    raise UnsupportedLayoutError(f"the network's input channels imply {sensor}, which the config lacks")


def _read_camera(cameras: Mapping[str, ConfigNode]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for sensor, camera in cameras.items():
        position_m = camera["position"].list_scalars()
        is_level = not any(camera["orientation"].list_scalars())
        is_pinhole = camera["sensor_subtype"].get_scalar("PINHOLE") == "PINHOLE"
        if not (is_level and is_pinhole and len(position_m) == 3 and position_m[::2] == [0, 0]):
            raise UnsupportedLayoutError(f"the {sensor} camera is not a level pinhole on the agent's axis")
        geometry = {key: camera[key].get_scalar() for key in ("width", "height", "hfov")}
        geometry["elevation"] = position_m[1]
        if keys and keys != geometry:
            raise UnsupportedLayoutError("the rgb and depth cameras differ, and an edition has one camera")
        keys = geometry
    if depth := cameras.get("depth"):
        if not depth["normalize_depth"].get_scalar(default=True):
            raise UnsupportedLayoutError("`normalize_depth` is false, and an edition scales depth to [0, 1]")
        keys |= {key: depth[key].get_scalar() for key in ("min_depth", "max_depth")}
    return keys


def _check_goal_sensor(task: ConfigNode) -> None:
    """The baseline policy's weights do not show which two-value goal sensor it read."""
    if task["lab_sensors"]:
        sensors = task["lab_sensors"].list_children()
    else:
        sensors = [task[str(name)] for name in task["sensors"].list_scalars()]
    for sensor in sensors:
        is_point_goal = sensor["type"].get_scalar("") == "PointGoalWithGPSCompassSensor"
        if is_point_goal and sensor["goal_format"].get_scalar() == "POLAR":
            return
    raise UnsupportedLayoutError("the config has no pointgoal_with_gps_compass sensor in the POLAR format")


def _read_action_order(task: ConfigNode) -> str:
    names = task["possible_actions"].list_scalars() or [
        action["type"].get_scalar() for action in task["actions"].list_children()
    ]
    keys = [str(name).lower().replace("_", "").removesuffix("action") for name in names]
    action_order = "".join(_ACTION_LETTERS.get(key, "?") for key in keys)
    if sorted(action_order) != sorted("SFLR"):
        raise UnsupportedLayoutError(f"the actions {names!r:.200} are not stop, forward, left and right")
    return action_order


def _apply_transforms(
    config: ConfigNode, image_shape: tuple[int, int], sensors: tuple[str, ...], is_resnet: bool
) -> tuple[int, int]:
    """Return the (height, width) after the observation transforms, of which one may resize."""
    if not all(isinstance(size, int) and size > 0 for size in image_shape):
        raise UnsupportedLayoutError(f"the camera's size {image_shape} is invalid")
    policy = config["habitat_baselines.rl.policy"] or config["rl.policy"]
    if not policy and is_resnet and image_shape != _IMPLICIT_RESNET_SIZE:
        raise UnsupportedLayoutError("the config does not say whether the frames were cropped to 256×256")
    camera_shape = image_shape
    for name, transform in _list_transforms(policy):
        match name, transform["size"]:
            case "ResizeShortestEdge", size if isinstance(size.get_scalar(), int):
                scale = size.get_scalar() / min(image_shape)
                shape = tuple(int(length * scale) for length in image_shape)
            case "Resize", size:  # VLFM's transform.
                shape = tuple(size.list_scalars())
            case "CenterCropper", _:
                shape = (transform["height"].get_scalar(), transform["width"].get_scalar())
            case _:
                raise UnsupportedLayoutError(f"auxnav has no observation transform {name!r}")
        if shape == image_shape:
            continue
        is_complete = set(sensors) <= set(transform["trans_keys"].list_scalars() or sensors)
        if name == "CenterCropper" or image_shape != camera_shape or not is_complete or len(shape) != 2:
            raise UnsupportedLayoutError(
                f"the transform {name} changes frames from {image_shape} to {shape!r:.80}, "
                "and auxnav only resizes whole frames, once"
            )
        image_shape = (shape[0], shape[1])
    return image_shape


def _list_transforms(policy: ConfigNode) -> list[tuple[str, ConfigNode]]:
    if policy and not (policy["name"] or policy["obs_transforms"]):  # Version 0.3 has a policy per agent.
        policy = next(iter(policy.list_children()), policy)
    transforms = policy["obs_transforms"]
    if not transforms["enabled_transforms"]:
        return [(str(transform["type"].get_scalar()), transform) for transform in transforms.list_children()]
    names = map(str, transforms["enabled_transforms"].list_scalars())
    return [(name, transforms[re.sub(r"(?<!^)(?=[A-Z])", "_", name)]) for name in names]
