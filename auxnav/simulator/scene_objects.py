"""The rigid objects of a scene instance, placed as habitat-sim places them with physics off."""

from __future__ import annotations

import os
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auxnav.common.errors import SceneError
from auxnav.simulator.frame_rotation import compute_frame_rotation, convert_quaternion
from auxnav.simulator.scene_configs import (
    ObjectConfig,
    ObjectInstance,
    get_base_name,
    overlay_config,
    read_config,
)
from auxnav.simulator.scene_dataset import SceneDataset, Template
from auxnav.simulator.scene_resolution import CONFIG_NAME_TAG, Scene, Stage, get_mesh_axes, is_flat_shaded

MAX_OBJECT_COUNT = 100_000
# Of the translation in meters, and of the scale factors and their inverses. Float32 products stay finite.
MAX_MAGNITUDE = 1e6


class MeshAsset(NamedTuple):
    """The mesh file and axis rotation that all instances of an object share."""

    path: Path
    transform: tuple[tuple[float, ...], ...]  # 3 × 3, applied to the file's coordinates


class SceneObject(NamedTuple):
    asset: MeshAsset
    linear: np.ndarray  # (3, 3): rotation and scale, from the asset's frame to the world's
    translation: np.ndarray  # (3,): the world position of `pivot`
    pivot: np.ndarray | None  # (3,) in the asset's frame. None is the center of the bounding box
    is_lit: bool  # whether habitat-sim shades it even in a scene without lights


def read_objects(scene: Scene, stage: Stage) -> list[SceneObject]:
    """Return the placed objects of `stage`. No mesh is read, so the meshes may be absent."""
    if not stage.objects:
        return []
    if len(stage.objects) > MAX_OBJECT_COUNT:
        reason = f"the scene has {len(stage.objects):,} objects, over {MAX_OBJECT_COUNT:,}"
        raise SceneError(stage.source, reason, "Merge some objects into the stage.")
    dataset = SceneDataset(scene.dataset)
    templates = dataset.find_objects(dict.fromkeys(instance.template_name for instance in stage.objects))
    definitions = {}
    for name, template in templates.items():
        if not name or not template:
            hint = "Set the episodes' scene_dataset_config to the dataset that lists it under `objects`."
            raise SceneError(stage.source, f"the object {name!r} is not found", hint)
        definitions[name] = _read_definition(template, dataset)
    return [_place_object(item, *definitions[item.template_name], stage.source) for item in stage.objects]


def _read_definition(template: Template, dataset: SceneDataset) -> tuple[ObjectConfig, MeshAsset]:
    """Merge the dataset's defaults, the object's own config and the dataset's overrides, in that order."""
    path = template.path
    is_config = path.name.lower().endswith(ObjectConfig.SUFFIX)
    layers = [read_config(path, ObjectConfig), *template.overrides] if is_config else template.overrides
    config = reduce(overlay_config, layers, dataset.config.objects.default_attributes or ObjectConfig())
    if config.render_asset:
        mesh = path.parent / config.render_asset.replace(CONFIG_NAME_TAG, get_base_name(path))
    elif not is_config:
        mesh = path
    else:
        raise SceneError(path, "the object config names no mesh", "Set `render_asset`.")
    with np.errstate(all="ignore"):
        rotation = compute_frame_rotation(*get_mesh_axes(mesh, config))
    if not np.isfinite(rotation).all():
        raise SceneError(path, "`up` or `front` is zero or huge", "Correct the object's config.")
    # Configs in different directories may name one file.
    return config, MeshAsset(
        Path(os.path.realpath(mesh.parent), mesh.name), tuple(map(tuple, rotation.tolist()))
    )


def _place_object(
    instance: ObjectInstance, config: ObjectConfig, asset: MeshAsset, source: Path
) -> SceneObject:
    with np.errstate(all="ignore"):
        scale = np.multiply(config.scale, instance.non_uniform_scale) * instance.uniform_scale
        quaternion = np.roll(instance.rotation, -1) / np.linalg.norm(instance.rotation)
        pivot = (0.0, 0.0, 0.0) if instance.translation_origin == "asset_local" else config.COM
        magnitudes = np.abs([*scale, *(1 / scale), *instance.translation, *(pivot or ())])
    if not (magnitudes <= MAX_MAGNITUDE).all() or not abs(np.linalg.norm(quaternion) - 1) < 1e-3:
        reason = (
            f"the object {instance.template_name!r} has a zero or huge scale, rotation, translation or COM"
        )
        raise SceneError(source, reason, "Correct that instance, or the object's config.")
    return SceneObject(
        asset,
        convert_quaternion(quaternion) * scale,
        np.array(instance.translation, float),
        None if pivot is None else np.array(pivot, float),
        is_lit=not is_flat_shaded(config, instance),
    )
