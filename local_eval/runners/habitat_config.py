"""Converts an edition to the task config that a `habitat.Agent`'s constructor receives."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from auxnav.configs.constants import ACTION_COUNT, FORWARD, LEFT, RIGHT, STOP
from auxnav.configs.edition import Edition
from auxnav.configs.yaml_loader import parse_yaml

_YACS_SECTION_PATTERN = re.compile(rb"^(ENVIRONMENT|SIMULATOR|TASK|DATASET):", re.MULTILINE)


class Config(dict):
    """A nested mapping with attribute access, and the methods of the YACS config of habitat-lab 0.1."""

    def __init__(self, init_dict: Mapping[str, Any] | None = None, **_: object) -> None:
        super().__init__()
        self.merge_from_other_cfg(init_dict or {})

    def __getattr__(self, key: str) -> Any:  # noqa: ANN401
        if key not in self:
            raise AttributeError(f"the task config has no `{key}`; its keys are {', '.join(self)}")
        return self[key]

    def __setattr__(self, key: str, value: object) -> None:
        self[key] = value

    def merge_from_other_cfg(self, other: Mapping[str, Any]) -> None:
        for key, value in other.items():
            if isinstance(value, Mapping) and isinstance(self.get(key), Config):
                self[key].merge_from_other_cfg(value)
            else:
                self[key] = Config(value) if isinstance(value, Mapping) else copy.deepcopy(value)

    def merge_from_file(self, path: str | Path) -> None:
        content: Any = parse_yaml(Path(path).read_bytes())
        self.merge_from_other_cfg(content or {})

    def merge_from_list(self, keys_and_values: Sequence[Any]) -> None:
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=False):
            nested: Any = parse_yaml(value) if isinstance(value, str) else value
            for component in reversed(key.split(".")):
                nested = {component: nested}
            self.merge_from_other_cfg(nested)

    def clone(self) -> Config:
        return Config(self)

    def freeze(self) -> None:
        """Do nothing: auxnav never reads the config back, so it can stay writable."""

    defrost = freeze


def list_action_names(edition: Edition) -> list[str]:
    """Return Habitat's name for each action id of `edition`."""
    stop_name = edition.task_spec.stop_action_name
    names = {STOP: stop_name, FORWARD: "MOVE_FORWARD", LEFT: "TURN_LEFT", RIGHT: "TURN_RIGHT"}
    return [names[edition.decode_action_id(action_id)] for action_id in range(ACTION_COUNT)]


def build_task_config(edition: Edition) -> dict[str, Any]:
    """Return `edition` with the upper-case keys of habitat-lab 0.1, and under `habitat` with those of 0.3."""
    embodiment = edition.embodiment
    camera = edition.camera
    action_names = list_action_names(edition)
    rgb_sensor = {
        "WIDTH": camera.width,
        "HEIGHT": camera.height,
        "HFOV": camera.hfov,
        "POSITION": [0, camera.mount_height_m, 0],
        "ORIENTATION": [math.radians(camera.pitch_deg), 0, 0],
    }
    depth_sensor = {
        **rgb_sensor,
        "MIN_DEPTH": camera.min_depth,
        "MAX_DEPTH": camera.max_depth,
        "NORMALIZE_DEPTH": True,
    }
    turn_angle_deg = embodiment.turn_angle_deg
    dimensions = {"HEIGHT": embodiment.height, "RADIUS": embodiment.radius}
    success = {"SUCCESS_DISTANCE": edition.success_distance}
    legacy_config: dict[str, Any] = {
        "ENVIRONMENT": {"MAX_EPISODE_STEPS": edition.max_steps},
        "SIMULATOR": {
            "FORWARD_STEP_SIZE": embodiment.forward_step_m,
            "TURN_ANGLE": int(turn_angle_deg) if turn_angle_deg.is_integer() else turn_angle_deg,
            "HABITAT_SIM_V0": {"ALLOW_SLIDING": embodiment.sliding},
            "AGENT_0": {**dimensions, "SENSORS": ["RGB_SENSOR", "DEPTH_SENSOR"]},
            "RGB_SENSOR": rgb_sensor,
            "DEPTH_SENSOR": depth_sensor,
        },
        "TASK": {
            **success,
            "SUCCESS": success,
            "POSSIBLE_ACTIONS": action_names,
            "GOAL_SENSOR_UUID": edition.vector_sensor_keys[0],
        },
    }
    config = _lowercase_keys(legacy_config)
    sensors = {"RGB_SENSOR": rgb_sensor, "DEPTH_SENSOR": depth_sensor}
    config["simulator"]["agents"] = {"main_agent": _lowercase_keys({**dimensions, "SIM_SENSORS": sensors})}
    config["task"]["actions"] = {name.lower(): {} for name in action_names}
    config["task"]["measurements"] = {"success": _lowercase_keys(success)}
    return {**legacy_config, "habitat": config}


def _lowercase_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key.lower(): _lowercase_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
    }


def load_task_config(
    edition: Edition,
    config_paths: str | Sequence[str] | None = None,
    opts: Sequence[Any] | None = None,
    **_: object,
) -> Config:
    """Implement `habitat.get_config`. The values of `edition` override the files', since it sets the rules.

    A path that does not exist is skipped: it names one of habitat-lab's own configs.
    """
    config = Config()
    paths = config_paths if isinstance(config_paths, (list, tuple)) else str(config_paths or "").split(",")
    for path in paths:
        if Path(path).is_file():
            config.merge_from_file(path)
    config.merge_from_list(opts or ())
    config.merge_from_other_cfg(build_task_config(edition))
    return config


def load_any_config(
    edition: Edition,
    load_hydra_config: Callable[..., object],
    *args: Any,  # noqa: ANN401
    **kwargs: Any,  # noqa: ANN401
) -> object:
    """Implement `habitat.get_config` when habitat-lab 0.2.3 or later is installed.

    `load_hydra_config` is the installed function, which cannot read the YACS files of earlier releases. It
    raises TypeError for their arguments, and RuntimeError for their paths.
    """
    if not (args and _is_yacs_file(Path(str(args[0])))):
        with suppress(TypeError, RuntimeError):
            return load_hydra_config(*args, **kwargs)
    return load_task_config(edition, *args, **kwargs)


def _is_yacs_file(path: Path) -> bool:
    return path.is_file() and _YACS_SECTION_PATTERN.search(path.read_bytes()) is not None
