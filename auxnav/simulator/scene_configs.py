"""Schemas for the keys of habitat-sim's JSON configs that affect rendering and navigation."""

from __future__ import annotations

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from auxnav.common.errors import SceneError, translate_read_errors

MAX_CONFIG_BYTES = 16 << 20

Vector = tuple[float, float, float]


class _ConfigSection(BaseModel):
    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)


class ConfigFile(_ConfigSection):
    SUFFIX: ClassVar[str]


class StageConfig(ConfigFile):
    SUFFIX = ".stage_config.json"

    render_asset: str = ""
    collision_asset: str = ""  # rendered if `render_asset` is empty
    nav_asset: str = ""
    up: Vector = (0, 1, 0)
    front: Vector = (0, 0, -1)
    scale: Vector = (1, 1, 1)
    force_flat_shading: bool = True
    shader_type: str = "material"


class StageInstance(_ConfigSection):
    template_name: str
    uniform_scale: float = 1
    non_uniform_scale: Vector = (1, 1, 1)
    shader_type: str = "unspecified"


class ObjectConfig(ConfigFile):
    SUFFIX = ".object_config.json"

    render_asset: str = ""
    up: Vector = (0, 1, 0)
    front: Vector = (0, 0, -1)
    scale: Vector = (1, 1, 1)
    COM: Vector | None = None  # the center of mass. By default, the center of the bounding box
    force_flat_shading: bool = False
    shader_type: str = "material"


class ObjectInstance(StageInstance):
    translation: Vector = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (1, 0, 0, 0)  # w, x, y, z
    translation_origin: str = ""  # "com" or "asset_local". By default, the scene instance's
    is_instance_visible: bool = True


class InstanceConfig(ConfigFile):
    SUFFIX = ".scene_instance.json"

    stage_instance: StageInstance | None = None
    object_instances: tuple[ObjectInstance, ...] = ()  # articulated objects exist only with physics
    translation_origin: str = ""
    default_lighting: str = "no_lights"
    navmesh_instance: str = ""


class TemplateVariant[Config: ConfigFile](_ConfigSection):
    """A stage, object or scene instance that the dataset config defines or overrides."""

    original_file: str = ""
    template_handle: str = ""
    attributes: Config | None = None


class TemplateSection[Config: ConfigFile](_ConfigSection):
    default_attributes: Config | None = None
    paths: dict[str, list[str]] = {}  # glob patterns, by file suffix
    configs: list[TemplateVariant[Config]] = []


class DatasetConfig(ConfigFile):
    SUFFIX = ".scene_dataset_config.json"

    stages: TemplateSection[StageConfig] = TemplateSection[StageConfig]()
    objects: TemplateSection[ObjectConfig] = TemplateSection[ObjectConfig]()
    scene_instances: TemplateSection[InstanceConfig] = TemplateSection[InstanceConfig]()
    navmesh_instances: dict[str, str] = {}


def read_config[Config: ConfigFile](path: Path, config_type: type[Config]) -> Config:
    """Read and validate `path`. Only parsing is cached: equal file content returns the same object."""
    description = config_type.SUFFIX.split(".")[1].replace("_", " ")
    hint = "Correct the file, or restore the original."
    with translate_read_errors(path, description, hint, error_type=SceneError), path.open("rb") as file:
        size_bytes = os.fstat(file.fileno()).st_size
        if size_bytes > MAX_CONFIG_BYTES:
            raise ValueError(f"the file is larger than {MAX_CONFIG_BYTES >> 20} MiB")
        return _parse_config(file.read(size_bytes), config_type)


@lru_cache(maxsize=16)
def _parse_config[Config: ConfigFile](content: bytes, config_type: type[Config]) -> Config:
    try:
        return config_type.model_validate(json.loads(content))
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"])) or "the top level"
        raise ValueError(f"{key_path}: {first_error['msg']}") from None


def overlay_config[Config: ConfigFile](base: Config, overrides: Config) -> Config:
    """Return a copy of `base` with the fields that `overrides` sets explicitly."""
    return base.model_copy(update={key: getattr(overrides, key) for key in overrides.model_fields_set})


def get_base_name(path: Path) -> str:
    """Return the file name without its last two extensions: `X` for `X.basis.glb`."""
    return Path(path.stem).stem


def get_config_path(path: Path, suffix: str) -> Path:
    """Return the file with `suffix` that habitat-sim looks up for `path`, which may be `path` itself."""
    has_suffix = path.name.lower().endswith(suffix.lower().lstrip("."))
    return path if has_suffix else path.parent / (get_base_name(path) + suffix)
