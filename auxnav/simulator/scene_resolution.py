"""Resolves an episode's scene id to the files that habitat-sim would load."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from auxnav.common.errors import InputError, SceneError
from auxnav.common.paths import expand_user_path
from auxnav.simulator.foreign_paths import SCENE_PREFIX, rebase_foreign_path
from auxnav.simulator.frame_rotation import compute_exact_frame_rotation, compute_frame_rotation
from auxnav.simulator.scene_configs import (
    InstanceConfig,
    ObjectConfig,
    ObjectInstance,
    StageConfig,
    StageInstance,
    Vector,
    get_base_name,
    get_config_path,
    overlay_config,
    read_config,
)
from auxnav.simulator.scene_dataset import SceneDataset, Template

SEMANTIC_PLY_SUFFIX = "_semantic.ply"

# Prefixes of scene ids that denote the scenes directory. The absolute ones are from challenge containers.
_SCENE_DIRECTORY_PREFIXES = (
    SCENE_PREFIX,
    f"/habitat-challenge-data/{SCENE_PREFIX}",
    f"/multion-chal-starter/{SCENE_PREFIX}",
    "/habitat-challenge-data/",
)
_FILE_SUFFIXES = (".glb", ".gltf", ".ply", ".obj", ".fbx", ".dae", ".stl", ".json")
CONFIG_NAME_TAG = "%%CONFIG_NAME_AS_ASSET_FILENAME%%"
_Z_UP = StageConfig(up=(0, 0, 1), front=(0, 1, 0))


@dataclass(frozen=True)
class Scene:
    """The `scene_id` and `scene_dataset_config_file` arguments of habitat-sim."""

    path: Path  # a mesh, a stage or scene instance config, or a name within `dataset`
    dataset: Path | None = None  # a scene dataset config


@dataclass(frozen=True)
class Stage:
    """A scene's static geometry and objects, after all its configs have been applied."""

    mesh: Path
    source: Path  # the config or mesh that determines the walkable geometry; built navmeshes take its name
    navmesh: Path | None  # the file that habitat-sim would try to load, which need not exist
    transform: tuple[tuple[float, ...], ...]  # 3 × 3, from the mesh frame to the world frame
    navmesh_rotation: tuple[tuple[float, ...], ...]  # 3 × 3: the unscaled float32 rotation of a navmesh build
    is_lit: bool  # whether RGB images depend on lights
    objects: tuple[ObjectInstance, ...]  # the visible rigid objects, each with its `translation_origin`


def locate_scene(scene_id: str, dataset_config: str | None, scenes_directory: Path) -> Scene:
    """Resolve an episode's `scene_id` and `scene_dataset_config` against `scenes_directory`.

    A missing scene is not an error here: the result then has the path at which the scene is expected.
    """
    scenes_directory = expand_user_path(scenes_directory)
    path = Path(scene_id)
    if not (dataset_config and dataset_config != "default" and _has_scene_files(path)):
        path = Path(rebase_foreign_path(scene_id, scenes_directory, _has_scene_files))
    relative_path = _strip_scene_prefix(path)
    dataset = _locate_dataset(dataset_config, scenes_directory)
    if path.is_absolute():
        if relative_path is None or _has_scene_files(path):
            return Scene(path, dataset)
        return Scene(scenes_directory / relative_path, dataset)
    name = relative_path or path
    if not dataset or _has_scene_files(scenes_directory / name):
        return Scene(scenes_directory / name, dataset)
    if not relative_path and _has_scene_files(path):  # ReplicaCAD's ids are relative to the working directory
        return Scene(path.absolute(), dataset)
    if not name.name.endswith(_FILE_SUFFIXES):
        return Scene(name, dataset)
    with suppress(InputError):
        if not relative_path and any(SceneDataset(dataset).find_templates(str(name))):
            return Scene(name, dataset)
    return Scene(scenes_directory / name, dataset)


def read_stage(scene: Scene) -> Stage:
    """Apply the scene's configs. No mesh is read, so it may be absent or in an unsupported format."""
    dataset = SceneDataset(scene.dataset)
    is_file = scene.path.name.endswith(_FILE_SUFFIXES)
    # Unless the dataset overrides it, an existing file loads the same whether or not it is listed.
    if is_file and _has_scene_files(scene.path) and not dataset.has_template_variants:
        listed_instance = None
        listed_stage = None
    else:
        listed_instance, listed_stage = dataset.find_templates(str(scene.path))
    if listed_instance:
        return _read_instance(listed_instance, dataset)
    instance_path = get_config_path(scene.path, InstanceConfig.SUFFIX)
    if os.path.exists(instance_path):
        return _read_instance(Template(instance_path), dataset)
    if scene.dataset and not (listed_stage or is_file or _has_scene_files(scene.path)):
        if os.path.exists(scene.dataset):
            reason = f"the dataset lists no scene named {scene.path}"
        else:
            reason = f"no such scene dataset config, for {scene.path}"
        raise SceneError(scene.dataset, reason, "Check the episodes' `scene_id` and the --scenes directory.")
    instance = dataset.config.scene_instances.default_attributes or InstanceConfig()
    return _read_bare_stage(listed_stage or Template(scene.path), dataset, instance)


def make_missing_scene_error(path: Path) -> SceneError:
    return SceneError(path, "no such scene", "Add the file, or pass the scenes directory with --scenes.")


def find_sibling_file(path: Path, suffix: str) -> Path:
    """Replace the last extension of `path` with `suffix`, or its last two if only that file exists."""
    candidates = [path.parent / (stem + suffix) for stem in (path.stem, get_base_name(path))]
    return next((candidate for candidate in candidates if os.path.exists(candidate)), candidates[0])


def _strip_scene_prefix(path: Path) -> Path | None:
    """Return `path` relative to the scenes directory, or None if it has no known prefix."""
    for prefix in _SCENE_DIRECTORY_PREFIXES:
        if path.is_relative_to(prefix):
            return path.relative_to(prefix)
    return None


def _has_scene_files(path: Path) -> bool:
    """Return whether the mesh, a config that replaces it, or its navmesh (for a blind agent) exists."""
    config_paths = (get_config_path(path, suffix) for suffix in (StageConfig.SUFFIX, InstanceConfig.SUFFIX))
    if any(map(os.path.isfile, (path, *config_paths))):
        return True
    return os.path.isfile(find_sibling_file(path, ".navmesh"))


def _locate_dataset(config: str | None, scenes_directory: Path) -> Path | None:
    if not config or config == "default":
        return None
    if not os.path.exists(config):
        config = rebase_foreign_path(config, scenes_directory, os.path.exists)
    path = Path(config)
    relative_path = _strip_scene_prefix(path)
    candidates = [path, scenes_directory / (relative_path or path)]
    if relative_path and not path.is_absolute():
        candidates.reverse()  # as for scenes, `scenes_directory` takes precedence over a relative prefix
    expected_path = scenes_directory / relative_path if relative_path else path
    return next(filter(os.path.exists, candidates), expected_path)


def _read_instance(template: Template, dataset: SceneDataset) -> Stage:
    layers = list(template.overrides)
    if not layers or os.path.isfile(template.path):
        layers.insert(0, read_config(template.path, InstanceConfig))
    defaults = dataset.config.scene_instances.default_attributes or InstanceConfig()
    instance = reduce(_merge_instances, layers, defaults)
    stage_instance = instance.stage_instance
    if not stage_instance or not stage_instance.template_name:
        hint = "Add a `stage_instance` with a `template_name`."
        raise SceneError(template.path, "the scene instance names no stage", hint)
    name = stage_instance.template_name
    stage = dataset.find_templates(name, stages_only=True)[1] or Template(Path(name))
    if not (stage.overrides or name.endswith(_FILE_SUFFIXES) or _has_scene_files(stage.path)):
        hint = "Set the episodes' `scene_dataset_config` to the dataset that lists that stage."
        raise SceneError(template.path, f"the stage {name} is not found", hint)
    navmesh_name = dataset.config.navmesh_instances.get(instance.navmesh_instance)
    navmesh = _resolve_asset(navmesh_name, dataset.directory)
    source = _get_source_path(template, template.path)
    return _build_stage(_resolve_stage_config(stage, dataset), instance, stage_instance, source, navmesh)


def _merge_instances(base: InstanceConfig, layer: InstanceConfig) -> InstanceConfig:
    """In habitat-sim, a layer adds to the objects, and resets `translation_origin` even if it has none."""
    objects = base.object_instances + layer.object_instances
    update = {"object_instances": objects, "translation_origin": layer.translation_origin}
    return overlay_config(base, layer).model_copy(update=update)


def _read_bare_stage(template: Template, dataset: SceneDataset, instance: InstanceConfig) -> Stage:
    settings = _resolve_stage_config(template, dataset)
    config = get_config_path(template.path, StageConfig.SUFFIX)
    source = _get_source_path(template, config if os.path.exists(config) else template.path)
    navmesh = Path(settings.nav_asset) if settings.nav_asset else None
    # habitat-sim copies the stage's scale into the instance that it generates, and so applies it twice.
    stage_instance = StageInstance(template_name="", non_uniform_scale=settings.scale)
    return _build_stage(settings, instance, stage_instance, source, navmesh)


def _get_source_path(template: Template, file: Path) -> Path:
    """Return `file`, or a distinct path for an aliased template, whose geometry and navmeshes may differ."""
    return file.parent / f"{Path(template.alias).name}.json" if template.alias else file


def _resolve_stage_config(template: Template, dataset: SceneDataset) -> StageConfig:
    """Merge the dataset's defaults, the stage's config and the dataset's overrides; resolve asset paths."""
    path = template.path
    defaults = dataset.config.stages.default_attributes
    config = get_config_path(path, StageConfig.SUFFIX)
    is_bare = not os.path.exists(config)
    if is_bare and path.suffix == ".json":
        raise make_missing_scene_error(path)
    # Contrary to glTF, habitat-sim takes a bare GLB to be Z-up, unless the dataset has any defaults.
    settings = defaults or (_Z_UP if is_bare and path.suffix == ".glb" else StageConfig())
    mesh, navmesh = (
        _resolve_asset(name.replace(CONFIG_NAME_TAG, get_base_name(path)), path.parent)
        for name in (settings.render_asset or settings.collision_asset, settings.nav_asset)
    )
    if is_bare:
        mesh = mesh if mesh and os.path.exists(mesh) else path
        navmesh = navmesh if navmesh and os.path.exists(navmesh) else find_sibling_file(path, ".navmesh")
    settings = overlay_config(settings, StageConfig(force_flat_shading=True))  # overrides the defaults
    for layer in template.overrides if is_bare else (read_config(config, StageConfig), *template.overrides):
        settings = overlay_config(settings, layer)
        if layer.render_asset or (layer.collision_asset and not mesh):
            mesh = path.parent / (layer.render_asset or layer.collision_asset)
        if "nav_asset" in layer.model_fields_set:
            navmesh = _resolve_asset(layer.nav_asset, path.parent)
    if not mesh:
        raise SceneError(config, "the stage config names no mesh", "Set `render_asset`.")
    return overlay_config(settings, StageConfig(render_asset=str(mesh), nav_asset=str(navmesh or "")))


def _resolve_asset(name: str | None, directory: Path) -> Path | None:
    """Resolve `name` as habitat-sim does: against the working directory, then against `directory`."""
    if not name:
        return None
    return Path(name) if os.path.exists(name) else directory / name


def _build_stage(
    settings: StageConfig,
    instance: InstanceConfig,
    stage_instance: StageInstance,
    source: Path,
    navmesh: Path | None,
) -> Stage:
    mesh = Path(settings.render_asset)
    is_semantic = mesh.name.endswith(SEMANTIC_PLY_SUFFIX)
    up, front = (settings.up, settings.front) if is_semantic else get_mesh_axes(mesh, settings)
    with np.errstate(all="ignore"):
        scale = np.multiply(settings.scale, stage_instance.non_uniform_scale) * stage_instance.uniform_scale
        transform = scale[:, None] * compute_exact_frame_rotation(up, front)
        navmesh_rotation = compute_frame_rotation(up, front)
        if is_semantic:  # habitat-sim's semantic loader ignores the scale, and then rotates Z to Y as well
            transform = compute_exact_frame_rotation(_Z_UP.up, _Z_UP.front) @ compute_exact_frame_rotation(
                up, front
            )
            navmesh_rotation = compute_frame_rotation(_Z_UP.up, _Z_UP.front) @ navmesh_rotation
        if not 0 < abs(np.linalg.det(transform)) < np.inf:
            raise SceneError(source, "`scale`, `up` or `front` is zero or huge", "Correct the stage config.")
    return Stage(
        mesh=mesh,
        source=source,
        navmesh=navmesh,
        transform=tuple(map(tuple, (transform + 0.0).tolist())),  # adding 0.0 clears the sign of -0.0
        navmesh_rotation=tuple(map(tuple, navmesh_rotation.tolist())),
        is_lit=instance.default_lighting != "no_lights" or not is_flat_shaded(settings, stage_instance),
        objects=_list_visible_objects(instance),
    )


def get_mesh_axes(mesh: Path, settings: StageConfig | ObjectConfig) -> tuple[Vector, Vector]:
    """Return the `up` and `front` that habitat-sim's general loader applies. It never rotates a PLY."""
    if mesh.suffix.lower() == ".ply":
        settings = StageConfig()
    return settings.up, settings.front


def is_flat_shaded(settings: StageConfig | ObjectConfig, instance: StageInstance) -> bool:
    shader = settings.shader_type if instance.shader_type.lower() == "unspecified" else instance.shader_type
    return settings.force_flat_shading or shader.lower() == "flat"


def _list_visible_objects(instance: InstanceConfig) -> tuple[ObjectInstance, ...]:
    objects = []
    for item in instance.object_instances:
        origins = item.translation_origin.lower(), instance.translation_origin.lower()
        origin = next((name for name in origins if name in ("com", "asset_local")), "com")
        if item.is_instance_visible:
            objects.append(item.model_copy(update={"translation_origin": origin}))
    return tuple(objects)
