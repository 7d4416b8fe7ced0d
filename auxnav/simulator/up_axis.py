"""The up axis of a mesh file: which one is in effect, whether it is plausible, and how a user declares it."""

from __future__ import annotations

import json
import logging
import os
import shlex
from pathlib import Path
from typing import Literal

import numpy as np

from auxnav.common.atomic_write import write_atomically
from auxnav.common.errors import SceneError
from auxnav.simulator.navmesh.vertical_rays import cast_vertical_rays
from auxnav.simulator.render.formats.mesh_file import report_mesh_errors
from auxnav.simulator.render.formats.ply import convert_ply_to_glb
from auxnav.simulator.scene_configs import (
    InstanceConfig,
    StageConfig,
    get_base_name,
    get_config_path,
    read_config,
)
from auxnav.simulator.scene_dataset import SceneDataset
from auxnav.simulator.scene_resolution import SEMANTIC_PLY_SUFFIX, Scene, Stage

UpAxis = Literal["y", "z"]

OTHER_AXIS: dict[UpAxis, UpAxis] = {"y": "z", "z": "y"}
MESH_SUFFIXES = (".glb", ".gltf", ".obj", ".ply")

# From file coordinates to the world frame.
_ROTATIONS: dict[UpAxis, np.ndarray] = {
    "y": np.eye(3, dtype=np.float32),
    "z": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]], np.float32),
}
_CONFIG_KEYS = {"y": {"up": [0, 1, 0], "front": [0, 0, -1]}, "z": {"up": [0, 0, 1], "front": [0, 1, 0]}}

_SURFACE_SAMPLE_COUNT = 16_384
_MIN_FLOOR_NORMAL_Y = 0.9
_MIN_HEADROOM_M = 1.8
_RAY_OFFSET_M = 0.05
_MIN_SCORE_RATIO = 1.1

_log = logging.getLogger(__name__)


def get_up_axis(stage: Stage) -> UpAxis | None:
    """Return the file axis that `stage` maps to +Y, or None for any other rotation."""
    for axis, rotation in _ROTATIONS.items():
        if np.allclose(stage.navmesh_rotation, rotation, atol=1e-5):
            return axis
    return None


def rotate_to_other_axis(triangles: np.ndarray, axis: UpAxis) -> np.ndarray:
    """Return (T, 3, 3) world-frame triangles, loaded with `axis` up, as loaded with the other axis up."""
    return np.einsum("tvj,ij->tvi", triangles, _ROTATIONS[OTHER_AXIS[axis]] @ _ROTATIONS[axis].T)


def is_up_axis_declared(scene: Scene, stage: Stage) -> bool:
    """Return whether a config states the `up` that is in effect, as opposed to a default of the file format.

    habitat-sim ignores an `up` that is not perpendicular to `front`, and that of a PLY file.
    """
    dataset = SceneDataset(scene.dataset)
    stage_path = stage.source
    if stage.source.name.endswith(InstanceConfig.SUFFIX) and stage.source.exists():
        stage_instance = read_config(stage.source, InstanceConfig).stage_instance
        name = stage_instance.template_name if stage_instance else str(stage.mesh)
        _, template = dataset.find_templates(name, stages_only=True)
        stage_path = template.path if template else Path(name)
    configs = [dataset.config.stages.default_attributes]
    configs += [variant.attributes for variant in dataset.config.stages.configs]
    if (config_path := get_config_path(stage_path, StageConfig.SUFFIX)).exists():
        configs.append(read_config(config_path, StageConfig))
    effective_up = np.array(stage.navmesh_rotation[1])
    return any(
        np.allclose(config.up, effective_up * np.linalg.norm(config.up), atol=1e-4)
        for config in configs
        if config and "up" in config.model_fields_set
    )


def is_up_axis_ambiguous(triangles: np.ndarray, axis: UpAxis) -> bool:
    """Return whether the other up axis fits (T, 3, 3) world-frame triangles about as well as `axis`."""
    other_score = _compute_upright_score(rotate_to_other_axis(triangles, axis))
    return _compute_upright_score(triangles) < _MIN_SCORE_RATIO * other_score


def _compute_upright_score(triangles: np.ndarray) -> float:
    """Score the floor area with headroom, the inverse height and the lowness of the surface's centroid.

    The score is the product of the three. Only its ratio between rotations of one mesh is meaningful.
    """
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    doubled_areas = np.linalg.norm(normals, axis=1).astype(float)
    if not doubled_areas.any():
        return 0.0
    rng = np.random.default_rng(0)
    indices = rng.choice(len(triangles), _SURFACE_SAMPLE_COUNT, p=doubled_areas / doubled_areas.sum())
    points = np.einsum("nvj,nv->nj", triangles[indices], rng.dirichlet(np.ones(3), len(indices)))

    floor_points = points[normals[indices, 1] > _MIN_FLOOR_NORMAL_Y * doubled_areas[indices]]
    floor_points[:, 1] += _RAY_OFFSET_M
    floor_count = np.count_nonzero(cast_vertical_rays(triangles, floor_points, upward=True) > _MIN_HEADROOM_M)
    bottom, top = np.percentile(points[:, 1], [1, 99])
    height_m = max(top - bottom, _MIN_HEADROOM_M)
    centroid_fraction = np.clip((points[:, 1].mean() - bottom) / height_m, 0.3, 0.7)
    return float(floor_count / np.sqrt(height_m) * (1 - centroid_fraction) / centroid_fraction)


def format_up_axis_hint(stage: Stage, axis: UpAxis) -> str:
    """Return a sentence that tells the user how to load the stage's mesh with `axis` up."""
    if stage.mesh.name.endswith(SEMANTIC_PLY_SUFFIX) and axis == "y":
        return f"For Y-up, rename the mesh: as in Habitat, a file named *{SEMANTIC_PLY_SUFFIX} is Z-up."
    default_axis = "z" if stage.mesh.suffix == ".glb" else "y"  # a dataset config may override it
    if stage.source == stage.mesh and get_up_axis(stage) == default_axis:
        return f"For {axis.upper()}-up, run `auxnav data navmesh {shlex.quote(str(stage.mesh))} --up {axis}`."
    if _needs_glb_copy(stage.mesh, axis):
        return "For Z-up, remove its config and pass the mesh with `--up z`: no config rotates a PLY file."
    keys = json.dumps(_CONFIG_KEYS[axis]).strip("{}")
    return f"For {axis.upper()}-up, set {keys} in its stage config, as `--up {axis}` does for a bare mesh."


def write_stage_config(mesh_path: Path, axis: UpAxis, navmesh_path: Path | None) -> Path:
    """Write the config that habitat-sim loads in place of `mesh_path`, and return its path.

    habitat-sim rotates no PLY file, so the config of a Z-up one names a GLB copy.
    """
    config_path = get_config_path(mesh_path, StageConfig.SUFFIX)
    for sibling in mesh_path.parent.iterdir():
        is_other_mesh = sibling.suffix.lower() in MESH_SUFFIXES and sibling.stem != mesh_path.stem
        is_variant = Path(sibling.stem).suffix in (".basis", ".semantic", ".ply")
        if is_other_mesh and not is_variant and get_base_name(sibling) == get_base_name(mesh_path):
            reason = f"the mesh's stage config {config_path.name} would also replace {sibling.name}"
            raise SceneError(mesh_path, reason, "Rename the meshes so that each has one dot in its name.")
    if not os.access(mesh_path.parent, os.W_OK):
        reason = f"--up {axis} needs a stage config beside the mesh, and the directory is read-only"
        raise SceneError(mesh_path, reason, "Link the mesh into a writable directory, and pass that path.")
    navmesh_keys = {"nav_asset": navmesh_path.name} if navmesh_path else {}
    asset_path = _write_glb_copy(mesh_path) if _needs_glb_copy(mesh_path, axis) else mesh_path
    content = {"render_asset": asset_path.name, **navmesh_keys, **_CONFIG_KEYS[axis]}
    write_atomically(config_path, json.dumps(content, ensure_ascii=False).encode() + b"\n")
    return config_path


def _needs_glb_copy(mesh_path: Path, axis: UpAxis) -> bool:
    return (
        axis == "z"
        and mesh_path.suffix.lower() == ".ply"
        and not mesh_path.name.endswith(SEMANTIC_PLY_SUFFIX)
    )


def _write_glb_copy(ply_path: Path) -> Path:
    """Write a GLB copy whose name resolves to the stage config of `ply_path`, and return its path."""
    glb_path = ply_path.with_name(f"{get_base_name(ply_path)}.ply.glb")
    with report_mesh_errors(ply_path):
        content = convert_ply_to_glb(ply_path)
    if glb_path.exists() and glb_path.read_bytes() != content:
        reason = f"the file exists, and --up z would write a GLB copy of {ply_path.name} there"
        raise SceneError(glb_path, reason, "Delete or rename the file.")
    write_atomically(glb_path, content)
    _log.warning("Wrote %s, which is loaded in place of %s.", glb_path, ply_path.name)
    return glb_path
